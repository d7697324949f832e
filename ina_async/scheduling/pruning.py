"""The default pruning rule, which is biased towards letting a trial continue.

Pruning a good trial costs more than that trial: the strategy also learns that its region is bad.
"""

import copy
import inspect
import math
from collections.abc import Mapping
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from ..core.reports import PruningRule, is_retained_step
from ..core.trial import Direction, Trial
from ..errors import ConfigError, is_number, require_count
from ..search.forecast import Forecaster, to_losses

#: No trial is pruned until this many trials have completed.
MIN_COMPLETED_TRIAL_COUNT = 5
#: The default warm-up, as a fraction of the steps between the best trial's first and last report.
WARMUP_FRACTION = 0.1
#: The improvement rate is measured over windows that start at these fractions of the current
#: step. The higher rate is used, because noise may hide the improvement in one window.
RATE_WINDOW_START_FRACTIONS = (0.5, 0.75)
#: The limit of a curve is extrapolated from its losses at these fractions of the current step.
EXTRAPOLATION_FRACTIONS = (1 / 3, 2 / 3, 1)
#: A curve whose first this many losses strictly decrease is a learning curve, not a mean of folds.
LEARNING_CURVE_PREFIX_LENGTH = 4


class Pruner:
    """Stops a trial that is unlikely to beat the best, even at its current improvement rate.

    Args:
        warmup: No trial is pruned before this step. Defaults to 10% of the best trial's steps.
        risk: A trial continues while its forecast probability of beating the best is >= `risk`.
        by_fold: The reports are running means over cross-validation folds. An improving mean is
            then not extrapolated like a learning curve.
    """

    def __init__(
        self, *, warmup: int | None = None, risk: float = 0.01, by_fold: bool = False
    ) -> None:
        if not (is_number(risk) and 0 < risk <= 0.5):
            raise ConfigError(f"risk={risk!r}: expected a number with 0 < risk <= 0.5")
        self.warmup = None if warmup is None else require_count("warmup", warmup, minimum=0)
        if by_fold not in (True, False):
            raise ConfigError(f"by_fold={by_fold!r}: expected True or False")
        self.risk, self.by_fold = risk, by_fold
        self._direction = Direction.MINIMIZE
        self._forecaster = Forecaster()

    def __repr__(self) -> str:
        return f"Pruner(warmup={self.warmup}, risk={self.risk}, by_fold={self.by_fold})"

    def learn(self, trial: Trial, direction: Direction) -> None:
        """Add a finished trial to the forecaster, which ignores trials without a score."""
        self._direction = direction
        self._forecaster = self._forecaster.extend_with(trial, direction)

    def should_prune(self, reports: Mapping[int, float]) -> bool:
        """Return whether to stop a trial at the last step of `reports`."""
        *earlier_steps, step = reports
        if len(self._forecaster.curves) < MIN_COMPLETED_TRIAL_COUNT or self._is_warming_up(step):
            return False
        if not math.isfinite(reports[step]):
            return True
        if not is_retained_step(step, max(earlier_steps, default=None)):
            return False
        losses = to_losses(reports, self._direction)
        if not self.by_fold and (self._can_reach_best(losses) or self._has_beaten_best(losses)):
            return False
        forecast = self._forecaster.predict_final_loss(losses)
        return forecast is not None and NormalDist().cdf(-forecast.z_score) < self.risk

    def _is_warming_up(self, step: int) -> bool:
        if self.warmup is not None:
            return step < self.warmup
        steps = self._forecaster.curves[0].steps
        return step < steps[0] + int(WARMUP_FRACTION * (steps[-1] - steps[0]))

    def _can_reach_best(self, losses: dict[int, float]) -> bool:
        """Return whether the trial would beat the best if it kept its current improvement rate.

        This protects slowly converging trials, even if no completed trial had a similar curve.
        """
        curves = self._forecaster.curves
        if self._forecaster.has_uneven_lengths:  # It may run longer than any completed trial.
            return _extrapolate_limit(losses) < curves[0].final_loss
        *earlier_steps, step = losses
        if not earlier_steps:  # The rate is unknown, which matters only for learning curves.
            first_losses = curves[0].losses[:LEARNING_CURVE_PREFIX_LENGTH]
            return all(later < earlier for earlier, later in pairwise(first_losses))
        rate = max(
            _compute_improvement_rate(losses, fraction) for fraction in RATE_WINDOW_START_FRACTIONS
        )
        improvement = rate * (curves[0].steps[-1] - step)
        return improvement > 0 and losses[step] - improvement < curves[0].final_loss

    def _has_beaten_best(self, losses: dict[int, float]) -> bool:
        """Return whether a report has beaten the best, and trials return their best report.

        With early stopping, such a trial wins regardless of its later reports.
        """
        best = self._forecaster.curves[0]
        returns_best_report = best.final_loss <= min(best.losses)
        return returns_best_report and min(losses.values()) < best.final_loss < best.losses[-1]


def _compute_improvement_rate(losses: dict[int, float], start_fraction: float) -> float:
    """Return the decrease per step from the start of a window to the lowest later loss.

    The window starts at `start_fraction` of the last step, and ends at the last step.
    """
    *earlier_steps, last_step = losses
    start = max(
        (step for step in earlier_steps if step <= start_fraction * last_step),
        default=earlier_steps[0],
    )
    return max(
        (losses[start] - losses[step]) / (last_step - start) for step in losses if step > start
    )


def _extrapolate_limit(losses: dict[int, float]) -> float:
    """Return the limit of the lowest loss by Aitken's method; -infinity if it is not converging."""
    lowest = np.minimum.accumulate(list(losses.values()))
    samples = np.interp(np.array(EXTRAPOLATION_FRACTIONS) * max(losses), list(losses), lowest)
    first_decrease, second_decrease = -np.diff(samples)
    if second_decrease >= first_decrease:
        return -math.inf if second_decrease else float(lowest[-1])
    return float(lowest[-1] - second_decrease**2 / (first_decrease - second_decrease))


def create_pruning_rule(prune: bool | PruningRule, by_fold: bool = False) -> PruningRule | None:
    """Return a run's private rule for `prune=`. `by_fold` applies only to `prune=True`."""
    if isinstance(prune, PruningRule) and not isinstance(prune, type):
        if any(map(inspect.iscoroutinefunction, (prune.learn, prune.should_prune))):
            raise ConfigError(
                f"prune={prune!r}: expected learn and should_prune to be synchronous, not async"
            )
        try:
            return copy.deepcopy(prune)
        except Exception as error:
            raise ConfigError(
                f"prune={prune!r}: the rule is copied for each trial, but deepcopy failed: {error}"
            ) from error
    if prune not in (True, False):
        raise ConfigError(
            f"prune={prune!r}: expected True, False, an instance of Pruner, or an object with the "
            "methods learn and should_prune"
        )
    return Pruner(by_fold=by_fold) if prune else None
