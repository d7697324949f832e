"""Sends a worker's `sys.stdout` and `sys.stderr` to where the parent process's go."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..import_guard.protection import Protection
from ..trial_context import flush_output
from .output_files import redirect_output_files, share_output_files

STREAM_DESCRIPTORS = {"stdout": 1, "stderr": 2}

#: The streams that were replaced in this worker. Deleting a wrapper would close its buffer.
_replaced_streams: list[Any] = []


@dataclass(frozen=True)
class StreamState:
    """The state of `sys.stdout` or `sys.stderr` in the parent process."""

    name: str
    output_paths: tuple[Path, ...]
    #: Set if the stream is a file that was opened by path, and not an object that wraps one.
    file_encoding: str | None
    #: Whether it is the stream that the interpreter has created.
    is_original: bool

    @classmethod
    def capture_stream(cls, name: str) -> "StreamState":
        stream = getattr(sys, name)
        paths = share_output_files(stream)
        encoding = stream.encoding if paths and type(stream) is io.TextIOWrapper else None
        return cls(name, paths, encoding, stream is getattr(sys, f"__{name}__"))

    def open_parent_file(self) -> None:
        """If the parent process prints to a file, append to that file in this worker too."""
        if self.file_encoding and (path := self.output_paths[0]).is_file():
            with suppress(OSError):
                # Workers share the file, and a killed worker loses its buffer.
                self._replace_stream(path.open("a", buffering=1, encoding=self.file_encoding))

    @contextmanager
    def restore_on_exit(self, protection: Protection) -> Iterator[None]:
        """Revert an import's redirection, unless the parent's stream is a wrapper, like a tee."""
        stream, descriptor = getattr(sys, self.name), STREAM_DESCRIPTORS[self.name]
        with ExitStack() as exit_stack:
            with suppress(OSError):  # The descriptor is closed.
                exit_stack.callback(os.close, saved_descriptor := os.dup(descriptor))
                exit_stack.callback(os.dup2, saved_descriptor, descriptor)
            exit_stack.callback(flush_output)
            yield
        if (new_stream := getattr(sys, self.name)) is not stream:
            redirect_output_files(new_stream, self.output_paths, protection)
            if self.is_original and _is_open(stream):
                self._replace_stream(stream)

    def _replace_stream(self, stream: Any) -> None:
        _replaced_streams.append(getattr(sys, self.name))
        setattr(sys, self.name, stream)


def _is_open(stream: Any) -> bool:
    with suppress(AttributeError, ValueError):  # It is None, or its buffer has been detached.
        return not stream.closed
    return False
