"""Parses `start_from`: start points to evaluate first, and runs and presets to learn from."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from ..core.credentials import format_value
from ..core.goal import Goal
from ..core.parameters import Array
from ..core.result import Result
from ..core.space import Params, Space
from ..core.trial import Trial
from ..errors import ConfigError, SpaceError
from ..strategies.base import sample_uniform_points
from .candidate_filter import (
    CandidateFilter,
    Constraint,
    sample_contracted_points,
    sample_face_points,
)
from .transfer.earlier_runs import EarlierRuns, RunReference
from .transfer.preset_binding import attach_preset, find_preset_names

StartFrom = Iterable[Mapping[str, Any] | RunReference] | RunReference
#: The number of samples from each of two distributions that may complete a partial start point.
COMPLETION_SAMPLE_COUNT = 1000
SAMPLERS = (sample_uniform_points, sample_contracted_points, sample_face_points)
#: Identifies the random stream of start points among those derived from the search's seed.
START_POINT_STREAM = 1


class WarmStart:
    """The validated `start_from` argument."""

    def __init__(
        self, start_from: StartFrom | None, space: Space, goal: Goal, constraint: Constraint | None
    ) -> None:
        entries = _list_entries(start_from)
        dicts = [entry for entry in entries if isinstance(entry, Mapping)]
        for preset_name in chain.from_iterable(map(find_preset_names, dicts)):
            space = attach_preset(space, preset_name)
        #: The space with the priors of the presets in `start_from`.
        self.space = space
        self._satisfies_constraint = CandidateFilter(space, constraint).satisfies_constraint
        self._partial_start_points = [
            space.flatten_params(entry) for entry in dicts if not find_preset_names(entry)
        ]
        self.create_start_points(seed=0)  # Rejects an invalid start point early.
        #: The stored params of a new run's first trial, if any parameter has a default.
        self.default_params = self._create_default_params()
        self._run_references = [entry for entry in entries if not isinstance(entry, Mapping)]
        self.earlier_runs = EarlierRuns(self._run_references, space, goal)

    def replace_goal(self, goal: Goal) -> "WarmStart":
        """Return a copy that reads the earlier runs for `goal`."""
        warm_start = copy.copy(self)
        warm_start.earlier_runs = EarlierRuns(self._run_references, self.space, goal)
        return warm_start

    def create_start_points(self, seed: int) -> list[Params]:
        """Return the start points, with missing params sampled to satisfy all constraints."""
        return [
            self._complete_start_point(
                partial_params, np.random.default_rng([seed, START_POINT_STREAM, index])
            )
            for index, partial_params in enumerate(self._partial_start_points)
        ]

    def _sample_completion_points(self, rng: np.random.Generator) -> Iterator[Array]:
        for sample_points in SAMPLERS:
            yield from sample_points(self.space, rng, COMPLETION_SAMPLE_COUNT)

    def _create_default_params(self) -> Params | None:
        """Return the defaults, with other parameters at their midpoint if the constraint allows."""
        space, defaults = self.space, self.space.defaults
        if not defaults:
            return None
        midpoint = np.full(space.dimensions, 0.5)
        for point in chain([midpoint], self._sample_completion_points(np.random.default_rng(0))):
            if self._satisfies_constraint(stored_params := space.fill_params(point, defaults)):
                return stored_params
        raise SpaceError(
            f"the defaults {defaults} violate the constraint; change the defaults or the constraint"
        )

    def _complete_start_point(
        self, partial_params: Mapping[str, Any], rng: np.random.Generator
    ) -> Params:
        error_messages = []
        for point in self._sample_completion_points(rng):
            try:
                stored_params = self.space.complete_params(partial_params, point)
            except SpaceError as error:
                error_messages.append(str(error))
                continue
            if self._satisfies_constraint(stored_params):
                return stored_params
        if len(error_messages) == len(SAMPLERS) * COMPLETION_SAMPLE_COUNT:
            raise SpaceError(min(error_messages, key=len))
        raise SpaceError(
            f"the start point {self.space.format_params(partial_params)} violates the constraint; "
            "change start_from or the constraint"
        )


def _list_entries(start_from: Any) -> list[Any]:
    """Return the entries of `start_from`. A single run or preset may be passed without a list."""
    run_types = (str, os.PathLike, Result, Trial)
    is_dict = isinstance(start_from, Mapping)
    if isinstance(start_from, run_types) or (is_dict and find_preset_names(start_from)):
        return [start_from]
    is_list_like = isinstance(start_from, Iterable | None) and not is_dict
    entries = list(start_from or ()) if is_list_like else [None]
    if not all(isinstance(entry, (Mapping, *run_types)) for entry in entries):
        raise ConfigError(
            f"start_from={format_value(start_from)}: expected a list of dicts of params, results, "
            "paths of stores, trials or presets"
        )
    return entries
