"""Converts between values and their text in command-line arguments or program output."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

import ina_async as ina


def format_argument(value: Any) -> str:
    """Format `value` as a command-line argument, with floats at full precision."""
    if isinstance(value, float):
        # Avoid exponents, because argparse parses -1e-05 as an option.
        return np.format_float_positional(value, trim="0")
    if isinstance(value, bool | tuple | list | dict):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return str(value)


def parse_number(text: str) -> float | None:
    """Return `text` as an int or a float, or None if it is not a number."""
    if "_" not in text:  # `float` would parse a name such as 2024_01 as 202401.
        with suppress(ValueError):
            number = float(text)
            return int(text) if text.strip().lstrip("+-").isdigit() else number
    return None


def parse_number_or_text(text: str) -> float | str:
    number = parse_number(text)
    return text if number is None else number


def split_commas(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def split_assignment(argument: str, expected_form: str) -> tuple[str, str]:
    """Split `name=value`. `expected_form` describes the syntax in the error message."""
    name, separator, value = argument.partition("=")
    if not (name.strip() and separator):
        raise ina.ConfigError(f"{argument!r}: expected {expected_form}")
    return name.strip(), value


def build_unique_dict(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict. Reject a duplicate name instead of silently dropping a value."""
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise ina.ConfigError(f"{name!r} is specified twice; remove the duplicate")
        values[name] = value
    return values


def get_score_name(goal: ina.Goal) -> str:
    """Return the name that a bare number is recorded under: the single objective, or "score"."""
    return "score" if goal.is_multi_objective else next(iter(goal.objectives))
