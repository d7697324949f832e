"""Converts trials into the history that a strategy learns from."""

import copy
import math
from contextlib import AbstractContextManager

from numpy.random import Generator

from ..core.failure_streak import FailureStreaks
from ..core.parameters import Array
from ..core.source import Source
from ..core.trial import Horizon, Status, Trial
from ..strategies.history import History
from .forecast import Forecaster, to_losses
from .problem import Problem


class StrategyState:
    """A strategy and its history. Both are rebuilt when the meaning of earlier results changes."""

    def __init__(self, problem: Problem, seed: int, earlier_runs: Source | None) -> None:
        self._problem = problem
        self._goal = problem.goal
        self._prior = problem.create_prior(earlier_runs)
        self._results: list[tuple[Trial, Array]] = []
        self._failure_streaks = FailureStreaks()
        #: The trials that failed only because of an outage, in the order in which that was found.
        self.outage_trials: list[Trial] = []
        #: Whether steps are the cost of a trial. Pruning shows that the user wants to save them.
        self._weighs_steps = False
        self._reset_state(seed)

    def add_result(self, trial: Trial, point: Array) -> None:
        # The failures of an outage would make the strategy avoid points that work.
        if outage_numbers := self._failure_streaks.record_trial(trial):
            self.outage_trials += [t for t, _ in self._results if t.number in outage_numbers]
            self._results = [item for item in self._results if item[0].number not in outage_numbers]
            self._rebuild_state()
        is_pruned = trial.status is Status.PRUNED
        if is_pruned and self._forecaster.has_uneven_lengths and not self._weighs_steps:
            self._weighs_steps = True
            self._rebuild_state()
        self._results.append((trial, point))
        self._add_observation(trial, point)

    @property
    def supports_replicates(self) -> bool:
        """Whether a local step may take an evaluated point that the strategy proposes."""
        return self._goal.noisy and self.strategy.proposes_replicates

    def select_center(self, rng: Generator) -> AbstractContextManager[None]:
        """Return a context in which `history.best_point` is the center for one proposal."""
        return self.history.select_center(rng)

    def _reset_state(self, seed: int) -> None:
        self._forecaster = Forecaster()
        self.strategy = copy.deepcopy(self._problem.strategy)
        self.history = History(self._problem.space, seed, self._goal, self._prior)

    def _rebuild_state(self) -> None:
        pending = self.history.pending
        self._reset_state(self.history.seed)
        self.history.pending = pending
        for trial, point in self._results:
            self._add_observation(trial, point)

    def _add_observation(self, trial: Trial, point: Array) -> None:
        if trial.feasible:
            self._forecaster = self._forecaster.extend_with(trial, self._goal.primary_direction)
        losses, violations = self._compute_losses(trial), self._goal.compute_violations(trial)
        cost = self._compute_cost(trial)
        improved = self.history.add_result(point, losses, violations, trial.seconds, cost)
        # A replicate is not a step, so it must not adapt the step size.
        horizon = Horizon.INITIAL if trial.confirmation else trial.horizon
        self.strategy.learn(self.history, horizon, improved)

    def _compute_cost(self, trial: Trial) -> float | None:
        if self._problem.weighs_cost:
            return self._problem.compute_trial_cost(trial)
        return max(trial.reports) + 1 if self._weighs_steps and trial.reports else None

    def _compute_losses(self, trial: Trial) -> list[float]:
        """Return a loss for each objective, or NaNs for a failure."""
        if trial.score is not None:
            return self._goal.compute_losses(trial)
        # A pruned trial with an error has diverged, which counts as a failure.
        is_estimable = trial.status is Status.PRUNED and trial.reports and not trial.error
        estimate = self._estimate_final_loss(trial) if is_estimable else math.nan
        return [estimate if math.isfinite(estimate) else math.nan] * len(self._goal.objectives)

    def _estimate_final_loss(self, pruned_trial: Trial) -> float:
        """Return the loss that `pruned_trial` would have reached, but at least the best loss."""
        losses = to_losses(pruned_trial.reports, self._goal.primary_direction)
        forecast = self._forecaster.predict_final_loss(losses)
        return max(forecast.loss if forecast else losses[max(losses)], self.history.best_loss)
