"""Random search and grid search, to compare other strategies with. They ignore all results."""

import math
from collections.abc import Iterable, Iterator

from numpy.random import Generator

from ..core.parameters import Array
from ..core.space import Space
from ..errors import SpaceError
from .base import Strategy
from .history import History


class RandomSearch(Strategy):
    """Every point is uniform in the space."""

    uses_prior = False

    def local_points(self, history: History, rng: Generator) -> Iterable[Array]:
        return self.global_points(history, rng)


class GridSearch(RandomSearch):
    """Every point of a finite space, once, with the last parameter changing fastest."""

    def __init__(self) -> None:
        self._points: Iterator[Array] | None = None
        self._last_point: Array | None = None

    def __getstate__(self) -> dict[str, None]:
        """A copy enumerates the space from the start, and the search skips evaluated points."""
        return dict.fromkeys(vars(self))

    def opening_size(self, space: Space) -> int:
        if names := [name for name, axis in space.axes.items() if math.isinf(axis.size)]:
            raise SpaceError(
                f"strategy='grid' requires a finite space, but {names} have no step; add step="
            )
        return 1

    def global_points(self, history: History, rng: Generator) -> Iterator[Array]:
        # The last candidate is offered again, since its proposal may have been discarded.
        if self._last_point is not None:
            yield self._last_point
        self._points = self._points or history.space.iter_points()
        for point in self._points:
            self._last_point = point
            yield point
