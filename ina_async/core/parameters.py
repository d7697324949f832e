"""The parameter types. Each maps between its values and a coordinate in [0, 1]."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import SpaceError, is_number
from .credentials import format_value

Array = NDArray[np.float64]
#: The sentinel for a missing value, because None is a valid value.
NO_VALUE: Any = ...


class PresetEntry(NamedTuple):
    """Identifies a parameter of a preset."""

    preset_name: str
    parameter_name: str


class PresetKey(str):
    """A key of a preset's dict. It marks whichever parameter is stored under it."""

    preset_entry: PresetEntry


class Parameter(ABC):
    """One axis of a space. `size` is its number of values: infinite for a continuous `Float`."""

    size: float
    #: Set if the prior of a preset applies to this parameter.
    preset_entry: PresetEntry | None = None

    def __init__(self, when: Mapping[str, Any] | None) -> None:
        if not isinstance(when, Mapping | None):
            raise SpaceError(
                f"when={format_value(when)}: expected a dict such as {{'boosting': 'dart'}}"
            )
        self.when = dict(when or {})
        self.default = NO_VALUE

    @property
    def has_default(self) -> bool:
        """Whether `default=` was passed."""
        return self.default is not NO_VALUE

    def _set_default(self, default: Any) -> None:
        try:
            self.default = default if default is NO_VALUE else self.validate_value(default)
        except SpaceError as error:
            raise SpaceError(f"{self}: the default {error}") from None

    def contains_value(self, value: Any) -> bool:
        """Return whether `value` is valid for this parameter."""
        try:
            self.encode(value)
        except SpaceError:
            return False
        return True

    @abstractmethod
    def decode(self, coordinate: float) -> Any:
        """Return the value at `coordinate`."""

    @abstractmethod
    def encode(self, value: Any) -> float:
        """Return the coordinate of `value`. Raise `SpaceError` if the value is invalid."""

    @abstractmethod
    def validate_value(self, value: Any) -> Any:
        """Return a user-supplied `value` in its stored form. Raise `SpaceError` if invalid."""

    @abstractmethod
    def find_nearest_value(self, value: Any) -> Any:
        """Return the valid value that is nearest to `value`, or NO_VALUE if none is comparable."""

    def is_same_value(self, value: Any, other: Any) -> bool:
        """Return whether `value` and `other` are both valid and have the same coordinate."""
        return (
            self.contains_value(value)
            and self.contains_value(other)
            and self.encode(value) == self.encode(other)
        )

    @abstractmethod
    def get_value(self, index: int) -> Any:
        """Return the value at `index`, for a parameter with a finite `size`."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the parameter's type and domain in built-in types."""


class Number(Parameter):
    """The base class of `Float` and `Int`. With `step`, each value covers the cell around it."""

    def __init__(
        self, low: Any, high: Any, log: bool, step: Any, when: Mapping[str, Any] | None
    ) -> None:
        super().__init__(when)
        if log not in (True, False):
            raise SpaceError(f"log={log!r}: expected a boolean (true or false, without quotes)")
        self.log = bool(log)
        self.low, self.high = self._cast_argument("low", low), self._cast_argument("high", high)
        self.step = None if step is None else self._cast_argument("step", step)
        self._validate_range()
        self.size = 1 if low == high else math.inf
        lower_edge, upper_edge = self.low, self.high
        if self.step:
            # With Decimal, 0.1 + 2 * 0.1 is exactly 0.3.
            self._exact_low, self._exact_step = Decimal(str(self.low)), Decimal(str(self.step))
            # The tolerance keeps `high` on the grid for an inexact step such as 2 / 3.
            step_count = (Decimal(str(self.high)) - self._exact_low) / self._exact_step
            self.size = int(step_count + Decimal("1e-9") * isinstance(self.step, float)) + 1
            if self.size > sys.float_info.max:
                raise SpaceError(
                    f"{self}: (high - low) / step overflows a float; "
                    "use a larger step or a narrower range"
                )
            lower_edge = max(self.low - self.step / 2, self.low / 2 if log else -math.inf)
            upper_edge = self.get_value(self.size - 1) + self.step / 2
        self.origin = self._apply_scale(lower_edge)
        self.span = self._apply_scale(upper_edge) - self.origin or 1.0
        if math.isinf(self.span):
            raise SpaceError(f"{self}: high - low overflows a float; use a narrower range")
        if self.step and self.size < 2**40 and self.step < math.ulp(upper_edge) * 4:
            raise SpaceError(
                f"{self}: step is below the floating-point resolution at high; "
                "search an offset from low instead"
            )

    @abstractmethod
    def _cast_argument(self, name: str, value: Any) -> float: ...

    def _validate_range(self) -> None:
        if self.low > self.high:
            raise SpaceError(f"{self}: expected low <= high; swap the bounds")
        if self.log and self.low <= 0:
            raise SpaceError(f"{self}: log=True requires low > 0; increase low or remove log")
        if self.step is not None and self.step <= 0:
            raise SpaceError(f"{self}: expected step > 0")

    def _apply_scale(self, value: float) -> float:
        return math.log(value) if self.log else value

    def get_value(self, index: int) -> Any:
        if not index or not self.step:
            return self.low
        value = type(self.low)(self._exact_low + index * self._exact_step)
        is_upper_bound = isinstance(value, float) and self.high - value < self.step * 1e-9
        return self.high if is_upper_bound else value

    def round_value(self, value: float) -> Any:
        """Return the valid value that is nearest to `value`."""
        if self.step:
            return self.get_value(
                min(max(round((value - self.low) / self.step), 0), int(self.size) - 1)
            )
        return self.low if value <= self.low else self.high if value >= self.high else float(value)

    def find_nearest_value(self, value: Any) -> Any:
        return type(self.low)(self.round_value(value)) if is_number(value) else NO_VALUE

    def decode(self, coordinate: float) -> Any:
        if not 0 < coordinate < 1:
            return self.round_value(self.high if coordinate >= 1 else self.low)
        scaled = self.origin + coordinate * self.span
        return self.round_value(math.exp(scaled) if self.log else scaled)

    def encode(self, value: Any) -> float:
        if not (type(value) in (float, int) or is_number(value)):
            raise SpaceError(f"{format_value(value)} is not a number")
        if not self.low <= value <= self.high:
            raise SpaceError(f"{value!r} is outside the range {self.low} to {self.high}")
        if self.step and abs(self.round_value(value) - value) > self.step * 1e-6:
            raise SpaceError(
                f"{value!r} is not on the grid of step={self.step}; "
                f"the nearest valid value is {self.round_value(value)}"
            )
        return (self._apply_scale(value) - self.origin) / self.span

    def validate_value(self, value: Any) -> Any:
        self.encode(value)
        return type(self.low)(self.round_value(value))

    def to_dict(self) -> dict[str, Any]:
        return {
            "type": type(self.low).__name__,
            "low": self.low,
            "high": self.high,
            "log": self.log,
            "step": self.step,
        }

    def __repr__(self) -> str:
        log = ", log=True" if self.log else ""
        step = "" if self.step in (None, 1) else f", step={self.step}"
        return f"{type(self).__name__}({self.low}, {self.high}{log}{step})"


class Float(Number):
    """A real number from `low` to `high`, inclusive.

    Args:
        low: The lower bound.
        high: The upper bound.
        log: Search on a log scale, which suits a range of several orders of magnitude.
        step: Restrict the values to `low`, `low + step`, `low + 2 * step` and so on.
        when: The values of other parameters for which this one is active: `{"solver": "sgd"}`.
        default: The value in the first trial, and in stored trials that predate it.
    """

    def __init__(
        self,
        low: float,
        high: float,
        *,
        log: bool = False,
        step: float | None = None,
        when: Mapping[str, Any] | None = None,
        default: float = NO_VALUE,
    ) -> None:
        super().__init__(low, high, log, step, when)
        self._set_default(default)

    def _cast_argument(self, name: str, value: Any) -> float:
        if not is_number(value):
            raise SpaceError(f"Float {name}={value!r}: expected a finite number")
        # Converted via str, so that np.float32(0.1) becomes exactly 0.1.
        return float(str(value) if isinstance(value, np.floating) else value)


class Int(Number):
    """An integer from `low` to `high`, inclusive. The arguments are as for `Float`."""

    def __init__(
        self,
        low: int,
        high: int,
        *,
        log: bool = False,
        step: int = 1,
        when: Mapping[str, Any] | None = None,
        default: int = NO_VALUE,
    ) -> None:
        super().__init__(low, high, log, 1 if step is None else step, when)
        self._set_default(default)

    def _cast_argument(self, name: str, value: Any) -> int:
        if not is_number(value) or value != int(value):
            raise SpaceError(
                f"Int {name}={value!r}: expected an integer; use Float for real numbers"
            )
        return int(value)


class Choice(Parameter):
    """One of several unordered values.

    Args:
        choices: A list of numbers, strings, booleans, None and tuples of those; or a dict of any
            objects by label. The objective receives the object; stores and logs record the label.
            A value that contains parameters is a branch, and is passed with their values.
        when: The values of other parameters for which this one is active: `{"solver": "sgd"}`.
        default: The value or label in the first trial, and in stored trials that predate it.
    """

    size: int

    def __init__(
        self,
        choices: Iterable[Any] | Mapping[str, Any],
        *,
        when: Mapping[str, Any] | None = None,
        default: Any = NO_VALUE,
    ) -> None:
        super().__init__(when)
        if isinstance(choices, str | bytes | set | frozenset) or not isinstance(choices, Iterable):
            raise SpaceError(
                f"Choice({format_value(choices)}): expected a list, or a dict of objects by label"
            )
        self.is_labelled = isinstance(choices, Mapping)
        self.labels = tuple(_to_label(choice) for choice in choices)
        self.values = tuple(choices.values()) if isinstance(choices, Mapping) else self.labels
        self.size = len(self.labels)
        # Keyed by repr, because 1, 1.0 and True compare equal but are distinct choices.
        self._indices = {repr(label): index for index, label in enumerate(self.labels)}
        if not self.labels:
            raise SpaceError(f"{self}: expected at least one choice")
        if len(self._indices) < self.size:
            raise SpaceError(f"{self}: duplicate choices; list each value once")
        self._set_default(default)

    @property
    def has_hidden_values(self) -> bool:
        """Whether the objective receives other values than the labels that are stored."""
        return self.values is not self.labels

    def get_index(self, value: Any) -> int:
        """Return the index of a label or a labelled object."""
        label_index = (
            self._indices.get(repr(_unwrap_numpy_scalars(value))) if is_storable(value) else None
        )
        if label_index is not None:
            return label_index
        for index, choice in enumerate(self.values):
            if choice is value or (is_storable(choice) and is_storable(value) and choice == value):
                return index
        raise SpaceError(f"{self.format_invalid_value(value)} is not one of {list(self.labels)}")

    def format_invalid_value(self, value: Any) -> str:
        """Show only the type of a `value` that resembles the hidden values, which may be secret."""
        is_hidden = self.has_hidden_values and type(value) in map(type, self.values)
        return f"<{type(value).__name__}>" if is_hidden else format_value(value)

    def get_value(self, index: int) -> Any:
        return self.labels[index]

    def find_nearest_value(self, value: Any) -> Any:
        if self.contains_value(value):
            return self.validate_value(value)
        numbers = filter(is_number, self.labels if is_number(value) else ())
        return min(numbers, key=lambda number: abs(number - value), default=NO_VALUE)

    def decode(self, coordinate: float) -> Any:
        return self.labels[min(max(int(coordinate * self.size), 0), self.size - 1)]

    def encode(self, value: Any) -> float:
        return (self.get_index(value) + 0.5) / self.size

    def validate_value(self, value: Any) -> Any:
        return self.labels[self.get_index(value)]

    def to_dict(self) -> dict[str, Any]:
        return {"type": "choice", "choices": list(self.labels)}

    def __repr__(self) -> str:
        return f"Choice({list(self.labels)})"


class MaskedChoice(Choice):
    """A constant or a list of choices that contains a credential, and is stored as `labels`.

    It does not count as labelled, so a resume does not compare its values, which can be rotated.
    """

    def __init__(self, choice: Choice, labels: list[Any]) -> None:
        super().__init__(labels, when=choice.when)
        self.values, self.preset_entry = choice.values, choice.preset_entry
        self._set_default(choice.default)


def _unwrap_numpy_scalars(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_unwrap_numpy_scalars, value))
    return value.item() if isinstance(value, np.generic) else value


def is_storable(value: Any) -> bool:
    """Return whether `value` is unchanged after being written to a store and read back."""
    if type(value) is tuple:
        return all(map(is_storable, value))
    return value is None or (
        type(_unwrap_numpy_scalars(value)) in (str, int, float, bool) and value == value
    )


def convert_to_storable(name: str, value: Any) -> Any:
    """Return the `value` of the parameter `name` in built-in types."""
    if not is_storable(value):
        raise SpaceError(
            f"{name!r}: a value of type {type(value).__name__} cannot be stored; expected a "
            "number other than NaN, a string, None or a tuple of those"
        )
    return _unwrap_numpy_scalars(value)


def _to_label(value: Any) -> Any:
    if not is_storable(value):
        raise SpaceError(
            f"the choice {format_value(value)} cannot be stored: expected a number other than NaN, "
            "a string, None or a tuple of those; for other objects use a label: "
            "Choice({'name': value})"
        )
    return _unwrap_numpy_scalars(value)
