"""The algorithm as Capybasilisk published it."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from ..core.parameters import Array, Number
from ..errors import ConfigError, is_number
from .base import MAX_SAMPLE_ATTEMPTS, Strategy, reflect_into_bounds
from .history import History


class Classic(Strategy):
    """Local points are Gaussian steps in each parameter's own units.

    The standard deviation of each step is sampled uniformly from the range `deviation`.
    """

    def __init__(self, deviation: tuple[float, float] = (0.1, 1.0)) -> None:
        match deviation:
            case (low, high) if is_number(low) and is_number(high) and 0 < low <= high:
                self.deviation = (low, high)
            case _:
                raise ConfigError(
                    f"deviation={deviation!r}: expected (low, high) with 0 < low <= high"
                )

    def local_points(self, history: History, rng: Generator) -> Iterator[Array]:
        space = history.space
        best_params = space.decode(history.best_point)
        numeric_axes = {
            name: axis
            for name, axis in space.axes.items()
            if name in best_params and isinstance(axis, Number)
        }
        rows = [(axis.low, axis.high, best_params[name]) for name, axis in numeric_axes.items()]
        low, high, center = np.array(rows, dtype=float).reshape(-1, 3).T
        for _ in range(MAX_SAMPLE_ATTEMPTS):
            values = rng.normal(center, rng.uniform(*self.deviation, len(numeric_axes)))
            values = low + reflect_into_bounds((values - low) / (high - low)) * (high - low)
            changed_params = {
                name: axis.round_value(value)
                for (name, axis), value in zip(numeric_axes.items(), values.tolist(), strict=True)
            }
            point = space.encode(best_params | changed_params)
            # A changed integer may activate a parameter that is inactive at the best point.
            yield np.where(np.isnan(point), rng.random(len(point)), point)
