"""Matches the parameters of a space with those of presets."""

from collections.abc import Mapping
from typing import Any

from ...core.parameters import Float, Int, Parameter, PresetEntry
from ...core.space import Space
from ...errors import SpaceError
from ...presets import load_preset_source

#: What separates a parameter's name from that of its group, its pipeline step or its grid.
PREFIX_ENDINGS = (".", "__", ":")


def find_preset_names(definition: Mapping[str, Any]) -> list[str]:
    """Return the presets that the top-level entries of `definition` come from."""
    # Only values count: the keys of a start point may have been copied from a preset.
    entries = (getattr(value, "preset_entry", None) for value in definition.values())
    return sorted({entry.preset_name for entry in entries if entry})


def attach_preset(space: Space, preset_name: str) -> Space:
    """Return `space` with the preset's prior, in the group that has the most of its parameters."""
    preset_axes = load_preset_source(preset_name).space.axes
    entries_by_prefix: dict[str, dict[str, PresetEntry]] = {}
    for name in space.axes:
        for preset_axis in filter(name.endswith, preset_axes):
            prefix = name.removesuffix(preset_axis)
            if not prefix or prefix.endswith(PREFIX_ENDINGS):
                entry = PresetEntry(preset_name, preset_axis)
                entries_by_prefix.setdefault(prefix, {})[name] = entry
    if not entries_by_prefix:
        raise SpaceError(
            f"the preset {preset_name!r} in start_from shares no parameter with the space: it has "
            f"{list(preset_axes)}, and the space has {list(space.axes)}"
        )
    return space.with_preset_entries(max(entries_by_prefix.values(), key=len))


def bind_presets(space: Space) -> list[tuple[str, dict[str, str]]]:
    """Return each use of a preset in `space`: its name, and its parameters' names in `space`."""
    names_by_use: dict[tuple[str, str], dict[str, str]] = {}
    for name, parameter in space.items():
        if entry := parameter.preset_entry:
            is_renamed = not name.endswith(entry.parameter_name)
            prefix = name.removesuffix(name.split(".")[-1] if is_renamed else entry.parameter_name)
            names_by_use.setdefault((entry.preset_name, prefix), {})[entry.parameter_name] = name
    bindings = []
    for (preset_name, prefix), marked_names in names_by_use.items():
        # An entry that was both renamed and replaced has no mark, but has its siblings' prefix.
        preset_axes = load_preset_source(preset_name).space.axes
        names = {axis: prefix + axis for axis in preset_axes if prefix + axis in space}
        names |= {axis: name for axis, name in marked_names.items() if axis in preset_axes}
        names = {
            axis: name
            for axis, name in names.items()
            if not _has_other_unit(space[name], preset_axes[axis])
        }
        if not space.axes.keys().isdisjoint(names.values()):
            bindings.append((preset_name, names))
    return bindings


def _has_other_unit(parameter: Parameter, preset_axis: Parameter) -> bool:
    """Detect a count instead of a fraction, or the reverse: scikit-learn accepts both."""
    if not (isinstance(parameter, Int | Float) and isinstance(preset_axis, Int | Float)):
        return False
    is_disjoint = parameter.low >= preset_axis.high or parameter.high <= preset_axis.low
    return is_disjoint and type(parameter) is not type(preset_axis)
