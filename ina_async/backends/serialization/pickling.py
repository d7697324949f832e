"""Extends cloudpickle to rebuild the parent's script in the worker's real `__main__` module.

cloudpickle gives unpickled functions a detached globals dict, and binds no names in `__main__`.
But `multiprocessing`, `pickle` and `torch.save` look the script's classes and functions up by name
in `__main__`, so an objective that uses them needs the names to be there.
"""

import functools
import io
import mmap
import os
import pickle
import pkgutil
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np

from ...user_code import is_user_module

#: The type that `functools.cache` and `lru_cache` return. It has no public name.
CachedFunctionType = type(functools.cache(len))


@dataclass(frozen=True)
class PickledValue:
    """A protocol 5 pickle. Arrays are out-of-band `buffers`, so workers can memory-map them."""

    data: Any
    buffers: list[Any]

    @classmethod
    def from_value(cls, value: Any) -> "PickledValue":
        return cls._dump_value(value)[0]

    @classmethod
    def dump_and_list_objects(cls, value: Any) -> tuple["PickledValue", list[Any]]:
        """Pickle `value`, and also return every object in the pickler's memo."""
        pickled, pickler = cls._dump_value(value)
        return pickled, [member for _, member in pickler.memo.copy().values()]

    @classmethod
    def _dump_value(cls, value: Any) -> tuple["PickledValue", "_MainModulePickler"]:
        stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        pickler = _MainModulePickler(stream, buffers.append)
        pickler.dump(value)
        # The definitions are known only after the first dump. The second dump shares its memo, so
        # it refers to the same objects instead of copying them.
        pickler.dump(pickler.main_definitions.copy())
        return cls(stream.getvalue(), [buffer.raw() for buffer in buffers]), pickler

    def compute_checksum(self) -> int:
        checksum = 0
        for chunk in (self.data, *self.buffers):
            checksum = zlib.crc32(chunk, checksum)
        return checksum

    def load(self) -> Any:
        """Unpickle the value, and bind the script's definitions that it uses in `__main__`."""
        main_globals = _get_main_globals()
        # Unpickling a function overwrites the globals that it uses with the parent's values. That
        # must not reset variables that already exist in this process.
        existing_globals = main_globals.copy()
        unpickler = pickle.Unpickler(io.BytesIO(self.data), buffers=self.buffers)
        value = unpickler.load()
        main_definitions = unpickler.load()
        main_globals.update(main_definitions | existing_globals)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        # A memoryview cannot be pickled. A PickleBuffer can, and an outer pickler can keep it
        # out-of-band.
        buffers = [pickle.PickleBuffer(buffer) for buffer in self.buffers]
        return PickledValue, (pickle.PickleBuffer(self.data), buffers)


class _MainGlobalsPlaceholder(dict[str, Any]):
    """Unpickles as the globals of `__main__` in the loading process."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_main_globals, ()


class _MainModulePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self, stream: io.BytesIO, buffer_callback: Callable[[pickle.PickleBuffer], None]
    ) -> None:
        super().__init__(stream, protocol=5, buffer_callback=buffer_callback)
        self._main_globals = _get_main_globals()
        # cloudpickle's `globals_ref` maps the id of a function's globals to the dict that it
        # pickles as that function's `__globals__`.
        self.globals_ref[id(self._main_globals)] = _MainGlobalsPlaceholder()
        #: The classes and functions of `__main__` that have been pickled, by name.
        self.main_definitions: dict[str, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        value_type = type(value)
        if value_type in (FunctionType, CachedFunctionType) or issubclass(value_type, type):
            name = getattr(value, "__name__", "")
            if self._main_globals.get(name) is value:
                self.main_definitions[name] = value
        if value_type is CachedFunctionType and not _is_importable(value):
            # It normally pickles by name, which a worker could not resolve.
            return _create_cached_function, (value.__wrapped__, value.cache_parameters())
        if value_type is object and (import_path := find_import_path(value)):
            # A sentinel is compared by identity, so the worker must use its module's instance.
            return pkgutil.resolve_name, (import_path,)
        if value_type is np.memmap and _is_output_array(value):
            # A copy would lose what trials write to it.
            order = "C" if value.flags.c_contiguous else "F"
            arguments = value.filename, value.dtype, "r+", value.offset, value.shape, order
            return _map_output_array, (os.getpid(), *arguments)
        if (structlog := sys.modules.get("structlog")) and _is_file_logger(structlog, value):
            # A lazy logger uses the worker's configuration, which relays events to the file.
            proxy_arguments = None, value_type, None, None, None, dict(structlog.get_context(value))
            return type(structlog.get_logger()), proxy_arguments
        if value_type is functools.cached_property:
            # On Python 3.11 it contains a lock, which cannot be pickled.
            return value_type, (value.func,), {"attrname": value.attrname}
        if value_type is FunctionType and value.__globals__ is self._main_globals:
            # Force pickling by value. `functools.wraps` may have given the function the name of an
            # importable one, and pickling by name would load that one instead.
            return self._dynamic_function_reduce(value)
        return super().reducer_override(value)


def is_picklable(value: Any) -> bool:
    try:
        PickledValue.from_value(value)
    except Exception:
        return False
    return True


def compute_checksum(value: Any) -> int | None:
    """Return the checksum of the pickle of `value`, or None if it is unpicklable."""
    try:
        return PickledValue.from_value(value).compute_checksum()
    except Exception:
        return None


def _get_main_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _is_importable(function: Any) -> bool:
    module = sys.modules.get(function.__module__)
    names = function.__qualname__.split(".")
    resolved = functools.reduce(lambda owner, name: getattr(owner, name, None), names, module)
    return resolved is function and function.__module__ != "__main__"


def find_import_path(value: object) -> str | None:
    """Return `module:name` if `value` is a global of a user module other than `__main__`."""
    for module_name, module in sys.modules.copy().items():
        if is_user_module(module) and module.__name__ != "__main__":
            for name, variable in vars(module).copy().items():
                if variable is value:
                    return f"{module_name}:{name}"
    return None


def _is_file_logger(structlog: Any, value: Any) -> bool:
    """Return whether `value` is a logger that is bound to the configured processors and file."""
    if not issubclass(type(value), getattr(structlog, "BoundLoggerBase", ())):
        return False
    config = structlog.get_config()
    file = getattr(config["logger_factory"], "_file", None)
    has_same_file = file is not None and getattr(value._logger, "_file", None) is file
    return has_same_file and value._processors is config["processors"]


def _is_output_array(array: Any) -> bool:
    is_writable_mapping = array.mode in ("w+", "r+") and type(array.base) is mmap.mmap
    return is_writable_mapping and os.path.isfile(array.filename or "")


def _map_output_array(_pid: int, *arguments: Any) -> Any:
    """`_pid` makes the checksums differ, in case a worker's import has mapped a temporary file."""
    return np.memmap(*arguments)


def _create_cached_function(function: Callable[..., Any], cache_parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**cache_parameters)(function)
