"""Decides when an attempt may call the objective: pauses, `RetryAfter` delays and `limiter=`."""

import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, TypeVar

import anyio

from ..concurrency import Notifier

T = TypeVar("T")


class StartGate:
    """`changed` must be notified after `is_paused` is set."""

    def __init__(self, limiter: AbstractAsyncContextManager[Any] | None, changed: Notifier) -> None:
        self.is_paused = False
        #: The end of the current `RetryAfter` delay; infinite if there is none.
        self._reopen_time = math.inf
        self._limiter = limiter
        self._changed = changed
        #: The trials that wait to repeat an attempt after `RetryAfter`. They start before others.
        self._deferred_numbers: set[int] = set()

    def is_open(self, number: int | None = None) -> bool:
        """Return whether trial `number`, or by default a new trial, may go on to the limiter."""
        has_priority = not self._deferred_numbers or number in self._deferred_numbers
        return has_priority and not self.is_paused and self.wake_time == math.inf

    def may_block(self, number: int) -> bool:
        return self._limiter is not None or not self.is_open(number)

    @property
    def wake_time(self) -> float:
        """When the gate may open without a notification."""
        if self._reopen_time < math.inf and self._reopen_time <= anyio.current_time():
            self._reopen_time = math.inf
        return self._reopen_time

    def defer_trial(self, number: int, seconds: float) -> None:
        end_time = anyio.current_time() + seconds
        is_delayed = self.wake_time < math.inf
        self._reopen_time = max(self._reopen_time, end_time) if is_delayed else end_time
        self._deferred_numbers.add(number)

    def forget_trial(self, number: int) -> None:
        if number in self._deferred_numbers:
            self._deferred_numbers.remove(number)
            self._changed.notify_all()

    async def call_when_open(self, number: int, function: Callable[[], Awaitable[T]]) -> T:
        """Wait until trial `number` may start, and await `function` while holding the limiter."""
        while True:
            # Read first, since the delay may end between this and `is_open`.
            wake_time = self.wake_time
            if not self.is_open(number):
                with anyio.CancelScope(deadline=wake_time):
                    await self._changed.wait()
                continue
            async with nullcontext() if self._limiter is None else self._limiter:
                # If the gate has closed meanwhile, the limiter is acquired again later. Otherwise
                # the attempts that it has admitted one by one would all start at once.
                if self.is_open(number):
                    self.forget_trial(number)
                    return await function()
