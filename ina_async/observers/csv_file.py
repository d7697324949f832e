"""A CSV file whose header can grow, and which another program may lock.

Each row is appended at once. Two things may be deferred, and are then completed by a timer:

- A new column requires a rewrite of the file. If that happens too often, rows are appended without
  their new cells until the next rewrite is due.
- While the file is locked, as Excel does on Windows, the *pending file* beside it contains all
  rows. It replaces the file once the lock is released.
"""

import csv
import errno
import io
import itertools
import os
import shutil
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from ..errors import ObserverWarning
from ..storage.file_lease import FileLease, LeaseHeldError

#: Rewrites may take REWRITE_ALLOWANCE_SECONDS in total, plus this fraction of the elapsed time.
REWRITE_TIME_FRACTION = 0.1
REWRITE_ALLOWANCE_SECONDS = 0.1
RETRY_INTERVAL_SECONDS = 0.25
LINE_TERMINATOR = csv.excel.lineterminator


def get_pending_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.new")


class CsvFile:
    """Overwrites `path` with `header` and `rows`. The caller holds the file's lease."""

    def __init__(self, path: Path, header: list[Any], rows: list[list[Any]]) -> None:
        self._path, self._pending_path = path, get_pending_path(path)
        self._header, self._written_column_count = header, len(header)
        #: The text and the cell count of each row.
        self._rows = [(_encode_row(cells), len(cells)) for cells in rows]
        self._is_pending = self._is_closed = False
        self._next_rewrite_time = (
            time.monotonic() - REWRITE_ALLOWANCE_SECONDS / REWRITE_TIME_FRACTION
        )
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._has_missing_rows = True
        # In place, because the path may be a pipe or a mount point.
        with _suppress_if_locked(path):
            self._write_table(path)
            self._has_missing_rows = False
            self._pending_path.unlink(missing_ok=True)
        with self._lock:
            self._flush_deferred_writes()

    def append_row(self, header: list[Any], cells: list[Any]) -> None:
        """Append `cells`. `header` may have more columns than before, at its end."""
        with self._lock:
            self._header = header
            self._rows.append((_encode_row(cells), len(cells)))
            path = self._pending_path if self._is_pending else self._path
            can_append, self._has_missing_rows = path.exists() and not self._has_missing_rows, True
            if can_append:
                with _suppress_if_locked(path):
                    _write_lines(path, "a", [_encode_row(cells[: self._written_column_count])])
                    self._has_missing_rows = False
            self._flush_deferred_writes()

    def close(self) -> None:
        """Complete the file. If it is still locked, warn and keep trying in the background."""
        with self._lock:
            self._is_closed = True
            if self._is_outdated:
                self._write_pending_file()
            self._flush_deferred_writes()
        if self._is_pending:
            threading.Thread(target=_replace_when_unlocked, args=[self._path], daemon=True).start()
            warnings.warn(
                f"the CSV log {self._path} is locked by another program, so the complete log is in "
                f"{self._pending_path.name}. It replaces the file if the lock is released before "
                "this process exits; otherwise rename it, or resume the run",
                ObserverWarning,
                stacklevel=1,
            )

    @property
    def _is_outdated(self) -> bool:
        return self._has_missing_rows or len(self._header) > self._written_column_count

    def _flush_deferred_writes(self) -> None:
        """Do the deferred work that is due and possible, and start a timer for the rest."""
        is_rewrite_due = self._has_missing_rows or time.monotonic() >= self._next_rewrite_time
        if self._is_outdated and is_rewrite_due:
            with _suppress_if_locked(self._pending_path):
                self._write_pending_file()
        if self._is_pending:
            with _suppress_if_locked(self._path):
                self._pending_path.replace(self._path)
                self._is_pending = False
        if (self._is_pending or self._is_outdated) and not (self._timer or self._is_closed):
            self._timer = threading.Timer(RETRY_INTERVAL_SECONDS, self._handle_timer)
            self._timer.daemon = True
            self._timer.start()

    def _handle_timer(self) -> None:
        # A persistent error is raised again by the next `append_row` or by `close`.
        with self._lock, suppress(OSError):
            self._timer = None
            if not self._is_closed:
                self._flush_deferred_writes()

    def _write_pending_file(self) -> None:
        """Write all rows to the pending file. This is atomic, so a kill loses no row."""
        if self._path.exists() and not self._path.is_file():
            raise OSError("it must be rewritten, but the path is not a regular file")
        start_time, temporary_path = time.monotonic(), Path(f"{self._pending_path}.tmp")
        temporary_path.touch(mode=0o600 if self._path.exists() else 0o666)
        with suppress(FileNotFoundError):
            shutil.copymode(self._path, temporary_path)
        self._write_table(temporary_path)
        temporary_path.replace(self._pending_path)
        self._is_pending, self._has_missing_rows = True, False
        self._written_column_count = len(self._header)
        self._next_rewrite_time += (time.monotonic() - start_time) / REWRITE_TIME_FRACTION

    def _write_table(self, path: Path) -> None:
        lines = (text + "," * (len(self._header) - cell_count) for text, cell_count in self._rows)
        _write_lines(path, "w", itertools.chain([_encode_row(self._header)], lines))


@contextmanager
def _suppress_if_locked(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # A lock raises the same error as a read-only file, but does not affect `os.access`.
        is_denied = isinstance(error, PermissionError) or error.errno == errno.EBUSY
        if not (is_denied and path.is_file() and os.access(path, os.W_OK)):
            raise


def _replace_when_unlocked(path: Path) -> None:
    while get_pending_path(path).exists():
        # If a resumed run holds the lease, it replaces the CSV file itself, so do nothing.
        with suppress(OSError, LeaseHeldError), FileLease(path).acquire_lease(is_brief=True):
            get_pending_path(path).replace(path)
        time.sleep(RETRY_INTERVAL_SECONDS)


def _encode_row(cells: list[Any]) -> str:
    csv.writer(buffer := io.StringIO()).writerow(cells)
    return buffer.getvalue().removesuffix(LINE_TERMINATOR)


def _write_lines(path: Path, mode: Literal["w", "a"], lines: Iterable[str]) -> None:
    with path.open(mode, encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(line + LINE_TERMINATOR for line in lines)
