"""SQLite's write-ahead log (WAL), which an `Engine` uses so that no reader can block its commits.

Commits are checkpointed into the main file at once, or in small batches if trials are very fast.
So the main file alone contains the run, even after a kill.
"""

import os
import sqlite3
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

#: A checkpoint is due when this much time, or this much trial duration, is only in the WAL.
CHECKPOINT_INTERVAL_SECONDS = 0.05
#: An open read transaction can block a checkpoint. The busy timeout is CHECKPOINT_TIMEOUT_FRACTION
#: of the uncheckpointed trials' duration.
CHECKPOINT_TIMEOUT_FRACTION = 0.1
MAX_CHECKPOINT_TIMEOUT_SECONDS = 5.0
BUSY_TIMEOUT_SECONDS = 5.0
#: While no commit arrives, a skipped or blocked checkpoint is made up for at this interval.
IDLE_CHECKPOINT_INTERVAL_SECONDS = 0.25
#: WAL mode can be left only while no reader is connected. SQLite itself does not wait for that.
LEAVE_ATTEMPTS = 25
LEAVE_INTERVAL_SECONDS = 0.02
#: The byte ranges that SQLite locks while a file is in use, as (start, length).
DATABASE_LOCK_RANGE = (0x40000002, 510)
SHARED_MEMORY_LOCK_RANGE = (128, 1)
#: C's `struct flock`: type, whence, start, length and pid.
FLOCK_FORMAT = "hhqqi4x"
#: The byte at this offset of a database's header has this value in WAL mode.
WAL_FLAG_OFFSET = 18
WAL_FLAG = b"\x02"


def open_connection(path: Path, mode: str) -> sqlite3.Connection:
    # With everything escaped, SQLite takes no part of a Windows UNC path for a URI authority.
    uri = f"file:{quote(os.fsencode(path), safe='')}?mode={mode}"
    return sqlite3.connect(uri, timeout=BUSY_TIMEOUT_SECONDS, check_same_thread=False, uri=True)


def is_in_wal_mode(path: Path) -> bool:
    with path.open("rb", buffering=0) as file:
        return file.read(WAL_FLAG_OFFSET + 1)[WAL_FLAG_OFFSET:] == WAL_FLAG


def has_wal_under_another_name(path: Path) -> bool:
    """SQLite locates the WAL by the name that opened the file, so a hard link does not find it."""
    return path.stat().st_nlink > 1 and is_in_wal_mode(path) and not Path(f"{path}-wal").exists()


def recover_wal(path: Path) -> None:
    """Merge a WAL that a killed writer left into the main file, and leave WAL mode."""
    if not is_in_wal_mode(path):
        return
    # This fails if a reader is connected, in which case WAL mode evidently works here.
    with suppress(sqlite3.OperationalError), closing(open_connection(path, "rw")) as connection:
        connection.execute("PRAGMA busy_timeout = 0")
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # Works without shared memory.
        connection.execute("PRAGMA journal_mode = DELETE")
        Path(f"{path}-shm").unlink(missing_ok=True)


class WriteAheadLog:
    """Keeps `connection` in WAL mode until `cleanup` closes. Hold `lock` while using it."""

    def __init__(self, connection: sqlite3.Connection, path: Path, cleanup: ExitStack) -> None:
        self._connection = connection
        self.lock = threading.Lock()
        self._is_checkpointed = True
        self._uncheckpointed_seconds = 0.0
        self._checkpointed_at = -CHECKPOINT_INTERVAL_SECONDS
        connection.execute("PRAGMA synchronous = NORMAL")
        self._page_size = connection.execute("PRAGMA page_size").fetchone()[0]
        cleanup.callback(self._leave_wal_mode)
        self._file = cleanup.enter_context(_open_locked(path, DATABASE_LOCK_RANGE))
        cleanup.enter_context(_open_locked(Path(f"{path}-shm"), SHARED_MEMORY_LOCK_RANGE))
        cleanup.callback(self._run_checkpoint)
        closed = threading.Event()
        thread = threading.Thread(target=self._run_idle_checkpoints, args=[closed], daemon=True)
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(closed.set)

    def reserve_space(self) -> None:
        """Extend the main file before a commit. On a full disk, a checkpoint would tear it."""
        size = self._page_size * self._connection.execute("PRAGMA page_count").fetchone()[0]
        while (missing_size := size - self._file.seek(0, os.SEEK_END)) > 0:
            self._file.write(bytes(missing_size))

    def run_checkpoint_if_due(self, trial_seconds: float) -> None:
        """`trial_seconds` is the total duration of the trials in the latest commit."""
        self._is_checkpointed = False
        self._uncheckpointed_seconds += trial_seconds
        age = time.monotonic() - self._checkpointed_at
        if max(self._uncheckpointed_seconds, age) >= CHECKPOINT_INTERVAL_SECONDS:
            self._run_checkpoint()

    def _run_idle_checkpoints(self, closed: threading.Event) -> None:
        while not closed.wait(IDLE_CHECKPOINT_INTERVAL_SECONDS):
            with self.lock:
                if not self._is_checkpointed:
                    self._run_checkpoint()

    def _run_checkpoint(self) -> None:
        timeout = CHECKPOINT_TIMEOUT_FRACTION * self._uncheckpointed_seconds
        self._set_busy_timeout(min(timeout, MAX_CHECKPOINT_TIMEOUT_SECONDS))
        with suppress(sqlite3.Error):  # The commits stay in the WAL for the next checkpoint.
            is_blocked, *_ = self._connection.execute("PRAGMA wal_checkpoint(FULL)").fetchone()
            self._is_checkpointed = not is_blocked
        self._set_busy_timeout(BUSY_TIMEOUT_SECONDS)
        self._uncheckpointed_seconds, self._checkpointed_at = 0.0, time.monotonic()

    def _set_busy_timeout(self, seconds: float) -> None:
        self._connection.execute(f"PRAGMA busy_timeout = {int(1000 * seconds)}")

    def _leave_wal_mode(self) -> None:
        self._set_busy_timeout(0)
        for _ in range(LEAVE_ATTEMPTS):
            with suppress(sqlite3.Error):
                self._connection.execute("PRAGMA journal_mode = DELETE")
                return
            time.sleep(LEAVE_INTERVAL_SECONDS)


@contextmanager
def _open_locked(path: Path, lock_range: tuple[int, int]) -> Iterator[BinaryIO]:
    """Duplicate SQLite's POSIX lock with an open file description lock, which only Linux has.

    A process loses its POSIX locks when any of its code closes the file, as a backup does. The
    next connection would then treat the live WAL as abandoned, and delete it.
    """

    def set_lock(lock_type: str) -> None:
        if sys.platform == "linux":
            import fcntl

            lock = struct.pack(FLOCK_FORMAT, getattr(fcntl, lock_type), os.SEEK_SET, *lock_range, 0)
            with suppress(OSError):  # Not every file system has these locks.
                fcntl.fcntl(file, fcntl.F_OFD_SETLK, lock)

    with path.open("r+b", buffering=0) as file:
        set_lock("F_RDLCK")
        try:
            yield file
        finally:
            set_lock("F_UNLCK")  # A forked child may still have the file open.
