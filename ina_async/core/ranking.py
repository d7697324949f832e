"""Compares trials under a goal. All code that needs the best trial so far uses a `Ranking`."""

import heapq
import math
from collections.abc import Iterable
from operator import truediv

from .estimate import Estimate, ReplicationBatches
from .front import Front
from .goal import Goal
from .trial import Trial


class Ranking:
    """Tracks the best of the added trials. Only feasible trials with a score are eligible.

    | Goal | A trial is an improvement if it | `best` is |
    |---|---|---|
    | One objective | Beats all earlier trials | The best score; of ties, the lowest number |
    | Several | Joins the Pareto front | The front's best trial on the first objective |
    | Noisy | Confirms a new point with a better estimate | A replicate of the latest such point |

    Until a replication batch has confirmed a point, a noisy goal is ranked like a noise-free one.
    """

    def __init__(self, goal: Goal, trials: Iterable[Trial] = ()) -> None:
        self.goal = goal
        self._best_observed: Trial | None = None
        self._front = Front[Trial](len(goal.objectives)) if goal.is_multi_objective else None
        self._batches = ReplicationBatches(goal) if goal.noisy else None
        for trial in trials:
            self.add(trial)

    @property
    def best(self) -> Trial | None:
        """The best trial, or None while no trial is feasible."""
        if not self._batches or not self._best_observed:
            return self._best_observed
        if best_replicate := self._batches.best:
            return best_replicate
        is_infeasible = self._batches.has_infeasible_batch(self._best_observed)
        return None if is_infeasible else self._best_observed

    @property
    def front(self) -> list[Trial]:
        """The non-dominated trials, sorted from best to worst on the first objective."""
        if self._front:
            return sorted(self._front.members, key=self.goal.compute_losses)
        return [self.best] if self.best else []

    @property
    def front_size(self) -> int:
        """The length of `front`, without the cost of sorting it."""
        return len(self._front.members if self._front else self.front)

    @property
    def estimate(self) -> Estimate | None:
        """The estimated true score of the best point, once a noisy run has replicated one."""
        return self._batches.estimate if self._batches else None

    def add(self, trial: Trial) -> bool:
        """Add `trial`, and return whether it is an improvement."""
        is_best_observed = False
        if _is_eligible(trial):
            losses, previous = self.goal.compute_losses(trial), self._best_observed
            is_best_observed = previous is None or losses < self.goal.compute_losses(previous)
            # A tie is no improvement, but `best` must not depend on the order of results.
            self._best_observed = min(trial, previous or trial, key=self._get_sort_key)
            if self._front:
                return self._front.add(trial, losses, rank=trial.number)
        if self._batches and trial.confirmation:
            return self._add_replicate(self._batches, trial)
        if self._batches:
            self._batches.add(trial)
        return is_best_observed and not (self._batches and self._batches.best)

    def get_loss(self, trial: Trial | None) -> float:
        """Return `trial`'s loss on the first objective, or infinity if it is not eligible."""
        return self.goal.compute_losses(trial)[0] if trial and _is_eligible(trial) else math.inf

    def has_reached(self, target: float) -> bool:
        """Return whether the best score reaches `target`; if noisy, with a margin of one error."""
        if self._batches:
            best_loss = self._estimate_loss(error_multiplier=1)
        else:
            best_loss = self.get_loss(self.best)
        return best_loss <= self.goal.primary_direction.to_loss(target)

    def top(self, trials: Iterable[Trial], count: int) -> list[Trial]:
        """Return the best `count` of `trials`: `best` first, then by the first objective."""
        best_number = self.best and self.best.number
        return heapq.nsmallest(
            count,
            filter(_is_eligible, trials),
            key=lambda trial: (trial.number != best_number, self._get_sort_key(trial)),
        )

    def find_closest_to_feasible(self, trials: Iterable[Trial], count: int) -> list[Trial]:
        """Return the `count` scored `trials` with the smallest relative violation of `require`."""
        scales = [abs(constraint.limit) or 1 for constraint in self.goal.require.values()]
        pairs = [(t, self.goal.compute_violations(t)) for t in trials if t.score is not None]
        measured_pairs = [pair for pair in pairs if scales and not math.isnan(sum(pair[1]))]
        measured_pairs.sort(key=lambda pair: max(map(truediv, pair[1], scales)))
        return [trial for trial, _ in measured_pairs[:count]]

    def get_contenders(self) -> list[Trial]:
        """Return the added trials that are on the front, or that later results can make `best`."""
        if self._front:
            return list(self._front.members)
        if not self._batches:
            return self.front
        # A batch that violates an outcome constraint on average makes `best` fall back.
        can_fall_back = bool(self.goal.require) or not self._batches.best
        oldest_number = 0 if can_fall_back or not self.best else self.best.number
        trials = [self._best_observed if can_fall_back else None, *self._batches.get_leaders()]
        return [trial for trial in trials if trial and trial.number >= oldest_number]

    def _get_sort_key(self, trial: Trial) -> tuple[list[float], int]:
        return self.goal.compute_losses(trial), trial.number

    def _add_replicate(self, batches: ReplicationBatches, trial: Trial) -> bool:
        """Add a replicate, and return whether it confirms a new point with a better estimate."""
        previous_best, previous_loss = batches.best, self._estimate_loss()
        batches.add(trial)
        is_new_point = batches.best is not None and (
            not previous_best or previous_best.plain_params != batches.best.plain_params
        )
        return is_new_point and trial.feasible and self._estimate_loss() < previous_loss

    def _estimate_loss(self, error_multiplier: int = 0) -> float:
        if not (estimate := self.estimate):
            return math.inf
        mean_loss = self.goal.primary_direction.to_loss(estimate.mean)
        return mean_loss + error_multiplier * estimate.error


def _is_eligible(trial: Trial) -> bool:
    return trial.score is not None and trial.feasible
