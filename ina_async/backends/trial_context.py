"""The running trial as its objective sees it: `report`, `log` and `current_trial`."""

import math
import os
import sys
import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

from ..artifacts import metric_log
from ..core.outcome import Outcome, describe_error, serialize_metric
from ..core.reports import is_retained_step
from ..core.trial import Status
from ..errors import InaError, is_number, require_count
from .clock import Stopwatch

if TYPE_CHECKING:
    from .evaluation import Task

ExceptionTypes = tuple[type[BaseException], ...]


class _TrialPruned(BaseException):
    """A `BaseException`, so that `except Exception` in an objective does not catch it."""


class TrialContext:
    """The context of one objective call. On exit, `outcome` is complete.

    An exception becomes the outcome and is suppressed, unless it is one of `propagated_types`.
    """

    def __init__(
        self, task: "Task", propagated_types: ExceptionTypes = (), is_on_event_loop: bool = False
    ) -> None:
        self.task = task
        self.outcome = Outcome(Status.PRUNED)
        self._propagated_types = propagated_types
        self._reports = dict(sorted(task.earlier_reports.items()))
        self._last_retained_step: int | None = None
        #: The step of this attempt's latest stored report.
        self._latest_step: int | None = None
        self._ignored_report_count = 0
        self._log_writer = metric_log.LogWriter(task.metric_log_path, is_on_event_loop)
        self._pid = os.getpid()

    def __enter__(self) -> "TrialContext":
        self._started_at = time.time()
        self._stopwatch = Stopwatch(excludes_suspension=self.task.timeout is not None)
        self._context_token = _current_evaluation.set(self)
        _running_evaluations.add(self)
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        if os.getpid() != self._pid:
            _exit_forked_child(error)
        seconds = self._stopwatch.stop()
        self._log_writer.close()
        _current_evaluation.reset(self._context_token)
        _running_evaluations.discard(self)
        if error is not None and not _contains_exception(error, (_TrialPruned,)):
            if _contains_exception(error, self._propagated_types):
                return False
            self.outcome = Outcome.of(error)
        self.outcome = replace(
            self.outcome,
            metrics=self._log_writer.progress.metrics | self.outcome.metrics,
            reports=self._reports,
            ignored_report_count=self._ignored_report_count,
            started_at=self._started_at,
            seconds=seconds,
        )
        return True

    def record_metrics(self, metrics: dict[str, Any]) -> None:
        self._log_writer.append_entry(self.task.redactor.redact_value(metrics))

    def record_report(self, score: float, step: int) -> None:
        """Record `score`, and raise `_TrialPruned` if the pruning rule says so.

        Only retained steps are stored, plus the latest step, which shows how far the trial got.
        A non-finite score is passed to the rule but not stored.
        """
        if self._latest_step is None:
            self._truncate_earlier_reports(step)
        elif step <= self._latest_step:
            self._ignored_report_count += 1
            return
        reports = self._reports.copy()
        if reports and next(reversed(reports)) != self._last_retained_step:
            reports.popitem()
        reports[step] = score
        if math.isfinite(score):
            self._reports, self._latest_step = reports, step
            if is_retained := is_retained_step(step, self._last_retained_step):
                self._last_retained_step = step
            self._log_writer.update_reports(reports, is_durable=is_retained)
        if self._log_writer.is_abandoned:  # The trial was aborted, on a thread.
            raise _TrialPruned
        rule = self.task.pruning_rule
        if rule is not None and rule.should_prune(MappingProxyType(reports)):
            if not math.isfinite(score):
                self.outcome = Outcome(Status.PRUNED, error=f"reported {score} at step {step}")
            raise _TrialPruned

    def _truncate_earlier_reports(self, first_step: int) -> None:
        """Drop the earlier attempts' reports from `first_step` on, since this one repeats them."""
        self._reports = {step: score for step, score in self._reports.items() if step < first_step}
        self._last_retained_step = None
        for step in self._reports:
            if is_retained_step(step, self._last_retained_step):
                self._last_retained_step = step


_current_evaluation: ContextVar[TrialContext] = ContextVar("ina_async_evaluation")
_running_evaluations: set[TrialContext] = set()
#: Set in a worker process, which runs one trial at a time.
is_worker_process = threading.Event()


def _find_current_evaluation() -> TrialContext | None:
    """Return the evaluation that the caller belongs to, or None.

    A thread that the objective starts does not inherit context variables. In a worker process it
    can only belong to the one running evaluation, so that is the fallback.
    """
    fallback = next(iter(_running_evaluations.copy()), None) if is_worker_process.is_set() else None
    return _current_evaluation.get(fallback)


def is_in_trial() -> bool:
    return _find_current_evaluation() is not None


def set_current_trial(task: "Task") -> None:
    """Make `current_trial` return `task` in this context. `report` and `log` have no effect."""
    _current_evaluation.set(TrialContext(replace(task, metric_log_path=None, pruning_rule=None)))


def report(score: float, step: float) -> None:
    """Report the intermediate `score` at `step`. With `prune=True`, an unpromising trial ends here.

    Outside a trial this does nothing, so the objective can also be called directly.
    """
    if evaluation := _current_evaluation.get(None):
        # The full validation takes as long as the rest of the call.
        evaluation.record_report(
            float(score), step if type(step) is int and step >= 0 else _parse_step(step)
        )


def _parse_step(step: float) -> int:
    is_integral = is_number(step) and step == int(step)  # Trainers often count epochs in floats.
    return require_count("step", int(step) if is_integral else step, minimum=0)


def log(**metrics: Any) -> None:
    """Record metrics that are kept even if the trial is later pruned, fails or times out.

    A value replaces the previous value of the same name, so log running totals. Outside a trial
    this does nothing.
    """
    if evaluation := _find_current_evaluation():
        evaluation.record_metrics(serialize_metric(metrics))
    elif _running_evaluations and threading.current_thread() is not threading.main_thread():
        raise InaError(
            "log() cannot determine which trial this thread belongs to; call it on the objective's "
            "thread, or start the thread with contextvars.copy_context().run or asyncio.to_thread"
        )


def current_trial() -> "Task":
    """Return the running trial: its `number`, `params`, `worker`, `seed`, `folder`, `resource`."""
    if evaluation := _find_current_evaluation():
        return evaluation.task
    raise InaError(
        "current_trial() must be called inside an objective, on the thread that the Engine uses"
    )


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # It may be None, broken or closed.
            stream.flush()


def _exit_forked_child(error: BaseException | None) -> NoReturn:
    """Exit a process that the objective forked, which would otherwise act as a second worker."""
    exit_code = error.code if isinstance(error, SystemExit) else error and describe_error(error)
    if not isinstance(exit_code, int | None):
        print(exit_code, file=sys.stderr)
        exit_code = 1
    flush_output()
    os._exit(exit_code or 0)


def _contains_exception(error: BaseException, exception_types: ExceptionTypes) -> bool:
    """Return whether `error` is one of `exception_types`, or is a group that contains one."""
    return BaseExceptionGroup("", [error]).subgroup(exception_types) is not None
