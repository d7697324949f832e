"""`Search`: the ask-and-tell interface, for callers that evaluate trials themselves."""

import copy
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..artifacts import metric_log
from ..core.credentials import format_value
from ..core.estimate import Estimate
from ..core.events import Event
from ..core.goal import DirectionArgument
from ..core.outcome import Outcome
from ..core.parameters import Parameter, convert_to_storable
from ..core.result import Result
from ..core.space import Params
from ..core.trial import Horizon, Trial
from ..errors import ConfigError, SpaceError, is_number, require_count
from ..resume.policy import preload_earlier_runs
from ..resume.stored_rules import ConstraintArgument, DroppedRules, RequireArgument, parse_rules
from ..search.problem import Problem
from ..search.searcher import Searcher
from ..search.warm_start import StartFrom
from ..storage.protocol import RecordKind
from ..storage.run_log import Entry, read_log
from ..strategies.base import Strategy
from .enqueued_points import iter_enqueued_points, parse_enqueued_params
from .search_session import SearchSession
from .settings import parse_store_path


class Search:
    """Proposes trials and learns from their results, in any order. Thread-safe.

    Args:
        space: The parameters by name, as in `{"rate": Float(1e-4, 1, log=True)}`.
        direction: "minimize" or "maximize". For several objectives, a dict of those by name.
        require: Outcome constraints by metric name, as in `{"memory": AtMost(512)}`. They
            are merged with those in `store`; a value of None drops the stored one of that name.
        noisy: The same point can score differently each time, so the best point is replicated.
            By default, as in `store`.
        strategy: "guided", "adaptive", "classic", "random", "grid", a plugin's name, or an
            instance.
        seed: Seeds the search. By default, a random seed is used.
        constraint: A function that takes params and returns whether they may be evaluated.
            False drops the one that `store` was written with.
        start_from: Dicts of params to evaluate first; and results, paths of stores, trials and
            presets to learn from.
        weigh_time: Prefer fast trials, according to the `seconds` that are passed to `tell`.
        store: The path of a file that saves the search. Any number of processes may use it,
            concurrently or one after another. A search without a store can be pickled and copied.
    """

    def __init__(
        self,
        space: Mapping[str, Any],
        *,
        direction: DirectionArgument = "minimize",
        require: RequireArgument = None,
        noisy: bool | None = None,
        strategy: str | Strategy = "guided",
        seed: int | None = None,
        constraint: ConstraintArgument = None,
        start_from: StartFrom = (),
        weigh_time: bool = False,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        goal, constraint, dropped_rules = parse_rules(direction, require, noisy, constraint)
        problem = Problem(space, goal, strategy, seed, constraint, start_from, weigh_time)
        store_path = parse_store_path(store)
        preload_earlier_runs(store_path, problem)
        log = read_log(store_path, create=True)
        self._initialize_state(SearchSession(problem, log, dropped_rules))

    @classmethod
    def open(cls, store: str | os.PathLike[str], *, strategy: str | Strategy = "guided") -> Self:
        """Open the search in `store`, with the stored space and goal.

        A store contains no code, so params have labels in place of labelled objects. If the search
        has a `constraint`, `ask` and `add` raise `ConfigError`.
        """
        log = read_log(store)
        metadata = log.metadata
        problem = Problem(metadata.space, metadata.goal, strategy, None, None, (), weigh_time=False)
        search = cls.__new__(cls)
        search._initialize_state(SearchSession(problem, log, DroppedRules()))
        return search

    def _initialize_state(self, session: SearchSession) -> None:
        self._session = session
        self.space, self.direction = session.problem.space, session.problem.goal.direction
        self.seed = self._session.searcher.seed
        self._event_count = 0

    def __copy__(self) -> "Search":
        """Return a deep copy, so that the two searches are independent."""
        return copy.deepcopy(self)

    @property
    def asked(self) -> int:
        """The number of trials so far, which is also the number of the next trial."""
        with self._session.open_view() as searcher:
            return searcher.trial_count

    @property
    def best(self) -> Trial | None:
        """The best trial so far, or None if no scored trial is feasible."""
        with self._session.open_view() as searcher:
            return searcher.ranking.best and self.space.copy_trial(searcher.ranking.best)

    @property
    def front(self) -> list[Trial]:
        """The Pareto front: the feasible trials that no other trial dominates."""
        with self._session.open_view() as searcher:
            return list(map(self.space.copy_trial, searcher.ranking.front))

    @property
    def estimate(self) -> Estimate | None:
        """The estimated true score of the best point, once a noisy search has replicated it."""
        with self._session.open_view() as searcher:
            return searcher.ranking.estimate

    def result(self) -> Result:
        """Return a result with all trials so far, including the pending ones."""
        with self._session.open_view():
            return self._session.log.get_result(self.space)

    def ask(self) -> Trial | None:
        """Return the next trial, or None if no new point that satisfies `constraint` is found."""
        self._session.warm_up_strategy()
        with self._session.open_transaction() as searcher:
            self._session.check_constraint_is_known("ask")
            log, number = self._session.log, searcher.trial_count
            if enqueued_point := next(iter_enqueued_points(self._session.problem, log), None):
                revision, stored_params = enqueued_point
                enqueued_trial = Trial(number, stored_params, Horizon.INITIAL)
                entry = Entry(RecordKind.PROPOSE, enqueued_trial, value=str(revision))
            elif trial := searcher.propose_trial():
                entry = Entry(RecordKind.PROPOSE, trial)
            else:
                return None
            self._session.commit_entry(entry)
            return self.space.copy_trial(log.trials[number])

    def enqueue_trial(self, params: Mapping[str, Any]) -> None:
        """Make `params` the point of the next `ask`, or of the next new trial of an `Engine`.

        An omitted parameter gets its default, or else a random value.

        Raises:
            SpaceError: If `params` is outside the space, or violates the constraint.
        """
        with self._session.open_transaction():
            self._session.check_constraint_is_known("enqueue_trial")
            seed = [self.seed, self._session.log.revision]
            stored_params = parse_enqueued_params(self._session.problem, params, seed)
            self._session.commit_entry(Entry(RecordKind.ENQUEUE, value=json.dumps(stored_params)))

    def tell(self, trial: Trial | int, score: Any, *, seconds: float | None = None) -> list[Event]:
        """Record the result of a pending trial, and return the resulting events.

        Args:
            trial: A trial that `ask` returned, or its number.
            score: An objective's return value, an exception for a failure, or an `Outcome`.
            seconds: The trial's duration, for `weigh_time`.
        """
        outcome = _create_outcome(score, seconds)
        with self._session.open_transaction() as searcher:
            log, pending_trial = self._session.log, self._find_pending_trial(searcher, trial)
            logged_trial = log.merge_logged_metrics(pending_trial)
            if logged_trial.metrics:  # They are from an interrupted Engine: an earlier attempt.
                spent = logged_trial.reset_to_pending(attempts=1).spent
                pending_trial = replace(pending_trial, spent=spent)
            ended_trial = searcher.apply_outcome(pending_trial, outcome)
            events = self._session.commit_entry(Entry(RecordKind.RESULT, ended_trial))
            metric_log.remove_log(log.get_metric_log_path(ended_trial.number))
            return self._export_events(events)

    def add(
        self,
        params: Mapping[str, Any],
        score: Any,
        *,
        seconds: float | None = None,
        allow_out_of_space: bool = False,
    ) -> list[Event]:
        """Add a result that was measured elsewhere as a new trial, and return the resulting events.

        Args:
            params: Its params. Only constants and parameters with a default may be omitted.
            score: As for `tell`.
            seconds: As for `tell`.
            allow_out_of_space: Accept values that the space lacks. Such a trial is never the best.
        """
        outcome = _create_outcome(score, seconds)
        stored_params = self._parse_params(params, allow_out_of_space)
        with self._session.open_transaction() as searcher:
            self._session.check_constraint_is_known("add")
            new_trial = Trial(searcher.trial_count, stored_params, Horizon.INITIAL)
            trial = self._session.problem.update_feasibility(
                searcher.apply_outcome(new_trial, outcome)
            )
            events = self._session.commit_entry(Entry(RecordKind.RESULT, trial))
            return self._export_events(events)

    def _export_events(self, events: list[Any]) -> list[Event]:
        """Number the events of one result, and give them a copy of its trial."""
        trial, first_sequence = self.space.copy_trial(events[0].trial), self._event_count
        self._event_count += len(events)
        return [
            replace(event, trial=trial, sequence=sequence)
            for sequence, event in enumerate(events, first_sequence)
        ]

    def _parse_params(self, params: Mapping[str, Any], allow_out_of_space: bool) -> Params:
        """Validate the `params` of `add`, and return them as stored params with their defaults."""
        if not isinstance(params, Mapping):
            raise ConfigError(f"params={format_value(params)}: expected a dict of parameter values")
        space, flat_params = self.space, self.space.flatten_params(params)
        flat_params |= space.get_missing_defaults(flat_params)
        outside_params = {
            name: convert_to_storable(name, value)
            for name, value in flat_params.items()
            if allow_out_of_space and name in space and not space[name].contains_value(value)
        }
        nearest_params = space.find_nearest_params(flat_params) if outside_params else {}
        inside_params = {
            name: nearest_params[name] if name in outside_params else value
            for name, value in flat_params.items()
            if name in nearest_params or name not in outside_params
        }
        stored_params = space.complete_params(inside_params, np.full(space.dimensions, 0.5))
        missing = [name for name in stored_params if name in space.axes and name not in flat_params]
        if missing:
            raise SpaceError(
                f"params={space.format_params(flat_params)} lacks {missing}; pass every parameter"
            )
        return stored_params | outside_params

    def _find_pending_trial(self, searcher: Searcher, trial: Trial | int) -> Trial:
        """Return the pending trial with the number of `trial`, after checking that params match."""
        if isinstance(trial, Trial):
            number, actual = trial.number, trial.plain_params
        else:
            number, actual = require_count("trial", trial, minimum=0), {}
        if (pending_trial := searcher.pending.get(number)) is None:
            raise ConfigError(f"trial {number} is not pending; call tell once for each asked trial")
        expected = pending_trial.plain_params
        # The caller may have removed keys from `trial.params`, or added keys outside the space.
        modified_names = [
            name for name in actual if name not in expected or actual[name] is not expected[name]
        ]
        for name in filter(self.space.__contains__, modified_names):
            parameter = self.space[name]
            if name not in expected or not _is_same_value(parameter, expected[name], actual[name]):
                raise ConfigError(f"trial {number} was asked with another value of {name!r}")
        if actual and not actual.keys() & expected.keys():
            raise ConfigError(f"trial {number} was asked with {list(expected)}, not {list(actual)}")
        return pending_trial


def _is_same_value(parameter: Parameter, expected: Any, actual: Any) -> bool:
    if parameter.contains_value(expected):
        return parameter.is_same_value(expected, actual)
    # The parameter's range has changed since the trial was asked.
    return repr(expected) == repr(actual)


def _create_outcome(score: Any, seconds: float | None) -> Outcome:
    if seconds is not None and not (is_number(seconds) and seconds >= 0):
        raise ConfigError(f"seconds={seconds!r}: expected a finite number >= 0")
    outcome = score if isinstance(score, Outcome) else Outcome.of(score)
    if not outcome.status.is_finished:
        raise ConfigError(f"score={score!r}: expected an Outcome with a final status")
    return outcome if seconds is None else replace(outcome, seconds=float(seconds))
