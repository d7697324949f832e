"""The events of a run. `sequence` restarts at 0 each time the run is started or resumed."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar

from .goal import Directions, Goal, OutcomeConstraint
from .result import Reason, StopCause
from .space import Space
from .trial import OPTIONAL, Horizon, Trial, to_json_value

#: A larger or deeper container in a labelled value is not copied for each observer.
MAX_COPIED_SIZE = 1000
MAX_COPIED_DEPTH = 8


@dataclass(frozen=True, slots=True)
class Event:
    """The base class of events.

    Attributes:
        kind: Identifies the subclass.
        sequence: Counts from 0.
        id: An opaque string for `after=`. It stays valid across the resumes of a stored run.
        run_id: The identifier of the run.
        timestamp: When the event occurred, in seconds since the Unix epoch.
    """

    kind: ClassVar[str]
    sequence: int = field(default=0, kw_only=True)
    id: str = field(default="", kw_only=True, compare=False, repr=False)
    run_id: str = field(default="", kw_only=True, compare=False, repr=False)
    timestamp: float = field(default=0.0, kw_only=True, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the event as JSON-compatible data, without optional fields that are unset."""
        names = [f.name for f in fields(self) if f.metadata != OPTIONAL or getattr(self, f.name)]
        return {"kind": self.kind} | {name: _serialize_field(getattr(self, name)) for name in names}


@dataclass(frozen=True, slots=True)
class Started(Event):
    """The run has started. On a resume, `trials` contains the trials that finished earlier."""

    kind = "start"
    run_id: str
    space: Space
    direction: Directions
    trials: tuple[Trial, ...] = field(default=(), repr=False)
    trial_limit: int | None = None
    time_limit: float | None = None
    require: dict[str, OutcomeConstraint] = field(default_factory=dict, metadata=OPTIONAL)
    noisy: bool = field(default=False, metadata=OPTIONAL)

    @property
    def goal(self) -> Goal:
        """`direction`, `require` and `noisy` as a `Goal`, which `Ranking` accepts."""
        return Goal(self.direction, self.require, self.noisy)


@dataclass(frozen=True, slots=True)
class Proposed(Event):
    """A trial was dispatched to a worker."""

    kind = "propose"
    trial: Trial


@dataclass(frozen=True, slots=True)
class Reported(Event):
    """A running trial called `report` or `log`. A later event of that trial supersedes this one."""

    kind = "report"
    trial: Trial


@dataclass(frozen=True, slots=True)
class Retried(Event):
    """An attempt at a trial failed, and will be repeated. The pending `trial` has its error."""

    kind = "retry"
    trial: Trial


@dataclass(frozen=True, slots=True)
class Evaluated(Event):
    """A trial ended, with any status."""

    kind = "evaluate"
    trial: Trial


@dataclass(frozen=True, slots=True)
class Improved(Event):
    """A trial is strictly better than all earlier trials, or joined the Pareto front."""

    kind = "improve"
    trial: Trial


@dataclass(frozen=True, slots=True)
class Switched(Event):
    """The result of `trial` switched the search to `horizon`."""

    kind = "switch"
    trial: Trial
    horizon: Horizon


@dataclass(frozen=True, slots=True)
class Finished(Event):
    """The run has ended. `error` describes the exception that it raises, if any."""

    kind = "finish"
    reason: Reason
    best: Trial | None
    error: str | None = None
    stop_cause: StopCause | None = None


def copy_event(event: Event, space: Space) -> Event:
    """Return `event` with copies of its trials, except those of `Started`, which may be many."""
    name = "best" if isinstance(event, Finished) else "trial"
    if (trial := getattr(event, name, None)) is None:
        return event
    trial = space.copy_trial(trial)
    if not space.is_flat_and_unlabelled:  # A labelled value is shared with the objective.
        trial = replace(trial, params=_copy_containers(trial.params))
    changes: dict[str, Any] = {name: trial}
    return replace(event, **changes)


def _copy_containers(value: Any, depth: int = 0) -> Any:
    """Copy nested dicts, lists and sets, but neither other objects nor large data."""
    if (
        type(value) not in (dict, list, set)
        or len(value) > MAX_COPIED_SIZE
        or depth > MAX_COPIED_DEPTH
    ):
        return value
    if isinstance(value, dict):
        return {key: _copy_containers(item, depth + 1) for key, item in value.items()}
    return type(value)(_copy_containers(item, depth + 1) for item in value)


def _serialize_field(value: Any) -> Any:
    match value:
        case Trial():
            return value.to_dict()
        case tuple():
            return [_serialize_field(item) for item in value]
        case dict():
            return {name: _serialize_field(item) for name, item in value.items()}
        case OutcomeConstraint():
            return value.to_dict()
        case Space():
            return to_json_value(value.to_dict())
    return to_json_value(value)
