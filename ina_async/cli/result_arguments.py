"""Parses the arguments of `ina tell` and `ina add` into an outcome and params."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ina_async as ina
from ina_async.core.space import convert_lists_to_tuples

from .values import (
    build_unique_dict,
    format_argument,
    get_score_name,
    parse_number,
    parse_number_or_text,
    split_assignment,
)

RESULT_FORM = "a number or NAME=VALUE, as in 0.25 or cost=3; the decimal separator is a period"
PARAMETER_FORM = "NAME=VALUE, as in x=3"


def parse_outcome(arguments: Sequence[str], cause: str | None, goal: ina.Goal) -> ina.Outcome:
    """Parse a trial's result. `cause` is the value of `--failed`, or None without that option.

    A missing or non-numeric value raises `ConfigError`, because recording it would fail the trial
    permanently. NaN and infinity are accepted, and do fail the trial.
    """
    if cause and " " not in cause and parse_number(cause.partition("=")[2]) is not None:
        arguments, cause = [*arguments, cause], ""  # In `--failed cost=2`, cost=2 is a metric.
    score_name = get_score_name(goal)
    arguments = [
        argument if parse_number(argument) is None else f"{score_name}={argument}"
        for argument in arguments
    ]
    values = build_unique_dict(
        _parse_pairs(arguments, lambda _, text: parse_number_or_text(text), RESULT_FORM)
    )
    if cause is not None:
        return ina.Outcome(ina.Status.FAILED, metrics=values, error=cause or "reported as failed")
    required_names = list(goal.objectives | goal.require)
    usage = " ".join(
        "NUMBER" if name == score_name else f"{name}=NUMBER" for name in required_names
    )
    for name in required_names:
        if name not in values:
            raise ina.ConfigError(f"the result is missing {name!r}; expected {usage}, or --failed")
        if type(values[name]) not in (int, float):
            raise ina.ConfigError(f"{name}={values[name]!r}: expected a number")
    return ina.Outcome.of(values)


def parse_params(arguments: Sequence[str], space: ina.Space) -> dict[str, Any]:
    """Parse a point's params. Text that matches a parameter's choice selects that choice."""

    def parse_value(name: str, text: str) -> Any:
        parameter = space.get(name)
        labels = parameter.labels if isinstance(parameter, ina.Choice) else ()
        matching = (label for label in labels if text in (format_argument(label), str(label)))
        return next(matching, parse_number_or_text(text))

    params = build_unique_dict(_parse_pairs(arguments, parse_value, PARAMETER_FORM))
    return {name: _convert_nested_lists(value) for name, value in params.items()}


def _parse_pairs(
    arguments: Sequence[str], parse_value: Callable[[str, str], Any], expected_form: str
) -> Iterator[tuple[str, Any]]:
    """Yield the names and values of `arguments`, each of which is `name=value` or a JSON object."""
    for argument in arguments:
        if not argument.lstrip().startswith("{"):
            name, text = split_assignment(argument, expected_form)
            yield name, parse_value(name, text)
            continue
        try:
            yield from json.loads(argument).items()
        except ValueError as error:
            raise ina.ConfigError(f"{argument!r} is not valid JSON: {error}") from None


def _convert_nested_lists(value: Any) -> Any:
    """Convert lists to tuples, also inside the dicts that represent groups."""
    if isinstance(value, dict):
        return {name: _convert_nested_lists(item) for name, item in value.items()}
    return convert_lists_to_tuples(value)
