"""Formats and prints text, tables, CSV and JSON.

All output of the CLI goes through this module, which escapes control characters: they can come from
a store, a space file or a program, and a terminal would execute them.
"""

import errno
import io
import json
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, TextIO

from ..text import escape_control_characters, escape_multiline_text

#: The error numbers of a write to a closed pipe. Windows reports EINVAL.
CLOSED_PIPE_ERRNOS = (errno.EPIPE, errno.EINVAL)


def print_lines(lines: Iterable[str]) -> None:
    text = "".join(f"{escape_control_characters(line)}\n" for line in lines)
    _write_text(sys.stdout, text, errors="backslashreplace")


def print_json(data: Any, indent: int | None = 2) -> None:
    _write_text(sys.stdout, json.dumps(data, indent=indent) + "\n")


def print_csv(text: str) -> None:
    # On Windows, newline translation would turn the CSV's "\r\n" into "\r\r\n", and the default
    # code page cannot encode most of Unicode.
    _write_text(sys.stdout, escape_multiline_text(text), encoding="utf-8", newline="")


def print_diagnostic(message: str) -> None:
    """Print an error, a warning or a notice to stderr."""
    with suppress(BrokenPipeError):
        _write_text(sys.stderr, f"ina: {escape_multiline_text(message)}\n")


def _write_text(stream: TextIO | None, text: str, **stream_settings: Any) -> None:
    """Write and flush `text`. If the reader has gone, raise `BrokenPipeError` on every platform."""
    if stream is None:  # The process was started without this stream.
        return
    try:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(**stream_settings)
        stream.write(text)
        stream.flush()
    except OSError as error:
        if error.errno not in CLOSED_PIPE_ERRNOS:
            raise
        # Redirect the stream, or the interpreter's flush at exit raises the same error.
        with suppress(OSError), open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), stream.fileno())
        raise BrokenPipeError from error


def format_for_terminal(value: Any) -> str:
    """Round a float to six digits, and escape control characters, which change a cell's width."""
    return escape_control_characters(f"{value:.6g}" if isinstance(value, float) else str(value))


def format_table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> list[str]:
    # Imported lazily, so that JSON and CSV output do not pay for the import.
    from rich.console import Console
    from rich.table import Table

    table = Table(*map(format_for_terminal, header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(format_for_terminal, row))
    buffer = io.StringIO()
    # Keep rich from truncating or styling values, and from parsing [markup] or :emoji: in them.
    console = Console(
        file=buffer, width=sys.maxsize, height=1, color_system=None, markup=False, emoji=False
    )
    console.print(table)
    return [line.rstrip() for line in buffer.getvalue().splitlines()]
