"""Selects a bounded subset of the results, so that a proposal's cost does not grow with the run.

A *row* is a position in the history, and an *index* is a position in a `TrainingSet`. A *subspace*
is the set of points that have the same active parameters.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ...core.parameters import Array
from ..history import History
from .ard import ArdTransform
from .features import FeatureEncoder
from .linalg import compute_squared_distances, compute_squared_norms
from .outcome_transform import compress_upper_tail
from .outliers import detect_outliers

Indices = NDArray[np.intp]
#: Once SPURIOUS_BEST_MIN_AGE results have followed it, the best result is attributed to noise if it
#: leads its SPURIOUS_BEST_NEIGHBORS nearest neighbors by SPURIOUS_BEST_LEAD times their range.
SPURIOUS_BEST_MIN_AGE = 16
SPURIOUS_BEST_NEIGHBORS = 6
SPURIOUS_BEST_LEAD = 1.5
#: One in this many results of a diverse subset is selected by rank alone.
TOP_RANKED_DIVISOR = 3
#: A subspace with this many results is modeled better without those of other subspaces.
MIN_SUBSPACE_RESULTS = 14
#: The search has stalled if the last STALL_WINDOW results improved the best loss by less than
#: STALL_TOLERANCE times its distance from the upper quartile.
STALL_WINDOW = 12
STALL_TOLERANCE = 0.03
#: A surrogate also gets this many of the last results that followed its refit.
MAX_RECENT_RESULTS = 10
#: Added to every cost. In seconds, it is roughly the engine's overhead for a trial.
MIN_COST = 1e-3


class TrainingSet:
    """The ascending `retained_rows` of the last refit, and the `recent_rows` that followed it."""

    def __init__(
        self, history: History, encoder: FeatureEncoder, retained_rows: Indices, recent_rows: range
    ) -> None:
        self._history, self._encoder = history, encoder
        self._retained_count, self._result_count = len(retained_rows), recent_rows.stop
        self.rows = np.concatenate([retained_rows, np.arange(recent_rows.start, recent_rows.stop)])
        self.points = history.points[self.rows]
        self.features = encoder.encode(self.points)
        self.inputs = self.features[:, : encoder.input_count]
        objective_count, outcomes = len(history.goal.objectives), history.outcomes[self.rows]
        #: A column for each objective, and for each outcome constraint.
        self.losses, self.violations = outcomes[:, :objective_count], outcomes[:, objective_count:]
        self.is_failure = np.isnan(self.losses[:, 0])
        #: 0 for a feasible result, and NaN where a violation is unknown.
        self.max_violations = self.violations.max(axis=1, initial=0)
        #: The loss or, with several objectives, the number of feasible results that dominate each.
        self.ranks = self.losses[:, 0] if objective_count == 1 else self._count_dominators()
        # A large front is retained only in part, and its newest members are the most useful.
        tie_breaker = self.rows if objective_count == 1 else -self.rows
        order = np.lexsort((tie_breaker, self.ranks, self.max_violations))
        #: The indices of the successful results: the feasible ones by rank, then by violation.
        self.ranking = order[~self.is_failure[order]]

    def find_with_recent(self, rows: Indices) -> Indices:
        """Return the indices of the retained `rows`, and of the last results after the refit."""
        recent = np.arange(self._retained_count, len(self.rows))[-MAX_RECENT_RESULTS:]
        return np.concatenate([self.rows.searchsorted(rows), recent])

    def get_failures(self, indices: Indices) -> tuple[Array, Array]:
        """Return the features of `indices`, and 1 for each failure or else 0."""
        return self.features[indices], 1.0 * self.is_failure[indices]

    def get_log_costs(self, indices: Indices) -> tuple[Array, Array] | None:
        """Return the features and log costs of those of `indices` that have a cost, if any."""
        costs = self._history.costs[self.rows[indices]]
        if not (has_cost := np.isfinite(costs)).any():
            return None
        return self.features[indices[has_cost]], np.log(costs[has_cost] + MIN_COST)

    def shuffle_front(self, rng: Generator) -> None:
        """Randomize which of the Pareto-optimal results are ranked first."""
        if self._history.goal.is_multi_objective:
            is_optimal = (self.ranks == 0) & (self.max_violations == 0)
            rng.shuffle(self.ranking[: np.count_nonzero(is_optimal[self.ranking])])

    def sort_by_distance(self, ard: ArdTransform) -> Indices:
        """Return the successful results in ascending distance from the best."""
        order = np.argsort(self._compute_distances(self.ranking, ard), kind="stable")
        return np.asarray(self.ranking[order])

    def select_neighborhood(self, ard: ArdTransform, count: int) -> Indices:
        """Return the best result and its nearest neighbors, from its subspace if possible."""
        nearest = self.sort_by_distance(ard)
        in_subspace = self.filter_subspace(nearest[0], nearest)
        return (in_subspace if len(in_subspace) >= MIN_SUBSPACE_RESULTS else nearest)[:count]

    def filter_subspace(self, index: int, indices: Indices) -> Indices:
        """Return those of `indices` that are in the same subspace as `index`."""
        is_same = np.isnan(self.points[indices]) == np.isnan(self.points[index])
        return indices[np.flatnonzero(is_same.all(axis=1))]

    def suppress_outliers(self, ard: ArdTransform) -> None:
        """Keep losses that are out of scale from dominating the surrogates."""
        successes = np.sort(self.ranking)
        for losses in self.losses.T if len(successes) else ():
            if self._history.goal.noisy:
                losses[successes] = compress_upper_tail(losses[successes])
                continue
            order = successes[np.argsort(losses[successes], kind="stable")]
            is_outlier = detect_outliers(losses[order], self._compute_distances(order, ard))
            # With other outcomes, an outlier may still be feasible or Pareto-optimal.
            if self._history.has_simple_goal:
                self.is_failure[order], self.ranking = is_outlier, order[~is_outlier]
            else:
                losses.clip(max=losses[order[~is_outlier][-1]], out=losses)

    def _compute_distances(self, indices: Indices, ard: ArdTransform) -> Array:
        """Return the distance of each of `indices` from the first."""
        return np.sqrt(compute_squared_norms(ard(self.inputs[indices] - self.inputs[indices[0]])))

    def _count_dominators(self) -> Array:
        feasible_losses = self.losses[self.max_violations == 0]
        pairs = list(zip(feasible_losses.T, self.losses.T[:, :, None], strict=True))
        is_no_worse = np.all([theirs <= ours for theirs, ours in pairs], axis=0)
        is_better = np.any([theirs < ours for theirs, ours in pairs], axis=0)
        return np.asarray((is_no_worse & is_better).sum(axis=1))

    def drop_spurious_best(self, ard: ArdTransform) -> None:
        """Remove the best result from the ranking if its neighbors show that it was noise."""
        if (
            self._history.has_simple_goal
            # On a coarse grid, no neighbor is close enough to show it.
            and self._encoder.is_continuous.any()
            and len(self.ranking) > SPURIOUS_BEST_NEIGHBORS
            and self._result_count - self.rows[self.ranking[0]] > SPURIOUS_BEST_MIN_AGE
        ):
            neighborhood = self.select_neighborhood(ard, SPURIOUS_BEST_NEIGHBORS + 1)
            losses = np.sort(self.losses[neighborhood, 0]) / 2
            if (losses[1] - losses[0]) / SPURIOUS_BEST_LEAD > losses[-1] - losses[1]:
                self.ranking = self.ranking[1:]

    def has_stalled(self) -> bool:
        losses = self.losses[self.ranking, 0] / 2
        earlier_losses = losses[self.rows[self.ranking] < self._result_count - STALL_WINDOW]
        if len(earlier_losses) < STALL_WINDOW:
            return False
        quartile_gap = earlier_losses[len(earlier_losses) * 3 // 4] - losses[0]
        return bool(earlier_losses[0] - losses[0] <= STALL_TOLERANCE * quartile_gap)

    def sample_alternative_subspace(self, rng: Generator) -> Indices:
        """Return the ranked results of a subspace other than the best one, if there is any.

        A subspace's probability is inversely proportional to its rank.
        """
        inactive_masks = np.packbits(np.isnan(self.points[self.ranking]), axis=1)
        best_ranks = np.sort(np.unique(inactive_masks, axis=0, return_index=True)[1])[1:]
        if not len(best_ranks):
            return best_ranks
        weights = 1 / np.arange(1, len(best_ranks) + 1)
        rank = rng.choice(best_ranks, p=weights / weights.sum())
        return self.filter_subspace(self.ranking[rank], self.ranking)

    def sample_alternative_basin(self, ard: ArdTransform, rng: Generator) -> tuple[Indices, float]:
        """Sample a result that is good, and far from every better one (Preuss, 2010).

        Return it, followed by the results that rank below it in ascending distance from it, and
        its distance from the nearest better result. Without such a result, return no indices.
        """
        inputs, losses = self.inputs[self.ranking], self.losses[self.ranking, 0]
        distances = compute_squared_distances(ard(inputs), ard(inputs))
        is_better = np.tri(len(inputs), k=-1, dtype=bool)
        nearest_better = np.where(is_better, distances, np.inf).argmin(axis=1)
        ranks = np.arange(len(inputs))
        weights = distances[ranks, nearest_better].clip(0) * (losses > losses[0]) / (ranks + 1)
        if not weights.any():
            return self.ranking[:0], 0
        rank = rng.choice(ranks, p=weights / weights.sum())
        indices = self.ranking[rank + np.argsort(distances[rank, rank:], kind="stable")]
        return indices, float(np.linalg.norm(inputs[rank] - inputs[nearest_better[rank]]))

    def select_diverse(self, indices: Indices, count: int) -> Indices:
        """Return `count` of `indices`: the first ones, and those far from all that precede them."""
        if len(indices) <= count:
            return indices
        distances = compute_squared_distances(self.inputs[indices], self.inputs[indices])
        is_earlier = np.tri(len(indices), k=-1, dtype=bool)
        nearest_distances = np.where(is_earlier, distances, np.inf).min(axis=1)
        priorities = nearest_distances / np.arange(1, len(indices) + 1)
        priorities[: count // TOP_RANKED_DIVISOR] = np.inf
        return indices[np.sort(np.argsort(-priorities, kind="stable")[:count])]
