"""Intercepts the functions through which an import writes, until that import has ended.

It wraps them because nothing else can redirect a call. An audit hook can only abort it, and
restoring a backup would lose what other workers wrote in the meantime.
"""

import atexit
import functools
import gc
import inspect
import math
import os
import shutil
import sqlite3
import subprocess
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.process import BaseProcess
from types import MethodType
from typing import Any

import numpy as np

from .commands import CommandFilter, find_user_caller
from .databases import connect_database
from .exit_handlers import ExitHandlerFilter
from .files import FileRedirector
from .protection import Protection

#: How long the protection lasts for a thread or process that the import has not joined. One that
#: the user starts without `daemon` is expected to end. Others may serve trials indefinitely.
TASK_JOIN_SECONDS = 1.0
SERVICE_JOIN_SECONDS = 0.05

#: Called with the original function, followed by the arguments of the call.
Replacement = Callable[..., Any]


class ImportGuard:
    """Protects existing data from the code inside `enable_protection`."""

    def __init__(self, is_on_parent_host: bool = True) -> None:
        self.protection = Protection(is_on_parent_host)
        self._files = FileRedirector(self.protection)
        self._commands = CommandFilter(self.protection)
        self.exit_handlers = ExitHandlerFilter(self.protection, self._protect_from_exit_handler)
        self._is_installed = False
        #: The threads and processes that the import has started, with their join timeouts.
        self._children: list[tuple[threading.Thread | BaseProcess, float]] = []

    @contextmanager
    def enable_protection(self, get_cutoff_time: Callable[[], float]) -> Iterator[None]:
        """Protect the files that were modified after `get_cutoff_time()`. Reentrant."""
        with ExitStack() as exit_stack:
            _override_attribute(exit_stack, self.protection, "get_cutoff_time", get_cutoff_time)
            if not self._is_installed:
                _override_attribute(exit_stack, self, "_is_installed", True)
                exit_stack.enter_context(self.protection.enable_for_current_thread())
                exit_stack.callback(self._files.flush_opened_files)
                self._install_wrappers(exit_stack)
                exit_stack.callback(self._join_children)
            yield

    @contextmanager
    def _protect_from_exit_handler(self) -> Iterator[None]:
        with self.enable_protection(lambda: -math.inf), ExitStack() as exit_stack:
            _override_attribute(exit_stack, self.protection, "allows_appends", True)
            self.protection.owned_paths |= self.protection.duplicate_paths
            yield

    def _install_wrappers(self, exit_stack: ExitStack) -> None:
        files, commands = self._files, self._commands
        removal_functions = [os.remove, os.unlink, os.rmdir, os.truncate, shutil.rmtree]
        functions: dict[Any, Replacement] = {
            open: files.open_file,
            os.open: files.open_descriptor,
            os.mkdir: files.make_directory,
            os.rename: files.rename_path,
            os.replace: files.rename_path,
            atexit.register: self.exit_handlers.register_handler,
            os.system: commands.run_shell_command,
            sqlite3.connect: functools.partial(connect_database, self.protection),
        }
        functions.update(dict.fromkeys(removal_functions, files.remove_path))
        for namespace, key, original in _find_bindings(list(functions)):
            exit_stack.callback(namespace.__setitem__, key, original)
            namespace[key] = self._wrap_function(original, functions[original])
        methods: list[tuple[type, str, Replacement]] = [
            (np.memmap, "__new__", files.map_array),
            (np.memmap, "__setitem__", files.modify_array),
            (np.memmap, "fill", files.modify_array),
            (subprocess.Popen, "__init__", commands.start_process),
            (weakref.finalize, "__init__", self.exit_handlers.create_finalizer),
            (threading.Thread, "start", self._start_child),
            (BaseProcess, "start", self._start_child),
        ]
        for cls, name, replacement in methods:
            wrapper = self._wrap_method(getattr(cls, name), replacement)
            _override_attribute(exit_stack, cls, name, wrapper)

    def _wrap_method(self, original: Any, replacement: Replacement) -> Callable[..., Any]:
        # After `from os import remove`, a module keeps the wrapper, so it checks on each call.
        @functools.wraps(original)
        def call_method(*args: Any, **kwargs: Any) -> Any:
            # `shutil.rmtree` passes `dir_fd` for the entries of a directory that is not protected.
            if not self.protection.is_active or kwargs.get("dir_fd") is not None:
                return original(*args, **kwargs)
            return replacement(original, *args, **kwargs)

        return call_method

    def _wrap_function(self, original: Any, replacement: Replacement) -> Callable[..., Any]:
        wrapper = self._wrap_method(original, replacement)

        @functools.wraps(original)
        def call_function(_: ImportGuard, /, *args: Any, **kwargs: Any) -> Any:
            return wrapper(*args, **kwargs)

        # Like a built-in function, a bound method does not bind again when it is stored in a class.
        return MethodType(call_function, self)

    def _start_child(self, original: Any, child: threading.Thread | BaseProcess) -> None:
        if isinstance(child, threading.Thread):
            self.protection.threads.add(child)
        original(child)
        is_task = not child.daemon and find_user_caller(inspect.currentframe())
        self._children.append((child, TASK_JOIN_SECONDS if is_task else SERVICE_JOIN_SECONDS))

    def _join_children(self) -> None:
        started_at = time.monotonic()
        while self._children:
            child, timeout = self._children.pop()
            if not getattr(child, "_closed", False):
                child.join(max(started_at + timeout - time.monotonic(), 0))


def _find_bindings(functions: list[Any]) -> list[tuple[dict[Any, Any], Any, Any]]:
    """Return (namespace, key, function) for each name of `functions`, in any module or registry.

    `from os import remove` creates another name, and `numpy.savetxt` keeps `open` in a dict.
    """
    function_ids = set(map(id, functions))
    return [
        (namespace, key, value)
        for namespace in gc.get_referrers(*functions)
        # The interpreter caches the entries of a class's dict, so that must not be modified.
        if type(namespace) is dict and "__module__" not in namespace
        for key, value in namespace.copy().items()
        if id(value) in function_ids
    ]


def _override_attribute(exit_stack: ExitStack, owner: object, name: str, value: object) -> None:
    original = getattr(owner, name)
    setattr(owner, name, value)

    @exit_stack.callback
    def restore_attribute() -> None:
        if getattr(owner, name) is value:  # A tracing library may have wrapped it in turn.
            setattr(owner, name, original)
