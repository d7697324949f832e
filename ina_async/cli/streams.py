"""Listeners for a program's output that use a bounded amount of memory and disk space."""

import io
import itertools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

MAX_LOG_BYTES = 2**20
#: A truncated log file keeps this many bytes from the start, and at least as many from the end.
RETAINED_LOG_BYTES = 2**18
#: `LineBuffer` keeps only this many bytes from the end of an incomplete line.
MAX_LINE_BYTES = 2**20
STREAM_NAMES = ("stdout", "stderr")


class TailBuffer(io.BytesIO):
    """Buffers the end of a stream.

    Once truncated, it still contains more than `min_bytes`, so a reader can detect the truncation.
    """

    def __init__(self, min_bytes: int) -> None:
        super().__init__()
        self._min_bytes = min_bytes

    def __call__(self, chunk: bytes) -> None:
        self.write(chunk)
        if self.tell() > 2 * self._min_bytes:
            tail = self.getvalue()[-self._min_bytes - 1 :]
            self.seek(0)
            self.truncate(self.write(tail))


class LineBuffer:
    """Decodes a stream and passes complete lines to `on_lines`. CR also terminates a line."""

    def __init__(self, on_lines: Callable[[str], None]) -> None:
        self._on_lines = on_lines
        self._partial_line = b""

    def __call__(self, chunk: bytes) -> None:
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end or not chunk:
            self._on_lines((self._partial_line + chunk[:end]).decode("utf-8-sig", errors="replace"))
            self._partial_line = b""
        self._partial_line = (self._partial_line + chunk[end:])[-MAX_LINE_BYTES:]


class LogFile:
    """Writes a stream's head and tail to a file after every chunk, so that a kill loses nothing.

    Write errors, such as a full disk, are ignored so that they do not fail the trial.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._tail = TailBuffer(RETAINED_LOG_BYTES)
        self._total_bytes = 0

    def __call__(self, chunk: bytes) -> None:
        if not chunk:
            return
        self._tail(chunk)
        self._total_bytes += len(chunk)
        # Reopen the file for each chunk, because the program may empty its trial directory.
        with suppress(OSError), self._path.open("ab") as file:
            if file.tell() + len(chunk) <= MAX_LOG_BYTES:
                file.write(chunk)
            else:
                self._truncate_middle()

    def _truncate_middle(self) -> None:
        notice = f"\n[ina: {self._total_bytes - 2 * RETAINED_LOG_BYTES} bytes omitted]\n"
        with self._path.open("r+b") as file:
            file.seek(RETAINED_LOG_BYTES)
            file.write(notice.encode() + self._tail.getvalue()[-RETAINED_LOG_BYTES:])
            file.truncate()


def find_unused_log_paths(directory: Path, attempt: int) -> list[Path]:
    """Return a new log path for each stream, numbered `attempt` or higher.

    A resumed run can repeat an attempt number, and must not overwrite the earlier logs.
    """
    candidates = (
        [directory / f"{stream_name}-{number}.log" for stream_name in STREAM_NAMES]
        for number in itertools.count(attempt)
    )
    return next(paths for paths in candidates if not any(path.exists() for path in paths))
