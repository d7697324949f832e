"""Compares re-evaluations of one stored trial with its stored values, to detect a change.

The first re-evaluation uses the trial's own seed, so an unchanged objective usually returns the
stored score. If it does not, further re-evaluations measure the objective's noise. A difference
that the noise cannot explain is a mismatch.

If the trial `is_reproducible`, those also use its seed, so that an objective whose only randomness
comes from that seed counts as deterministic. Otherwise they use random seeds.
"""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..core.goal import Goal
from ..core.outcome import Outcome
from ..core.trial import Trial

#: The relative rounding error of a float32 sum, which varies with the number of threads.
RELATIVE_TOLERANCE = 1e-6
#: The tolerance is capped at this fraction of the range of the stored values.
MAX_TOLERANCE_FRACTION = 0.01
#: Noise explains a difference of up to this multiple of the range of the new values.
NOISE_RANGE_FACTOR = 5
#: A difference above this multiple of that range is a mismatch without further evaluations.
CERTAIN_MISMATCH_FACTOR = 1000
#: An objective with two equally likely scores misses the stored one in 1 of 2**8 resumes.
MAX_EVALUATIONS = 8
#: The best score may be a rare outlier. If so, evaluation continues up to MAX_EXTENDED_EVALUATIONS
#: while the total duration is below MAX_EXTENDED_SECONDS.
MAX_EXTENDED_EVALUATIONS = 40
MAX_EXTENDED_SECONDS = 60.0
#: If all new values equal the commonest stored one, the stored value may be a rare event. It is
#: awaited until the chance of not seeing it is RARE_EVENT_RISK, within MAX_RARE_EVALUATIONS.
RARE_EVENT_RISK = 1e-4
MAX_RARE_EVALUATIONS = 1000
#: Noisy new values that match this fraction of the stored values show that the best was an outlier.
TYPICAL_FRACTION = 0.25
#: Under noise the best score has selection bias, so a new value may match any of the top trials:
#: TOP_TRIAL_FRACTION of all trials, and at least MIN_SAMPLE_SIZE.
TOP_TRIAL_FRACTION = 0.1
#: With at least this many stored values, their range is also an upper bound on their noise.
MIN_SAMPLE_SIZE = 5
#: Trial numbers that no real trial has, and that are valid 32-bit seeds.
UNUSED_TRIAL_NUMBERS = range(10**9, 2 * 10**9)


class TrialValidator:
    """Pass outcomes of `trial` to `add_outcome` until `is_done`; then read `mismatch` and `error`.

    `trial` is the first of `ranked_trials`. The others show how much the stored values vary.
    """

    def __init__(
        self,
        goal: Goal,
        ranked_trials: Sequence[Trial],
        seed: int,
        first_unused_number: int = 0,
        is_reproducible: bool = False,
    ) -> None:
        self._goal = goal
        self.trial = ranked_trials[0]
        self.is_done = False
        #: Describes the difference, or None if the stored scores are still valid.
        self.mismatch: str | None = None
        #: The last error, if no re-evaluation has succeeded.
        self.error: str | None = None
        self._seed = seed
        self._is_reproducible = is_reproducible
        #: One for each objective and constrained metric, removed once its values are consistent.
        self._comparisons = [
            _MetricComparison(name, [trial.values[name] for trial in ranked_trials])
            for name in self._goal.objectives | self._goal.require
        ]
        self._attempt_count = 0
        self._success_count = 0
        self._extension_deadline = time.monotonic() + MAX_EXTENDED_SECONDS
        self._first_unused_number = first_unused_number
        self._needs_small_numbers = False

    def choose_number_and_seed(self) -> tuple[int, int]:
        """Return the trial number and the seed for the next re-evaluation."""
        # Random, so that the objective cannot load a checkpoint from an earlier re-evaluation.
        random_number = random.SystemRandom().choice(UNUSED_TRIAL_NUMBERS)
        small_number = self._first_unused_number + self._attempt_count
        number = small_number if self._needs_small_numbers else random_number
        seed = random_number if self._success_count and not self._is_reproducible else self._seed
        return number, seed

    def add_outcome(self, outcome: Outcome) -> None:
        self._attempt_count += 1
        new_trial = self.trial.apply_outcome(self._goal.extract_objectives(outcome))
        if new_trial.score is not None:
            self._success_count += 1
            for comparison in self._comparisons:
                comparison.add_value(new_trial.values[comparison.name])
            self._comparisons = [
                comparison for comparison in self._comparisons if not comparison.is_consistent()
            ]
        elif not self._success_count and self._attempt_count == MAX_EVALUATIONS // 2:
            # The objective may derive a port or an index from the trial number.
            self._needs_small_numbers = True
        certain_mismatches = [
            comparison for comparison in self._comparisons if comparison.is_certain_mismatch()
        ]
        is_last_attempt = self._attempt_count >= self._get_attempt_limit()
        self.is_done = not self._comparisons or bool(certain_mismatches) or is_last_attempt
        if self.is_done and not self._success_count:
            self.error = new_trial.error
        elif self.is_done and self._comparisons:
            comparison = (certain_mismatches or self._comparisons)[0]
            self.mismatch = comparison.describe_mismatch(self.trial.number)

    @property
    def may_exceed_budget(self) -> bool:
        """Whether the first evaluation differed, so that a second one must measure the noise."""
        return self._success_count == self._attempt_count == 1

    @property
    def has_objection(self) -> bool:
        """Whether an outcome so far is a failure or a difference that is not explained."""
        return bool(self._attempt_count and self._comparisons)

    def finish_early(self) -> None:
        """Decide without further evaluations: a difference that is unexplained is a mismatch."""
        if self._success_count:
            difference = self._comparisons[0].describe_mismatch(self.trial.number)
            self.mismatch = f"{difference}, and the budget is too small to tell that from noise"

    def _get_attempt_limit(self) -> int:
        if time.monotonic() > self._extension_deadline:
            return MAX_EVALUATIONS
        return min((c.get_evaluation_limit() for c in self._comparisons), default=MAX_EVALUATIONS)


@dataclass
class _MetricComparison:
    """Compares the stored and the re-evaluated values of one objective or metric."""

    name: str
    #: One value for each stored trial, starting with the re-evaluated one and the next best.
    stored_values: list[float]
    #: The first MAX_EVALUATIONS re-evaluated values, and the distinct ones after those.
    new_values: list[float] = field(default_factory=list)

    def add_value(self, value: float) -> None:
        if len(self.new_values) < MAX_EVALUATIONS or value not in self.new_values:
            self.new_values.append(value)

    def is_consistent(self) -> bool:
        """Return whether rounding, noise or selection bias explains the new values."""
        best_value = self.stored_values[0]
        max_tolerance = MAX_TOLERANCE_FRACTION * (_compute_range(self.stored_values) or math.inf)
        tolerance = min(RELATIVE_TOLERANCE * abs(best_value), max_tolerance)
        if _compute_gap(self.new_values, [best_value]) <= max(tolerance, 8 * math.ulp(best_value)):
            return True
        new_range = _compute_range(self.new_values)
        if new_range and self._matches_typical_values():
            return True
        top_count = max(round(TOP_TRIAL_FRACTION * len(self.stored_values)), MIN_SAMPLE_SIZE)
        top_values = self.stored_values[:top_count]
        # Noise that is too small to reorder the top trials causes no selection bias.
        has_selection_bias = NOISE_RANGE_FACTOR**2 * new_range > _compute_range(top_values)
        reference_values = top_values if has_selection_bias else [best_value]
        return _compute_gap(self.new_values, reference_values) <= self._compute_noise_margin()

    def get_evaluation_limit(self) -> int:
        """Return how many evaluations it takes to rule out that noise explains the difference."""
        if self.new_values and _compute_range(self.new_values):
            return MAX_EXTENDED_EVALUATIONS
        if not self.new_values or not self._matches_typical_values():
            return MAX_EVALUATIONS
        # After k events in n trials, N more have none with probability (n / (n + N)) ** (k + 1).
        event_count = self.stored_values.count(self.stored_values[0])
        count = len(self.stored_values) * (RARE_EVENT_RISK ** (-1 / (event_count + 1)) - 1)
        return min(max(math.ceil(count), MAX_EXTENDED_EVALUATIONS), MAX_RARE_EVALUATIONS)

    def is_certain_mismatch(self) -> bool:
        if len(self.new_values) < 2 or len(self.stored_values) < MIN_SAMPLE_SIZE:
            return False
        gap = _compute_gap(self.new_values, self.stored_values)
        noise_limit = CERTAIN_MISMATCH_FACTOR * _compute_range(self.new_values)
        return gap > _compute_range(self.stored_values) and gap > noise_limit

    def describe_mismatch(self, trial_number: int) -> str:
        prefix = "" if self.name == "score" else f"in {self.name}, "
        before, after = self.stored_values[0], self.new_values[0]
        return f"{prefix}trial {trial_number} scored {before:.9g} and now scores {after:.9g}"

    def _matches_typical_values(self) -> bool:
        margin = self._compute_noise_margin()
        match_count = sum(
            _compute_gap(self.new_values, [value]) <= margin for value in self.stored_values
        )
        return match_count >= max(TYPICAL_FRACTION * len(self.stored_values), 2)

    def _compute_noise_margin(self) -> float:
        return NOISE_RANGE_FACTOR * _compute_range(self.new_values[:MAX_EVALUATIONS])


def _compute_range(values: Sequence[float]) -> float:
    return max(values) - min(values)


def _compute_gap(values: Sequence[float], other_values: Sequence[float]) -> float:
    """Return the distance between the ranges of two samples, or 0 if the ranges overlap."""
    return max(min(values) - max(other_values), min(other_values) - max(values), 0)
