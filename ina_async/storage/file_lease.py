"""Mutual exclusion between the writers of a file, also across hosts that share no OS locks.

The lease is the file `<name>.lock`. Its holder creates it atomically, locks it, writes its *lock
domain* (kernel and mount) into it, and renews its modification time. Within that domain, the OS
lock shows at once whether the holder is alive. From any other, the lease is valid until it has not
been renewed for LEASE_TIMEOUT_SECONDS.
"""

import functools
import os
import platform
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, TypeVar

RENEWAL_INTERVAL_SECONDS = 1.0
LEASE_TIMEOUT_SECONDS = 10.0
#: A lease file that stays empty for this long was left by a process that died while creating it.
EMPTY_FILE_TIMEOUT_SECONDS = 2.0
#: How long a writer waits for the brief leases of other writers.
ACQUIRE_TIMEOUT_SECONDS = 60.0
#: `get_holder` takes the OS lock for a moment, so a holder must appear live for this long.
REJECTION_SECONDS = 0.2
POLL_INTERVAL_SECONDS = 0.005
#: Windows cannot delete a file that is open, or open one that is being deleted. Both raise
#: `PermissionError`, like a lasting lack of access, so the retries are limited.
MAX_SHARING_RETRIES = 200 if os.name == "nt" else 0
BRIEF_MARKER = "brief"
BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")

T = TypeVar("T")
_held_files: set[BinaryIO] = set()


class LeaseHeldError(Exception):
    """Another process holds the lease."""


class Holder(NamedTuple):
    #: Whether the OS lock is taken, which proves that the holder is alive.
    is_locked: bool
    #: Empty while the file is being created.
    domain: str
    is_local: bool
    is_brief: bool
    renewed_at: float

    @property
    def is_long(self) -> bool:
        return bool(self.domain) and not self.is_brief

    @property
    def is_alive(self) -> bool:
        is_recent = time.time() - self.renewed_at < LEASE_TIMEOUT_SECONDS
        return self.is_locked or (bool(self.domain) and not self.is_local and is_recent)


class FileLease:
    def __init__(self, protected_path: Path) -> None:
        self.path = Path(f"{protected_path}.lock")
        self._file: BinaryIO | None = None

    @contextmanager
    def acquire_lease(self, is_brief: bool = False) -> Iterator[None]:
        """Hold the lease. Other writers wait for a brief one, and else get `LeaseHeldError`."""
        import filelock  # noqa: F401  # A slow import must not delay filling the new file.

        self._file = file = self._wait_for_file()
        _held_files.add(file)
        released = threading.Event()
        renewer = threading.Thread(target=self._renew_lease, args=[released], daemon=True)
        try:
            domain = self._get_domain() if _try_lock(file, blocking=True) else "unlockable"
            # On Windows, the OS lock makes the first byte unreadable for other processes.
            file.write(f" {domain} {BRIEF_MARKER * is_brief}".encode())
            renewer.start()
            yield
        finally:
            released.set()
            _held_files.discard(file)
            self._remove_file(file)

    def is_held(self) -> bool:
        """Return False if the lease was taken over, as it may be while a process is suspended."""
        return self._file is not None and self._is_current(self._file)

    def get_holder(self) -> Holder | None:
        """Return the live holder, if there is one. This modifies nothing."""
        with suppress(OSError), self.path.open("rb", buffering=0) as file:
            if (holder := self._read_holder(file)).is_alive:
                return holder
        return None

    def _wait_for_file(self) -> BinaryIO:
        started_at = unchanged_since = time.monotonic()
        previous: Holder | None = None
        while time.monotonic() - started_at < ACQUIRE_TIMEOUT_SECONDS:
            with suppress(FileExistsError):
                return self._open_file("xb")
            with suppress(FileNotFoundError), self._open_file("rb") as file:
                holder = self._read_holder(file)
                # Renewals are observed rather than compared with the clock, which differs by host.
                if previous and holder.renewed_at != previous.renewed_at:
                    if holder.is_long and previous.is_long:
                        break
                    unchanged_since = time.monotonic()
                previous, unchanged_seconds = holder, time.monotonic() - unchanged_since
                timeout = LEASE_TIMEOUT_SECONDS if holder.domain else EMPTY_FILE_TIMEOUT_SECONDS
                if not holder.is_locked and (holder.is_local or unchanged_seconds > timeout):
                    self._remove_file(file)
                elif holder.is_locked and holder.is_long and unchanged_seconds > REJECTION_SECONDS:
                    break
            time.sleep(POLL_INTERVAL_SECONDS)
        raise LeaseHeldError

    def _open_file(self, mode: Literal["xb", "rb"]) -> BinaryIO:
        return _retry_sharing_violations(lambda: self.path.open(mode, buffering=0))

    def _read_holder(self, file: BinaryIO) -> Holder:
        """If the OS lock is free, this takes it until `file` is closed."""
        is_locked = _try_lock(file, blocking=False) is False
        file.seek(1)
        domain, _, marker = file.read().decode(errors="replace").partition(" ")
        is_local = domain == self._get_domain()
        renewed_at = os.fstat(file.fileno()).st_mtime
        return Holder(is_locked, domain, is_local, marker == BRIEF_MARKER, renewed_at)

    def _renew_lease(self, released: threading.Event) -> None:
        while not released.wait(RENEWAL_INTERVAL_SECONDS):
            with suppress(OSError, ValueError):
                if self.is_held():
                    os.utime(self.path)

    def _remove_file(self, file: BinaryIO) -> None:
        """Close `file`, and delete it unless another writer has replaced it."""
        with file:
            if not self._is_current(file):
                return
            file_stat = os.fstat(file.fileno())
            if os.name == "nt":  # Windows cannot delete an open file.
                file.close()
            with suppress(OSError):
                _retry_sharing_violations(lambda: self._unlink_if_same(file_stat))

    def _unlink_if_same(self, file_stat: os.stat_result) -> None:
        if os.path.samestat(file_stat, self.path.stat()):
            self.path.unlink()

    def _is_current(self, file: BinaryIO) -> bool:
        with suppress(FileNotFoundError):
            return not file.closed and os.path.samestat(os.fstat(file.fileno()), self.path.stat())
        return False

    def _get_domain(self) -> str:
        return f"{_get_kernel_id()}:{self.path.parent.stat().st_dev}"


def _retry_sharing_violations(operation: Callable[[], T]) -> T:
    for _ in range(MAX_SHARING_RETRIES):
        with suppress(PermissionError):
            return operation()
        time.sleep(POLL_INTERVAL_SECONDS)
    return operation()


def _try_lock(file: BinaryIO, blocking: bool) -> bool | None:
    """Return whether the OS lock was acquired; None if the file system has no such locks."""
    import filelock

    with suppress(OSError):
        return filelock.lock_descriptor(file.fileno(), blocking=blocking, poll_interval=0.001)
    return None


@functools.cache
def _get_kernel_id() -> str:
    """Containers on one machine have different host names, but share their locks."""
    return (BOOT_ID_PATH.read_text() if BOOT_ID_PATH.exists() else platform.node()).split()[0]


def _close_inherited_files() -> None:
    """A forked child that outlives its parent must not keep the parent's OS lock."""
    while _held_files:
        _held_files.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_files)
