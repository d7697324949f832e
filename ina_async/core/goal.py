"""The goal of a search: its objectives, its outcome constraints, and whether scores are noisy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from ..errors import ConfigError, is_number
from .outcome import Outcome, Status
from .trial import Direction, Trial

#: With more objectives nearly every trial is non-dominated, so dominance cannot guide the search.
MAX_OBJECTIVE_COUNT = 4
#: The values of a dict are plain strings, since that is the type that a dict variable gets.
DirectionArgument = Literal["minimize", "maximize"] | Direction | Mapping[str, str]


@dataclass(frozen=True)
class OutcomeConstraint:
    """An inclusive limit on an objective or a metric, for `require=`."""

    limit: float
    direction: ClassVar[Direction]

    def __post_init__(self) -> None:
        if not is_number(self.limit):
            raise ConfigError(f"{self}: expected a finite number as the limit")
        object.__setattr__(self, "limit", float(self.limit))

    def compute_violation(self, value: float) -> float:
        """Return how far `value` is beyond the limit: <= 0 if it satisfies the constraint."""
        return self.direction.to_loss(value - self.limit)

    def to_dict(self) -> dict[str, float]:
        """Return the constraint in the form `{"AtMost": 512.0}`."""
        return {type(self).__name__: self.limit}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.limit!r})"


class AtMost(OutcomeConstraint):
    """Requires `value <= limit`, as in `require={"memory": AtMost(512)}`."""

    direction = Direction.MINIMIZE


class AtLeast(OutcomeConstraint):
    """Requires `value >= limit`, as in `require={"recall": AtLeast(0.9)}`."""

    direction = Direction.MAXIMIZE


CONSTRAINT_TYPES = {cls.__name__: cls for cls in (AtMost, AtLeast)}
Directions = Direction | dict[str, Direction]


class Goal:
    """The validated keywords `direction`, `require` and `noisy`.

    Attributes:
        direction: One direction or a dict of directions by objective name, as it was passed.
        objectives: The direction of each objective by name. An unnamed objective is "score".
        primary_direction: The direction of the first objective, whose value is `Trial.score`.
        require: The outcome constraints by objective or metric name.
        noisy: Whether repeated evaluations of a point can return different scores.
    """

    def __init__(
        self,
        direction: str | Mapping[str, str] = "minimize",
        require: Mapping[str, OutcomeConstraint] | None = None,
        noisy: bool = False,
    ) -> None:
        if isinstance(direction, list | tuple):
            raise ConfigError(
                f"direction={direction!r}: expected a dict of directions by objective name, "
                "such as {'error': 'minimize'}"
            )
        directions = direction if isinstance(direction, Mapping) else {"score": direction}
        has_string_keys = all(isinstance(name, str) for name in directions)
        if not 0 < len(directions) <= MAX_OBJECTIVE_COUNT or not has_string_keys:
            raise ConfigError(
                f"direction={direction!r}: expected 1 to {MAX_OBJECTIVE_COUNT} objectives "
                "with string names"
            )
        self.objectives = {name: Direction(value) for name, value in directions.items()}
        self.primary_direction = next(iter(self.objectives.values()))
        self.direction: Directions = (
            self.objectives if isinstance(direction, Mapping) else self.primary_direction
        )
        if not isinstance(require, Mapping | None) or not all(
            isinstance(name, str) and isinstance(constraint, OutcomeConstraint)
            for name, constraint in (require or {}).items()
        ):
            raise ConfigError(
                f"require={require!r}: expected a dict such as {{'size': AtMost(512)}}"
            )
        self.require = dict(require or {})
        if noisy not in (True, False):
            raise ConfigError(f"noisy={noisy!r}: expected True or False")
        self.noisy = bool(noisy)
        self.require_single_objective(noisy=noisy or None)

    @property
    def is_multi_objective(self) -> bool:
        """Whether there is more than one objective."""
        return len(self.objectives) > 1

    def require_single_objective(self, **keywords: Any) -> None:
        """Raise `ConfigError` if the goal is multi-objective and any of `keywords` is not None."""
        for name, value in keywords.items():
            if value is not None and self.is_multi_objective:
                raise ConfigError(
                    f"{name}={value!r} requires a single objective, but direction has "
                    f"{list(self.objectives)}; keep one, and constrain the others with require="
                )

    def extract_objectives(self, outcome: Outcome) -> Outcome:
        """Return `outcome` with the named objectives moved from `metrics` to `scores`.

        The returned outcome is failed if an objective or a constrained value is missing or invalid.
        """
        needs_named_values = self.direction is not self.primary_direction or self.require
        if not needs_named_values or not (outcome.status is Status.OK or outcome.lacks_score):
            return outcome
        values = outcome.metrics | ({} if outcome.score is None else {"score": outcome.score})
        if error := self.describe_invalid_value(values):
            return replace(outcome, status=Status.FAILED, score=None, metrics=values, error=error)
        scores = {name: float(values.pop(name)) for name in self.objectives}
        score = next(iter(scores.values()))
        return replace(
            outcome, status=Status.OK, score=score, scores=scores, metrics=values, error=None
        )

    def describe_invalid_value(self, values: Mapping[str, Any]) -> str | None:
        """Return an error message if a required value is missing or is not a finite number."""
        for name in (*self.objectives, *self.require):
            if name not in values:
                return f"the objective returned no {name!r}, only {list(values)}"
            if not is_number(values[name]):
                return f"the value {values[name]!r} of {name!r} is not a finite number"
        return None

    def compute_losses(self, trial: Trial) -> list[float]:
        """Return the objective values of a scored trial, with maximized ones negated."""
        if not self.is_multi_objective and trial.score is not None:
            return [self.primary_direction.to_loss(trial.score)]
        return [
            direction.to_loss(trial.scores[name]) for name, direction in self.objectives.items()
        ]

    def compute_violations(self, trial: Trial) -> list[float]:
        """Return `trial`'s violation of each outcome constraint, or NaN for a missing value."""
        values = trial.values
        return [
            constraint.compute_violation(values[name]) if is_number(values.get(name)) else math.nan
            for name, constraint in self.require.items()
        ]

    def is_satisfied_by(self, trial: Trial) -> bool:
        """Return False if a scored trial violates an outcome constraint or lacks its value."""
        if trial.score is None or not self.require:
            return True
        return all(violation <= 0 for violation in self.compute_violations(trial))

    def to_dict(self) -> dict[str, Any]:
        """Return `direction`, `require` and `noisy` as JSON-compatible data."""
        require = {name: constraint.to_dict() for name, constraint in self.require.items()}
        return {"direction": self.direction, "require": require, "noisy": self.noisy}

    @classmethod
    def from_dict(cls, direction: Any, require: Mapping[str, Any], noisy: bool) -> "Goal":
        """Create a goal from the items that `to_dict` returns."""
        constraints = {
            name: CONSTRAINT_TYPES[type_name](limit)
            for name, constraint in require.items()
            for type_name, limit in constraint.items()
        }
        return cls(direction, constraints, noisy)

    def __str__(self) -> str:
        if self.direction is self.primary_direction:
            return self.primary_direction.value
        return ", ".join(f"{direction} {name}" for name, direction in self.objectives.items())
