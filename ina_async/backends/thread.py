"""Runs objectives on threads of the calling process."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from ..concurrency import SingleThreadExecutor
from ..core.outcome import Outcome
from .base import Evaluate, Resizable
from .evaluation import Objective, Task
from .signal_sentinel import rerun_after_group_signals


class ThreadBackend:
    """Runs trials on one thread per worker. It cannot interrupt a running trial."""

    can_interrupt = False

    @asynccontextmanager
    async def open(self, objective: Objective, workers: int) -> AsyncIterator[Evaluate]:
        executors: dict[int, SingleThreadExecutor] = {}

        async def evaluate_task(task: Task) -> Outcome:
            if task.worker not in executors:
                executor = SingleThreadExecutor(f"worker-{task.worker}")
                executors[task.worker] = exit_stack.enter_context(executor)
            return await executors[task.worker].run(task.run, objective)

        with ExitStack() as exit_stack:
            yield Resizable(exit_stack.enter_context(rerun_after_group_signals(evaluate_task)))
