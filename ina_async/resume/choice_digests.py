"""Detects that the value of a labelled `Choice` has changed since its trials were scored.

An entry of `RunMetadata.choice_digests` has the value's first fingerprint. If trials have modified
the value, as by filling a cache, its latest fingerprint follows, after a space. A fingerprint
is a comma-separated list of alternatives.
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..artifacts.directories import has_checkpoint
from ..core.parameters import Choice
from ..core.space import Space
from ..core.trial import Status, Trial
from .fingerprint import compute_fingerprints

ChoiceDigests = Mapping[str, str]


def compute_choice_digests(space: Space, store_path: Path) -> dict[str, str]:
    # Either may move with the project.
    script_path = getattr(sys.modules.get("__main__"), "__file__", None)
    directories = [Path(path).resolve().parent for path in (store_path, script_path) if path]
    return {
        _format_choice_key(name, label): ",".join(compute_fingerprints(value, directories))
        for name, parameter in space.items()
        if isinstance(parameter, Choice) and parameter.is_labelled
        for label, value in zip(parameter.labels, parameter.values, strict=True)
    }


def find_changed_digests(stored: ChoiceDigests, requested: ChoiceDigests) -> dict[str, str]:
    """Return the `requested` entries that are new, or that match no stored fingerprint."""
    return {
        key: digest
        for key, digest in requested.items()
        if set(digest.split(",")).isdisjoint(stored.get(key, "").replace(",", " ").split())
    }


def add_modified_digests(stored: ChoiceDigests, space: Space, store_path: Path) -> dict[str, str]:
    """Return `stored` with the fingerprints of the values that a run's own trials have modified."""
    modified = find_changed_digests(stored, compute_choice_digests(space, store_path))
    return {**stored, **{key: f"{stored[key].split()[0]} {modified[key]}" for key in modified}}


def describe_choice_changes(
    stored: ChoiceDigests, requested: ChoiceDigests, trials: Sequence[Trial]
) -> list[str]:
    """Describe each label that has scores or checkpoints, and whose value has changed since."""
    changed_keys = find_changed_digests(stored, requested).keys() & stored.keys()
    measured_trials = (trial for trial in trials if changed_keys and _has_measurements(trial))
    used_keys = {_format_choice_key(*item) for t in measured_trials for item in t.params.items()}
    return [
        f"the value labelled {key} has changed (a new value needs a new label)"
        for key in sorted(changed_keys & used_keys)
    ]


def _has_measurements(trial: Trial) -> bool:
    return trial.status in (Status.OK, Status.PRUNED) or has_checkpoint(trial)


def _format_choice_key(name: str, label: Any) -> str:
    return f"{name}={label!r}"
