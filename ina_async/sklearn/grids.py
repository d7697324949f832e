"""Converts scikit-learn's parameter grids and distributions to an ina_async space."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

import ina_async as ina

from ..core.nesting import move_preset_entries
from ..core.parameters import PresetKey
from ..errors import is_number
from .value_keys import compute_value_key

#: The probability mass that is excluded from the search at an unbounded end of a distribution.
UNBOUNDED_TAIL_MASS = 1e-3
#: The same at a finite end. The end itself is excluded, since it is often an invalid value of 0.
BOUNDED_TAIL_MASS = 1e-9
#: The samples that approximate a distribution: enough to include a value with a probability of 1%.
MIN_SAMPLE_COUNT = 512
#: The allowed error of the samples' empirical CDF at each decile: over five standard errors.
DECILE_TOLERANCE = 0.12

Params = dict[str, Any]


class GridSpace:
    """Combines one or more grids into `space`, which has one conditional branch per grid."""

    def __init__(self, param_distributions: Any, seed: int, n_iter: int) -> None:
        is_single_grid = isinstance(param_distributions, Mapping)
        grids = [param_distributions] if is_single_grid else param_distributions
        if not isinstance(grids, list | tuple) or not grids:
            raise ina.SpaceError(
                f"space={param_distributions!r}: expected a dict of parameters, or a non-empty "
                "list of such dicts"
            )
        # With 2 * n_iter samples, the search does not exhaust them while the distribution has more.
        sampler = _Sampler(np.random.RandomState(seed), max(MIN_SAMPLE_COUNT, 2 * n_iter))
        self.space: Params = {"grid": ina.Choice(range(len(grids)))}
        #: The estimator's parameter name and the axis, by key in `space`.
        self._axes: dict[str, tuple[str, _Axis]] = {}
        for grid_index, grid in enumerate(grids):
            if not isinstance(grid, Mapping):
                raise ina.SpaceError(f"space[{grid_index}]={grid!r}: expected a dict of parameters")
            has_preset = any(isinstance(name, PresetKey) for name in grid) or any(
                getattr(values, "preset_entry", None) for values in grid.values()
            )
            axes = {
                name: _create_axis(name, _to_parameter(values) if has_preset else values, sampler)
                for name, values in move_preset_entries(grid)
            }
            self._add_grid(grid_index, axes)

    def _add_grid(self, grid_index: int, axes: dict[str, "_Axis"]) -> None:
        # The suffix keeps a preset's prior from reading an index or a quantile as the value.
        keys = {
            name: f"{grid_index}:{name}{':encoded' if axis.decode_value else ''}"
            for name, axis in axes.items()
        }
        for name, axis in axes.items():
            axis.parameter.when = {"grid": grid_index} | {
                keys.get(parent, f"{grid_index}:{parent}"): (
                    axes[parent].encode_condition(values) if parent in axes else values
                )
                for parent, values in axis.parameter.when.items()
            }
            self.space[keys[name]] = axis.parameter
            self._axes[keys[name]] = name, axis

    def to_trial_params(self, candidate: Params) -> Params:
        """The inverse of `to_candidate`, for one grid whose values are not encoded."""
        return {key: candidate[name] for key, (name, _) in self._axes.items()}

    def to_candidate(self, trial_params: Params) -> Params:
        """Convert a trial's params to the estimator's parameters."""
        return {
            name: axis.decode_value(trial_params[key]) if axis.decode_value else trial_params[key]
            for key, (name, axis) in self._axes.items()
            if key in trial_params
        }


@dataclass(frozen=True)
class _Sampler:
    random_state: np.random.RandomState
    sample_count: int

    def draw_samples(self, distribution: Any) -> list[Any]:
        # One call per sample, as in scikit-learn: a user-defined `rvs` may not accept `size`.
        return [distribution.rvs(random_state=self.random_state) for _ in range(self.sample_count)]


@dataclass(frozen=True)
class _Axis:
    """The `parameter` that is searched, and the mapping from its value to the estimator's."""

    parameter: ina.Parameter
    decode_value: Callable[[Any], Any] | None = None
    #: Set if `parameter` is an index into this list.
    indexed_values: list[Any] | None = None

    def encode_condition(self, condition: Any) -> Any:
        """Convert a `when` condition on the estimator's values to one on `parameter`."""
        if self.indexed_values is None:
            return condition
        alternatives = condition if isinstance(condition, list | set | tuple | range) else []
        return [
            index
            for index, value in enumerate(self.indexed_values)
            if any(_is_same_value(value, allowed) for allowed in (condition, *alternatives))
        ]


def _to_parameter(values: Any) -> Any:
    """Return a parameter with the same values, which a prior can read, if there is one."""
    distribution_name = _get_distribution_name(values)
    if distribution_name in ("uniform", "loguniform"):
        low, high = values.support()
        return ina.Float(float(low), float(high), log=distribution_name == "loguniform")
    is_list = isinstance(values, list | tuple | np.ndarray) and len(values)
    if is_list and all(map(is_number, values)) and len(set(values)) == len(values):
        return ina.Choice(sorted(values))
    return values


def _get_distribution_name(distribution: Any) -> str:
    """Return the name of a frozen scipy distribution, or else an empty string."""
    return getattr(getattr(distribution, "dist", None), "name", "")


def _create_axis(name: str, values: Any, sampler: _Sampler) -> _Axis:
    if isinstance(values, ina.Parameter):
        return _Axis(copy.copy(values))
    if hasattr(values, "rvs"):
        return _create_distribution_axis(values, sampler.draw_samples(values))
    if isinstance(values, range) and values:
        return _Axis(ina.Int(*sorted([values[0], values[-1]]), step=abs(values.step)))
    if isinstance(values, Mapping):
        if set(values) != set(range(len(values))):
            raise ina.SpaceError(
                f"parameter {name!r} is a dict; wrap it in a list to use it as a value"
            )
        values = values.values()  # scikit-learn indexes it as if it were a list.
    if type(values) in (int, float) and math.isfinite(values):
        return _Axis(ina.Choice([values]))
    is_collection = isinstance(values, Iterable) and not isinstance(values, str)
    if not (value_list := list(values) if is_collection else [values]):
        raise ina.SpaceError(f"parameter {name!r} has no values; expected at least one")
    return _create_list_axis(value_list)


def _create_list_axis(values: list[Any]) -> _Axis:
    unique_values = list({compute_value_key(value): value for value in values}.values())
    if all(isinstance(value, Real) and not isinstance(value, bool) for value in unique_values):
        unique_values.sort()
        return _Axis(ina.Int(0, len(unique_values) - 1), unique_values.__getitem__, unique_values)
    return _Axis(ina.Choice(range(len(unique_values))), unique_values.__getitem__, unique_values)


def _create_distribution_axis(distribution: Any, samples: list[Any]) -> _Axis:
    """Return an axis over the distribution's support if it is known, or else over `samples`."""
    if _get_distribution_name(distribution) == "randint":
        bounds = distribution.support()
        if all(np.ndim(bound) == 0 and bound == int(bound) for bound in bounds):
            return _Axis(ina.Int(*bounds))
    if _has_reliable_ppf(distribution, samples):
        # Searching over the quantiles preserves the shape of any distribution.
        lower_tail, upper_tail = (
            BOUNDED_TAIL_MASS if math.isfinite(bound) else UNBOUNDED_TAIL_MASS
            for bound in distribution.support()
        )
        return _Axis(
            ina.Float(lower_tail, 1 - upper_tail),
            lambda probability: float(distribution.ppf(probability)),
        )
    return _create_list_axis(samples)


def _has_reliable_ppf(distribution: Any, samples: list[Any]) -> bool:
    """Return whether `samples` are distinct floats whose deciles agree with `distribution.ppf`."""
    if not all(hasattr(distribution, method) for method in ("pdf", "ppf", "support")):
        return False
    if not all(isinstance(sample, float) for sample in samples) or len(set(samples)) < len(samples):
        return False
    probabilities = np.arange(1, 10) / 10
    empirical_cdf = np.less_equal.outer(samples, distribution.ppf(probabilities)).mean(axis=0)
    return bool(np.all(abs(empirical_cdf - probabilities) < DECILE_TOLERANCE))


def _is_same_value(first: Any, second: Any) -> bool:
    if isinstance(first, Real) and isinstance(second, Real):
        return bool(first == second)
    return compute_value_key(first) == compute_value_key(second)
