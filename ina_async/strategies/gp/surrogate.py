"""A Gaussian process of one outcome."""

import numpy as np

from ...core.parameters import Array
from .features import FeatureEncoder, InputNormalizer
from .kernel import Kernel
from .outcome_transform import OutcomeTransforms
from .posterior import Posterior
from .priors import DEFAULT_PRIORS, Priors

#: A few steps suffice, since each fit is warm-started from the previous one.
RPROP_STEPS_PER_FIT = 4
#: Rprop's step sizes are in standard deviations of the prior, capped at MAX_STEP_UNIT.
MAX_STEP_UNIT = 2
INITIAL_STEP_SIZE = 0.2
MAX_STEP_SIZE = 0.5
#: The data change between fits, so each fit starts with at least this step size.
MIN_STEP_SIZE = 0.03
#: A step size grows by this fraction while its gradient keeps its sign.
STEP_GROWTH = 0.3
#: It is multiplied by this factor when the sign flips.
STEP_SHRINK_FACTOR = 0.5


class Surrogate:
    """Stores the hyperparameters and the optimizer's state, but no data. Only `fit` changes it."""

    def __init__(
        self, encoder: FeatureEncoder, allow_log: bool = True, priors: Priors = DEFAULT_PRIORS
    ) -> None:
        self.kernel = Kernel(encoder, priors)
        self._allow_log = allow_log
        self._priors = priors
        self._step_sizes = np.full(len(self.kernel.hyperparameters), INITIAL_STEP_SIZE)
        self._signs = np.zeros(len(self._step_sizes))

    def fit(self, normalizer: InputNormalizer, features: Array, outcomes: Array) -> None:
        """Move the hyperparameters towards their maximum a posteriori estimate.

        Rprop uses only the gradient's sign, so its state stays valid when the data change.
        """
        kernel, x = self.kernel, normalizer(features)
        transforms = self._create_transforms(features, outcomes)
        step_unit = np.minimum(kernel.prior_std, MAX_STEP_UNIT)
        self._step_sizes = np.maximum(self._step_sizes, MIN_STEP_SIZE)
        for _ in range(RPROP_STEPS_PER_FIT):
            signs = np.sign(kernel.compute_gradient(x, transforms))
            agreement = signs * self._signs
            factors = np.where(agreement < 0, STEP_SHRINK_FACTOR, 1 + STEP_GROWTH * agreement)
            self._step_sizes = np.minimum(self._step_sizes * factors, MAX_STEP_SIZE)
            self._signs = signs * (agreement >= 0)
            step = self._signs * self._step_sizes * step_unit
            kernel.set_hyperparameters(kernel.hyperparameters + step)

    def compute_posterior(
        self,
        normalizer: InputNormalizer,
        features: Array,
        outcomes: Array,
        pending: Array | None = None,
    ) -> Posterior:
        """Condition on `outcomes`, and on fantasies at the features `pending`."""
        pending = features[:0] if pending is None else pending
        transforms = self._create_transforms(features, outcomes)
        return Posterior(self.kernel, normalizer, features, transforms, pending)

    def _create_transforms(self, features: Array, outcomes: Array) -> OutcomeTransforms:
        prior_means = self.kernel.get_prior_means(features)
        return OutcomeTransforms(outcomes, self._allow_log, prior_means, self._priors)
