"""Decides which trial starts next. It uses no clock and no I/O.

A trial passes through four stages:

    prepare_trial()   *ready*: the searcher has proposed it
    start_trial()     *running*: it is assigned to a worker
    finish_trial()    *finished*: its result is buffered in the `ResultQueue`
    (on release)      *recorded*: the searcher, the pruning rule and the stopping rules have it

Until it is recorded it is *in flight*, and the queue's `window_size` limits the number of such
trials. An attempt that will be retried is passed to `finish_trial` with the status "pending". The
trial is then *in backoff*, outside the window, until `mark_retry_due` lets it start again. If
several trials fail with no success in between, that indicates an outage, and no new trial starts.
"""

import copy
import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from ..core.events import Event, Improved
from ..core.reports import PruningRule
from ..core.result import Reason
from ..core.space import Params
from ..core.trial import Horizon, Status, Trial
from ..search.searcher import ReplayStep, Searcher
from .result_order import ResultQueue
from .stopping import Limits, StoppingRules

#: For each slot of the window, at most this many trials in backoff are exempt from the window.
MAX_BACKOFF_TRIALS_PER_SLOT = 8


@dataclass(frozen=True)
class Proposal:
    """A trial, with the pruning rule and the seed that its worker needs."""

    trial: Trial
    pruning_rule: PruningRule | None
    seed: int
    #: How many results the searcher had recorded when it proposed the trial.
    known_result_count: int = 0
    #: Identifies the command that enqueued the trial's point.
    command_id: int | None = None


class Scheduler:
    def __init__(
        self,
        searcher: Searcher,
        limits: Limits,
        result_queue: ResultQueue,
        pruning_rule: PruningRule | None,
        attach_to_run: Callable[[Trial], Trial] = lambda trial: trial,
        max_retries: int = 0,
    ) -> None:
        self._attach_to_run = attach_to_run
        self._searcher = searcher
        self._trial_limit = limits.trials or math.inf
        self._result_queue = result_queue
        self._pruning_rule = pruning_rule
        self._stopping_rules = StoppingRules(limits, searcher.ranking, max_retries)
        self._ready: deque[Proposal] = deque()
        self._running: dict[int, Proposal] = {}
        self._in_backoff: dict[int, Proposal] = {}
        self._due_retries: deque[Proposal] = deque()
        #: The unfinished trials whose attempt has failed since the latest successful attempt.
        self._failing_numbers: set[int] = set()
        self._has_budget = bool(limits.budget)
        #: (command id, stored params) for each point that is to start before any proposal.
        self._enqueued_points: deque[tuple[int, Params]] = deque()
        self._restored_count = 0
        self._started_count = 0
        self._finished_count = 0
        self._is_out_of_points = False
        #: In an ordered run, budget is reserved for the trials below this number.
        self._reserved_count = 0
        self._reserve_budget()

    def add_budget_usage(self, totals: Mapping[str, float]) -> None:
        """Count metric `totals` that belong to no stored trial against the budget."""
        self._stopping_rules.budget_tracker.add_usage(totals)
        self._reserved_count = self._result_queue.released_count
        self._reserve_budget()
        self._stopping_rules.update_stop_reason()

    def restore_trials(
        self, stored_trials: Iterable[Trial], steps: Collection[ReplayStep]
    ) -> list[Trial]:
        """Replay a stored run. Return its trials resolved; infeasible pending ones are replaced."""
        searcher, queue = self._searcher, self._result_queue
        trials = list(map(searcher.resolve_trial, stored_trials))
        unfinished_proposals = []
        for trial, events in searcher.replay_steps(queue.plan_replay(steps, trials), trials):
            if trial.status.is_finished:
                queue.released_count += 1
                self._apply_rules(trial, events)
            else:  # It gets the pruning rule as that was when the trial was proposed.
                unfinished_proposals.append(self._create_proposal(trial))
        for number, is_result in steps:
            if is_result and number in searcher.pending and trials[number].status.is_finished:
                queue.add_result(trials[number])
        self._restored_count = len(trials)
        self._started_count = self._finished_count = len(trials) - len(unfinished_proposals)
        for proposal in unfinished_proposals:
            trial = proposal.trial
            if not queue.is_ordered:
                self._stopping_rules.budget_tracker.update_trial(trial, is_final=False)
            if allowed_trial := trial if trial.feasible else searcher.propose_replacement(trial):
                trials[trial.number] = allowed_trial
                pending_trial = allowed_trial.reset_to_pending(allowed_trial.attempts)
                pending_trial = replace(pending_trial, seed=proposal.seed)
                self._ready.append(replace(proposal, trial=pending_trial))
        # The stored run continued past the results recorded so far, so check only the last state.
        self._stopping_rules.update_stop_reason()
        self._record_releasable_results()
        return trials

    @property
    def can_prepare_trial(self) -> bool:
        queue = self._result_queue
        # With a budget, a new trial could spend what a waiting one needs in order to finish.
        backoff_count = 0 if queue.is_ordered or self._has_budget else len(self._in_backoff)
        exempt_count = min(backoff_count, MAX_BACKOFF_TRIALS_PER_SLOT * queue.window_size)
        max_in_flight = 1 if self._searcher.needs_all_results else queue.window_size + exempt_count
        return (
            self._in_flight_count < max_in_flight
            and self._searcher.trial_count < self._trial_limit
            and not self._stopping_rules.stop_reason
            and (not self._is_out_of_points or (bool(self._enqueued_points) and not self._ready))
            and not self._is_in_outage
            and self._can_afford_trial
        )

    def prepare_trial(self) -> None:
        """Propose a trial and queue it, so that it is ready when a worker becomes idle."""
        self._stopping_rules.budget_tracker.validate_metric_names()
        if self._enqueued_points and not self._ready:
            self._ready.append(self._propose_enqueued_point(self._searcher.trial_count))
        elif trial := self._searcher.propose_trial():
            trial = self._attach_to_run(trial)
            self._ready.append(self._create_proposal(self._searcher.register_trial(trial)))
        else:
            self._is_out_of_points = True

    @property
    def can_start_trial(self) -> bool:
        if self._due_retries and self.allows_retries:
            return True
        if self._result_queue.is_ordered:
            # It starts every proposed trial with reserved budget, even after a stopping rule has
            # triggered. Otherwise the set of started trials would depend on timing.
            number = self._ready[0].trial.number if self._ready else self._searcher.trial_count
            is_allowed = not self._has_budget or number < self._reserved_count
        else:
            is_allowed = not self._stopping_rules.stop_reason
        return (
            is_allowed
            and self._started_count < self._trial_limit
            and not self._is_in_outage
            and (bool(self._ready) or self.can_prepare_trial)
        )

    @property
    def ready_count(self) -> int:
        """The number of trials that need no new proposal in order to start."""
        due_count = len(self._due_retries) if self.allows_retries else 0
        return due_count + len(self._ready)

    def start_trial(self) -> Proposal | None:
        """Mark the next trial as running and return it, or return None if none can start now."""
        if self._due_retries and self.allows_retries:
            return self._mark_running(self._due_retries.popleft())
        if self.can_start_trial and not self._ready:
            self.prepare_trial()
        if not self.can_start_trial:
            return None
        self._started_count += 1
        proposal = self._ready.popleft()
        # Trials start in the order of their numbers, so an enqueued point takes the next number.
        is_prepared = proposal.trial.number >= self._restored_count and not proposal.command_id
        if self._enqueued_points and is_prepared:
            proposal = replace(
                self._propose_enqueued_point(proposal.trial.number),
                known_result_count=proposal.known_result_count,
            )
        return self._mark_running(proposal)

    def enqueue_point(self, command_id: int, stored_params: Params) -> None:
        """Make `stored_params` the point of the next new trial. Thread-safe."""
        self._enqueued_points.append((command_id, stored_params))

    def set_worker_count(self, count: int) -> None:
        self._result_queue.set_worker_count(count)

    def withdraw_trial(self, number: int) -> Trial | None:
        """Remove and return the trial if it waits for a retry or a rerun. Then finish it."""
        if proposal := self._in_backoff.pop(number, None):
            return proposal.trial
        for queue in (self._due_retries, self._ready):
            for index, proposal in enumerate(queue):
                if proposal.trial.number == number:
                    del queue[index]
                    self._started_count += queue is self._ready
                    return proposal.trial
        return None

    def record_repeat(self, trial: Trial) -> None:
        """Count the budget that the pending `trial` has used before another attempt."""
        if not self._result_queue.is_ordered:
            self._stopping_rules.budget_tracker.update_trial(trial, is_final=False)
            self._stopping_rules.update_stop_reason()

    def get_result_lag(self, proposal: Proposal) -> int:
        """Return `Record.result_lag`. An ordered run is replayed by number, and needs none."""
        queue = self._result_queue
        return 0 if queue.is_ordered else queue.released_count - proposal.known_result_count

    @property
    def allows_retries(self) -> bool:
        """Retries continue after any stopping rule except the budget, and always if ordered."""
        is_budget_exhausted = self._stopping_rules.stop_reason is Reason.BUDGET
        return self._result_queue.is_ordered or not is_budget_exhausted

    def mark_retry_due(self, number: int) -> None:
        self._due_retries.append(self._in_backoff.pop(number))

    def finish_trial(self, trial: Trial) -> None:
        """Handle the end of an attempt: `trial` is pending for a retry, finished, or cancelled."""
        proposal = self._running.pop(trial.number, None)
        if proposal and trial.status is Status.PENDING:
            self._in_backoff[trial.number] = replace(proposal, trial=trial)
            if not self._result_queue.is_ordered:
                self._failing_numbers.add(trial.number)
            self.record_repeat(trial)
        elif trial.status.is_finished:
            self._failing_numbers.discard(trial.number)
            if not trial.status.is_failure:
                self._failing_numbers.clear()
            self._finished_count += 1
            self._result_queue.add_result(trial)
            self._record_releasable_results()

    def cancel_retries(self) -> list[Trial]:
        """Remove and return the trials that wait for a retry. A resume runs them again."""
        proposals = [*self._in_backoff.values(), *self._due_retries]
        self._in_backoff, self._due_retries = {}, deque()
        return [proposal.trial for proposal in proposals]

    def flush_results(self, ended_trials: Iterable[Trial]) -> None:
        """At the end of a run, record all buffered results, and then finish `ended_trials`."""
        self._result_queue.disable_ordering()
        self._record_releasable_results()
        for trial in ended_trials:
            self.finish_trial(trial)

    @property
    def stop_reason(self) -> Reason | None:
        """Why the run ends, or None while it continues."""
        if self._stopping_rules.stop_reason:
            return self._stopping_rules.stop_reason
        if self._finished_count >= self._trial_limit:
            return Reason.TRIALS
        is_drained = not self._ready and self._started_count == self._finished_count
        if self._is_out_of_points and is_drained and not self._enqueued_points:
            return Reason.EXHAUSTED if self._searcher.is_exhausted else Reason.NO_ALLOWED_POINT
        return None

    @property
    def consecutive_failures(self) -> list[int]:
        return self._stopping_rules.consecutive_failures

    def list_possible_consecutive_failures(self) -> list[int]:
        """Return the numbers of the finished trials that may yet be in `consecutive_failures`."""
        return [*self._stopping_rules.failure_streak, *self._result_queue.buffered_numbers]

    @property
    def _can_afford_trial(self) -> bool:
        """Reserve the budget that the trials in flight need to finish. The last may exceed it."""
        if self._result_queue.is_ordered or not self._in_flight_count:
            return True
        return self._stopping_rules.budget_tracker.can_afford_trials(self._in_flight_count + 1)

    def _reserve_budget(self) -> None:
        """Raise `_reserved_count`. It depends only on the recorded results, and not on timing."""
        queue, tracker = self._result_queue, self._stopping_rules.budget_tracker
        if not (queue.is_ordered and self._has_budget) or tracker.is_exhausted:
            return
        max_count = queue.window_size if tracker.has_cost_estimate else queue.worker_count
        count = max(self._reserved_count - queue.released_count, 1)
        while count < max_count and tracker.can_afford_trials(count + 1):
            count += 1
        self._reserved_count = queue.released_count + count

    @property
    def _is_in_outage(self) -> bool:
        """A single failing trial may have a bad point. The next trial tells the two apart."""
        return len(self._failing_numbers) > 1

    @property
    def _in_flight_count(self) -> int:
        return self._searcher.trial_count - self._result_queue.released_count

    def _mark_running(self, proposal: Proposal) -> Proposal:
        self._running[proposal.trial.number] = proposal
        return proposal

    def _create_proposal(self, trial: Trial) -> Proposal:
        seed = self._searcher.compute_trial_seed(trial.number)
        pruning_rule, result_count = (
            copy.deepcopy(self._pruning_rule),
            self._result_queue.released_count,
        )
        return Proposal(replace(trial, seed=seed), pruning_rule, seed, result_count)

    def _propose_enqueued_point(self, number: int) -> Proposal:
        command_id, stored_params = self._enqueued_points.popleft()
        searcher = self._searcher
        register = (
            searcher.substitute_trial if number in searcher.pending else searcher.register_trial
        )
        trial = register(self._attach_to_run(Trial(number, stored_params, Horizon.INITIAL)))
        return replace(self._create_proposal(trial), command_id=command_id)

    def _record_releasable_results(self) -> None:
        while self._result_queue.can_release_result:
            # Fill the window first, so that each proposal depends on a fixed set of results.
            while self._result_queue.is_ordered and self.can_prepare_trial:
                self.prepare_trial()
            self._record_next_result()
            self._stopping_rules.update_stop_reason()

    def _record_next_result(self) -> None:
        trial = self._result_queue.release_result()
        self._apply_rules(trial, self._searcher.record_result(trial))

    def _apply_rules(self, trial: Trial, events: list[Event]) -> None:
        if self._pruning_rule is not None and trial.feasible:
            self._pruning_rule.learn(trial, self._searcher.goal.primary_direction)
        is_improvement = any(isinstance(event, Improved) for event in events)
        self._stopping_rules.record_result(trial, is_improvement)
        self._reserve_budget()
