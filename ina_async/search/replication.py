"""Schedules the replicates of a noisy search, and selects their point.

A *batch* is a sequence of trials that evaluate the same point. It is identified by the trial count
at which it ends, which is their `Trial.confirmation`. `core/estimate.py` explains its purpose.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from ..core.parameters import Array
from ..core.space import Params
from ..core.trial import Trial
from ..strategies.history import History

#: Batches end at these trial counts times each power of ten, since budgets are round numbers.
#: The ratio between them is about 1.5, so the confirmed best point is never far out of date.
BATCH_ENDS = (20, 30, 50, 75, 100, 150)
#: The size of a batch, as a fraction of the trial count at its end.
BATCH_FRACTION = 0.04
MIN_BATCH_SIZE = 4
MAX_BATCH_SIZE = 40
#: The final batch yields the estimate that is reported, so its fraction is this many times larger.
FINAL_BATCH_FACTOR = 2
#: Once every point is evaluated, the next is chosen by a tournament among the recent results.
TOURNAMENT_SIZE = 2
MAX_TOURNAMENT_RESULTS = 2000


class ReplicationSchedule:
    """Assigns trial numbers to batches. A run with a known `trial_limit` ends with a batch."""

    def __init__(self, trial_limit: int | None) -> None:
        self._trial_limit = trial_limit
        self._last_replicate: Trial | None = None
        #: The finished replicates of the batch of `_last_replicate`.
        self._batch_results: list[Trial] = []

    def get_batch_to_join(self, number: int) -> int | None:
        """Return the batch of trial `number`, if any.

        If a resume adds fewer trials than a final batch needs, they extend the previous batch.
        """
        end, last = self._find_scheduled_batch(number), self._last_replicate
        if not end or not last or not last.confirmation or last.number != number - 1:
            return end
        is_extension = end == self._trial_limit and last.confirmation < end
        is_short = end - last.confirmation < _compute_batch_size(end, FINAL_BATCH_FACTOR)
        return last.confirmation if is_extension and is_short else end

    def starts_final_batch(self, number: int) -> bool:
        end, previous_end = map(self._find_scheduled_batch, (number, number - 1))
        return end is not None and end == self._trial_limit and previous_end != end

    def get_replicated_params(self, end: int) -> Params | None:
        """Return the stored params of the batch `end`, if it has started.

        Return None also if all its results so far are failed or infeasible.
        """
        if not self._last_replicate or self._last_replicate.confirmation != end:
            return None
        stored_params = self._last_replicate.plain_params
        results = [trial for trial in self._batch_results if trial.plain_params == stored_params]
        has_success = any(trial.score is not None and trial.feasible for trial in results)
        return stored_params if has_success or not results else None

    def register_trial(self, trial: Trial) -> None:
        if end := trial.confirmation:
            self._last_replicate = trial
            self._batch_results = [t for t in self._batch_results if t.confirmation == end]

    def record_result(self, trial: Trial) -> None:
        if self._last_replicate and trial.confirmation == self._last_replicate.confirmation:
            self._batch_results.append(trial)

    def _find_scheduled_batch(self, number: int) -> int | None:
        ends = (end * 10**power for power in itertools.count() for end in BATCH_ENDS)
        end = next(end for end in ends if end > number)
        size = _compute_batch_size(end)
        if self._trial_limit and number < self._trial_limit:
            final_size = _compute_batch_size(self._trial_limit, FINAL_BATCH_FACTOR)
            # A batch that ends just before the final one would be wasted.
            if end + size > self._trial_limit - final_size:
                end, size = self._trial_limit, final_size
        return end if number >= end - size else None


def recommend_points(history: History, rng: Generator) -> Iterator[Array]:
    """Yield points to replicate, evaluated or not, best first. Every strategy uses this model."""
    if history.front.members and history.space.dimensions:
        from ..strategies.gp.proposer import Proposer

        yield from Proposer(history).recommend_points(rng)
    if history.best is not None:
        yield history.best_point


def select_evaluated_point(history: History, rng: Generator) -> Array | None:
    """Return a random evaluated point, with a preference for a low mean loss."""
    rows = np.arange(len(history))[-MAX_TOURNAMENT_RESULTS:]
    if not len(rows):
        return next(iter(history.pending.values()), None)
    if (has_loss := np.isfinite(history.losses[rows])).any():
        rows = rows[has_loss]
    points, losses = history.points[rows], history.losses[rows]
    _, first_indices, groups = np.unique(
        np.nan_to_num(points, nan=-1), axis=0, return_index=True, return_inverse=True
    )
    # Sample points rather than results, or a frequently replicated point would displace the others.
    entrants = rng.integers(len(first_indices), size=TOURNAMENT_SIZE)
    winner = min(entrants, key=lambda group: losses[groups.ravel() == group].mean())
    return np.asarray(points[first_indices[winner]])


def _compute_batch_size(end: int, factor: int = 1) -> int:
    return min(max(round(factor * BATCH_FRACTION * end), MIN_BATCH_SIZE), MAX_BATCH_SIZE, end // 2)
