"""The protocol that a backend implements."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from ..core.outcome import Outcome
from .evaluation import Objective, Task

Evaluate = Callable[[Task], Awaitable[Outcome]]


@dataclass(frozen=True)
class Resizable:
    """An `Evaluate` that accepts more concurrent tasks than the `workers` it was opened with.

    `set_worker_count` is called on the event loop, before any task that needs the new count.
    """

    evaluate: Evaluate
    set_worker_count: Callable[[int], object] = lambda count: None

    def __call__(self, task: Task) -> Awaitable[Outcome]:
        return self.evaluate(task)


@runtime_checkable
class Backend(Protocol):
    """Evaluates tasks. Per-run state belongs in `open`, so concurrent runs can share a backend."""

    #: Whether cancelling `evaluate` terminates the trial. `trial_timeout` requires this.
    can_interrupt: bool

    def open(self, objective: Objective, workers: int) -> AbstractAsyncContextManager[Evaluate]:
        """Acquire the resources for one run, and yield the function that evaluates a task.

        That function returns a trial's failure as an `Outcome`. If it raises, the run ends.
        """
