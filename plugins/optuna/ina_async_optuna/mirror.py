"""An observer that copies a run into Optuna storage."""

import copy
import itertools
import math
from collections.abc import Container, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, check_distribution_compatibility
from optuna.trial import FrozenTrial, TrialState

import ina_async as ina

from .database import MAX_STEP, is_connection_error, is_lock_timeout, open_storage, to_storable_key
from .replacement import finish_replacement, replace_trials
from .translation import to_optuna_param

TRIAL_STATES = {"ok": TrialState.COMPLETE, "pruned": TrialState.PRUNED}
#: The trial fields that are always written, as the user attributes `ina_FIELD`.
REQUIRED_FIELDS = ("number", "horizon", "status", "started_at", "error")
#: These are written only if they differ from their defaults.
OPTIONAL_FIELDS = ("feasible", "confirmation", "attempts", "spent")
#: Reserved even where absent, so that a metric never takes one of these names.
OPTIONAL_ATTR_NAMES = [
    f"ina_{name}" for name in (*OPTIONAL_FIELDS, "renamed", "unfit", "reports", "metrics")
]
#: The Optuna constraint that a trial violates if it is outside the space or parameter constraint.
IN_SPACE_CONSTRAINT = "ina_fits"
#: The system attribute behind `Study.metric_names`, whose setter issues an ExperimentalWarning.
METRIC_NAMES_KEY = "study:metric_names"


class OptunaMirror(ina.Mirror):
    """An observer that writes each finished trial to an Optuna study.

    Args:
        storage: A database URL, or an Optuna storage object.
        study_name: The default is "ina-RUN_ID". A study that contains another run is rejected.
        patience: After the run ends, the timeout in seconds for retrying an unavailable database.
    """

    def __init__(
        self,
        storage: str | optuna.storages.BaseStorage = "sqlite:///optuna.db",
        study_name: str | None = None,
        *,
        patience: float = ina.Mirror.DEFAULT_STALL_TIMEOUT,
    ) -> None:
        super().__init__(patience=patience)
        self._storage_or_url = storage
        self._study_name = study_name
        self._started: ina.Started | None = None

    def connect(self, started: ina.Started) -> None:
        """Find or create the study, and read which trials it contains."""
        if started is not self._started:  # After an outage, the study is already open.
            self._started = None
            self._space, self._goal = started.space, started.goal
            storage = open_storage(self._storage_or_url)
            self._study = self._open_study(storage, started)
            if revised_trials := self._revise_feasibility(started.trials):
                replace_trials(storage, self._study, revised_trials)
                self._study = self._open_study(storage, started)
            self._started = started
        self._distributions: dict[str, BaseDistribution] = {}
        self._existing_attempts = set()
        for optuna_trial in self._study.get_trials(deepcopy=False):
            self._distributions |= optuna_trial.distributions
            self._existing_attempts.add(_get_attempt_key(optuna_trial))

    def holds(self, trial: ina.Trial) -> bool:
        """Return whether the study contains this attempt of `trial`."""
        return (trial.number, trial.started_at) in self._existing_attempts

    def write(self, trial: ina.Trial) -> None:
        """Add the trial to the study."""
        params, distributions = {}, {}
        names_by_key: dict[str, str] = {}
        for name, value in trial.plain_params.items():
            if name in self._space and self._space[name].contains_value(value):
                optuna_value, distribution = to_optuna_param(self._space[name], value)
                key = self._assign_param_key(name, distribution, names_by_key)
                params[key], distributions[key] = optuna_value, distribution
                names_by_key[key] = name
        optuna_trial = optuna.trial.create_trial(
            state=TRIAL_STATES.get(trial.status, TrialState.FAIL),
            values=[trial.scores[name] for name in self._goal.objectives] if trial.scores else None,
            params=params,
            distributions=distributions,
            user_attrs=_build_user_attrs(trial, params, names_by_key),
            intermediate_values={
                step: value for step, value in trial.reports.items() if step <= MAX_STEP
            },
            **_build_constraint_kwargs(self._compute_violations(trial)),
        )
        # Optuna's times are local, so adding a duration would be wrong across a change of offset.
        start_time = trial.started_at or 0
        optuna_trial.datetime_start = datetime.fromtimestamp(start_time)
        optuna_trial.datetime_complete = datetime.fromtimestamp(start_time + (trial.seconds or 0))
        self._study.add_trial(optuna_trial)

    def is_outage(self, error: BaseException) -> bool:
        """Return whether the database is locked, or was opened and is now unreachable."""
        is_unreachable = is_connection_error(error) or super().is_outage(error)
        return is_lock_timeout(error) or (is_unreachable and self._started is not None)

    def _assign_param_key(
        self, name: str, distribution: BaseDistribution, used_keys: Container[str]
    ) -> str:
        """Return `name`, or `name (N)` if Optuna would reject it or its new choices or scale."""
        for version in itertools.count(1):
            key = name if version == 1 else to_storable_key(name, suffix=f" ({version})")
            is_available = key not in used_keys and (key == name or key not in self._space)
            with suppress(ValueError):
                if is_available and key == to_storable_key(key):
                    existing = self._distributions.setdefault(key, distribution)
                    check_distribution_compatibility(existing, distribution)
                    break
        return key

    def _compute_violations(self, trial: ina.Trial) -> dict[str, float]:
        """Return the violation of each constraint. In Optuna too, above 0 means infeasible."""
        pairs = zip(self._goal.require, self._goal.compute_violations(trial), strict=True)
        violations = {name: violation for name, violation in pairs if not math.isnan(violation)}
        is_out_of_space = not trial.feasible and all(value <= 0 for value in violations.values())
        return violations | ({IN_SPACE_CONSTRAINT: 1.0} if is_out_of_space else {})

    def _revise_feasibility(self, trials: Iterable[ina.Trial]) -> list[FrozenTrial]:
        """Return the study's trials under the current rules, or [] if none of them changes."""
        trials_by_attempt = {(trial.number, trial.started_at): trial for trial in trials}
        optuna_trials, has_changes = list(self._study.get_trials(deepcopy=False)), False
        for index, existing in enumerate(optuna_trials):
            if trial := trials_by_attempt.get(_get_attempt_key(existing)):
                is_feasible, violations = trial.feasible, self._compute_violations(trial)
            elif existing.state is TrialState.COMPLETE and "ina_number" in existing.user_attrs:
                # It is from another copy of the store, so it must not be this run's best.
                is_feasible, violations = False, {IN_SPACE_CONSTRAINT: 1.0}
            else:
                continue
            optuna_trials[index] = revised = _replace_feasibility(existing, is_feasible, violations)
            has_changes |= _get_feasibility_attrs(revised) != _get_feasibility_attrs(existing)
        return optuna_trials if has_changes else []

    def _open_study(
        self, storage: optuna.storages.BaseStorage, started: ina.Started
    ) -> optuna.Study:
        name, objectives = self._study_name or f"ina-{started.run_id}", started.goal.objectives
        finish_replacement(storage, name)
        study = optuna.create_study(
            storage=storage,
            study_name=name,
            directions=[direction.value for direction in objectives.values()],
            load_if_exists=True,
        )
        has_trials = bool(study.get_trials(deepcopy=False))
        study_run_id = study.user_attrs.get("ina_run_id", None if has_trials else started.run_id)
        study_directions = [direction.name for direction in study.directions]
        run_directions = [direction.name for direction in objectives.values()]
        if study_run_id != started.run_id or study_directions != run_directions:
            raise ina.ConfigError(
                f"study_name={name!r}: the study contains another run; pass a different name"
            )
        study.set_user_attr("ina_run_id", started.run_id)
        if list(objectives) != ["score"]:
            study_id = storage.get_study_id_from_name(name)
            storage.set_study_system_attr(study_id, METRIC_NAMES_KEY, list(objectives))
        return study


def _get_attempt_key(optuna_trial: FrozenTrial) -> tuple[Any, Any]:
    return optuna_trial.user_attrs.get("ina_number"), optuna_trial.user_attrs.get("ina_started_at")


def _get_feasibility_attrs(optuna_trial: FrozenTrial) -> tuple[Any, ...]:
    return optuna_trial.user_attrs.get("ina_feasible"), optuna_trial.system_attrs


def _replace_feasibility(
    optuna_trial: FrozenTrial, is_feasible: bool, violations: dict[str, float]
) -> FrozenTrial:
    revised = copy.copy(optuna_trial)
    # Optuna keeps constraints in system attributes, whose keys depend on its version.
    template = optuna.trial.create_trial(
        state=TrialState.FAIL, **_build_constraint_kwargs(violations)
    )
    revised.system_attrs = template.system_attrs | {
        key: value
        for key, value in optuna_trial.system_attrs.items()
        if key.partition(":")[0] != "constraints"
    }
    revised.user_attrs = optuna_trial.user_attrs | {"ina_feasible": False}
    if is_feasible:
        del revised.user_attrs["ina_feasible"]
    return revised


def _build_constraint_kwargs(constraints: dict[str, float]) -> dict[str, Any]:
    if hasattr(FrozenTrial, "constraints"):
        return {"constraints": constraints}
    return {"system_attrs": {"constraints": list(constraints.values())}}  # Before Optuna 5.


def _build_user_attrs(
    trial: ina.Trial, optuna_params: dict[str, Any], names_by_key: dict[str, str]
) -> dict[str, Any]:
    """Return the trial's fields, its metrics, and what `reader` needs to restore its exact params.

    `names_by_key` maps each key of `optuna_params` to the parameter's name in the space.
    """
    trial_dict, stored_params = trial.to_dict(), trial.plain_params
    attrs = {f"ina_{field}": trial_dict[field] for field in REQUIRED_FIELDS}
    mirrored = {names_by_key[key]: value for key, value in optuna_params.items()}
    inexact = {
        name: stored_params[name] for name in mirrored if mirrored[name] != stored_params[name]
    }
    attrs["ina_reprs"] = repr_names = [name for name in inexact if isinstance(mirrored[name], str)]
    attrs["ina_exact"] = {name: value for name, value in inexact.items() if name not in repr_names}
    attrs |= {f"ina_{field}": trial_dict[field] for field in OPTIONAL_FIELDS if field in trial_dict}
    if renamed := {key: name for key, name in names_by_key.items() if key != name}:
        attrs["ina_renamed"] = renamed
    if out_of_space_names := [name for name in stored_params if name not in mirrored]:
        attrs["ina_unfit"] = {name: repr(stored_params[name]) for name in out_of_space_names}
    if late_reports := [report for report in trial.reports.items() if report[0] > MAX_STEP]:
        attrs["ina_reports"] = late_reports
    for name, value in trial_dict["metrics"].items():
        key = name
        while key in attrs or key in OPTIONAL_ATTR_NAMES:
            key = f"metric_{key}"
        if key == to_storable_key(key):
            attrs[key] = value
        else:
            attrs.setdefault("ina_metrics", {})[name] = value
    return attrs
