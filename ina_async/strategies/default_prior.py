"""Treats the parameters' `default` values as a prior on the location of the optimum."""

import numpy as np

from ..core.parameters import Array
from ..core.space import Space
from .history import History

#: At full confidence, a point of the initial design moves this fraction of the way to the defaults.
MAX_CONTRACTION = 0.7


def encode_defaults(space: Space) -> Array:
    """Return the coordinate of each axis's default, or NaN for an axis that has none."""
    return np.array(
        [axis.encode(axis.default) if axis.has_default else np.nan for axis in space.axes.values()]
    )


def compute_confidence(defaults: Array, points: Array, losses: Array) -> float:
    """Return 1 if the result that is nearest to `defaults` is the best, and less as others beat it.

    A NaN in `losses` is a failure.
    """
    if not len(losses):
        return 1.0
    losses = np.nan_to_num(losses, nan=np.inf)
    nearest_loss = losses[np.nansum((points - defaults) ** 2, axis=1).argmin()]
    return float(np.mean(losses >= nearest_loss) ** 2)


def contract_point_to_defaults(point: Array, history: History) -> Array:
    defaults = encode_defaults(history.space)
    confidence = compute_confidence(defaults, history.points, history.losses)
    return np.asarray(point + MAX_CONTRACTION * confidence * np.nan_to_num(defaults - point))
