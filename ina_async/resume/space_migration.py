"""Migrates stored trials to a changed space, and detects incompatible changes.

Ranges and lists of choices may change, and a parameter with a default may be added. Any change that
affects no stored trial is compatible too, such as adding or removing a branch with its parameters.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..core.parameters import Parameter
from ..core.space import Space
from ..core.trial import Trial


def migrate_trials(
    stored_space: Space, new_space: Space, trials: Sequence[Trial]
) -> tuple[list[Trial], list[str]]:
    """Return `trials` with missing defaults added, and descriptions of incompatible changes."""
    changes = stored_space.describe_changes(new_space)
    if not changes:
        return list(trials), []
    incompatible_names = {
        name
        for name in changes
        if not _is_compatible_change(stored_space.get(name), new_space.get(name))
    }
    migrated_trials = []
    for trial in trials:
        params = trial.params | new_space.get_missing_defaults(trial.params)
        is_in_range = all(
            new_space[name].contains_value(value)
            for name, value in params.items()
            if name in new_space
        )
        if is_in_range:
            # A change must not activate or deactivate a parameter of a trial that is still valid.
            toggled_names = params.keys() ^ new_space.get_active_names(params)
            incompatible_names |= changes.keys() & toggled_names
        migrated_trials.append(trial if params == trial.params else replace(trial, params=params))
    return migrated_trials, [changes[name] for name in changes if name in incompatible_names]


def _is_compatible_change(before: Parameter | None, after: Parameter | None) -> bool:
    """Compare one parameter across the two spaces. None means that it is absent."""
    if before is None or after is None:
        return bool(before.when if before else after and (after.when or after.has_default))
    if before.size == 1:  # A constant may become a range, but a new value changes the objective.
        return after.contains_value(before.get_value(0))
    if type(before) is type(after):
        return True
    return after.size == 1 and before.contains_value(after.get_value(0))
