"""Relays a worker's log records to the filters and handlers of the parent process.

The records go through a file, one per line. Unlike a queue, a file needs no thread in the worker,
also works in the worker's forked children, and keeps the records written just before a crash.
"""

import base64
import logging
import os
import pickle
import sys
import traceback
import warnings
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Literal

from ..evaluation import Task
from ..serialization.log_records import (
    deserialize_record,
    serialize_context_variables,
    serialize_record,
    set_context_variables,
)
from ..serialization.log_settings import TransferredFilter, get_all_loggers
from ..trial_context import is_in_trial, set_current_trial

#: A larger log file is truncated between trials, once all of its records have been relayed.
MAX_LOG_FILE_BYTES = 2**20
PRIVATE_FILE_MODE, PRIVATE_DIRECTORY_MODE = 0o600, 0o700

#: In a worker: the names of the parent process's loggers.
_parent_logger_names: set[str] = set()


@dataclass(frozen=True)
class _LoggerState:
    level: int = logging.NOTSET
    propagate: bool = True
    disabled: bool = False
    handlers: tuple[logging.Handler, ...] = ()

    @classmethod
    def from_logger(cls, logger: logging.Logger) -> "_LoggerState":
        return cls(logger.level, logger.propagate, logger.disabled, tuple(logger.handlers))

    def apply_to(self, logger: logging.Logger) -> None:
        if self != self.from_logger(logger):  # `setLevel` clears the cache of every logger.
            logger.propagate, logger.disabled = self.propagate, self.disabled
            logger.handlers = list(self.handlers)
            logger.setLevel(self.level)


@dataclass(frozen=True)
class LoggingConfig:
    """The logger settings that determine which records reach the parent process's handlers."""

    #: By logger name, without the handlers.
    logger_states: dict[str, _LoggerState]
    relayed_logger_names: set[str]
    #: The argument of `logging.disable`.
    disable_level: int
    #: The argument of `logging.captureWarnings`.
    captures_warnings: bool

    @classmethod
    def from_current_process(cls) -> "LoggingConfig":
        loggers = get_all_loggers()
        return cls(
            {
                name: _LoggerState(logger.level, logger.propagate, logger.disabled)
                for name, logger in loggers.items()
            },
            {name for name, logger in loggers.items() if _has_non_null_handler(logger)},
            logging.root.manager.disable,
            getattr(warnings.showwarning, "__module__", None) == logging.__name__,
        )

    def install_relays(self, log_file: Path) -> None:
        """Apply the settings in a worker. Loggers with handlers in the parent get a relay."""
        _parent_logger_names.update(self.logger_states)
        logging.disable(self.disable_level)
        logging.captureWarnings(self.captures_warnings)
        relay = _RelayHandler(log_file)
        for name, state in self.logger_states.items():
            if name in self.relayed_logger_names:
                state = replace(state, handlers=(relay,))
            # Creating a logger early would bypass a library's `logging.setLoggerClass`.
            if state != _LoggerState() or name == "root":
                state.apply_to(logging.getLogger(name))
        # The parent's filters also apply to a record that no logger has a handler for.
        logging.lastResort = _RelayHandler(log_file, logging.WARNING)


class _RelayHandler(logging.Handler):
    def __init__(self, path: Path, level: int = logging.NOTSET) -> None:
        super().__init__(level)
        self._path = path
        #: A record may reach this handler through several loggers. The parent propagates it again.
        self._relayed_records: weakref.WeakSet[logging.LogRecord] = weakref.WeakSet()

    def emit(self, record: logging.LogRecord) -> None:
        if record in self._relayed_records:
            return
        self._relayed_records.add(record)
        with _report_errors():
            applied_filter_ids = {
                log_filter.original_id
                for log_filter in logging.getLogger(record.name).filters
                if isinstance(log_filter, TransferredFilter)
            }
            context = serialize_context_variables(), is_in_trial()
            entry = serialize_record(record), applied_filter_ids, *context
            line = base64.b64encode(pickle.dumps(entry))
            # Opened for each record, because the file may have been deleted since the last one.
            with _open_log_file(self._path, "ab") as file:
                file.write(line + b"\n")


@contextmanager
def restore_relays_on_exit() -> Iterator[None]:
    """On exit, undo the changes to each logger that also exists in the parent process.

    The parent imported the same modules. A handler that one adds on import would emit each record
    twice, and would lack the filters that the script has added to it.
    """
    states = {name: _LoggerState.from_logger(logger) for name, logger in get_all_loggers().items()}
    try:
        yield
    finally:
        for name, logger in get_all_loggers().items():
            if name in _parent_logger_names:
                states.get(name, _LoggerState()).apply_to(logger)


class LogReader:
    """Reads one worker's log file in the parent process. The file may be deleted at any time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        #: The worker's latest task. All of its records are dispatched before the next one starts.
        self.task: Task | None = None
        self._offset = 0
        self._file_status: os.stat_result | None = None
        #: The file stays open between reads, so that deleting its path loses no unread records.
        self._open_files: list[BinaryIO] = []
        weakref.finalize(self, _close_files, self._open_files)
        self.dispatch_records(is_worker_idle=True)

    @property
    def has_unread_records(self) -> bool:
        try:
            status = self._path.stat()
        except OSError:
            return True
        return not self._is_same_file(status) or status.st_size > self._offset

    def dispatch_records(self, is_worker_idle: bool) -> None:
        # The worker reports it if the file cannot be created again.
        with suppress(OSError), ExitStack() as exit_stack:
            try:
                file = exit_stack.enter_context(_open_log_file(self._path, "a+b"))
            finally:
                for previous_file in self._open_files:
                    self._dispatch_lines(previous_file, is_worker_idle)
            _close_files(self._open_files)
            if not self._is_same_file(status := os.fstat(file.fileno())):
                self._file_status, self._offset = status, 0
            self._dispatch_lines(file, is_worker_idle)
            if is_worker_idle and self._offset > MAX_LOG_FILE_BYTES:
                self._offset = file.truncate(0)
            if sys.platform != "win32":  # There an open file would block its directory's removal.
                self._open_files.append(file)
                exit_stack.pop_all()

    def _is_same_file(self, status: os.stat_result) -> bool:
        return self._file_status is not None and os.path.samestat(status, self._file_status)

    def _dispatch_lines(self, file: BinaryIO, is_worker_idle: bool) -> None:
        file.seek(self._offset)
        for line in file:
            if line.endswith(b"\n"):
                with _report_errors():
                    copy_context().run(_dispatch_record, line, self.task)
            elif not is_worker_idle:  # It is still writing. An idle worker was killed mid-write.
                break
            self._offset += len(line)


def _dispatch_record(line: bytes, task: Task | None) -> None:
    """Do what `Logger.handle` does, except for the filters that the worker has applied."""
    record_bytes, applied_ids, variables, is_from_trial = pickle.loads(base64.b64decode(line))
    # The record factory, filters and formatters may read the context of the logging call.
    set_context_variables(variables)
    if task and is_from_trial:
        set_current_trial(task)
    record = deserialize_record(record_bytes)
    logger, filterer = logging.getLogger(record.name), logging.Filterer()
    filterer.filters = [entry for entry in logger.filters if id(entry) not in applied_ids]
    # Since Python 3.12, a filter may return a replacement for the record.
    if not logger.disabled and (result := filterer.filter(record)):
        logger.callHandlers(result if isinstance(result, logging.LogRecord) else record)


def _open_log_file(path: Path, mode: Literal["ab", "a+b"]) -> BinaryIO:
    """Open the log file. Create it, and its directory, if a cleaner has deleted them."""

    def open_private_file(path: str, flags: int) -> int:
        descriptor = os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), PRIVATE_FILE_MODE)
        # After a deletion, another user could have created the path. Records are pickles.
        if sys.platform != "win32" and os.fstat(descriptor).st_uid != os.geteuid():
            os.close(descriptor)
            raise PermissionError(f"the log file {path} belongs to another user")
        return descriptor

    path.parent.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
    return open(path, mode, opener=open_private_file)


def _close_files(files: list[BinaryIO]) -> None:
    while files:
        files.pop().close()


@contextmanager
def _report_errors() -> Iterator[None]:
    """Discard a record on an error. Unlike `Handler.handleError`, do not print its raw content."""
    try:
        yield
    except Exception:
        if logging.raiseExceptions:
            print("--- A worker's log record was discarded ---", file=sys.stderr)
            traceback.print_exc(chain=False)


def _has_non_null_handler(logger: logging.Logger) -> bool:
    return any(not isinstance(handler, logging.NullHandler) for handler in logger.handlers)
