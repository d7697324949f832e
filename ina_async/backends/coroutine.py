"""Runs `async def` objectives as tasks on the engine's event loop."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ..core.outcome import Outcome
from ..errors import ConfigError
from .base import Evaluate, Resizable
from .evaluation import ASYNC_DEF_REMEDY, Objective, Task, is_async
from .setup import ensure_resource_async
from .signal_sentinel import rerun_after_group_signals


class AsyncBackend:
    """Runs each trial of an `async def` objective as a task on the engine's event loop."""

    can_interrupt = True
    sets_up_untimed = True

    @asynccontextmanager
    async def open(self, objective: Objective, workers: int) -> AsyncIterator[Evaluate]:
        if not is_async(objective):
            function = getattr(objective, "objective", objective)
            name = getattr(function, "__name__", type(function).__name__)
            raise ConfigError(
                f"backend='async' requires an `async def` objective, and {name} is not one. "
                f"If it returns a coroutine, {ASYNC_DEF_REMEDY}. If it blocks, use "
                "backend='thread' or 'process'"
            )

        async def evaluate_task(task: Task) -> Outcome:
            await ensure_resource_async(objective, task.worker)  # Not counted in the timeout.
            return await task.within_timeout(task.run_async(objective))

        with rerun_after_group_signals(evaluate_task) as evaluate:
            yield Resizable(evaluate)
