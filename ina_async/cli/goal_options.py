"""The options for objectives and constraints, shared by `run`, `ask` and `add`."""

import argparse
import re
from typing import Any

import ina_async as ina
from ina_async.core.goal import OutcomeConstraint

from .values import build_unique_dict, parse_number, split_assignment, split_commas

CONSTRAINT_CLASSES = {"<=": ina.AtMost, ">=": ina.AtLeast}


def add_goal_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("objectives and constraints")
    group.add_argument(
        "--direction",
        action="extend",
        type=split_commas,
        metavar="[NAME=]DIRECTION",
        help="minimize (default) or maximize; for several objectives, repeat it with a name, "
        "as in error=minimize",
    )
    group.add_argument(
        "--require",
        action="extend",
        type=split_commas,
        metavar="CONSTRAINT",
        help="constraint on a metric or an objective, as in 'memory<=512' or 'recall>=0.9'; "
        "may be repeated",
    )
    group.add_argument(
        "--drop-require",
        action="extend",
        type=split_commas,
        default=[],
        metavar="NAME",
        help="remove the stored constraint on NAME; may be repeated",
    )
    group.add_argument(
        "--noisy",
        action=argparse.BooleanOptionalAction,
        help="treat scores as noisy, and replicate the best points to estimate their means",
    )


def get_goal_keywords(options: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords `direction`, `require` and `noisy`, omitting those not in `options`."""
    limits = build_unique_dict(map(_parse_constraint, options.require or ()))
    if names := limits.keys() & set(options.drop_require):
        raise ina.ConfigError(f"--drop-require {min(names)} contradicts --require; pass only one")
    keywords = {
        "direction": options.direction and _parse_direction(options.direction),
        "require": limits | dict.fromkeys(options.drop_require) or None,
        "noisy": options.noisy,
    }
    return {name: value for name, value in keywords.items() if value is not None}


def format_outcome_constraints(goal: ina.Goal) -> str:
    """Return `goal.require` in the syntax of `--require`."""
    operators = {cls.direction: operator for operator, cls in CONSTRAINT_CLASSES.items()}
    return ", ".join(
        f"{name}{operators[constraint.direction]}{constraint.limit:.15g}"
        for name, constraint in goal.require.items()
    )


def _parse_direction(arguments: list[str]) -> ina.Direction | dict[str, str]:
    if len(set(arguments)) == 1 and "=" not in arguments[0]:
        return ina.Direction(arguments[0])
    expected_form = "NAME=DIRECTION for each objective, as in --direction error=minimize"
    pairs = (split_assignment(argument, expected_form) for argument in arguments)
    return build_unique_dict((name, direction.strip()) for name, direction in pairs)


def _parse_constraint(argument: str) -> tuple[str, OutcomeConstraint]:
    match = re.fullmatch(r"(?P<name>[^<>=]+?)\s*(?P<operator><=|>=)(?P<limit>.+)", argument)
    if not match or (limit := parse_number(match["limit"])) is None:
        raise ina.ConfigError(
            f"--require {argument!r}: expected a name, <= or >= and a number, in quotes for the "
            "shell, as in --require 'memory<=512'"
        )
    return match["name"], CONSTRAINT_CLASSES[match["operator"]](limit)
