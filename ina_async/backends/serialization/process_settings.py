"""Gives a worker the parent's process-wide settings, for each library when it gets imported."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ...errors import BackendError
from .library_settings import LIBRARY_ACCESSORS, Settings, get_caller_settings
from .log_settings import LOGGING_ACCESSOR, STRUCTLOG_ACCESSOR
from .pickle_groups import PickleGroupBuilder, PickleGroups, ValueReference
from .warning_filters import WARNINGS_ACCESSOR

ACCESSORS = LIBRARY_ACCESSORS | {
    "logging": LOGGING_ACCESSOR,
    "structlog": STRUCTLOG_ACCESSOR,
    "warnings": WARNINGS_ACCESSOR,
}
#: By library, then by the name of the setting.
SettingReferences = dict[str, dict[str, ValueReference]]


def capture_settings(builder: PickleGroupBuilder) -> SettingReferences:
    """Add the settings of the libraries that the parent process has imported to `builder`."""
    references: SettingReferences = {}
    for library, accessor in ACCESSORS.items():
        if module := sys.modules.get(library):
            export_settings = accessor.export_settings or accessor.read_settings
            settings = get_caller_settings(library) or export_settings(module)
            references[library] = {
                name: _add_setting(builder, library, name, value)
                for name, value in settings.items()
            }
    return references


class SettingsRestorer:
    """Applies captured settings in a worker. It unpickles none before their library is imported."""

    def __init__(self, references: SettingReferences, groups: PickleGroups) -> None:
        self._pending_references = dict(references)
        self._groups = groups
        #: By library that is no longer pending: the settings that `write_settings` applies.
        self._settings: dict[str, Settings] = {}

    def is_pending(self, library: str) -> bool:
        return library in self._pending_references

    def save_settings(self) -> None:
        """Record the current settings, which `setup` or the objective may have changed."""
        for library in self._settings:
            self._settings[library] = ACCESSORS[library].read_settings(sys.modules[library])

    def load_pending_settings(self) -> bool:
        """Unpickle the settings of newly imported libraries. Return whether there were any."""
        libraries = [library for library in self._pending_references if sys.modules.get(library)]
        for library in libraries:
            self._settings[library] = {
                name: self._groups.load_value(reference)
                for name, reference in self._pending_references[library].items()
            }
            del self._pending_references[library]
        return bool(libraries)

    def write_settings(self) -> None:
        """Apply the saved and the newly loaded settings."""
        # The warning filters are last, because one may turn a deprecation warning into an error.
        for library in ACCESSORS:
            _write_changed_settings(library, self._settings.get(library, {}))

    def apply_available_settings(self, library: str) -> None:
        """Configure `library` for the rest of the import in progress. It remains pending."""
        for name, reference in self._pending_references.get(library, {}).items():
            with suppress(Exception):  # The value refers to a partially initialized module.
                _write_changed_settings(library, {name: self._groups.load_value(reference)})


@contextmanager
def suppress_diagnostics() -> Iterator[None]:
    """Discard warnings and log records, and keep floating-point errors from raising."""
    disable_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            yield
    finally:
        logging.disable(disable_level)


def _add_setting(
    builder: PickleGroupBuilder, library: str, name: str, value: Any
) -> ValueReference:
    try:
        return builder.add_value(value, is_pinned=True)
    except Exception as error:
        raise BackendError(
            f"the {library} setting {name} cannot be pickled for a worker process ({error}); "
            "set it in setup= instead of the script, or use backend='thread'"
        ) from error


def _write_changed_settings(library: str, settings: Settings) -> None:
    """Write only the settings that differ, since writing even a default can have side effects."""
    accessor, current_settings = ACCESSORS[library], None
    for name, value in settings.items():
        module = sys.modules[library]
        current_settings = current_settings or accessor.read_settings(module)
        if name not in current_settings or current_settings[name] != value:
            accessor.write_setting(module, name, value)
            current_settings = None  # One setting can change others.
