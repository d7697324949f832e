"""Keeps labelled objects and credentials out of a trial's metrics and error.

They appear there when an objective returns or logs its params or its configuration, and when a
client library quotes a URL, a header or a command in an exception.
"""

import functools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from numbers import Number
from os import PathLike
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

from .credentials import (
    MASK,
    MIN_CREDENTIAL_LENGTH,
    find_credentials,
    mask_environment_credentials,
    mask_evident_credentials,
)
from .outcome import Outcome
from .parameters import is_storable
from .trial import Trial

#: A shorter text, such as an enum member's name, also occurs by chance and contains no secret.
MIN_OBJECT_TEXT_LENGTH = 16
#: The text of these is an ordinary value, which a metric may contain on purpose.
PUBLIC_TYPES = (type, PathLike, Number, str)
CONTAINER_TYPES = (dict, list, tuple, set, frozenset)
MAX_SEARCH_DEPTH = 5
#: The limits for one container or object, and for a labelled value in total.
MAX_MEMBER_COUNT = 100
MAX_SEARCHED_VALUE_COUNT = 2000

Evaluation = TypeVar("Evaluation", Trial, Outcome)


class Redactor:
    """Redacts one trial. `hidden_values` has (parameter name, label, value) for each of those."""

    def __init__(self, hidden_values: Iterable[tuple[str, Any, Any]] = ()) -> None:
        self._hidden_values = list(hidden_values)

    def redact_evaluation(self, evaluation: Evaluation) -> Evaluation:
        if not (evaluation.metrics or evaluation.error):
            return evaluation
        metrics, error = self.redact_value([evaluation.metrics, evaluation.error])
        return replace(evaluation, metrics=metrics, error=error)

    def redact_value(self, value: Any, name: Any = "") -> Any:
        """Return JSON data with labels in place of labelled values, and MASK for credentials."""
        if isinstance(value, dict):
            return {self.redact_value(k): self.redact_value(item, k) for k, item in value.items()}
        if isinstance(value, list):
            return [self.redact_value(item, name) for item in value]
        if not isinstance(value, str):
            return value
        if self._replacements:
            value = self._pattern.sub(lambda match: self._replacements[match[0]], value)
        return mask_evident_credentials(name, mask_environment_credentials(value))

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        # The longest text is first, since an object's text contains its credentials.
        texts = sorted(self._replacements, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, texts)))

    @functools.cached_property
    def _replacements(self) -> dict[str, str]:
        replacements: dict[str, str] = {}
        for name, label, value in self._hidden_values:
            replacements |= dict.fromkeys(_iter_object_texts(value), str(label))
            for text in _iter_credential_texts(name, value):
                replacements[text] = str(label) if type(value) is str and text == value else MASK
        return replacements


def _iter_object_texts(value: Any) -> Iterator[str]:
    """Yield the texts of the objects that `value` is, or has in its containers."""
    for _, member in _walk_members("", value, searches_objects=False):
        if not issubclass(type(member), (*PUBLIC_TYPES, *CONTAINER_TYPES)) and not is_storable(
            member
        ):
            with suppress(Exception):  # A broken `__repr__` must not cost the result.
                texts = repr(member), str(member)
                yield from (text for text in texts if len(text) >= MIN_OBJECT_TEXT_LENGTH)


def _iter_credential_texts(name: str, value: Any) -> Iterator[str]:
    """Yield each credential in `value`, also as `repr` and URLs escape it."""
    for member_name, member in _walk_members(name, value, searches_objects=True):
        for credential in find_credentials(member_name, member):
            if len(credential) >= MIN_CREDENTIAL_LENGTH:
                yield from (credential, repr(credential)[1:-1])
                encoded = credential.encode(errors="replace")
                yield from (quote(encoded), quote(encoded, safe=""), quote_plus(encoded))


def _walk_members(name: str, value: Any, searches_objects: bool) -> Iterator[tuple[Any, Any]]:
    """Yield `value` and its nested members with their names, breadth first."""
    queue: deque[tuple[Any, Any, int]] = deque([(name, value, 0)])
    remaining_count = MAX_SEARCHED_VALUE_COUNT
    while queue:
        name, value, depth = queue.popleft()
        yield name, value
        is_container = issubclass(type(value), (Mapping, *CONTAINER_TYPES))
        if depth < MAX_SEARCH_DEPTH and (is_container or searches_objects):
            with suppress(Exception):  # A custom container may raise, or change meanwhile.
                limit = min(MAX_MEMBER_COUNT, remaining_count)
                for member_name, member in islice(_iter_members(name, value), limit):
                    queue.append((member_name, member, depth + 1))
                    remaining_count -= 1


def _iter_members(name: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    """Uses no attribute access on unknown types, which would run code on a proxy."""
    cls = type(value)
    if issubclass(cls, Mapping):
        yield from value.items()
    elif issubclass(cls, CONTAINER_TYPES):  # The items of a plain sequence have its name.
        field_names = getattr(cls, "_fields", None)
        yield from (
            zip(field_names, value, strict=True) if field_names else ((name, i) for i in value)
        )
    elif issubclass(cls, functools.partial):
        yield from ((name, value.func), (name, value.args), (name, value.keywords))
    elif cls is MethodType:
        yield name, value.__self__
    elif cls is FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield from ((variable, cell.cell_contents) for variable, cell in cells)
    elif not issubclass(cls, (*PUBLIC_TYPES, ModuleType)):
        with suppress(AttributeError):
            yield from object.__getattribute__(value, "__dict__").items()
        for base in cls.__mro__:
            for slot_name, slot in vars(base).items():
                if type(slot) is MemberDescriptorType:
                    with suppress(AttributeError):  # The slot is empty.
                        yield slot_name, slot.__get__(value)
