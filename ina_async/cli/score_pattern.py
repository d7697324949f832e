"""`--score-pattern`: extracts a trial's values from a program's output by regular expressions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import ina_async as ina

from .messages import MESSAGE_PATTERN
from .missed_values import (
    UNDEFINED_VALUE_PATTERN,
    find_missed_value,
    get_label,
    get_padding_variants,
)
from .output_parser import MAX_QUOTED_CHARACTERS, ProgramFailed
from .values import get_score_name, parse_number, parse_number_or_text

#: Matches the start of a number that a group missed, such as the "-" of -0.5 for `[0-9.]+`.
NUMBER_PREFIX_PATTERN = re.compile(r"(\d\.?|\d[eE][-+]?|(^|[\s:=])-)$")
MAX_NUMBER_PREFIX_LENGTH = 3
#: Matches the rest of a number that a group missed, such as the "e-05" of 1e-05 for `[0-9.]+`.
NUMBER_SUFFIX_PATTERN = re.compile(r"\.?\d|\.?[eE][-+]?\d|\.?#[A-Z]")


@dataclass(frozen=True)
class Capture:
    """The last match of a group, and the value that the group has missed since, if any."""

    match: re.Match[str]
    group: str | int
    missed_value: str | None = None
    missed_line: str = ""

    @cached_property
    def label(self) -> str:
        return get_label(self.match.string, self.match.start(self.group))

    @property
    def value(self) -> float | str:
        return parse_number_or_text(self.missed_value or self.match[self.group])

    def check_line(self, line: str, start: int) -> "Capture":
        """Return this capture, updated if its group misses a value in `line[start:]`."""
        if not line[start:].strip() or parse_number(self.match[self.group]) is None:
            return self
        value = find_missed_value(self.match, self.group, self.label, line, start)
        return replace(self, missed_value=value, missed_line=line) if value else self

    @property
    def is_undefined(self) -> bool:
        """Whether the value is nan, an infinity or None, or a word that the group missed."""
        if self.missed_value and isinstance(self.value, str):
            return True
        return UNDEFINED_VALUE_PATTERN.fullmatch(str(self.value)) is not None

    @property
    def is_partial(self) -> bool:
        """Whether `value` is only a part of the number that the program printed."""
        is_captured_number = not (self.missed_value or isinstance(self.value, str))
        return is_captured_number and _is_partial_number(self.match, self.group)


#: The last capture of each value, by name.
LastMatches = dict[str, Capture]


class ScorePatterns:
    """The compiled patterns, and the value that each of their groups captures.

    A named group captures the value of that name. In a pattern without named groups, the first
    group captures the score, or the entire match does if there is no group.
    """

    def __init__(self, patterns: Sequence[str], goal: ina.Goal) -> None:
        self._groups_by_pattern: dict[re.Pattern[str], dict[str, str | int]] = {}
        for pattern in map(_compile_pattern, patterns):
            default_groups = {get_score_name(goal): min(pattern.groups, 1)}
            self._groups_by_pattern[pattern] = {**(pattern.groupindex or default_groups)}
        self._objective_names = list(goal.objectives)
        for name in self._objective_names:
            if not any(name in groups for groups in self._groups_by_pattern.values()):
                raise ina.ConfigError(
                    f"no --score-pattern captures {name!r}; add a named group, "
                    f"as in (?P<{name}>\\S+)"
                )

    def update_matches(self, matches: LastMatches, lines: str) -> None:
        """Search `lines`, and update `matches` in place."""
        for padded_line in MESSAGE_PATTERN.sub("", lines).splitlines():
            # In a tie, `max` returns the first variant, which is the line as printed.
            line = max(get_padding_variants(padded_line), key=self._count_matches)
            match_ends = {}
            for pattern, groups in self._groups_by_pattern.items():
                for match in pattern.finditer(line):
                    for name, group in groups.items():
                        if match[group]:
                            matches[name], match_ends[name] = Capture(match, group), match.end()
            for name, capture in matches.items():
                matches[name] = capture.check_line(line, match_ends.get(name, 0))

    def _count_matches(self, line: str) -> int:
        return sum(len(pattern.findall(line)) for pattern in self._groups_by_pattern)

    def merge_matches(
        self,
        stdout_matches: LastMatches,
        stderr_matches: LastMatches,
        stdout_tail: bytes,
        stderr_tail: bytes,
    ) -> LastMatches:
        """Combine the streams, whose order is unknown because a program may buffer either.

        A value in stdout takes precedence, unless the last one in stderr is undefined: that may be
        the program's final value, and an earlier score must not stand in for it.
        """
        matches = self._complete_matches(stdout_matches, stderr_matches, stdout_tail)
        last_in_stderr = self._complete_matches(stderr_matches, stdout_matches, stderr_tail)
        return matches | {name: last for name, last in last_in_stderr.items() if last.is_undefined}

    def _complete_matches(
        self, matches: LastMatches, other_matches: LastMatches, tail: bytes
    ) -> LastMatches:
        """Add the values that only the other stream matches, unless `tail` has a missed one."""
        completed_matches = dict(other_matches)
        if other_matches.keys() - matches.keys():
            self.update_matches(completed_matches, tail.decode("utf-8-sig", errors="replace"))
        return completed_matches | matches

    def extract_metrics(self, matches: LastMatches) -> dict[str, Any]:
        """Return the values other than the objectives. They are logged even if the trial fails."""
        return {
            name: capture.value
            for name, capture in matches.items()
            if name not in ("score", *self._objective_names) and not capture.is_partial
        }

    def extract_values(self, matches: LastMatches) -> dict[str, Any] | ProgramFailed:
        """Return all values, or an error if an objective is missing or a value is misread."""
        for name in self._objective_names:
            if name not in matches:
                return ProgramFailed(f"no line of output matches --score-pattern for {name!r}")
            if missed_value := matches[name].missed_value:
                return _create_error(f"does not match {missed_value!r}", matches[name].missed_line)
        for capture in matches.values():
            if capture.is_partial:
                problem = f"captures only {capture.match[capture.group]!r} of the number"
                return _create_error(problem, capture.match.string)
        return {name: capture.value for name, capture in matches.items()}


def _create_error(problem: str, line: str) -> ProgramFailed:
    return ProgramFailed(
        f"--score-pattern {problem} in {line[-MAX_QUOTED_CHARACTERS:]!r}; match a number with \\S+"
    )


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ina.ConfigError(f"--score-pattern {pattern}: {error}") from None


def _is_partial_number(match: re.Match[str], group: str | int) -> bool:
    """Return whether `group` captured only part of a number."""
    line = match.string
    start, end = match.span(group)
    prefix = NUMBER_PREFIX_PATTERN.search(line[max(start - MAX_NUMBER_PREFIX_LENGTH, 0) : start])
    misses_prefix = prefix is not None and line[start].isdigit()
    return misses_prefix or NUMBER_SUFFIX_PATTERN.match(line, end) is not None
