"""Skips a repeated import's SQLite statements that would modify a protected database.

The connection is a real one, so that the module can keep it for the trials, with its pragmas,
functions and temporary tables.
"""

import functools
import math
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from .protection import Protection

#: Runs instead of a skipped statement, to leave the cursor without rows. An unknown pragma does
#: nothing, whereas Python 3.13 raises the connection's previous error for an empty string.
EMPTY_STATEMENT = "PRAGMA skipped_statement"
#: `BEGIN IMMEDIATE` opens a write transaction, but modifies nothing.
LOCKING_STATEMENT_PATTERN = re.compile(r"\s*BEGIN\b", re.IGNORECASE)
INSERT_STATEMENT_PATTERN = re.compile(r"\s*INSERT\b", re.IGNORECASE)
EXISTS_ERROR_SUFFIX = "already exists"
#: The index of `factory` among the arguments of `sqlite3.connect`.
FACTORY_INDEX = 5


def connect_database(protection: Protection, original: Any, *args: Any, **kwargs: Any) -> Any:
    arguments = list(args)
    if len(arguments) > FACTORY_INDEX:
        factory = arguments[FACTORY_INDEX]
        arguments[FACTORY_INDEX] = _add_mixin(protection, _ConnectionMixin, factory)
    else:
        factory = kwargs.get("factory", sqlite3.Connection)
        kwargs["factory"] = _add_mixin(protection, _ConnectionMixin, factory)
    connection = original(*arguments, **kwargs)
    _find_protected_databases(protection, connection)  # A pragma may write before any statement.
    return connection


@functools.cache
def _add_mixin(protection: Protection, mixin: type, factory: Any) -> Any:
    """Return a subclass of `factory` with the same name, by which module states are matched."""
    if not isinstance(factory, type) or issubclass(factory, mixin):
        return factory
    names = {"__qualname__": factory.__qualname__, "__module__": factory.__module__}
    return type(factory.__name__, (mixin, factory), {"_protection": protection, **names})


class _ConnectionMixin(sqlite3.Connection):
    """A module that is imported later may also use the connection, so each call is checked."""

    _protection: Protection

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        cursor = super().cursor(*args, **kwargs)
        if self._protection.is_active and type(cursor) is sqlite3.Cursor:
            return super().cursor(_add_mixin(self._protection, _CursorMixin, sqlite3.Cursor))
        return cursor

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        return self._get_executor().execute(*args, **kwargs)

    def executemany(self, *args: Any, **kwargs: Any) -> Any:
        return self._get_executor().executemany(*args, **kwargs)

    def executescript(self, *args: Any, **kwargs: Any) -> Any:
        return self._get_executor().executescript(*args, **kwargs)

    def _get_executor(self) -> Any:
        return self.cursor() if self._protection.is_active else super()


class _CursorMixin(sqlite3.Cursor):
    _protection: Protection

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        if self._protection.is_active and self._should_skip(sql, parameters):
            return super().execute(EMPTY_STATEMENT)
        return super().execute(sql, parameters)

    def executemany(self, sql: str, rows: Any, /) -> Any:
        if self._protection.is_active and (rows := list(rows)) and self._should_skip(sql, rows[0]):
            return super().execute(EMPTY_STATEMENT)
        return super().executemany(sql, rows)

    def executescript(self, script: str, /) -> Any:
        if not self._protection.is_active:
            return super().executescript(script)
        # Like the inherited method, this commits first and opens no implicit transaction.
        isolation_level, self.connection.isolation_level = self.connection.isolation_level, None
        try:
            for statement in _split_script(script):
                self.execute(statement).fetchall()
        finally:
            self.connection.isolation_level = isolation_level
        return self

    def _should_skip(self, sql: str, parameters: Any) -> bool:
        """Return whether the statement's bytecode writes to a protected database."""
        protection, connection = self._protection, self.connection
        protected_indices = set[int]()
        if protection.allows_appends and INSERT_STATEMENT_PATTERN.match(sql):
            return False
        try:
            protected_indices = _find_protected_databases(protection, connection)
            if not protected_indices or LOCKING_STATEMENT_PATTERN.match(sql):
                return False
            program = _fetch_rows(connection, f"EXPLAIN {sql}", parameters)
        except sqlite3.Error as error:
            # An earlier import has created the table or index.
            is_recreation = bool(protected_indices) and str(error).endswith(EXISTS_ERROR_SUFFIX)
            protection.has_skipped_change |= is_recreation
            return protection.has_skipped_change
        is_skipped = any(
            os.fsdecode(opcode) == "Transaction" and is_write and index in protected_indices
            for _, opcode, index, is_write, *_ in program
        )
        protection.has_skipped_change |= is_skipped
        return is_skipped


def _find_protected_databases(protection: Protection, connection: sqlite3.Connection) -> set[int]:
    """Return indices of the connection's databases. An empty file becomes the import's own."""
    indices = set()
    for index, _, path in _fetch_rows(connection, "PRAGMA database_list"):
        if os.path.isfile(path) and os.path.getsize(path) == 0:
            protection.add_owned_path(path)
        # The file's modification time is no evidence, since WAL mode writes to another file.
        if path and not protection.is_owned(path) and protection.get_cutoff_time() < math.inf:
            indices.add(index)
    return indices


def _fetch_rows(connection: sqlite3.Connection, sql: str, parameters: Any = ()) -> list[Any]:
    """Run `sql` without the connection's row factory or subclass."""
    with closing(sqlite3.Cursor(connection)) as cursor:
        return cursor.execute(sql, parameters).fetchall()


def _split_script(script: str) -> Iterator[str]:
    statement = ""
    for part in script.split(";"):
        statement += f"{part};"
        if sqlite3.complete_statement(statement):  # The semicolon is not in a string or a trigger.
            yield statement
            statement = ""
    yield statement
