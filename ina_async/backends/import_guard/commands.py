"""Skips a top-level command that has already run on this host, if nothing uses its result.

Such a command, like `rm -r output`, is run only for its side effects, which cannot be redirected.
Any other command runs in each worker, since its result may be specific to that worker.
"""

import dis
import inspect
import math
import subprocess
import sys
from types import FrameType
from typing import Any

from ...user_code import is_user_file
from .protection import Protection

#: Starts instead of a skipped command, so that the `Popen` object is valid.
EMPTY_COMMAND = [sys.executable, "-I", "-S", "-c", ""]


class CommandFilter:
    """The replacements for `os.system` and `Popen.__init__`."""

    def __init__(self, protection: Protection) -> None:
        self._protection = protection

    def run_shell_command(self, original: Any, command: Any) -> Any:
        return 0 if self._should_skip(command) else original(command)

    def start_process(
        self, original: Any, process: Any, args: Any, *options: Any, **kwargs: Any
    ) -> None:
        if self._should_skip([args, kwargs.get("cwd"), kwargs.get("stdout")]):
            original(process, EMPTY_COMMAND)
        else:
            original(process, args, *options, **kwargs)

    def _should_skip(self, command: object) -> bool:
        protection, caller = self._protection, find_user_caller(inspect.currentframe())
        has_run_in_worker = math.isfinite(protection.get_cutoff_time())
        has_run = has_run_in_worker or (
            protection.has_run_in_parent and protection.is_on_parent_host
        )
        # The command may build a file in a temporary directory, which the import then loads.
        uses_own_path = any(path.name in repr(command) for path in protection.owned_paths.copy())
        if not (caller and has_run and _is_result_unused(caller)) or uses_own_path:
            return False
        protection.has_skipped_change = True
        return True


def find_user_caller(frame: FrameType | None) -> FrameType | None:
    """Return the frame that made the intercepted call, unless a library made it."""
    while frame and (
        frame.f_globals is vars(subprocess) or frame.f_globals.get("__package__") == __package__
    ):
        frame = frame.f_back
    return frame if frame and is_user_file(frame.f_code.co_filename) else None


def _is_result_unused(frame: FrameType) -> bool:
    """Return whether `frame` discards the value of its current call, and catches no exception."""
    bytecode: Any = dis.Bytecode(frame.f_code)
    next_instruction = next(item for item in bytecode if item.offset > frame.f_lasti)
    is_handled = any(item.start <= frame.f_lasti < item.end for item in bytecode.exception_entries)
    return next_instruction.opname == "POP_TOP" and not is_handled
