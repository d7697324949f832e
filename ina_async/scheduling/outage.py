"""Delays trials during an outage, so that it does not use up the trial limit."""

import math
from collections.abc import Iterable

from ..core.failure_streak import FailureStreaks
from ..core.outcome import Outcome
from ..core.trial import Trial
from . import retries

#: An outage delays a run for as long as its successful trials took, within these bounds.
MIN_DELAY_LIMIT_SECONDS = 4.0
MAX_DELAY_LIMIT_SECONDS = 600.0
#: The lower bound if an objective that has worked raises a transient error for the first time.
NEW_ERROR_DELAY_LIMIT_SECONDS = 16.0
#: A probe that outlasts the latest failure by this factor will probably succeed.
PROBE_DURATION_FACTOR = 2


class OutageBackoff:
    """Decides when trials start, and never which. `now` is the time of a monotonic clock."""

    def __init__(self, restored_trials: Iterable[Trial] = ()) -> None:
        self._streaks = FailureStreaks()
        self._has_success = False
        self._success_seconds = 0.0
        self._detected_at: float | None = None
        #: When the run stops waiting for the end of the outage.
        self._deadline = -math.inf
        self._probe_interval = 0.0
        #: No trial starts before this time.
        self.next_start_time = -math.inf
        for trial in restored_trials:
            self._record_trial(trial)
        self._streaks.close_streaks(math.inf)

    def get_start_limit(self, now: float) -> float:
        """Return how many trials may start. During an outage, they start singly, as probes."""
        return math.inf if now >= self._deadline else int(now >= self.next_start_time)

    def record_start(self, now: float) -> None:
        self._delay_starts(now + self._probe_interval)

    def record_attempt(self, trial: Trial, outcome: Outcome, now: float) -> None:
        """Record `trial` if it has finished. An attempt that is retried has its own backoff."""
        self._record_trial(trial, outcome.exception_types)
        if not self._streaks.is_outage:
            self._detected_at, self._deadline = None, -math.inf
        elif trial.status.is_failure:
            if self._detected_at is None:
                self._detected_at, self._deadline = now, now + self._compute_delay_limit()
            min_backoff = retries.INITIAL_BACKOFF_SECONDS
            self._probe_interval = max(PROBE_DURATION_FACTOR * (trial.seconds or 0), min_backoff)
            # This doubles with each probe, however many workers report a failure at once.
            backoff = max(now - self._detected_at, min_backoff)
            self._delay_starts(now + min(backoff, retries.MAX_BACKOFF_SECONDS))

    def _record_trial(self, trial: Trial, exception_types: tuple[str, ...] = ()) -> None:
        if trial.status.is_finished:
            self._streaks.record_trial(trial, exception_types)
            if not trial.status.is_failure:
                self._has_success = True
                self._success_seconds += trial.seconds or 0

    def _compute_delay_limit(self) -> float:
        if self._streaks.has_known_deterministic_error:  # Only invalid points may be left.
            return MIN_DELAY_LIMIT_SECONDS
        is_new_error = self._has_success and self._streaks.has_new_transient_error
        min_limit = NEW_ERROR_DELAY_LIMIT_SECONDS if is_new_error else MIN_DELAY_LIMIT_SECONDS
        return min(max(self._success_seconds, min_limit), MAX_DELAY_LIMIT_SECONDS)

    def _delay_starts(self, until: float) -> None:
        self.next_start_time = min(until, self._deadline)
