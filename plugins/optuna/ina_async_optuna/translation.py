"""Converts parameters to Optuna distributions, and restores values that Optuna cannot store."""

import ast
import math
from fractions import Fraction
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

import ina_async as ina

#: Optuna stores numbers as floats, which represent integers exactly up to this value.
MAX_EXACT_INTEGER = 2**53
#: On a finer grid, rounding errors may exceed Optuna's tolerance of 1e-8 steps.
MAX_STEPS_FROM_ZERO = 10**6


def to_optuna_param(parameter: ina.Parameter, value: Any) -> tuple[Any, BaseDistribution]:
    """Return `value` in a form that Optuna round-trips, and a distribution that contains it."""
    if isinstance(parameter, ina.Choice):
        labels = parameter.labels
        # Optuna cannot distinguish 1 from True.
        if len(set(labels)) == len(labels) and all(map(_is_json_scalar, labels)):
            return value, CategoricalDistribution(labels)
        return repr(value), CategoricalDistribution([repr(label) for label in labels])
    assert isinstance(parameter, ina.Int | ina.Float)
    low, high, log = parameter.low, parameter.round_value(parameter.high), parameter.log
    # Optuna does not support a step on a log scale.
    step = None if log else parameter.step
    if isinstance(parameter, ina.Float):
        step = step if _is_decimal_grid(low, high, step) else None
        return value, FloatDistribution(low, high, log, step)
    if max(abs(low), abs(high)) > MAX_EXACT_INTEGER:
        return int(float(value)), IntDistribution(int(float(low)), int(float(high)), log)
    return value, IntDistribution(int(low), high, log, int(step or 1))


def _is_json_scalar(label: Any) -> bool:
    return math.isfinite(label) if isinstance(label, float) else not isinstance(label, tuple)


def _is_decimal_grid(low: float, high: float, step: float | None) -> bool:
    """Return whether Optuna computes the same grid. It uses decimals, in which 3 * (1/3) != 1."""
    if step is None or max(abs(low), abs(high)) / step > MAX_STEPS_FROM_ZERO:
        return False
    return (Fraction(str(high)) - Fraction(str(low))) % Fraction(str(step)) == 0


def parse_repr(text: str) -> Any:
    """Return the stored parameter value whose repr is `text`."""
    return ast.literal_eval(_InfinityTransformer().visit(ast.parse(text, mode="eval")))


class _InfinityTransformer(ast.NodeTransformer):
    """Replaces the name `inf`, the only repr of a stored value that is not a literal."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(math.inf) if node.id == "inf" else node
