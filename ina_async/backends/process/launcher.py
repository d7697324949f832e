"""Adapts the way in which loky starts a process. loky has no public options for any of this."""

import io
import os
import subprocess
import sys
from multiprocessing import context, util
from typing import Any

from joblib.externals.loky.backend import reduction, spawn
from joblib.externals.loky.backend.context import LokyContext
from joblib.externals.loky.backend.process import LokyProcess


class WorkerContext(LokyContext):  # type: ignore[misc]
    """Records the process that the executor creates, which loky does not expose."""

    process: Any = None

    def Process(self, **options: Any) -> Any:
        self.process = _WorkerProcess(daemon=False, **options)
        return self.process


class _WorkerProcess(LokyProcess):  # type: ignore[misc]
    def start(self) -> None:
        """Like the inherited method, but also allowed in a daemonic process, as in a `Pool`.

        `multiprocessing` forbids that because the child could be orphaned, which the watchdog
        prevents.
        """
        # On Windows, loky passes the interpreter's flags itself.
        needs_flags = sys.platform != "win32" and get_interpreter_flags()
        self._popen = _launch_with_flags(self) if needs_flags else self._Popen(self)
        self._sentinel = self._popen.sentinel
        del self._target, self._args, self._kwargs


def get_interpreter_flags() -> list[str]:
    """Return the command-line options of this interpreter, such as -O and -X utf8."""
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    for name, value in sys._xoptions.items():  # That function knows only some of these.
        if (option := name if value is True else f"{name}={value}") not in flags:
            flags += ["-X", option]
    uses_unbuffered_variable = os.getenv("PYTHONUNBUFFERED") and not sys.flags.ignore_environment
    if getattr(sys.__stdout__, "write_through", False) and not uses_unbuffered_variable:
        flags.append("-u")
    return [flag for flag in flags if flag != "-S"]  # joblib is imported from site-packages.


def _launch_with_flags(process: _WorkerProcess) -> Any:
    from joblib.externals.loky.backend import popen_loky_posix
    from joblib.externals.loky.backend.fork_exec import fork_exec

    class PopenWithFlags(popen_loky_posix.Popen):  # type: ignore[misc]
        def _launch(self, process: _WorkerProcess) -> None:
            """Do the same as loky's method, whose command line is hard-coded."""
            context.set_spawning_popen(self)
            try:
                preparation = spawn.get_preparation_data(process.name, init_main_module=False)
                reduction.dump(preparation, payload := io.BytesIO())
                reduction.dump(process, payload)
            finally:
                context.set_spawning_popen(None)
            self.sentinel, sentinel_writer = os.pipe()
            util.Finalize(self, os.close, (self.sentinel,))
            payload_reader, payload_writer = os.pipe()
            trackers = preparation["tracker_fd"], preparation["mp_tracker_fd"]
            command = [sys.executable, *get_interpreter_flags(), "-m", popen_loky_posix.__name__]
            command += ["--process-name", process.name, "--pipe", str(payload_reader)]
            with open(payload_writer, "wb") as pipe:
                try:
                    for descriptor in (payload_reader, sentinel_writer, *trackers):
                        self.duplicate_for_child(descriptor)
                    self.pid = fork_exec(command, self._fds, env=process.env)
                finally:
                    os.close(payload_reader)
                    os.close(sentinel_writer)
                pipe.write(payload.getbuffer())

    return PopenWithFlags(process)
