"""The posterior of a Gaussian process."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...core.parameters import Array
from .features import InputNormalizer
from .kernel import MIN_NOISE_VARIANCE, Kernel
from .linalg import compute_inverse_cholesky, compute_squared_norms, multiply_matrices
from .outcome_transform import InterpolatedTransform, OutcomeTransforms


class Prediction(NamedTuple):
    """A normal distribution for each candidate, on the transformed scale."""

    mean: Array
    std: Array


class Posterior:
    """The exact posterior. Each pending trial is a fantasy at its mean (the "kriging believer")."""

    def __init__(
        self,
        kernel: Kernel,
        normalizer: InputNormalizer,
        features: Array,
        transforms: OutcomeTransforms,
        pending: Array,
    ) -> None:
        self._kernel, self._normalizer = kernel, normalizer
        count = len(features)
        features = np.concatenate([features, pending])
        self._inputs = kernel.transform_inputs(normalizer(features))
        covariance = kernel(self._inputs, self._inputs)
        self._inverse_cholesky = compute_inverse_cholesky(covariance, kernel.noise_variance)
        # The factor is triangular, so its leading block is the factor of the observed rows.
        observed_block = self._inverse_cholesky[:count, :count]
        self.targets = transforms.select_targets(observed_block)
        self._alpha = self.targets.whitened @ observed_block
        self._outcomes = transforms.outcomes
        #: At each training row, and then each pending trial.
        self.means = covariance[:, :count] @ self._alpha + self._compute_prior_means(features)
        #: For the same rows, the value that a candidate must beat: the mean, or a lower target.
        self.best_values = np.minimum(
            self.means, np.append(self.targets.values, self.means[count:])
        )

    @cached_property
    def transform(self) -> InterpolatedTransform:
        """Maps outcomes to the scale of the predictions."""
        return InterpolatedTransform(self._outcomes, self.targets.values)

    def predict(self, features: Array, observation_noise: bool = True) -> Prediction:
        inputs = self._kernel.transform_inputs(self._normalizer(features))
        whitened = multiply_matrices(self._kernel(inputs, self._inputs), self._inverse_cholesky.T)
        mean = whitened[:, : len(self._alpha)] @ self.targets.whitened  # (2.25)
        mean += self._compute_prior_means(features)
        prior_variance = self._kernel.compute_variance(inputs)
        variance = np.abs(prior_variance - compute_squared_norms(whitened))  # (2.26)
        variance += self._kernel.noise_variance if observation_noise else MIN_NOISE_VARIANCE
        return Prediction(mean, np.sqrt(self.targets.signal_variance * variance))

    def predict_mean(self, features: Array) -> Array:
        """Return only the mean, which is cheaper than `predict`."""
        inputs = self._kernel.transform_inputs(self._normalizer(features))
        residual = self._kernel(inputs, self._inputs)[:, : len(self._alpha)] @ self._alpha
        return np.asarray(residual + self._compute_prior_means(features))

    def _compute_prior_means(self, features: Array) -> Array | float:
        weight, offset = self.targets.prior_weight, self.targets.prior_offset
        return weight and weight * self._kernel.get_prior_means(features) + offset

    def predict_margins(self, features: Array) -> Array:
        """Return by how many standard deviations each row's outcome is predicted to be below 0."""
        mean, std = self.predict(features)
        return (self.transform(np.zeros(1)) - mean) / std

    def compute_leave_one_out_errors(self) -> Array:
        """Return each target minus its prediction from the other observed rows (5.12)."""
        count = len(self._alpha)
        precisions = compute_squared_norms(self._inverse_cholesky[:count, :count].T)
        return np.asarray(self._alpha / precisions)


class SparsePosterior:
    """The posterior of the mean of a noisy outcome, at a cost that is linear in the observations.

    It is the FITC approximation (Snelson and Ghahramani, 2005) with the features `inducing`.
    """

    def __init__(
        self,
        kernel: Kernel,
        normalizer: InputNormalizer,
        inducing: Array,
        features: Array,
        outcomes: Array,
        pending: Array,
    ) -> None:
        self._kernel, self._normalizer = kernel, normalizer
        self._inducing = kernel.transform_inputs(normalizer(inducing))
        self._inverse_cholesky = compute_inverse_cholesky(kernel(self._inducing, self._inducing), 0)
        basis, residual_variance = self._compute_basis(np.concatenate([features, pending]))
        noise_std, count = np.sqrt(residual_variance + kernel.noise_variance), len(outcomes)
        basis /= noise_std[:, None]
        observed, targets = basis[:count], (outcomes - outcomes.mean()) / noise_std[:count]
        # The covariance of the basis weights is W'W, for this factor W.
        self._weight_factor = compute_inverse_cholesky(multiply_matrices(observed.T, observed), 1)
        projected = self._weight_factor @ (targets @ observed)
        self._weights = projected @ self._weight_factor
        self._signal_variance = abs(targets @ targets - projected @ projected) / count or 1
        if len(pending):
            self._weight_factor = compute_inverse_cholesky(multiply_matrices(basis.T, basis), 1)
        self.transform = InterpolatedTransform(outcomes, outcomes - outcomes.mean())
        #: At each inducing point, and then each pending trial. A noisy target is no incumbent.
        self.means = self.best_values = self.predict(np.concatenate([inducing, pending])).mean

    def predict(self, features: Array, observation_noise: bool = False) -> Prediction:
        """Predict the mean outcome. `observation_noise` is ignored, as noise is no improvement."""
        basis, variance = self._compute_basis(features)
        variance += compute_squared_norms(multiply_matrices(basis, self._weight_factor.T))
        return Prediction(basis @ self._weights, np.sqrt(self._signal_variance * variance))

    def _compute_basis(self, features: Array) -> tuple[Array, Array]:
        """Return the whitened covariances with the inducing points, and the residual variances."""
        inputs = self._kernel.transform_inputs(self._normalizer(features))
        basis = multiply_matrices(self._kernel(inputs, self._inducing), self._inverse_cholesky.T)
        return basis, np.abs(self._kernel.compute_variance(inputs) - compute_squared_norms(basis))


AnyPosterior = Posterior | SparsePosterior
