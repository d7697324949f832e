"""Identifies a file, so that a rename preserves its identity and a copy does not."""

import ctypes
import os
import struct
import sys
from pathlib import Path

#: From Linux's `statx(2)`, which Python does not expose.
AT_FDCWD = -100
STATX_BTIME = 0x800
STATX_SIZE = 256
#: The fields `stx_mask`, `stx_btime.tv_sec` and `stx_btime.tv_nsec` of `struct statx`.
STATX_FORMAT = "=I76xqI"
SEPARATOR = "@"


def get_file_id(path: Path) -> str:
    """Return the inode number, and the birth time if known, since Linux reuses inode numbers."""
    return SEPARATOR.join([str(path.stat().st_ino), *filter(None, [_read_birth_time(path)])])


def is_same_file_id(file_id: str, other_id: str) -> bool:
    """Compare the birth times only if both are known. A mount may hide them."""
    pairs = zip(file_id.split(SEPARATOR), other_id.split(SEPARATOR), strict=False)
    return all(part == other_part for part, other_part in pairs)


def _read_birth_time(path: Path) -> str | None:
    if sys.platform == "linux" and (statx := getattr(ctypes.CDLL(None), "statx", None)):
        buffer = ctypes.create_string_buffer(STATX_SIZE)
        statx(AT_FDCWD, os.fsencode(path), 0, STATX_BTIME, buffer)  # An error leaves the mask 0.
        mask, seconds, nanoseconds = struct.unpack_from(STATX_FORMAT, buffer.raw)
        if mask & STATX_BTIME:
            return f"{seconds}.{nanoseconds:09}"
    return None
