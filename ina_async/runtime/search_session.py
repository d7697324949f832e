"""Keeps the searcher of a `Search` in step with its run log, which other processes may append to.

The searcher is updated only by replaying the log, also after this process's own writes. So a live
search and a reopened one are in the same state.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from ..core.events import Event
from ..errors import StoreError
from ..resume import policy
from ..resume.stored_rules import DroppedRules, merge_stored_problem
from ..search.problem import Problem
from ..search.searcher import Searcher
from ..storage.event_projection import identify_event
from ..storage.run_log import Entry, RunLog


class SearchSession:
    """Opening writes to the log only to create the run, or to change its space or its rules."""

    def __init__(self, problem: Problem, log: RunLog, dropped_rules: DroppedRules) -> None:
        self._requested_problem, self._dropped_rules = problem, dropped_rules
        self._lock = threading.RLock()
        self.log = log
        self.problem = problem
        #: Whether this session has stored its plan, which marks the run as ask-and-tell.
        self._has_stored_plan = False
        self._is_warmed_up = False
        self._generation: int | None = None
        # During an Engine's lease, the transaction raises the error.
        if log.is_leased() or self._has_rule_changes(self._create_plan()):
            with log.open_transaction():
                log.append_entries(self._create_plan().create_entries(log))
        self._epoch = log.metadata.epoch
        self._replay_new_steps()

    def __getstate__(self) -> dict[str, object]:
        if self.log.store:
            raise TypeError(f"a Search with a store cannot be copied; open {self.log.path} again")
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @contextmanager
    def open_view(self) -> Iterator[Searcher]:
        """Exclude other threads, and yield the up-to-date searcher for reading."""
        with self._lock:
            self.log.refresh_state()
            self._replay_new_steps()
            yield self.searcher

    @contextmanager
    def open_transaction(self) -> Iterator[Searcher]:
        """Exclude other threads and writers, and yield the up-to-date searcher."""
        with self._lock, self.log.open_transaction():
            self._replay_new_steps()
            yield self.searcher

    def warm_up_strategy(self) -> None:
        """Fit the models of a replayed history before a transaction, so that no writer waits."""
        if self.log.store and not self._is_warmed_up:
            with self.open_view() as searcher:
                if searcher.trial_count:
                    searcher.propose_trial()
                self._is_warmed_up = True

    def commit_entry(self, entry: Entry) -> list[Event]:
        """Store `entry` within a transaction. Return the events of a result."""
        is_current = self._has_stored_plan and self.log.metadata.is_ask_and_tell
        entries = [] if is_current else self._create_plan().create_entries(self.log)
        *_, record = self.log.append_entries([*entries, entry])
        self._has_stored_plan = True
        run_id = self.log.metadata.run_id
        return [identify_event(event, run_id, record) for event in self._replay_new_steps()]

    def check_constraint_is_known(self, operation: str) -> None:
        if self.log.metadata.has_constraint and self.problem.constraint is None:
            raise policy.create_missing_constraint_error(self.log, operation)

    def _create_plan(self) -> policy.ResumePlan:
        self.problem = merge_stored_problem(self.log, self._requested_problem, self._dropped_rules)
        requested = policy.create_metadata(self.log, self.problem, is_ask_and_tell=True)
        return policy.plan_resume(
            self.log, requested, self.problem, drops_constraint=self._dropped_rules.constraint
        )

    def _has_rule_changes(self, plan: policy.ResumePlan) -> bool:
        return (
            plan.is_reset
            or not self.log.metadata.has_same_problem(self.problem.space, self.problem.goal)
            or plan.metadata.earlier_run_labels != self.log.metadata.earlier_run_labels
            or plan.metadata.has_constraint != self.log.metadata.has_constraint
            or any(entry.trial for entry in plan.create_entries(self.log))
        )

    def _replay_new_steps(self) -> list[Event]:
        """Return the events of the last result, if there was a new one."""
        if self._generation != self.log.generation:
            self._reset_searcher()
            self._generation = self.log.generation
        step_count = 2 * self.searcher.trial_count - len(self.searcher.pending)
        if step_count == len(self.log.steps):
            return []
        self._generation = None  # After an exception, the next call rebuilds the searcher.
        new_steps = [*islice(reversed(self.log.steps), len(self.log.steps) - step_count)]
        events: list[Event] = []
        for _, result_events in self.searcher.replay_steps(reversed(new_steps), self.log.trials):
            events = result_events
        self._generation = self.log.generation
        return events

    def _reset_searcher(self) -> None:
        log, problem = self.log, self.problem
        if log.is_empty or log.metadata.epoch != self._epoch:
            raise StoreError(f"store='{log.path}' no longer contains this search")
        if not log.metadata.has_same_problem(problem.space, problem.goal):
            raise StoreError(
                f"store='{log.path}': another process changed the space or the goal; create a new "
                "Search"
            )
        self.searcher = Searcher(
            problem, problem.resolve_seed(log.metadata.seed), earlier_runs=log.metadata.earlier_runs
        )
        self._has_stored_plan = self._is_warmed_up = False
