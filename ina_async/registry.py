"""Looks up observers, backends and strategies by name, and imports them on first use."""

import pkgutil
from typing import Any

from .errors import ConfigError

BUILT_IN_PLUGINS = {
    "observers": {
        "csv": "ina_async.observers.csv_log:CsvLog",
        "progress": "ina_async.observers.progress:Progress",
        "structlog": "ina_async.observers.struct_log:StructLog",
    },
    "backends": {
        "async": "ina_async.backends.coroutine:AsyncBackend",
        "process": "ina_async.backends.process.backend:ProcessBackend",
        "thread": "ina_async.backends.thread:ThreadBackend",
    },
    "strategies": {
        "adaptive": "ina_async.strategies.adaptive:Adaptive",
        "classic": "ina_async.strategies.classic:Classic",
        "grid": "ina_async.strategies.baselines:GridSearch",
        "guided": "ina_async.strategies.guided:Guided",
        "random": "ina_async.strategies.baselines:RandomSearch",
    },
}


def find_import_path(group: str, name: str) -> str:
    """Return the "module:attribute" path of the built-in or entry point `name` in `group`."""
    if name in BUILT_IN_PLUGINS[group]:
        return BUILT_IN_PLUGINS[group][name]
    from importlib.metadata import entry_points

    installed = {entry.name: entry.value for entry in entry_points(group=f"ina_async.{group}")}
    if name not in installed:
        available_names = ", ".join(sorted(BUILT_IN_PLUGINS[group] | installed))
        raise ConfigError(f"{name!r} is not one of the installed {group}: {available_names}")
    return installed[name]


def create_plugin(group: str, name_or_instance: Any) -> Any:
    """Instantiate a named plugin without arguments. Return any other object unchanged."""
    if not isinstance(name_or_instance, str):
        return name_or_instance
    return pkgutil.resolve_name(find_import_path(group, name_or_instance))()
