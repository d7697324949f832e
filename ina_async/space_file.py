"""Parses a space from a TOML file, or from data of the same form.

A table is a parameter if it has `choices`, or a `type` in `PARAMETER_TYPES`. Otherwise it is a
group. Labelled choices are branches if any of them contains a parameter, and otherwise constants.
A `preset` key that names a preset adds that preset's entries to its group.
"""

import difflib
import os
import reprlib
import tomllib
from collections.abc import Mapping
from datetime import date, time
from pathlib import Path
from typing import Any

from .core.nesting import RANGE_KEYS, is_parameter_table
from .core.parameters import Choice, Float, Int
from .core.space import Space
from .errors import SpaceError
from .presets import list_presets, load_preset

#: Each of these maps the valid keys of a parameter's table to whether the key is required.
COMMON_KEYS = {"when": False, "default": False}
NUMERIC_KEYS = {"low": True, "high": True, "log": False, "step": False} | COMMON_KEYS
CHOICE_KEYS = {"choices": True} | COMMON_KEYS
PARAMETER_TYPES: dict[str, tuple[Any, dict[str, bool]]] = {
    "float": (Float, NUMERIC_KEYS),
    "int": (Int, NUMERIC_KEYS),
    "choice": (Choice, CHOICE_KEYS),
}
PRESET_KEY = "preset"
#: A value of PRESET_KEY that is this similar to a preset's name is taken to be a misspelling.
MIN_NAME_SIMILARITY = 0.8
#: Keeps the recursion over untrusted data far from the interpreter's limit.
MAX_NESTING_DEPTH = 32


def load_space(path: str | os.PathLike[str]) -> Space:
    """Return the space that the TOML file at `path` defines. Raise `SpaceError` if it cannot."""
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SpaceError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise SpaceError(f"cannot read {path}: {error.strerror}") from None
    try:
        return parse_space(tomllib.loads(text))
    except SpaceError as error:
        raise SpaceError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise SpaceError(f"{path} is not valid TOML: {error}") from None


def parse_space(data: Mapping[str, Any]) -> Space:
    """Return the space that `data` defines, such as the result of `tomllib.loads` or `json.loads`.

    `data` may be untrusted: nothing is imported or evaluated, and invalid data raises `SpaceError`.
    """
    if not isinstance(data, Mapping):
        raise SpaceError(
            f"data={reprlib.repr(data)}: expected a dict of parameters by name; to read a file, "
            "use load_space(path)"
        )
    if not data:
        raise SpaceError(
            'the space is empty; add a parameter such as x = {type = "float", low = 0, high = 1}'
        )
    return Space(_parse_entries("", _normalize_data(data, depth=0), is_in_branch=False))


def _normalize_data(value: Any, depth: int) -> Any:
    """Copy `value`, with tuples for arrays and strings for dates, so that it can be stored."""
    if depth > MAX_NESTING_DEPTH:
        raise SpaceError(f"the space is nested more than {MAX_NESTING_DEPTH} levels deep")
    match value:
        case Mapping():
            return {key: _normalize_data(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return tuple(_normalize_data(item, depth + 1) for item in value)
        case date() | time():
            return value.isoformat()
    return value


def _parse_entry(name: str, entry: Any, is_in_branch: bool) -> Any:
    if isinstance(entry, tuple):
        raise SpaceError(
            f"{name!r} is an array; expected a constant, {{choices = [...]}} for alternatives, "
            'or {type = "float", low = ..., high = ...} for a range'
        )
    if not isinstance(entry, dict):
        # `Space` treats a branch of bare constants as one opaque value, without dotted names.
        return Choice([entry]) if is_in_branch else entry
    if _is_group(entry, is_in_branch):
        return _parse_group(name, entry, is_in_branch)
    return _parse_parameter(name, entry)


def _is_group(table: dict[str, Any], is_in_branch: bool) -> bool:
    """Return False for a malformed parameter too, so that it is rejected, not read as constants."""
    if not table or "choices" in table or table.get("type") in tuple(PARAMETER_TYPES):
        return False
    # In a branch, `type` may be an ordinary constant, as in type = "svm".
    parameter_keys = RANGE_KEYS if is_in_branch else {"type", *RANGE_KEYS}
    return _contains_parameter(table) or parameter_keys.isdisjoint(table)


def _parse_group(name: str, table: dict[str, Any], is_in_branch: bool) -> dict[str, Any]:
    if isinstance(table.get("when"), dict) and not _contains_parameter(table["when"]):
        raise SpaceError(
            f"{name!r} has no type or choices, so it is a group, which does not support 'when'; "
            "set 'when' on each of its parameters, or make the group a branch"
        )
    return _parse_entries(f"{name}.", table, is_in_branch)


def _parse_entries(prefix: str, table: dict[str, Any], is_in_branch: bool) -> dict[str, Any]:
    preset = load_preset(table.pop(PRESET_KEY)) if _has_preset_name(table) else {}
    return preset | {
        key: _parse_entry(f"{prefix}{key}", entry, is_in_branch) for key, entry in table.items()
    }


def _has_preset_name(table: dict[str, Any]) -> bool:
    """Return False for an unrelated constant, such as an encoder's preset = "slow"."""
    name = table.get(PRESET_KEY)
    if not isinstance(name, str) or not difflib.get_close_matches(
        name.lower(), list_presets(), cutoff=MIN_NAME_SIMILARITY
    ):
        return False
    if name not in list_presets():
        raise SpaceError(
            f"{PRESET_KEY} = {name!r}: expected one of {list_presets()}; for a constant with that "
            f"value, write {PRESET_KEY} = {{choices = [{name!r}]}}"
        )
    return True


def _parse_parameter(name: str, table: dict[str, Any]) -> Any:
    # The type is not inferred from integer bounds: low = 0, high = 1 usually means a float.
    type_name = table.pop("type", "choice" if "choices" in table else None)
    if not isinstance(type_name, str) or type_name not in PARAMETER_TYPES:
        if type_name:
            problem = f"has the type {type_name!r}"
        else:
            problem = f"has no type, only {', '.join(map(str, table))}" if table else "is empty"
        raise SpaceError(f'{name!r} {problem}; expected type = "float", "int" or "choice"')
    parameter_class, valid_keys = PARAMETER_TYPES[type_name]
    if unknown_keys := [key for key in table if key not in valid_keys]:
        raise SpaceError(
            f"{name!r} has the unknown key {unknown_keys[0]!r}; "
            f"the keys of type {type_name!r} are {', '.join(valid_keys)}"
        )
    required_keys = [key for key, is_required in valid_keys.items() if is_required]
    if missing_keys := [key for key in required_keys if key not in table]:
        raise SpaceError(f"{name!r} is missing {' and '.join(missing_keys)}")
    if type_name == "choice":
        table["choices"] = _parse_choices(name, table["choices"])
    try:
        return parameter_class(**table)
    except (SpaceError, OverflowError) as error:
        raise SpaceError(f"{name!r}: {error}") from None


def _parse_choices(name: str, choices: Any) -> Any:
    if isinstance(choices, tuple) and _contains_table(choices):
        raise SpaceError(
            f"{name!r} has a table among its choices; label each choice, as in "
            "choices = {small = {depth = 2}, large = {depth = 8}}"
        )
    if not isinstance(choices, dict) or not any(map(_contains_parameter, choices.values())):
        return choices
    return {
        label: {} if branch == {} else _parse_entry(f"{name}.{label}", branch, is_in_branch=True)
        for label, branch in choices.items()
    }


def _contains_parameter(value: Any) -> bool:
    return isinstance(value, dict) and (
        is_parameter_table(value)
        or _has_preset_name(value)
        or any(map(_contains_parameter, value.values()))
    )


def _contains_table(value: Any) -> bool:
    return any(map(_contains_table, value)) if isinstance(value, tuple) else isinstance(value, dict)
