"""`Engine`: the settings of a search, and the methods that run it."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import anyio
from anyio.abc import TaskStatus

from ..backends.base import Backend
from ..backends.evaluation import is_async
from ..backends.process.backend import ProcessBackend
from ..backends.serialization.library_settings import record_caller_settings
from ..concurrency import open_task_group
from ..core.goal import DirectionArgument
from ..core.reports import PruningRule
from ..core.result import Result
from ..errors import ConfigError
from ..resume.stored_rules import ConstraintArgument, RequireArgument, parse_rules
from ..scheduling.retries import RetryPolicy
from ..scheduling.stopping import Limits
from ..search.problem import Problem
from ..search.warm_start import StartFrom
from ..strategies.base import Strategy
from .bus import Observer
from .run import Run
from .settings import Settings, parse_store_path, parse_trials_directory

#: On Windows, Ctrl-C cannot interrupt a blocking wait, so `run_sync` polls at this interval.
INTERRUPT_POLL_SECONDS = 0.2


class Engine:
    """Searches `space` for the parameters that optimize the score of `objective`.

    Each call to `run`, `run_sync`, `start` or `serve` starts a new run, or resumes the one in
    `store`. The run ends at the first limit that is reached; with no limit, it runs until stopped.

    Args:
        objective: A sync or async function that takes a dict of parameters. It returns a number,
            or a dict with "score" and any metrics. An exception fails only that trial.
        space: The parameters by name, as in `{"rate": Float(1e-4, 1, log=True)}`.
        direction: "minimize" or "maximize". For several objectives, a dict of those by objective
            name; `objective` then returns a dict with the same keys.
        require: Outcome constraints by metric name, as in `{"memory": AtMost(512)}`. A trial that
            violates one is never the best. They are merged with those in `store`; a value of None
            drops the stored one of that name.
        noisy: The same point can score differently each time, so the best point is replicated.
            By default, as in `store`.
        trials: Stop at this total number of trials, across workers and resumes.
        seconds: Stop after this time, and cancel the running trials. Without `trials` or
            `reproducible`, the search prefers fast trials.
        target: Stop at a score that is at least this good.
        patience: Stop after this many consecutive results without improvement, ignoring failures.
        budget: Stop when the sum of a metric over all attempts and resumes reaches its limit, as
            in `{"cost": 10}`. The search prefers cheap trials.
        workers: The number of concurrent trials; -1 for one per usable core.
        backend: Where trials run: "process", "thread", "async", a plugin's name, or an instance.
            The default is "async" for an `async def` objective, and "process" otherwise.
        strategy: "guided", "adaptive", "classic", "random", "grid", a plugin's name, or an
            instance.
        seed: Seeds the search, and determines the seed of each trial.
        reproducible: Propose the same trials on every run, even with several workers.
        max_failures: Stop after this many consecutive failures; None for no limit.
        trial_timeout: End a trial with the status "timeout" after this many seconds.
        retries: The maximum number of further attempts after an exception, a crash or a timeout,
            with exponential backoff.
        retry_on: The exception classes that `retries` applies to.
        limiter: An async context manager that is held around each attempt, such as a semaphore or
            a rate limiter. Engines may share one. Waiting for it is outside `trial_timeout`.
        setup: Called once in each worker, and not counted against `trial_timeout`. Its return
            value is `current_trial().resource`.
        gpus: The GPUs to distribute over worker processes, through `CUDA_VISIBLE_DEVICES`.
        folder: The parent directory of the trials' directories. By default, next to the store.
        keep: Delete the directories of all trials except this many best ones, the Pareto front
            and unfinished trials.
        constraint: A function that takes params and returns whether they may be evaluated. False
            drops the one that `store` was written with; omitting it does so with a warning.
        start_from: Dicts of params to evaluate first; and results, paths of stores, trials and
            presets to learn from.
        store: The path of a file that saves each result. Running again resumes from it.
        version: A label for the objective, which skips resume validation. Without it, a resume
            compares the objective's source code and re-evaluates the best stored trial.
        prune: Let `report` end unpromising trials: True, a `Pruner`, or a custom `PruningRule`.
        observers: Functions that are called with each event, or names of plugins.
        observer_timeout: The seconds that an observer may spend on one event; None for no limit.

    Raises:
        ConfigError: If an argument is invalid.
    """

    def __init__(
        self,
        objective: Callable[[Any], Any],
        space: Mapping[str, Any],
        *,
        direction: DirectionArgument = "minimize",
        require: RequireArgument = None,
        noisy: bool | None = None,
        trials: int | None = None,
        seconds: float | None = None,
        target: float | None = None,
        patience: int | None = None,
        budget: Mapping[str, float] | None = None,
        workers: int = 1,
        backend: str | Backend | None = None,
        strategy: str | Strategy = "guided",
        seed: int | None = None,
        reproducible: bool = False,
        max_failures: int | None = 50,
        trial_timeout: float | None = None,
        retries: int = 0,
        retry_on: type[BaseException] | tuple[type[BaseException], ...] = (Exception,),
        limiter: AbstractAsyncContextManager[Any] | None = None,
        setup: Callable[[], Any] | None = None,
        gpus: Sequence[int | str] | None = None,
        folder: str | os.PathLike[str] | None = None,
        keep: int | None = None,
        constraint: ConstraintArgument = None,
        start_from: StartFrom = (),
        store: str | os.PathLike[str] | None = None,
        version: str | None = None,
        prune: bool | PruningRule = False,
        observers: Iterable[str | Observer] = (),
        observer_timeout: float | None = 60.0,
    ) -> None:
        if isinstance(observers, str) or not isinstance(observers, Iterable):
            raise ConfigError(f"observers={observers!r}: expected a list, as in observers=[...]")
        if backend is None:
            runs_on_event_loop = callable(objective) and is_async(objective) and gpus is None
            backend = "async" if runs_on_event_loop else ProcessBackend.create_default()
        goal, constraint, dropped_rules = parse_rules(direction, require, noisy, constraint)
        weigh_time = bool(seconds and not trials and not reproducible)
        self._latest_run: Run | None = None
        self._settings = Settings(
            objective=objective,
            problem=Problem(
                space, goal, strategy, seed, constraint, start_from, weigh_time, budget
            ),
            dropped_rules=dropped_rules,
            limits=Limits(trials, target, patience, max_failures, budget),
            seconds=seconds,
            workers=workers,
            backend=backend,
            reproducible=reproducible,
            trial_timeout=trial_timeout,
            store=parse_store_path(store),
            version=version,
            retry_policy=RetryPolicy(retries, retry_on),
            limiter=limiter,
            setup=setup,
            gpus=gpus,
            trials_directory=parse_trials_directory(folder),
            keep=keep,
            prune=prune,
            observers=list(observers),
            observer_timeout=observer_timeout,
        )

    async def run(self) -> Result:
        """Run the search to completion, on asyncio or trio."""
        async with self.start() as run:
            return await run.result()

    def run_sync(self) -> Result:
        """Run the search to completion on a new event loop, even if one is already running."""
        from anyio.from_thread import start_blocking_portal

        with record_caller_settings(), start_blocking_portal(name="ina-loop") as portal:
            future = portal.start_task_soon(self.run)
            while not future.done():
                wait([future], INTERRUPT_POLL_SECONDS)
            return future.result()

    @asynccontextmanager
    async def start(self) -> AsyncIterator[Run]:
        """Run the search in the background. Exiting the `async with` block cancels the run."""
        async with open_task_group() as task_group:
            run: Run = await task_group.start(self.serve)
            yield run
            await run._cancel_and_wait()

    async def serve(self, *, task_status: TaskStatus[Run] = anyio.TASK_STATUS_IGNORED) -> None:
        """Run the search in the caller's task group: `run = await group.start(engine.serve)`.

        Once the run has started, `run.result()` raises its errors, and the task group does not.
        """
        run = self._latest_run = Run(self._settings)
        # Under `run_sync`, keep the settings that were recorded on the calling thread.
        with record_caller_settings(overwrite=False):
            await run._serve_run(task_status=task_status)
        if task_status is anyio.TASK_STATUS_IGNORED:  # The caller has no `Run` to get errors from.
            await run.result()

    def snapshot(self) -> Result:
        """Return the latest run's result so far, even after Ctrl-C, a cancellation or an error."""
        if self._latest_run is None:
            problem = self._settings.problem
            return Result.from_goal(
                problem.goal, trials=[], reason=None, space=problem.space, run_id=""
            )
        return self._latest_run.snapshot()
