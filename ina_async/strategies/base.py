"""The `Strategy` base class, and the sampling functions that strategies share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
from numpy.random import Generator

from ..core.parameters import Array
from ..core.space import Space
from ..core.trial import Horizon
from .history import History

#: The number of candidates that a strategy samples before the search falls back to any new point.
MAX_SAMPLE_ATTEMPTS = 30


class Strategy(ABC):
    """Generates candidate points, best first. The search takes the first new and allowed one.

    Each search uses its own deep copy. To make a resumed run match an uninterrupted one, sample
    only from `rng`, and change state only in `learn`.
    """

    #: Whether `local_points` of a noisy search offers an evaluated point only to replicate it.
    proposes_replicates = False
    #: Whether a preset or an earlier run supplies the first points, in place of `opening_points`.
    uses_prior = True

    def opening_size(self, space: Space) -> int:
        """Return the number of points in the initial design."""
        return 1

    def opening_points(self, history: History, rng: Generator) -> Iterable[Array]:
        """Return candidates for the next point of the initial design."""
        return self.global_points(history, rng)

    @abstractmethod
    def local_points(self, history: History, rng: Generator) -> Iterable[Array]:
        """Return candidates near `history.best_point`."""

    def global_points(self, history: History, rng: Generator) -> Iterable[Array]:
        """Return candidates from the whole space. Local steps use it too until a trial succeeds."""
        return sample_uniform_points(history.space, rng, MAX_SAMPLE_ATTEMPTS)

    def learn(self, history: History, horizon: Horizon, improved: bool) -> None:  # noqa: B027
        """Update the state after a result is added to `history`, live or during a replay."""


def sample_uniform_points(space: Space, rng: Generator, count: int) -> Iterable[Array]:
    return (rng.random(space.dimensions) for _ in range(count))


def reflect_into_bounds(coordinates: Array) -> Array:
    """Map `coordinates` into [0, 1] by reflection at both bounds."""
    return 1 - abs(coordinates % 2 - 1)


def sample_gaussian_steps(
    space: Space, centers: Array, std: Array | float, resample_probability: float, rng: Generator
) -> Array:
    """Return `centers` plus Gaussian noise with standard deviation `std`.

    Choices are unordered, so each is resampled uniformly with `resample_probability` instead.
    """
    points = centers + std * rng.standard_normal(centers.shape)
    if space.is_choice.any() or space.is_conditional:
        uniform_points, draws = rng.random((2, *centers.shape))
        is_resampled = space.is_choice & (draws < resample_probability)
        points = np.where(space.is_choice, centers, points)
        # A step may activate a parameter that is inactive (NaN) at its center.
        points = np.where(np.isnan(centers) | is_resampled, uniform_points, points)
    return points
