"""A trial: one point of the space and the result of evaluating it.

The store's columns, the CSV columns and the keys of `to_dict` are all derived from the fields of
`Trial`, so adding or renaming a field changes all three.
"""

import math
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, get_origin

from ..errors import ConfigError, InaError, is_number
from .outcome import Outcome
from .outcome import Status as Status


class Direction(StrEnum):
    """Whether a lower or a higher score is better."""

    MINIMIZE = "minimize"
    MAXIMIZE = "maximize"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise ConfigError(f"direction={value!r}: expected 'minimize' or 'maximize'")

    def to_loss(self, score: float) -> float:
        """Return `score` as a value to minimize: negated if the direction is maximize."""
        return score if self is Direction.MINIMIZE else -score


class Horizon(StrEnum):
    """Where a point was sampled: the initial design, near the best point, or the entire space."""

    INITIAL = "initial"
    LOCAL = "local"
    GLOBAL = "global"


#: Metadata for a field of an optional feature. Exports omit the field if it has its default value.
OPTIONAL = {"is_optional": True}


@dataclass(frozen=True, slots=True, repr=False)
class Trial:
    """One point of the space and the result of evaluating it.

    Attributes:
        number: The trial's index in the run, starting at 0.
        params: The argument of the objective.
        horizon: Where the point was sampled.
        status: Whether the trial is pending, or how it ended.
        score: The value of the first objective; None unless `status` is "ok".
        metrics: The other values that the objective returned.
        started_at: The start time, in seconds since the Unix epoch.
        seconds: The duration of the evaluation.
        error: The cause of a failure on the first line, then the traceback if there is one.
        reports: The retained intermediate scores from `report`, by step.
        stored_params: `params` with dotted names and choice labels; None if that equals `params`.
        directory: The path of `folder`, which may not exist.
        attempts: How many times the trial was started; above 1 after a retry.
        spent: The sum of each numeric metric over the earlier attempts.
        scores: All objective values by name; `{"score": score}` for one unnamed objective.
        feasible: False if the trial violates a constraint or is outside the current space. An
            infeasible trial is never the best.
        confirmation: For a replicate in a noisy run, the trial count at which its batch ends.
        run_id: The identifier of the trial's run; None if it is not part of one.
        seed: The seed that the trial ran with; None if no `Engine` ran it.
    """

    number: int
    params: dict[str, Any]
    horizon: Horizon
    status: Status = Status.PENDING
    score: float | None = None
    metrics: dict[str, Any] = field(default_factory=dict)
    started_at: float | None = None
    seconds: float | None = None
    error: str | None = None
    reports: dict[int, float] = field(default_factory=dict, repr=False)
    stored_params: dict[str, Any] | None = field(default=None, repr=False)
    directory: str | None = field(default=None, repr=False, compare=False)
    attempts: int = field(default=1, repr=False, metadata=OPTIONAL)
    spent: dict[str, float] = field(default_factory=dict, repr=False, metadata=OPTIONAL)
    scores: dict[str, float] = field(default_factory=dict, repr=False, metadata=OPTIONAL)
    feasible: bool = field(default=True, repr=False, metadata=OPTIONAL)
    confirmation: int | None = field(default=None, repr=False, metadata=OPTIONAL)
    run_id: str | None = field(default=None, repr=False, compare=False)
    seed: int | None = field(default=None, repr=False, metadata=OPTIONAL)

    def __post_init__(self) -> None:
        if not self._has_named_scores:
            object.__setattr__(self, "scores", {} if self.score is None else {"score": self.score})

    def __repr__(self) -> str:
        """Show stored params, since a labelled object may contain a secret."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.repr}
        values["params"] = self.plain_params
        return f"Trial({', '.join(f'{name}={value!r}' for name, value in values.items())})"

    @property
    def _has_named_scores(self) -> bool:
        return len(self.scores) > ("score" in self.scores)

    @property
    def values(self) -> dict[str, Any]:
        """The objective values and the metrics, by name."""
        return self.metrics | self.scores

    @property
    def plain_params(self) -> dict[str, Any]:
        """The stored params: dotted names and choice labels, as in stores and logs."""
        return dict(self.params if self.stored_params is None else self.stored_params)

    @property
    def folder(self) -> Path:
        """The trial's own directory, for checkpoints and models.

        It is created on first access while the trial is pending. After the trial has ended, it
        exists only if it was used and `keep` has retained it.
        """
        if self.directory is None:
            raise InaError(f"trial {self.number} has no folder: it is not part of a run")
        if self.status is Status.PENDING:
            Path(self.directory).mkdir(parents=True, exist_ok=True)
        return Path(self.directory)

    def total(self, name: str) -> float:
        """Return the sum of the objective or metric `name` over all attempts."""
        value = self.values.get(name)
        return self.spent.get(name, 0.0) + (value if value and is_number(value) else 0.0)

    def reset_to_pending(self, attempts: int) -> "Trial":
        """Return a pending copy of this trial, with its numeric metrics added to `spent`."""
        names = [*self.spent, *(name for name, value in self.metrics.items() if is_number(value))]
        preserved = {name: getattr(self, name) for name in PRESERVED_FIELDS}
        spent = {name: self.total(name) for name in names}
        return Trial(**preserved, attempts=attempts, spent=spent)

    @property
    def cause(self) -> str | None:
        """The first line of `error`."""
        return self.error and self.error.partition("\n")[0]

    def apply_outcome(self, outcome: Outcome) -> "Trial":
        """Return a copy of this trial with the results of an evaluation."""
        return replace(
            self,
            status=outcome.status,
            score=outcome.score,
            scores=outcome.scores,
            metrics=outcome.metrics,
            spent=add_totals(self.spent, outcome.spent),
            reports=outcome.reports or self.reports,  # A crash or a timeout returns none.
            error=outcome.error,
            started_at=outcome.started_at,
            seconds=outcome.seconds,
        )

    def to_record(self) -> dict[str, Any]:
        """Return the recorded fields, with stored params and without unused optional fields."""
        record = {name: getattr(self, name) for name in RECORDED_FIELDS}
        record["scores"] = self.scores if self._has_named_scores else {}
        for name, default in OPTIONAL_DEFAULTS.items():
            if record[name] == default:
                del record[name]
        return record | {"params": self.plain_params}

    def to_dict(self) -> dict[str, Any]:
        """Return the trial as JSON-compatible data."""
        return {name: to_json_value(value) for name, value in self.to_record().items()}


#: Not recorded: a record's `params` are the stored params, and the run determines the others.
DERIVED_FIELDS = ("stored_params", "directory", "run_id")
#: The fields that are preserved when a trial is retried. The next attempt may continue `reports`.
PRESERVED_FIELDS = (
    *("number", "params", "horizon", "confirmation", "reports", "seed"),
    *DERIVED_FIELDS,
)
RECORDED_FIELDS: dict[str, Field[Any]] = {
    f.name: f for f in fields(Trial) if f.name not in DERIVED_FIELDS
}
NESTED_FIELDS = {name for name, f in RECORDED_FIELDS.items() if get_origin(f.type) is dict}
OPTIONAL_DEFAULTS = {
    name: f.default if f.default_factory is MISSING else f.default_factory()
    for name, f in RECORDED_FIELDS.items()
    if f.metadata == OPTIONAL
}


def to_json_value(value: Any) -> Any:
    """Convert `value` to strict JSON types: NaN becomes None, and an infinity becomes a string."""
    match value:
        case dict():
            return {str(key): to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [to_json_value(item) for item in value]
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        case StrEnum():
            return value.value
    return value


def add_totals(totals: dict[str, float], metrics: dict[str, Any]) -> dict[str, float]:
    """Return `totals` plus the numeric values of `metrics`."""
    return totals | {
        name: totals.get(name, 0.0) + value for name, value in metrics.items() if is_number(value)
    }
