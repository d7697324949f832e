"""Converts trials to rows of scalars and back. `docs/store-format.md` describes the columns."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

from ..core.space import Params, convert_lists_to_tuples
from ..core.trial import NESTED_FIELDS, RECORDED_FIELDS, Horizon, Status, Trial
from .protocol import TrialRow

TRIAL_COLUMNS = [name for name in RECORDED_FIELDS if name != "number"]


def encode_trial(trial: Trial) -> TrialRow:
    """Return the values of `TRIAL_COLUMNS`. None represents a field's default."""
    fields = trial.to_record()
    fields["reports"] = list(trial.reports.items())  # A JSON object would turn steps into strings.
    for name in NESTED_FIELDS & fields.keys():
        fields[name] = json.dumps(fields[name]) if fields[name] or name == "params" else None
    return tuple(map(fields.get, TRIAL_COLUMNS))


def decode_trials(
    rows: Sequence[tuple[int, TrialRow]], get_directory: Callable[[int], str], run_id: str
) -> list[Trial]:
    """Return the trials in `rows`, which are pairs of a trial's number and its row."""
    all_fields: list[dict[str, Any]] = [
        {"number": number, "directory": get_directory(number), "run_id": run_id}
        for number, _ in rows
    ]
    columns = zip(*(row for _, row in rows), strict=True)
    for name, column in zip(TRIAL_COLUMNS, columns, strict=False):
        for fields, value in zip(all_fields, _decode_column(name, column), strict=True):
            if value is not None:
                fields[name] = value
    return [Trial(**fields) for fields in all_fields]


def decode_params(params: Params) -> Params:
    """Restore the tuples that JSON has turned into lists."""
    if list not in map(type, params.values()):
        return params
    return {name: convert_lists_to_tuples(value) for name, value in params.items()}


def _decode_column(name: str, values: Sequence[Any]) -> Sequence[Any]:
    if name in NESTED_FIELDS:  # One parse per column is faster, and trials share their key strings.
        values = json.loads(f"[{','.join(value or 'null' for value in values)}]")
    if decode := _DECODERS.get(name):
        return [None if value is None else decode(value) for value in values]
    return values


#: For the fields whose type neither SQL nor JSON preserves.
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "params": decode_params,
    "horizon": functools.cache(Horizon),
    "status": functools.cache(Status),
    "reports": dict,
    "feasible": bool,
}
