"""The blocking half of a run: keeps the scheduler and the run log consistent, on one thread."""

import json
import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from .. import registry
from ..artifacts import metric_log
from ..artifacts.directories import TrialDirectories
from ..artifacts.retention import RetentionPolicy
from ..backends.evaluation import Task
from ..backends.process.backend import count_usable_cores
from ..core.events import Event
from ..core.outcome import Outcome, describe_error
from ..core.result import Reason, StopCause
from ..core.trial import Status, Trial, add_totals
from ..errors import emit_warning
from ..observers.mirror.redaction import redact_text
from ..resume import policy
from ..resume.choice_digests import add_modified_digests
from ..resume.source_digest import compute_source_digests
from ..resume.stored_rules import merge_stored_problem
from ..resume.validation import ResumeValidation
from ..scheduling.pruning import create_pruning_rule
from ..scheduling.result_order import ResultQueue
from ..scheduling.schedule import Proposal, Scheduler
from ..search.searcher import Searcher
from ..storage.protocol import RecordKind
from ..storage.run_log import Entry, open_log
from .enqueued_points import iter_enqueued_points, parse_enqueued_params
from .recorder import RunRecorder
from .settings import Settings

#: The timeout of a re-evaluation is at least this multiple of the stored trial's duration, since
#: `trial_timeout` may have been lowered.
REEVALUATION_TIMEOUT_FACTOR = 3
#: After this long, a run lets the others on its event loop propose.
PREPARATION_SECONDS = 0.01
#: The kind of record for a trial whose attempt has ended without a result.
UNFINISHED_KINDS = {Status.PENDING: RecordKind.REQUEUE, Status.CANCELLED: RecordKind.CANCEL}


class Coordinator:
    """The constructor reads and replays the store. Nothing is written before `begin_run`."""

    def __init__(self, settings: Settings, run_id: str, exit_stack: ExitStack) -> None:
        self.backend = settings.create_backend()
        self.observers = [
            registry.create_plugin("observers", observer) for observer in settings.observers
        ]
        self.worker_count = (
            count_usable_cores() if settings.workers == -1 else int(settings.workers)
        )
        policy.preload_earlier_runs(settings.store, settings.problem)
        self._log = log = open_log(settings.store, create=True)
        if log.store:
            exit_stack.enter_context(log.store.acquire_lease())
        log.refresh_state()
        self.store_path = log.path if log.store else None
        self.recorder = RunRecorder(log)
        exit_stack.callback(self.recorder.close)
        problem = merge_stored_problem(log, settings.problem, settings.dropped_rules)
        if problem is not settings.problem:
            settings = replace(settings, problem=problem)
        #: The call's settings, with the rules that it keeps from the store.
        self.settings = settings
        self._resume_plan = plan = self._create_resume_plan(run_id)
        self.run_id = plan.metadata.run_id
        self.directories = TrialDirectories(plan.metadata.directory_segments, log.path)
        self._retention = RetentionPolicy(
            self.directories, settings.problem.goal, settings.keep, plan.metadata.pinned_trials
        )
        #: The trials that were in the store when this call started.
        self.restored_trials = self._restore_scheduler(plan.trials)
        self._replaced_trials = {
            trial.number: self.restored_trials[trial.number]
            for trial in plan.trials
            if not trial.feasible and self.restored_trials[trial.number].feasible
        }
        if self._replaced_trials:  # Start from the state that a later replay will produce.
            self.restored_trials = self._restore_scheduler(self.restored_trials)
        #: The directory of the latest re-evaluation.
        self._reevaluation_directory = ""
        #: The number of the best trial, and the directory of its first successful re-evaluation.
        self._best_reevaluation: tuple[int, str] | None = None
        self._validation = ResumeValidation(
            settings.problem,
            () if settings.version else self.restored_trials,
            plan.metadata,
            settings.retry_policy,
            self._searcher.compute_trial_seed,
            first_unused_number=max(settings.limits.trials or 0, len(self.restored_trials)),
        )

    def _restore_scheduler(self, trials: Sequence[Trial]) -> list[Trial]:
        settings, plan = self.settings, self._resume_plan
        seed = settings.problem.resolve_seed(plan.metadata.seed)
        self._searcher = searcher = Searcher(
            settings.problem, seed, settings.limits.trials, plan.metadata.earlier_runs
        )
        searcher.allow_reevaluation(plan.find_failed_start_points(self._log, searcher.start_points))
        self.scheduler = Scheduler(
            searcher,
            settings.limits,
            ResultQueue(self.worker_count, is_ordered=settings.reproducible),
            create_pruning_rule(settings.prune),
            self._attach_to_run,
            settings.retry_policy.max_retries,
        )
        self.scheduler.add_budget_usage(plan.metadata.spent)
        return self.scheduler.restore_trials(trials, () if plan.is_reset else self._log.steps)

    def _attach_to_run(self, trial: Trial) -> Trial:
        return replace(trial, directory=self.directories.get_path(trial.number), run_id=self.run_id)

    def _create_resume_plan(self, run_id: str) -> policy.ResumePlan:
        settings, problem = self.settings, self.settings.problem
        requested = policy.create_metadata(
            self._log,
            problem,
            settings.trials_directory,
            run_id=run_id,
            retries=settings.retry_policy.max_retries,
            keep=settings.keep,
            version=settings.version,
            seeding=f"{type(self.backend).__name__}, seed={problem.seed}",
        )
        if settings.store:
            digests = compute_source_digests(settings.objective, problem.space, settings.setup)
            requested = replace(requested, source_digests=digests)
        return policy.plan_resume(
            self._log, requested, problem, settings.retry_policy, settings.dropped_rules.constraint
        )

    @property
    def needs_reevaluation(self) -> bool:
        validator = self._validation.validator
        if not validator or validator.is_done:
            return False
        return self.scheduler.stop_reason is not Reason.BUDGET or validator.may_exceed_budget

    def create_reevaluation_task(self) -> Task:
        validator, timeout = self._validation.validator, self.settings.trial_timeout
        assert validator
        number, seed = validator.choose_number_and_seed()
        directory = os.path.join(self.directories.get_scratch_path(), str(number))
        self._reevaluation_directory = directory
        trial = replace(validator.trial, number=number, directory=directory, reports={})
        timeout = timeout and max(timeout, REEVALUATION_TIMEOUT_FACTOR * (trial.seconds or 0))
        return replace(self.create_task(Proposal(trial, None, seed), 0), timeout=timeout)

    def record_reevaluation(self, outcome: Outcome) -> float:
        """Return the seconds to wait before the next re-evaluation."""
        self.scheduler.add_budget_usage(add_totals(outcome.spent, outcome.metrics))
        validation = self._validation
        assert validation.validator
        if outcome.status is Status.OK and not self._best_reevaluation:
            self._best_reevaluation = (
                validation.validator.trial.number,
                self._reevaluation_directory,
            )
        delay = validation.add_outcome(outcome)
        if self._best_reevaluation and validation.has_passed and not self.needs_reevaluation:
            # Under changed rules, the best may be a trial whose directory `keep` has deleted.
            self.directories.restore_directory(*self._best_reevaluation)
        return delay

    def begin_run(self) -> None:
        """Store the resume plan, or raise a `StoreError` if resume validation has failed."""
        plan, validator = self._resume_plan, self._validation.validator
        if validator and not validator.is_done:  # The budget is exhausted.
            validator.finish_early()
        if validator and validator.mismatch:
            raise policy.create_mismatch_error(self._log, [validator.mismatch])
        if validator and validator.error:
            raise policy.create_reevaluation_error(self._log, validator.trial, validator.error)
        if plan.metadata.has_constraint and self.settings.problem.constraint is None:
            emit_warning(
                f"store='{self._log.path}' was written with a constraint, which this call omits, "
                "so every point is allowed; pass constraint=... again, or constraint=False"
            )
        spent = Counter(plan.metadata.spent)
        spent.update(self._validation.spent)
        unfinished_numbers = [trial.number for trial in plan.trials if not trial.status.is_finished]
        metadata = replace(
            plan.metadata,
            spent=dict(spent),
            start_points=self._searcher.start_points,
            resumed_trials=sorted({*plan.metadata.resumed_trials, *unfinished_numbers}),
        )
        trials = [self._replaced_trials.get(trial.number, trial) for trial in plan.trials]
        for number in self._replaced_trials:
            self.directories.delete_directory(number)  # Its files are for other params.
        entries = replace(plan, metadata=metadata, trials=trials).create_entries(self._log)
        settings = self.settings
        options = {
            "trials": settings.limits.trials and int(settings.limits.trials),
            "seconds": settings.seconds and float(settings.seconds),
            "reproducible": bool(settings.reproducible),
        }
        self.recorder.record_start(entries, options)
        if not settings.reproducible:  # Otherwise the points stay in the store, for another call.
            for revision, stored_params in iter_enqueued_points(settings.problem, self._log):
                self.scheduler.enqueue_point(revision, stored_params)
        for number in unfinished_numbers:
            metric_log.remove_log(self._get_metric_log_path(number))
        self._retention.delete_expired_directories(self.restored_trials)
        self._delete_failed_directories()

    @property
    def stored_abort_numbers(self) -> set[int]:
        """The trials that a command has aborted. A kill may have prevented its effect."""
        return self._log.abort_numbers

    def enqueue_point(self, params: Mapping[str, Any]) -> bool:
        """Validate, store and enqueue `params`. Return False if the run has ended. Thread-safe."""
        seed = [self._searcher.seed, self._log.revision]
        stored_params = parse_enqueued_params(self.settings.problem, params, seed)
        if revision := self.recorder.record_command(RecordKind.ENQUEUE, stored_params):
            self.scheduler.enqueue_point(revision, stored_params)
        return revision is not None

    def copy_finished_trials(self) -> tuple[Trial, ...]:
        finished_trials = (trial for trial in self.restored_trials if trial.status.is_finished)
        return tuple(map(self.settings.problem.space.copy_trial, finished_trials))

    def create_task(self, proposal: Proposal, worker_index: int) -> Task:
        """Thread-safe, since it changes no state."""
        trial, problem = proposal.trial, self.settings.problem
        return Task(
            trial.number,
            # Resolved again for each task, since an objective may mutate nested dicts.
            problem.space.resolve_params(trial.plain_params),
            worker_index,
            self.settings.trial_timeout,
            problem.goal.primary_direction,
            proposal.pruning_rule,
            proposal.seed,
            trial.attempts,
            directory=trial.directory,
            metric_log_path=self._get_metric_log_path(trial.number),
            earlier_reports=trial.reports,
            redactor=problem.space.create_redactor(trial.plain_params),
        )

    def _get_metric_log_path(self, number: int) -> str:
        return metric_log.get_log_path(self.store_path, self._resume_plan.metadata.epoch, number)

    def apply_outcome(self, trial: Trial, outcome: Outcome) -> Trial:
        """Return a copy of `trial` with `outcome`. Thread-safe, since it changes no state."""
        return self._searcher.apply_outcome(trial, outcome)

    def run_step(
        self,
        deferred_trials: list[Trial],
        ended_trials: list[Trial],
        due_retry_numbers: list[int],
        start_limit: int,
    ) -> tuple[list[Event], list[Proposal]]:
        """Save and record `ended_trials`, queue due retries, and start up to `start_limit` trials.

        `deferred_trials` have raised `RetryAfter`, and keep their workers.

        Returns the resulting events, and the proposals for the caller to evaluate.
        """
        # Save first, so that an exception from a strategy or a constraint cannot lose a result.
        self._save_trials([*deferred_trials, *ended_trials])
        for trial in deferred_trials:
            self.scheduler.record_repeat(trial)
        for trial in ended_trials:
            self.scheduler.finish_trial(trial)
        self._delete_failed_directories()
        for number in due_retry_numbers:
            self.scheduler.mark_retry_due(number)
        proposals = [
            proposal for _ in range(start_limit) if (proposal := self.scheduler.start_trial())
        ]
        self._append_entries(list(map(self._create_proposal_entry, proposals)))
        return self.recorder.pop_events(), proposals

    def prepare_trials(self, max_count: int) -> None:
        """Propose a trial, and up to `max_count` in all if they are quick."""
        deadline = time.monotonic() + PREPARATION_SECONDS
        for _ in range(max(max_count, 1)):
            self.scheduler.prepare_trial()
            if time.monotonic() > deadline or not self.scheduler.can_prepare_trial:
                break

    def _create_proposal_entry(self, proposal: Proposal) -> Entry:
        value = None if proposal.command_id is None else str(proposal.command_id)
        result_lag = self.scheduler.get_result_lag(proposal)
        return Entry(RecordKind.PROPOSE, proposal.trial, result_lag, value=value)

    def save_final_trials(self, deferred_trials: list[Trial], ended_trials: list[Trial]) -> None:
        self._save_trials([*deferred_trials, *ended_trials])
        self.scheduler.flush_results(ended_trials)
        self._delete_failed_directories()

    def describe_error(self, error: BaseException) -> str:
        """Return a description without credentials, since it is stored."""
        space = self.settings.problem.space
        redactor = space.create_redactor(space.decode(np.full(space.dimensions, 0.5)))
        return redact_text(redactor.redact_value(describe_error(error)), secrets=())

    def end_run(self, reason: Reason, stop_cause: StopCause | None, error: str | None) -> None:
        metadata = replace(self._log.metadata, reason=reason, stop_cause=stop_cause, error=error)
        if metadata.choice_digests:
            digests = add_modified_digests(
                metadata.choice_digests, self.settings.problem.space, self._log.path
            )
            metadata = replace(metadata, choice_digests=digests)
        ending = json.dumps({"reason": reason, "stop_cause": stop_cause, "error": error})
        entries = self._log.create_metadata_entries(metadata)
        self._append_entries([*entries, Entry(RecordKind.FINISH, value=ending)])
        self.recorder.close()

    def _save_trials(self, ended_trials: list[Trial]) -> None:
        self._append_entries(
            [Entry(UNFINISHED_KINDS.get(t.status, RecordKind.RESULT), t) for t in ended_trials]
        )
        self._retention.delete_expired_directories(ended_trials)

    def _delete_failed_directories(self) -> None:
        """Call this after the scheduler has received every saved result."""
        numbers = self.scheduler.list_possible_consecutive_failures()
        self._retention.delete_failed_directories(numbers)

    def _append_entries(self, entries: list[Entry]) -> None:
        """Append `entries`, and the failures that reached `max_failures` as soon as they have."""
        failures = self.scheduler.consecutive_failures
        if failures and failures != self._log.metadata.consecutive_failures:
            metadata = replace(self._log.metadata, consecutive_failures=failures)
            entries = [*self._log.create_metadata_entries(metadata), *entries]
        self.recorder.record_entries(entries)
