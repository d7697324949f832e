"""A strategy that adapts the radius of its local steps to their success rate."""

from collections.abc import Iterable

from numpy.random import Generator

from ..core.parameters import Array
from ..core.trial import Horizon
from .base import MAX_SAMPLE_ATTEMPTS, Strategy, reflect_into_bounds, sample_gaussian_steps
from .history import History

RADIUS_GROWTH_FACTOR = 1.5
#: Below this radius the local search has converged, and it restarts from `initial_radius`.
RESTART_RADIUS = 1e-6


class Adaptive(Strategy):
    """Local points are Gaussian steps in the unit cube, and global points are uniform."""

    initial_radius = 0.15
    max_radius = 0.3
    #: Rechenberg's one-fifth rule: the radius is stationary when one step in five improves.
    radius_shrink_factor: float = RADIUS_GROWTH_FACTOR**-0.25

    def __init__(self) -> None:
        self.radius = self.initial_radius

    def learn(self, history: History, horizon: Horizon, improved: bool) -> None:
        if horizon is Horizon.LOCAL:
            # Pending trials were sampled at nearly the same radius, so each result counts less.
            shrink_factor = self.radius_shrink_factor ** (1 / (1 + len(history.pending) / 5))
            factor = RADIUS_GROWTH_FACTOR if improved else shrink_factor
            self.radius = min(self.radius * factor, self.max_radius)
        elif improved:
            self.radius = max(self.radius, self.initial_radius / 2)
        if self.radius < RESTART_RADIUS:
            self.radius = self.initial_radius

    def local_points(self, history: History, rng: Generator) -> Iterable[Array]:
        space, radius = history.space, self.radius
        resample_probability = 1 / (space.dimensions + 1)
        for _ in range(MAX_SAMPLE_ATTEMPTS):
            yield reflect_into_bounds(
                sample_gaussian_steps(space, history.best_point, radius, resample_probability, rng)
            )
            # That point was rejected. On a grid, only a longer step reaches a different one.
            if space.is_finite:
                radius = min(max(radius * 2, 0.01), self.max_radius)
