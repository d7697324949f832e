"""A JSON Lines file of an attempt's metrics and reports, so that they survive a killed process.

A line is an object of metrics, which updates the earlier ones, or an array of [step, score] pairs,
which replaces the earlier reports, or null, where the attempt was interrupted and started again.
"""

import glob
import json
import os
import re
import secrets
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, TextIO

from ..core.trial import add_totals

#: A log is rewritten without its replaced values once it has grown by this factor and to this size.
COMPACTION_GROWTH_FACTOR = 3
MIN_COMPACTION_BYTES = 4096
COMPACTION_FILE_SUFFIX = ".tmp"
#: Follows the store's path in the path of a log.
STORE_LOG_INFIX = ".log-"
#: The path of a log in a run without a store. The group is the same for all of the run's logs.
TEMPORARY_PATH_PATTERN = re.compile(r"(.*ina-log-\w+-)\d+-[0-9a-f]+")
OWNER_ONLY_MODE = 0o600
#: A worker process writes the latest report to its log at most this often, and this much later.
REPORT_WRITE_INTERVAL_SECONDS = 0.1

Entry = dict[str, Any] | list[tuple[int, float]] | None


@dataclass
class Progress:
    """The contents of a log."""

    metrics: dict[str, Any] = field(default_factory=dict)
    reports: dict[int, float] = field(default_factory=dict)
    #: The sum of each numeric metric over the interrupted evaluations.
    spent: dict[str, float] = field(default_factory=dict)

    def apply_entry(self, entry: Entry) -> None:
        if entry is None:
            self.spent, self.metrics = add_totals(self.spent, self.metrics), {}
        elif isinstance(entry, dict):
            self.metrics |= entry
        else:
            self.reports = dict(entry)

    @classmethod
    def from_lines(cls, lines: Iterable[str | bytes]) -> "Progress":
        progress = cls()
        for line in lines:
            with suppress(ValueError, TypeError):  # The writer is in mid-write, or was killed.
                progress.apply_entry(json.loads(line))
        return progress

    def copy(self) -> "Progress":
        """Thread-safe, since a writer changes each dict in one operation."""
        return Progress(dict(self.metrics), dict(self.reports), dict(self.spent))

    def to_lines(self) -> str:
        interruptions: list[Entry] = [self.spent, None] if self.spent else []
        entries = [*interruptions, self.metrics, list(self.reports.items())]
        return "".join(map(_encode_entry, entries))


class _LogPath(str):
    """The path of a log. Writers in the process that created it share their state in memory.

    Without a store, those writers skip the file: nothing would read it after their process was
    killed, and nothing would delete it.
    """

    def __init__(self, path: str) -> None:
        self.pid = os.getpid()
        self.progress = Progress()
        self.has_local_writer = False
        #: Whether `progress` came from another process, so that the file may be more recent.
        self.is_published = False
        self.is_abandoned = False

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def get_log_path(store_path: Path | None, epoch: str, trial_number: int) -> str:
    """Return the path of a trial's log.

    Beside the store, a resume finds the logs of trials that were killed with their parent. Without
    a store, each call returns a new path, which other users of the machine cannot predict.
    """
    if store_path:
        return _LogPath(f"{store_path}{STORE_LOG_INFIX}{epoch}-{trial_number}")
    name = f"ina-log-{epoch}-{trial_number}-{secrets.token_hex(8)}"
    return _LogPath(os.path.join(tempfile.gettempdir(), name))


def get_cleanup_pattern(path: str | None) -> str | None:
    """Return a glob pattern for all logs of the run that `path` is in, unless it has a store."""
    match = TEMPORARY_PATH_PATTERN.fullmatch(path or "")
    return f"{glob.escape(match[1])}*" if match else None


class LogWriter:
    """Records the entries of one attempt in `progress`, and in the log at `path`."""

    def __init__(self, path: str | None, is_on_event_loop: bool = False) -> None:
        self._path = path
        self._is_on_event_loop = is_on_event_loop
        self._pid = os.getpid()
        self._local_path = path if isinstance(path, _LogPath) and path.pid == self._pid else None
        if self._local_path:
            self._local_path.has_local_writer = True
        self._skips_file = bool(self._local_path and get_cleanup_pattern(path))
        self._compacted_size = 0
        #: Whether `update_reports` may return without arranging a write.
        self._is_write_arranged = bool(self._local_path or not path)
        self._next_write_time = 0.0
        self._timer: threading.Timer | None = None
        self._file_lock = threading.Lock()
        self.progress = Progress()

    @property
    def is_abandoned(self) -> bool:
        """Whether the run has given up on this attempt, which it cannot interrupt."""
        return self._local_path is not None and self._local_path.is_abandoned

    def append_entry(self, entry: Entry) -> None:
        self.progress.apply_entry(entry)
        self._write_entry(entry)

    def update_reports(self, reports: dict[int, float], is_durable: bool) -> None:
        """Replace the reports. They are written at once if `is_durable`, or else soon after."""
        self.progress.reports = reports
        if self._local_path and self._is_on_event_loop:
            # File I/O would delay the loop. The run stores these reports with its progress.
            self._local_path.progress = self.progress
        elif is_durable:
            self._write_reports()
        elif not self._is_write_arranged:
            # A timer also covers the last report before a long silence, which a rate limit drops.
            if (delay := self._next_write_time - time.monotonic()) > 0:
                self._is_write_arranged = True
                self._timer = threading.Timer(delay, self._write_delayed_reports)
                self._timer.start()
            else:
                self._write_reports()

    def close(self) -> None:
        """Cancel a delayed write, which would otherwise recreate a deleted log."""
        if self._timer:
            self._timer.cancel()
            self._timer.join()

    def _write_delayed_reports(self) -> None:
        self._next_write_time = time.monotonic() + REPORT_WRITE_INTERVAL_SECONDS
        self._is_write_arranged = False
        self._write_entry(list(self.progress.reports.items()))

    def _write_reports(self) -> None:
        self._next_write_time = time.monotonic() + REPORT_WRITE_INTERVAL_SECONDS
        self._write_entry(list(self.progress.reports.items()))

    def _write_entry(self, entry: Entry) -> None:
        is_forked_child = os.getpid() != self._pid
        if self._local_path:
            self._local_path.progress = self.progress
        if self._path and (is_forked_child or not self._skips_file) and not self.is_abandoned:
            # The directory may not exist on a remote machine. That loses the entries only if the
            # trial is killed, because they are also returned in its outcome. A forked child may
            # have inherited the lock while it was held.
            with nullcontext() if is_forked_child else self._file_lock, suppress(OSError):
                self._append_to_file(self._path, entry)

    def _append_to_file(self, path: str, entry: Entry) -> None:
        with _open_log_file(path, "a") as file:
            # A temp cleaner may have deleted the file, and the earlier entries with it.
            file.write(_encode_entry(entry) if file.tell() else self.progress.to_lines())
            size = file.tell()
        if size > max(COMPACTION_GROWTH_FACTOR * self._compacted_size, MIN_COMPACTION_BYTES):
            self._rewrite_file(path)

    def _rewrite_file(self, path: str) -> None:
        temporary_path = path + COMPACTION_FILE_SUFFIX
        # Exclusive creation fails while another thread or a forked child is compacting the log.
        file = _open_log_file(temporary_path, "x")
        try:
            with file:
                self._compacted_size = file.write(read_progress(path).to_lines())
            os.replace(temporary_path, path)
        except OSError:
            os.unlink(temporary_path)


def record_interruption(path: str | None) -> None:
    """Keep the metrics logged so far as spent, so that a rerun does not replace them."""
    if path and os.path.exists(path):
        with suppress(OSError), _open_log_file(path, "a") as file:
            file.write(f"\n{_encode_entry(None)}")  # The last line may be incomplete.


def read_progress(path: str | None, removes_file: bool = False) -> Progress:
    progress = Progress()
    if path:
        with suppress(OSError), open(path, "rb") as file:
            progress = Progress.from_lines(file)
            if removes_file:  # Without a file, the failed `open` is the only system call.
                file.close()
                remove_log(path)
    if isinstance(path, _LogPath) and not (path.is_published and progress != Progress()):
        progress.apply_entry(path.progress.metrics)
        progress.reports = path.progress.reports or progress.reports
    return progress


def is_in_memory(path: str | None) -> bool:
    """Return whether `read_live_progress(path)` needs no I/O."""
    return isinstance(path, _LogPath) and path.has_local_writer


def read_live_progress(path: str | None) -> Progress:
    """Like `read_progress`, but skip the file if the writer is in this process."""
    if isinstance(path, _LogPath) and path.has_local_writer:
        return path.progress.copy()
    return read_progress(path)


def publish_progress(path: str | None, progress: Progress) -> None:
    """Make `progress`, which was read on another machine, the contents of the log in memory."""
    if isinstance(path, _LogPath):
        path.progress, path.has_local_writer, path.is_published = progress, True, True


def abandon_log(path: str | None) -> None:
    """Tell a writer in this process that nothing reads its entries any more."""
    if isinstance(path, _LogPath):
        path.is_abandoned = True


def read_metrics(path: str | None) -> dict[str, Any]:
    return read_progress(path).metrics


def remove_log(path: str | None) -> None:
    for file_path in (path, path + COMPACTION_FILE_SUFFIX) if path else ():
        with suppress(OSError):
            os.unlink(file_path)


def _encode_entry(entry: Entry) -> str:
    return f"{json.dumps(entry)}\n"


def _open_log_file(path: str, mode: Literal["a", "x"]) -> TextIO:
    """Open `path`. A new file has the permissions of the store, or is private if there is none."""
    permissions = OWNER_ONLY_MODE
    if not TEMPORARY_PATH_PATTERN.match(path):
        with suppress(OSError):
            permissions |= os.stat(path.rpartition(STORE_LOG_INFIX)[0]).st_mode & 0o666
    return open(path, mode, encoding="ascii", opener=partial(os.open, mode=permissions))
