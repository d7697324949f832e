"""Detects a signal to the process group, for backends that run objectives in this process.

Such a signal also ends an objective's subprocesses, which makes it fail with an arbitrary error.
The signal handlers belong to the application, so an idle child process receives the signal instead.
"""

import functools
import os
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..core.outcome import Outcome
from .base import Evaluate
from .evaluation import Task
from .shutdown import evaluate_with_reruns, may_be_interruption

#: Replaces `cat` on a system that lacks it.
ECHO_PROGRAM = "import os\nwhile data := os.read(0, 1): os.write(1, data)"
#: Expires only if the sentinel process has been suspended.
ECHO_TIMEOUT_SECONDS = 5.0


@contextmanager
def rerun_after_group_signals(evaluate: Evaluate) -> Iterator[Evaluate]:
    """Yield a function like `evaluate`, which repeats an evaluation that a signal has failed."""

    async def try_evaluation(task: Task, is_rerun: bool) -> Outcome | None:
        signal_count = sentinel.count_signals()
        outcome = await evaluate(task)
        if may_be_interruption(outcome) and sentinel.count_signals(synchronize=True) > signal_count:
            return None
        return outcome

    with _get_sentinel(os.getpid()) as sentinel:
        yield functools.partial(evaluate_with_reruns, try_evaluation=try_evaluation)


@functools.cache
def _get_sentinel(pid: int) -> "SignalSentinel":
    """Return the sentinel of process `pid`. A forked child cannot wait for its parent's."""
    return SignalSentinel()


class SignalSentinel:
    """A process that echoes its input, and exits when this one does or when it gets a signal.

    Concurrent runs share it, on any threads. It runs while at least one of them has entered it.
    """

    def __init__(self) -> None:
        self._signal_count = 0
        self._process: subprocess.Popen[bytes] | None = None
        self._user_count = 0
        self._lock = threading.Lock()

    def __enter__(self) -> "SignalSentinel":
        with self._lock:
            self._user_count += 1
            if self._process is None and sys.platform != "win32":
                self._start_process()
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._stop_process()

    def count_signals(self, synchronize: bool = False) -> int:
        """Return how often the process has died. With `synchronize`, a pending signal counts."""
        with self._lock:
            process = self._process
            if process and (process.poll() is not None or (synchronize and not self._has_echo())):
                self._signal_count += 1
                self._stop_process()
                # A sentinel that cannot start must not turn every failure into a rerun.
                if process.returncode <= 0:
                    self._start_process()
            return self._signal_count

    def _stop_process(self) -> None:
        if self._process:
            self._socket.close()
            self._process.kill()
            self._process.wait()
            self._process = None

    def _has_echo(self) -> bool:
        """A process with a pending fatal signal never replies, even if it has not died yet."""
        try:
            self._socket.send(b"?", getattr(socket, "MSG_NOSIGNAL", 0))
            return bool(self._socket.recv(1))
        except OSError as error:
            return isinstance(error, TimeoutError)

    def _start_process(self) -> None:
        cat_path = shutil.which("cat")
        command = [cat_path] if cat_path else [sys.executable, "-I", "-S", "-c", ECHO_PROGRAM]
        with suppress(OSError):  # The run continues if no process can be started.
            own_socket, child_socket = socket.socketpair()
            with own_socket, child_socket:
                descriptor = child_socket.fileno()
                self._process = subprocess.Popen(
                    command, stdin=descriptor, stdout=descriptor, stderr=subprocess.DEVNULL
                )
                self._socket = socket.socket(fileno=own_socket.detach())
            self._socket.settimeout(ECHO_TIMEOUT_SECONDS)
