"""Leaves protected files as they are: removals are skipped, and writes go to a temporary file.

A call that destroys nothing, such as an exclusive creation, behaves as usual.
"""

import functools
import io
import os
import shutil
import stat
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from .protection import Protection, to_absolute_path

#: The permissions, before the umask, with which `open` creates a file.
NEW_FILE_MODE = 0o666
#: Without it, Windows translates the newlines that are written to a descriptor.
BINARY_FLAG = getattr(os, "O_BINARY", 0)
STANDARD_DESCRIPTORS = (0, 1, 2)
#: The parameters of `numpy.memmap` that follow `filename`.
ARRAY_PARAMETERS = ("dtype", "mode", "offset", "shape", "order")
#: The modes in which a `numpy.memmap` modifies its file.
WRITABLE_ARRAY_MODES = ("w+", "write", "r+", "readwrite")


class FileRedirector:
    """The replacements for file functions. Each gets the original, then the call's arguments."""

    def __init__(self, protection: Protection) -> None:
        self._protection = protection
        self._is_protected = protection.is_protected
        self._opened_files: weakref.WeakSet[IO[Any]] = weakref.WeakSet()

    def _is_recreation(self, path: Any) -> bool:
        if to_absolute_path(path) in self._protection.recreated_paths:
            return True
        return self._protection.has_skipped_change and self._is_protected(path)

    def open_file(self, original: Any, *args: Any, opener: Any = None, **kwargs: Any) -> Any:
        opener = opener or functools.partial(os.open, mode=NEW_FILE_MODE)
        file = original(*args, opener=opener, **kwargs)
        if file.writable():
            self._opened_files.add(file)
        return file

    def open_descriptor(
        self, original: Any, path: Any, flags: int, *args: Any, **kwargs: Any
    ) -> Any:
        open_path = functools.partial(original, path)
        # In mode "a+" the import must be able to read the file's content.
        is_append_only = flags & os.O_APPEND and flags & os.O_WRONLY
        if is_append_only and self._protection.allows_appends:
            return open_path(flags, *args, **kwargs)
        is_special_file = os.path.exists(path) and not stat.S_ISREG(os.stat(path).st_mode)
        if is_special_file or not (is_append_only or flags & (os.O_TRUNC | os.O_EXCL)):
            return open_path(flags, *args, **kwargs)
        if not (self._is_recreation(path) if flags & os.O_EXCL else self._is_protected(path)):
            descriptor = open_path(flags, *args, **kwargs)
            self._protection.add_owned_path(path)
            return descriptor
        if flags & os.O_RDWR and not flags & os.O_EXCL and os.path.getsize(path) == 0:
            # This is how a lock file is opened, and locking needs the real file.
            return open_path(flags & ~os.O_TRUNC | os.O_APPEND, *args, **kwargs)
        exit_stack = self._protection.exit_stack
        temporary_file = exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        descriptor = os.dup(temporary_file.fileno())
        exit_stack.callback(
            reopen_descriptor,
            descriptor,
            os.fstat(descriptor),
            to_absolute_path(path),
            bool(flags & os.O_RDWR),
        )
        return descriptor

    def make_directory(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if not self._is_recreation(path):
            original(path, *args, **kwargs)
            self._protection.add_owned_path(path)

    def remove_path(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if self._is_protected(path):
            self._protection.has_skipped_change = True
        else:
            original(path, *args, **kwargs)

    def rename_path(self, original: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        if self._is_protected(src):
            self._protection.has_skipped_change = True
        elif not self._is_protected(dst):
            original(src, dst, **kwargs)
            self._protection.add_owned_path(dst)
        elif os.path.isdir(src):
            shutil.rmtree(src)
        else:
            os.remove(src)

    def map_array(self, original: Any, cls: type, filename: Any, *args: Any, **kwargs: Any) -> Any:
        """Map the real file without truncating it, since trials will write to the array."""
        options = dict(zip(ARRAY_PARAMETERS, args, strict=False)) | kwargs
        is_path = isinstance(filename, str | bytes | os.PathLike)
        if is_path and options.get("mode") in WRITABLE_ARRAY_MODES and self._is_protected(filename):
            options["mode"] = "r+"
        return original(cls, filename, **options)

    def modify_array(self, original: Any, array: Any, *args: Any, **kwargs: Any) -> None:
        writes_to_file = array.filename and array.mode in WRITABLE_ARRAY_MODES
        if not (writes_to_file and self._is_protected(array.filename)):
            original(array, *args, **kwargs)

    def flush_opened_files(self) -> None:
        for file in list(self._opened_files):
            with suppress(OSError, ValueError):  # It is closed.
                file.flush()
                if isinstance(file, io.TextIOWrapper):
                    enable_append_mode(file)
                    # Workers share the file, and a killed worker loses its buffer.
                    file.reconfigure(line_buffering=True)
        self._opened_files.clear()


def find_output_path(file: io.TextIOWrapper) -> Path | None:
    """Return the current path of `file`, if it is a regular file that was opened for output."""
    with suppress(OSError, ValueError, AttributeError):  # It is closed, or it has no path.
        if "r" in file.mode or isinstance(file.name, int) or file.fileno() in STANDARD_DESCRIPTORS:
            return None
        # A relative name is outdated once the working directory has changed.
        for path in map(os.path.realpath, [file.name, f"/proc/self/fd/{file.fileno()}"]):
            if os.path.isfile(path) and os.path.samestat(os.stat(path), os.fstat(file.fileno())):
                return to_absolute_path(path)
    return None


def enable_append_mode(file: io.TextIOWrapper) -> None:
    """Flush `file` and make it append, so that it does not overwrite what other processes write."""
    if path := find_output_path(file):
        with suppress(OSError, ValueError):
            file.flush()
            reopen_descriptor(file.fileno(), path.stat(), path, file.readable())


def reopen_descriptor(
    descriptor: int, expected_status: os.stat_result, path: Path, is_readable: bool
) -> None:
    """Make `descriptor` append to `path`, if it is still open on the file of `expected_status`."""
    with suppress(OSError):
        if os.path.samestat(os.fstat(descriptor), expected_status):
            access_flag = os.O_RDWR if is_readable else os.O_WRONLY
            appending_descriptor = os.open(path, access_flag | os.O_APPEND | BINARY_FLAG)
            os.lseek(appending_descriptor, 0, os.SEEK_END)
            os.dup2(appending_descriptor, descriptor, os.get_inheritable(descriptor))
            os.close(appending_descriptor)
