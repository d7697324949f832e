"""Converts an Optuna study to source trials for `start_from`."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

import ina_async as ina

from .translation import parse_repr

Bound = ina.AtMost | ina.AtLeast


def trials_from_study(
    study: optuna.Study,
    *,
    direction: str | Mapping[str, str] | None = None,
    require: Mapping[str, Bound] | Collection[str] | None = None,
) -> list[ina.Trial]:
    """Return the complete and pruned trials of `study`, for `start_from`.

    A trial that has an infinite value, or violates a constraint of the study, is returned as
    failed, with the reason in its `error`. User attributes and constraints become metrics.

    Args:
        study: Multiple objectives are named by its `metric_names`, or else "values_0",
            "values_1" and so on.
        direction: The new search's `direction`. An objective with the opposite direction in the
            study is negated, which preserves the ranking. A dict whose names differ from the
            study's renames the objectives by position.
        require: The new search's `require`. A trial that violates a constraint with one of these
            names keeps its values, so that the search can learn the constraint's boundary.
            Optuna stores how far a value exceeds its limit, so the metric is computed from that
            excess and the limit in `require`. A name without a limit means `AtMost(0)`.

    Raises:
        ConfigError: `direction` does not have one entry for each of the study's objectives, or
            `require` is invalid.
    """
    signs, bounds = _get_objective_signs(study, direction), _parse_require(require or {})
    trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])
    return [_convert_trial(trial, signs, bounds) for trial in trials]


def _parse_require(require: Mapping[str, Bound] | Collection[str]) -> Mapping[str, Bound]:
    bounds = require if isinstance(require, Mapping) else dict.fromkeys(require, ina.AtMost(0))
    if isinstance(require, str) or not all(isinstance(bound, Bound) for bound in bounds.values()):
        raise ina.ConfigError(
            f"require={require!r}: expected the new search's require, such as "
            "{'memory': AtMost(512)}"
        )
    return bounds


def _get_objective_signs(
    study: optuna.Study, direction: str | Mapping[str, str] | None
) -> dict[str, int]:
    """Map each objective's name, in the study's order, to -1 if it must be negated, else to 1."""
    objective_count = len(study.directions)
    default_names = [f"values_{index}" for index in range(objective_count)]
    names = study.metric_names or (default_names if objective_count > 1 else ["score"])
    if direction is None:
        return dict.fromkeys(names, 1)
    requested_directions = direction if isinstance(direction, Mapping) else {names[0]: direction}
    if len(requested_directions) != objective_count:
        raise ina.ConfigError(
            f"direction={direction!r}: the study {study.study_name!r} has the objectives {names}; "
            "pass a dict with a direction for each"
        )
    ordered_names = names if set(names) == set(requested_directions) else requested_directions
    return {
        name: 1 if ina.Direction(requested_directions[name]).name == study_direction.name else -1
        for name, study_direction in zip(ordered_names, study.directions, strict=True)
    }


def _convert_trial(
    trial: FrozenTrial, signs: dict[str, int], bounds: Mapping[str, Bound]
) -> ina.Trial:
    violations, attrs = _read_violations(trial), trial.user_attrs
    violated_names = {name for name, value in violations.items() if not value <= 0}  # Or NaN.
    metrics = {name: value for name, value in attrs.items() if not name.startswith("ina_")}
    # A mirrored trial has the constrained metrics themselves, so a search recomputes feasibility.
    is_mirrored = "ina_number" in attrs
    if is_mirrored:
        metrics |= attrs.get("ina_metrics", {})
    else:
        metrics |= _convert_violations(violations, metrics, bounds)
    if violated_names.difference(bounds) and not is_mirrored:
        outcome = ina.Outcome(
            ina.Status.FAILED, error="the trial violates a constraint of its study"
        )
    else:
        outcome = _build_outcome(trial, signs)
    first_sign = next(iter(signs.values()))
    reports = sorted((trial.intermediate_values | dict(attrs.get("ina_reports", []))).items())
    # Optuna's `duration` subtracts local times, which is wrong across a change of offset.
    start, end = (
        time.timestamp() if time else None
        for time in (trial.datetime_start, trial.datetime_complete)
    )
    outcome = replace(
        outcome,
        metrics=metrics,
        reports={step: first_sign * value for step, value in reports if math.isfinite(value)},
        started_at=start,
        seconds=end - start if start and end else None,
    )
    pending_trial = ina.Trial(
        trial.number, _restore_params(trial), ina.Horizon.INITIAL, feasible=not violated_names
    )
    return pending_trial.apply_outcome(outcome)


def _convert_violations(
    violations: dict[str, float], attrs: dict[str, Any], bounds: Mapping[str, Bound]
) -> dict[str, float]:
    """Return each constraint as a metric in its bound's unit, unless `attrs` has that metric."""
    metrics = {}
    for name, violation in violations.items():
        # A user attribute with the same name is the measured value, or a copy of the violation.
        if not isinstance(attrs.get(name), Real) or attrs[name] == violation:
            bound = bounds.get(name, ina.AtMost(0))
            metrics[name] = bound.limit + bound.direction.to_loss(violation)
    return metrics


def _build_outcome(trial: FrozenTrial, signs: dict[str, int]) -> ina.Outcome:
    if trial.state is TrialState.PRUNED or trial.values is None:
        return ina.Outcome(ina.Status.PRUNED)
    scores = {name: signs[name] * value for name, value in zip(signs, trial.values, strict=True)}
    outcomes = [ina.Outcome.of(score) for score in scores.values()]
    failures = (outcome for outcome in outcomes if outcome.error)
    return next(failures, replace(outcomes[0], scores=scores))


def _read_violations(trial: FrozenTrial) -> dict[str, float]:
    if hasattr(trial, "constraints"):
        return dict(trial.constraints)
    violations = trial.system_attrs.get("constraints") or ()  # Before Optuna 5.
    return {str(index): violation for index, violation in enumerate(violations)}


def _restore_params(trial: FrozenTrial) -> dict[str, Any]:
    """Return the trial's params, undoing the changes that `OptunaMirror` made for Optuna."""
    attrs = trial.user_attrs
    names_by_key = attrs.get("ina_renamed", {})
    params = {names_by_key.get(key, key): value for key, value in trial.params.items()}
    reprs = {name: params[name] for name in attrs.get("ina_reprs", [])} | attrs.get("ina_unfit", {})
    parsed_params = {name: parse_repr(text) for name, text in reprs.items()}
    return params | parsed_params | dict(attrs.get("ina_exact", {}))
