"""Decides whether a call may continue a stored run, and how the run changes if it does."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..artifacts.directories import (
    DirectorySegment,
    extend_directory_segments,
    get_default_root,
    has_checkpoint,
)
from ..artifacts.retention import find_retained_numbers
from ..core.result import Reason
from ..core.space import Params
from ..core.trial import Trial
from ..errors import AnotherRun, ConfigError, StoreError
from ..scheduling.retries import RetryPolicy
from ..search.problem import Problem
from ..storage.metadata import RunMetadata, generate_id
from ..storage.protocol import RecordKind
from ..storage.run_log import Entry, RunLog, load
from .choice_digests import compute_choice_digests, describe_choice_changes, find_changed_digests
from .source_digest import compute_constraint_digest, compute_digest, find_edited_sources
from .space_migration import migrate_trials

#: After one of these, a resume must continue exactly as the uninterrupted run would have.
INTERRUPTION_REASONS = (None, Reason.STOPPED, Reason.SECONDS)


@dataclass(frozen=True)
class ResumePlan:
    """The state that a call starts from. It is stored by appending `create_entries`."""

    metadata: RunMetadata
    #: By number. A trial that the plan does not change is the log's own object.
    trials: list[Trial] = field(default_factory=list)
    #: Whether the run is new, or starts over.
    is_reset: bool = True

    def create_entries(self, log: RunLog) -> list[Entry]:
        return log.create_metadata_entries(self.metadata, self.is_reset) + [
            Entry(RecordKind.REVISE if trial.status.is_finished else RecordKind.REQUEUE, trial)
            for trial, stored_trial in zip(self.trials, log.trials, strict=False)
            if trial is not stored_trial
        ]

    def find_failed_start_points(self, log: RunLog, start_points: list[Params]) -> list[Params]:
        """Return the start points that have only failed, and that this call asks to retry."""
        if not self.is_reset and log.metadata.reason in INTERRUPTION_REASONS:
            start_points = [p for p in start_points if p not in log.metadata.start_points]
        return [
            point
            for point in start_points
            if all(trial.status.is_failure for trial in self.trials if trial.params == point)
        ]


def create_metadata(
    log: RunLog, problem: Problem, trials_directory: Path | None = None, **fields: Any
) -> RunMetadata:
    """Return the metadata that a call requests, as if its run were new."""
    store_id = log.store.get_instance_id() if log.store else ""
    segment = DirectorySegment(
        0, str(trials_directory or ""), generate_id(), str(log.path), store_id
    )
    fields.setdefault("run_id", generate_id())
    if log.store and problem.constraint is not None:
        fields["constraint_digest"] = compute_constraint_digest(problem.constraint)
    return RunMetadata(
        **_learn_from_earlier_runs(log, problem),
        seed=problem.resolve_seed(),
        space=problem.space,
        goal=problem.goal,
        directory_segments=[segment],
        has_constraint=problem.constraint is not None,
        choice_digests=compute_choice_digests(problem.space, log.path) if log.store else {},
        **fields,
    )


def preload_earlier_runs(store: str | os.PathLike[str] | None, problem: Problem) -> None:
    """Read a new run's sources, so that an unusable one is rejected before its store is created."""
    if store is not None and not (path := Path(store).expanduser().resolve()).exists():
        runs = problem.warm_start.earlier_runs
        if labels := runs.list_labels(path):
            runs.distill_source(labels, (), load)


def _learn_from_earlier_runs(log: RunLog, problem: Problem) -> dict[str, Any]:
    """Keep what the store has learned, unless `start_from` has a run that is new to it."""
    runs = problem.warm_start.earlier_runs
    labels = runs.list_labels(log.path if log.store else None)
    stored_labels = [] if log.is_empty else log.metadata.earlier_run_labels
    if set(labels) <= set(stored_labels):
        labels, source = stored_labels, None if log.is_empty else log.metadata.earlier_runs
    else:
        source = runs.distill_source(labels, stored_labels, load)
    return {"earlier_runs": source, "earlier_run_labels": labels}


def plan_resume(
    log: RunLog,
    requested: RunMetadata,
    problem: Problem,
    retry_policy: RetryPolicy | None = None,
    drops_constraint: bool = False,
) -> ResumePlan:
    """Raise `AnotherRun` if the stored scores are not comparable. This modifies nothing."""
    if log.is_empty:
        return _create_reset_plan(requested, get_default_root(log.path))
    stored = log.metadata
    trials, space_changes = migrate_trials(stored.space, requested.space, log.trials)
    problem_changes = [f"in the space, {change}" for change in space_changes]
    problem_changes += _find_direction_changes(stored, requested)
    changes = problem_changes + _find_objective_changes(stored, requested)
    if not requested.version:
        changes += describe_choice_changes(stored.choice_digests, requested.choice_digests, trials)
    # Even a reset keeps the id, by which CSV logs and mirrors recognize their earlier rows.
    metadata = replace(requested, run_id=stored.run_id, seed=stored.seed)
    is_reset = _can_discard_trials(stored, requested, trials) and (
        changes or (not requested.is_ask_and_tell and _has_failed_for_good(stored, trials))
    )
    if changes and not is_reset:
        raise create_mismatch_error(
            log, changes, suggest_version=not (problem_changes or requested.is_ask_and_tell)
        )
    is_same_problem = stored.has_same_problem(requested.space, requested.goal)
    omits_constraint = stored.has_constraint and not (requested.has_constraint or drops_constraint)
    if omits_constraint:
        metadata = replace(metadata, has_constraint=True)
    # An Engine then allows every point for this call, whereas a Search may only read or tell.
    lacks_constraint = omits_constraint and requested.is_ask_and_tell
    if lacks_constraint and (is_reset or not is_same_problem):
        raise create_missing_constraint_error(log, "changing its space or goal")
    if is_reset:
        spent = {} if changes else _sum_spent_metrics(stored, trials)
        return _create_reset_plan(
            replace(metadata, spent=spent), stored.directory_segments[-1].root
        )

    _validate_new_constraint_names(log, requested)

    (segment,) = requested.directory_segments
    changed_digests = find_changed_digests(stored.choice_digests, requested.choice_digests)
    metadata = replace(
        metadata,
        version=requested.version or stored.version,
        directory_segments=extend_directory_segments(
            stored.directory_segments, segment, len(trials)
        ),
        choice_digests=stored.choice_digests | changed_digests,
        pinned_trials=stored.pinned_trials,
        resumed_trials=stored.resumed_trials,
        spent=stored.spent,
        seeding=stored.seeding if requested.seeding in (None, stored.seeding) else None,
    )
    if requested.is_ask_and_tell:  # A Search has no objective, so it keeps what is stored of one.
        metadata = replace(
            metadata, source_digests=stored.source_digests, retries=stored.retries, keep=stored.keep
        )
    else:
        trials = [_prepare_stored_trial(log, trial, retry_policy) for trial in trials]

    if lacks_constraint:
        metadata = replace(metadata, constraint_digest=stored.constraint_digest)
    elif stored.has_constraint or requested.has_constraint or not is_same_problem:
        trials = list(map(problem.update_feasibility, trials))
    has_other_rules = not is_same_problem or stored.constraint_digest != metadata.constraint_digest
    if has_other_rules or any(
        trial.feasible != stored_trial.feasible
        for trial, stored_trial in zip(trials, log.trials, strict=True)
    ):
        retained_numbers = find_retained_numbers(stored.goal, log.trials, stored.keep or 0)
        pinned_trials = sorted({*stored.pinned_trials, *retained_numbers})
        metadata = replace(metadata, pinned_trials=pinned_trials)
    return ResumePlan(metadata, trials, is_reset=False)


def create_mismatch_error(
    log: RunLog, changes: list[str], suggest_version: bool = True
) -> AnotherRun:
    version = _get_suggested_version(log.metadata)
    message = (
        f"store='{log.path}' contains another run: {'; '.join(changes)}. To learn from it, pass a "
        f"new store and start_from=[{str(log.path)!r}]"
    )
    if suggest_version:
        message += f"; or, if the scores are still comparable, pass version={version!r}"
    return AnotherRun(message, changes, version)


def create_reevaluation_error(log: RunLog, trial: Trial, error: str) -> StoreError:
    return StoreError(
        f"store='{log.path}' is unchanged: resuming evaluates trial {trial.number} again to "
        "validate the stored scores, and that failed. Fix the error, or skip the validation with "
        f"version={_get_suggested_version(log.metadata)!r}. The error was {error}"
    )


def create_missing_constraint_error(log: RunLog, operation: str) -> ConfigError:
    return ConfigError(
        f"store='{log.path}' was written with a constraint, which a store cannot contain; "
        f"{operation} requires constraint=... again, or constraint=False to drop it"
    )


def _validate_new_constraint_names(log: RunLog, requested: RunMetadata) -> None:
    """A misspelled name would make every stored trial infeasible."""
    if new_names := requested.goal.require.keys() - log.metadata.goal.require.keys():
        scored_trials = (trial for trial in log.trials if trial.score is not None)
        known_names = {name for trial in scored_trials for name in trial.values}
        if known_names and (unknown_names := new_names - known_names):
            raise ConfigError(
                f"require names {min(unknown_names)!r}, but the trials in store='{log.path}' have "
                f"only {sorted(known_names)}; correct the name, or use a new store"
            )


def _get_suggested_version(stored: RunMetadata) -> str:
    return stored.version or f"code-{compute_digest(str(sorted(stored.source_digests)))}"


def _create_reset_plan(metadata: RunMetadata, default_root: str) -> ResumePlan:
    (segment,) = metadata.directory_segments
    segment = segment._replace(root=segment.root or default_root)
    return ResumePlan(replace(metadata, directory_segments=[segment]))


def _prepare_stored_trial(log: RunLog, trial: Trial, retry_policy: RetryPolicy | None) -> Trial:
    """Return `trial` as pending if an `Engine` retries it, or else with its logged metrics."""
    if trial.number in log.metadata.consecutive_failures:
        return trial.reset_to_pending(attempts=1)
    has_more_retries = retry_policy and retry_policy.max_retries > log.metadata.retries
    if retry_policy and has_more_retries and retry_policy.should_retry_stored(trial):
        return trial.reset_to_pending(trial.attempts + 1)
    return log.merge_logged_metrics(trial)


def _can_discard_trials(
    stored: RunMetadata, requested: RunMetadata, trials: Sequence[Trial]
) -> bool:
    # The pending trials of an ask-and-tell search may be running anywhere.
    if trials and (stored.is_ask_and_tell or requested.is_ask_and_tell):
        return False
    return all(trial.score is None for trial in trials)


def _has_failed_for_good(stored: RunMetadata, trials: Sequence[Trial]) -> bool:
    """For a run without a score: whether it ended with nothing that a resume could continue."""
    requeued_trials = [trials[n].reset_to_pending(attempts=1) for n in stored.consecutive_failures]
    if any(map(has_checkpoint, [*trials, *requeued_trials])):
        return False
    has_failures = any(trial.status.is_failure for trial in trials)
    was_interrupted = stored.reason in INTERRUPTION_REASONS and not has_failures
    return stored.reason not in (None, Reason.BUDGET) and not was_interrupted


def _sum_spent_metrics(stored: RunMetadata, trials: Sequence[Trial]) -> dict[str, float]:
    totals = Counter(stored.spent)
    for trial in trials:
        totals.update(trial.reset_to_pending(attempts=1).spent)
    return dict(totals)


def _find_direction_changes(stored: RunMetadata, requested: RunMetadata) -> list[str]:
    if [*stored.goal.objectives.items()] == [*requested.goal.objectives.items()]:
        return []
    return [f"the direction was {stored.goal} and is now {requested.goal}"]


def _find_objective_changes(stored: RunMetadata, requested: RunMetadata) -> list[str]:
    if requested.version:
        if stored.version in (None, requested.version):
            return []
        return [f"the objective was {stored.version!r} and is now {requested.version!r}"]
    # Reading a new parameter requires an edit. The re-evaluation then validates its default.
    if requested.space.keys() - stored.space.keys():
        return []
    edited_sources = find_edited_sources(stored.source_digests, requested.source_digests)
    return (
        [f"the objective was edited, in {' and '.join(edited_sources)}"] if edited_sources else []
    )
