"""Which threads belong to a repeated import, and which paths they must not modify."""

import math
import mmap
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any


class Protection:
    """The state of a worker's outermost import."""

    def __init__(self, is_on_parent_host: bool) -> None:
        self.is_on_parent_host = is_on_parent_host
        #: Paths that were modified after this time are protected.
        self.get_cutoff_time: Callable[[], float] = lambda: math.inf
        #: The importing thread, and those that it has started.
        self.threads: set[threading.Thread] = set()
        #: What the import itself has created or truncated. It may modify these freely.
        self.owned_paths: set[Path] = set()
        #: What all imports have created although the parent process has run them, such as a second
        #: temporary directory.
        self.duplicate_paths: set[Path] = set()
        #: What an earlier import has created. Creating it again succeeds, and changes nothing.
        self.recreated_paths: set[Path] = set()
        #: Set in an exit handler, which may add the trials' rows to a file or a database.
        self.allows_appends = False
        #: If set, the import believes in a change that did not happen, such as a removal. An error
        #: such as "already exists" is then a consequence of that.
        self.has_skipped_change = False
        #: Its callbacks run when the import ends.
        self.exit_stack = ExitStack()
        self._enabled_flag = mmap.mmap(-1, 1)

    @contextmanager
    def enable_for_current_thread(self) -> Iterator[None]:
        self.threads, self.owned_paths = {threading.current_thread()}, set()
        self.has_skipped_change, self.recreated_paths = False, set()
        # In shared memory, so that the protection also ends in a process that the import forks.
        self._enabled_flag = mmap.mmap(-1, 1)
        self._enabled_flag[0] = True
        with self.exit_stack:
            try:
                yield
            finally:
                self._enabled_flag[0] = False

    @property
    def is_active(self) -> bool:
        """Whether the caller is a part of the import."""
        return bool(self._enabled_flag[0]) and threading.current_thread() in self.threads

    @property
    def has_run_in_parent(self) -> bool:
        """Whether the parent process has run the current import."""
        return self.get_cutoff_time() == -math.inf

    def is_protected(self, path: Any) -> bool:
        if isinstance(path, int) or not os.path.exists(path):
            return False
        return not self.is_owned(path) and os.path.getmtime(path) > self.get_cutoff_time()

    def is_owned(self, path: Any) -> bool:
        absolute_path = to_absolute_path(path)
        return not self.owned_paths.isdisjoint([absolute_path, *absolute_path.parents])

    def add_owned_path(self, path: Any) -> None:
        # SQLite and numpy report paths with their symbolic links resolved.
        spellings = {to_absolute_path(path), to_absolute_path(os.path.realpath(path))}
        self.owned_paths |= spellings
        if self.has_run_in_parent:
            self.duplicate_paths |= spellings

    def delete_duplicate_path(self, path: Path) -> None:
        """Delete a duplicate file or empty directory, and the duplicates that become empty."""
        with suppress(OSError):
            while path in self.duplicate_paths:
                path.rmdir() if path.is_dir() else path.unlink()
                path = path.parent


def to_absolute_path(path: Any) -> Path:
    return Path(os.path.abspath(os.fsdecode(path)))
