"""The `Store` protocol on one SQLite file.

A `FileLease` excludes other writers, since SQLite's own locks may not reach other hosts.
"""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from functools import partial
from pathlib import Path

from ...artifacts.file_identity import get_file_id
from ...errors import StoreError
from ..file_lease import FileLease, LeaseHeldError
from ..protocol import Record
from ..serialization import TRIAL_COLUMNS
from . import schema
from .wal import (
    WriteAheadLog,
    has_wal_under_another_name,
    is_in_wal_mode,
    open_connection,
    recover_wal,
)

#: A read is retried this often while a writer is alive whose locks may be invisible here.
MAX_READ_RETRIES = 20
READ_RETRY_INTERVAL_SECONDS = 0.05
SECONDS_INDEX = TRIAL_COLUMNS.index("seconds")

#: Takes a connection and the store's path.
Query = Callable[[sqlite3.Connection, Path], list[Record]]


class SqliteStore:
    """The file is open only during a read, and from a writer's first append to its release."""

    def __init__(self, path: Path, create: bool = False) -> None:
        self.path = path.resolve()
        self._lease = FileLease(self.path)
        self._writer: _Writer | None = None
        if create and not self.path.exists():
            with _translate_errors("create", self.path):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.touch(mode=0o644)

    def read_records(self, after_revision: int) -> list[Record]:
        return self._read_with_retries(
            partial(schema.select_records, after_revision=after_revision)
        )

    def read_progress(self) -> list[Record]:
        return self._read_with_retries(schema.select_progress)

    def append_records(self, records: Sequence[Record]) -> None:
        with _translate_errors("write", self.path):
            self._get_writer().commit_records(records)

    def replace_progress(self, writer_id: str, records: Sequence[Record]) -> None:
        with _translate_errors("write", self.path):
            self._get_writer().commit_progress(writer_id, records)

    def _read_with_retries(self, query: Query) -> list[Record]:
        if not self.path.is_file():
            raise StoreError(f"store='{self.path}': there is no stored run at this path")
        with _translate_errors("read", self.path):
            for _ in range(MAX_READ_RETRIES):
                if not (holder := self._lease.get_holder()) or holder.is_local:
                    break
                with suppress(sqlite3.DatabaseError):
                    return self._read_file(query)
                time.sleep(READ_RETRY_INTERVAL_SECONDS)
            return self._read_file(query, has_local_writer=holder and holder.is_locked)

    def _get_writer(self) -> "_Writer":
        assert self._writer, "a write needs a transaction or the lease"
        if not self._writer.is_same_file():
            raise StoreError(f"store='{self.path}' was moved, replaced or deleted while in use")
        if not self._lease.is_held():
            raise StoreError(
                f"store='{self.path}': this process lost its lease, because "
                f"{self._lease.path.name} was deleted or was taken over by another host while "
                "the process was suspended; resume the run"
            )
        return self._writer

    def open_transaction(self) -> AbstractContextManager[None]:
        return self._exclude_writers(is_brief=True)

    def acquire_lease(self) -> AbstractContextManager[None]:
        return self._exclude_writers(is_brief=False)

    def is_leased(self) -> bool:
        holder = self._lease.get_holder()
        return holder is not None and not holder.is_brief

    def get_instance_id(self) -> str:
        with _translate_errors("read", self.path):
            return get_file_id(self.path)

    @contextmanager
    def _exclude_writers(self, is_brief: bool) -> Iterator[None]:
        with ExitStack() as cleanup:
            with _translate_errors("write", self.path):
                cleanup.enter_context(self._lease.acquire_lease(is_brief))
                self._writer = _Writer(self.path, cleanup, use_wal=not is_brief)
            cleanup.callback(setattr, self, "_writer", None)
            yield

    def _read_file(self, query: Query, has_local_writer: bool | None = False) -> list[Record]:
        """A file that needs recovery, or whose WAL is another host's, is read from a copy."""
        _revalidate_files(self.path)
        has_live_wal = has_local_writer and Path(f"{self.path}-shm").exists()
        if has_live_wal or not is_in_wal_mode(self.path):
            with suppress(sqlite3.OperationalError):
                return self._select_records(self.path, "ro", query)
        with tempfile.TemporaryDirectory() as directory:
            copy_path = Path(directory, "copy.db")
            shutil.copyfile(self.path, copy_path)
            for suffix in ("-wal", "-journal"):
                with suppress(FileNotFoundError):
                    shutil.copyfile(f"{self.path}{suffix}", f"{copy_path}{suffix}")
            return self._select_records(copy_path, "rw", query)

    def _select_records(self, database_path: Path, mode: str, query: Query) -> list[Record]:
        with closing(open_connection(database_path, mode)) as connection:
            connection.execute("BEGIN")
            return query(connection, self.path)


class _Writer:
    """Opens the file at the first commit, so that a rejected call leaves it unchanged."""

    def __init__(self, path: Path, cleanup: ExitStack, use_wal: bool) -> None:
        self._path = path
        self._cleanup = cleanup
        self._use_wal = use_wal
        _revalidate_files(path)
        self._file_stat = path.stat()
        self._reject_foreign_wal()
        self._connection: sqlite3.Connection | None = None
        self._wal: WriteAheadLog | None = None
        self._is_migrated = False

    def is_same_file(self) -> bool:
        """SQLite would continue to write to a file that nobody can open any more."""
        return self._path.exists() and os.path.samestat(self._path.stat(), self._file_stat)

    def commit_records(self, records: Sequence[Record]) -> None:
        with self._open_transaction() as connection:
            schema.insert_records(connection, records)
        if self._wal:
            durations = (record.trial_row[SECONDS_INDEX] for record in records if record.trial_row)
            with self._wal.lock:
                self._wal.run_checkpoint_if_due(sum(float(seconds or 0) for seconds in durations))

    def commit_progress(self, writer_id: str, records: Sequence[Record]) -> None:
        """Skips the checkpoint, which would sync the disk throughout a long trial."""
        with self._open_transaction() as connection:
            schema.replace_progress(connection, writer_id, records)

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        self._connection = connection = self._connection or self._open_connection()
        with self._wal.lock if self._wal else nullcontext(), connection:
            connection.execute("BEGIN IMMEDIATE")
            if not self._is_migrated:
                schema.migrate_schema(connection, self._path)
            yield connection
            if self._wal:
                self._wal.reserve_space()
        self._is_migrated = True

    def _reject_foreign_wal(self) -> None:
        """The lease is per name too. With two WALs, each writer would overwrite the other."""
        if has_wal_under_another_name(self._path):
            raise StoreError(
                f"store='{self._path}' is a hard link to the store of a live or killed run; use "
                "that store's own path, or a copy"
            )

    def _open_connection(self) -> sqlite3.Connection:
        self._reject_foreign_wal()  # Again, since a resume validation may have taken minutes.
        recover_wal(self._path)
        connection = self._cleanup.enter_context(closing(open_connection(self._path, "rw")))
        connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync stops at the drive's cache.
        if self._use_wal and connection.execute("PRAGMA journal_mode = WAL").fetchone() == ("wal",):
            try:
                connection.execute("PRAGMA user_version").fetchall()  # Maps the shared memory.
            except sqlite3.OperationalError:  # This file system cannot map it.
                connection.close()
                self._use_wal = False
                return self._open_connection()
            self._wal = WriteAheadLog(connection, self._path, self._cleanup)
        return connection


def _revalidate_files(path: Path) -> None:
    """Make a network file system drop the size and existence that it has cached for the store.

    With a stale size, SQLite would overwrite what another host has written. Linking a name to
    itself always fails, but only after the kernel has looked that name up again.
    """
    for suffix in ("", "-journal", "-wal", "-shm"):
        with suppress(OSError):
            os.link(f"{path}{suffix}", f"{path}{suffix}")


@contextmanager
def _translate_errors(operation: str, path: Path) -> Iterator[None]:
    try:
        yield
    except LeaseHeldError:
        raise StoreError(
            f"store='{path}': another run is writing it; wait until that Engine ends, or use "
            "another path"
        ) from None
    except (sqlite3.Error, OSError) as error:
        cause, error_name = str(error), getattr(error, "sqlite_errorname", "")
        if error_name.startswith("SQLITE_BUSY"):
            cause = (
                "another reader, such as a database browser or a notebook's open cursor, has "
                "locked it; close that reader and try again"
            )
        elif error_name.startswith("SQLITE_CORRUPT") and is_in_wal_mode(path):
            cause += f"; if it was copied from a live or killed run, copy {path.name}-wal with it"
        raise StoreError(f"cannot {operation} the store {path}: {cause}") from error
