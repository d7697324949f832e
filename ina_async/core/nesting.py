"""Converts between a nested space and the flat, dotted names that the rest of the package uses.

A dict in a space is a *group*. A labelled `Choice` whose values contain parameters is a *branch*:
it becomes a choice of its labels, and each value's parameters are conditional on its label. So
`{"model": Choice({"svm": {"C": ...}})}` has the parameters "model" and "model.svm.C", and the
objective receives the second one at the path `["model", "C"]`.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import SpaceError
from .credentials import format_value, mask_credentials, mask_evident_credentials
from .parameters import Choice, MaskedChoice, Parameter, PresetKey, is_storable

KeyPath = tuple[Any, ...]
#: In a space file, a table with one of these keys is more likely a range than a group of constants.
RANGE_KEYS = {"low", "high", "min", "max"}


class BranchPlaceholder:
    """The value of a branch until `Layout.nest_params` fills in the branch's parameters."""


@dataclass
class Layout:
    """The parameters of a space by dotted name, and their paths in the resolved params."""

    parameters: dict[str, Parameter] = field(default_factory=dict)
    #: Omits top-level parameters, whose path is `(name,)`.
    paths: dict[str, KeyPath] = field(default_factory=dict)

    @classmethod
    def from_definition(cls, definition: Mapping[str, Any]) -> "Layout":
        _reject_parameter_tables(definition, _contains_parameter(dict(definition)))
        layout = cls()
        for name, value in move_preset_entries(definition):
            if not isinstance(name, str):
                raise SpaceError(f"parameter name {name!r}: expected a string")
            layout._add_entry(name, (name,), value, {})
        for name in layout.paths:
            parameter = layout.parameters[name]
            parameter.when = {
                layout._resolve_parent_name(name, parent): values
                for parent, values in parameter.when.items()
            }
        return layout

    def nest_params(self, flat_params: Mapping[str, Any]) -> dict[str, Any]:
        """Convert params with dotted names to nested dicts in the shape of the definition."""
        nested_params: dict[Any, Any] = {}
        # Sorted by depth, so that a branch is assigned before the parameters inside it.
        for name in sorted(flat_params, key=lambda name: name in self.paths and name.count(".")):
            *group_keys, key = self.paths.get(name, (name,))
            group = nested_params
            for group_key in group_keys:
                if not isinstance(group.get(group_key), dict):
                    group[group_key] = {}
                group = group[group_key]
            group[key] = {} if flat_params[name] is BranchPlaceholder else flat_params[name]
        return nested_params

    def flatten_params(self, params: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
        """Return `params`, which may be nested or dotted, with dotted names only."""
        flat_params: dict[str, Any] = {}
        for key, value in params.items():
            name = f"{prefix}{key}"
            parameter = self.parameters.get(name)
            if (
                isinstance(parameter, Choice)
                and self._is_branch(name)
                and not parameter.contains_value(value)
            ):
                flat_params |= self._flatten_branch_value(name, parameter, value)
            elif parameter is None and isinstance(value, Mapping) and value:
                flat_params |= self.flatten_params(value, f"{name}.")
            else:
                flat_params[name] = value
        return flat_params

    def _is_branch(self, name: str) -> bool:
        return any(nested_name.startswith(f"{name}.") for nested_name in self.paths)

    def _flatten_branch_value(self, name: str, branch: Choice, value: Any) -> dict[str, Any]:
        """Flatten a branch's `value`, which omits its label, under the one label it matches."""
        matches = []
        for label in branch.labels:
            try:
                flat_params = self.flatten_params({label: value}, f"{name}.")
            except SpaceError:
                continue
            if all(
                key in self.parameters and self.parameters[key].contains_value(item)
                for key, item in flat_params.items()
            ):
                matches.append({name: label} | flat_params)
        if len(matches) != 1:
            raise SpaceError(
                f"{name!r}: {format_value(value)} matches {len(matches)} of the branches "
                f"{list(branch.labels)}, expected exactly 1; correct the value, or use dotted "
                "names as in `plain_params`"
            )
        return matches[0]

    def _add_entry(self, name: str, path: KeyPath, value: Any, when: dict[str, Any]) -> None:
        """Add a parameter, constant or group. `when` has the label of the enclosing branch."""
        if isinstance(value, Mapping) and value and (not when or _contains_parameter(value)):
            self._add_group(name, path, value, when)
            return
        if name in self.parameters:
            raise SpaceError(f"two parameters have the name {name!r}; rename one")
        parameter = _mask_choices(path[-1], _to_parameter(name, value, is_in_branch=bool(when)))
        branch_values = _get_branch_values(parameter)
        if path != (name,) or branch_values:
            parameter = copy.copy(parameter)
            parameter.when = when | parameter.when
        if path != (name,):
            self.paths[name] = path
        self.parameters[name] = parameter
        if isinstance(parameter, Choice) and branch_values:
            parameter.values = (BranchPlaceholder,) * parameter.size
        for label, branch_value in branch_values.items():
            add = self._add_group if isinstance(branch_value, dict) else self._add_entry
            add(f"{name}.{label}", path, branch_value, {name: label})

    def _add_group(self, name: str, path: KeyPath, group: Any, when: dict[str, Any]) -> None:
        for key, value in move_preset_entries(group):
            self._add_entry(f"{name}.{key}", (*path, key), value, when)

    def _resolve_parent_name(self, name: str, parent: str) -> str:
        """Return the dotted name of `parent`, which may be the short name of `name`'s sibling."""
        sibling = f"{name.rpartition('.')[0]}.{parent}"
        return sibling if parent not in self.parameters and sibling in self.parameters else parent


def move_preset_entries(group: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """Yield the items of `group`, with the mark of each preset's key moved to its parameter."""
    for key, value in group.items():
        if isinstance(key, PresetKey) and isinstance(value, Parameter):
            value = copy.copy(value)
            value.preset_entry = value.preset_entry or key.preset_entry
        yield (str(key) if isinstance(key, PresetKey) else key), value


def is_parameter_table(table: Mapping[Any, Any]) -> bool:
    """Return whether `table` is a parameter of a space file, unlike {type = "int", bits = 8}."""
    if "choices" in table:
        return table.keys() <= {"type", "choices", "when", "default"}
    type_name = table.get("type")
    has_bound = "low" in table or "high" in table
    return has_bound and isinstance(type_name, str) and type_name in ("float", "int")


def _reject_parameter_tables(
    group: Mapping[Any, Any], space_has_parameters: bool, prefix: str = ""
) -> None:
    """Raise if `group` has unparsed data of a space file, which would be searched as constants."""
    for key, value in group.items():
        if not isinstance(value, Mapping):
            continue
        has_choice_count = isinstance(value.get("choices"), int)
        is_only_range = not space_has_parameters and len(RANGE_KEYS & value.keys()) > 1
        is_table = is_only_range or (is_parameter_table(value) and not has_choice_count)
        if is_table and not _contains_parameter(dict(value)):
            raise SpaceError(
                f"'{prefix}{key}' is a dict with the keys {list(value)}, like a parameter in a "
                "space file; read such a space with ina.load_space(path) or ina.parse_space(data). "
                "To pass the dict to the objective unchanged, use Choice({'label': value})"
            )
        _reject_parameter_tables(value, space_has_parameters, f"{prefix}{key}.")


def _get_branch_values(parameter: Parameter) -> dict[Any, Any]:
    """Return a branch's values by label, or an empty dict if `parameter` is not a branch."""
    if not isinstance(parameter, Choice) or not _contains_parameter(parameter.values):
        return {}
    return dict(zip(parameter.labels, parameter.values, strict=True))


def _contains_parameter(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_contains_parameter, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Parameter)


def _mask_choices(name: Any, parameter: Parameter) -> Parameter:
    """Return `parameter`, or a `MaskedChoice` if one of its unlabelled values has a credential."""
    if not isinstance(parameter, Choice) or parameter.has_hidden_values:
        return parameter
    mask = mask_credentials if parameter.size == 1 else mask_evident_credentials
    labels = [mask(name, label) for label in parameter.labels]
    if tuple(labels) == parameter.labels:
        return parameter
    unique_labels = [
        f"{label} ({index + 1})" if label != value and labels.count(label) > 1 else label
        for index, (label, value) in enumerate(zip(labels, parameter.labels, strict=True))
    ]
    return MaskedChoice(parameter, unique_labels)


def _to_parameter(name: str, value: Any, is_in_branch: bool) -> Parameter:
    """Return a parameter as it is, and wrap a constant in a `Choice` of one value."""
    if isinstance(value, Parameter):
        return value
    if _contains_parameter(value):
        raise SpaceError(
            f"{name!r}: a list cannot contain parameters; use a dict with a name for each"
        )
    if is_storable(value) and (is_in_branch or not isinstance(value, tuple)):
        return Choice([value])
    if is_in_branch:  # Like any value of a labelled Choice, it may be an arbitrary object.
        return Choice({getattr(value, "__name__", type(value).__name__): value})
    raise SpaceError(
        f"{name!r}: {format_value(value, name)} is neither a parameter nor a scalar; use "
        "Choice([...]) for alternatives, Int or Float for a range, or Choice({'label': value}) for "
        "one fixed object"
    )
