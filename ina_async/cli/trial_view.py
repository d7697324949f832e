"""The details of one trial, as text or as JSON data."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import ina_async as ina
from ina_async.core.trial import RECORDED_FIELDS, to_json_value

from .goal_options import format_outcome_constraints
from .summary import is_out_of_space
from .terminal import format_for_terminal
from .values import format_argument


def serialize_trial(trial: ina.Trial) -> dict[str, Any]:
    """Return every field as JSON data, including the defaults that `Trial.to_dict` omits."""
    fields = {
        name: to_json_value(getattr(trial, name)) for name in RECORDED_FIELDS if name != "params"
    }
    directory = _get_existing_directory(trial)
    return trial.to_dict() | fields | {"folder": directory and str(directory)}


def format_trial_lines(trial: ina.Trial, result: ina.Result) -> Iterator[str]:
    yield f"trial {trial.number}: {trial.status}"
    start_time = trial.started_at and datetime.fromtimestamp(trial.started_at).astimezone()
    fields = {
        "feasible": _describe_feasibility(trial, result),
        "horizon": trial.horizon,
        "attempts": trial.attempts,
        "seed": trial.seed,
        "started": start_time and start_time.isoformat(" ", "seconds"),
        "seconds": trial.seconds,
        "folder": _get_existing_directory(trial),
    }
    for name, value in fields.items():
        if value is not None:
            yield f"{name}: {format_for_terminal(value)}"
    sections: dict[str, Mapping[Any, Any]] = {
        "params": trial.plain_params,
        "scores": trial.scores,
        "metrics": trial.metrics,
        "spent by earlier attempts": trial.spent,
        "reports by step": trial.reports,
    }
    for title, values in sections.items():
        if values:
            yield f"{title}:"
            yield from format_value_lines(values)
    if trial.error:
        yield "error:"
        for line in trial.error.splitlines():
            yield f"  {line.expandtabs()}"


def format_value_lines(values: Mapping[Any, Any]) -> list[str]:
    """Return an indented `name = value` line for each item, with floats at full precision."""
    return [f"  {name} = {format_argument(value)}" for name, value in values.items()]


def _describe_feasibility(trial: ina.Trial, result: ina.Result) -> str | None:
    if trial.feasible:
        return "yes" if result.require and trial.score is not None else None
    if is_out_of_space(trial, result.space):
        return "no, it is outside the space"
    if not result.goal.is_satisfied_by(trial):
        return f"no, it does not satisfy {format_outcome_constraints(result.goal)}"
    return "no, it violates the parameter constraint"


def _get_existing_directory(trial: ina.Trial) -> Path | None:
    # `trial.folder` would create the directory of a pending trial.
    directory = trial.directory and Path(trial.directory)
    return directory if directory and directory.is_dir() else None
