"""Maximizes an acquisition function with an evolution strategy, followed by line searches."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.random import Generator

from ...core.parameters import Array
from ...core.space import Space
from ..base import sample_gaussian_steps
from ..history import History
from .acquisition import EXCLUSION_PENALTY, Term
from .ard import ArdTransform
from .features import FeatureEncoder

Bounds = tuple[Array, Array] | tuple[int, int]
#: Each generation evaluates BATCH_SIZE steps from the ELITE_SIZE best candidates so far.
GENERATION_COUNT = 4
BATCH_SIZE = 64
ELITE_SIZE = 8
LINE_SEARCH_COUNT = 2
#: A longer run has cheap trials, so it gets FAST_GENERATION_COUNT generations and no line search.
MAX_FULL_EFFORT_TRIALS = 300
FAST_GENERATION_COUNT = 2
#: A parent's rank in the elite is a uniform sample to this power, which favors the best.
SELECTION_EXPONENT = 3
#: RECOMBINED_COUNT steps start from the mean of the PARENT_COUNT best, which averages their errors.
RECOMBINED_COUNT = 16
PARENT_COUNT = 5
#: The ratio of each generation's radius to the previous one's.
RADIUS_DECAY = 0.6
#: Step sizes are log-uniform between this fraction of the radius and the radius.
MIN_STEP_FRACTION = 0.1
#: In grid spacings. Steps and the trust region must reach the adjacent value at any radius.
GRID_STEP_STD = 0.6
MIN_GRID_HALF_WIDTH = 1.2
#: The approximate number of choices that a step resamples.
RESAMPLED_CHOICES = 1.5
#: This fraction of steps move about SPARSE_STEP_AXES coordinates, which suits high dimensions.
SPARSE_STEP_FRACTION = 0.5
SPARSE_STEP_AXES = 2.5
#: In radii. The trust region clips only the longest steps.
TRUST_REGION_HALF_WIDTH = 2
#: The probability that a sampled number lies on a bound, as the best hyperparameter often does.
BOUNDARY_PROBABILITY = 0.4
#: The offsets of a line search, in widths of the region. The longest usually end on a bound.
LINE_SEARCH_OFFSETS = np.array([-1, -0.25, -0.06, 0.06, 0.25, 1])
#: Limits the cost of a line search.
MAX_LINE_SEARCH_AXES = 24
#: The fractions of a rejected step's components that are offered instead of it.
BACKTRACKING_FRACTIONS = np.array([1, 0.3, 0.1])


def should_use_full_effort(history: History) -> bool:
    """Return whether a better proposal is still worth more CPU time."""
    return len(history) + len(history.pending) < MAX_FULL_EFFORT_TRIALS


class AcquisitionOptimizer:
    """Scales its steps by the length scales of `ard`: long where the outcome changes slowly."""

    def __init__(
        self, history: History, encoder: FeatureEncoder, ard: ArdTransform, rng: Generator
    ) -> None:
        self._space, self._encoder, self._rng = history.space, encoder, rng
        self._is_full_effort = should_use_full_effort(history)
        self._mixed_axes = encoder.feature_axes[ard.mixed_columns]
        self._unmixing_matrix = np.linalg.inv(np.eye(len(ard.mixing_matrix)) + ard.mixing_matrix)
        lengthscales = 1 / ard.inverse_lengthscales[encoder.first_features]
        marginal_scales = lengthscales.copy()
        marginal_scales[self._mixed_axes] *= np.linalg.norm(self._unmixing_matrix, axis=0)
        geometric_mean = np.exp(np.log(marginal_scales).mean())
        self._step_scales = lengthscales * ~self._space.is_choice / geometric_mean
        self._region_scales = marginal_scales / geometric_mean

    def sample_steps(self, centers: Array, radius: float) -> Array:
        """Return one random step from each of `centers`."""
        rng, (count, dimensions) = self._rng, centers.shape
        size_draws, sparsity_draws = rng.random((2, count, 1))
        points = centers
        if self._encoder.grid_spacings.any() or self._space.is_conditional:
            std = GRID_STEP_STD * self._encoder.grid_spacings
            probability = RESAMPLED_CHOICES / (dimensions + 1)
            points = sample_gaussian_steps(self._space, centers, std, probability, rng)
        directions = rng.standard_normal(centers.shape)
        directions[:, self._mixed_axes] = directions[:, self._mixed_axes] @ self._unmixing_matrix
        points = points + radius * MIN_STEP_FRACTION**size_draws * directions * self._step_scales
        is_sparse = sparsity_draws < SPARSE_STEP_FRACTION
        is_unchanged = is_sparse & (rng.random(centers.shape) > SPARSE_STEP_AXES / dimensions)
        return np.where(is_unchanged & ~np.isnan(centers), centers, points)

    def sample_space(self, count: int) -> Array:
        """Return `count` points from the whole space, with many numbers on a bound."""
        uniform = self._rng.random((count, self._space.dimensions))
        widened = (uniform - BOUNDARY_PROBABILITY / 2) / (1 - BOUNDARY_PROBABILITY)
        return np.where(self._space.is_choice, uniform, widened.clip(0, 1))

    def resample_coordinates(self, centers: Array, mean_count: float) -> Array:
        """Return `centers`, with on average `mean_count` coordinates of each resampled."""
        is_resampled = self._rng.random(centers.shape) < mean_count / centers.shape[1]
        return np.where(is_resampled | np.isnan(centers), self.sample_space(len(centers)), centers)

    def compute_trust_region(self, center: Array, radius: float) -> tuple[Array, Array]:
        """Return the lower and upper bounds. Choices and inactive axes are unrestricted."""
        half_widths = self._space.is_choice + np.maximum(
            TRUST_REGION_HALF_WIDTH * radius * self._region_scales,
            MIN_GRID_HALF_WIDTH * self._encoder.grid_spacings,
        )
        return np.fmax(center - half_widths, 0), np.fmin(center + half_widths, 1)

    def maximize_acquisition(
        self,
        terms: list[Term],
        initial_points: Array,
        radius: float,
        bounds: Bounds = (0, 1),
        *,
        subspace_point: Array | None = None,
    ) -> Iterator[Array]:
        """Return all evaluated candidates, in descending order of the sum of `terms`.

        Candidates with the same active parameters as `subspace_point` come first.
        """
        pool = _CandidatePool(self._space, self._encoder, terms, bounds, subspace_point)
        pool.add_points(initial_points)
        for _ in range(GENERATION_COUNT if self._is_full_effort else FAST_GENERATION_COUNT):
            elite = pool.get_best(ELITE_SIZE)
            ranks = self._rng.random(BATCH_SIZE) ** SELECTION_EXPONENT * len(elite)
            centers = elite[ranks.astype(int)]
            parent_mean = elite[:PARENT_COUNT].mean(axis=0)
            centers[:RECOMBINED_COUNT] = np.where(self._space.is_choice, elite[0], parent_mean)
            pool.add_points(self.sample_steps(centers, radius))
            radius *= RADIUS_DECAY
        for iteration in range(LINE_SEARCH_COUNT if self._is_full_effort else 0):
            self._run_line_search(pool, (bounds[1] - bounds[0]) * RADIUS_DECAY**iteration)
        return iter(pool.get_best(None))

    def rank_points(self, terms: list[Term], points: Array) -> Iterator[Array]:
        """Return `points` in descending order of the sum of `terms`."""
        pool = _CandidatePool(self._space, self._encoder, terms, bounds=(0, 1), subspace_point=None)
        pool.add_points(points)
        return iter(pool.get_best(None))

    def insert_axis_steps(
        self, candidates: Iterator[Array], terms: list[Term], center: Array
    ) -> Iterator[Array]:
        """Yield `candidates`, with the axis components of the best step after the first batch.

        A parameter constraint that rejects the whole batch may still allow one of those.
        """
        first_batch = list(islice(candidates, BATCH_SIZE))
        yield from first_batch
        is_continuous = self._encoder.is_continuous[self._encoder.first_features]
        step = np.nan_to_num(first_batch[0] - center) * is_continuous
        if len(axes := self._rng.permutation(np.flatnonzero(step))[:BATCH_SIZE]):
            components = (axes[:, None] == np.arange(len(step))) * step
            points = center + np.concatenate(BACKTRACKING_FRACTIONS[:, None, None] * components)
            yield from self.rank_points(terms, points)
        yield from candidates

    def _run_line_search(self, pool: "_CandidatePool", widths: Array | float) -> None:
        """Move the best candidate along each axis separately, then combine the improving moves."""
        best, best_value = pool.get_best(1)[0], pool.values.max()
        axes = self._rng.permutation(np.flatnonzero(~np.isnan(best)))[:MAX_LINE_SEARCH_AXES]
        directions = (axes[:, None] == np.arange(len(best))) * widths
        offsets = LINE_SEARCH_OFFSETS * self._rng.uniform(RADIUS_DECAY, 1)
        start = np.where(np.isnan(best), self._rng.random(len(best)), best)
        points = start + offsets[:, None, None] * directions
        values = pool.add_points(points.reshape(-1, len(best))).reshape(len(offsets), len(axes))
        improvements = values.max(axis=0) - best_value
        moves = offsets[values.argmax(axis=0), None] * directions
        if (move_count := np.count_nonzero(improvements > 0)) > 1:
            best_moves = moves[np.argsort(-improvements)[:move_count]]
            pool.add_points(start + best_moves.cumsum(axis=0)[1:])


class _CandidatePool:
    """The evaluated candidates and their acquisition values."""

    def __init__(
        self,
        space: Space,
        encoder: FeatureEncoder,
        terms: list[Term],
        bounds: Bounds,
        subspace_point: Array | None,
    ) -> None:
        self._space, self._encoder, self._terms = space, encoder, terms
        self._bounds, self._subspace_point = bounds, subspace_point
        self._points, self.values = np.zeros((0, space.dimensions)), np.zeros(0)

    def add_points(self, points: Array) -> Array:
        """Evaluate and store `points`, and return their acquisition values."""
        points = self._space.snap_points(points.clip(*self._bounds))
        features = self._encoder.encode(points)
        values = sum((term(features) for term in self._terms), np.zeros(len(points)))
        if self._subspace_point is not None:
            is_outside = (np.isnan(points) != np.isnan(self._subspace_point)).any(axis=1)
            values += EXCLUSION_PENALTY * is_outside
        self._points = np.concatenate([self._points, points])
        self.values = np.concatenate([self.values, values])
        return values

    def get_best(self, count: int | None) -> Array:
        return self._points[np.argsort(-self.values)[:count]]
