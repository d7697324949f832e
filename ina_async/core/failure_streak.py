"""Tells an outage from a region of the space in which the objective fails.

A streak is a range of consecutive trial numbers that have all failed. It is an outage if it is too
long to be chance, given how often its errors occurred before. Trial numbers are in start order, so
the success of a trial that was already running neither splits nor ends a streak.
"""

import builtins
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from .outcome import normalize_error_message
from .trial import Trial

MIN_OUTAGE_LENGTH = 3
#: A streak is an outage if its probability, times the number of earlier trials, is below this.
SIGNIFICANCE_LEVEL = 0.05
#: A run counts this many prior failures for each error that may be transient, and one for others.
TRANSIENT_PRIOR_COUNT = 0.1
#: A search may concentrate its trials where a known deterministic error occurs, so that error's
#: rate is assumed to be at least this.
MIN_POINT_ERROR_RATE = 0.35
#: The built-in exceptions that a typo or an invalid point raises. A subclass from elsewhere may be
#: transient: a `JSONDecodeError` is the `ValueError` of a gateway's error page.
DETERMINISTIC_ERRORS = (
    *(ArithmeticError, AssertionError, AttributeError, ImportError, LookupError, MemoryError),
    *(NameError, NotImplementedError, RecursionError, SyntaxError, TypeError, ValueError),
    *(FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError),
    *(SystemExit, Warning),
)
#: The qualified names of further deterministic exceptions, or of their bases, start with these.
DETERMINISTIC_ERROR_PREFIXES = (
    *("ina_async.", "subprocess.", "numpy.", "scipy.", "sklearn.", "xgboost."),
    *("builtins.AttributeError", "builtins.TypeError", "builtins.Warning"),
)


class _Error(NamedTuple):
    #: For an exception, this is its class name.
    name: str
    is_transient: bool


class _Streak(NamedTuple):
    numbers: range
    error_counts: Counter[_Error]


class FailureStreaks:
    """Tracks the open streaks: those after which no trial has started and succeeded."""

    def __init__(self) -> None:
        #: The open streaks that are outages.
        self._outages: list[_Streak] = []
        self._open_streaks: list[_Streak] = []
        self._latest_error = _Error("", is_transient=False)
        #: By name, over the closed streaks.
        self._error_counts: Counter[str] = Counter()
        #: The errors that have occurred in a closed streak that was not an outage.
        self._point_errors: set[str] = set()

    @property
    def is_outage(self) -> bool:
        return bool(self._outages)

    def is_in_open_streak(self, number: int) -> bool:
        return any(number in streak.numbers for streak in self._open_streaks)

    @property
    def has_new_transient_error(self) -> bool:
        """Whether the latest error may be transient, and has never occurred outside an outage."""
        return self._latest_error.is_transient and self._latest_error.name not in self._point_errors

    @property
    def has_known_deterministic_error(self) -> bool:
        """Whether the latest error is deterministic, and has occurred outside an outage."""
        return self._is_known_deterministic(self._latest_error)

    def record_trial(self, trial: Trial, exception_types: Collection[str] = ()) -> set[int]:
        """Return the trial numbers of the outages that the finished `trial` ends.

        `exception_types` is that of the trial's `Outcome`. A store does not contain it.
        """
        if not trial.status.is_failure:
            return self.close_streaks(trial.number)
        name = normalize_error_message(trial.error).partition(":")[0]
        self._latest_error = _Error(name, _may_be_transient(name, exception_types))
        start, stop, error_counts = trial.number, trial.number + 1, Counter([self._latest_error])
        for streak in list(self._open_streaks):
            if streak.numbers.stop == start or streak.numbers.start == stop:
                self._open_streaks.remove(streak)
                start, stop = min(start, streak.numbers.start), max(stop, streak.numbers.stop)
                error_counts += streak.error_counts
        self._open_streaks.append(_Streak(range(start, stop), error_counts))
        self._open_streaks.sort(key=lambda streak: streak.numbers.start)
        self._update_outages()
        return set()

    def close_streaks(self, end_number: float) -> set[int]:
        """Close the streaks before trial `end_number`. Return the trial numbers of the outages."""
        outage_numbers: set[int] = set()
        while self._open_streaks and self._open_streaks[0].numbers.start < end_number:
            streak = self._open_streaks.pop(0)
            self._error_counts += _count_error_names(streak)
            if streak in self._outages:
                self._outages.remove(streak)
                outage_numbers.update(streak.numbers)
            else:
                self._point_errors.update(error.name for error in streak.error_counts)
        return outage_numbers

    def _update_outages(self) -> None:
        self._outages, earlier_counts = [], self._error_counts.copy()
        for streak in self._open_streaks:
            if self._is_improbable(streak, earlier_counts):
                self._outages.append(streak)
            else:
                earlier_counts += _count_error_names(streak)

    def _is_improbable(self, streak: _Streak, earlier_counts: Counter[str]) -> bool:
        # An earlier trial that is still running counts as a success until it fails.
        sample_size, probability = streak.numbers.start + 1, 1.0
        for error, count in streak.error_counts.items():
            prior_count = TRANSIENT_PRIOR_COUNT if error.is_transient else 1
            rate = min((earlier_counts[error.name] + prior_count) / sample_size, 1)
            min_rate = MIN_POINT_ERROR_RATE if self._is_known_deterministic(error) else 0
            probability *= max(rate, min_rate) ** count
        is_long = len(streak.numbers) >= MIN_OUTAGE_LENGTH
        return is_long and probability * sample_size < SIGNIFICANCE_LEVEL

    def _is_known_deterministic(self, error: _Error) -> bool:
        return not error.is_transient and error.name in self._point_errors


def _count_error_names(streak: _Streak) -> Counter[str]:
    return Counter({error.name: count for error, count in streak.error_counts.items()})


def _may_be_transient(name: str, exception_types: Collection[str]) -> bool:
    if any(type_name.startswith(DETERMINISTIC_ERROR_PREFIXES) for type_name in exception_types):
        return False
    # Only built-in classes are looked up, so that a replay does not depend on what is imported.
    cls = getattr(builtins, name, None)
    return name.isidentifier() and not (
        isinstance(cls, type) and issubclass(cls, DETERMINISTIC_ERRORS)
    )
