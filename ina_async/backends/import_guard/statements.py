"""Continues a repeated import after a top-level statement that fails because it is repeated."""

import __future__

import ast
import dis
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any

from ...user_code import is_user_file
from .protection import Protection, to_absolute_path

#: Code that calls one of these and then raises refuses to overwrite the output of an earlier run.
EXISTENCE_CHECK_NAMES = {"exists", "lexists", "isdir", "isfile", "is_dir", "is_file", "listdir"}


class StatementRunner:
    """Executes the top-level statements of one module in its `namespace`.

    A path that was modified after `cutoff_time` was created by an earlier import of the module.
    """

    def __init__(
        self,
        namespace: dict[str, Any],
        get_source: Callable[[], str | bytes | None],
        protection: Protection,
        cutoff_time: float,
    ) -> None:
        self._namespace = namespace
        self._get_source = get_source
        self._protection = protection
        self._cutoff_time = cutoff_time

    @contextmanager
    def continue_after_error(self) -> Iterator[None]:
        """Execute the rest of the module if the body, which executes all of it, fails."""
        try:
            yield
            return
        except (Exception, SystemExit) as error:
            remaining_statements = self._find_remaining_statements(error, None)
            if remaining_statements is None:
                raise
        self.execute_statements(remaining_statements)

    def execute_statements(self, statements: list[ast.stmt]) -> None:
        has_lazy_annotations = self._namespace.get("annotations") is __future__.annotations
        flags = __future__.annotations.compiler_flag * has_lazy_annotations
        while statements:
            code = compile(ast.Module(statements, []), self._namespace["__file__"], "exec", flags)
            docstring = self._namespace.get("__doc__")
            try:
                exec(code, self._namespace)
                return
            except (Exception, SystemExit) as error:
                remaining_statements = self._find_remaining_statements(error, statements)
                if remaining_statements is None:
                    raise
                statements = remaining_statements
            finally:  # A string at the start of `statements` is not the module's docstring.
                self._namespace["__doc__"] = docstring or self._namespace.get("__doc__")

    def _find_remaining_statements(
        self, error: BaseException, statements: list[ast.stmt] | None
    ) -> list[ast.stmt] | None:
        """Return the `statements`, by default the module's, to continue with; None to raise."""
        frames = traceback.walk_tb(error.__traceback__)
        line = next((line for frame, line in frames if frame.f_globals is self._namespace), None)
        if not (line and self._protection.is_active):
            return None
        should_retry = self._allow_recreation(error)
        if not (should_retry or self._can_skip_statement(error)):
            return None
        statements = statements or ast.parse(self._get_source() or "").body
        # The line may be that of a decorator, which precedes its statement's `lineno`.
        index = next((i for i, s in enumerate(statements) if (s.end_lineno or 0) >= line), None)
        return None if index is None else statements[index + (not should_retry) :]

    def _allow_recreation(self, error: BaseException) -> bool:
        """Let the exclusive creation that caused `error` succeed. Return False if there is none.

        It has to fail first, because the module may handle the error, as when it claims a lock.
        """
        cause = _find_exists_error(error)
        if not (cause and isinstance(cause.filename, str | bytes | os.PathLike)):
            return False
        path, recreated_paths = to_absolute_path(cause.filename), self._protection.recreated_paths
        if path in recreated_paths or not path.exists() or path.stat().st_mtime < self._cutoff_time:
            return False
        recreated_paths.add(path)
        return True

    def _can_skip_statement(self, error: BaseException) -> bool:
        """A skipped statement's variables get the parent's values, or cause a `BackendError`."""
        protection = self._protection
        if not protection.has_run_in_parent:
            return False
        # An ORM, for example, reads back the row that it has inserted.
        if protection.has_skipped_change and isinstance(error, Exception):
            return True
        is_refusal = protection.is_on_parent_host and _is_raised_after_existence_check(error)
        return is_refusal or _find_exists_error(error) is not None


def _find_exists_error(error: BaseException | None) -> FileExistsError | None:
    """Return `error`, or the error that the module has replaced with it, if a path exists."""
    if error is None or isinstance(error, FileExistsError):
        return error
    return _find_exists_error(error.__context__)


def _is_raised_after_existence_check(error: BaseException) -> bool:
    entry: TracebackType | None = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    if not (entry and is_user_file((code := entry.tb_frame.f_code).co_filename)):
        return False
    is_raise_statement = dis.opname[code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"
    is_deliberate = is_raise_statement or isinstance(error, SystemExit)
    return is_deliberate and not EXISTENCE_CHECK_NAMES.isdisjoint(code.co_names)
