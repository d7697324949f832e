"""Evaluates a task again if a shutdown signal has caused its failure."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

import anyio

from ..artifacts import metric_log
from ..core.outcome import Outcome
from ..core.trial import add_totals
from .evaluation import Task

#: After a shutdown signal, the application has this long to end the run before a trial runs again.
SHUTDOWN_WAIT_SECONDS = 1.0


def may_be_interruption(outcome: Outcome) -> bool:
    """Return whether a signal can have caused `outcome`. A returned dict is a result."""
    return outcome.status.is_failure and not outcome.lacks_score and outcome.retry_after is None


async def evaluate_with_reruns(
    task: Task, try_evaluation: Callable[[Task, bool], Awaitable[Outcome | None]]
) -> Outcome:
    """`try_evaluation(task, is_rerun)` returns None if a shutdown signal has interrupted it."""
    path, is_rerun, spent = task.metric_log_path, False, dict[str, float]()
    while (outcome := await try_evaluation(task, is_rerun)) is None:
        await anyio.sleep(SHUTDOWN_WAIT_SECONDS)
        metric_log.record_interruption(path)
        progress = metric_log.read_progress(path)
        if progress.metrics:  # The log is in memory, where the next writer replaces it.
            spent = add_totals(spent, progress.metrics)
            metric_log.LogWriter(path).append_entry({})
        reports = progress.reports or task.earlier_reports
        task, is_rerun = replace(task, earlier_reports=reports), True
    return replace(outcome, spent=spent) if spent else outcome
