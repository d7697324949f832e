"""Serializes a log record with its structure, because filters and formatters redact by structure.

A filter may look for a key in `record.args`, and a formatter may edit a traceback. Neither works on
a record that has already been rendered to text.
"""

import functools
import io
import logging
import pickle
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from ...user_code import is_user_module
from .pickling import find_import_path

#: An object in a record whose pickle is larger is sent only as text.
MAX_OBJECT_BYTES = 2**16
#: The parent's record factory computes these, and may redact them.
FACTORY_FIELDS = ("msg", "args", "exc_info", "stack_info")

_find_variable_path = functools.lru_cache(find_import_path)


def serialize_record(record: logging.LogRecord) -> bytes:
    """Pickle the fields of `record`, in a worker."""
    fields = _capture_exception(vars(record))
    fields.pop("message", None)  # Cached by a formatter, and not redacted by the parent's filters.
    if isinstance(record.args, Mapping):
        # `%(key)s` and filters need its items, even if it is a library's mapping.
        fields["args"] = (record.args if _try_pickle(record.args) else dict(record.args),)
    # structlog's event dict is a field, and has its own `exc_info`.
    fields |= {
        name: _capture_exception(value) for name, value in fields.items() if type(value) is dict
    }
    stream = io.BytesIO()
    _RecordPickler(stream).dump(fields)
    return stream.getvalue()


def deserialize_record(data: bytes) -> logging.LogRecord:
    """Create a record with this process's record factory."""
    fields = pickle.loads(data)
    message, arguments, exc_info, stack_info = map(fields.pop, FACTORY_FIELDS)
    record = logging.getLogRecordFactory()(
        *(fields[name] for name in ("name", "levelno", "pathname", "lineno")),
        *(message, arguments, exc_info, fields["funcName"], stack_info),
    )
    vars(record).update(fields, exc_text=record.exc_text or fields["exc_text"])
    return record


def serialize_context_variables() -> dict[str, bytes]:
    """Pickle the values of the context variables in the user's modules, by `module:name`."""
    return {
        path: data
        for variable, value in copy_context().items()
        if (path := _find_variable_path(variable)) and (data := _try_pickle(value))
    }


def set_context_variables(serialized_values: dict[str, bytes]) -> None:
    for path, data in serialized_values.items():
        module_name, _, name = path.partition(":")
        with suppress(Exception):  # Only the worker may have imported the variable or its class.
            vars(sys.modules[module_name])[name].set(_ObjectUnpickler(io.BytesIO(data)).load())


@dataclass(frozen=True, repr=False)
class _RenderedObject:
    """Formats as an object that is not sent to the parent process, such as a tensor."""

    text: str
    representation: str
    number: Any

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.representation

    def __float__(self) -> float:
        return float(self.number)

    def __index__(self) -> int:
        return int(self.number)


@dataclass(frozen=True)
class _RenderedException:
    """Unpickles as an `exc_info` tuple."""

    class_name: str
    traceback_text: str


class _RecordPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Called for everything except strings, numbers and built-in containers."""
        if value is _load_object or value is _create_exc_info:
            return NotImplemented
        if type(value) is _RenderedException:
            return _create_exc_info, (value.class_name, value.traceback_text)
        return _load_object, (_try_pickle(value), str(value), repr(value), _to_number(value))


class _LimitedStream(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_OBJECT_BYTES:
            raise pickle.PicklingError(f"the pickle exceeds {MAX_OBJECT_BYTES} bytes")
        return super().write(data)


class _ObjectPickler(pickle.Pickler):
    """Rejects arrays and the objects of installed packages, which may be large or on a GPU."""

    def reducer_override(self, value: Any) -> Any:
        value_type = type(value)
        is_definition = issubclass(value_type, type | FunctionType | BuiltinFunctionType)
        module_name = str((value if is_definition else value_type).__module__)
        package = module_name.partition(".")[0]
        is_supported = package in sys.stdlib_module_names or package == np.__name__
        is_supported = is_supported or is_user_module(sys.modules.get(module_name))
        if not is_supported or issubclass(value_type, np.ndarray):
            raise pickle.PicklingError(f"{value_type} is sent as text")
        return NotImplemented


class _ObjectUnpickler(pickle.Unpickler):
    def find_class(self, module_name: str, name: str) -> Any:
        if module_name not in sys.modules:  # Importing it could have side effects.
            raise pickle.UnpicklingError(f"{module_name} is not imported")
        return super().find_class(module_name, name)


def _try_pickle(value: Any) -> bytes | None:
    with suppress(Exception):
        _ObjectPickler(stream := _LimitedStream()).dump(value)
        return stream.getvalue()
    return None


def _to_number(value: Any) -> float | None:
    """Return the number that `%f` would format, if there is one."""
    with suppress(Exception):
        # `float(tensor)` warns if the tensor requires a gradient.
        return float(value.item() if hasattr(type(value), "item") else value)
    return None


def _load_object(data: bytes | None, text: str, representation: str, number: float | None) -> Any:
    with suppress(Exception):
        value = _ObjectUnpickler(io.BytesIO(data or b"")).load()
        # The default text contains the object's address.
        if str(value) in (text, object.__repr__(value)):
            return value
    return _RenderedObject(text, representation, number)


def _capture_exception(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `fields` in which `exc_info`, in any of its forms, is rendered."""
    match fields.get("exc_info"):
        case True:
            error = sys.exception()
        case (BaseException() as error) | (_, BaseException() as error, _):
            pass
        case _:
            error = None
    if error is None:
        return fields.copy()
    # A filter may have stored a redacted traceback in `exc_text`.
    text = fields.get("exc_text") or "".join(traceback.format_exception(error))
    return fields | {"exc_info": _RenderedException(type(error).__name__, text.rstrip("\n"))}


def _create_exc_info(class_name: str, traceback_text: str) -> tuple[Any, ...]:
    """Return an exception that formats as `traceback_text`. A traceback cannot be pickled."""
    # An exception without a traceback is formatted as "{qualified name}: {message}".
    heading, _, message = traceback_text.partition(":")
    attributes = {"__module__": "builtins", "__qualname__": heading}
    exception_class = type(class_name, (Exception,), attributes)
    return exception_class, exception_class(message.removeprefix(" ")), None
