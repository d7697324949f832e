"""Transfers the user's logger filters and structlog's processors, which may redact secrets.

Each runs in the worker if it can be pickled, because there it sees the trial's context. Otherwise
it runs in the parent process, on the relayed record.
"""

import itertools
import logging
from dataclasses import dataclass
from typing import Any

from ...errors import BackendError
from ...user_code import DependencyGraph
from .library_settings import Settings, SettingsAccessor
from .pickling import is_picklable

#: The name of the setting that holds the `_ProcessorChain`.
CHAIN_SETTING = "processor_chain"
#: The name of the setting that holds the values of `structlog.contextvars.bind_contextvars`.
CONTEXT_SETTING = "contextvars"


@dataclass(frozen=True)
class TransferredFilter:
    """A worker's copy of a logger filter. The parent process does not apply the original again."""

    log_filter: Any
    #: The `id()` of the original.
    original_id: int

    def __call__(self, record: logging.LogRecord) -> Any:
        return getattr(self.log_filter, "filter", self.log_filter)(record)


def get_all_loggers() -> dict[str, logging.Logger]:
    entries = logging.root.manager.loggerDict.copy() | {"root": logging.root}
    return {name: entry for name, entry in entries.items() if isinstance(entry, logging.Logger)}


def _read_filters(_: Any) -> Settings:
    return {name: logger.filters.copy() for name, logger in get_all_loggers().items()}


def _export_filters(module: Any) -> Settings:
    # A library's filter stays in the parent process, because unpickling it imports the library.
    user_filters = {
        name: [
            TransferredFilter(log_filter, id(log_filter))
            for log_filter in filters
            if DependencyGraph(None, log_filter).functions
        ]
        for name, filters in _read_filters(module).items()
    }
    return {
        name: filters for name, filters in user_filters.items() if filters and is_picklable(filters)
    }


def _write_filters(_: Any, logger_name: str, filters: list[Any]) -> None:
    logging.getLogger(logger_name).filters = filters.copy()


@dataclass(frozen=True)
class _ProcessorChain:
    """structlog's processors, split at the first one that cannot be pickled."""

    worker_processors: list[Any]
    #: The `id()` of each of the others.
    parent_processor_ids: list[int]
    #: Whether the output goes to `logging`, which relays it anyway.
    is_stdlib_output: bool


#: In a worker: None until the chain has been unpickled.
_processor_chain: _ProcessorChain | None = None


def _run_processor_chain(logger: Any, method_name: str, event: Any) -> Any:
    """The only processor in a worker. Loggers that are bound on import already refer to it."""
    import structlog

    if (chain := _processor_chain) is None:  # A module logs on import, as it did in the parent.
        raise structlog.DropEvent
    for processor in chain.worker_processors:
        event = processor(logger, method_name, event)
    if chain.is_stdlib_output and not chain.parent_processor_ids:
        return event
    fields = {"event": event, "method": method_name, "processor_ids": chain.parent_processor_ids}
    fields |= {"logger_name": logger.name, "name": _relay_logger.name, "levelno": logging.CRITICAL}
    _relay_logger.handle(logging.makeLogRecord(fields))
    raise structlog.DropEvent


class _StructlogEventHandler(logging.Handler):
    """Passes a relayed event through the parent's remaining processors to its structlog logger."""

    def emit(self, record: logging.LogRecord) -> None:
        import structlog

        fields, config = vars(record), structlog.get_config()
        processors_by_id = {id(processor): processor for processor in config["processors"]}
        if not processors_by_id.keys() >= set(fields["processor_ids"]):
            raise BackendError(
                "a worker's structlog event was discarded, because it needs a processor that "
                "cannot be pickled and is not configured in this process"
            )
        processors: list[Any] = [
            lambda *_: fields["event"],
            *map(processors_by_id.get, fields["processor_ids"]),
        ]
        logger = config["logger_factory"](fields["logger_name"])
        getattr(structlog.BoundLogger(logger, processors, {}), fields["method"])()


#: Relayed like any logger that has a handler in the parent process.
_relay_logger = logging.getLogger(__name__)
_relay_logger.addHandler(_StructlogEventHandler())
_relay_logger.propagate = False


def _export_structlog_settings(structlog: Any) -> Settings:
    context = structlog.contextvars.get_contextvars()
    settings: Settings = {
        CONTEXT_SETTING: {name: value for name, value in context.items() if is_picklable(value)}
    }
    if not structlog.is_configured():
        return settings
    _relay_logger.disabled = False  # `dictConfig` disables the loggers that it does not name.
    config = structlog.get_config()
    processors, factory = list(config["processors"]), config["logger_factory"]
    worker_processors = list(itertools.takewhile(is_picklable, processors))
    is_stdlib_output = isinstance(factory, structlog.stdlib.LoggerFactory)
    parent_processor_ids = list(map(id, processors[len(worker_processors) :]))
    settings |= config
    return settings | {
        "processors": [_run_processor_chain],
        # Any other logger stays in the parent. Processors may read a logger's name and level.
        "logger_factory": factory if is_stdlib_output else _get_stdlib_logger,
        CHAIN_SETTING: _ProcessorChain(worker_processors, parent_processor_ids, is_stdlib_output),
    }


def _get_stdlib_logger(*factory_arguments: Any) -> logging.Logger:
    return logging.getLogger(*map(str, factory_arguments[:1]))


def _write_structlog_setting(structlog: Any, name: str, value: Any) -> None:
    global _processor_chain
    if name == CHAIN_SETTING:
        _processor_chain = value
    elif name == CONTEXT_SETTING:
        structlog.contextvars.bind_contextvars(**value)
    else:
        structlog.configure(**{name: value})


LOGGING_ACCESSOR = SettingsAccessor(_read_filters, _write_filters, _export_filters)
STRUCTLOG_ACCESSOR = SettingsAccessor(
    lambda structlog: structlog.get_config(), _write_structlog_setting, _export_structlog_settings
)
