"""The event bus: delivers the events of a run to its observers."""

import asyncio
import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from typing import Any

import anyio

from ..backends.evaluation import is_async
from ..concurrency import Notifier, SingleThreadExecutor
from ..core.events import Event, Reported, Retried
from ..core.outcome import describe_error
from ..core.result import ObserverFailure
from ..errors import LogError, ObserverWarning
from .event_log import EventLog

Observer = Callable[[Event], object]
#: The time that observers get to process their backlog after an external cancellation.
SHUTDOWN_TIMEOUT_SECONDS = 1.0
#: After the `seconds` deadline, the timeout for each event is GRACE_PERIOD_FRACTION of `seconds`,
#: and at least MIN_GRACE_PERIOD_SECONDS.
GRACE_PERIOD_FRACTION = 0.1
MIN_GRACE_PERIOD_SECONDS = 2.0


class EventBus:
    """Delivers the events of an `EventLog` to each observer, in a separate task."""

    def __init__(
        self,
        event_log: EventLog,
        observer_timeout: float | None,
        has_store: bool,
        progress_notifier: Notifier,
        abort_run: Callable[[BaseException], None],
    ) -> None:
        self.failures: list[ObserverFailure] = []
        self._event_log = event_log
        self._observer_timeout = observer_timeout or math.inf
        self._has_store = has_store
        self._progress_notifier = progress_notifier
        self._abort_run = abort_run
        #: The number of events other than `Reported` that each attached observer has processed.
        self._cursors: dict[int, int] = {}
        self._delivery_scope = anyio.CancelScope()
        self._run_deadline = math.inf
        self._grace_period = math.inf

    @property
    def backlog(self) -> int:
        """The number of events that the slowest observer has not processed."""
        event_count = len(self._event_log)
        return event_count - min(self._cursors.values(), default=event_count)

    def set_shutdown_deadline(self) -> None:
        self._delivery_scope.deadline = anyio.current_time() + SHUTDOWN_TIMEOUT_SECONDS

    def set_run_deadline(self, deadline: float, time_limit: float) -> None:
        """Shorten the timeout after `deadline`, so that a blocked observer cannot delay the run."""
        if self._observer_timeout < math.inf:
            self._run_deadline = deadline
            self._grace_period = max(GRACE_PERIOD_FRACTION * time_limit, MIN_GRACE_PERIOD_SECONDS)

    async def deliver_events(self, observers: Sequence[Observer], *, task_status: Any) -> None:
        """Deliver events until the log is closed and every observer is drained or detached."""
        self._cursors = dict.fromkeys(range(len(observers)), 0)
        task_status.started()
        with self._delivery_scope:
            async with anyio.create_task_group() as task_group:
                for observer_index, observer in enumerate(observers):
                    task_group.start_soon(self._run_observer, observer_index, observer)

    async def _run_observer(self, observer_index: int, observer: Observer) -> None:
        """Send events to `observer`. If it raises or times out, detach it or abort the run."""
        name = _get_observer_name(observer)
        try:
            with SingleThreadExecutor("observer") as executor, anyio.CancelScope() as timeout_scope:
                await self._send_events(observer_index, observer, executor, timeout_scope)
            if timeout_scope.cancelled_caught:
                if anyio.current_time() > self._run_deadline:
                    raise TimeoutError(f"{name} exceeded the run's deadline")
                raise TimeoutError(f"{name} exceeded observer_timeout={self._observer_timeout:g}")
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError):
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                error = RuntimeError(f"{name} awaited a cancelled task or future")
            would_lose_trials = isinstance(error, LogError) and not self._has_store
            failed_at_startup = self._cursors[observer_index] == 0
            if would_lose_trials or failed_at_startup:
                self._abort_run(error)
            else:
                self._detach_observer(name, error)
        finally:
            del self._cursors[observer_index]
            self._progress_notifier.notify_all()

    async def _send_events(
        self,
        observer_index: int,
        observer: Observer,
        executor: SingleThreadExecutor,
        timeout_scope: anyio.CancelScope,
    ) -> None:
        def reset_deadline() -> None:
            now = anyio.current_time()
            grace_deadline = max(now, self._run_deadline) + self._grace_period
            timeout_scope.deadline = min(now + self._observer_timeout, grace_deadline)

        async def call_observer(event: Event) -> None:
            if is_async_observer:
                return_value = observer(event)
            else:
                return_value = await executor.run(observer, event)
            if inspect.isawaitable(return_value):
                await return_value

        is_async_observer, rejected_kinds = is_async(observer), set[str]()
        async with AsyncExitStack() as exit_stack:
            reset_deadline()
            if isinstance(observer, AbstractAsyncContextManager):
                await exit_stack.enter_async_context(observer)
            elif isinstance(observer, AbstractContextManager):
                await executor.run(observer.__enter__)
                exit_stack.push_async_exit(_create_exit_callback(executor, observer))
            # The timeout also applies to the observer's `__exit__` or `__aexit__`.
            exit_stack.callback(reset_deadline)
            timeout_scope.deadline = math.inf
            async for event in self._event_log.iter_events():
                reset_deadline()
                try:
                    if event.kind not in rejected_kinds:
                        await call_observer(event)
                except Exception as error:
                    # These only announce a result, so the observer can do its job without them.
                    if not isinstance(event, Reported | Retried):
                        raise
                    rejected_kinds.add(event.kind)
                    self._emit_warning(
                        f"the observer {_get_observer_name(observer)} raised {error!r}, and gets "
                        f"no more events of the kind {event.kind!r}"
                    )
                timeout_scope.deadline = math.inf
                if not isinstance(event, Reported):
                    self._cursors[observer_index] += 1
                    self._progress_notifier.notify_all()

    def _detach_observer(self, name: str, error: BaseException) -> None:
        self.failures.append(ObserverFailure(name, describe_error(error)))
        self._emit_warning(f"the observer {name} was detached after {error!r}")

    def _emit_warning(self, message: str) -> None:
        try:
            warnings.warn(message, ObserverWarning, stacklevel=1)
        except ObserverWarning as warning:  # The warnings filter is "error".
            self._abort_run(warning)


def _create_exit_callback(
    executor: SingleThreadExecutor, observer: AbstractContextManager[Any]
) -> Any:
    async def exit_observer(*exception_info: Any) -> None:
        await executor.run(observer.__exit__, *exception_info)

    return exit_observer


def _get_observer_name(observer: Observer) -> str:
    return getattr(observer, "__qualname__", type(observer).__qualname__)
