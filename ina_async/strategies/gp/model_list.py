"""Independent surrogates of all outcomes: first the objectives, then the outcome constraints."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...core.goal import Goal
from ...core.parameters import Array
from .ard import ArdTransform
from .features import FeatureEncoder, InputNormalizer
from .posterior import AnyPosterior, Posterior, SparsePosterior
from .priors import select_priors
from .surrogate import Surrogate
from .training_set import Indices, TrainingSet

#: With fewer observations, a surrogate cannot distinguish a trend from noise.
MIN_OBSERVATIONS = 3


@dataclass(frozen=True)
class ModelListPosterior:
    objectives: list[AnyPosterior]
    #: Of the violations. A constraint with too few observations is left out.
    constraints: list[Posterior]
    #: For each training index, and then each pending trial.
    is_feasible: NDArray[np.bool_]
    #: The posterior means of the pending trials that are predicted to be feasible, a row each.
    fantasies: Array
    #: The feasible training indices that are predicted to be best, or else the first index.
    best_indices: Indices


class ModelList:
    """Only `fit` changes it. `indices` always select successful results of `data`."""

    def __init__(self, encoder: FeatureEncoder, goal: Goal) -> None:
        self._is_noisy = goal.noisy
        priors = select_priors(goal.noisy, encoder.task_count)
        # A log transform would change which point has the lowest mean, so noise rules it out.
        self._objectives = [Surrogate(encoder, not goal.noisy, priors) for _ in goal.objectives]
        self._constraints = [Surrogate(encoder) for _ in goal.require]
        #: The mean of the surrogates' transforms.
        self.ard = self._objectives[0].kernel.ard

    @property
    def noise_variance(self) -> float:
        """The highest among the objectives, relative to the signal variance."""
        return max(surrogate.kernel.noise_variance for surrogate in self._objectives)

    def fit(self, normalizer: InputNormalizer, data: TrainingSet, indices: Indices) -> None:
        for surrogate, losses in zip(self._objectives, data.losses.T, strict=True):
            surrogate.fit(normalizer, data.features[indices], losses[indices])
        for surrogate, features, violations in self._select_constraint_data(data, indices):
            surrogate.fit(normalizer, features, violations)
        surrogates = self._objectives + self._constraints
        self.ard = ArdTransform.from_mean([surrogate.kernel.ard for surrogate in surrogates])

    def compute_posterior(
        self, normalizer: InputNormalizer, data: TrainingSet, indices: Indices, pending: Array
    ) -> ModelListPosterior:
        """Condition on `indices`, or under noise on all of `data`, with them as inducing points."""
        features, count = data.features[indices], len(indices)
        objectives: list[AnyPosterior] = []
        for surrogate, losses in zip(self._objectives, data.losses.T, strict=True):
            if self._is_noisy:
                observations = data.features[data.ranking], losses[data.ranking]
                kernel = surrogate.kernel
                objectives += [
                    SparsePosterior(kernel, normalizer, features, *observations, pending)
                ]
            else:
                observations = features, losses[indices]
                objectives += [surrogate.compute_posterior(normalizer, *observations, pending)]
        constraints = [
            surrogate.compute_posterior(normalizer, observed, violations, pending)
            for surrogate, observed, violations in self._select_constraint_data(data, indices)
        ]
        is_feasible = np.ones(count + len(pending), dtype=bool)
        for violation in constraints:
            is_feasible &= violation.predict_margins(np.concatenate([features, pending])) >= 0
        if not self._is_noisy:  # Then an observation is more reliable than a prediction.
            is_feasible[:count] = data.max_violations[indices] == 0
        means = np.column_stack([objective.means for objective in objectives])
        best = np.flatnonzero(is_feasible[:count])
        if len(objectives) > 1:
            best = best[data.ranks[indices[best]] == 0]
        elif len(best):
            best = best[[means[best].argmin()]]
        best_indices = indices[best] if len(best) else indices[:1]
        fantasies = means[count:][is_feasible[count:]]
        return ModelListPosterior(objectives, constraints, is_feasible, fantasies, best_indices)

    def _select_constraint_data(
        self, data: TrainingSet, indices: Indices
    ) -> Iterator[tuple[Surrogate, Array, Array]]:
        """Yield each constraint's surrogate, features and violations. A pruned trial has none."""
        for surrogate, violations in zip(self._constraints, data.violations.T, strict=True):
            observed = indices[np.isfinite(violations[indices])]
            if len(observed) >= MIN_OBSERVATIONS:
                yield surrogate, data.features[observed], violations[observed]
