"""Decides which failed trials are retried, and computes their backoff."""

import re
from collections.abc import Iterator
from typing import Any

from ..core.outcome import Outcome, get_qualified_name
from ..core.trial import Status, Trial
from ..errors import ConfigError, require_count

#: The backoff before the second attempt. It doubles with each attempt, up to MAX_BACKOFF_SECONDS.
INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60.0
#: A backoff grows by up to this fraction, so that trials that hit the same rate limit spread out.
JITTER_FRACTION = 0.25
#: An attempt is repeated after at most this many `RetryAfter` exceptions. The next fails its trial.
MAX_RETRY_AFTER_COUNT = 50


class RetryPolicy:
    """The `retries` and `retry_on` arguments of `Engine`."""

    def __init__(self, max_retries: int, retry_on: Any) -> None:
        self.max_retries = require_count("retries", max_retries, minimum=0)
        self._exception_types = (
            tuple(retry_on) if isinstance(retry_on, tuple | list) else (retry_on,)
        )
        if not all(map(_is_exception_type, self._exception_types)):
            raise ConfigError(
                f"retry_on={retry_on!r}: expected exception classes, as in (OSError,)"
            )

    def should_retry(self, trial: Trial, outcome: Outcome) -> bool:
        """Return whether `trial`, whose attempt has just ended with `outcome`, is retried."""
        matches_retry_on = any(
            get_qualified_name(exception_type) in outcome.exception_types
            for exception_type in self._exception_types
        )
        is_retryable = matches_retry_on or _is_timeout_or_crash(trial)
        return trial.attempts <= self.max_retries and is_retryable and outcome.retry_after is None

    def should_retry_stored(self, trial: Trial) -> bool:
        """Return whether a stored `trial` is retried. Only its exception's class name is known."""
        if trial.attempts > self.max_retries or not trial.status.is_failure:
            return False
        if _is_timeout_or_crash(trial):
            return True
        name_match = re.match(r"(\w+)(: |$)", trial.cause or "")
        retryable_names = (
            subclass.__name__
            for exception_type in self._exception_types
            for subclass in _iter_class_tree(exception_type)
        )
        return name_match is not None and (
            Exception in self._exception_types or name_match[1] in retryable_names
        )


def compute_backoff(attempt: int, seed: int) -> float:
    """Return the seconds to wait before `attempt` (>= 2). The 32-bit `seed` sets the jitter."""
    backoff = INITIAL_BACKOFF_SECONDS * 2.0 ** min(attempt - 2, 30)
    return min(backoff, MAX_BACKOFF_SECONDS) * (1 + JITTER_FRACTION * seed / 2**32)


def _is_exception_type(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def _is_timeout_or_crash(trial: Trial) -> bool:
    return trial.status in (Status.TIMEOUT, Status.CRASHED)


def _iter_class_tree(base_class: type[BaseException]) -> Iterator[type[BaseException]]:
    """Yield `base_class` and all of its subclasses, recursively."""
    yield base_class
    for subclass in base_class.__subclasses__():
        yield from _iter_class_tree(subclass)
