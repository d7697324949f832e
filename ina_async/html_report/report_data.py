"""Converts a `Result` to the JSON data that the report's scripts render.

Everything that needs the run's semantics, such as the best trial or feasibility, is computed here.
"""

import functools
import math
import os
from collections import Counter, defaultdict
from dataclasses import asdict
from typing import Any

import ina_async as ina
from ina_async.core.outcome import normalize_error_message
from ina_async.core.parameters import Number

JsonObject = dict[str, Any]
#: Objective name -> parameter name -> importance.
Importances = dict[str, dict[str, float]]

#: A value is flagged as near a bound if it is within this fraction of the parameter's range.
NEAR_BOUND_FRACTION = 0.02
#: JavaScript rounds larger integers.
MAX_EXACT_INTEGER = 2**53
REASON_DESCRIPTIONS = {
    "trials": "it reached its limit of trials",
    "seconds": "it reached its time limit",
    "target": "it reached its target",
    "patience": "it stopped improving",
    "budget": "its budget was spent",
    "exhausted": "it tried every point",
    "no_allowed_point": "it found no more points that the constraint allows",
    "failures": "too many trials failed in a row",
    "stopped": "it was stopped",
}
STOP_CAUSE_DESCRIPTIONS = {
    "requested": "it was asked to stop",
    "cancelled": "it was cancelled",
    "error": "it failed",
}


def compute_importances(result: ina.Result) -> Importances:
    """Return the importances for each objective. This is slow, so callers may cache it."""
    return {name: result.importances(name) for name in result.goal.objectives}


def build_summary(
    result: ina.Result, importances: Importances, unfinished_label: str = "Not finished"
) -> JsonObject:
    """Return the run-level data. Its "state" is `unfinished_label` if `result.reason` is None."""
    best, reason = result.best, result.reason
    space_dict = result.space.to_dict()
    description = STOP_CAUSE_DESCRIPTIONS.get(result.stop_cause or "")
    finished_label = reason and f"Finished: {description or REASON_DESCRIPTIONS[reason]}"
    return {
        "run_id": result.run_id,
        "state": finished_label or unfinished_label,
        "error": result.error,
        "status_counts": Counter(map(_get_status_label, result.trials)).most_common(),
        "objectives": [
            {
                "name": name,
                "sign": direction.to_loss(1),
                "importances": [*importances[name].items()],
            }
            for name, direction in result.goal.objectives.items()
        ],
        "outcome_constraints": [
            f"{name} {'≤' if isinstance(constraint, ina.AtMost) else '≥'} {constraint.limit:.15g}"
            for name, constraint in result.require.items()
        ],
        "is_noisy": result.noisy,
        "estimate": result.estimate and asdict(result.estimate),
        "best_number": best and best.number,
        "front_numbers": [trial.number for trial in result.front],
        "parameters": [
            _describe_parameter(name, parameter, space_dict[name].get("when", {}))
            | {"nearby_bound": best and _find_nearby_bound(parameter, best.plain_params.get(name))}
            for name, parameter in result.space.items()
        ],
        "failure_groups": _group_failures(result),
    }


def build_rows(result: ina.Result) -> list[JsonObject]:
    """Return a row per trial, without empty fields. Params are Python literals, to stay exact."""
    # Reduce choice objects to their labels, as in a store: they have no literal, and may be secret.
    space = ina.Space.from_dict(result.space.to_dict())
    names, is_dir = list(space), functools.cache(os.path.isdir)

    def build_row(trial: ina.Trial) -> JsonObject:
        stored_params, directory = trial.plain_params, trial.directory
        is_flat = not space.is_nested and stored_params.keys() <= set(names)
        has_directory = directory and is_dir(os.path.dirname(directory)) and is_dir(directory)
        fields = {
            "number": trial.number,
            "status": _get_status_label(trial),
            "horizon": trial.horizon,
            "scores": trial.scores and [trial.scores[name] for name in result.goal.objectives],
            "param_literals": [
                repr(stored_params[name]) if name in stored_params else None for name in names
            ],
            # For flat params, the scripts build the dict literal from the list above.
            "dict_literal": None if is_flat else repr(space.resolve_params(stored_params)),
            "metrics": [(name, _encode_metric(value)) for name, value in trial.metrics.items()],
            "reports": [report for report in trial.reports.items() if math.isfinite(report[1])],
            "started_at": trial.started_at,
            "seconds": trial.seconds,
            "error": trial.error,
            "attempts": trial.attempts if trial.attempts > 1 else None,
            "directory": directory if has_directory else None,
            "is_replicate": bool(trial.confirmation) or None,
        }
        return {name: value for name, value in fields.items() if value or value == 0}

    return [build_row(trial) for trial in result.trials]


def _get_status_label(trial: ina.Trial) -> str:
    return "infeasible" if trial.score is not None and not trial.feasible else trial.status.value


def _encode_metric(value: Any) -> float | str:
    """Return `value` as a number if JavaScript can represent it exactly, otherwise as a string."""
    is_exact_integer = type(value) is int and abs(value) <= MAX_EXACT_INTEGER
    is_finite_float = type(value) is float and math.isfinite(value)
    return value if is_exact_integer or is_finite_float else str(value)


def _describe_parameter(name: str, parameter: Any, when: JsonObject) -> JsonObject:
    conditions = [f"{parent} is {' or '.join(map(str, values))}" for parent, values in when.items()]
    fields = {
        "name": name,
        "is_variable": parameter.size > 1,
        "condition": " and ".join(conditions),
    }
    if isinstance(parameter, Number):
        return fields | {
            "low": parameter.low,
            "high": parameter.high,
            "is_log": parameter.log,
            "is_integer": isinstance(parameter, ina.Int),
        }
    # Labels are quoted only if they would otherwise be ambiguous, such as "1" and 1.
    are_distinct = len(set(map(str, parameter.labels))) == parameter.size
    format_label = str if are_distinct else repr
    return fields | {"choices": [(repr(label), format_label(label)) for label in parameter.labels]}


def _find_nearby_bound(parameter: Any, value: Any) -> str | None:
    """Return "low" or "high" if `value` is within NEAR_BOUND_FRACTION of that bound."""
    # A parameter with two values is always at a bound, so it is never flagged.
    if isinstance(parameter, Number) and parameter.size > 2 and parameter.contains_value(value):
        for bound_name, coordinate in (("low", 0), ("high", 1)):
            encoded_bound = parameter.encode(parameter.decode(coordinate))
            if abs(parameter.encode(value) - encoded_bound) <= NEAR_BOUND_FRACTION:
                return bound_name
    return None


def _group_failures(result: ina.Result) -> list[list[int]]:
    """Return the numbers of the failed trials, grouped by cause, with the largest group first."""
    numbers_by_cause = defaultdict(list)
    for trial in result.failures:
        numbers_by_cause[trial.status, normalize_error_message(trial.error)].append(trial.number)
    return sorted(numbers_by_cause.values(), key=len, reverse=True)
