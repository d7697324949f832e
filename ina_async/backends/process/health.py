"""Decides when trial failures are caused by the worker process, which is then restarted.

A resource leak or a corrupted library makes every later trial in a process fail. But most failures
are caused by the trial itself, and a restart can take seconds. An error's type and message do not
tell the two apart, so every error causes early restarts until processes have recovered from it by
themselves, or until restarts prove ineffective. After that, only the error types of native
libraries do, and the time spent on those restarts is limited to MAX_STARTUP_TIME_FRACTION.
"""

import time
from collections import Counter
from dataclasses import dataclass, field

from ...core.outcome import NUMBER_PATTERN, Outcome, normalize_error_message
from ...core.trial import Status

#: Consecutive failures before an early restart. A single failure is no evidence about the process.
EARLY_RESTART_FAILURE_COUNT = 2
#: Consecutive failures before a restart, whatever the error. Each ineffective restart doubles it.
BASE_RESTART_FAILURE_COUNT = 8
#: More than 1, because a new process may be corrupted by its first trial.
MAX_INEFFECTIVE_RESTARTS = 6
#: Until a trial has succeeded, a bug in the objective is the more likely cause.
MAX_INEFFECTIVE_RESTARTS_BEFORE_SUCCESS = 2
#: An early restart is always allowed if startup took at most this fraction of the process's uptime.
MAX_STARTUP_TIME_FRACTION = 0.3
#: An error that repeats is taken for a coincidence only if processes have recovered from it this
#: often, in total and per trial.
MIN_RECOVERY_COUNT = 3
MIN_RECOVERY_RATE = 0.1
#: If a message has repeated with more different numbers, they are params and not error codes.
MAX_ERROR_CODE_COUNT = 4

#: A normalized message, and the index and text of one of its numbers.
MessageNumber = tuple[str, int, str]


@dataclass
class ErrorHistory:
    """What a pool has learned about its errors, which are identified by normalized message."""

    outcome_count: int = 0
    #: By message: the failures that a process has recovered from without a restart.
    recovery_counts: Counter[str] = field(default_factory=Counter)
    #: The numbers in the errors of those failures.
    transient_numbers: set[MessageNumber] = field(default_factory=set)
    #: By message: the other numbers that consecutive errors have had in common.
    error_codes: dict[str, set[frozenset[MessageNumber]]] = field(default_factory=dict)
    #: These have occurred in the first trial of a process, so they do not need a corrupted one.
    seen_in_new_process: set[str] = field(default_factory=set)
    #: These have caused a restart, after which the next trial succeeded.
    fixed_by_restart: set[str] = field(default_factory=set)
    max_ineffective_restarts: int = MAX_INEFFECTIVE_RESTARTS_BEFORE_SUCCESS

    def record_recovery(self, errors: list[str]) -> None:
        self.recovery_counts.update(map(normalize_error_message, errors))
        self.transient_numbers.update(*map(_extract_numbers, errors))

    def is_recovery_frequent(self, message: str) -> bool:
        min_count = max(MIN_RECOVERY_COUNT, MIN_RECOVERY_RATE * self.outcome_count)
        return self.recovery_counts[message] >= min_count


class HealthMonitor:
    """Tracks the failures of one worker, across restarts of its process."""

    def __init__(self, error_history: ErrorHistory) -> None:
        self._history = error_history
        self._consecutive_errors: list[str] = []
        #: The error that caused the latest restart, until the new process has an outcome.
        self._restart_cause: str | None = None
        self._ineffective_restart_count = 0
        self._started_at = time.monotonic()
        #: The time to the process's first outcome, which includes lazy loading in the objective.
        self._startup_seconds: float | None = None

    def record_process_start(self) -> None:
        self._consecutive_errors = []
        self._started_at = time.monotonic()
        self._startup_seconds = None

    def record_outcome(self, outcome: Outcome) -> bool:
        """Record `outcome`, and return whether the process must be restarted."""
        uptime = time.monotonic() - self._started_at
        is_new_process = self._startup_seconds is None
        self._startup_seconds = self._startup_seconds or uptime
        restart_cause, self._restart_cause = self._restart_cause, None
        self._history.outcome_count += 1
        if outcome.is_fatal or outcome.status in (Status.TIMEOUT, Status.CRASHED):
            return True
        if outcome.lacks_score or not outcome.status.is_failure:
            self._history.record_recovery(self._consecutive_errors)
            self._history.max_ineffective_restarts = MAX_INEFFECTIVE_RESTARTS
            if restart_cause is not None:
                self._history.fixed_by_restart.add(restart_cause)
            self._consecutive_errors, self._ineffective_restart_count = [], 0
            return False
        self._consecutive_errors.append(outcome.error or "")
        message = normalize_error_message(outcome.error)
        if is_new_process:
            self._history.seen_in_new_process.add(message)
        restart_is_cheap = self._startup_seconds <= MAX_STARTUP_TIME_FRACTION * uptime
        if self._can_restart_fix(message) or (outcome.may_be_worker_fault and restart_is_cheap):
            failure_threshold = EARLY_RESTART_FAILURE_COUNT
        else:
            failure_threshold = BASE_RESTART_FAILURE_COUNT * 2**self._ineffective_restart_count
        if len(self._consecutive_errors) < failure_threshold:
            return False
        if failure_threshold > EARLY_RESTART_FAILURE_COUNT:  # This process did not recover.
            del self._history.recovery_counts[message]
        self._ineffective_restart_count += 1  # The next successful trial resets it.
        self._restart_cause = message
        return True

    def _can_restart_fix(self, message: str) -> bool:
        history = self._history
        return (message not in history.recovery_counts or self._record_repetition(message)) and (
            message in history.fixed_by_restart
            or message not in history.seen_in_new_process
            or self._ineffective_restart_count < history.max_ineffective_restarts
        )

    def _record_repetition(self, message: str) -> bool:
        """Return whether the last two errors repeat something that processes rarely recover from.

        A corrupted process repeats its text or error code, whereas params and timestamps change.
        """
        if len(self._consecutive_errors) < EARLY_RESTART_FAILURE_COUNT:
            return False
        previous_numbers, numbers = map(_extract_numbers, self._consecutive_errors[-2:])
        if (code := previous_numbers & numbers) <= self._history.transient_numbers:
            is_repeated = bool(code) or not numbers
            return is_repeated and not self._history.is_recovery_frequent(message)
        codes = self._history.error_codes.setdefault(message, set())
        codes.add(code)
        return len(codes) <= MAX_ERROR_CODE_COUNT


def _extract_numbers(error: str) -> frozenset[MessageNumber]:
    message, matches = normalize_error_message(error), NUMBER_PATTERN.finditer(error.split("\n")[0])
    return frozenset((message, index, match[0]) for index, match in enumerate(matches))
