"""The validated arguments that `Search` and `Engine` share."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import registry
from ..core.goal import Goal
from ..core.parameters import PresetEntry
from ..core.source import Source
from ..core.space import Params, Space
from ..core.trial import Trial
from ..errors import ConfigError, require_count
from ..presets import load_preset_source
from ..strategies.base import Strategy
from .candidate_filter import CandidateFilter, Constraint
from .transfer.preset_binding import bind_presets
from .warm_start import StartFrom, WarmStart

if TYPE_CHECKING:
    from ..strategies.gp.transfer_prior import TransferPrior

#: The cost model treats 0.001 units as negligible, so an entire `budget` is scaled to this cost.
BUDGET_COST_UNITS = 1000


class Problem:
    """The space, goal and strategy of a search. It has no run state, so runs can share it."""

    def __init__(
        self,
        space: Mapping[str, Any],
        goal: Goal,
        strategy: str | Strategy,
        seed: int | None,
        constraint: Constraint | None,
        start_from: StartFrom,
        weigh_time: bool,
        budget: Mapping[str, float] | None = None,
    ) -> None:
        space = space if isinstance(space, Space) else Space(space)
        self.warm_start = WarmStart(start_from, space, goal, constraint)
        self.space: Space = self.warm_start.space
        self.goal = goal
        #: A prototype, which each `Searcher` copies.
        self.strategy: Strategy = registry.create_plugin("strategies", strategy)
        if not isinstance(self.strategy, Strategy):
            raise ConfigError(f"strategy={strategy!r}: expected a name or a Strategy instance")
        self.strategy.opening_size(self.space)  # Raises if the strategy cannot search this space.
        self.seed = None if seed is None else require_count("seed", seed, minimum=0)
        self.constraint = constraint
        self._filter = CandidateFilter(self.space, constraint)
        #: Whether to prefer cheap trials. Cost is the usage of `budget`, or else the duration.
        self.weighs_cost = weigh_time or bool(budget)
        self._budget = budget

    def replace_goal(self, goal: Goal) -> "Problem":
        """Return a copy for `goal`, which must have the same objectives."""
        problem = copy.copy(self)
        problem.goal, problem.warm_start = goal, self.warm_start.replace_goal(goal)
        return problem

    def add_preset_entries(self, entries: Mapping[str, PresetEntry]) -> "Problem":
        """Return a copy in which the parameters named in `entries` have those presets' priors."""
        problem = copy.copy(self)
        problem.space = self.space.with_preset_entries(entries)
        return problem

    def resolve_seed(self, stored_seed: int | None = None) -> int:
        """Return the `seed` argument if there is one, else `stored_seed`, else a random seed."""
        if self.seed is not None:
            return self.seed
        return generate_seed() if stored_seed is None else stored_seed

    def create_prior(self, earlier_runs: Source | None) -> "TransferPrior | None":
        """Return the prior of the space's presets and of `earlier_runs`, if there is any."""
        bindings = [(load_preset_source(name), names) for name, names in bind_presets(self.space)]
        if earlier_runs and earlier_runs.space.axes.keys().isdisjoint(self.space.axes):
            earlier_runs = None
        if not ((bindings or earlier_runs) and self.strategy.uses_prior):
            return None
        from ..strategies.gp.transfer_prior import BoundSource, TransferPrior

        sources = [BoundSource(*binding) for binding in bindings]
        if earlier_runs:
            names = {name: name for name in earlier_runs.space if name in self.space}
            sources.append(BoundSource(earlier_runs, names, has_winners=True))
        return TransferPrior(self.space, sources)

    def is_allowed_point(self, stored_params: Params) -> bool:
        is_in_space = self.space.try_encode(stored_params) is not None
        return is_in_space and self._filter.satisfies_constraint(stored_params)

    def update_feasibility(self, trial: Trial) -> Trial:
        """Return `trial` with `feasible` set by the space, the constraint and the goal."""
        feasible = self.goal.is_satisfied_by(trial) and self.is_allowed_point(trial.params)
        return trial if feasible == trial.feasible else replace(trial, feasible=feasible)

    def compute_trial_cost(self, trial: Trial) -> float | None:
        """Return the duration of `trial`, or with a budget, its usage in cost units."""
        if not self._budget:
            return trial.seconds
        budget_fraction = max(trial.total(name) / limit for name, limit in self._budget.items())
        return BUDGET_COST_UNITS * budget_fraction if budget_fraction > 0 else None


def generate_seed() -> int:
    """Return a random seed that a float, and therefore JSON, represents exactly."""
    return int(np.random.default_rng().integers(2**53))
