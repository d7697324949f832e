"""The exceptions and warnings that ina_async raises, and validators for scalar arguments."""

import math
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from .text import escape_multiline_text


class InaError(Exception):
    """The base class of all errors that ina_async raises deliberately."""

    def __str__(self) -> str:
        """Escape control characters, since messages quote text from programs and stores."""
        return escape_multiline_text(super().__str__())


class ConfigError(InaError, ValueError):
    """An argument is invalid."""


class SpaceError(ConfigError):
    """A space, a start point or a parameter constraint is invalid."""


class StoreError(InaError):
    """A store cannot be opened, resumed or written."""


class AnotherRun(StoreError):
    """A store contains a run with a different space, direction or objective."""

    def __init__(self, message: str, changes: Sequence[str] = (), version: str = "") -> None:
        super().__init__(message)
        #: One message per difference.
        self.changes = changes
        #: If only the objective differs, the value of `version=` that resumes the stored run.
        self.version = version


class BackendError(InaError):
    """A backend cannot run the objective at all."""


class LogError(InaError):
    """A trial log cannot be written. This ends the run unless the run also has a store."""


class AllTrialsFailed(InaError):
    """A run ended with failed trials and no successful trial."""


class RetryAfter(Exception):
    """Raised by an objective to repeat its attempt later. No other trial starts until then.

    Args:
        seconds: The delay: a number, or the text of an HTTP `Retry-After` header.
    """

    def __init__(self, seconds: float | str) -> None:
        delay = _parse_retry_after_header(seconds) if isinstance(seconds, str) else seconds
        if not is_number(delay):
            raise ConfigError(
                f"seconds={seconds!r}: expected a number, or the text of a Retry-After header"
            )
        #: Zero if the time has already passed.
        self.seconds = max(float(delay), 0.0)
        super().__init__(self.seconds)


def _parse_retry_after_header(text: str) -> float:
    """Return the seconds of a number or until an HTTP date, or NaN for any other text."""
    from email.utils import mktime_tz, parsedate_tz  # Lazy: slow to import.

    with suppress(ValueError):
        return mktime_tz(date) - time.time() if (date := parsedate_tz(text)) else float(text)
    return math.nan


class SearchWarning(UserWarning):
    """A search continued although many trials failed, or an earlier run was unusable."""


class ObserverWarning(UserWarning):
    """An observer failed."""


def emit_warning(message: str, stacklevel: int = 1) -> None:
    """Emit a `SearchWarning`. `stacklevel` counts from the caller, as for `warnings.warn`."""
    warnings.warn(escape_multiline_text(message), SearchWarning, stacklevel=stacklevel + 1)


def is_number(value: object) -> bool:
    """Return whether `value` is a finite real number other than a bool."""
    try:
        return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    except OverflowError:  # An int that is too large for a float.
        return False


def require_count(name: str, value: Any, minimum: int = 1, alternative: str = "") -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        expected = f"an integer >= {minimum}" + (alternative and f", or {alternative}")
        raise ConfigError(f"{name}={value!r}: expected {expected}")
    return int(value)


def require_duration(name: str, value: Any) -> float:
    if not is_number(value) or value <= 0:
        raise ConfigError(f"{name}={value!r}: expected a number of seconds > 0")
    return float(value)
