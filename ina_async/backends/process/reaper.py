"""Kills worker processes and their descendants.

Descendants are found by parent PID, by process group and by a tag (the name of an environment
variable), because a process can change any one of the three.

Run as a script, this file is the watchdog process. It reads worker PIDs and temporary paths from
standard input, and cleans up when the parent process dies. Every run starts a watchdog, so imports
are kept to a minimum or deferred.
"""

import glob
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

#: The signals that a service manager sends to every process of a service.
SHUTDOWN_SIGNALS = [
    member for member in signal.Signals if member.name in ("SIGTERM", "SIGINT", "SIGHUP")
]
PARENT_POLL_INTERVAL_SECONDS = 0.1
EXIT_POLL_INTERVAL_SECONDS = 0.005
#: The time limit for killed processes to exit, and for their resource trackers to clean up.
EXIT_TIMEOUT_SECONDS = 1.0
#: The `-c` argument of the resource tracker process of joblib or `multiprocessing`.
RESOURCE_TRACKER_PATTERN = r"from [\w.]+\.resource_tracker import main;"


class Watchdog:
    """Starts and controls the watchdog process, from the parent process."""

    def __init__(self, tag: str, directory: str, interpreter_flags: Sequence[str]) -> None:
        self._path_patterns: set[str] = set()
        self._signal_count = 0
        # -P keeps this directory out of `sys.path`, where its files could shadow other modules.
        command = [sys.executable, *interpreter_flags, "-P", __file__, tag, directory]
        self._process = _start_detached_process(command)

    def register_worker(self, pid: int) -> None:
        self._send_line(f"+{pid}")

    def unregister_worker(self, pid: int) -> None:
        """Remove a dead worker's `pid`, which the operating system may reuse."""
        self._send_line(f"-{pid}")

    def register_files(self, path_pattern: str) -> None:
        """Delete the files that match the glob `path_pattern` when the pool closes or is killed."""
        if path_pattern not in self._path_patterns:
            self._path_patterns.add(path_pattern)
            self._send_line(f"*{os.fsencode(path_pattern).hex()}")

    def count_shutdown_signals(self) -> int:
        """Return how many SHUTDOWN_SIGNALS the watchdog process has received.

        It is in its own session, so it gets one only if all of the application's processes do.
        """
        assert self._process.stdout
        if sys.platform != "win32":
            self._signal_count += len(self._process.stdout.read() or b"")
        return self._signal_count

    def stop(self) -> None:
        with self._process:
            _delete_files(self._path_patterns)
            self._process.kill()

    def _send_line(self, line: str) -> None:
        assert self._process.stdin
        with suppress(OSError):  # The run continues if the watchdog has been killed.
            self._process.stdin.write(f"{line}\n".encode())


def _start_detached_process(command: list[str]) -> "subprocess.Popen[bytes]":
    """Start a process that outlives the console and the signals that end this one."""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    if sys.platform == "win32":
        # Closing a console ends every process that is attached to it. This gives the process a
        # hidden console. With DETACHED_PROCESS, a virtual environment's launcher would open one.
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        return subprocess.Popen(command, creationflags=flags, **pipes)
    # The process inherits this thread's mask, which protects it until it has its handlers.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, SHUTDOWN_SIGNALS)
    try:
        process = subprocess.Popen(command, start_new_session=True, **pipes)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    assert process.stdout
    os.set_blocking(process.stdout.fileno(), False)
    return process


def kill_process_trees(tag: str, worker_pids: Collection[int]) -> None:
    """Kill `worker_pids` and the processes with `tag` in their environment, and wait for them.

    Also kill their descendants, and the process groups that any of these lead. A resource tracker
    is spared: it exits by itself, after it has deleted the shared memory of the killed processes.
    """
    import psutil

    targets: dict[int, psutil.Process] = {}
    while True:  # Repeat, because a process may fork between the scan and the kill.
        new_targets = set()
        leader_pids = {*worker_pids, *targets}
        for pid in set(psutil.pids()) - targets.keys():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if leader_pids & {pid, _get_process_group(pid)} or tag in process.environ():
                    new_targets.add(process)
                    new_targets.update(process.children(recursive=True))
        if not new_targets:
            break
        for process in new_targets:
            targets[process.pid] = process
            with suppress(psutil.Error):
                if not _is_resource_tracker(process):
                    process.kill()
    deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
    while any(map(_is_running, targets.values())) and time.monotonic() < deadline:
        time.sleep(EXIT_POLL_INTERVAL_SECONDS)


def _get_process_group(pid: int) -> int | None:
    if sys.platform == "win32":
        return None
    return os.getpgid(pid)


def _is_resource_tracker(process: Any) -> bool:
    import psutil

    with suppress(psutil.Error, OSError):
        return any(re.match(RESOURCE_TRACKER_PATTERN, argument) for argument in process.cmdline())
    return False


def _is_running(process: Any) -> bool:
    import psutil

    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _delete_files(path_patterns: Iterable[str]) -> None:
    for pattern in path_patterns:
        for path in glob.glob(pattern):
            with suppress(OSError):
                os.unlink(path)


def _run_watchdog(tag: str, temporary_directory: str) -> None:
    worker_pids: set[int] = set()
    path_patterns: list[str] = []

    def read_messages() -> None:
        for line in sys.stdin:
            if line.startswith("*"):
                path_patterns.append(os.fsdecode(bytes.fromhex(line[1:])))
            else:
                (worker_pids.add if line.startswith("+") else worker_pids.discard)(int(line[1:]))

    def report_signal(*arguments: object) -> None:
        with suppress(OSError):  # The parent process may be dead already.
            os.write(sys.stdout.fileno(), b"!")

    reader = threading.Thread(target=read_messages, daemon=True)
    reader.start()
    if sys.platform == "win32":
        reader.join()
    else:
        parent_pid = os.getppid()
        for shutdown_signal in SHUTDOWN_SIGNALS:
            signal.signal(shutdown_signal, report_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SHUTDOWN_SIGNALS)
        # There is no end of file while a fork of the parent process keeps the pipe open.
        while reader.is_alive() and os.getppid() == parent_pid:
            reader.join(PARENT_POLL_INTERVAL_SECONDS)
    import shutil

    reader.join(PARENT_POLL_INTERVAL_SECONDS)
    kill_process_trees(tag, worker_pids)
    shutil.rmtree(temporary_directory, ignore_errors=True)
    _delete_files(path_patterns)
    os._exit(0)  # A normal exit aborts if `reader` is still blocked on standard input.


if __name__ == "__main__":
    _run_watchdog(*sys.argv[1:])
