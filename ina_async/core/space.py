"""A search space: named parameters and the conditions under which each is active.

A configuration has three representations:

- A *point* is an array with one coordinate in [0, 1] per non-constant parameter, and NaN where
  that parameter is inactive.
- *Stored params* are a flat dict with dotted names, and labels in place of labelled objects.
- *Resolved params* are the objective's argument: nested like the definition, with the objects.
"""

import copy
import math
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from ..errors import SpaceError
from .credentials import MASK, format_value, mask_credentials, mask_evident_credentials
from .nesting import Layout
from .parameters import NO_VALUE, Array, Choice, Float, Int, Number, Parameter, PresetEntry
from .redaction import Redactor
from .trial import Trial

Params = dict[str, Any]
#: The keys of a parameter's specification that guide a search without changing the space.
HINT_KEYS = ("default", "preset")


class Space(Mapping[str, Parameter]):
    """A validated mapping from dotted names to parameters. A constant is a one-value `Choice`."""

    def __init__(self, definition: Mapping[str, Any]) -> None:
        if not isinstance(definition, Mapping) or not definition:
            raise SpaceError(
                f"space={format_value(definition)}: expected a non-empty dict such as "
                "{'x': Float(0, 1)}"
            )
        self._layout: Layout = (
            definition._layout
            if isinstance(definition, Space)
            else Layout.from_definition(definition)
        )
        self._parameters = self._layout.parameters
        self._conditions = {
            name: {parent: self._parse_condition(name, parent) for parent in parameter.when}
            for name, parameter in self.items()
            if parameter.when
        }
        self._topological_order = self._sort_parents_first()
        self._labelled_choices = {
            name: parameter
            for name, parameter in self.items()
            if isinstance(parameter, Choice) and parameter.has_hidden_values
        }
        self._masked_names = {
            name
            for name, parameter in self.items()
            if isinstance(parameter, Choice) and MASK in str(parameter.labels)
        }
        #: The non-constant parameters, in the order of a point's coordinates.
        self.axes = {name: parameter for name, parameter in self.items() if parameter.size > 1}
        self._columns = {name: column for column, name in enumerate(self.axes)}
        self.dimensions = len(self.axes)
        self.is_choice = np.array([isinstance(axis, Choice) for axis in self.axes.values()], bool)
        self.is_finite = all(math.isfinite(axis.size) for axis in self.axes.values())
        self._constants = {name: self[name] for name in self if name not in self.axes}
        self.defaults = {name: p.default for name, p in self.items() if p.has_default}
        #: Whether resolved params are equal to stored params.
        self.is_flat_and_unlabelled = not self._labelled_choices and not self._layout.paths
        self.is_conditional = bool(self._conditions)
        self._grid = _Grid(list(self.axes.values()))

    def __getitem__(self, name: str) -> Parameter:
        return self._parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and not self.describe_changes(other)

    def __repr__(self) -> str:
        return f"Space({self._parameters})"

    def _parse_condition(self, name: str, parent_name: str) -> dict[float, Any]:
        """Return the values of the parent that activate `name`, keyed by their coordinates."""
        parent, condition = self.get(parent_name), self[name].when[parent_name]
        if parent is None:
            raise SpaceError(
                f"{name!r}: when= refers to {parent_name!r}, which is not one of {list(self)}"
            )
        if math.isinf(parent.size):
            raise SpaceError(
                f"{name!r}: when= refers to the continuous Float {parent_name!r}; "
                "expected a Choice, an Int or a Float with a step"
            )
        is_label = isinstance(parent, Choice) and condition in parent.labels
        is_collection = isinstance(condition, list | set | range | tuple) and not is_label
        try:
            coordinates = sorted(map(parent.encode, condition if is_collection else [condition]))
        except SpaceError as error:
            raise SpaceError(f"{name!r}: when= can never match {parent_name!r}: {error}") from None
        if not coordinates:
            raise SpaceError(
                f"{name!r}: when= lists no values for {parent_name!r}; expected at least one"
            )
        return {coordinate: parent.decode(coordinate) for coordinate in coordinates}

    def _sort_parents_first(self) -> list[str]:
        parents_by_name = {name: parameter.when for name, parameter in self.items()}
        try:
            return list(TopologicalSorter(parents_by_name).static_order())
        except CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise SpaceError(f"the when= conditions form a cycle, {cycle}; remove one") from None

    def _is_active(self, name: str, active_params: Params) -> bool:
        return all(
            parent in active_params and self[parent].encode(active_params[parent]) in coordinates
            for parent, coordinates in self._conditions.get(name, {}).items()
        )

    def _drop_inactive(self, params: Mapping[str, Any]) -> Params:
        active_params: Params = {}
        for name in self._topological_order:
            if name in params and self._is_active(name, active_params):
                active_params[name] = params[name]
        return {name: active_params[name] for name in self if name in active_params}

    def decode(self, point: Array) -> Params:
        """Return the stored params at `point`. NaN for an active parameter is decoded as 0.5."""
        coordinates = iter(point.tolist())
        params = {}
        for name, parameter in self._parameters.items():
            coordinate = next(coordinates) if name in self.axes else 0.5
            params[name] = parameter.decode(coordinate if coordinate == coordinate else 0.5)
        return self._drop_inactive(params) if self._conditions else params

    def encode(self, params: Mapping[str, Any]) -> Array:
        """Return the point for flat `params`, which may contain labels or labelled objects."""
        return np.array(
            [
                axis.encode(params[name]) if name in params else math.nan
                for name, axis in self.axes.items()
            ]
        )

    def try_encode(self, stored_params: Params) -> Array | None:
        """Return the point for `stored_params`, or None if they are not in this space."""
        try:
            point, active_names = self.encode(stored_params), self.get_active_names(stored_params)
        except SpaceError:
            return None
        has_same_constants = all(
            constant.contains_value(stored_params[name])
            for name, constant in self._constants.items()
            if name in stored_params
        )
        return point if stored_params.keys() == active_names and has_same_constants else None

    def get_active_names(self, stored_params: Params) -> Set[str]:
        """Return the names that are active given `stored_params`, including any that it lacks."""
        if not self._conditions:
            return self._parameters.keys()
        active_params = self._drop_inactive(stored_params)
        return {name for name in self if self._is_active(name, active_params)}

    def get_missing_defaults(self, stored_params: Params) -> Params:
        """Return the defaults of the active parameters that `stored_params` lacks."""
        defaults = {name: v for name, v in self.defaults.items() if name not in stored_params}
        valid_params = {
            name: value
            for name, value in stored_params.items()
            if name in self and self[name].contains_value(value)
        }
        active_params = self._drop_inactive(valid_params | defaults)
        return {name: value for name, value in active_params.items() if name in defaults}

    def resolve_params(self, stored_params: Params) -> Params:
        """Return the objective's argument: labels replaced by objects, and dotted names nested."""
        params = stored_params | self._get_hidden_values(stored_params)
        return self._layout.nest_params(params) if self._layout.paths else params

    def _get_hidden_values(self, stored_params: Params) -> Params:
        return {
            name: choice.values[choice.get_index(stored_params[name])]
            for name, choice in self._labelled_choices.items()
            if name in stored_params and choice.contains_value(stored_params[name])
        }

    def create_redactor(self, stored_params: Params) -> Redactor:
        """Return the redactor for the results of the trial that has `stored_params`."""
        hidden_values = self._get_hidden_values(stored_params)
        return Redactor((name, stored_params[name], value) for name, value in hidden_values.items())

    def mask_stored_params(self, trial: Trial) -> Trial:
        """Return `trial` without the credentials that an earlier release stored."""
        masked_params = {}
        for name in self._masked_names & trial.params.keys():
            value, choice = trial.params[name], self[name]
            spellings = value, mask_evident_credentials(name, value), mask_credentials(name, value)
            valid_value = next(filter(choice.contains_value, spellings), NO_VALUE)
            if (
                valid_value is not NO_VALUE
                and (label := choice.validate_value(valid_value)) != value
            ):
                masked_params[name] = label
        return replace(trial, params=trial.params | masked_params) if masked_params else trial

    def resolve_trial_params(self, trial: Trial, **field_overrides: Any) -> Trial:
        """Return a copy of `trial` whose `params` are resolved from its stored params."""
        stored_params = trial.plain_params
        if self.is_flat_and_unlabelled:
            return replace(trial, params=stored_params, **field_overrides)
        params = self.resolve_params(stored_params)
        return replace(trial, params=params, stored_params=stored_params, **field_overrides)

    def copy_trial(self, trial: Trial) -> Trial:
        """Return a resolved copy that the application can mutate without affecting the run."""
        return self.resolve_trial_params(
            trial,
            metrics=copy.deepcopy(trial.metrics) if trial.metrics else {},
            reports=dict(trial.reports),
            spent=dict(trial.spent),
            scores=dict(trial.scores),
        )

    @property
    def is_nested(self) -> bool:
        """Whether the space has groups or branches."""
        return bool(self._layout.paths)

    def flatten_params(self, params: Mapping[str, Any]) -> Params:
        """Return `params`, which may be nested or dotted, with dotted names only."""
        return self._layout.flatten_params(params) if self.is_nested else dict(params)

    def fill_params(self, fallback_point: Array, partial_params: Params) -> Params:
        """Fill the gaps in `partial_params` from `fallback_point`, and drop inactive parameters."""
        params = {name: parameter.decode(0.5) for name, parameter in self.items()}
        for name, coordinate in zip(self.axes, fallback_point, strict=True):
            params[name] = self[name].decode(coordinate)
        return self._drop_inactive(params | partial_params)

    def find_nearest_params(self, params: Mapping[str, Any]) -> Params:
        """Return the stored params that are nearest to `params`, which are from another space.

        A missing parameter gets a value that activates those in `params`, or else its default, or
        else its midpoint.
        """
        nearest_params = {
            name: value
            for name in filter(self._parameters.__contains__, params)
            if (value := self[name].find_nearest_value(params[name])) is not NO_VALUE
        }
        for name in filter(nearest_params.__contains__, reversed(self._topological_order)):
            for parent, values in self._conditions.get(name, {}).items():
                nearest_params.setdefault(parent, next(iter(values.values())))
        return self.fill_params(np.full(self.dimensions, 0.5), self.defaults | nearest_params)

    def with_preset_entries(self, entries: Mapping[str, PresetEntry]) -> "Space":
        """Return a copy in which the parameters named in `entries` have those presets' priors."""
        parameters = {name: copy.copy(parameter) for name, parameter in self.items()}
        for name, entry in entries.items():
            parameters[name].preset_entry = entry
        space = copy.copy(self)
        space._layout = replace(self._layout, parameters=parameters)
        return Space(space)

    def snap_points(self, points: Array) -> Array:
        """Round each row of `points` to the grid, and set its inactive coordinates to NaN."""
        points = self._grid.snap_points(points)
        if not self._conditions:
            return points
        active_masks: dict[str, Any] = {}
        for name in self._topological_order:
            active_masks[name] = np.ones(len(points), dtype=bool)
            for parent, coordinates in self._conditions.get(name, {}).items():
                active_masks[name] &= active_masks[parent]
                if parent in self.axes:
                    differences = points[:, self._columns[parent], None] - list(coordinates)
                    active_masks[name] &= (abs(differences) < 1e-9).any(axis=1)
            if name in self.axes:
                points[~active_masks[name], self._columns[name]] = math.nan
        return points

    def iter_points(self, params: Params | None = None, depth: int = 0) -> Iterator[Array]:
        """Yield every point of a finite space. `params` and `depth` are the recursion state."""
        params = params or {}
        if depth == len(self):
            yield self.encode(params)
            return
        name = self._topological_order[depth]
        if not self._is_active(name, params):
            yield from self.iter_points(params, depth + 1)
            return
        for index in range(int(self[name].size)):
            yield from self.iter_points(params | {name: self[name].get_value(index)}, depth + 1)

    def complete_params(self, partial_params: Mapping[str, Any], fallback_point: Array) -> Params:
        """Validate user-supplied `partial_params`, and fill the gaps from `fallback_point`."""
        errors = [
            f"{name!r} is not one of {list(self)}" for name in partial_params if name not in self
        ]
        valid_params = {}
        for name in filter(self.__contains__, partial_params):
            try:
                valid_params[name] = self[name].validate_value(partial_params[name])
            except SpaceError as error:
                errors.append(f"{name!r}: {error}")
        params = self.fill_params(fallback_point, valid_params)
        errors += [
            f"{name!r} is only active when {self._format_condition(name)}"
            for name in partial_params
            if name in self and name not in params
        ]
        if errors:
            raise SpaceError(
                f"the point {self.format_params(partial_params)} is not in the space: "
                + "; ".join(errors)
            )
        return params

    def format_params(self, flat_params: Mapping[str, Any]) -> str:
        """Return user-supplied `flat_params` for a message, with labels in place of objects."""
        items = (f"{name!r}: {self._format_value(name, v)}" for name, v in flat_params.items())
        return f"{{{', '.join(items)}}}"

    def _format_value(self, name: str, value: Any) -> str:
        if not isinstance(choice := self.get(name), Choice):
            return format_value(value, name)
        is_valid = choice.contains_value(value)
        return (
            repr(choice.validate_value(value)) if is_valid else choice.format_invalid_value(value)
        )

    def _format_condition(self, name: str) -> str:
        labels = {parent: [*values.values()] for parent, values in self._conditions[name].items()}
        return str({parent: v[0] if len(v) == 1 else v for parent, v in labels.items()})

    def _format_parameter(self, name: str) -> str:
        condition = f" when {self._format_condition(name)}" if name in self._conditions else ""
        return f"{self[name]}{condition}"

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Return the specification of each parameter, by dotted name, in built-in types."""
        specs = {name: parameter.to_dict() for name, parameter in self.items()}
        for name, conditions in self._conditions.items():
            specs[name]["when"] = {
                parent: list(values.values()) for parent, values in sorted(conditions.items())
            }
        for name, parameter in self.items():
            if parameter.has_default:
                specs[name]["default"] = parameter.default
            if parameter.preset_entry:
                specs[name]["preset"] = list(parameter.preset_entry)
            if name in self._layout.paths:
                specs[name]["path"] = self._layout.paths[name]
        return specs

    @classmethod
    def from_dict(cls, specs: Mapping[str, Mapping[str, Any]]) -> "Space":
        """Create a space from the output of `to_dict`, also after a JSON round trip."""
        space = cls({name: _build_parameter(**spec) for name, spec in specs.items()})
        paths = {name: spec["path"] for name, spec in specs.items() if "path" in spec}
        space._layout.paths = {name: convert_lists_to_tuples(path) for name, path in paths.items()}
        return space.with_preset_entries(
            {name: PresetEntry(*spec["preset"]) for name, spec in specs.items() if "preset" in spec}
        )

    def describe_changes(self, other: "Space") -> dict[str, str]:
        """Return a message for each parameter that `other` removes, adds or changes."""
        old_specs, new_specs = self.to_dict(), other.to_dict()
        return (
            {name: f"{name!r} was removed" for name in old_specs if name not in new_specs}
            | {name: f"{name!r} was added" for name in new_specs if name not in old_specs}
            | {
                name: f"{name!r} was {self._format_parameter(name)} "
                f"and is now {other._format_parameter(name)}"
                for name, old_spec in old_specs.items()
                if name in new_specs
                and _normalize_spec(old_spec) != _normalize_spec(new_specs[name])
            }
        )


def _build_parameter(
    type: str, when: Any = None, path: Any = None, preset: Any = None, **fields: Any
) -> Parameter:
    when = {
        parent: list(convert_lists_to_tuples(values)) for parent, values in (when or {}).items()
    }
    if type == "choice":
        fields = {name: convert_lists_to_tuples(value) for name, value in fields.items()}
        return Choice(**fields, when=when)
    return (Int if type == "int" else Float)(**fields, when=when)


def _normalize_spec(spec: Any) -> Any:
    """Return a comparison key that ignores HINT_KEYS and the order of choices, but not types."""
    if isinstance(spec, dict):
        return {key: _normalize_spec(value) for key, value in spec.items() if key not in HINT_KEYS}
    return sorted(map(repr, spec)) if isinstance(spec, list) else spec


def convert_lists_to_tuples(value: Any) -> Any:
    """Restore the tuples that JSON turned into lists. A parameter value is never a list."""
    return tuple(map(convert_lists_to_tuples, value)) if type(value) is list else value


class _Grid:
    """A vectorized `encode(decode(coordinate))` for the discrete axes."""

    def __init__(self, axes: list[Parameter]) -> None:
        self._columns = [column for column, axis in enumerate(axes) if math.isfinite(axis.size)]
        discrete_axes = [axes[column] for column in self._columns]
        numeric_axes = [
            axis if isinstance(axis, Number) else Int(1, int(axis.size)) for axis in discrete_axes
        ]
        rows = [
            (axis.origin, axis.span, axis.low, axis.step, axis.size - 1, axis.log)
            for axis in numeric_axes
        ]
        self._axis_properties = np.array(rows, dtype=float).T

    def snap_points(self, points: Array) -> Array:
        points = points.clip(0, 1)
        if self._columns:
            origin, span, low, step, max_index, log = self._axis_properties
            values = origin + points[:, self._columns] * span
            np.exp(values, out=values, where=log > 0)
            values = low + step * np.rint((values - low) / step).clip(0, max_index)
            np.log(values, out=values, where=log > 0)
            points[:, self._columns] = (values - origin) / span
        return points
