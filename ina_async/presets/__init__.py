"""Search spaces for common models, each with a prior that was learned on public tables.

A preset is a JSON file with one `Source`. `python -m benchmarks build_presets` writes them.
"""

import copy
import functools
import json
from importlib.resources import files
from typing import Any

from ..core.parameters import PresetEntry, PresetKey
from ..core.source import Source
from ..errors import ConfigError

PRESET_NAMES = ("hist_gradient_boosting", "lightgbm", "random_forest", "svm", "xgboost")


def list_presets() -> list[str]:
    """Return the names that `load_preset` accepts."""
    return list(PRESET_NAMES)


def load_preset(name: str) -> dict[str, Any]:
    """Return a search space for the model `name`, with a prior that was learned on other tables.

    The result is a new dict. It keeps the prior when it is copied, merged or nested, and when
    entries are replaced, added or removed.
    """
    space = load_preset_source(name).space
    entries: dict[str, Any] = {}
    for parameter_name, parameter in space.items():
        # A replaced entry keeps its key, and a renamed one keeps its value, so both are marked.
        key, value = PresetKey(parameter_name), copy.deepcopy(parameter)
        key.preset_entry = value.preset_entry = PresetEntry(name, parameter_name)
        entries[key] = value if parameter_name in space.axes else parameter.get_value(0)
    return entries


def load_preset_source(name: str) -> Source:
    """Return the data of the preset `name`. It is shared, so the caller must not change it."""
    if name not in PRESET_NAMES:
        raise ConfigError(f"preset {name!r} does not exist; expected one of {list_presets()}")
    return _read_source(name)


@functools.cache
def _read_source(name: str) -> Source:
    return Source.from_dict(json.loads((files(__name__) / f"{name}.json").read_bytes()))
