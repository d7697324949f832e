"""The results and the pending points of a search, as a strategy sees them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from ..core.front import Front
from ..core.goal import Goal
from ..core.parameters import Array
from ..core.space import Space

if TYPE_CHECKING:
    from .gp.transfer_prior import TransferPrior

#: The columns of the table. The outcomes come next, and then the point.
LOSS, SECONDS, COST, FIRST_OUTCOME = range(4)


class History:
    """The results so far, in the order in which they were recorded, as arrays with a row each.

    A strategy that uses only `losses` and `best_point` works with every goal: it sees the first
    objective, an infeasible result as a failure, and a random Pareto-optimal point as the best.
    """

    def __init__(
        self, space: Space, seed: int, goal: Goal, prior: "TransferPrior | None" = None
    ) -> None:
        self.space = space
        self.seed = seed
        self.goal = goal
        #: What presets and earlier runs predict, if the search has any.
        self.prior = prior
        #: The points of the pending trials, by trial number.
        self.pending: dict[int, Array] = {}
        #: The row with the lowest loss, or None until a trial succeeds.
        self.best: int | None = None
        #: The rows of the feasible results that no other dominates.
        self.front = Front[int](len(goal.objectives))
        #: Whether there is one noise-free objective and no outcome constraint.
        self.has_simple_goal = not (goal.is_multi_objective or goal.require or goal.noisy)
        self._least_violating_row: int | None = None
        self._min_violation = math.inf
        self._point_column = FIRST_OUTCOME + len(goal.objectives) + len(goal.require)
        self._table = np.empty((64, self._point_column + space.dimensions))
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @property
    def points(self) -> Array:
        return self._table[: self._count, self._point_column :]

    @property
    def outcomes(self) -> Array:
        """A loss for each objective, then a violation for each constraint. NaN where unknown."""
        return self._table[: self._count, FIRST_OUTCOME : self._point_column]

    @property
    def losses(self) -> Array:
        """Lower is better. NaN for a failed or infeasible trial; an estimate for a pruned one."""
        return self._table[: self._count, LOSS]

    @property
    def seconds(self) -> Array:
        """The duration of each trial. NaN where unknown."""
        return self._table[: self._count, SECONDS]

    @property
    def costs(self) -> Array:
        """What each trial spent of the budget. NaN where unknown, or if cost is to be ignored."""
        return self._table[: self._count, COST]

    @property
    def best_loss(self) -> float:
        return math.inf if self.best is None else float(self._table[self.best, LOSS])

    @property
    def best_point(self) -> Array:
        """The center of the neighborhood. It exists whenever local points are requested."""
        assert self.best is not None
        return self._table[self.best, self._point_column :]

    def add_result(
        self,
        point: Array,
        losses: Sequence[float],
        violations: Sequence[float] = (),
        seconds: float | None = None,
        cost: float | None = None,
    ) -> bool:
        """Append a row, and return whether it joins the front."""
        row = self._count
        if row == len(self._table):
            self._table = np.concatenate([self._table, np.empty_like(self._table)])
        violation = max((value for value in violations if value > 0), default=0)
        loss = math.nan if violation else losses[0]
        # NumPy stores None as NaN.
        self._table[row, : self._point_column] = loss, seconds, cost, *losses, *violations
        self._table[row, self._point_column :] = point
        self._count += 1
        if 0 < violation < self._min_violation:
            self._least_violating_row, self._min_violation = row, violation
        if math.isnan(loss) or any(map(math.isnan, violations)):
            return False
        if loss < self.best_loss:
            self.best = row
        # With one objective, the comparison above spares nearly every result the front's check.
        return (self.best == row or len(losses) > 1) and self.front.add(row, losses)

    @contextmanager
    def select_center(self, rng: Generator) -> Iterator[None]:
        """Temporarily set `best` to a random front member, or else to the least violating row."""
        best, members = self.best, self.front.members
        self.best = members[rng.integers(len(members))] if members else self._least_violating_row
        try:
            yield
        finally:
            self.best = best
