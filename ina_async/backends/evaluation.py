"""`Task`: one attempt at a trial, and the ways to call the objective for it."""

import asyncio
import functools
import inspect
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import anyio
import sniffio

from ..artifacts import metric_log
from ..concurrency import open_task_group
from ..core.outcome import Outcome
from ..core.redaction import Redactor
from ..core.reports import PruningRule
from ..core.space import Params
from ..core.trial import Direction, Status
from ..errors import InaError
from .clock import Stopwatch
from .setup import ObjectiveWithSetup, ensure_resource, ensure_resource_async
from .trial_context import ExceptionTypes, TrialContext

Objective = Callable[[Params], Any]
ASYNC_DEF_REMEDY = "write `async def objective(params): return await ...`"
#: A cancelled asyncio objective has this long to clean up before it is cancelled again.
CLEANUP_TIMEOUT_SECONDS = 1.0
MAX_CANCEL_ATTEMPTS = 2
#: If the event loop was blocked at a trial's deadline, it gets as long again to receive an outcome
#: that is already waiting, up to this limit.
MAX_DEADLINE_GRACE_SECONDS = 1.0


@dataclass(frozen=True)
class Task:
    """One attempt at a trial. Backends evaluate it, and `current_trial` returns it.

    Attributes:
        number: The trial's number.
        params: The argument of the objective.
        worker: The worker index, from 0 to `workers - 1`. It is unique among running trials.
        timeout: The time limit in seconds, or None.
        pruning_rule: The rule that `report` applies, or None if pruning is disabled.
        seed: Derived from the run's seed and the trial's number. It is less than 2**32.
        attempt: 1 for the first attempt, 2 for the first retry, and so on.
        resource: The value that `setup` returned in this worker. Set only inside the objective.
        directory: The path of `folder`, which may not exist yet.
        metric_log_path: The file that saves metrics and reports, in case the trial is killed.
        earlier_reports: The retained reports of the trial's earlier attempts, by step. This attempt
            continues them, and replaces those at or after the first step that it reports.
        redactor: Removes the secrets in `params` from the metrics that are logged.
    """

    number: int
    params: Params
    worker: int = 0
    timeout: float | None = None
    direction: Direction = Direction.MINIMIZE
    pruning_rule: PruningRule | None = None
    seed: int = 0
    attempt: int = 1
    resource: Any = None
    directory: str | None = None
    metric_log_path: str | None = None
    earlier_reports: Mapping[int, float] = field(default_factory=dict)
    redactor: Redactor = field(default_factory=Redactor, repr=False, compare=False)

    @property
    def folder(self) -> Path:
        """The trial's directory, created on first access. Retries and resumes reuse it."""
        if self.directory is None:
            raise InaError(f"trial {self.number} has no folder, because it is not part of a run")
        Path(self.directory).mkdir(parents=True, exist_ok=True)
        return Path(self.directory)

    def read_progress(self) -> str:
        """Return the metrics and reports so far as text, for `publish_progress`. This may block."""
        return metric_log.read_live_progress(self.metric_log_path).to_lines()

    def publish_progress(self, progress: str) -> None:
        """Pass the engine what `read_progress` returned for a copy of this task. Thread-safe."""
        metric_log.publish_progress(
            self.metric_log_path, metric_log.Progress.from_lines(progress.splitlines())
        )

    def merge_logged_metrics(self, outcome: Outcome) -> Outcome:
        """Return `outcome` with the metrics and reports in `metric_log_path`, and delete it."""
        progress = metric_log.read_progress(self.metric_log_path, removes_file=True)
        return replace(
            outcome,
            metrics=progress.metrics | outcome.metrics,
            spent=outcome.spent or progress.spent,
            reports=outcome.reports or progress.reports or dict(self.earlier_reports),
        )

    def run(
        self,
        objective: Objective,
        run_coroutine: Callable[[Coroutine[Any, Any, Any]], Any] = asyncio.run,
    ) -> Outcome:
        """Call `objective` on the current thread. Any exception becomes a failed outcome."""
        task = self._attach_resource(ensure_resource(objective, self.worker))
        with TrialContext(task) as evaluation:
            result = objective(dict(self.params))
            if inspect.iscoroutine(result):
                result = run_coroutine(result)
            evaluation.outcome = Outcome.of(result)
        return evaluation.outcome

    async def run_async(self, objective: Objective) -> Outcome:
        """Await `objective` on the current event loop. Only cancellation and Ctrl-C propagate."""
        task = self._attach_resource(await ensure_resource_async(objective, self.worker))

        async def call_objective(cancellation_types: ExceptionTypes) -> Outcome:
            propagated: ExceptionTypes = (KeyboardInterrupt, GeneratorExit, *cancellation_types)
            with TrialContext(task, propagated, is_on_event_loop=True) as evaluation:
                evaluation.outcome = Outcome.of(await objective(dict(self.params)))
            return evaluation.outcome

        if sniffio.current_async_library() == "asyncio":
            # The caller's cancellation propagates from the wrapper, not from the inner task.
            return await _await_with_native_cancellation(asyncio.create_task(call_objective(())))
        return await call_objective((anyio.get_cancelled_exc_class(),))

    async def within_timeout(self, evaluation: Awaitable[Outcome]) -> Outcome:
        """Await `evaluation`. After `timeout` seconds, cancel it and return a timeout outcome.

        The time for which this process is suspended does not count.
        """
        if self.timeout is None:
            return await evaluation
        started_at, outcome = time.time(), None
        async with open_task_group() as task_group:
            task_group.start_soon(_cancel_after, self.timeout, task_group.cancel_scope)
            outcome = await evaluation
            task_group.cancel_scope.cancel()
        # A coroutine that blocks the event loop cannot be cancelled, so check its duration too.
        if outcome is not None and (outcome.seconds or 0) <= self.timeout:
            return outcome
        error = f"the trial exceeded trial_timeout={self.timeout:g} seconds"
        return Outcome(Status.TIMEOUT, error=error, started_at=started_at, seconds=self.timeout)

    def _attach_resource(self, resource: Any) -> "Task":
        return self if resource is None else replace(self, resource=resource)


def is_async(function: Any) -> bool:
    function = function.objective if isinstance(function, ObjectiveWithSetup) else function
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(function.__call__)


async def _cancel_after(timeout: float, scope: anyio.CancelScope) -> None:
    stopwatch = Stopwatch(excludes_suspension=True)
    try:
        while (remaining_seconds := timeout - stopwatch.seconds) > 0:
            await anyio.sleep(remaining_seconds)
    finally:
        stopwatch.stop()
    await anyio.sleep(min(-remaining_seconds, MAX_DEADLINE_GRACE_SECONDS))
    scope.cancel()


async def _await_with_native_cancellation(task: "asyncio.Task[Outcome]") -> Outcome:
    """Await `task`, and forward cancellation to it with `task.cancel()`.

    Inside a cancelled anyio scope every `await` raises. Code written for asyncio expects a single
    `CancelledError`, after which it can still await in a `finally` block.
    """
    try:
        await asyncio.wait([task])
    finally:
        for _ in range(MAX_CANCEL_ATTEMPTS):
            if task.cancel():
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([task], timeout=CLEANUP_TIMEOUT_SECONDS)
    return task.result()
