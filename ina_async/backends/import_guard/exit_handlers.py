"""Skips the exit handlers that a repeated import registers, since the parent process runs them.

A worker runs one only if it has work that the parent cannot do, such as writing out rows that
trials have buffered. Even then it can only add to existing data.
"""

import inspect
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from ...user_code import DependencyGraph
from ..serialization.pickling import compute_checksum
from .commands import find_user_caller
from .protection import Protection, to_absolute_path


class ExitHandlerFilter:
    """The replacements for `atexit.register` and `weakref.finalize.__init__`."""

    def __init__(
        self, protection: Protection, protect_data: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._protection = protection
        self._protect_data = protect_data
        self._new_handlers: list[_ExitHandler] = []

    def register_handler(self, original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        original(self._wrap_handler(function, args, kwargs), *args, **kwargs)
        return function

    def create_finalizer(
        self, original: Any, finalizer: Any, owner: Any, function: Any, /, *args: Any, **kwargs: Any
    ) -> None:
        original(finalizer, owner, self._wrap_handler(function, args, kwargs), *args, **kwargs)

    def record_states(self) -> None:
        """Call this when the imported modules have the parent's variables."""
        while self._new_handlers:
            handler = self._new_handlers.pop()
            handler.checksum = compute_checksum(handler.list_values())

    def _wrap_handler(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (self._protection.has_run_in_parent and find_user_caller(inspect.currentframe())):
            return function
        handler = _ExitHandler(function, [*args, *kwargs.values()], self._call_handler)
        handler.checksum = compute_checksum(handler.list_values())
        self._new_handlers.append(handler)
        return handler

    def _call_handler(self, handler: "_ExitHandler", /, *args: Any, **kwargs: Any) -> Any:
        values = handler.list_values()
        paths = {to_absolute_path(v) for v in values if issubclass(type(v), str | os.PathLike)}
        # An unpicklable value, such as an open file, is the worker's own.
        is_unchanged = handler.checksum is not None and handler.checksum == compute_checksum(values)
        if is_unchanged and paths.isdisjoint(self._protection.duplicate_paths):
            return None
        with self._protect_data():
            return handler.function(*args, **kwargs)


@dataclass(eq=False)
class _ExitHandler:
    function: Any
    arguments: list[Any]
    call_handler: Callable[..., Any]
    #: Of `list_values` after the import. None if they cannot be pickled.
    checksum: int | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call_handler(self, *args, **kwargs)

    def __eq__(self, other: object) -> bool:
        """`atexit.unregister` finds a handler by equality."""
        return other is self or bool(self.function == other)

    def list_values(self) -> list[Any]:
        """Return the function, its arguments, and the global variables that it reads."""
        variables = DependencyGraph(self.function, *self.arguments).variables
        return [self.function, *self.arguments, *(scope[name] for scope, name in variables)]
