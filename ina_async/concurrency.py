"""Helpers for calls between an event loop and threads, on asyncio and trio."""

import contextvars
import queue
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeVar

import anyio
import sniffio
from anyio.abc import TaskGroup
from anyio.lowlevel import EventLoopToken, current_token

T = TypeVar("T")


def call_soon(loop: EventLoopToken, function: Callable[[], object]) -> None:
    """Schedule `function` on `loop` from any thread. Do nothing if the loop has finished."""
    with suppress(anyio.RunFinishedError):
        loop.try_run_sync_soon(function)


async def wait_for_future(future: "Future[T]") -> T:
    """Await a `concurrent.futures`-style future. Cancellation leaves the future running."""
    done, loop = anyio.Event(), current_token()
    future.add_done_callback(lambda _: call_soon(loop, done.set))
    await done.wait()
    return future.result()


class SingleThreadExecutor:
    """Runs calls in order on one daemon thread, which starts with the first call.

    Unlike `ThreadPoolExecutor`, it does not block interpreter exit. Unlike `anyio.to_thread`, it
    always uses the same thread, which SQLite connections and user observers rely on.
    """

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
        self._calls = queue.SimpleQueue()
        self._last_future: Future[Any] | None = None
        self._thread = threading.Thread(target=self._process_calls, name=f"ina-{name}", daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._calls.put(None)
        if self._last_future is not None and self._last_future.done():
            self._thread.join()

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function` on the thread. Cancellation stops the wait, but the call still runs."""
        future: Future[T] = Future()
        context = contextvars.copy_context()
        # Otherwise sniffio would report this loop's library to a call that starts its own loop.
        context.run(sniffio.current_async_library_cvar.set, None)
        if self._last_future is None:
            self._thread.start()
        self._last_future = future
        self._calls.put((future, lambda: context.run(function, *args)))
        return await wait_for_future(future)

    def _process_calls(self) -> None:
        for future, call in iter(self._calls.get, None):
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)


async def finish_in_thread(function: Callable[..., T], *args: Any) -> T:
    """Call a blocking `function` in a thread and wait for it, shielded from cancellation."""
    with SingleThreadExecutor("helper") as executor, anyio.CancelScope(shield=True):
        return await executor.run(function, *args)
    raise AssertionError("a shielded scope is never cancelled")


class Notifier:
    """Wakes the tasks that are waiting when `notify_all` is called. Later waiters block again."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def notify_all(self) -> None:
        if self._event:
            self._event.set()
            self._event = None

    async def wait(self) -> None:
        self._event = self._event or anyio.Event()
        await self._event.wait()


@asynccontextmanager
async def open_task_group() -> AsyncIterator[TaskGroup]:
    """Open a task group that unwraps an exception group with a single exception."""
    try:
        async with anyio.create_task_group() as group:
            yield group
        return
    except BaseExceptionGroup as errors:
        if len(errors.exceptions) > 1:
            raise
        error = errors.exceptions[0]
    raise error
