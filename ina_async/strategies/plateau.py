"""Covers the space evenly while results keep tying with the best.

A surrogate of equal scores is most uncertain at the bounds, and expects a tie wherever only an
irrelevant parameter changes, so it would search little else.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from ..core.parameters import Array
from .history import History

#: Losses tie if their relative difference is below this.
TIE_TOLERANCE = 1e-9
#: A discrete score, such as an accuracy, ties this many times without being flat.
CHANCE_TIE_COUNT = 8
#: More candidates spread the points more evenly (Mitchell's best-candidate sampling).
CANDIDATE_COUNT = 16
#: Bounds the cost of a proposal in a long run.
MAX_COMPARED_RESULTS = 200


class PlateauDetector:
    """Counts the results that tie with the best."""

    def __init__(self) -> None:
        self._tie_count = 0
        self._plateau_loss = math.inf

    def record_result(self, history: History) -> None:
        loss = history.losses[-1]
        if math.isclose(loss, self._plateau_loss, rel_tol=TIE_TOLERANCE):
            self._tie_count += 1
        elif loss < self._plateau_loss:
            self._plateau_loss, self._tie_count = loss, 1

    def has_only_ties(self, history: History) -> bool:
        """Return whether neither the results nor a prior favor any region."""
        return history.has_simple_goal and not history.prior and self._tie_count == len(history)

    def should_explore(self, history: History, rng: Generator) -> bool:
        """Return whether a step leaves the plateau: the more results tie, the more often."""
        is_flat = history.has_simple_goal and self._tie_count > CHANCE_TIE_COUNT
        return self.has_only_ties(history) or (
            is_flat and rng.random() > CHANCE_TIE_COUNT / self._tie_count
        )


def sample_unexplored_points(history: History, rng: Generator) -> Iterator[Array]:
    """Yield uniform points, the farthest from the evaluated and the pending ones first."""
    candidates = history.space.snap_points(rng.random((CANDIDATE_COUNT, history.space.dimensions)))
    tried_points = np.vstack([history.points[-MAX_COMPARED_RESULTS:], *history.pending.values()])
    distances = []
    for candidate in candidates:
        offsets = abs(tried_points - candidate)
        # The distance wraps around, or the farthest candidates would be those near a bound.
        distances.append(np.nansum(np.minimum(offsets, 1 - offsets) ** 2, axis=1).min())
    return iter(candidates[np.argsort(distances)[::-1]])
