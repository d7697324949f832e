"""`Run`: the handle of a running search, and its lifecycle."""

from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack
from typing import Any

import anyio
from anyio.abc import TaskStatus

from ..concurrency import SingleThreadExecutor, open_task_group
from ..core.events import Event
from ..core.result import Reason, Result, StopCause
from ..errors import AllTrialsFailed, ConfigError, InaError, require_count
from ..storage.protocol import RecordKind
from .coordinator import Coordinator
from .dispatcher import Dispatcher
from .settings import Settings
from .state import RunState
from .streams import iter_run_events


class Run:
    """The handle of a running search, from `Engine.start` or `Engine.serve`.

    Only `events` and `result` are bound to the run's event loop. The rest is thread-safe.
    """

    _coordinator: Coordinator

    def __init__(self, settings: Settings) -> None:
        self._state = RunState(settings)
        self._is_error_retrieved = False

    @property
    def id(self) -> str:
        """The run's identifier. A stored run keeps it across resumes."""
        return self._state.run_id

    @property
    def done(self) -> bool:
        """Whether the run has ended."""
        return self._state.done.is_set()

    @property
    def is_paused(self) -> bool:
        """Whether `pause` is in effect."""
        return self._state.gate.is_paused and not self.done

    @property
    def worker_count(self) -> int:
        """The number of concurrent trials, from `workers` or `set_worker_count`."""
        return self._state.worker_count

    def events(self, after: str | None = None) -> AsyncIterator[Event]:
        """Iterate over the events until the run ends.

        Args:
            after: The `id` of the last event that the caller has, which may be from before a
                resume. By default, the iteration starts with this call's `Started`.

        Raises:
            ConfigError: If `after` is not an event of this run, or the run has started over since.
        """
        return iter_run_events(self._state.event_log, self._coordinator.store_path, self.id, after)

    def snapshot(self) -> Result:
        """Return the result so far. Thread-safe."""
        return self._state.create_snapshot()

    async def result(self) -> Result:
        """Wait for the run to end and return its result, or raise the error that ended it."""
        await self._state.done.wait()
        if self._state.error:
            self._is_error_retrieved = True
            raise self._state.error
        return self.snapshot()

    def stop(self) -> None:
        """Start no new trials, and let the running ones finish. Thread-safe."""
        self._state.request_stop(Reason.STOPPED, StopCause.REQUESTED)
        if self._state.stop_cause is StopCause.REQUESTED:
            self._coordinator.recorder.record_stop()

    def cancel(self) -> None:
        """Start no new trials, and cancel the running ones. Thread-safe."""
        self._state.request_cancel()

    def pause(self) -> None:
        """Start no trials until `resume`. Running ones finish, and the workers stay loaded."""
        self._state.gate.is_paused = True

    def resume(self) -> None:
        """Start trials again after `pause`."""
        self._state.gate.is_paused = False
        self._state.notify_change()

    def set_worker_count(self, count: int) -> None:
        """Change the number of concurrent trials. A lower count takes effect as trials end."""
        self._reject_if_reproducible("set_worker_count")
        if require_count("count", count) > self._state.max_worker_count:
            raise ConfigError(
                f"count={count}: the backend cannot grow beyond the workers="
                f"{self._state.max_worker_count} that it was opened with"
            )
        self._state.worker_count = int(count)
        self._state.notify_change()

    def enqueue_trial(self, params: Mapping[str, Any]) -> None:
        """Make `params` the point of the next new trial. It is in the store when this returns.

        An omitted parameter gets its default, or else a random value.

        Raises:
            SpaceError: If `params` is outside the space, or violates the constraint.
            InaError: If the run has ended.
        """
        self._reject_if_reproducible("enqueue_trial")
        if not self._coordinator.enqueue_point(params):
            raise InaError(f"run {self.id} has ended, so it cannot enqueue a trial")
        self._state.notify_change()

    def abort_trial(self, number: int) -> None:
        """End trial `number` with the final status "aborted", unless it has already finished."""
        self._reject_if_reproducible("abort_trial")
        state, number = self._state, require_count("number", number, minimum=0)
        if number >= state.trial_count:
            raise ConfigError(f"number={number}: the run has {state.trial_count} trials so far")
        if not state.get_trial(number).status.is_finished:
            self._coordinator.recorder.record_command(RecordKind.ABORT, number)
            state.abort_numbers.add(number)
            state.notify_change()

    def _reject_if_reproducible(self, method_name: str) -> None:
        if self._state.settings.reproducible:
            raise ConfigError(
                f"{method_name} would make the trials depend on timing, which reproducible=True "
                "rules out; remove reproducible"
            )

    async def _serve_run(self, *, task_status: TaskStatus["Run"]) -> None:
        """Convert external cancellation to `cancel`, so that all runs share one shutdown path."""
        # A shielded scope does not block asyncio's `Task.cancel`, so the run has a task of its own.
        async with open_task_group() as task_group:
            task_group.start_soon(self._execute_run)
            try:
                await self._state.started.wait()
                if self.done:
                    await self.result()
                task_status.started(self)
                await self._state.done.wait()
            except BaseException:
                self.cancel()
                self._state.bus.set_shutdown_deadline()
                raise

    async def _cancel_and_wait(self) -> None:
        """Cancel the run, wait for it to end, and raise its error unless `result` already has."""
        is_stopped_early = self._state.stop_reason is None
        self.cancel()
        await self._state.done.wait()
        should_ignore_error = is_stopped_early and type(self._state.error) is AllTrialsFailed
        if not self._is_error_retrieved and not should_ignore_error:
            await self.result()

    async def _execute_run(self) -> None:
        state, exit_stack, start_time = self._state, ExitStack(), anyio.current_time()
        with anyio.CancelScope(shield=True), SingleThreadExecutor("coordinator") as executor:
            try:
                async with state.proposal_slot.hold():
                    self._coordinator = coordinator = await executor.run(
                        Coordinator, state.settings, state.run_id, exit_stack
                    )
                state.settings, state.worker_count = coordinator.settings, coordinator.worker_count
                await Dispatcher(state, coordinator, executor, start_time).run()
            except Exception as error:
                state.abort_run(error)
            finally:
                state.event_log.close()
                await executor.run(exit_stack.close)
                state.done.set()
                state.started.set()
