"""Lets the runs on one event loop use their threads one at a time, in FIFO order.

Threads that run Python code gain nothing from running together, and after each system call the
event loop waits for the GIL behind all of them. Each kind of work has its own queue.
"""

import math
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

import anyio
from anyio.lowlevel import RunVar

from ..concurrency import Notifier

#: After this long, a holder no longer excludes others. It may be blocked in the user's code.
MAX_HOLD_SECONDS = 1.0
#: The next holder waits for this fraction of the previous hold, so that the event loop catches up.
IDLE_FRACTION = 0.5
MAX_IDLE_SECONDS = 0.02


class _SlotQueue:
    def __init__(self) -> None:
        #: The first one holds the slot, from `start_time` on.
        self.requests: deque[ThreadSlot] = deque()
        self.start_time = -math.inf


_queues_of_loop: RunVar[defaultdict[str, _SlotQueue]] = RunVar("ina_async_thread_slots")


class ThreadSlot:
    """One run's claim. Call `try_acquire` again after `changed` is notified, and at `wake_time`."""

    def __init__(self, kind: Literal["proposals", "steps", "progress"], changed: Notifier) -> None:
        if (queues := _queues_of_loop.get(None)) is None:
            _queues_of_loop.set(queues := defaultdict(_SlotQueue))
        self._queue = queues[kind]
        self._changed = changed
        self._is_queued = False

    def try_acquire(self) -> bool:
        """Join the queue, unless this run is in it. Return whether this run holds the slot."""
        queue, now = self._queue, anyio.current_time()
        if not self._is_queued:
            self._is_queued = True
            queue.requests.append(self)
            if len(queue.requests) == 1:
                queue.start_time = max(queue.start_time, now)
        if queue.requests[0] is not self and now >= self.wake_time:
            queue.requests[0].release()
        return queue.requests[0] is self and now >= queue.start_time

    @property
    def is_contended(self) -> bool:
        """Whether another run holds the slot or waits for it."""
        return len(self._queue.requests) > self._is_queued

    @property
    def wake_time(self) -> float:
        queue = self._queue
        if self._is_queued and queue.requests[0] is self:
            return queue.start_time
        is_next = self._is_queued and queue.requests[1] is self
        return queue.start_time + MAX_HOLD_SECONDS if is_next else math.inf

    def release(self) -> None:
        """Give up the slot, or the position in the queue."""
        queue, now = self._queue, anyio.current_time()
        if not self._is_queued:
            return
        if queue.requests[0] is self and self.is_contended and now > queue.start_time:
            queue.start_time = now + min(IDLE_FRACTION * (now - queue.start_time), MAX_IDLE_SECONDS)
        self._is_queued = False
        queue.requests.remove(self)
        for index in range(min(len(queue.requests), 2)):  # Only their `wake_time` has changed.
            queue.requests[index]._changed.notify_all()

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        try:
            while not self.try_acquire():
                with anyio.CancelScope(deadline=self.wake_time):
                    await self._changed.wait()
            yield
        finally:
            self.release()
