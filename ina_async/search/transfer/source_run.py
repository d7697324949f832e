"""Reads an earlier run for transfer learning."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.goal import Goal
from ...core.parameters import NO_VALUE, Array, Choice, Float, Number, Parameter
from ...core.result import Result
from ...core.space import Params, Space, convert_lists_to_tuples
from ...core.trial import Direction, Status, Trial
from ...errors import SpaceError, emit_warning, is_number


@dataclass(frozen=True)
class SourceRun:
    #: Covers every value of each parameter that varies, including those that the new space lacks.
    space: Space
    rows: list[Params]
    #: A column for each objective. Infinite for a pruned or an infeasible trial.
    losses: Array


def read_result(result: Result, label: str, space: Space, goal: Goal) -> SourceRun | None:
    """Return what a search of `space` for `goal` can learn from `result`; None without scores."""
    objectives = result.goal.objectives
    shared_names = [name for name in goal.objectives if name in objectives]
    directions = {name: objectives[name] for name in shared_names or list(objectives)[:1]}
    return _read_run(result.trials, directions, label, space, goal, {**result.space, **space.axes})


def read_trials(trials: Sequence[Trial], label: str, space: Space, goal: Goal) -> SourceRun | None:
    """As `read_result`. Trials do not record a direction, so they are read in that of `goal`."""
    first = next((trial for trial in trials if trial.score is not None), trials[0])
    directions = {name: value for name, value in goal.objectives.items() if name in first.values}
    directions = directions or dict.fromkeys(list(first.scores)[:1], goal.primary_direction)
    return _read_run(trials, directions, label, space, goal, space.axes)


def _read_run(
    trials: Sequence[Trial],
    directions: dict[str, Direction],
    label: str,
    space: Space,
    goal: Goal,
    hints: dict[str, Parameter],
) -> SourceRun | None:
    # Failed trials are ignored, since their cause may have been fixed.
    trials = [trial for trial in trials if trial.status in (Status.OK, Status.PRUNED)]
    if not any(trial.status is Status.OK for trial in trials):
        return None
    rows = [
        {name: convert_lists_to_tuples(value) for name, value in trial.plain_params.items()}
        for trial in trials
    ]
    names = list(dict.fromkeys(name for row in rows for name in row))
    _check_shared_names(rows, names, label, space)
    source_space = Space(
        {
            name: _infer_parameter([row[name] for row in rows if name in row], hints.get(name))
            for name in names
        }
    )
    losses = np.array([_compute_losses(trial, directions) for trial in trials], dtype=float)
    # Feasibility is judged again, by the new run's outcome constraints.
    is_infeasible = np.array([_violates_constraint(trial, goal) for trial in trials])
    if not is_infeasible[np.isfinite(losses[:, 0])].all():
        losses[is_infeasible] = math.inf
    return SourceRun(source_space, rows, losses)


def _check_shared_names(rows: list[Params], names: list[str], label: str, space: Space) -> None:
    unknown_names = [name for name in names if name not in space]
    missing_names = [name for name in space.axes if name not in names]
    if len(missing_names) == space.dimensions:
        raise SpaceError(
            f"{label} in start_from shares no parameter with the space: it has {names}, and the "
            f"space has {list(space.axes)}"
        )
    shared_values = [(name, row[name]) for row in rows for name in space.axes.keys() & row.keys()]
    if all(space[name].find_nearest_value(value) is NO_VALUE for name, value in shared_values):
        name, value = shared_values[0]
        raise SpaceError(
            f"{label} in start_from has no value that is comparable with the space: for example, "
            f"{name!r} is {value!r}, and the space has {space[name]}"
        )
    if unknown_names and missing_names:  # Probably a renamed or misspelled parameter.
        emit_warning(
            f"{label} in start_from has {unknown_names}, which are not in the space, and no "
            f"{missing_names}; nothing is learned about these parameters"
        )


def _infer_parameter(values: list[Any], hint: Parameter | None) -> Parameter:
    """Return a parameter that has `values`, and that extends to the range of `hint`."""
    labels = hint.labels if isinstance(hint, Choice) else ()
    if not all(map(is_number, values)) or set(values) <= set(labels):
        return Choice({repr(value): value for value in (*labels, *values)}.values())
    if not isinstance(hint, Number):
        values = [*values, *filter(is_number, labels)]
        return Float(min(values), max(values))
    low, high = min(hint.low, *values), max(hint.high, *values)
    return Float(low, high, log=hint.log and low > 0)


def _compute_losses(trial: Trial, directions: dict[str, Direction]) -> list[float]:
    values = trial.values if trial.status is Status.OK else {}
    return [
        direction.to_loss(values[name]) if is_number(values.get(name)) else math.inf
        for name, direction in directions.items()
    ]


def _violates_constraint(trial: Trial, goal: Goal) -> bool:
    """A metric that `trial` lacks is no violation."""
    return any(violation > 0 for violation in goal.compute_violations(trial))
