"""Interprets the exit code of a process. A negative code is the number of a signal."""

import signal
import sys

#: On Windows, a process that crashes exits with an NTSTATUS value.
WINDOWS_CRASH_CAUSES = {
    0x80000003: "a breakpoint",
    0xC0000005: "an access violation (segmentation fault)",
    0xC0000006: "an I/O error in a memory-mapped file",
    0xC0000017: "a failed memory allocation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "an integer division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000374: "heap corruption",
    0xC0000409: "abort() or a stack buffer overrun",
    0xE06D7363: "an uncaught C++ exception",
}
MIN_NTSTATUS_ERROR = 0xC0000000
#: The Windows C runtime's code for abort() and raise(). faulthandler calls raise() on a segfault.
WINDOWS_ABORT_EXIT_CODE = 3
STATUS_CONTROL_C_EXIT = 0xC000013A
DBG_TERMINATE_PROCESS = 0x40010004
#: The process was ended by a service manager, a closed console, a logoff or a system shutdown.
SHUTDOWN_EXIT_CODES = (-signal.SIGTERM, STATUS_CONTROL_C_EXIT, DBG_TERMINATE_PROCESS)


def describe_exit_code(exit_code: int | None, platform: str = sys.platform) -> str:
    """Return the predicate of a sentence about the process, such as "exited with code 7"."""
    if exit_code is not None and exit_code < 0:
        name = next((member.name for member in signal.Signals if member == -exit_code), "a signal")
        hint = "; it may have run out of memory" if name == "SIGKILL" else ""
        return f"was terminated by {name} (signal {-exit_code}){hint}"
    if exit_code is not None and platform == "win32":
        if exit_code in SHUTDOWN_EXIT_CODES:
            return f"was terminated by a closed console or a shutdown (code 0x{exit_code:08X})"
        if exit_code in WINDOWS_CRASH_CAUSES or exit_code >= MIN_NTSTATUS_ERROR:
            cause = WINDOWS_CRASH_CAUSES.get(exit_code, "a system error")
            return f"crashed with {cause} (code 0x{exit_code:08X})"
        if exit_code == WINDOWS_ABORT_EXIT_CODE:
            return "crashed with abort() or a segmentation fault, or exited with code 3"
    return f"exited with code {exit_code}"
