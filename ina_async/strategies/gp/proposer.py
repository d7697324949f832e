"""Proposes points for any goal by maximizing one acquisition function.

On a log scale, that function is the sum of the expected improvement of the objectives, the
probability of feasibility, and penalties for cost, for failure and for proximity to pending trials.
Global steps condition on results from the whole space, and local steps on those near the best.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...core.parameters import Array
from ..default_prior import compute_confidence, encode_defaults
from ..history import History
from . import acquisition
from .acquisition import EXPLORATION_EXPONENT, Term
from .features import FeatureEncoder
from .hypervolume import build_log_ehvi
from .model_list import MIN_OBSERVATIONS, ModelList, ModelListPosterior
from .optimizer import BATCH_SIZE, ELITE_SIZE, AcquisitionOptimizer, Bounds, should_use_full_effort
from .priors import MIN_TRUSTED_TASK_COUNT
from .search_models import COLD_RECENT_RESULTS, MAX_TRAINING_SIZE, SearchModels
from .training_set import TrainingSet

#: Only the newest pending trials get fantasies, so that proposals keep up with many workers.
MAX_FANTASIES = 32
#: The radius of the steps that refine a global candidate.
GLOBAL_RADIUS = 0.2
#: The radius of the steps from the top results that are among the initial global candidates.
TOP_RESULT_RADIUS = 0.3
#: From LONG_RUN_RESULT_COUNT results on, a global step of a stalled search refines another local
#: optimum with BASIN_PROBABILITY.
LONG_RUN_RESULT_COUNT = 100
BASIN_PROBABILITY = 0.6
#: The radius of a step in an alternative basin, as a fraction of its distance from a better result.
BASIN_RADIUS_FRACTION = 0.3
#: The minimum distance from pending trials, as a fraction of the radius.
LOCAL_PENDING_DISTANCE = 0.2
GLOBAL_PENDING_DISTANCE = 0.5
#: The effect of a short step is lost in noise. The minimum radius is this times the ratio of the
#: noise's standard deviation to the signal's, near the best result.
MAX_NOISE_RADIUS = 0.3
#: A resampling step ranks RESAMPLED_POINT_COUNT candidates. Each changes RESAMPLED_AXES coordinates
#: on average, and moves at least MIN_RESAMPLED_DISTANCE.
RESAMPLED_POINT_COUNT = 200
RESAMPLED_AXES = 2
MIN_RESAMPLED_DISTANCE = 0.1
#: The probability that a step improves only one objective, since the extremes of a Pareto front add
#: little hypervolume.
SINGLE_OBJECTIVE_PROBABILITY = 0.1


class Settings(NamedTuple):
    #: A surrogate of so few results is overconfident, so its standard deviation is inflated.
    local_std_factor: float = 1.4
    global_std_factor: float = 1.2
    exploration_exponent: float = EXPLORATION_EXPONENT
    min_radius: float = 0.0
    #: The probability that a global step is confined to one subspace.
    subspace_probability: float = 0.35
    #: A refit retains this many top results, besides those that the models use.
    retained_count: int = MAX_TRAINING_SIZE


#: A Pareto front is wide, a constraint may hide the best region, and noise makes success random.
COMPLEX_GOAL_SETTINGS = Settings(
    1.0, 2.0, min_radius=0.1, subspace_probability=0.3, retained_count=200
)
#: Short steps would only refine an earlier run's optimum, which is partly due to its noise.
FEW_TASK_SETTINGS = Settings(min_radius=0.15)
#: A prior of many tasks has done much of the exploration.
TRANSFER_SETTINGS = Settings(1.0, 1.0, exploration_exponent=0.0, min_radius=0.1)


class Proposer:
    """Proposing points does not change it; only `update_models` does."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._encoder = FeatureEncoder(
            history.space, history.prior.compute_basis if history.prior else None
        )
        self._settings = _select_settings(history, self._encoder.task_count)
        self._defaults = encode_defaults(history.space)
        self._models = SearchModels(history, self._encoder, self._settings.retained_count)

    def update_models(self) -> None:
        self._models.update_models()

    def propose_local(self, radius: float, rng: Generator) -> Iterator[Array]:
        """Return candidates near the results that are predicted to be best, best first."""
        data, pending = self._models.load_training_set(), self._encode_pending()
        noise_radius = MAX_NOISE_RADIUS * min(self._models.local_models.noise_variance, 1) ** 0.5
        radius = max(radius, noise_radius, self._settings.min_radius)
        terms = self._build_penalties(data, pending, LOCAL_PENDING_DISTANCE * radius)
        centers, subspace_point = self._history.best_point[None], None
        is_simple = self._history.has_simple_goal
        if len(data.ranking) >= MIN_OBSERVATIONS:
            data.shuffle_front(rng)
            posterior, neighbors = self._models.compute_local_posterior(data, pending)
            posteriors = [posterior]
            centers = data.points[posterior.best_indices]
            if is_simple and len(data.filter_subspace(neighbors[0], neighbors)) == len(neighbors):
                subspace_point = centers[0]  # The local models have no data from any other.
            if is_simple and should_use_full_effort(self._history):  # Their errors differ.
                posteriors.append(self._models.compute_global_posterior(data, pending))
            terms += self._build_improvement(posteriors, rng, is_global=False)
        optimizer = self._create_optimizer(self._models.local_models, rng)
        starts = rng.choice(centers, BATCH_SIZE)
        points = optimizer.sample_steps(starts, radius)
        bounds: Bounds = optimizer.compute_trust_region(centers[0], radius)
        if not is_simple:  # No center is reliably the best, so a step may leave the trust region.
            points = np.concatenate(
                [points, optimizer.resample_coordinates(starts, RESAMPLED_AXES)]
            )
            bounds = (0, 1)
        candidates = optimizer.maximize_acquisition(
            terms, points, radius, bounds, subspace_point=subspace_point
        )
        return optimizer.insert_axis_steps(candidates, terms, centers[0])

    def propose_resampled(self, rng: Generator) -> Iterator[Array]:
        """Return the predicted best point with a few coordinates resampled, best first."""
        if not self._history.has_simple_goal:  # Every local step has such candidates already.
            return self.propose_local(GLOBAL_RADIUS, rng)
        data, pending = self._models.load_training_set(), self._encode_pending()
        terms = self._build_penalties(data, pending, MIN_RESAMPLED_DISTANCE)
        centers = self._history.best_point[None]
        if len(data.ranking) >= MIN_OBSERVATIONS:
            posterior = self._models.compute_global_posterior(data, pending)
            centers = data.points[posterior.best_indices]
            terms += self._build_improvement([posterior], rng)
        excluded = self._encoder.encode_inputs(centers)
        terms.append(acquisition.build_proximity_penalty(excluded, MIN_RESAMPLED_DISTANCE))
        optimizer = self._create_optimizer(self._models.global_models, rng)
        starts = rng.choice(centers, RESAMPLED_POINT_COUNT)
        return optimizer.rank_points(terms, optimizer.resample_coordinates(starts, RESAMPLED_AXES))

    def propose_global(self, rng: Generator, is_flat: bool = False) -> Iterator[Array]:
        """Return candidates from the whole space, best first.

        With `is_flat`, the best basin has nothing left to find, so they come from another one.
        """
        data, pending = self._models.load_training_set(), self._encode_pending()
        optimizer = self._create_optimizer(self._models.global_models, rng)
        points, subspace_point, terms = optimizer.sample_space(BATCH_SIZE), None, []
        if prior := self._history.prior:
            points = np.concatenate([points, prior.best_points])
            winners = self._encoder.encode_inputs(prior.winner_points)
            terms.append(acquisition.build_winner_bonus(winners))
        if len(data.ranking) >= MIN_OBSERVATIONS:
            data.shuffle_front(rng)
            space, is_simple = self._history.space, self._history.has_simple_goal
            indices, top = None, data.ranking[:ELITE_SIZE]
            # Otherwise a subspace or a basin with a poor start would never be tried again.
            is_due = not is_simple or data.has_stalled()
            if (
                is_due
                and space.is_conditional
                and rng.random() < self._settings.subspace_probability
            ):
                if not is_simple:
                    subspace_point = space.snap_points(optimizer.sample_space(1))[0]
                elif len(subspace := data.sample_alternative_subspace(rng)):
                    # With these training indices, the incumbent is the subspace's own best.
                    indices, top = subspace[:MAX_TRAINING_SIZE], subspace[:1]
                    subspace_point = data.points[subspace[0]]
            elif is_due and is_simple and (is_flat or self._should_leave_basin(rng)):
                candidates = self._propose_in_other_basin(data, optimizer, rng)
                if candidates is not None:
                    return candidates
            posterior = self._models.compute_global_posterior(data, pending, indices)
            terms += self._build_improvement([posterior], rng)
            starts = data.points[rng.choice(top, BATCH_SIZE)]
            steps = optimizer.sample_steps(starts, TOP_RESULT_RADIUS)
            steps = steps if is_simple else optimizer.resample_coordinates(steps, RESAMPLED_AXES)
            points = np.concatenate([points, steps])
        penalties = self._build_penalties(data, pending, GLOBAL_PENDING_DISTANCE * GLOBAL_RADIUS)
        return optimizer.maximize_acquisition(
            penalties + terms, points, GLOBAL_RADIUS, subspace_point=subspace_point
        )

    def _should_leave_basin(self, rng: Generator) -> bool:
        return len(self._history) >= LONG_RUN_RESULT_COUNT and rng.random() < BASIN_PROBABILITY

    def _propose_in_other_basin(
        self, data: TrainingSet, optimizer: AcquisitionOptimizer, rng: Generator
    ) -> Iterator[Array] | None:
        """Return candidates near a local optimum other than the best, if there is one."""
        indices, distance = data.sample_alternative_basin(self._models.global_models.ard, rng)
        if len(indices) < MIN_OBSERVATIONS:
            return None
        center, pending = data.points[indices[0]], self._encode_pending()
        radius = BASIN_RADIUS_FRACTION * distance / math.sqrt(len(center))
        terms = self._build_penalties(data, pending, LOCAL_PENDING_DISTANCE * radius)
        # Without the better results, the incumbent is the basin's own best.
        posterior = self._models.compute_global_posterior(
            data, pending, indices[: MAX_TRAINING_SIZE // 2]
        )
        terms += self._build_improvement([posterior], rng)
        points = optimizer.sample_steps(np.tile(center, (BATCH_SIZE, 1)), radius)
        bounds = optimizer.compute_trust_region(center, radius)
        return optimizer.maximize_acquisition(terms, points, radius, bounds)

    def recommend_points(self, rng: Generator) -> Iterator[Array]:
        """Return candidates for the best point of a noisy search. Use a new `Proposer` for this."""
        self._models.fit_for_recommendation()
        data = self._models.load_training_set()
        terms = self._build_failure_penalty(data)
        if len(data.ranking) >= MIN_OBSERVATIONS:
            posterior = self._models.compute_global_posterior(data, pending=data.features[:0])
            terms.append(acquisition.build_confidence_bound(posterior))
        optimizer = self._create_optimizer(self._models.global_models, rng)
        return optimizer.maximize_acquisition(
            terms, data.points[-COLD_RECENT_RESULTS:], self._settings.min_radius
        )

    def _create_optimizer(self, models: ModelList, rng: Generator) -> AcquisitionOptimizer:
        return AcquisitionOptimizer(self._history, self._encoder, models.ard, rng)

    def _encode_pending(self) -> Array:
        points = list(self._history.pending.values())[-MAX_FANTASIES:]
        return self._encoder.encode(np.array(points).reshape(-1, self._history.space.dimensions))

    def _build_improvement(
        self, posteriors: list[ModelListPosterior], rng: Generator, is_global: bool = True
    ) -> list[Term]:
        """Return log(expected improvement * probability of feasibility), as a mean over models."""
        settings = self._settings
        std_factor = settings.global_std_factor if is_global else settings.local_std_factor
        front, objective_count = self._history.front.losses, len(self._history.goal.objectives)
        use_ehvi = objective_count > 1 and rng.random() >= SINGLE_OBJECTIVE_PROBABILITY
        objective_index = rng.integers(objective_count)
        terms = []
        for posterior in posteriors:
            for violation in posterior.constraints:
                terms.append(acquisition.build_log_feasibility(violation, std_factor))
            if use_ehvi and len(front):
                terms.append(build_log_ehvi(posterior, front, std_factor, rng))
            elif posterior.is_feasible.any():
                objective = posterior.objectives[objective_index]
                incumbent = objective.best_values[posterior.is_feasible].min()
                terms.append(
                    acquisition.build_log_ei(
                        objective,
                        incumbent,
                        std_factor,
                        settings.exploration_exponent,
                        # Nearby, counting noise as a chance would propose the same point again.
                        observation_noise=is_global,
                    )
                )
        return [lambda features: np.sum([t(features) for t in terms], axis=0) / len(posteriors)]

    def _build_failure_penalty(self, data: TrainingSet) -> list[Term]:
        if not data.is_failure.any():
            return []
        return [acquisition.build_failure_penalty(*self._models.compute_failure_posterior(data))]

    def _build_default_prior(self, data: TrainingSet) -> list[Term]:
        has_default = np.isfinite(self._defaults)
        if not has_default.any():
            return []
        confidence = compute_confidence(
            self._defaults, data.points, self._history.losses[data.rows]
        )
        inputs = self._encoder.encode_inputs(self._defaults[None])
        columns = np.flatnonzero(has_default[self._encoder.feature_axes])
        return [acquisition.build_default_prior(inputs, columns, confidence / len(self._history))]

    def _build_penalties(
        self, data: TrainingSet, pending: Array, min_distance: float
    ) -> list[Term]:
        terms = []
        if posterior := self._models.compute_cost_posterior(data):
            terms.append(acquisition.build_cost_penalty(posterior))
        terms += self._build_failure_penalty(data) + self._build_default_prior(data)
        # Otherwise a confident model sends all workers to one point. Under noise, that is useful.
        if len(pending) and not self._history.goal.noisy:
            terms.append(
                acquisition.build_proximity_penalty(
                    pending[:, : self._encoder.input_count], min_distance
                )
            )
        return terms


def _select_settings(history: History, task_count: int) -> Settings:
    if not history.has_simple_goal:
        return COMPLEX_GOAL_SETTINGS
    if task_count >= MIN_TRUSTED_TASK_COUNT:
        return TRANSFER_SETTINGS
    return FEW_TASK_SETTINGS if task_count else Settings()
