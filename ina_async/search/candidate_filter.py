"""Rejects candidate points that are duplicates or that violate the parameter constraint."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.random import Generator

from ..core.parameters import Array
from ..core.space import Params, Space
from ..errors import ConfigError
from ..strategies.base import reflect_into_bounds, sample_gaussian_steps, sample_uniform_points
from ..strategies.history import History

#: The argument is `Any`, so that a constraint can declare its params as a `TypedDict`.
Constraint = Callable[[Any], object]
#: The number of samples from each distribution in the first, cheap stage of the fallback.
INITIAL_SAMPLE_COUNT = 200
#: The number of samples from each distribution in the last stage, after which no point is found.
MAX_SAMPLE_COUNT = 20_000
#: The maximum number of points of a finite space that are enumerated for one trial.
MAX_ENUMERATED_POINTS = 100_000
#: The fallback perturbs this many recent points, with a radius that shrinks over STEP_RADIUS_RANGE.
RECENT_POINT_COUNT = 100
STEP_RADIUS_RANGE = (0.3, 1e-4)
#: How often a rejected candidate is projected onto the face that contains the best point.
BEST_FACE_PROBABILITY = 0.5


class CandidateFilter:
    def __init__(self, space: Space, constraint: Constraint | None) -> None:
        if constraint is not None and not callable(constraint):
            raise ConfigError(
                f"constraint={constraint!r}: expected a function that takes params and returns "
                "a bool"
            )
        self._space = space
        self._constraint = constraint
        self._seen_points: set[bytes] = set()
        self._repeated_points: set[bytes] = set()
        self._point_iterator: Iterator[Array] | None = None
        self._current_point: Array | None = None
        self._is_fully_enumerated = False

    def __getstate__(self) -> dict[str, object]:
        """Omit the iterator. A copy enumerates the space from the start, and skips seen points."""
        return vars(self) | {"_point_iterator": None}

    @property
    def is_exhaustive(self) -> bool:
        """Whether a failure to find a point proves that none is left."""
        return self._is_fully_enumerated or self._constraint is None

    def is_unseen(self, point: Array) -> bool:
        return point.tobytes() not in self._seen_points

    def is_repeated(self, point: Array) -> bool:
        return point.tobytes() in self._repeated_points

    def mark_seen(self, point: Array) -> None:
        points = self._seen_points if self.is_unseen(point) else self._repeated_points
        points.add(point.tobytes())

    def satisfies_constraint(self, stored_params: Params) -> bool:
        if self._constraint is None:
            return True
        try:
            return_value = self._constraint(self._space.resolve_params(stored_params))
        except Exception as error:
            error.add_note(f"raised by the constraint, for the point {stored_params}")
            raise
        if inspect.iscoroutine(return_value):
            return_value.close()
            raise ConfigError("the constraint is async: expected a synchronous function")
        return bool(return_value)

    def find_first_allowed(
        self, candidates: Iterable[Array], allow_repeats: bool = False
    ) -> Params | None:
        """Return the stored params of the first of `candidates` that may be evaluated."""
        for candidate in candidates:
            if getattr(candidate, "shape", None) != (self._space.dimensions,):
                raise ConfigError(
                    f"the strategy yielded {candidate!r}: expected an iterable of arrays, "
                    f"each with {self._space.dimensions} coordinates"
                )
            stored_params = self._space.decode(candidate)
            point = self._space.encode(stored_params)
            if (self.is_unseen(point) or allow_repeats) and self.satisfies_constraint(
                stored_params
            ):
                return stored_params
        return None

    def generate_fallback_candidates(
        self, rejected_points: Iterable[Array], history: History, rng: Generator
    ) -> Iterator[Array]:
        """Yield candidates in stages of increasing cost, for when the strategy's are rejected."""
        space = self._space
        yield from sample_uniform_points(space, rng, INITIAL_SAMPLE_COUNT)
        if self._constraint:
            yield from sample_contracted_points(space, rng, INITIAL_SAMPLE_COUNT)
        # A tight constraint is most likely to be satisfied near a point that satisfies it.
        centers = [*history.points[-RECENT_POINT_COUNT:], *history.pending.values()]
        for radius in np.geomspace(*STEP_RADIUS_RANGE, INITIAL_SAMPLE_COUNT if centers else 0):
            center = centers[rng.integers(len(centers))]
            yield reflect_into_bounds(sample_gaussian_steps(space, center, radius, radius, rng))
        if self._constraint and not space.is_finite:
            # A constraint such as "at most two are nonzero" allows only faces of the space.
            for point in islice(rejected_points, INITIAL_SAMPLE_COUNT):
                if history.best is not None and rng.random() < BEST_FACE_PROBABILITY:
                    yield np.where(np.isin(history.best_point, (0, 1)), history.best_point, point)
                yield project_onto_random_face(space, point, rng)
            yield from sample_face_points(space, rng, INITIAL_SAMPLE_COUNT)
        # An enumerated point is either seen or permanently rejected, so never restart the iterator.
        if space.is_finite:
            self._point_iterator = self._point_iterator or space.iter_points()
            for _ in range(MAX_ENUMERATED_POINTS):
                # The current point is kept until it is rejected, since a proposal may be discarded.
                if self._current_point is None:
                    self._current_point = next(self._point_iterator, None)
                if self._current_point is None:
                    self._is_fully_enumerated = True
                    return
                yield self._current_point
                self._current_point = None
        yield from sample_contracted_points(space, rng, MAX_SAMPLE_COUNT)
        yield from sample_uniform_points(space, rng, MAX_SAMPLE_COUNT)
        yield from sample_face_points(space, rng, MAX_SAMPLE_COUNT)


def sample_face_points(space: Space, rng: Generator, count: int) -> Iterator[Array]:
    for point in sample_uniform_points(space, rng, count):
        yield project_onto_random_face(space, point, rng)


def project_onto_random_face(space: Space, point: Array, rng: Generator) -> Array:
    """Move a random number of the numeric coordinates of `point` onto their bounds."""
    bounds = (0.0, 1.0, rng.random(space.dimensions).round())[rng.integers(3)]
    is_on_bound = rng.random(space.dimensions) < rng.random()
    return np.where(is_on_bound & ~space.is_choice, bounds, point)


def sample_contracted_points(space: Space, rng: Generator, count: int) -> Iterator[Array]:
    """Yield uniform samples contracted toward the center or a corner, by up to 2 * dimensions.

    Uniform samples almost never satisfy a tight bound on a sum, a product or a distance.
    """
    for _ in range(count):
        point, corner = rng.random((2, space.dimensions))
        anchor = (0.0, 0.5, 1.0, corner.round())[rng.integers(4)]
        contracted_point = anchor + (point - anchor) / (2 * space.dimensions) ** rng.random()
        yield np.where(space.is_choice, point, contracted_point)
