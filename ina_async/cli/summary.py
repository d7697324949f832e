"""The summary of a run: its state, its trial counts and its best trials."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import ina_async as ina
from ina_async.core.reports import describe_progress
from ina_async.core.trial import to_json_value
from ina_async.storage.run_log import RunStatus

from .goal_options import format_outcome_constraints
from .terminal import format_table


@dataclass(frozen=True)
class RunSummary:
    """Formats a run as text or as JSON data.

    Attributes:
        top_count: The maximum number of trials to list.
        summed_metrics: The names of the metrics to sum over all attempts.
        spent: The totals that belong to no trial, such as those of re-evaluations.
    """

    result: ina.Result
    state: RunStatus
    top_count: int
    summed_metrics: Sequence[str] = ()
    spent: Mapping[str, float] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as JSON data, omitting the keys of features that the run lacks."""
        result, goal = self.result, self.result.goal
        top_trials = [trial.to_dict() for trial in result.top(self.top_count)]
        data: dict[str, Any] = {
            "run_id": result.run_id,
            "direction": result.direction,
            "reason": result.reason,
            "stop_cause": result.stop_cause,
            "error": result.error,
            "state": self.state,
            "counts": self._count_statuses(),
            "best": next(iter(top_trials), None),
            "trials": top_trials,
        }
        if running_trials := self._find_running_trials():
            data["running"] = [trial.to_dict() for trial in running_trials]
        if goal.is_multi_objective:
            data["front"] = [trial.to_dict() for trial in result.front]
        if goal.require:
            data["require"] = goal.to_dict()["require"]
            data["infeasible"] = [trial.number for trial in self._find_violating_trials()]
        if goal.noisy:
            data["estimate"] = result.estimate and to_json_value(asdict(result.estimate))
        if out_of_space_trials := self._find_out_of_space_trials():
            data["outside_space"] = [trial.number for trial in out_of_space_trials]
        if self.summed_metrics:
            data["sums"] = to_json_value(self._sum_metrics())
        return data

    def format_lines(self) -> Iterator[str]:
        result = self.result
        state = f"finished ({result.reason})" if self.state is RunStatus.FINISHED else self.state
        status_counts = self._count_statuses().most_common()
        counts = "".join(f", {count} {status}" for status, count in status_counts)
        yield f"run {result.run_id}, {result.goal}, {state}: {len(result.trials)} trials{counts}"
        yield from self._format_details()
        yield from self._format_top_trials()

    def _format_details(self) -> Iterator[str]:
        result = self.result
        if result.stop_cause:
            yield f"stop cause: {result.stop_cause}"
        if result.error and self.state is RunStatus.FINISHED:
            yield f"the run ended with {result.error.splitlines()[0]}"
        for trial in self._find_running_trials()[: self.top_count]:
            seconds = max(time.time() - (trial.started_at or 0), 0)
            yield f"trial {trial.number} has run for {seconds:.0f} s: {describe_progress(trial)}"
        if result.require:
            scored_count = sum(trial.score is not None for trial in result.trials)
            satisfying_count = scored_count - len(self._find_violating_trials())
            constraints = format_outcome_constraints(result.goal)
            yield f"{satisfying_count} of {scored_count} scored trials satisfy {constraints}"
        if out_of_space_trials := self._find_out_of_space_trials():
            yield f"trials outside the space: {self._format_trial_numbers(out_of_space_trials)}"
        if self.state is RunStatus.ASK_AND_TELL and (
            pending_trials := [trial for trial in result.trials if not trial.status.is_finished]
        ):
            yield f"pending trials: {self._format_trial_numbers(pending_trials)}"
        for name, total in self._sum_metrics().items():
            yield f"sum of {name}: {total:.6g}"
        if (estimate := result.estimate) and result.best:
            yield (
                f"estimate for the point of trial {result.best.number}: {estimate.mean:.6g}, "
                f"standard error {estimate.error:.2g}, from {estimate.count} replicates"
            )
        elif result.noisy:
            yield "no estimate from replicates yet, so the best score may be due to noise"

    def _format_top_trials(self) -> Iterator[str]:
        """Yield the best trials, or else the least infeasible ones, or else the first failure."""
        result = self.result
        if result.best and result.goal.is_multi_objective:
            front = result.front
            suffix = f", showing the first {self.top_count}" if len(front) > self.top_count else ""
            yield f"the Pareto front has {len(front)} trial{'s' * (len(front) != 1)}{suffix}:"
            yield from self._format_trial_table(front[: self.top_count])
        elif result.best:
            yield from self._format_trial_table(result.top(self.top_count))
        elif violating_trials := self._find_violating_trials():
            yield "no trial is feasible; the smallest violations are:"
            violating_trials.sort(key=self._compute_total_violation)
            yield from self._format_trial_table(violating_trials[: self.top_count])
        elif failure := next((trial for trial in result.trials if trial.error), None):
            yield f"trial {failure.number} {failure.status}: {failure.cause}"

    def _format_trial_table(self, trials: Sequence[ina.Trial]) -> list[str]:
        space, goal = self.result.space, self.result.goal
        value_names = list(goal.objectives | goal.require)
        rows = [
            [
                trial.number,
                *(trial.values.get(name, "") for name in value_names),
                *(trial.plain_params.get(name, "") for name in space),
            ]
            for trial in trials
        ]
        return format_table(["trial", *value_names, *space], rows)

    def _count_statuses(self) -> Counter[str]:
        return Counter(trial.status.value for trial in self.result.trials)

    def _sum_metrics(self) -> dict[str, float]:
        trials = self.result.trials
        return {
            name: sum((trial.total(name) for trial in trials), self.spent.get(name, 0))
            for name in self.summed_metrics
        }

    def _find_running_trials(self) -> list[ina.Trial]:
        if self.state is not RunStatus.RUNNING:
            return []
        return [t for t in self.result.trials if t.status is ina.Status.PENDING and t.started_at]

    def _find_violating_trials(self) -> list[ina.Trial]:
        """Return the trials that violate an outcome constraint."""
        goal = self.result.goal
        return [trial for trial in self.result.trials if not goal.is_satisfied_by(trial)]

    def _find_out_of_space_trials(self) -> list[ina.Trial]:
        return [trial for trial in self.result.trials if is_out_of_space(trial, self.result.space)]

    def _compute_total_violation(self, trial: ina.Trial) -> float:
        """Sum the violations, each divided by its constraint's limit because their units differ."""
        goal = self.result.goal
        total = sum(
            max(violation, 0) / (abs(constraint.limit) or 1)
            for violation, constraint in zip(
                goal.compute_violations(trial), goal.require.values(), strict=True
            )
        )
        return math.inf if math.isnan(total) else total

    def _format_trial_numbers(self, trials: Sequence[ina.Trial]) -> str:
        omitted_count = len(trials) - self.top_count
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        return ", ".join(str(trial.number) for trial in trials[: self.top_count]) + suffix


def is_out_of_space(trial: ina.Trial, space: ina.Space) -> bool:
    """Return whether `space` was changed so that it no longer contains the trial's params."""
    return not trial.feasible and space.try_encode(trial.plain_params) is None
