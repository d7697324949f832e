"""Parses the score, or the cause of a failure, from a program's output."""

import json
import os
import re
from contextlib import suppress
from typing import IO, Any

from .messages import MESSAGE_PATTERN
from .values import parse_number

#: The size limit of the last line, whose metrics stay in memory for the rest of the run.
MAX_SCORE_LINE_MB = 4
MAX_SCORE_LINE_BYTES = MAX_SCORE_LINE_MB * 2**20
#: The tail of stderr that a failed trial's error includes, large enough for a traceback.
STDERR_TAIL_BYTES = 65536
STDERR_TAIL_LINES = 20
#: The length to which an error message truncates a line of output.
MAX_QUOTED_CHARACTERS = 200


class ProgramFailed(Exception):
    """The program did not produce a score.

    It is returned instead of raised, because a traceback would show only this package's frames.
    """


def read_score(stdout: IO[bytes]) -> Any:
    """Return the number or JSON object on the last line, or else a `ProgramFailed`.

    Blank lines and `@ina` messages are skipped.
    """
    text, is_truncated = _read_tail(stdout, MAX_SCORE_LINE_BYTES)
    if is_truncated:  # Drop the partial first line, whose suffix could parse as a number.
        text = re.sub(r"\A[^\r\n]*", "", text)
        if not text.strip():
            return ProgramFailed(f"the last line of output is longer than {MAX_SCORE_LINE_MB} MB")
    line = MESSAGE_PATTERN.sub("", text).rstrip().rpartition("\n")[2]
    *overwritten_segments, last_segment = line.split("\r")
    with suppress(ValueError):
        if last_segment.lstrip().startswith("{"):
            return json.loads(last_segment)
    quoted_line = repr(line[-MAX_QUOTED_CHARACTERS:])
    if parse_number(last_segment) is None:
        return ProgramFailed(
            f"the last line of output, {quoted_line}, is not a number or a JSON object; print the "
            "score last, or pass --score-pattern"
        )
    # The counter "\r1\r2\r3" followed by the score "0.25" ends in "30.25". Non-numeric progress
    # text cannot merge with the score in this way.
    if overwritten_segments == [""] or (
        overwritten_segments and parse_number(overwritten_segments[-1]) is not None
    ):
        return ProgramFailed(
            f"in the last line of output, {quoted_line}, the score cannot be distinguished from a "
            "progress counter; print a newline before the score"
        )
    return float(last_segment)


def read_failure(exit_code: int, stderr: IO[bytes]) -> ProgramFailed:
    """Return an error with the exit status and stderr's last line, followed by stderr's tail."""
    text, _ = _read_tail(stderr, STDERR_TAIL_BYTES)
    lines = MESSAGE_PATTERN.sub("", text).splitlines()
    tail_lines = [line.strip() for line in lines if line.strip()][-STDERR_TAIL_LINES:]
    status = f"terminated by signal {-exit_code}" if exit_code < 0 else f"exit code {exit_code}"
    summary = ": ".join([status, *tail_lines[-1:]])
    return ProgramFailed("\n".join([summary, *(tail_lines if len(tail_lines) > 1 else [])]))


def _read_tail(file: IO[bytes], byte_count: int) -> tuple[str, bool]:
    """Return the last `byte_count` bytes of `file` as text, and whether the file is longer."""
    offset = file.seek(max(file.seek(0, os.SEEK_END) - byte_count, 0))
    return file.read(byte_count).decode("utf-8-sig", errors="replace"), offset > 0
