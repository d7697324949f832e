"""Everything that is stored about a run, apart from its trials."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from ..artifacts.directories import DirectorySegment
from ..core.goal import Goal
from ..core.result import Reason, StopCause
from ..core.source import Source
from ..core.space import Params, Space
from .serialization import decode_params

ID_LENGTH = 12
#: The stored key of each field that is not stored under its own name.
STORED_KEYS = {
    "directory_segments": "places",
    "source_digests": "sources",
    "resumed_trials": "resumed",
    "consecutive_failures": "outage",
}
FIELD_NAMES = {key: name for name, key in STORED_KEYS.items()}


def generate_id() -> str:
    return uuid.uuid4().hex[:ID_LENGTH]


@dataclass(frozen=True)
class RunMetadata:
    run_id: str
    seed: int
    space: Space
    goal: Goal
    directory_segments: list[DirectorySegment]
    #: Whether `constraint=` was passed. The function itself cannot be stored.
    has_constraint: bool = False
    #: Changes with that function. None without one, and in a store of an older format.
    constraint_digest: str | None = None
    #: Whether the latest writer was a `Search`, rather than an `Engine`.
    is_ask_and_tell: bool = False
    #: The latest call's `retries=`.
    retries: int = 0
    #: The latest call's `keep=`.
    keep: int | None = None
    #: The trials that were retained when the rules changed. They keep their directories for good,
    #: since reverting the change makes them the best again.
    pinned_trials: list[int] = field(default_factory=list)
    version: str | None = None
    #: Maps each digest of the objective's source to a description of that source.
    source_digests: dict[str, str] = field(default_factory=dict)
    #: The fingerprints of each value of a labelled `Choice`, by parameter and label.
    choice_digests: dict[str, str] = field(default_factory=dict)
    #: The backend and the seed that all trials ran with; None if they differed.
    seeding: str | None = None
    #: The trials that a resume has restarted, possibly from a checkpoint of theirs.
    resumed_trials: list[int] = field(default_factory=list)
    #: The latest call's start points.
    start_points: list[Params] = field(default_factory=list)
    #: What was learned from the earlier runs in `start_from`, and the labels of those runs.
    earlier_runs: Source | None = None
    earlier_run_labels: list[str] = field(default_factory=list)
    #: The total of each metric over re-evaluations, and over trials from before a reset.
    spent: dict[str, float] = field(default_factory=dict)
    #: Why the latest call ended.
    reason: Reason | None = None
    stop_cause: StopCause | None = None
    error: str | None = None
    #: The numbers of the trials that made it reach `max_failures`.
    consecutive_failures: list[int] = field(default_factory=list)

    @property
    def epoch(self) -> str:
        """An id that changes when the run starts over."""
        return self.directory_segments[0].tag

    def has_same_problem(self, space: Space, goal: Goal) -> bool:
        return self.space == space and self.goal.to_dict() == goal.to_dict()

    def to_json_entries(self) -> dict[str, str]:
        fields = vars(self) | {"space": self.space.to_dict(), "goal": self.goal.to_dict()}
        fields["earlier_runs"] = self.earlier_runs and self.earlier_runs.to_dict()
        return {STORED_KEYS.get(name, name): json.dumps(value) for name, value in fields.items()}

    @classmethod
    def from_json_entries(cls, entries: Mapping[str, str]) -> Self:
        fields: dict[str, Any] = {
            FIELD_NAMES.get(key, key): json.loads(value) for key, value in entries.items()
        }
        fields |= {
            "space": Space.from_dict(fields["space"]),
            "goal": Goal.from_dict(**fields["goal"]),
            "directory_segments": [DirectorySegment(*row) for row in fields["directory_segments"]],
            "start_points": [decode_params(point) for point in fields["start_points"]],
            "reason": fields["reason"] and Reason(fields["reason"]),
            "stop_cause": fields.get("stop_cause") and StopCause(fields["stop_cause"]),
        }
        if fields.get("earlier_runs"):
            fields["earlier_runs"] = Source.from_dict(fields["earlier_runs"])
        return cls(**fields)
