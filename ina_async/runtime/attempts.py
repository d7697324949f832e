"""Runs attempts on a backend: assigns workers, repeats after `RetryAfter`, and aborts."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled

from ..artifacts import metric_log
from ..backends.base import Evaluate
from ..backends.evaluation import Task
from ..core.outcome import Outcome
from ..core.trial import Status, Trial
from ..errors import BackendError
from ..scheduling import retries
from ..scheduling.schedule import Proposal
from .coordinator import Coordinator
from .state import RunState


@dataclass(eq=False)
class Attempt:
    """A trial that occupies a worker."""

    proposal: Proposal
    task: Task
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    #: The Unix time at which the backend got the task; None until then, and between repeats.
    started_at: float | None = None
    start_counter: float = 0.0
    #: Whether it waits for the `StartGate`.
    is_waiting: bool = False
    retry_after_count: int = 0

    @property
    def number(self) -> int:
        return self.task.number

    def complete_outcome(self, outcome: Outcome) -> Outcome:
        """Return `outcome` with the logged metrics, and with the duration if it lacks one."""
        if self.started_at is None:  # It keeps the error that it was to be repeated after.
            outcome = replace(outcome, error=self.proposal.trial.error)
        elif outcome.seconds is None:
            seconds = time.monotonic() - self.start_counter
            outcome = replace(outcome, started_at=self.started_at, seconds=seconds)
        return self.task.merge_logged_metrics(outcome)


class AttemptRunner:
    """Calls `end_attempt` exactly once for each proposal that it starts.

    Attributes:
        attempts: The attempts that have not ended, by trial number.
        deferred_trials: The pending trials that have raised `RetryAfter`, for the caller to save.
    """

    def __init__(
        self,
        state: RunState,
        coordinator: Coordinator,
        end_attempt: Callable[[Proposal, Outcome], None],
    ) -> None:
        self.attempts: dict[int, Attempt] = {}
        self.deferred_trials: list[Trial] = []
        self.worker_count = coordinator.worker_count
        self._state = state
        self._coordinator = coordinator
        self._end_attempt = end_attempt
        self._idle_workers = deque(range(self.worker_count))
        #: Includes the worker of an aborted trial, until the objective has really stopped.
        self._busy_workers: set[int] = set()
        self._aborted_attempts: set[Attempt] = set()

    @property
    def idle_count(self) -> int:
        return max(self.worker_count - len(self._busy_workers), 0)

    def set_worker_count(self, count: int) -> None:
        self.worker_count = count
        self._idle_workers = deque(sorted(set(range(count)) - self._busy_workers))

    def start_attempt(self, proposal: Proposal, evaluate: Evaluate, task_group: TaskGroup) -> None:
        worker_index = self._idle_workers.popleft()
        self._busy_workers.add(worker_index)
        attempt = Attempt(proposal, self._coordinator.create_task(proposal, worker_index))
        self.attempts[attempt.number] = attempt
        task_group.start_soon(self._run_attempt, attempt, evaluate)

    def abort_attempt(self, attempt: Attempt) -> None:
        """End `attempt` now. Its worker becomes idle when the objective has stopped."""
        metric_log.abandon_log(attempt.task.metric_log_path)
        self._finish_attempt(attempt, Outcome(Status.ABORTED))
        self._aborted_attempts.add(attempt)
        if self._coordinator.backend.can_interrupt or not attempt.started_at:
            attempt.scope.cancel()

    def abandon_aborted_attempts(self) -> None:
        """Stop waiting for the aborted objectives that the backend cannot interrupt."""
        for attempt in self._aborted_attempts:
            attempt.scope.cancel()

    def cancel_waiting_attempts(self) -> None:
        for attempt in self.attempts.values():
            if attempt.is_waiting:
                attempt.scope.cancel()

    async def _run_attempt(self, attempt: Attempt, evaluate: Evaluate) -> None:
        state, outcome = self._state, None
        try:
            with attempt.scope:
                while outcome is None:
                    if state.gate.may_block(attempt.number):
                        attempt.is_waiting = True
                        state.requested.notify_all()
                    call = partial(self._evaluate_once, attempt, evaluate)
                    outcome = await state.gate.call_when_open(attempt.number, call)
        except Exception as error:
            state.abort_run(error)
        finally:
            if self.attempts.get(attempt.number) is attempt:
                self._finish_attempt(attempt, Outcome(Status.CANCELLED))
            elif attempt in self._aborted_attempts:  # It may have written to its log again.
                self._aborted_attempts.remove(attempt)
                metric_log.remove_log(attempt.task.metric_log_path)
            self._release_worker(attempt.task.worker)

    async def _evaluate_once(self, attempt: Attempt, evaluate: Evaluate) -> Outcome | None:
        """Return None if the attempt is to be repeated. This runs while the limiter is held."""
        await checkpoint_if_cancelled()
        if attempt.is_waiting:
            attempt.is_waiting = False
            self._state.changed.notify_all()
        attempt.started_at, attempt.start_counter = time.time(), time.monotonic()
        self._state.update_progress(replace(attempt.proposal.trial, started_at=attempt.started_at))
        outcome = await evaluate_task(evaluate, attempt.task)
        if attempt in self._aborted_attempts:
            return outcome
        if outcome.retry_after is None:
            # Now, since the limiter's exit may be cancelled, and the result must not be lost.
            self._finish_attempt(attempt, outcome)
        elif attempt.retry_after_count < retries.MAX_RETRY_AFTER_COUNT:
            self._defer_attempt(attempt, outcome, outcome.retry_after)
            return None
        else:
            error = f"RetryAfter: raised again after {attempt.retry_after_count} repeats"
            self._finish_attempt(attempt, replace(outcome, error=f"{error}\n{outcome.error}"))
        return outcome

    def _defer_attempt(self, attempt: Attempt, outcome: Outcome, seconds: float) -> None:
        coordinator, proposal = self._coordinator, attempt.proposal
        trial = coordinator.apply_outcome(proposal.trial, attempt.complete_outcome(outcome))
        trial = replace(trial.reset_to_pending(trial.attempts), error=trial.error)
        attempt.proposal = replace(proposal, trial=trial)
        attempt.task = coordinator.create_task(attempt.proposal, attempt.task.worker)
        attempt.started_at = None
        attempt.retry_after_count += 1
        self.deferred_trials.append(trial)
        self._state.update_trials([trial])
        self._state.gate.defer_trial(trial.number, seconds)
        self._state.changed.notify_all()

    def _finish_attempt(self, attempt: Attempt, outcome: Outcome) -> None:
        del self.attempts[attempt.number]
        self._state.gate.forget_trial(attempt.number)
        self._end_attempt(attempt.proposal, attempt.complete_outcome(outcome))
        self._state.changed.notify_all()

    def _release_worker(self, worker_index: int) -> None:
        self._busy_workers.remove(worker_index)
        if worker_index < self.worker_count:
            self._idle_workers.append(worker_index)
        self._state.changed.notify_all()


async def evaluate_task(evaluate: Evaluate, task: Task) -> Outcome:
    if not isinstance(outcome := await evaluate(task), Outcome):
        raise BackendError(f"the backend returned {outcome!r}: expected an Outcome")
    return outcome
