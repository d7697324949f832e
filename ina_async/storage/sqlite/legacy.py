"""Reads a file of format 1 or 2, with the tables `run` and `trials`, as a list of records."""

import json
import re
import sqlite3
import zlib
from pathlib import Path
from typing import Any

from ...artifacts.directories import get_default_root
from ...artifacts.file_identity import get_file_id
from ...core.goal import Goal
from ...core.space import Space
from ...core.trial import Status
from ...errors import StoreError
from ..protocol import Record, RecordKind, TrialRow
from ..serialization import TRIAL_COLUMNS, decode_trials


def read_legacy_records(connection: sqlite3.Connection, path: Path, version: int) -> list[Record]:
    """These formats do not store the order of events, so the trials are listed by number."""
    cursor = connection.execute("SELECT * FROM trials ORDER BY number")
    columns, rows = [column[0] for column in cursor.description], cursor.fetchall()
    entries = dict(connection.execute("SELECT key, value FROM run"))
    # The rows of these formats are mutable. With this id, any change replaces the whole log.
    writer_id = f"{zlib.crc32(ascii((entries, [row[0] for row in rows], rows[-1:])).encode()):x}"
    trials = [dict(zip(columns, row, strict=True)) for row in rows]
    try:
        metadata = {key: json.loads(value) for key, value in entries.items()}
        metadata = _convert_format_1(metadata) if version == 1 else metadata
        metadata["places"] = [_convert_segment(path, *row) for row in metadata["places"]]
        metadata["has_constraint"] = _has_excluded_trial(metadata, trials)
        contents: list[dict[str, Any]] = [
            {"kind": RecordKind.RESET},
            *(
                {"kind": RecordKind.METADATA, "key": key, "value": json.dumps(value)}
                for key, value in metadata.items()
            ),
            *map(_convert_trial, trials),
        ]
    except (KeyError, ValueError, TypeError) as error:
        raise StoreError(f"store='{path}' is damaged: {error!r}") from error
    return [Record(n, writer_id, 0.0, **content) for n, content in enumerate(contents, start=1)]


def _convert_format_1(metadata: dict[str, Any]) -> dict[str, Any]:
    # Unless the user passed one, the version is a digest of bytecode that cannot be recomputed.
    is_digest = re.fullmatch("(code|command)-[0-9a-f]{12}", metadata["version"])
    goal = {"direction": metadata.pop("direction"), "require": {}, "noisy": False}
    return metadata | {
        "version": None if is_digest else metadata["version"],
        "goal": goal,
        "start_points": [],
        "places": [[0, "", metadata["run_id"]]],
    }


def _convert_segment(path: Path, first_trial: int, root: str, tag: str, owner: str = "") -> Any:
    """At any other path than its owner's, the file may be a copy, which owns no directories."""
    store_id = get_file_id(path) if owner == str(path) else ""
    return [first_trial, root or get_default_root(path), tag, owner, store_id]


def _has_excluded_trial(metadata: dict[str, Any], trials: list[dict[str, Any]]) -> bool:
    """These formats record a constraint only as trials that are infeasible for no other reason."""
    space, goal = Space.from_dict(metadata["space"]), Goal.from_dict(**metadata["goal"])
    infeasible_rows = [(t["number"], _get_row(t)) for t in trials if t.get("feasible") == 0]
    return any(
        goal.is_satisfied_by(trial) and space.try_encode(trial.params) is not None
        for trial in decode_trials(infeasible_rows, get_directory=str, run_id="")
    )


def _get_row(trial: dict[str, Any]) -> TrialRow:
    return tuple(map(trial.get, TRIAL_COLUMNS))


def _convert_trial(trial: dict[str, Any]) -> dict[str, Any]:
    kind = RecordKind.RESULT if Status(trial["status"]).is_finished else RecordKind.PROPOSE
    return {"kind": kind, "number": trial["number"], "trial_row": _get_row(trial)}
