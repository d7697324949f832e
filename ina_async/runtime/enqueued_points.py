"""Validates the points of `enqueue_trial`: at the call, and when they are read from a store."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..core.credentials import format_value
from ..core.space import Params
from ..errors import ConfigError, SpaceError, emit_warning
from ..search.problem import Problem
from ..storage.run_log import RunLog

#: The number of random completions of partial params that are tried against the constraint.
MAX_COMPLETION_COUNT = 200


def parse_enqueued_params(problem: Problem, params: Any, seed: list[int]) -> Params:
    """Return `params` as stored params. A missing one gets its default, or else a random value."""
    if not isinstance(params, Mapping):
        raise ConfigError(f"params={format_value(params)}: expected a dict of parameter values")
    space, rng = problem.space, np.random.default_rng(seed)
    flat_params = space.flatten_params(params)
    flat_params |= space.get_missing_defaults(flat_params)
    errors = []
    for _ in range(MAX_COMPLETION_COUNT):
        try:
            stored_params = space.complete_params(flat_params, rng.random(space.dimensions))
        except SpaceError as error:  # A random value may have deactivated one of `params`.
            errors.append(error)
        else:
            if problem.is_allowed_point(stored_params):
                return stored_params
    if len(errors) == MAX_COMPLETION_COUNT:
        raise min(errors, key=lambda error: len(str(error)))
    raise SpaceError(f"params={space.format_params(flat_params)} violates the constraint")


def iter_enqueued_points(problem: Problem, log: RunLog) -> Iterator[tuple[int, Params]]:
    """Yield (revision, stored params) of the waiting points that the current rules allow."""
    for revision, stored_params in list(log.enqueued_points.items()):
        try:
            yield revision, parse_enqueued_params(problem, stored_params, [revision])
        except SpaceError as error:
            emit_warning(f"an enqueued point in store='{log.path}' is skipped: {error}")
