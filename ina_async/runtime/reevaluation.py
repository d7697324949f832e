"""Runs the evaluations of a resume validation. They emit no events, and count against `budget`."""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import anyio

from ..concurrency import SingleThreadExecutor, finish_in_thread
from ..core.outcome import Outcome, Status
from .attempts import evaluate_task
from .coordinator import Coordinator
from .start_gate import StartGate


async def reevaluate_trials(
    coordinator: Coordinator, executor: SingleThreadExecutor, gate: StartGate
) -> None:
    objective = coordinator.settings.create_objective()
    async with (
        _remove_on_exit(coordinator.directories.get_scratch_path()),
        coordinator.backend.open(objective, coordinator.worker_count) as evaluate,
    ):
        while coordinator.needs_reevaluation:
            task, outcome = coordinator.create_reevaluation_task(), Outcome(Status.CANCELLED)
            try:
                call = partial(evaluate_task, evaluate, task)
                outcome = await gate.call_when_open(task.number, call)
            finally:
                outcome = task.redactor.redact_evaluation(task.merge_logged_metrics(outcome))
            await anyio.sleep(await executor.run(coordinator.record_reevaluation, outcome))


@asynccontextmanager
async def _remove_on_exit(directory: str) -> AsyncIterator[None]:
    try:
        yield
    finally:
        await finish_in_thread(partial(shutil.rmtree, directory, ignore_errors=True))
