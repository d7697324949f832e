"""Makes the text files that a worker's import opens append to those that the parent has open.

Their paths differ if a module generates them, as from a timestamp. Files are paired by the variable
that refers to them.
"""

import gc
import io
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import FrameType, FunctionType, ModuleType
from typing import Any

from ..import_guard.files import enable_append_mode, find_output_path, reopen_descriptor
from ..import_guard.protection import Protection

#: Enough for a `csv.DictWriter`, which refers to a writer, then to a method, then to the file.
MAX_SEARCH_DEPTH = 5
MAX_SEARCH_WIDTH = 200
#: These refer to most other objects, and do not own the files among them.
UNSEARCHED_TYPES = (type, ModuleType, FunctionType, FrameType, io.TextIOWrapper)


def share_output_files(owner: Any) -> tuple[Path, ...]:
    """In the parent process, make the files of `owner` append, and return their paths."""
    paths_by_file = _find_output_files(owner)
    for file in paths_by_file:
        enable_append_mode(file)
    return tuple(paths_by_file.values())


def redirect_output_files(owner: Any, parent_paths: Sequence[Path], protection: Protection) -> None:
    """In a worker, make the files of `owner` append to `parent_paths`, and delete its own."""
    paths_by_file = _find_output_files(owner) if parent_paths else {}
    if len(paths_by_file) != len(parent_paths):
        return
    for (file, path), parent_path in zip(paths_by_file.items(), parent_paths, strict=True):
        with suppress(OSError):  # Another host may lack `parent_path`.
            if not path.samefile(parent_path):
                file.flush()
                reopen_descriptor(file.fileno(), path.stat(), parent_path, file.readable())
                if os.path.samestat(os.fstat(file.fileno()), parent_path.stat()):
                    protection.delete_duplicate_path(path)


def _find_output_files(owner: Any) -> dict[io.TextIOWrapper, Path]:
    """Return the files that `owner` is or refers to, in an order that its structure determines."""
    paths_by_file, values = {}, [owner]
    for _ in range(MAX_SEARCH_DEPTH):
        for value in values:
            if type(value) is io.TextIOWrapper and (path := find_output_path(value)):
                paths_by_file[value] = path
        values = gc.get_referents(*islice(filter(_may_own_files, values), MAX_SEARCH_WIDTH))
    return paths_by_file


def _may_own_files(value: Any) -> bool:
    # A temporary file is private to its process.
    is_searched = not issubclass(type(value), UNSEARCHED_TYPES) and gc.is_tracked(value)
    return is_searched and type(value).__module__ != "tempfile"
