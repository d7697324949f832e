"""Runs a subprocess and streams its output to listeners."""

import contextvars
import os
import secrets
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress

from ina_async.backends.process.reaper import kill_process_trees

from .batch_files import is_batch_file, resolve_executable, validate_batch_arguments

#: Called with each chunk of a stream, and with `b""` at the end of the stream.
Listener = Callable[[bytes], object]
CHUNK_BYTES = 2**16


def run_process(
    command: list[str], stdout_listeners: Sequence[Listener], stderr_listeners: Sequence[Listener]
) -> int:
    """Run `command` and return its exit code.

    If a listener raises, the process and its descendants are killed and the exception is re-raised.
    """
    executable, arguments = resolve_executable(command[0]), command[1:]
    if is_batch_file(executable):
        validate_batch_arguments(executable, [executable, *arguments], "the command")
    # Descendants inherit this environment variable, which lets `kill_process_trees` find them.
    marker_variable = f"INA_PROGRAM_{secrets.token_hex(8).upper()}"
    errors: list[BaseException] = []

    def abort_process(error: BaseException) -> None:
        errors.append(error)
        kill_process_trees(marker_variable, [process.pid] if process.poll() is None else [])

    with ExitStack() as stack:
        stdout_pipe = stack.enter_context(closing(_OutputPipe(stdout_listeners, abort_process)))
        stderr_pipe = stack.enter_context(closing(_OutputPipe(stderr_listeners, abort_process)))
        process = subprocess.Popen(
            [executable, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=stdout_pipe.write_fd,
            stderr=stderr_pipe.write_fd,
            # Python buffers output to a pipe, which would delay messages or lose them on a kill.
            env={**os.environ, "PYTHONUNBUFFERED": "1", marker_variable: "1"},
        )
        try:
            stdout_pipe.start_reader()
            stderr_pipe.start_reader()
            process.wait()
        except BaseException as error:
            abort_process(error)
    if errors:
        raise errors[0]
    return process.returncode


class _OutputPipe:
    """A pipe with a reader thread that passes each chunk to the listeners.

    An orphaned child process can keep the write end open indefinitely, so EOF may never arrive.
    Instead, `close` writes a random sentinel after the program exits, and the stream ends there.
    """

    def __init__(self, listeners: Sequence[Listener], on_error: Callable[[BaseException], None]):
        self._listeners = list(listeners)
        self._on_error = on_error
        self._read_fd, self.write_fd = os.pipe()
        self._sentinel = secrets.token_bytes(16)
        self._is_closing = False
        self._sentinel_reached = threading.Event()
        # Listeners need the trial's context variables to call `ina.report` and `ina.log`.
        context = contextvars.copy_context()
        self._reader = threading.Thread(target=context.run, args=[self._read_chunks], daemon=True)

    def start_reader(self) -> None:
        self._reader.start()

    def close(self) -> None:
        """Wait until the listeners have received all output written so far, then close."""
        if self._reader.ident is None:
            os.close(self._read_fd)
        else:
            self._is_closing = True
            self._write_sentinel()
            self._sentinel_reached.wait()
        os.close(self.write_fd)

    def _write_sentinel(self) -> None:
        while True:
            with suppress(BlockingIOError):  # Some programs, such as Node.js, set O_NONBLOCK.
                os.write(self.write_fd, self._sentinel)
                return

    def _read_chunks(self) -> None:
        with open(self._read_fd, "rb", buffering=0) as pipe:
            chunk = pipe.read(CHUNK_BYTES)
            while not self._is_closing:
                self._notify_listeners(chunk)
                chunk = pipe.read(CHUNK_BYTES)
            while self._sentinel not in chunk:
                chunk += pipe.read(CHUNK_BYTES)
            if last_chunk := chunk.partition(self._sentinel)[0]:
                self._notify_listeners(last_chunk)
            self._notify_listeners(b"")
            self._sentinel_reached.set()
            # Drain until EOF: closing the read end would kill an orphaned child with SIGPIPE.
            while pipe.read(CHUNK_BYTES):
                pass

    def _notify_listeners(self, chunk: bytes) -> None:
        for listener in list(self._listeners):
            try:
                listener(chunk)
            except BaseException as error:
                self._listeners.remove(listener)
                self._on_error(error)
