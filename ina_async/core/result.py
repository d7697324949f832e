"""The result of a run."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..extras import find_missing_modules
from .estimate import Estimate
from .export import Table
from .goal import Directions, Goal, OutcomeConstraint
from .outcome import normalize_error_message
from .ranking import Ranking
from .space import Space
from .trial import Trial, to_json_value

if TYPE_CHECKING:
    import pandas


class Reason(StrEnum):
    """Why a run ended: the limit with that name, no untried point, or a stop request."""

    TRIALS = "trials"
    SECONDS = "seconds"
    TARGET = "target"
    PATIENCE = "patience"
    BUDGET = "budget"
    #: Every point that satisfies the parameter constraint was evaluated.
    EXHAUSTED = "exhausted"
    #: More points may satisfy the parameter constraint, but the search could not find one.
    NO_ALLOWED_POINT = "no_allowed_point"
    FAILURES = "failures"
    STOPPED = "stopped"


class StopCause(StrEnum):
    """What ended a run whose reason is "stopped"."""

    #: `Run.stop` was called.
    REQUESTED = "requested"
    #: `Run.cancel` was called, the run's task was cancelled, or the user pressed Ctrl-C.
    CANCELLED = "cancelled"
    ERROR = "error"


@dataclass(frozen=True)
class ObserverFailure:
    """An observer that was detached, and the error that caused it."""

    observer: str
    error: str


@dataclass(frozen=True, repr=False)
class Result:
    """The trials of a run, and the best of them.

    Attributes:
        trials: All trials, ordered by number.
        reason: Why the run ended; None if it is still running or was killed.
        space: The space that was searched.
        direction: Whether scores are minimized or maximized; a dict for named objectives.
        run_id: The run's identifier, which is preserved when a stored run is resumed.
        observer_failures: The observers that were detached.
        require: The outcome constraints by objective or metric name.
        noisy: Whether scores are noisy, in which case `best` is selected by replication.
        stop_cause: What stopped the run, if `reason` is "stopped". It is "requested" from the call
            of `Run.stop` on, so also if the process was killed while its last trials finished.
        error: The description of the exception that the run ended with, if any.
    """

    trials: list[Trial]
    reason: Reason | None
    space: Space
    direction: Directions
    run_id: str
    observer_failures: list[ObserverFailure] = field(default_factory=list)
    require: dict[str, OutcomeConstraint] = field(default_factory=dict)
    noisy: bool = False
    stop_cause: StopCause | None = None
    error: str | None = None

    @classmethod
    def from_goal(cls, goal: Goal, **fields: Any) -> "Result":
        """Create a result that takes `direction`, `require` and `noisy` from `goal`."""
        return cls(direction=goal.direction, require=goal.require, noisy=goal.noisy, **fields)

    @cached_property
    def goal(self) -> Goal:
        """`direction`, `require` and `noisy` as a `Goal`."""
        return Goal(self.direction, self.require, self.noisy)

    @cached_property
    def _ranking(self) -> Ranking:
        return Ranking(self.goal, self.trials)

    @property
    def best(self) -> Trial | None:
        """The best feasible trial on the first objective. Ties go to the lowest trial number."""
        return self._ranking.best

    @property
    def front(self) -> list[Trial]:
        """The Pareto front: the feasible, non-dominated trials, starting with `best`."""
        return self._ranking.front

    @property
    def estimate(self) -> Estimate | None:
        """The estimated true score of the best point, once a noisy run has replicated one."""
        return self._ranking.estimate

    def top(self, count: int) -> list[Trial]:
        """Return the best `count` trials, best first."""
        return self._ranking.top(self.trials, count)

    @cached_property
    def failures(self) -> list[Trial]:
        """The trials that raised an exception, timed out or crashed."""
        return [trial for trial in self.trials if trial.status.is_failure]

    def describe_failures(self) -> str:
        """Return the failure count and the most frequent cause, or "" if no trial failed."""
        if not self.failures:
            return ""
        messages = [normalize_error_message(trial.error) for trial in self.failures]
        ((top_message, count),) = Counter(messages).most_common(1)
        cause = self.failures[messages.index(top_message)].cause
        return f"{len(messages)} of {len(self.trials)} trials failed, {count} with {cause}"

    def describe_violations(self) -> str:
        """If no scored trial satisfies `require`, describe the closest one. Otherwise return ""."""
        goal = self.goal
        closest = next(iter(Ranking(goal).find_closest_to_feasible(self.trials, 1)), None)
        if closest is None or goal.is_satisfied_by(closest):
            return ""
        values = {name: closest.values[name] for name in goal.require}
        return (
            f"no trial satisfies require={goal.require}; the closest is trial {closest.number}, "
            f"with {values}"
        )

    def importances(self, objective: str | None = None) -> dict[str, float]:
        """Estimate how much each parameter affects the score over the declared ranges.

        Args:
            objective: The name of the objective. Defaults to the first objective.

        Returns:
            Fractions that sum to 1, by parameter name, in descending order. The dict is empty if
            the evidence is insufficient, as when there are few trials or the score is pure noise.
        """
        from ..importance import compute_importances  # Lazy: a higher layer, and slow to import.

        return compute_importances(self, objective)

    def plot(self) -> Any:
        """Return the HTML report for display in a notebook. Requires the `report` extra."""
        from ..html_report.page import Plot  # Lazy: a higher layer, and slow to import.

        return Plot(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible data, with trials as in `Trial.to_dict`."""
        metadata = {
            "run_id": self.run_id,
            "reason": self.reason,
            "stop_cause": self.stop_cause,
            "error": self.error,
            **self.goal.to_dict(),
            "space": self.space.to_dict(),
            "estimate": self.estimate and asdict(self.estimate),
            "observer_failures": [asdict(failure) for failure in self.observer_failures],
        }
        return {name: to_json_value(value) for name, value in metadata.items()} | {
            "best": self.best and self.best.to_dict(),
            "front": [trial.to_dict() for trial in self.front],
            "trials": [trial.to_dict() for trial in self.trials],
        }

    def to_dataframe(self) -> "pandas.DataFrame":
        """Return one row per trial, with a column per parameter and metric. Requires pandas."""
        import pandas

        table = Table.from_goal(self.space, self.goal)
        rows = [table.build_row(trial) for trial in self.trials]
        return pandas.DataFrame(rows, columns=table.columns)

    def _repr_html_(self) -> str | None:
        """Return the HTML report, or None to make a notebook fall back to `repr`."""
        return None if find_missing_modules("report") else self.plot()._repr_html_()

    def __repr__(self) -> str:
        trial_summary = self.describe_failures() or f"{len(self.trials)} trials"
        parts = [f"best={self.best}", f"reason={self.reason}", trial_summary]
        if violations := self.require and self.describe_violations():
            parts.append(violations)
        if self.goal.is_multi_objective:
            parts.append(f"a front of {len(self.front)}")
        if self.noisy:
            parts.append(f"estimate={self.estimate}")
        return f"Result({', '.join(parts)})"
