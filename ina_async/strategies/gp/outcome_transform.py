"""Outcome transforms, from linear to nearly logarithmic, selected by marginal likelihood."""

from typing import NamedTuple

import numpy as np

from ...core.parameters import Array
from .linalg import compute_squared_norms
from .priors import Priors

#: A search concentrates its results near the minimum, which biases the selection towards small
#: shifts. The log Jacobian is therefore weighted by slightly less than 1.
JACOBIAN_WEIGHT = 0.96
#: The unit is at least this fraction of the range, so that squares do not overflow.
MIN_RELATIVE_UNIT = 1e-30
#: Keeps the signal variance positive when all outcomes are equal.
MIN_SIGNAL_VARIANCE = 1e-14
#: Noisy losses above this quantile are compressed, so that a few large ones do not set the scale.
LINEAR_QUANTILE = 0.7


class Targets(NamedTuple):
    """The training targets of a Gaussian process: outcomes after one transform."""

    #: Centered by subtracting `offset`, their mean.
    values: Array
    offset: float
    #: For the linear transform, the difference in outcome that a difference of 1 corresponds to.
    unit: float
    #: The prior mean of `values` is this multiple of a transfer prior's, plus `prior_offset`.
    prior_weight: float
    prior_offset: float
    #: `values` less their prior mean, times the inverse Cholesky factor of their covariance.
    whitened: Array
    #: The maximum-likelihood estimate of the kernel's output scale.
    signal_variance: float


class OutcomeTransforms:
    """`outcomes` under the linear transform and, if `allow_log`, under each log transform.

    Their prior mean is one of `priors.transfer_amplitudes` times `prior_means`.
    """

    def __init__(
        self, outcomes: Array, allow_log: bool, prior_means: Array, priors: Priors
    ) -> None:
        self._prior_center = prior_means.mean()
        self._centered_prior = prior_means - self._prior_center
        self._amplitudes, self._log_probabilities = np.array(priors.transfer_amplitudes).T[
            :, :, None
        ]
        self._log_signal_std = priors.log_signal_std
        self.outcomes = outcomes
        gaps = outcomes / 2 - outcomes.min() / 2  # Halved, so that no finite difference overflows.
        median_gap, max_gap = np.sort(gaps)[[len(gaps) // 2, -1]]
        half_unit = max(median_gap, max_gap * MIN_RELATIVE_UNIT) if median_gap else max_gap or 1
        gaps, self._unit = gaps / half_unit, 2 * float(half_unit)
        log_gaps = np.log(gaps + np.array(priors.log_shifts * allow_log)[:, None])
        transformed = np.concatenate([gaps[None], log_gaps])
        self._offsets = transformed.mean(axis=1)
        self._centered = transformed - self._offsets[:, None]
        # Likelihoods under different transforms are comparable only with their Jacobians.
        self._log_jacobians = np.concatenate([[0], -JACOBIAN_WEIGHT * log_gaps.sum(axis=1)])

    def select_targets(self, inverse_cholesky: Array) -> Targets:
        """Return the targets of the most probable transform and amplitude."""
        count, amplitudes = len(inverse_cholesky), self._amplitudes
        whitened = self._centered @ inverse_cholesky.T
        prior = inverse_cholesky @ self._centered_prior
        variances = compute_squared_norms(whitened) / count + MIN_SIGNAL_VARIANCE
        # For each amplitude and transform, the signal's most likely standard deviation solves
        # std**2 + 2 * agreement * std = variance.
        agreements = amplitudes * (whitened @ prior) / (2 * count)
        roots = np.sqrt(agreements**2 + variances) + abs(agreements)
        stds = np.where(agreements > 0, variances / roots, roots)
        log_likelihoods = (
            count * (agreements / stds - np.log(stds)) - amplitudes**2 * (prior @ prior) / 2
        )
        log_posteriors = log_likelihoods + self._log_jacobians + self._log_probabilities
        mean, std = self._log_signal_std
        log_posteriors -= ((np.log(stds) - mean) / std) ** 2 / 2
        row, best = divmod(int(log_posteriors.argmax()), len(variances))
        weight = amplitudes[row, 0] * stds[row, best]
        return Targets(
            self._centered[best],
            self._offsets[best],
            self._unit,
            weight,
            -weight * self._prior_center,
            whitened[best] - weight * prior,
            stds[row, best] ** 2,
        )


class InterpolatedTransform:
    """Extends the map from observed `outcomes` to their `targets` to any value."""

    def __init__(self, outcomes: Array, targets: Array) -> None:
        # Halved, so that no finite difference overflows.
        halves, first_indices = np.unique(outcomes / 2, return_index=True)
        targets = targets[first_indices]
        # Extrapolate by the targets' range at each end, and saturate beyond that.
        outcome_range, target_range = np.ptp(halves) or abs(halves[0]) or 1, np.ptp(targets) or 1
        quartile = len(halves) // 4
        rise = targets[quartile] - targets[0]
        margin = (halves[quartile] - halves[0]) / rise * target_range if rise else outcome_range
        self._halves = np.r_[halves[0] - margin, halves, halves[-1] + outcome_range]
        self._targets = np.r_[targets[0] - target_range, targets, targets[-1] + target_range]

    def __call__(self, outcomes: Array) -> Array:
        return np.interp(outcomes / 2, self._halves, self._targets)

    def invert_targets(self, targets: Array) -> Array:
        """Return the outcomes of `targets`, rescaled linearly to [0, 1]."""
        rescaled = (self._halves - self._halves[0]) / np.ptp(self._halves)
        return np.asarray(np.interp(targets, self._targets, rescaled))


def compress_upper_tail(losses: Array) -> Array:
    """Transform noisy losses: linear for the low ones, to preserve means, and then logarithmic."""
    gaps = losses / 2 - losses.min() / 2
    knee = np.quantile(gaps, LINEAR_QUANTILE, method="higher") or gaps.max() or 1
    return np.asarray(np.minimum(gaps, knee) / knee + np.log1p(np.maximum(gaps - knee, 0) / knee))
