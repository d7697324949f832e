"""The async half of a run: decides when trials start, and publishes the events."""

import heapq
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint

from ..backends.base import Evaluate, Resizable
from ..concurrency import Notifier, SingleThreadExecutor, open_task_group
from ..core.events import Finished, Started
from ..core.outcome import Outcome
from ..core.result import Reason
from ..core.trial import Status, Trial
from ..errors import SearchWarning
from ..scheduling.outage import OutageBackoff
from ..scheduling.retries import compute_backoff
from ..scheduling.schedule import Proposal
from .attempts import AttemptRunner
from .coordinator import Coordinator
from .diagnostics import PruningMonitor, check_result
from .live_progress import ProgressPublisher
from .reevaluation import reevaluate_trials
from .state import RunState
from .thread_slot import ThreadSlot

#: Backpressure: no trial starts while an observer's backlog exceeds this many events per worker.
MAX_BACKLOG_PER_WORKER = 6
#: The maximum number of trials that one step starts, so that the first of hundreds of workers does
#: not wait for all of their proposals.
MAX_START_BATCH_SIZE = 8
#: At most this many trials wait for the limiter. The others are proposed later, from more results.
MAX_LIMITER_QUEUE_LENGTH = 1
#: The caller of `start` or `serve` gets its `Run` within this many iterations of the event loop.
#: So its first control calls apply to the first trial.
HANDOVER_CHECKPOINT_COUNT = 8


class Dispatcher:
    """Runs the coordinator's blocking methods on `executor`, the thread that created it."""

    def __init__(
        self,
        state: RunState,
        coordinator: Coordinator,
        executor: SingleThreadExecutor,
        start_time: float,
    ) -> None:
        self._state = state
        self._settings = state.settings
        self._coordinator = coordinator
        self._executor = executor
        self._deadline = start_time + (state.settings.seconds or math.inf)
        self._step_slot = ThreadSlot("steps", Notifier())
        self._runner = AttemptRunner(state, coordinator, self._end_attempt)
        self._pruning_monitor = PruningMonitor(state.settings.prune)
        self._outage_backoff = OutageBackoff(coordinator.restored_trials)
        #: The trials whose attempt has ended since the last step.
        self._ended_trials: list[Trial] = []
        #: (end of backoff, trial number) for each trial that waits for a retry.
        self._retry_heap: list[tuple[float, int]] = []

    async def run(self) -> None:
        state, coordinator = self._state, self._coordinator
        if coordinator.needs_reevaluation:
            with state.open_interrupt_scope():
                start_time = anyio.current_time()
                await reevaluate_trials(coordinator, self._executor, state.gate)
                self._deadline += anyio.current_time() - start_time
            if state.is_interrupted:
                return
        await self._executor.run(coordinator.begin_run)
        finished_trials = await self._executor.run(coordinator.copy_finished_trials)
        if self._settings.seconds:
            state.bus.set_run_deadline(self._deadline, self._settings.seconds)
        async with open_task_group() as task_group:
            await task_group.start(state.bus.deliver_events, coordinator.observers)
            self._publish_started_event(finished_trials)
            with self._abort_on_error(), state.open_interrupt_scope():
                await self._run_trials()
            await self._finish_run()

    def _publish_started_event(self, finished_trials: tuple[Trial, ...]) -> None:
        state, coordinator = self._state, self._coordinator
        state.run_id = coordinator.run_id
        state.update_trials(coordinator.restored_trials)
        state.abort_numbers |= coordinator.stored_abort_numbers
        (event,) = coordinator.recorder.pop_events()
        assert isinstance(event, Started)
        space = self._settings.problem.space
        state.event_log.publish_events([replace(event, space=space, trials=finished_trials)])

    async def _run_trials(self) -> None:
        state, coordinator = self._state, self._coordinator
        objective = self._settings.create_objective()
        async with open_task_group() as helper_group:
            helper_group.start_soon(self._stop_at_deadline)
            # An observer that fails on `Started` must abort the run before the backend opens.
            while state.bus.backlog:
                await state.changed.wait()
            await checkpoint()
            helper_group.start_soon(self._apply_requests)
            helper_group.start_soon(
                ProgressPublisher(state, coordinator.recorder, self._runner.attempts).run
            )
            async with (
                coordinator.backend.open(objective, coordinator.worker_count) as evaluate,
                open_task_group() as trial_group,
            ):
                if not isinstance(evaluate, Resizable):
                    state.max_worker_count = coordinator.worker_count
                state.started.set()
                for _ in range(HANDOVER_CHECKPOINT_COUNT):
                    await checkpoint()
                await self._dispatch_trials(evaluate, trial_group)
                self._runner.abandon_aborted_attempts()
            helper_group.cancel_scope.cancel()

    async def _apply_requests(self) -> None:
        """Apply the requests that must not wait for the coordinator, which may be proposing."""
        state, runner = self._state, self._runner
        while True:
            for number in runner.attempts.keys() & state.abort_numbers.copy():
                runner.abort_attempt(runner.attempts[number])
            if state.is_stopping or not self._coordinator.scheduler.allows_retries:
                runner.cancel_waiting_attempts()
            await state.requested.wait()

    async def _stop_at_deadline(self) -> None:
        await anyio.sleep_until(self._deadline)
        self._state.request_stop(Reason.SECONDS)
        if self._coordinator.backend.can_interrupt:
            self._state.interrupt_trials()

    async def _dispatch_trials(self, evaluate: Evaluate, trial_group: TaskGroup) -> None:
        """Run the main loop: record results, start trials, and otherwise propose in advance."""
        state, runner, slot = self._state, self._runner, self._state.proposal_slot
        scheduler, backoff = self._coordinator.scheduler, self._outage_backoff
        while not state.is_interrupted:
            if reason := scheduler.stop_reason:
                state.stop_reason = state.stop_reason or reason
            self._apply_worker_count(evaluate)
            self._abort_queued_trials()
            gate_time, now = state.gate.wake_time, anyio.current_time()
            outage_limit = math.inf if state.stop_reason else backoff.get_start_limit(now)
            may_start = outage_limit and self._may_start_trials
            queue_capacity = self._limiter_queue_capacity
            batch_size = min(runner.idle_count, MAX_START_BATCH_SIZE, outage_limit, queue_capacity)
            can_prepare = (
                may_start and scheduler.can_prepare_trial and scheduler.ready_count < queue_capacity
            )
            start_limit = int(batch_size) if may_start else 0
            if slot.is_contended:  # A step waits for the disk, so it must not keep others waiting.
                start_limit = min(start_limit, scheduler.ready_count)
            if self._has_pending_step(now) or (start_limit and scheduler.can_start_trial):
                async with (self._step_slot if slot.is_contended else slot).hold():
                    proposals = await self._run_step(start_limit)
                for proposal in proposals:
                    backoff.record_start(anyio.current_time())
                    runner.start_attempt(proposal, evaluate, trial_group)
            elif can_prepare and slot.try_acquire():
                await self._executor.run(self._coordinator.prepare_trials, int(batch_size))
                slot.release()
            elif not runner.attempts and (state.is_stopping or not self._has_remaining_work):
                return
            else:
                if not can_prepare:
                    slot.release()
                probe_time = math.inf if outage_limit else backoff.next_start_time
                deadline = min(self._retry_time, probe_time, gate_time, slot.wake_time)
                with anyio.CancelScope(deadline=deadline):
                    await state.changed.wait()

    @property
    def _retry_time(self) -> float:
        return self._retry_heap[0][0] if self._retry_heap else math.inf

    @property
    def _limiter_queue_capacity(self) -> float:
        """How many more trials may be proposed before the limiter has admitted one."""
        if self._settings.limiter is None:
            return math.inf
        waiting_count = sum(not attempt.started_at for attempt in self._runner.attempts.values())
        return max(MAX_LIMITER_QUEUE_LENGTH - waiting_count, 0)

    def _has_pending_step(self, now: float) -> bool:
        return bool(self._ended_trials or self._runner.deferred_trials) or self._retry_time <= now

    @property
    def _may_start_trials(self) -> bool:
        state = self._state
        is_backlogged = state.bus.backlog > MAX_BACKLOG_PER_WORKER * self._runner.worker_count
        return state.gate.is_open() and not is_backlogged and not state.is_stopping

    def _apply_worker_count(self, evaluate: Evaluate) -> None:
        if (count := self._state.worker_count) != self._runner.worker_count:
            self._runner.set_worker_count(count)
            self._coordinator.scheduler.set_worker_count(count)
            if isinstance(evaluate, Resizable):
                evaluate.set_worker_count(count)

    def _abort_queued_trials(self) -> None:
        """Abort the requested trials that wait for a retry, or for a rerun after a resume."""
        state = self._state
        for number in state.abort_numbers.copy():
            if state.get_trial(number).status.is_finished:
                state.abort_numbers.remove(number)
            elif trial := self._coordinator.scheduler.withdraw_trial(number):
                self._retry_heap = sorted(item for item in self._retry_heap if item[1] != number)
                self._ended_trials.append(replace(trial, status=Status.ABORTED))

    @property
    def _has_remaining_work(self) -> bool:
        scheduler = self._coordinator.scheduler
        return scheduler.can_start_trial or bool(self._retry_heap and scheduler.allows_retries)

    def _pop_due_retries(self) -> list[int]:
        """Remove and return the numbers of the trials whose backoff has ended."""
        numbers = []
        while self._retry_time <= anyio.current_time():
            numbers.append(heapq.heappop(self._retry_heap)[1])
        return numbers

    async def _run_step(self, start_limit: int) -> list[Proposal]:
        state, runner = self._state, self._runner
        due_retry_numbers = self._pop_due_retries()
        deferred_trials, runner.deferred_trials = runner.deferred_trials, []
        ended_trials, self._ended_trials = self._ended_trials, []
        # The event of an abort must not wait for a proposal. A stop may have come meanwhile.
        if any(t.status is Status.ABORTED for t in ended_trials) or not self._may_start_trials:
            start_limit = 0
        try:
            with anyio.CancelScope(shield=True):
                events, proposals = await self._executor.run(
                    self._coordinator.run_step,
                    *(deferred_trials, ended_trials, due_retry_numbers, start_limit),
                )
        finally:
            # A snapshot includes these trials even if they could not be saved.
            state.update_trials(ended_trials)
        state.update_trials(proposal.trial for proposal in proposals)
        state.event_log.publish_events(events)
        if state.abort_numbers or not self._coordinator.scheduler.allows_retries:
            state.requested.notify_all()
        return proposals

    def _end_attempt(self, proposal: Proposal, outcome: Outcome) -> None:
        trial = self._coordinator.apply_outcome(proposal.trial, outcome)
        if self._settings.retry_policy.should_retry(trial, outcome):
            # The pending trial keeps this attempt's error until the next attempt ends.
            trial = replace(trial.reset_to_pending(trial.attempts + 1), error=trial.error)
            backoff = compute_backoff(trial.attempts, proposal.seed)
            heapq.heappush(self._retry_heap, (anyio.current_time() + backoff, trial.number))
        self._outage_backoff.record_attempt(trial, outcome, anyio.current_time())
        self._ended_trials.append(trial)
        if trial.status is Status.ABORTED:
            self._state.update_trials([trial])
        try:
            self._pruning_monitor.add_outcome(outcome)
        except SearchWarning as warning:  # The warnings filter is "error".
            self._state.abort_run(warning)

    def _to_final_trial(self, trial: Trial) -> Trial:
        """Return `trial` as aborted or cancelled, unless it has finished."""
        if trial.status.is_finished:
            return trial
        is_aborted = trial.number in self._state.abort_numbers
        return replace(trial, status=Status.ABORTED if is_aborted else Status.CANCELLED)

    async def _finish_run(self) -> None:
        state, coordinator = self._state, self._coordinator
        state.proposal_slot.release()
        unsaved_trials = (*self._ended_trials, *coordinator.scheduler.cancel_retries())
        ended_trials = list(map(self._to_final_trial, unsaved_trials))
        state.update_trials(ended_trials)
        state.stop_reason = reason = state.stop_reason or Reason.STOPPED
        with self._abort_on_error():
            await self._executor.run(
                coordinator.save_final_trials, self._runner.deferred_trials, ended_trials
            )
        with self._abort_on_error():  # `AllTrialsFailed`, or a warning if its filter is "error".
            await self._executor.run(lambda: check_result(state.create_snapshot(), reason))
            self._pruning_monitor.flush_warning()
        with self._abort_on_error():
            await self._executor.run(self._end_run, reason)
        events = coordinator.recorder.pop_events()
        if not any(isinstance(event, Finished) for event in events):  # The store has failed.
            best_trial = await self._executor.run(lambda: state.create_snapshot().best)
            events.append(Finished(reason, best_trial, self._describe_error(), state.stop_cause))
        state.event_log.publish_events(events)
        state.event_log.close()

    def _end_run(self, reason: Reason) -> None:
        self._coordinator.end_run(reason, self._state.stop_cause, self._describe_error())

    def _describe_error(self) -> str | None:
        state = self._state
        if state.error:
            state.error_description = self._coordinator.describe_error(state.error)
        return state.error_description

    @contextmanager
    def _abort_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._state.abort_run(error)
