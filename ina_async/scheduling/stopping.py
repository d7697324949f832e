"""The stopping rules that depend on results. Add new stopping rules here."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..core.ranking import Ranking
from ..core.result import Reason
from ..core.trial import Trial
from ..errors import ConfigError, is_number, require_count

#: The relative tolerance for floating-point error: ten costs of 0.1 must exhaust a budget of 1.
BUDGET_TOLERANCE = 1e-9
#: If none of this many scored trials reports a budget's metric, its name is assumed to be wrong.
#: Such a budget would never be exhausted.
MAX_TRIALS_WITHOUT_METRIC = 10


@dataclass(frozen=True)
class Limits:
    """The `Engine` arguments of the same names."""

    trials: int | None = None
    target: float | None = None
    patience: int | None = None
    max_failures: int | None = None
    budget: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        for name in ("trials", "patience", "max_failures"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.target is not None and not is_number(self.target):
            raise ConfigError(f"target={self.target!r}: expected a finite number")
        if not isinstance(self.budget, Mapping | None) or not all(
            isinstance(name, str) and is_number(total) and total > 0
            for name, total in (self.budget or {}).items()
        ):
            raise ConfigError(
                f"budget={self.budget!r}: expected a dict of metric totals above 0, "
                "as in {'cost': 10}"
            )


class BudgetTracker:
    """Sums each metric of `budget` over every attempt of every trial."""

    def __init__(self, budget: Mapping[str, float], max_retries: int) -> None:
        self._budget = budget
        self._max_attempts = max_retries + 1
        self._totals = dict.fromkeys(budget, 0.0)
        #: The usage that `_totals` already includes for each unfinished trial, by trial number.
        self._partial_usage: dict[int, dict[str, float]] = {}
        #: The number of ended attempts that `_totals` includes: in all, and by unfinished trial.
        self._attempt_count = 0
        self._partial_attempt_counts: dict[int, int] = {}
        self._finished_count = 0
        self._unreported_names = set(budget)
        self._scored_count = 0

    def add_usage(self, amounts: Mapping[str, float]) -> None:
        for name in self._totals:
            if is_number(amounts.get(name)):
                self._totals[name] += amounts[name]

    def update_trial(self, trial: Trial, is_final: bool) -> None:
        """Count the current usage of `trial`, replacing what an earlier call counted for it."""
        previous_usage = self._partial_usage.pop(trial.number, {})
        usage = {name: trial.total(name) for name in self._budget}
        self.add_usage({name: usage[name] - previous_usage.get(name, 0.0) for name in usage})
        attempt_count = trial.attempts if is_final else trial.attempts - 1
        self._attempt_count += attempt_count - self._partial_attempt_counts.pop(trial.number, 0)
        self._finished_count += is_final
        if not is_final:
            self._partial_usage[trial.number] = usage
            self._partial_attempt_counts[trial.number] = attempt_count
        self._unreported_names -= {
            name for name in self._unreported_names if usage[name] or trial.values.get(name) == 0
        }
        self._scored_count += is_final and trial.score is not None

    @property
    def has_cost_estimate(self) -> bool:
        return not self._unreported_names

    @property
    def is_exhausted(self) -> bool:
        return any(
            self._totals[name] >= limit * (1 - BUDGET_TOLERANCE)
            for name, limit in self._budget.items()
        )

    def can_afford_trials(self, count: int) -> bool:
        """Return whether `count` unfinished trials fit, with the retries that they may need."""
        # One more trial that needs every attempt is assumed, so that the first estimates are high.
        mean_attempts = (self._attempt_count + self._max_attempts) / (self._finished_count + 1)
        expected_attempts = count * min(mean_attempts, self._max_attempts)
        for name, limit in self._budget.items():
            partial_usage = sum(usage[name] for usage in self._partial_usage.values())
            finished_usage = self._totals[name] - partial_usage
            # Failed attempts could spend the whole budget, and leave nothing for their retries.
            is_ramping_up = self._max_attempts > 1 and not (self._finished_count and finished_usage)
            if is_ramping_up and count > self._attempt_count + 1:
                return False
            attempt_cost = self._totals[name] / self._attempt_count if self._attempt_count else 0
            if finished_usage + expected_attempts * attempt_cost > limit * (1 + BUDGET_TOLERANCE):
                return False
        return True

    def validate_metric_names(self) -> None:
        if self._unreported_names and self._scored_count >= MAX_TRIALS_WITHOUT_METRIC:
            raise ConfigError(
                f"budget names {min(self._unreported_names)!r}, but none of {self._scored_count} "
                "scored trials reported it as a finite number; return it as a metric, or set it "
                "with ina.log"
            )


class StoppingRules:
    """Checks `limits` against results in recording order. Once set, `stop_reason` never changes."""

    def __init__(self, limits: Limits, ranking: Ranking, max_retries: int) -> None:
        self.stop_reason: Reason | None = None
        self.budget_tracker = BudgetTracker(limits.budget or {}, max_retries)
        self._limits = limits
        self._ranking = ranking
        #: The numbers of the consecutive failures that count towards `max_failures`.
        self.failure_streak: list[int] = []
        self._results_since_improvement = 0
        self._is_best_up_to_date = True

    @property
    def consecutive_failures(self) -> list[int]:
        """The numbers of the failed trials that reached `max_failures`, if that ended the run."""
        return self.failure_streak if self.stop_reason is Reason.FAILURES else []

    def record_result(self, trial: Trial, is_improvement: bool) -> None:
        """Update the counters with `trial`, which must already be in the ranking."""
        self.budget_tracker.update_trial(trial, is_final=True)
        if trial.status.is_failure:
            # Not counted against `patience`, or a service outage would look like convergence.
            self.failure_streak.append(trial.number)
            return
        self._results_since_improvement = (
            0 if is_improvement else self._results_since_improvement + 1
        )
        # A noisy run updates its best point only at the end of a replication batch.
        ends_replication_batch = trial.confirmation == trial.number + 1
        self._is_best_up_to_date = not self._ranking.goal.noisy or ends_replication_batch
        if self.stop_reason is not Reason.FAILURES:
            self.failure_streak = []

    def update_stop_reason(self) -> None:
        self.stop_reason = self.stop_reason or self._find_stop_reason()

    def _find_stop_reason(self) -> Reason | None:
        limits = self._limits
        if self.budget_tracker.is_exhausted:
            return Reason.BUDGET
        if limits.max_failures and len(self.failure_streak) >= limits.max_failures:
            return Reason.FAILURES
        if self._ranking.best is None or not self._is_best_up_to_date:
            return None
        if limits.target is not None and self._ranking.has_reached(limits.target):
            return Reason.TARGET
        if limits.patience and self._results_since_improvement >= limits.patience:
            return Reason.PATIENCE
        return None
