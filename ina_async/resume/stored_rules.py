"""A resume keeps the stored `require`, `noisy` and `constraint`, unless the call drops them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ..core.goal import DirectionArgument, Goal, OutcomeConstraint
from ..search.candidate_filter import Constraint
from ..search.problem import Problem
from ..storage.run_log import RunLog

RequireArgument = Mapping[str, OutcomeConstraint | None] | None
ConstraintArgument = Constraint | Literal[False] | None


@dataclass(frozen=True)
class DroppedRules:
    """What a call drops with `require={name: None}`, `noisy=False` and `constraint=False`."""

    require_names: frozenset[str] = frozenset()
    noisy: bool = False
    constraint: bool = False


def parse_rules(
    direction: DirectionArgument = "minimize",
    require: RequireArgument = None,
    noisy: bool | None = None,
    constraint: ConstraintArgument = None,
) -> tuple[Goal, Constraint | None, DroppedRules]:
    """Split the arguments of `Engine` or `Search` into the requested and the dropped rules."""
    entries = require.items() if isinstance(require, Mapping) else ()
    limits: Any = {n: limit for n, limit in entries if limit is not None} if entries else require
    goal = Goal(direction, limits, False if noisy is None else noisy)
    dropped_rules = DroppedRules(
        require_names=frozenset(name for name, limit in entries if limit is None),
        noisy=noisy is not None and not noisy,
        constraint=constraint is False,
    )
    return goal, None if constraint is False else constraint, dropped_rules


def merge_stored_problem(log: RunLog, problem: Problem, dropped_rules: DroppedRules) -> Problem:
    """Return `problem` with the rules and the presets that it keeps from the store."""
    return _merge_stored_presets(log, _merge_stored_goal(log, problem, dropped_rules))


def _merge_stored_presets(log: RunLog, problem: Problem) -> Problem:
    """Keep the prior of a preset that an earlier call passed in `start_from`."""
    if log.is_empty or any(parameter.preset_entry for parameter in problem.space.values()):
        return problem
    entries = {
        name: parameter.preset_entry
        for name, parameter in log.metadata.space.items()
        if parameter.preset_entry and name in problem.space
    }
    return problem.add_preset_entries(entries) if entries else problem


def _merge_stored_goal(log: RunLog, problem: Problem, dropped_rules: DroppedRules) -> Problem:
    """Return `problem` with the stored `require` and `noisy` that it neither changes nor drops."""
    requested = problem.goal
    if log.is_empty or requested.objectives != (stored := log.metadata.goal).objectives:
        return problem
    dropped_names = dropped_rules.require_names | _find_misspelled_names(log)
    require = {name: limit for name, limit in stored.require.items() if name not in dropped_names}
    noisy = requested.noisy or (stored.noisy and not dropped_rules.noisy)
    goal = Goal(requested.direction, require | requested.require, noisy)
    return problem if goal.to_dict() == requested.to_dict() else problem.replace_goal(goal)


def _find_misspelled_names(log: RunLog) -> set[str]:
    """Return the names in `require` that the objective never returned, so that all trials failed.

    Keeping one would also fail every trial of the call that corrects it.
    """
    goal = log.metadata.goal
    if log.metadata.is_ask_and_tell or any(trial.score is not None for trial in log.trials):
        return set()
    results = [
        trial.values for trial in log.trials if trial.values.keys() >= goal.objectives.keys()
    ]
    return set(goal.require).difference(*results) if results else set()
