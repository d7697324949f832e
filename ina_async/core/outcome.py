"""How an evaluation ended: its `Status`, and the `Outcome` of a return value or exception."""

import errno
import inspect
import math
import re
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum
from fractions import Fraction
from typing import Any

from ..errors import ConfigError, RetryAfter, is_number

MAX_TRACEBACK_LENGTH = 8000
MAX_ERROR_SUMMARY_LENGTH = 2000
MAX_SCORE_TEXT_LENGTH = 100
#: After one of these errors, every CUDA call in the process fails.
STICKY_CUDA_ERROR_PATTERN = re.compile(
    "device-side assert|illegal (memory access|instruction)|launch failure|misaligned address"
)
#: The process has run out of file descriptors, threads or memory.
RESOURCE_EXHAUSTION_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)

#: Decimal and hexadecimal numbers and memory sizes, which vary between errors with the same cause.
NUMBER_PATTERN = re.compile(
    r"([-+.,]?(\b(0x)?[a-f]*\d[\da-f]*\b|\d+(e(?=[-+]?\d))?))+( ?([KMGT]i?B|bytes)\b)?",
    re.IGNORECASE,
)


class Status(StrEnum):
    """The state of a trial: pending, or how it ended."""

    PENDING = "pending"
    OK = "ok"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CRASHED = "crashed"
    PRUNED = "pruned"
    ABORTED = "aborted"
    CANCELLED = "cancelled"

    @property
    def is_finished(self) -> bool:
        """Whether the trial counts towards the `trials` limit."""
        return self not in ("pending", "cancelled")

    @property
    def is_failure(self) -> bool:
        """Whether the trial raised an exception, timed out or crashed."""
        return self in ("failed", "timeout", "crashed")


@dataclass(frozen=True, slots=True)
class Outcome:
    """The result of one evaluation. It is small and picklable, so any backend can transfer it.

    Fields that `Trial` also has are documented there.

    Attributes:
        is_fatal: The worker process cannot be reused, as after `SystemExit` or a CUDA assert.
        may_be_worker_fault: The error is of a type that a leak or a corrupted library causes.
        lacks_score: The objective returned a dict without "score", which is valid if the
            objectives are named.
        exception_types: The qualified names of the exception's class and bases, for `retry_on`.
        ignored_report_count: The number of `report` calls whose step did not increase.
        spent: The totals that were logged before a shutdown signal made the evaluation start again.
        retry_after: The seconds of a `RetryAfter` that the objective raised.
    """

    status: Status
    score: float | None = None
    metrics: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    reports: dict[int, float] = field(default_factory=dict)
    started_at: float | None = None
    seconds: float | None = None
    is_fatal: bool = False
    may_be_worker_fault: bool = False
    scores: dict[str, float] = field(default_factory=dict)
    lacks_score: bool = False
    exception_types: tuple[str, ...] = ()
    ignored_report_count: int = 0
    spent: dict[str, float] = field(default_factory=dict)
    retry_after: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "status", Status(self.status))
        if not (is_number(self.score) if self.status is Status.OK else self.score is None):
            raise ConfigError(f"{self}: expected a finite score if status is 'ok', otherwise None")

    @classmethod
    def of(cls, value: Any) -> "Outcome":
        """Create an outcome from a score, a dict with "score" and metrics, or an exception."""
        if isinstance(value, BaseException):
            return cls._from_exception(value)
        metrics = {}
        if isinstance(value, Mapping):
            metrics = {
                str(name): serialize_metric(item) for name, item in value.items() if name != "score"
            }
            if "score" not in value:
                error = f"the objective returned a dict with no 'score', only {list(metrics)}"
                return cls(Status.FAILED, metrics=metrics, error=error, lacks_score=True)
            value = value["score"]
        if inspect.isawaitable(value):
            error = (
                f"the score is an awaitable ({type(value).__name__}); write the objective as "
                "`async def`, and await the score before returning it"
            )
            return cls(Status.FAILED, metrics=metrics, error=error)
        score = _to_float_or_nan(value)
        if math.isfinite(score):
            return cls(Status.OK, score, metrics)
        error = f"the score {_describe_score(value)} is not a finite number"
        return cls(Status.FAILED, metrics=metrics, error=error)

    @classmethod
    def _from_exception(cls, error: BaseException) -> "Outcome":
        description = describe_error(error)
        is_sticky_cuda_error = bool(STICKY_CUDA_ERROR_PATTERN.search(description.split("\n")[0]))
        # Native libraries raise RuntimeError or a class of their own, such as XGBoostError.
        is_library_error = isinstance(error, RuntimeError) or type(error).__module__ != "builtins"
        is_exhaustion = isinstance(error, OSError) and error.errno in RESOURCE_EXHAUSTION_ERRNOS
        return cls(
            Status.FAILED,
            error=description,
            exception_types=tuple(map(get_qualified_name, type(error).__mro__)),
            is_fatal=is_sticky_cuda_error or isinstance(error, SystemExit | MemoryError),
            may_be_worker_fault=is_library_error or is_exhaustion,
            retry_after=_find_retry_after(error),
        )


def _find_retry_after(error: BaseException) -> float | None:
    """Return the longest delay of a `RetryAfter`, which a task group may have wrapped."""
    if isinstance(error, BaseExceptionGroup):
        delays = map(_find_retry_after, error.exceptions)
        return max((delay for delay in delays if delay is not None), default=None)
    return error.seconds if isinstance(error, RetryAfter) else None


def describe_error(error: BaseException) -> str:
    """Return the exception's type and message, followed by its traceback, both truncated."""
    exception = traceback.TracebackException.from_exception(error)
    summary = f"{type(error).__name__}: {exception}".removesuffix(": ")[:MAX_ERROR_SUMMARY_LENGTH]
    details = "".join(exception.format())[-MAX_TRACEBACK_LENGTH:] if error.__traceback__ else ""
    # Undecodable file names put lone surrogates in messages, which cannot be encoded as UTF-8.
    return f"{summary}\n\n{details}".strip().encode(errors="backslashreplace").decode()


def get_qualified_name(cls: type) -> str:
    """Return a name for `cls` that is the same in the parent process and in a worker."""
    return f"{cls.__module__}.{cls.__name__}"


def normalize_error_message(error: str | None) -> str:
    """Return the first line of `error` with numbers replaced by "#", for grouping failures."""
    return NUMBER_PATTERN.sub("#", (error or "").partition("\n")[0])


def _describe_score(value: Any) -> str:
    """Omit a long text, since redaction would not recognize a secret that is truncated."""
    with suppress(Exception):
        if len(text := repr(value)) <= MAX_SCORE_TEXT_LENGTH:
            return f"{text} ({type(value).__name__})"
    return f"of type {type(value).__name__}"


def _to_float_or_nan(value: Any) -> float:
    if isinstance(value, str | bytes | bool | complex):
        return math.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return math.nan


def serialize_metric(metric: Any) -> Any:
    """Convert `metric` to built-in JSON types. An unsupported object becomes a string."""
    if hasattr(metric, "tolist"):
        metric = metric.tolist()
    # Monetary costs often have these types, and `budget=` must be able to sum them.
    if isinstance(metric, Decimal | Fraction):
        return float(metric)
    if isinstance(metric, Mapping):
        return {str(key): serialize_metric(item) for key, item in metric.items()}
    if isinstance(metric, list | tuple):
        return [serialize_metric(item) for item in metric]
    return metric if type(metric) in (type(None), str, int, float, bool) else str(metric)
