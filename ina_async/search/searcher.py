"""The search algorithm as a state machine. It uses no clock and no I/O.

Its state depends only on the sequence of `register_trial` and `record_result` calls. The run log
stores that sequence, so `replay_steps` restores the state exactly.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..core.events import Evaluated, Event, Improved, Switched
from ..core.goal import Goal
from ..core.outcome import Outcome
from ..core.parameters import NO_VALUE, Array
from ..core.ranking import Ranking
from ..core.source import Source
from ..core.space import Params, Space
from ..core.trial import Horizon, Trial
from ..errors import SpaceError
from .candidate_filter import CandidateFilter
from .horizon import HorizonQueue, find_switch
from .problem import Problem
from .replication import ReplicationSchedule, recommend_points, select_evaluated_point
from .strategy_state import StrategyState

#: Identifiers of the independent random streams that are derived from the search's seed.
PROPOSAL_STREAM = 0
TRIAL_SEED_STREAM = 2


class ReplayStep(NamedTuple):
    """The proposal or the result of a trial."""

    number: int
    is_result: bool


@dataclass(frozen=True)
class _Selection:
    """The point that is selected for the next trial."""

    horizon: Horizon
    stored_params: Params
    #: For a replicate, the trial count at which its batch ends (`Trial.confirmation`).
    batch_end: int | None = None


def create_result_events(trial: Trial, is_improvement: bool) -> list[Event]:
    """Return the events of a result, without ids or sequence numbers."""
    events: list[Event] = [Evaluated(trial)]
    if is_improvement:
        events.append(Improved(trial))
    if new_horizon := find_switch(trial.horizon, is_improvement):
        events.append(Switched(trial, new_horizon))
    return events


class Searcher:
    """Proposes trials and records results. `trial_limit` is the run's total, if it is known."""

    def __init__(
        self,
        problem: Problem,
        seed: int,
        trial_limit: int | None = None,
        earlier_runs: Source | None = None,
    ) -> None:
        self._default_params = problem.warm_start.default_params
        self.space: Space = problem.space
        self.goal: Goal = problem.goal
        self.seed = seed
        self.ranking = Ranking(self.goal)
        #: The number of registered trials, which is also the number of the next trial.
        self.trial_count = 0
        #: The registered trials whose result is not yet recorded, by number.
        self.pending: dict[int, Trial] = {}
        self.start_points = problem.warm_start.create_start_points(seed)
        self._remaining_start_points = deque(self.start_points)
        self._repeatable_start_points: set[bytes] = set()
        self._displaced_points: deque[_Selection] = deque()
        self._strategy_state = StrategyState(problem, seed, earlier_runs)
        self._filter = CandidateFilter(self.space, problem.constraint)
        self._horizons = HorizonQueue()
        self._replication = ReplicationSchedule(trial_limit)

    @property
    def is_exhausted(self) -> bool:
        """After `propose_trial` returned None: whether that proves that no point is left."""
        return self._filter.is_exhaustive

    @property
    def needs_all_results(self) -> bool:
        """Whether the next trial selects the point of a noisy run's final replication batch."""
        return self.goal.noisy and self._replication.starts_final_batch(self.trial_count)

    def compute_trial_seed(self, number: int) -> int:
        """Return a 32-bit seed that depends only on the search's seed and the trial's `number`."""
        seed_sequence = np.random.SeedSequence([self.seed, TRIAL_SEED_STREAM, number])
        return int(seed_sequence.generate_state(1)[0])

    def propose_trial(self) -> Trial | None:
        """Return the next trial, not yet registered, or None if no point is found."""
        if selection := self._select_point():
            return Trial(
                self.trial_count,
                selection.stored_params,
                selection.horizon,
                confirmation=selection.batch_end,
            )
        if not self.trial_count:
            raise SpaceError(
                "the constraint rejected every sampled point; relax it, narrow the space, or pass "
                "a point that satisfies it in start_from"
            )
        return None

    def register_trial(self, trial: Trial) -> Trial:
        """Register `trial` as the next pending trial, and return it with resolved params."""
        self._horizons.consume_horizon()
        self.trial_count += 1
        return self._add_pending_trial(trial)

    def replay_steps(
        self, steps: Iterable[ReplayStep], trials: Sequence[Trial]
    ) -> Iterator[tuple[Trial, list[Event]]]:
        """Apply `steps`, given the latest state of `trials`.

        Yields each result with its events, and each unfinished trial as it is registered.
        """
        for number, is_result in steps:
            is_finished = trials[number].status.is_finished
            if not is_result:
                trial = self.register_trial(trials[number])
                if not is_finished:
                    yield trial, []
            elif is_finished:  # A resume may have withdrawn the result.
                trial = self.resolve_trial(trials[number])
                yield trial, self.record_result(trial)

    def resolve_trial(self, trial: Trial) -> Trial:
        """Return `trial` with resolved params, copying it only if necessary."""
        is_resolved = self.space.is_flat_and_unlabelled or trial.stored_params is not None
        return trial if is_resolved else self.space.resolve_trial_params(trial)

    def propose_replacement(self, trial: Trial) -> Trial | None:
        """Return the unfinished, infeasible `trial` at a new point, or None if none is found."""
        selection = self._select_start_point() or self._select_strategy_point(self._create_rng())
        if selection is None:
            return None
        replacement = Trial(
            trial.number, selection.stored_params, trial.horizon, run_id=trial.run_id
        )
        spent = trial.reset_to_pending(attempts=1).spent
        return self._add_pending_trial(replace(replacement, spent=spent, directory=trial.directory))

    def substitute_trial(self, trial: Trial) -> Trial:
        """Register `trial` instead of the unstarted one of its number, which is proposed again."""
        displaced = self.pending[trial.number]
        if not displaced.confirmation and displaced.plain_params != trial.plain_params:
            self._displaced_points.append(_Selection(displaced.horizon, displaced.plain_params))
        return self._add_pending_trial(trial)

    def allow_reevaluation(self, start_points: Iterable[Params]) -> None:
        """Let `start_points` be proposed once more, although they have been evaluated."""
        self._repeatable_start_points = {
            self.space.encode(stored_params).tobytes() for stored_params in start_points
        }

    def apply_outcome(self, trial: Trial, outcome: Outcome) -> Trial:
        """Return a copy of `trial` with `outcome`, and with `feasible` set. Records nothing."""
        trial = trial.apply_outcome(self.goal.extract_objectives(outcome))
        trial = self.space.create_redactor(trial.plain_params).redact_evaluation(trial)
        return trial if self.goal.is_satisfied_by(trial) else replace(trial, feasible=False)

    def record_result(self, trial: Trial) -> list[Event]:
        """Record the result of a pending trial, and return events without sequence numbers."""
        del self.pending[trial.number]
        point = self._strategy_state.history.pending.pop(trial.number, None)
        if point is not None:
            self._strategy_state.add_result(trial, point)
        self._replication.record_result(trial)
        is_improvement = self.ranking.add(trial)
        self._horizons.record_result(trial.horizon, is_improvement)
        return create_result_events(trial, is_improvement)

    def _add_pending_trial(self, trial: Trial) -> Trial:
        stored_params = trial.plain_params
        # A narrowed space excludes many steps, which would pile up on its bounds.
        is_added = trial.horizon is Horizon.INITIAL and trial.status.is_finished
        if (point := self.space.try_encode(stored_params)) is not None:
            self._filter.mark_seen(point)
            # The strategy learns from a trial that violates an outcome constraint. It never sees
            # a point that `constraint` excludes, which could otherwise become its incumbent.
            if trial.feasible or (
                not self.goal.is_satisfied_by(trial)
                and self._filter.satisfies_constraint(stored_params)
            ):
                self._strategy_state.history.pending[trial.number] = point
                self._replication.register_trial(trial)
        elif is_added and (point := self._find_nearest_point(stored_params)) is not None:
            self._strategy_state.history.pending[trial.number] = point
        self.pending[trial.number] = trial = self.resolve_trial(trial)
        return trial

    def _find_nearest_point(self, stored_params: Params) -> Array | None:
        """Return the allowed point that stands in for params outside the space, if there is one."""
        nearest_params = self.space.find_nearest_params(stored_params)
        is_comparable = all(
            name in stored_params
            and self.space[name].find_nearest_value(stored_params[name]) is not NO_VALUE
            for name in nearest_params.keys() & self.space.axes.keys()
        )
        is_allowed = is_comparable and self._filter.satisfies_constraint(nearest_params)
        return self.space.encode(nearest_params) if is_allowed else None

    def _select_point(self) -> _Selection | None:
        if self._displaced_points:
            return self._displaced_points.popleft()
        rng = self._create_rng()
        return (
            self._select_start_point()
            or self._select_replicate(rng)
            or self._select_opening_point()
            or self._select_strategy_point(rng)
            or self._select_outage_point()
            or self._select_evaluated_point(rng)
        )

    def _create_rng(self) -> Generator:
        """Seed a generator for each trial, so that resuming a run does not change its draws."""
        return np.random.default_rng([self.seed, PROPOSAL_STREAM, self.trial_count])

    def _select_start_point(self) -> _Selection | None:
        if self._default_params and not self.trial_count:
            return _Selection(Horizon.INITIAL, self._complete_defaults(self._default_params))
        while self._remaining_start_points:
            # It stays queued until it has been registered, in case this proposal is not stored.
            stored_params = self._remaining_start_points[0]
            point = self.space.encode(stored_params)
            if self._filter.is_unseen(point) or point.tobytes() in self._repeatable_start_points:
                self._repeatable_start_points.discard(point.tobytes())
                return _Selection(Horizon.INITIAL, stored_params)
            self._remaining_start_points.popleft()
        return None

    @cached_property
    def _opening(self) -> list[Params]:
        """The points that the prior recommends, best first."""
        if (prior := self._strategy_state.history.prior) is None:
            return []
        from .transfer.opening import select_opening

        return select_opening(prior, self.space, self._filter.satisfies_constraint)

    def _complete_defaults(self, fallback_params: Params) -> Params:
        """Return the defaults, with the prior's best values for the other parameters."""
        candidates = (
            self.space.find_nearest_params(p | self.space.defaults) for p in self._opening
        )
        return next(filter(self._filter.satisfies_constraint, candidates), fallback_params)

    def _select_opening_point(self) -> _Selection | None:
        history = self._strategy_state.history
        if history.prior and len(history) < history.prior.opening_size:
            for stored_params in self._opening:
                if self._filter.is_unseen(self.space.encode(stored_params)):
                    return _Selection(Horizon.INITIAL, stored_params)
        return None

    def _select_replicate(self, rng: Generator) -> _Selection | None:
        """Select the replicated point, if the next trial belongs to a replication batch."""
        if not self.goal.noisy:
            return None
        if not (batch_end := self._replication.get_batch_to_join(self.trial_count)):
            return None
        stored_params = self._replication.get_replicated_params(batch_end)
        if not stored_params:
            candidates = recommend_points(self._strategy_state.history, rng)
            stored_params = self._filter.find_first_allowed(candidates, allow_repeats=True)
        if stored_params is None:
            return None
        return _Selection(Horizon.LOCAL, stored_params, batch_end)

    def _select_strategy_point(self, rng: Generator) -> _Selection | None:
        """Select a point from the strategy, in the initial design or in the upcoming horizon."""
        history, strategy = self._strategy_state.history, self._strategy_state.strategy
        with self._strategy_state.select_center(rng):
            horizon = self._horizons.next_horizon
            opening_size = 0 if history.prior else strategy.opening_size(self.space)
            if len(history) + len(history.pending) < opening_size:
                horizon, generate_candidates = Horizon.INITIAL, strategy.opening_points
            elif horizon is Horizon.GLOBAL or history.best is None:
                generate_candidates = strategy.global_points
            else:
                generate_candidates = strategy.local_points
            proposed, rejected = itertools.tee(
                generate_candidates(history, rng) if self.space.dimensions else ()
            )
            candidates = itertools.chain(
                proposed, self._filter.generate_fallback_candidates(rejected, history, rng)
            )
            allow_repeats = horizon is Horizon.LOCAL and self._strategy_state.supports_replicates
            stored_params = self._filter.find_first_allowed(candidates, allow_repeats)
        return None if stored_params is None else _Selection(horizon, stored_params)

    def _select_outage_point(self) -> _Selection | None:
        """Once every point has been tried, select one whose only trial failed in an outage."""
        for trial in self._strategy_state.outage_trials:
            point = self.space.try_encode(trial.plain_params)
            if point is not None and not self._filter.is_repeated(point):
                return _Selection(self._horizons.next_horizon, trial.plain_params)
        return None

    def _select_evaluated_point(self, rng: Generator) -> _Selection | None:
        """Select a good point again, once a noisy search has evaluated every point."""
        if not self.goal.noisy:
            return None
        if (point := select_evaluated_point(self._strategy_state.history, rng)) is None:
            return None
        return _Selection(self._horizons.next_horizon, self.space.decode(point))
