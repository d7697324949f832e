"""Pickles many values so that objects shared between them are still shared after unpickling.

With a single pickle, a worker would load values that it never uses. With one pickle per value, a
model and its optimizer would get separate copies of the weights. So values that share a mutable
object form a *group*, which is pickled and loaded as a unit.
"""

import enum
import functools
import logging
import re
import types
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from .pickling import CachedFunctionType, PickledValue, compute_checksum

#: Sharing one of these does not group two values: they are immutable, or are pickled by name.
STATELESS_TYPES = (
    *(str, bytes, tuple, frozenset, type, enum.Enum, re.Pattern, PurePath, logging.Logger),
    *(types.FunctionType, types.BuiltinFunctionType, types.ModuleType, types.CodeType),
    *(CachedFunctionType, np.dtype, np.ufunc),
)


@dataclass(frozen=True)
class ValueReference:
    """Refers to a value in `PickleGroups`."""

    #: The value's `id()` in the parent process.
    value_id: int
    checksum: int

    def matches_value(self, value: Any) -> bool:
        """Compare by pickle checksum, which needs neither `__eq__` nor loading the group."""
        return compute_checksum([value]) == self.checksum


class PickleGroupBuilder:
    """Collects values and groups them, in the parent process."""

    def __init__(self) -> None:
        #: By value id: the value, its pickle as a group of one, and its reference.
        self._entries: dict[int, tuple[Any, PickledValue, ValueReference]] = {}
        #: By value id: the ids in its group. The members of a group share one list.
        self._groups: dict[int, list[int]] = {}
        #: By id of a mutable object: the object, so that its id is not reused, and the id of the
        #: first value that contains it.
        self._owners: dict[int, tuple[Any, int]] = {}
        self._pinned_value_ids: set[int] = set()

    def add_value(self, value: Any, is_pinned: bool = False) -> ValueReference:
        """Return a reference to `value`. Propagate the exception if it cannot be pickled.

        A pinned value's group counts as in use even before the worker has loaded it.
        """
        value_id = id(value)
        if value_id not in self._entries:
            pickled, contained_objects = PickledValue.dump_and_list_objects([value])
            reference = ValueReference(value_id, pickled.compute_checksum())
            self._entries[value_id] = value, pickled, reference
            self._groups[value_id] = [value_id]
            for contained in filter(_has_mutable_state, contained_objects):
                _, owner_id = self._owners.setdefault(id(contained), (contained, value_id))
                self._merge_groups(value_id, owner_id)
        if is_pinned:
            self._pinned_value_ids.add(value_id)
        return self._entries[value_id][2]

    def build_groups(self) -> "PickleGroups":
        locations: dict[int, tuple[PickledValue, int]] = {}
        for value_id, member_ids in self._groups.items():
            if value_id not in locations:
                values = [self._entries[member_id][0] for member_id in member_ids]
                pickled = self._entries[value_id][1]
                if len(values) > 1:
                    pickled = PickledValue.from_value(values)
                for index, member_id in enumerate(member_ids):
                    locations[member_id] = pickled, index
        return PickleGroups(locations, self._pinned_value_ids)

    def _merge_groups(self, first_id: int, second_id: int) -> None:
        smaller, larger = sorted((self._groups[first_id], self._groups[second_id]), key=len)
        if smaller is not larger:
            larger += smaller
            self._groups |= dict.fromkeys(smaller, larger)


class PickleGroups:
    """Unpickles each group on first use, in a worker process."""

    def __init__(
        self, locations: dict[int, tuple[PickledValue, int]], pinned_value_ids: set[int]
    ) -> None:
        #: By value id: the pickle of its group, and its index in that group.
        self._locations = locations
        self._pinned_value_ids = pinned_value_ids
        self._loaded_groups: dict[int, list[Any]] = {}

    def get_group_id(self, reference: ValueReference) -> int:
        return id(self._locations[reference.value_id][0])

    @functools.cached_property
    def _pinned_group_ids(self) -> set[int]:
        return {id(self._locations[value_id][0]) for value_id in self._pinned_value_ids}

    def is_in_use(self, reference: ValueReference) -> bool:
        group_id = self.get_group_id(reference)
        return group_id in self._loaded_groups or group_id in self._pinned_group_ids

    def load_value(self, reference: ValueReference) -> Any:
        pickled, index = self._locations[reference.value_id]
        group_id = self.get_group_id(reference)
        if group_id not in self._loaded_groups:
            self._loaded_groups[group_id] = pickled.load()
        return self._loaded_groups[group_id][index]


def _has_mutable_state(value: Any) -> bool:
    return type(value) is not object and not issubclass(type(value), STATELESS_TYPES)
