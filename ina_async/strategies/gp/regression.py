"""Interpolates the losses of earlier tasks: one Gaussian process with an output for each task."""

import math

import numpy as np
from scipy.optimize import minimize

from ...core.parameters import Array
from ...core.source import Source
from ...core.space import Params, Space
from .ard import ArdTransform
from .features import FeatureEncoder
from .linalg import compute_inverse_cholesky, compute_squared_distances, multiply_matrices
from .priors import Normal

#: Priors on the log inverse length scales, for normalized features, and on the log noise variance.
LOG_INVERSE_LENGTHSCALE = Normal(0.0, 1.0)
LOG_NOISE_VARIANCE = Normal(-4.5, 2.0)
#: On each entry of the mixing matrix, which follows valleys such as tree count * learning rate.
MIXING = Normal(0.0, 0.3)
#: The hyperparameters stay within this many standard deviations of their priors' means.
MAX_DEVIATION = 3
MAX_ITERATIONS = 25
#: Keeps the signal variance positive when all losses of a task are equal.
MIN_SIGNAL_VARIANCE = 1e-12
#: Sources are stored as JSON, so their numbers are rounded.
LOSS_DECIMALS = 3
HYPERPARAMETER_DECIMALS = 6


class SourceModel:
    """Predicts the loss of each task of `source`.

    Far from all rows, a prediction tends to `prior_loss`, or by default to the task's mean loss.
    """

    def __init__(self, source: Source, prior_loss: float | None = None) -> None:
        self._encoder = encoder = FeatureEncoder(source.space)
        self._ard = _create_ard(
            encoder, np.array(source.inverse_lengthscales), np.array(source.mixing)
        )
        self._inputs = self._ard(_encode_rows(source.space, encoder, source.rows))
        losses = np.array(source.losses).T
        self._offsets = losses.mean(axis=0) if prior_loss is None else prior_loss
        covariance = _compute_matern(np.sqrt(compute_squared_distances(self._inputs, self._inputs)))
        inverse_cholesky = compute_inverse_cholesky(covariance, source.noise_variance)
        whitened = multiply_matrices(inverse_cholesky, losses - self._offsets)
        self._weights = multiply_matrices(inverse_cholesky.T, whitened)
        #: For each task, the lowest prediction at any row.
        self.min_losses: Array = self._predict_from_inputs(self._inputs).min(axis=0)

    def predict_losses(self, points: Array) -> Array:
        """Return a row for each of `points` in the source's space, with a column for each task."""
        return self._predict_from_inputs(self.transform_points(points))

    def transform_points(self, points: Array) -> Array:
        """Return rows whose Euclidean distances are the kernel's distances."""
        return self._ard(self._encoder.global_normalizer(self._encoder.encode(points)))

    def _predict_from_inputs(self, inputs: Array) -> Array:
        covariance = _compute_matern(np.sqrt(compute_squared_distances(inputs, self._inputs)))
        return np.asarray(multiply_matrices(covariance, self._weights) + self._offsets)


def fit_source(space: Space, rows: list[Params], losses: Array, default_params: Params) -> Source:
    """Return a source with maximum a posteriori hyperparameters. `losses` has a column per task."""
    encoder = FeatureEncoder(space)
    features, centered = _encode_rows(space, encoder, rows), losses - losses.mean(axis=0)
    axis_count, mixing_count = space.dimensions, len(encoder.mixed_columns) ** 2
    priors = [LOG_INVERSE_LENGTHSCALE] * axis_count + [LOG_NOISE_VARIANCE] + [MIXING] * mixing_count
    prior_mean, prior_std = np.array(priors).T

    def decode_hyperparameters(deviations: Array) -> tuple[Array, Array, float]:
        values = prior_mean + prior_std * deviations
        return np.exp(values[:axis_count]), values[axis_count + 1 :], math.exp(values[axis_count])

    def compute_objective(deviations: Array) -> tuple[float, Array]:
        inverse_lengthscales, mixing, noise_variance = decode_hyperparameters(deviations)
        ard = _create_ard(encoder, inverse_lengthscales, mixing)
        likelihood, grad_inputs, grad_noise = _compute_likelihood(
            ard(features), noise_variance, centered
        )
        scaled = features * ard.inverse_lengthscales
        grad_scaled, grad_mixing = ard.compute_gradients(scaled, grad_inputs)
        grad_scales = np.bincount(encoder.feature_axes, np.vecdot(grad_scaled.T, scaled.T))
        gradient = np.r_[grad_scales, grad_noise, grad_mixing.ravel()]
        return float(deviations @ deviations / 2 - likelihood), deviations - prior_std * gradient

    deviations = minimize(
        compute_objective,
        np.zeros(len(priors)),
        jac=True,
        bounds=[(-MAX_DEVIATION, MAX_DEVIATION)] * len(priors),
        options={"maxiter": MAX_ITERATIONS},
    ).x
    hyperparameters = decode_hyperparameters(deviations)
    stored = (np.round(values, HYPERPARAMETER_DECIMALS).tolist() for values in hyperparameters)
    return Source(space, rows, losses.T.round(LOSS_DECIMALS).tolist(), default_params, *stored)


def _create_ard(
    encoder: FeatureEncoder, inverse_lengthscales: Array, mixing: Array
) -> ArdTransform:
    columns = encoder.mixed_columns
    mixing_matrix = mixing.reshape(len(columns), len(columns))
    return ArdTransform(inverse_lengthscales[encoder.feature_axes], columns, mixing_matrix)


def _encode_rows(space: Space, encoder: FeatureEncoder, rows: list[Params]) -> Array:
    return encoder.global_normalizer(encoder.encode(np.array(list(map(space.encode, rows)))))


def _compute_matern(distances: Array) -> Array:
    """Return the kernel of smoothness 5/2 (4.17)."""
    return np.asarray((1 + distances * (1 + distances / 3)) * np.exp(-distances))


def _compute_likelihood(
    inputs: Array, noise_variance: float, targets: Array
) -> tuple[float, Array, float]:
    """Return the log marginal likelihood (5.8), with each task's signal variance at its optimum.

    Also return its derivatives with respect to `inputs` and to the log of the noise variance.
    """
    row_count, task_count = targets.shape
    distances = np.sqrt(compute_squared_distances(inputs, inputs))
    inverse_cholesky = compute_inverse_cholesky(_compute_matern(distances), noise_variance)
    whitened = multiply_matrices(inverse_cholesky, targets)
    variances = (whitened**2).mean(axis=0) + MIN_SIGNAL_VARIANCE
    log_determinant = -2 * np.log(inverse_cholesky.diagonal()).sum()
    likelihood = -(task_count * log_determinant + row_count * np.log(variances).sum()) / 2
    alpha = multiply_matrices(inverse_cholesky.T, whitened / np.sqrt(variances))
    precision = multiply_matrices(inverse_cholesky.T, inverse_cholesky)
    grad_covariance = (multiply_matrices(alpha, alpha.T) - task_count * precision) / 2
    weights = grad_covariance * (1 + distances) / 3 * np.exp(-distances)
    grad_inputs = 2 * (multiply_matrices(weights, inputs) - weights.sum(axis=1)[:, None] * inputs)
    return likelihood, grad_inputs, noise_variance * grad_covariance.trace()
