"""Reads and writes the process-wide settings of each library that change an objective's results.

Every function here receives the library's module, so this file imports none of those libraries.
"""

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

#: A library's settings, by name.
Settings = dict[str, Any]
#: Attributes of `torch.backends`. The `fp32_precision` ones supersede the others, so they are last.
TORCH_BACKEND_FLAGS = (
    *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "cudnn.allow_tf32"),
    *("mkldnn.enabled", "fp32_precision", "cuda.matmul.fp32_precision", "cudnn.fp32_precision"),
    *("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision"),
)
#: Pairs of functions in `torch`, by the name of the setting.
TORCH_ACCESSOR_NAMES = {
    "default_dtype": ("get_default_dtype", "set_default_dtype"),
    "default_device": ("get_default_device", "set_default_device"),
    "matmul_precision": ("get_float32_matmul_precision", "set_float32_matmul_precision"),
    # The same flags as `use_deterministic_algorithms(mode, warn_only=...)`.
    "deterministic": ("get_deterministic_debug_mode", "set_deterministic_debug_mode"),
    "grad_enabled": ("is_grad_enabled", "set_grad_enabled"),
    "anomaly_enabled": ("is_anomaly_enabled", "set_anomaly_enabled"),
}
#: The categories that parsing, formatting and sorting depend on.
LOCALE_CATEGORIES = ("LC_NUMERIC", "LC_TIME", "LC_COLLATE", "LC_MONETARY")
#: These libraries keep settings per thread. The others use globals or context variables.
THREAD_LOCAL_LIBRARIES = ("sklearn", "torch")

_caller_settings: ContextVar[dict[str, Settings]] = ContextVar("caller_settings")


@dataclass(frozen=True)
class SettingsAccessor:
    """Functions that take a library's module as their first argument."""

    read_settings: Callable[[Any], Settings]
    #: Also takes the setting's name and value.
    write_setting: Callable[[Any, str, Any], object]
    #: Replaces `read_settings` in the parent process, if a worker needs different values.
    export_settings: Callable[[Any], Settings] | None = None


@contextmanager
def record_caller_settings(overwrite: bool = True) -> Iterator[None]:
    """Record this thread's settings, for a bundle that another thread creates in this context."""
    settings = {
        name: LIBRARY_ACCESSORS[name].read_settings(module)
        for name in THREAD_LOCAL_LIBRARIES
        if (module := sys.modules.get(name))
    }
    token = _caller_settings.set(settings if overwrite else _caller_settings.get(settings))
    try:
        yield
    finally:
        _caller_settings.reset(token)


def get_caller_settings(library: str) -> Settings | None:
    return _caller_settings.get({}).get(library)


def _read_torch_settings(torch: Any) -> Settings:
    getters = {name: getattr(torch, names[0]) for name, names in TORCH_ACCESSOR_NAMES.items()}
    for flag in TORCH_BACKEND_FLAGS:
        getters[flag] = functools.partial(operator.attrgetter(flag), torch.backends)
    settings = {}
    for name, get_value in getters.items():
        # A flag may be missing in this version, or unreadable once its successor has been set.
        with suppress(AttributeError, RuntimeError):
            settings[name] = get_value()
    return settings


def _write_torch_setting(torch: Any, name: str, value: Any) -> None:
    if name in TORCH_ACCESSOR_NAMES:
        getattr(torch, TORCH_ACCESSOR_NAMES[name][1])(value)
    else:
        *owner_names, attribute = name.split(".")
        setattr(functools.reduce(getattr, owner_names, torch.backends), attribute, value)


def _read_pandas_settings(_: Any) -> Settings:
    # `get_option` warns about deprecated options, and no public function lists the options.
    config = sys.modules["pandas._config.config"]
    return {
        name: functools.reduce(operator.getitem, name.split("."), config._global_config)
        for name in config._registered_options
    }


def _write_numpy_setting(numpy: Any, name: str, value: Any) -> None:
    match name:
        case "seterr":
            numpy.seterr(**value)
        case "seterrcall":
            numpy.seterrcall(value)
        case "printoptions":
            numpy.set_printoptions(**value)


def _create_variable_accessor(*names: str) -> SettingsAccessor:
    """Return the accessor of settings that are global variables of the library's module."""
    return SettingsAccessor(lambda module: {name: getattr(module, name) for name in names}, setattr)


#: By the name of the library's module.
LIBRARY_ACCESSORS = {
    "sys": SettingsAccessor(
        lambda module: {
            "setrecursionlimit": module.getrecursionlimit(),
            "set_int_max_str_digits": module.get_int_max_str_digits(),
        },
        lambda module, setter_name, limit: getattr(module, setter_name)(limit),
    ),
    "csv": SettingsAccessor(
        lambda csv: {"field_size_limit": csv.field_size_limit()},
        lambda csv, _, limit: csv.field_size_limit(limit),
    ),
    "locale": SettingsAccessor(
        lambda locale: {
            name: locale.setlocale(getattr(locale, name)) for name in LOCALE_CATEGORIES
        },
        lambda locale, name, value: locale.setlocale(getattr(locale, name), value),
    ),
    "socket": SettingsAccessor(
        lambda socket: {"timeout": socket.getdefaulttimeout()},
        lambda socket, _, timeout: socket.setdefaulttimeout(timeout),
    ),
    "PIL.Image": _create_variable_accessor("MAX_IMAGE_PIXELS"),
    "PIL.ImageFile": _create_variable_accessor("LOAD_TRUNCATED_IMAGES"),
    "decimal": SettingsAccessor(
        lambda decimal: {"context": decimal.getcontext().copy()},
        lambda decimal, _, context: decimal.setcontext(context),
    ),
    "numpy": SettingsAccessor(
        lambda numpy: {
            "seterr": numpy.geterr(),
            "seterrcall": numpy.geterrcall(),
            "printoptions": numpy.get_printoptions(),
        },
        _write_numpy_setting,
    ),
    "pandas": SettingsAccessor(
        _read_pandas_settings, lambda pandas, name, value: pandas.set_option(name, value)
    ),
    "sklearn": SettingsAccessor(
        lambda sklearn: sklearn.get_config(),
        lambda sklearn, name, value: sklearn.set_config(**{name: value}),
    ),
    "torch": SettingsAccessor(_read_torch_settings, _write_torch_setting),
}
