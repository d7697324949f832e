"""Estimates the true score of the best point in a noisy run.

The search recommends a point and evaluates it several times in a replication batch. That point
becomes the best whatever its replicates score, so their mean is free of selection bias. The
replicates influence only the recommendation for the next batch.
"""

import bisect
import itertools
import math
import statistics
from dataclasses import dataclass

from .goal import Goal
from .trial import Trial

#: A standard error cannot be computed from a single score.
MIN_REPLICATE_COUNT = 2
#: The probability that the true score is outside `mean +/- 2 * error`.
SIGNIFICANCE_LEVEL = 0.05
#: Scores with more distinct values than this are treated as continuous.
MAX_DISCRETE_SCORE_COUNT = 200


@dataclass(frozen=True)
class Estimate:
    """The estimated true score of the best point in a noisy run.

    Attributes:
        mean: The mean of scores that were not used to select the point.
        error: The standard error of `mean`, corrected for the small sample, so that
            `mean +/- 2 * error` is approximately a 95% confidence interval.
        count: The number of scores in `mean`.
    """

    mean: float
    error: float
    count: int


class ReplicationBatches:
    """Groups scored replicates by batch. The result is independent of the insertion order."""

    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        #: Keyed by `Trial.confirmation` and params: a batch changes its point if that point fails.
        self._batches: dict[tuple[int, str], list[Trial]] = {}
        self._latest_valid_batch: list[Trial] = []
        self._distinct_scores: set[float] = set()

    def add(self, trial: Trial) -> None:
        if trial.score is None:
            return
        if len(self._distinct_scores) <= MAX_DISCRETE_SCORE_COUNT:
            self._distinct_scores.add(trial.score)
        # An infeasible trial that satisfies the outcome constraints is outside the current space
        # or violates the parameter constraint, so it is skipped.
        if trial.confirmation and (trial.feasible or not self._goal.is_satisfied_by(trial)):
            key = trial.confirmation, repr(sorted(trial.plain_params.items()))
            bisect.insort(self._batches.setdefault(key, []), trial, key=lambda t: t.number)
            latest_first = sorted(self._batches.values(), key=lambda batch: -batch[0].number)
            self._latest_valid_batch = next(filter(self._is_valid_batch, latest_first), [])

    @property
    def best(self) -> Trial | None:
        """The first feasible replicate of the latest valid batch."""
        return next((trial for trial in self._latest_valid_batch if trial.feasible), None)

    def get_leaders(self) -> list[Trial | None]:
        """Return the replicate that each batch would make the best: its first feasible one."""
        batches = self._batches.values()
        return [next((trial for trial in batch if trial.feasible), None) for batch in batches]

    @property
    def estimate(self) -> Estimate | None:
        if not self._latest_valid_batch:
            return None
        from scipy.special import stdtrit

        scores = _get_scores(self._latest_valid_batch)
        count = len(scores)
        # The noise may vary between points, so the variance is pooled over this point's batches.
        samples = [_get_scores(batch) for batch in self._find_batches(self._latest_valid_batch[0])]
        degrees_of_freedom = sum(len(sample) - 1 for sample in samples)
        residual_norm = math.hypot(
            *(statistics.pstdev(sample) * math.sqrt(len(sample)) for sample in samples)
        )
        t_quantile = float(stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2))
        margin = t_quantile * residual_norm / math.sqrt(degrees_of_freedom * count)
        # Discrete scores, such as 0 or 1, may all be equal by chance (the rule of three).
        min_margin = self._compute_score_resolution() * (1 - SIGNIFICANCE_LEVEL ** (1 / count))
        return Estimate(statistics.mean(scores), max(margin, min_margin) / 2, count)

    def has_infeasible_batch(self, trial: Trial) -> bool:
        """Return whether a batch at `trial`'s point violates an outcome constraint on average."""
        return any(
            len(batch) >= MIN_REPLICATE_COUNT and not self._is_valid_batch(batch)
            for batch in self._find_batches(trial)
        )

    def _find_batches(self, trial: Trial) -> list[list[Trial]]:
        """Return the batches that have the same params as `trial`."""
        stored_params = trial.plain_params
        return [batch for batch in self._batches.values() if batch[0].plain_params == stored_params]

    def _compute_score_resolution(self) -> float:
        """Return the smallest difference between discrete scores, or 0 for continuous ones."""
        is_discrete = len(self._distinct_scores) <= MAX_DISCRETE_SCORE_COUNT
        scores = sorted(self._distinct_scores) if is_discrete else []
        return min((high - low for low, high in itertools.pairwise(scores)), default=0.0)

    def _is_valid_batch(self, batch: list[Trial]) -> bool:
        """Return whether `batch` is large enough and meets the outcome constraints on average."""
        violations_by_constraint = zip(*map(self._goal.compute_violations, batch), strict=True)
        return (
            len(batch) >= MIN_REPLICATE_COUNT
            and all(sum(violations) <= 0 for violations in violations_by_constraint)
            and any(trial.feasible for trial in batch)
        )


def _get_scores(batch: list[Trial]) -> list[float]:
    return [trial.score or 0.0 for trial in batch]
