"""The terms of the acquisition function, which is their sum on a log scale."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtr

from ...core.parameters import Array
from .linalg import compute_squared_distances, compute_squared_norms
from .model_list import ModelListPosterior
from .posterior import AnyPosterior, Posterior

#: Maps the features of candidates to a value for each. Higher is better.
Term = Callable[[Array], Array]
#: Below this z-score, the formula for expected improvement loses its precision by cancellation.
MIN_Z_SCORE = -6
#: Expected improvement is multiplied by the posterior standard deviation to this power. Otherwise
#: it spends trials on improvements that are certain but tiny, and uninformative.
EXPLORATION_EXPONENT = 0.5
#: A failure probability up to this has no penalty, so an optimum next to failures can be reached.
TOLERATED_FAILURE_PROBABILITY = 0.1
#: Large, since LogEI is highest exactly where failed trials left no observations.
FAILURE_PENALTY_WEIGHT = 2000.0
#: The failure model has full confidence once its leave-one-out R squared reaches this.
FULL_CONFIDENCE_R_SQUARED = 0.3
#: It always has some confidence, since the first few failures cannot predict each other.
MIN_FAILURE_CONFIDENCE = 0.05
#: A recommended point minimizes its posterior mean plus this many standard deviations.
CONFIDENCE_BOUND_STDS = 1.0
#: It should satisfy each constraint by MIN_FEASIBILITY_MARGIN standard deviations, or most of its
#: replicates may be infeasible. Each one that is missing costs MARGIN_PENALTY; losses are about 1.
MIN_FEASIBILITY_MARGIN = 1.0
MARGIN_PENALTY = 10.0
#: The model blends the earlier runs, so it underrates the best point of one that matches the task.
WINNER_BONUS = 3.0
#: The penalty for a squared distance of 1 from the defaults, after one result that confirms them.
DEFAULT_PRIOR_WEIGHT = 60.0
#: Features that are closer than this are those of the same point.
MAX_SQUARED_ROUNDING_ERROR = 1e-12
#: Outweighs every other term.
EXCLUSION_PENALTY = -1e9


def compute_standard_ei(z: Array) -> Array:
    """Return the expected improvement of a standard normal variable over the incumbent `z`."""
    return np.asarray(z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))


def build_log_ei(
    posterior: AnyPosterior,
    incumbent: float,
    std_factor: float,
    exploration_exponent: float,
    observation_noise: bool,
) -> Term:
    """Return the log of EI * std ** `exploration_exponent`. `std_factor` inflates std."""

    def compute_log_ei(features: Array) -> Array:
        mean, std = posterior.predict(features, observation_noise)
        std = std_factor * std
        z = (incumbent - mean) / std
        clipped = np.maximum(z, MIN_Z_SCORE)
        # The tail is monotonic but falls slowly, so that the other terms still matter there.
        tail = MIN_Z_SCORE * np.log1p(clipped - z)
        log_ei = (1 + exploration_exponent) * np.log(std) + np.log(compute_standard_ei(clipped))
        return np.asarray(log_ei + tail)

    return compute_log_ei


def build_log_feasibility(violation: Posterior, std_factor: float) -> Term:
    """Return the log of the probability that an outcome constraint is satisfied."""
    return lambda features: log_ndtr(violation.predict_margins(features) / std_factor)


def build_confidence_bound(posterior: ModelListPosterior) -> Term:
    """Return a term that favors a low and certain mean, at a point that is safely feasible."""

    def compute_bound(features: Array) -> Array:
        mean, std = posterior.objectives[0].predict(features)
        values = -mean - CONFIDENCE_BOUND_STDS * std
        for violation in posterior.constraints:
            shortfall = MIN_FEASIBILITY_MARGIN - violation.predict_margins(features)
            values -= MARGIN_PENALTY * np.maximum(shortfall, 0)
        return values

    return compute_bound


def build_winner_bonus(winner_inputs: Array) -> Term:
    """Favor the points that were best in earlier runs."""

    def compute_bonus(features: Array) -> Array:
        distances = compute_squared_distances(features[:, : winner_inputs.shape[1]], winner_inputs)
        return np.where(np.any(distances < MAX_SQUARED_ROUNDING_ERROR, axis=1), WINNER_BONUS, 0.0)

    return compute_bonus


def build_default_prior(default_inputs: Array, columns: NDArray[np.intp], weight: float) -> Term:
    """Multiply by a Gaussian prior at the defaults, as in Hvarfner et al. (arXiv 2204.11051)."""
    center = default_inputs[:, columns]
    return lambda features: (
        -DEFAULT_PRIOR_WEIGHT * weight * compute_squared_norms(features[:, columns] - center)
    )


def build_cost_penalty(log_cost: Posterior) -> Term:
    """Divide by the predicted cost."""
    return lambda features: -log_cost.targets.unit * log_cost.predict_mean(features)


def build_failure_penalty(posterior: Posterior, failures: Array) -> Term:
    """Penalize likely failures. Some are random, so the weight follows the model's accuracy."""
    errors = posterior.compute_leave_one_out_errors()
    r_squared = 1 - np.mean(errors**2) / (failures.var() or np.inf)
    confidence = np.clip(r_squared / FULL_CONFIDENCE_R_SQUARED, MIN_FAILURE_CONFIDENCE, 1)
    weight = FAILURE_PENALTY_WEIGHT * confidence**2

    def compute_penalty(features: Array) -> Array:
        probability = posterior.predict_mean(features) + posterior.targets.offset
        return np.asarray(-weight * np.maximum(probability - TOLERATED_FAILURE_PROBABILITY, 0) ** 2)

    return compute_penalty


def build_proximity_penalty(excluded_inputs: Array, min_distance: float) -> Term:
    """Exclude candidates within `min_distance` of any row of `excluded_inputs`."""

    def compute_penalty(features: Array) -> Array:
        inputs = features[:, : excluded_inputs.shape[1]]
        distances = compute_squared_distances(inputs, excluded_inputs).min(axis=1)
        return np.asarray(EXCLUSION_PENALTY * (distances < min_distance**2))

    return compute_penalty
