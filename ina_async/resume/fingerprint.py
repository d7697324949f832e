"""Hashes how an object was configured, so that a resume detects a change without storing it.

Data is hashed by value. Any other object is hashed by its class name and by the attributes that
hold its constructor's arguments. Its other attributes, such as fitted weights, counters and
connections, are run-time state, which differs between processes.
"""

import argparse
import datetime
import functools
import hashlib
import inspect
import os
import re
from collections import ChainMap, UserDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from numbers import Number
from pathlib import Path, PurePath
from types import (
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any
from uuid import UUID

import numpy as np

from ..core.credentials import is_credential, may_name_credential
from ..user_code import is_user_class, is_user_file
from .constructors import Constructor, inspect_constructor

#: In hex digits. One in 65,536 guesses matches any fingerprint, so it cannot identify a password.
FINGERPRINT_LENGTH = 4
MAX_DEPTH = 30
#: A larger array, which may be a memory-mapped data set, is sampled at regular intervals.
MAX_ARRAY_SIZE = 1_000_000
SCALAR_TYPES = (
    *(NoneType, Number, str, bytes, bytearray, range, re.Pattern, UUID, np.dtype),
    *(datetime.date, datetime.time, datetime.timedelta),
)
#: The random name of a directory from `tempfile`.
TEMPORARY_NAME_PATTERN = re.compile(r"\btmp[a-z0-9_]{8}\b")
#: These libraries' tables and tensors are in memory, so converting them computes nothing.
ARRAY_PACKAGES = ("pandas", "polars", "pyarrow", "torch")
#: The type of a signature's default for a factory, in dataclasses, pydantic and attrs.
FACTORY_MARKER_NAMES = ("_HAS_DEFAULT_FACTORY_CLASS", "_Nothing")


def compute_fingerprint(value: Any) -> str:
    """Return a short digest that is the same in every process."""
    return compute_fingerprints(value, base_directories=())[0]


def compute_fingerprints(value: Any, base_directories: Iterable[Path]) -> list[str]:
    """Return alternative digests: two values are the same if they have one in common.

    There is more than one only if `value` contains absolute paths. Those may have moved with the
    project, whose root is one of `base_directories` or one of their ancestors.
    """
    hasher = _ObjectHasher()
    fingerprint = hasher.hash_value(value)[:FINGERPRINT_LENGTH]
    if not (paths := list(dict.fromkeys(hasher.absolute_paths))):
        return [fingerprint]
    descriptions: list[Any] = [list(map(_format_path, paths))]
    for index, directory in enumerate(base_directories):
        for level, root in enumerate([directory, *directory.parents][:-1]):
            moved_paths = [p.relative_to(root) if p.is_relative_to(root) else p for p in paths]
            if moved_paths != paths:
                descriptions.append((index, level, list(map(_format_path, moved_paths))))
    # The paths are hashed apart, so that the alternatives reveal no more about a secret.
    return [fingerprint + _hash_description(item)[:FINGERPRINT_LENGTH] for item in descriptions]


class _ObjectHasher:
    """Uses `type()` and no attribute access, which would run code on a proxy or a lazy object."""

    def __init__(self) -> None:
        #: By id. Keeping the object prevents its id from being reused.
        self._digests: dict[int, tuple[Any, str]] = {}
        self._depth = 0
        self._get_constructor: Callable[[type], Constructor] = functools.cache(inspect_constructor)
        #: These are not part of any digest. Their order is the same in every process.
        self.absolute_paths: list[Path] = []

    def hash_value(self, value: Any) -> str:
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "cycle"
            self._depth += 1
            description: Any = type(value).__name__
            with suppress(Exception):  # No object may prevent a run from starting.
                if self._depth < MAX_DEPTH:
                    description = self._describe_value(value)
            self._depth -= 1
            self._digests[id(value)] = value, _hash_description(description)
        return self._digests[id(value)][1]

    def _describe_value(self, value: Any) -> Any:
        cls = type(value)
        if issubclass(cls, Enum):
            return cls.__name__, value.name
        if issubclass(cls, np.generic):
            return value.item()
        if issubclass(cls, SCALAR_TYPES):
            return value
        if issubclass(cls, PurePath):
            if not value.is_absolute():
                return _format_path(value)
            self.absolute_paths.append(Path(os.path.realpath(value)))
            return "absolute path"
        if issubclass(cls, np.ndarray):
            items = np.asarray(value).flat[:: 1 + value.size // MAX_ARRAY_SIZE]
            if value.dtype.hasobject:
                return value.shape, [i if type(i) is str else self.hash_value(i) for i in items]
            return value.shape, value.dtype.str, hashlib.sha256(items.tobytes()).hexdigest()
        if cls.__module__.startswith("scipy.sparse") and hasattr(cls, "tocoo"):
            matrix = value.tocoo()
            return matrix.shape, self._hash_values([matrix.row, matrix.col, matrix.data])
        if cls.__module__.partition(".")[0] in ARRAY_PACKAGES and hasattr(cls, "__array__"):
            return self._describe_table(value)
        if issubclass(cls, MappingProxyType | UserDict | ChainMap):
            return self._hash_items(value.items())
        if issubclass(cls, dict):
            return self._hash_items(dict.items(value))
        if issubclass(cls, list | tuple | deque):
            return self._hash_values(value)
        if issubclass(cls, set | frozenset):
            path_count = len(self.absolute_paths)
            digests = sorted(self._hash_values(value))
            self.absolute_paths[path_count:] = sorted(self.absolute_paths[path_count:])
            return digests
        if issubclass(cls, functools.partial):
            return self._hash_values([value.func, value.args, value.keywords])
        if issubclass(cls, MethodType):
            return self._hash_values([value.__func__, value.__self__])
        if issubclass(cls, FunctionType):  # `source_digest` covers its code.
            return value.__name__, self._hash_items(_iter_bound_variables(value))
        if issubclass(cls, type | ModuleType):
            return value.__name__
        if issubclass(cls, SimpleNamespace | argparse.Namespace):
            return self._hash_items(vars(value).items())
        is_named = callable(value) and inspect.getattr_static(value, "__name__", None)
        name = value.__name__ if is_named else cls.__name__  # A built-in function or a ufunc.
        return name, self._hash_items(self._iter_arguments(value))

    def _describe_table(self, table: Any) -> list[str]:
        arrays = [table]
        if hasattr(type(table), "columns"):
            # By column, since one array of mixed types would consist of Python objects.
            names = list(getattr(table, "column_names", table.columns))
            arrays = [list(map(str, names)), *(table[name] for name in names)]
        if hasattr(type(table), "iloc"):
            arrays.append(table.index)
        return self._hash_values(map(np.asarray, arrays))

    def _hash_values(self, values: Iterable[Any]) -> list[str]:
        return list(map(self.hash_value, values))

    def _hash_items(self, items: Iterable[tuple[Any, Any]]) -> list[list[str]]:
        public_items = [item for item in items if not _is_credential(*item)]
        public_items.sort(key=lambda item: self.hash_value(item[0]))
        return sorted(map(self._hash_values, public_items))

    def _iter_arguments(self, instance: Any) -> Iterator[tuple[str, Any]]:
        is_user_instance = is_user_class(type(instance))
        constructor = self._get_constructor(type(instance))
        for name, default in constructor.defaults.items():
            # A library's private attribute may be state, such as the count of a semaphore.
            names = (name, f"_{name}") if is_user_instance else (name,)
            for value in _iter_attribute_values(instance, names):
                # A factory that returns a scalar generates it, as for an id or a timestamp.
                is_generated = type(default).__name__ in FACTORY_MARKER_NAMES and issubclass(
                    type(value), (*SCALAR_TYPES, PurePath)
                )
                # A library's next version may have more parameters, or other defaults.
                is_library_default = not is_user_instance and (
                    self.hash_value(value) == self.hash_value(default)
                )
                if not is_generated and not is_library_default:
                    yield name, value
        for name, parameter_names in constructor.derived_attributes.items():
            if name.removeprefix("_") not in constructor.defaults:
                for value in _iter_attribute_values(instance, [name]):
                    if not any(_is_credential(source, value) for source in parameter_names):
                        yield name, value
        if constructor.has_variadic_keywords:
            known_names = constructor.declared_attributes | constructor.defaults.keys()
            for name, value in _get_instance_dict(instance).items():
                # Private names, and scikit-learn's fitted attributes such as `coef_`, are state.
                if name not in known_names and name == name.strip("_"):
                    yield name, value


def _hash_description(description: Any) -> str:
    return hashlib.sha256(ascii(description).encode()).hexdigest()


def _format_path(path: PurePath) -> str:
    return TEMPORARY_NAME_PATTERN.sub("tmp", path.as_posix())


def _get_instance_dict(instance: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(instance, "__dict__"))
    except AttributeError:
        return {}


def _iter_attribute_values(instance: Any, names: Iterable[str]) -> Iterator[Any]:
    """Yield the values of those `names` that are in the instance's `__dict__` or slots."""
    for name in names:
        with suppress(AttributeError, KeyError):
            slot = inspect.getattr_static(type(instance), name, None)
            if type(slot) is MemberDescriptorType:
                yield slot.__get__(instance)
            else:
                yield _get_instance_dict(instance)[name]


def _iter_bound_variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield the defaults and closure variables of a user's function. A library's may be caches."""
    code = function.__code__
    if not is_user_file(code.co_filename):
        return
    parameter_names = reversed(code.co_varnames[: code.co_argcount])
    yield from zip(parameter_names, reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty.
            yield name, cell.cell_contents


def _is_credential(name: Any, value: Any) -> bool:
    """A credential is not hashed at all, so it can be rotated, or unset in some processes."""
    is_unset = value is None or (type(value) is str and not value)
    return may_name_credential(name) if is_unset else is_credential(name, value)
