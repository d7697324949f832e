"""An incrementally updated Pareto front."""

from collections.abc import Sequence
from itertools import compress
from typing import Generic, TypeVar

import numpy as np

T = TypeVar("T")


class Front(Generic[T]):
    """The non-dominated members. Of members with equal losses, the lowest rank is kept."""

    def __init__(self, objective_count: int) -> None:
        self.members: list[T] = []
        self._ranks: list[int] = []
        #: One row per member, one column per objective.
        self.losses = np.empty((0, objective_count))

    def add(self, member: T, losses: Sequence[float], rank: int = 0) -> bool:
        """Add `member` and remove those it dominates. Return False if it adds no point."""
        if len(rows := np.flatnonzero((self.losses <= losses).all(axis=1))):
            if rank < self._ranks[rows[0]] and (self.losses[rows[0]] == losses).all():
                self.members[rows[0]], self._ranks[rows[0]] = member, rank
            return False
        is_non_dominated = np.asarray((self.losses < losses).any(axis=1))
        self.members = [*compress(self.members, is_non_dominated), member]
        self._ranks = [*compress(self._ranks, is_non_dominated), rank]
        self.losses = np.vstack([self.losses[is_non_dominated], losses])
        return True
