"""Gives a repeated import the paths that it has generated in the parent process.

After `DIRECTORY = f"runs/{time.time()}"`, the next statements create files and connections there.
Restoring the variable when the import ends would be too late, so it is restored at once.
"""

import ast
import os
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PosixPath, WindowsPath
from typing import Any

from ..import_guard.protection import Protection, to_absolute_path

PATH_TYPES = (str, PosixPath, WindowsPath)
#: The guard cannot intercept these libraries, which would truncate or lock the parent's files.
NATIVE_WRITER_MODULES = {"h5py", "tables", "netCDF4", "duckdb", "lmdb"}
#: By the name of a module's variable.
PathVariables = Mapping[str, str | Path]


def capture_paths(namespace: dict[str, Any], script_assignments: Collection[str]) -> PathVariables:
    """Return the variables that name an existing path, except those that the script has set."""
    if any(name in sys.modules for name in NATIVE_WRITER_MODULES):
        return {}
    return {
        name: value
        for name, value in namespace.copy().items()
        if type(value) in PATH_TYPES
        and not (name.startswith("__") or name in script_assignments)
        and os.path.exists(value)
    }


def split_statements(
    source: bytes, names: Collection[str]
) -> Iterator[tuple[list[ast.stmt], set[str]]]:
    """Yield runs of statements, each with those `names` whose final value it ends by computing."""
    tree = ast.parse(source)
    # The parent's value of a variable that a function assigns may be from after the import.
    global_statements = (node for node in ast.walk(tree) if isinstance(node, ast.Global))
    names = set(names).difference(*(statement.names for statement in global_statements))
    end_indices = {
        name: index
        for index, statement in enumerate(tree.body, 1)
        for name in _iter_assigned_names(statement)
        if name in names
    }
    start = 0
    for end in sorted(set(end_indices.values())):
        if not isinstance(getattr(tree.body[end - 1], "value", None), ast.Constant):
            yield tree.body[start:end], {name for name in end_indices if end_indices[name] == end}
            start = end
    yield tree.body[start:], set()


def restore_path(
    namespace: dict[str, Any], name: str, parent_path: str | Path, protection: Protection
) -> None:
    """Set the variable to `parent_path` if it names a new path, in which nothing is stored yet."""
    path: Any = namespace.get(name)
    if type(path) is not type(parent_path) or not os.path.exists(parent_path):
        return
    absolute_path = to_absolute_path(path)
    # A temporary directory is private to its process, as for a server's socket.
    if os.path.isdir(path) and absolute_path.parent != Path(tempfile.gettempdir()):
        protection.delete_duplicate_path(absolute_path)
    if not os.path.exists(path):
        namespace[name] = parent_path


def _iter_assigned_names(statement: ast.stmt) -> Iterator[str]:
    if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id
