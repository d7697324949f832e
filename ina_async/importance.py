"""Parameter importances: the total Sobol indices of a surrogate model of the score.

A search narrows all parameters together as it converges, so among its trials every parameter
correlates with a good score, whether it affects the score or not. Methods that count trials are
biased by this. A Gaussian process is not: a hundred trials at one point carry little more
information than one. Its kernel,

    k(a, b) = product over parameters of (1 - weight + weight * similarity(a, b)),

models each parameter's main effect and its interactions, and a weight of 0 disables a parameter.
The indices are estimated from predictions at points sampled uniformly from the declared ranges.
"""

from itertools import combinations

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from .core.outcome import Status
from .core.parameters import Array
from .core.result import Result
from .core.space import Space
from .core.trial import Trial
from .errors import ConfigError
from .search.forecast import MAX_CURVE_COUNT, Forecaster, to_losses
from .strategies.gp.linalg import compute_inverse_cholesky, multiply_matrices
from .strategies.gp.priors import Normal

MIN_TRIAL_COUNT = 10
MIN_TRIALS_PER_PARAMETER = 2
#: Fitting is cubic in the trial count, so the model is trained on a space-filling subset.
MAX_TRAINING_SIZE = 250
#: That subset is selected from the first MAX_TRAINING_SIZE trials and this many random later ones.
MAX_SAMPLED_TRIAL_COUNT = 5000

#: A loss is an outlier if its regret (the distance to the best loss) exceeds OUTLIER_FACTOR times
#: both the OUTLIER_QUANTILE of all regrets and the median regret of the first EARLY_TRIAL_COUNT
#: trials. The second test keeps early trials from being outliers once the search has converged.
OUTLIER_FACTOR = 10
OUTLIER_QUANTILE = 0.85
EARLY_TRIAL_COUNT = 7
#: Outliers are dropped up to the larger of these limits. More of them indicate a systematic cause,
#: so they are clipped to the worst other loss instead.
MAX_DROPPED_OUTLIER_COUNT = 2
MAX_DROPPED_OUTLIER_FRACTION = 0.04
#: Regrets are scaled to [0, 1] and mapped to `log(regret + LOG_SHIFT)`, which compresses the worst.
LOG_SHIFT = 0.3

WEIGHT_LOGIT_PRIOR = Normal(-2.0, 2.0)
LOG_INVERSE_LENGTH_SCALE_PRIOR = Normal(0.5, 0.8)
LOG_NOISE_PRIOR = Normal(-4.0, 2.0)
MIN_NOISE_VARIANCE = 1e-4
#: Hyperparameters stay within this many prior standard deviations, so that `exp` cannot overflow.
MAX_PRIOR_Z_SCORE = 5
MAX_FIT_ITERATIONS = 30
#: The minimum log likelihood ratio of the model against pure noise.
MIN_LOG_EVIDENCE = 2.0

#: With many parameters or skewed noise, the model alone finds spurious patterns. So the scores
#: must also pass a permutation test at this significance level.
SIGNIFICANCE_LEVEL = 0.02
PERMUTATION_COUNT = 500
#: The length scale of the permutation test's similarity, as a fraction of a parameter's range.
PERMUTATION_LENGTH_SCALE = 0.3
#: With more parameters than this, there are too many pairs to test.
MAX_PAIRWISE_DIMENSIONS = 8

SOBOL_SAMPLE_COUNT = 1024


def compute_importances(result: Result, objective: str | None = None) -> dict[str, float]:
    """See `Result.importances`."""
    space, objectives, rng = result.space, result.goal.objectives, np.random.default_rng(0)
    objective = next(iter(objectives)) if objective is None else objective
    if objective not in objectives:
        raise ConfigError(f"objective={objective!r}: expected one of {list(objectives)}")
    points, losses = _select_observations(result, objective, rng)
    min_count = np.clip(
        MIN_TRIALS_PER_PARAMETER * space.dimensions, MIN_TRIAL_COUNT, MAX_TRAINING_SIZE
    )
    if len(losses) < min_count or not space.dimensions or losses.min() == losses.max():
        return {}
    points, targets = _standardize_losses(points, losses)
    if _compute_permutation_p_value(space, points, targets, rng) > SIGNIFICANCE_LEVEL:
        return {}
    model = _AnovaGaussianProcess(space, points, targets)
    if model.log_evidence < MIN_LOG_EVIDENCE:
        return {}
    effects = _estimate_total_effects(model, space, rng)
    importances = zip(space.axes, (effects / effects.sum()).tolist(), strict=True)
    return dict(sorted(importances, key=lambda item: -item[1]))


def _select_observations(
    result: Result, objective: str, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the training points and their losses, with the earliest trials first."""
    trials = [
        trial
        for trial in result.trials
        if trial.scores or (trial.status is Status.PRUNED and trial.reports)
    ]
    # The first trials cover the space best, so only the later ones are subsampled.
    later_count = max(len(trials) - MAX_TRAINING_SIZE, 0)
    later_indices = MAX_TRAINING_SIZE + rng.permutation(later_count)[:MAX_SAMPLED_TRIAL_COUNT]
    candidates = []
    for trial in trials[:MAX_TRAINING_SIZE] + [trials[index] for index in later_indices]:
        if (point := result.space.try_encode(trial.plain_params)) is not None:
            candidates.append((trial, point))
    points = np.array([point for _, point in candidates])
    indices = sorted(_select_farthest_points(points)) if candidates else []
    selected_trials = [candidates[index][0] for index in indices]
    losses = np.array(_compute_losses(selected_trials, result, objective))
    return points[indices][np.isfinite(losses)], losses[np.isfinite(losses)]


def _compute_losses(trials: list[Trial], result: Result, objective: str) -> list[float]:
    """Return the loss of each trial. A pruned trial gets its forecast, or NaN if there is none.

    Dropping pruned trials would hide the effect of the parameters that made them bad.
    """
    direction, forecaster = result.goal.objectives[objective], Forecaster()
    for trial in result.top(MAX_CURVE_COUNT):
        forecaster = forecaster.extend_with(trial, direction)

    def compute_loss(trial: Trial) -> float:
        if trial.scores:
            return direction.to_loss(trial.scores[objective])
        forecast = forecaster.predict_final_loss(to_losses(trial.reports, direction))
        return forecast.loss if forecast else np.nan

    return [compute_loss(trial) for trial in trials]


def _select_farthest_points(points: Array) -> list[int]:
    """Return up to MAX_TRAINING_SIZE row indices, selected by farthest-point sampling."""
    points = np.nan_to_num(points, nan=0.5)
    indices, distances = [0], np.full(len(points), np.inf)
    while len(indices) < min(len(points), MAX_TRAINING_SIZE):
        distances = np.minimum(distances, ((points - points[indices[-1]]) ** 2).sum(axis=1))
        distances[indices[-1]] = -1
        indices.append(int(distances.argmax()))
    return indices


def _standardize_losses(points: Array, losses: Array) -> tuple[Array, Array]:
    """Drop or clip outliers, and return the remaining points and their standardized log regrets.

    `losses` must not all be equal.
    """
    regrets = losses / 2 - losses.min() / 2  # Halved, so that the difference cannot overflow.
    typical_regret = max(
        np.quantile(regrets, OUTLIER_QUANTILE, method="lower"),
        np.median(regrets[:EARLY_TRIAL_COUNT]),
    )
    is_inlier = regrets / OUTLIER_FACTOR <= (typical_regret or regrets.max())
    max_regret = regrets[is_inlier].max()
    max_dropped_count = max(MAX_DROPPED_OUTLIER_COUNT, MAX_DROPPED_OUTLIER_FRACTION * len(regrets))
    if np.count_nonzero(~is_inlier) <= max_dropped_count:
        points, regrets = points[is_inlier], regrets[is_inlier]
    log_regrets = np.log(regrets.clip(max=max_regret) / max_regret + LOG_SHIFT)
    return points, (log_regrets - log_regrets.mean()) / log_regrets.std()


def _compute_distances(space: Space, points: Array, other_points: Array, column: int) -> Array:
    """Return pairwise distances on one axis. Inactive (NaN) is at distance 1 from any value."""
    coordinates, other_coordinates = points[:, column, None], other_points[:, column]
    distances = np.abs(coordinates - other_coordinates)
    distances = np.sign(distances) if space.is_choice[column] else distances
    is_one_inactive = np.isnan(coordinates) != np.isnan(other_coordinates)
    return np.where(np.isnan(distances), is_one_inactive, distances)


def _compute_permutation_p_value(
    space: Space, points: Array, targets: Array, rng: np.random.Generator
) -> float:
    """Test whether points that are close on one axis, two axes or all axes have similar ranks."""
    sorted_targets = np.sort(targets)
    ranks = sorted_targets.searchsorted(targets) + sorted_targets.searchsorted(targets, "right")
    centered_ranks = ranks - ranks.mean()
    permutations = rng.permuted(np.tile(centered_ranks, (PERMUTATION_COUNT, 1)), axis=1)
    rank_rows = np.vstack([centered_ranks, permutations])
    axis_distances = [
        _compute_distances(space, points, points, column) for column in range(space.dimensions)
    ]
    should_test_pairs = space.dimensions <= MAX_PAIRWISE_DIMENSIONS
    pair_distances = map(sum, combinations(axis_distances, 2)) if should_test_pairs else ()
    similarities = (
        np.exp(-distances / PERMUTATION_LENGTH_SCALE)
        for distances in [*axis_distances, *pair_distances, np.mean(axis_distances, axis=0)]
    )
    statistics = np.array(
        [np.vecdot(multiply_matrices(rank_rows, matrix), rank_rows) for matrix in similarities]
    )
    statistics -= statistics.mean(axis=1, keepdims=True)
    # Adding 1 avoids amplifying the rounding errors of an axis on which all points are equal.
    max_z_scores = (statistics / (statistics.std(axis=1, keepdims=True) + 1)).max(axis=0)
    return float(np.mean(max_z_scores >= max_z_scores[0]))


class _AnovaGaussianProcess:
    """A Gaussian process with the module's product kernel, fitted to standardized targets by MAP.

    Attributes:
        log_evidence: The log likelihood ratio against pure noise, penalized by the priors.
        coefficients: The inverse covariance matrix times the targets.
    """

    def __init__(self, space: Space, points: Array, targets: Array) -> None:
        self._space, self._points, self._targets = space, points, targets
        self._axis_distances = [
            _compute_distances(space, points, points, column) for column in range(space.dimensions)
        ]
        priors = [
            *[WEIGHT_LOGIT_PRIOR] * space.dimensions,
            *[LOG_INVERSE_LENGTH_SCALE_PRIOR] * space.dimensions,
            LOG_NOISE_PRIOR,
        ]
        self._prior_means, self._prior_standard_deviations = np.array(priors).T
        solution = minimize(
            self._evaluate_hyperparameters,
            np.zeros(len(priors)),
            jac=True,
            bounds=[(-MAX_PRIOR_Z_SCORE, MAX_PRIOR_Z_SCORE)] * len(priors),
            options={"maxiter": MAX_FIT_ITERATIONS},
        )
        self.log_evidence = -self._evaluate_hyperparameters(solution.x)[0]

    def compute_kernel_factor(self, points: Array, column: int) -> Array:
        """Return one parameter's factor of the covariance of `points` with the training points."""
        distances = _compute_distances(self._space, points, self._points, column)
        return self._compute_factor_and_derivative(distances, column)[0]

    def _compute_factor_and_derivative(self, distances: Array, column: int) -> tuple[Array, Array]:
        """Return the Matern 3/2 kernel factor and its derivative by log inverse length scale."""
        weight, scaled = self._weights[column], self._inverse_length_scales[column] * distances
        decay = weight * np.exp(-scaled)
        return 1 - weight + (1 + scaled) * decay, -scaled * scaled * decay

    def _evaluate_hyperparameters(self, z_scores: Array) -> tuple[float, Array]:
        """Set the hyperparameters, and return their negative log posterior and its gradient.

        `z_scores` are the hyperparameters standardized by their priors.
        """
        hyperparameters = self._prior_means + z_scores * self._prior_standard_deviations
        weight_logits, log_inverse_length_scales = np.split(hyperparameters[:-1], 2)
        self._weights = expit(weight_logits)
        self._inverse_length_scales = np.exp(log_inverse_length_scales)
        noise_variance, count = np.exp(hyperparameters[-1]), len(self._targets)
        factors = [
            self._compute_factor_and_derivative(distances, column)
            for column, distances in enumerate(self._axis_distances)
        ]
        covariance = np.prod([factor for factor, _ in factors], axis=0)
        # The constant kernel 1 models the unknown mean.
        inverse_cholesky_factor = compute_inverse_cholesky(
            covariance + 1, noise_variance + MIN_NOISE_VARIANCE
        )
        precision = multiply_matrices(inverse_cholesky_factor.T, inverse_cholesky_factor)
        self.coefficients = precision @ self._targets
        signal_variance = self._targets @ self.coefficients / count
        log_likelihood = np.log(inverse_cholesky_factor.diagonal()).sum()
        log_likelihood -= count / 2 * np.log(signal_variance)

        outer_product = np.outer(self.coefficients, self.coefficients)
        gradient_covariance = (outer_product / signal_variance - precision) / 2
        gradient_log_factor = gradient_covariance * covariance
        gradient_weights, gradient_scales = [], []
        for weight, (factor, derivative) in zip(self._weights, factors, strict=True):
            gradient_factor = gradient_log_factor / factor
            gradient_weights.append((1 - weight) * (gradient_factor * (factor - 1)).sum())
            gradient_scales.append((gradient_factor * derivative).sum())
        gradient_noise = noise_variance * gradient_covariance.trace()
        gradient = np.array([*gradient_weights, *gradient_scales, gradient_noise])
        negative_log_posterior = z_scores @ z_scores / 2 - log_likelihood
        return float(negative_log_posterior), z_scores - gradient * self._prior_standard_deviations


def _estimate_total_effects(
    model: _AnovaGaussianProcess, space: Space, rng: np.random.Generator
) -> Array:
    """Return Jansen's estimator: the mean squared change when only one parameter is resampled."""
    base_samples, resamples = rng.random((2, SOBOL_SAMPLE_COUNT, space.dimensions))
    points = space.snap_points(base_samples)
    covariance = np.ones(1)
    for column in range(space.dimensions):
        covariance = covariance * model.compute_kernel_factor(points, column)
    effects = []
    for is_resampled in np.eye(space.dimensions, dtype=bool):
        new_points = space.snap_points(np.where(is_resampled, resamples, base_samples))
        new_covariance = covariance
        # Resampling a parent also toggles its conditional parameters; that effect is the parent's.
        is_unchanged = np.isclose(new_points, points, equal_nan=True).all(axis=0)
        for column in np.flatnonzero(~is_unchanged).tolist():
            new_covariance = new_covariance / model.compute_kernel_factor(points, column)
            new_covariance = new_covariance * model.compute_kernel_factor(new_points, column)
        effects.append(np.mean(((new_covariance - covariance) @ model.coefficients) ** 2))
    return np.array(effects)
