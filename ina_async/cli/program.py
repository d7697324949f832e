"""Adapts an external program to the objective interface."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import ina_async as ina

from .command_template import CommandTemplate
from .messages import MessageHandler, MessageSyntaxError
from .output_parser import (
    MAX_SCORE_LINE_BYTES,
    STDERR_TAIL_BYTES,
    ProgramFailed,
    read_failure,
    read_score,
)
from .process import Listener, run_process
from .score_pattern import LastMatches, ScorePatterns
from .source_texts import get_source_texts
from .streams import LineBuffer, LogFile, TailBuffer, find_unused_log_paths
from .values import get_score_name


class ProgramObjective:
    """An objective that runs a command, without a shell, with its placeholders substituted.

    Args:
        command: The program and its arguments.
        space: Defines the placeholders. Its resolved params must be flat, as in `DottedSpace`.
        goal: Names the objectives that the program must print.
        score_patterns: Regular expressions that extract the values from the output. If empty, the
            values are parsed from the last line.
        has_trial_directories: Whether `--store` or `--folder` was passed, which enables log files.
    """

    def __init__(
        self,
        command: list[str],
        space: ina.Space,
        goal: ina.Goal,
        score_patterns: Sequence[str] = (),
        has_trial_directories: bool = False,
    ) -> None:
        self._command = command
        self._template = CommandTemplate(command, space)
        self._score_name = get_score_name(goal)
        self._patterns = ScorePatterns(score_patterns, goal) if score_patterns else None
        self.writes_logs = has_trial_directories or "folder" in self._template.builtin_names

    def get_source_texts(self) -> dict[str, str]:
        """Return the texts that resume validation digests instead of this class's source."""
        return get_source_texts(self._command)

    def __call__(self, params: dict[str, Any]) -> Any:
        task = ina.current_trial()
        command = self._template.expand_arguments(self._template.get_builtin_values(task) | params)
        message_handler = MessageHandler(self._score_name)
        stdout = self._create_capture(MAX_SCORE_LINE_BYTES, message_handler)
        stderr = self._create_capture(STDERR_TAIL_BYTES, message_handler)
        if self.writes_logs:
            with suppress(OSError):  # A remote worker may not have access to the trial directory.
                log_paths = find_unused_log_paths(task.folder, task.attempt)
                for capture, path in zip((stdout, stderr), log_paths, strict=True):
                    capture.listeners.insert(0, LogFile(path))
        try:
            exit_code = run_process(command, stdout.listeners, stderr.listeners)
        except MessageSyntaxError as error:
            return ProgramFailed(str(error))
        if self._patterns:
            tails = stdout.tail.getvalue(), stderr.tail.getvalue()
            matches = self._patterns.merge_matches(stdout.matches, stderr.matches, *tails)
            if metrics := self._patterns.extract_metrics(matches):
                ina.log(**metrics)
            if not exit_code:
                return self._patterns.extract_values(matches)
        if exit_code:
            return read_failure(exit_code, stderr.tail)
        score = read_score(stdout.tail)
        return {self._score_name: score} if isinstance(score, float) else score

    def _create_capture(self, tail_bytes: int, message_handler: MessageHandler) -> "_StreamCapture":
        capture = _StreamCapture(tail_bytes)
        capture.listeners.append(LineBuffer(message_handler.handle_lines))
        if self._patterns:
            update_matches = partial(self._patterns.update_matches, capture.matches)
            capture.listeners.append(LineBuffer(update_matches))
        return capture


class _StreamCapture:
    """The listeners of stdout or stderr, and the data that they collect."""

    def __init__(self, tail_bytes: int) -> None:
        self.tail = TailBuffer(tail_bytes)
        self.matches: LastMatches = {}
        self.listeners: list[Listener] = [self.tail]
