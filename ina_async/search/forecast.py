"""Predicts the final loss of an unfinished trial from the curves of the best completed trials.

A curve's *gap* is its loss minus the mean loss of the top trials. A regression of the final gap on
the gap at the current step yields the forecast. Effects that all trials share, such as a hard fold
or a learning-rate schedule, cancel out of the gaps and add no uncertainty.

Curves of different lengths, as with early stopping, are compared at equal *convergence* instead of
at equal steps. It depends only on a curve's shape, so a trial that is ten times slower than the
others is compared with their earlier steps.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.parameters import Array
from ..core.trial import Direction, Trial

#: The regression uses the curves of this many of the best completed trials.
MAX_CURVE_COUNT = 40
#: Gaps are relative to the mean of this many top trials, since the best alone has selection bias.
BASELINE_CURVE_COUNT = 3
#: `arcsinh` keeps gaps linear up to the gap at this quantile of the trials, and logarithmic beyond.
GAP_SCALE_QUANTILE = 0.5
#: Shrinks the regression towards predicting that a gap stays constant.
RIDGE_PENALTY = 0.1
#: Convergence is measured in a window that starts at this fraction of the steps so far.
WINDOW_START_FRACTION = 0.6
#: A curve has fully converged once the window has less than this fraction of its improvement.
MIN_WINDOW_IMPROVEMENT = 1e-3
#: Exactly parallel curves leave only rounding errors as residuals, which must not affect decisions.
MIN_VARIANCE = 1e-12


class Curve(NamedTuple):
    """The reports and the score of a completed trial, as losses. Sorts by `final_loss`."""

    final_loss: float
    steps: tuple[int, ...]
    losses: tuple[float, ...]


class Forecast(NamedTuple):
    #: The median of the predicted final loss.
    loss: float
    #: How far `loss` is above the best final loss, as a standard normal deviate.
    z_score: float


@dataclass(frozen=True)
class Forecaster:
    """Immutable, so that running trials can share one instance."""

    #: Sorted from best to worst.
    curves: tuple[Curve, ...] = ()

    def __deepcopy__(self, memo: object) -> "Forecaster":
        return self

    def extend_with(self, trial: Trial, direction: Direction) -> "Forecaster":
        """Return a forecaster that includes `trial`, if it has a score and reports."""
        if trial.score is None or not trial.reports:
            return self
        steps, losses = zip(*to_losses(trial.reports, direction).items(), strict=True)
        curves = sorted([*self.curves, Curve(direction.to_loss(trial.score), steps, losses)])
        return Forecaster(tuple(curves[:MAX_CURVE_COUNT]))

    @property
    def has_uneven_lengths(self) -> bool:
        return len({curve.steps[-1] for curve in self.curves}) > 1

    @np.errstate(all="ignore")  # A diverged trial may report a loss that overflows.
    def predict_final_loss(self, losses: Mapping[int, float]) -> Forecast | None:
        """Forecast a trial from its `losses` by step. Return None if too few curves go past it."""
        # A curve that has not improved has no convergence to compare.
        has_improved = min(losses.values()) < losses[min(losses)]
        by_convergence = self.has_uneven_lengths and has_improved
        align = _align_by_convergence if by_convergence else _align_by_step
        positions, values = align(tuple(losses), tuple(losses.values()))
        position, loss, rows = positions[-1], values[-1], []
        for curve in self.curves:
            positions, values = align(curve.steps, curve.losses)
            if positions[0] <= position < positions[-1]:
                rows.append((np.interp(position, positions, values), curve.final_loss))
        if len(rows) <= BASELINE_CURVE_COUNT:
            return None
        step_losses, final_losses = np.transpose(rows)
        step_baseline = step_losses[:BASELINE_CURVE_COUNT].mean()
        final_baseline = final_losses[:BASELINE_CURVE_COUNT].mean()
        scale = np.quantile(final_losses, GAP_SCALE_QUANTILE, method="lower") - final_losses[0]
        scale = scale or abs(loss - step_baseline) or 1.0

        gaps = np.arcsinh((np.append(step_losses, loss) - step_baseline) / scale)
        gap_changes = np.arcsinh((final_losses - final_baseline) / scale) - gaps[:-1]
        # tanh bounds the predicted change, so a gap far beyond the observed ones mostly persists.
        features = np.column_stack([np.ones_like(gaps), np.tanh(gaps)])
        design, query = features[:-1], features[-1]
        covariance = np.linalg.inv(design.T @ design + RIDGE_PENALTY * np.eye(len(query)))
        weights = covariance @ design.T @ gap_changes
        degrees_of_freedom = len(rows) - len(query)
        residual_variance = gap_changes @ (gap_changes - design @ weights) / degrees_of_freedom
        variance = residual_variance * (1 + query @ covariance @ query)

        final_gap = gaps[-1] + query @ weights
        best_gap = math.asinh((self.curves[0].final_loss - final_baseline) / scale)
        t_statistic = (final_gap - best_gap) / math.sqrt(max(variance, MIN_VARIANCE))
        z_score = _to_z_score(t_statistic, degrees_of_freedom)
        return Forecast(float(final_baseline + scale * np.sinh(final_gap)), z_score)


def _align_by_step(steps: tuple[int, ...], losses: tuple[float, ...]) -> tuple[Array, Array]:
    return np.array(steps), np.array(losses)


def _align_by_convergence(steps: tuple[int, ...], losses: tuple[float, ...]) -> tuple[Array, Array]:
    """Return the convergence and the lowest loss so far at each step.

    Convergence rises as the latest window's share of the total improvement falls.
    """
    step_counts, lowest = np.array(steps) + 1, np.minimum.accumulate(losses)
    recent = np.interp(WINDOW_START_FRACTION * step_counts, step_counts, lowest) - lowest
    shares = np.nan_to_num(recent / (lowest[0] - lowest), nan=1)
    return -np.log(np.minimum.accumulate(shares) + MIN_WINDOW_IMPROVEMENT), lowest


def to_losses(reports: Mapping[int, float], direction: Direction) -> dict[int, float]:
    return {step: direction.to_loss(score) for step, score in sorted(reports.items())}


def _to_z_score(t_statistic: float, degrees_of_freedom: int) -> float:
    """Return the normal deviate with about the same tail as Student's t (Wallace, 1959)."""
    correction = (8 * degrees_of_freedom + 1) / (8 * degrees_of_freedom + 3)
    log_term = math.log1p(t_statistic * t_statistic / degrees_of_freedom)
    return math.copysign(correction * math.sqrt(degrees_of_freedom * log_term), t_statistic)
