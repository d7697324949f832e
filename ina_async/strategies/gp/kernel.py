"""The covariance function, and the gradient of the marginal likelihood that fits it.

    k(a, b) = Matern(|z(a) - z(b)|) + linear * a.b + quadratic * |a|^2 |b|^2 + CONSTANT_VARIANCE

With a transfer prior, its mean and its deviations are two more linear terms.
Matern is a weighted sum of the kernels of smoothness 5/2, 3/2 and 1/2, so that the smoothness is
learned. z is input warping followed by the ARD transform. The warping models an outcome that
changes fast at one end of a range and slowly at the other.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...core.parameters import Array
from .ard import ArdTransform
from .features import FeatureEncoder
from .linalg import (
    compute_inverse_cholesky,
    compute_squared_distances,
    compute_squared_norms,
    multiply_matrices,
)
from .outcome_transform import OutcomeTransforms
from .priors import Normal, Priors

#: The input warping changes slope within this many standard deviations of an axis's center.
INPUT_WARPING_WIDTH = 1.0
#: The prior variance of the constant mean.
CONSTANT_VARIANCE = 10.0
#: Keeps the covariance matrix invertible.
MIN_NOISE_VARIANCE = 1e-10
#: Matern 1/2 is not differentiable at distance 0. This keeps its gradient finite.
MIN_DISTANCE = 1e-6


class KernelInputs(NamedTuple):
    """Transformed inputs, computed once for all the covariance matrices that use them."""

    z: Array
    #: The basis functions of the trend: each input, each of a transfer prior, the squared norm, 1.
    trend_basis: Array


class Kernel:
    """The covariance function, without noise. Its hyperparameters form one vector."""

    def __init__(self, encoder: FeatureEncoder, priors: Priors) -> None:
        self._priors = priors
        self._feature_axes, self._is_numeric = encoder.feature_axes, encoder.is_numeric
        self._axis_count = len(encoder.first_features)
        self._warping_width = INPUT_WARPING_WIDTH / math.sqrt(self._axis_count)
        self._mixed_columns, mixed_count = encoder.mixed_columns, len(encoder.mixed_columns)
        is_grid = not encoder.is_continuous.any()
        #: For each basis function but the constant, the index of its variance.
        self._trend_groups = np.repeat(
            [0, 2, 3, 1],
            [encoder.input_count, encoder.task_count > 0, encoder.task_count, 1],
        )
        groups: list[Sequence[Normal]] = [
            [priors.log_inverse_lengthscale] * self._axis_count,
            [Normal(0.0, priors.input_warping_std)] * self._axis_count,
            priors.log_matern_weights,
            priors.log_trend_variances + priors.log_transfer_variances * (encoder.task_count > 0),
            [priors.log_grid_noise_variance if is_grid else priors.log_noise_variance],
            [Normal(0.0, priors.mixing_norm / math.sqrt(mixed_count or 1))] * mixed_count**2,
        ]
        ends = np.cumsum([len(group) for group in groups])
        self._slices = [slice(end - len(g), end) for end, g in zip(ends, groups, strict=True)]
        self.prior_mean, self.prior_std = np.array([prior for g in groups for prior in g]).T
        self.set_hyperparameters(self.prior_mean)

    def set_hyperparameters(self, hyperparameters: Array) -> None:
        self.hyperparameters = hyperparameters
        log_inverse_lengthscales, warping, log_weights, log_trend_variances, log_noise, mixing = (
            hyperparameters[group] for group in self._slices
        )
        self.ard = ArdTransform(
            np.exp(log_inverse_lengthscales)[self._feature_axes],
            self._mixed_columns,
            mixing.reshape(len(self._mixed_columns), len(self._mixed_columns)),
        )
        self._warping = np.tanh(warping)[self._feature_axes] * self._is_numeric
        self._weight_32, self._weight_12 = np.exp(log_weights).tolist()
        trend_variances = np.exp(log_trend_variances)[self._trend_groups]
        self._trend_variances = np.append(trend_variances, CONSTANT_VARIANCE)
        self.noise_variance = math.exp(log_noise[0]) + MIN_NOISE_VARIANCE

    def get_prior_means(self, features: Array) -> Array:
        """Return the mean of the transfer prior at each row, or zeros if there is none."""
        input_count = len(self._feature_axes)
        return np.asarray(features[:, input_count : input_count + 1].sum(axis=1))

    def transform_inputs(self, features: Array) -> KernelInputs:
        x = features[:, : len(self._feature_axes)]
        basis = np.ones((len(x), len(self._trend_variances)))
        basis[:, :-2], basis[:, -2] = features, compute_squared_norms(x)
        return KernelInputs(self.ard(x + self._warping * self._compute_smooth_abs(x)), basis)

    def __call__(self, a: KernelInputs, b: KernelInputs) -> Array:
        distance = np.sqrt(compute_squared_distances(a.z, b.z))
        matern = self._compute_matern_polynomial(distance) * np.exp(-distance)
        return matern + self._compute_trend_covariance(a, b)

    def compute_variance(self, inputs: KernelInputs) -> Array:
        """Return the diagonal of the covariance matrix."""
        trend = np.vecdot(inputs.trend_basis * self._trend_variances, inputs.trend_basis)
        return np.asarray(self._compute_matern_polynomial(np.zeros(1)) + trend)

    def _compute_smooth_abs(self, x: Array) -> Array:
        """Approximate |x|. Adding a multiple to x makes one side steeper and the other flatter."""
        return np.sqrt(x * x + self._warping_width**2)

    def _compute_matern_polynomial(self, distance: Array) -> Array:
        """Sum the kernels of (4.17) and (4.14), without their common factor exp(-distance)."""
        smooth_weight = 1 + self._weight_32
        values: Array = smooth_weight + self._weight_12 + distance * (smooth_weight + distance / 3)
        return values

    def _compute_trend_covariance(self, a: KernelInputs, b: KernelInputs) -> Array:
        return multiply_matrices(a.trend_basis * self._trend_variances, b.trend_basis.T)

    def compute_gradient(self, features: Array, transforms: OutcomeTransforms) -> Array:
        """Return the gradient of the log marginal likelihood plus the log prior.

        The outcome transform and the signal variance are at their maximum-likelihood values.
        `grad_y` is the derivative of the log marginal likelihood with respect to `y`.
        """
        x = features[:, : len(self._feature_axes)]
        inputs = z, basis = self.transform_inputs(features)
        distance = np.sqrt(compute_squared_distances(z, z))
        decay = np.exp(-distance)
        matern = self._compute_matern_polynomial(distance) * decay
        covariance = matern + self._compute_trend_covariance(inputs, inputs)
        grad_covariance = _compute_covariance_gradient(covariance, self.noise_variance, transforms)

        grad_polynomial = grad_covariance * decay
        # Minus the Matern kernel's derivative with respect to distance, over distance * decay.
        slope = (1 + distance) / 3 + self._weight_32 + self._weight_12 / (distance + MIN_DISTANCE)
        pair_weights = grad_polynomial * slope
        grad_z = 2 * (multiply_matrices(pair_weights, z) - pair_weights.sum(axis=1)[:, None] * z)
        smooth_abs = self._compute_smooth_abs(x)
        scaled = (x + self._warping * smooth_abs) * self.ard.inverse_lengthscales
        grad_scaled, grad_mixing = self.ard.compute_gradients(scaled, grad_z)
        grad_warping = np.vecdot(grad_scaled.T, smooth_abs.T) * self.ard.inverse_lengthscales
        grad_trend = np.vecdot(basis.T, multiply_matrices(grad_covariance, basis).T)
        grad_log_trend = self._trend_variances * grad_trend
        likelihood_gradients: list[ArrayLike] = [
            np.bincount(self._feature_axes, np.vecdot(grad_scaled.T, scaled.T)),
            np.bincount(
                self._feature_axes, grad_warping * (1 - self._warping**2) * self._is_numeric
            ),
            [self._weight_32 * np.vecdot(grad_polynomial, 1 + distance).sum()],
            [self._weight_12 * grad_polynomial.sum()],
            np.bincount(self._trend_groups, grad_log_trend[:-1]),
            [self.noise_variance * grad_covariance.trace()],
            grad_mixing.ravel(),
        ]
        return np.asarray(np.concatenate(likelihood_gradients) + self._compute_prior_gradient())

    def _compute_prior_gradient(self) -> Array:
        offsets = self.hyperparameters - self.prior_mean
        lengthscale_offsets = offsets[: self._axis_count]
        shared_variance = self._axis_count * self._priors.shared_lengthscale_std**2
        total_variance = shared_variance + self._priors.log_inverse_lengthscale.std**2
        lengthscale_offsets -= lengthscale_offsets.mean() * shared_variance / total_variance
        return np.asarray(-offsets / self.prior_std**2)


def _compute_covariance_gradient(
    covariance: Array, noise_variance: float, transforms: OutcomeTransforms
) -> Array:
    """Differentiate the log marginal likelihood with respect to `covariance` (5.9)."""
    inverse_cholesky = compute_inverse_cholesky(covariance, noise_variance)
    targets = transforms.select_targets(inverse_cholesky)
    alpha = targets.whitened @ inverse_cholesky
    precision = multiply_matrices(inverse_cholesky.T, inverse_cholesky)
    return np.asarray((alpha[:, None] * (alpha / targets.signal_variance) - precision) / 2)
