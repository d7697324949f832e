"""Condenses earlier runs into one `Source`, whose size does not depend on their lengths.

Each run gets a Gaussian process in its own space. Those are evaluated at common points of the new
space, so the result has the form of a preset, with a task for each objective of each run.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...core.parameters import Array
from ...core.source import Source
from ...core.space import Params, Space
from ...strategies.gp.features import FeatureEncoder
from ...strategies.gp.regression import fit_source
from ...strategies.gp.transfer_prior import WINNER_REGRET, BoundSource, TransferPrior
from .source_run import SourceRun

#: A run's model is fitted to at most this many of its trials.
MAX_ROWS_PER_RUN = 80
#: The common points are this many of the runs' own, and RANDOM_ROW_COUNT uniform ones.
OWN_ROW_COUNT = 160
RANDOM_ROW_COUNT = 64
#: A loss is measured from the best, in units of this quantile's distance from it.
UNIT_QUANTILE = 0.75
#: It is then transformed to log(1 + loss / LOG_SHIFT), after clipping at MAX_RELATIVE_LOSS.
LOG_SHIFT = 0.3
MAX_RELATIVE_LOSS = 5
#: The loss where a run has no trials: one unit. Its mean is too low, as a run favors good points.
UNEXPLORED_LOSS = math.log1p(1 / LOG_SHIFT)


def distill_runs(runs: Sequence[SourceRun], space: Space) -> Source:
    """Return the predictions of `runs` at common points of `space`. The winners come first."""
    sources = [_fit_run(run) for run in runs]
    winner_rows = [s.rows[np.argmin(losses)] for s in sources for losses in s.losses]
    other_rows = [row for s in sources for row in s.rows[: math.ceil(OWN_ROW_COUNT / len(runs))]]
    rows = [space.find_nearest_params(row) for row in winner_rows + other_rows]
    uniform_points = np.random.default_rng(0).random((RANDOM_ROW_COUNT, space.dimensions))
    winner_keys = [repr(row) for row in rows[: len(winner_rows)]]
    rows_by_key = {repr(row): row for row in [*rows, *map(space.decode, uniform_points)]}
    rows = list(rows_by_key.values())
    bound_sources = [
        BoundSource(source, {n: n for n in source.space if n in space}, UNEXPLORED_LOSS)
        for source in sources
    ]
    points = np.array(list(map(space.encode, rows)))
    regrets = TransferPrior(space, bound_sources).predict_regrets(points)
    # A task that is inactive at a point, as in another branch, has its mean there.
    regrets = np.where(np.isnan(regrets), _compute_column_means(regrets), regrets)
    # Smoothing may rank another point first, but a user expects the measured winner to be tried.
    winner_indices = [list(rows_by_key).index(key) for key in winner_keys]
    regrets[winner_indices, np.arange(len(winner_indices))] = regrets.min(axis=0) + WINNER_REGRET
    return fit_source(Space.from_dict(space.to_dict()), rows, regrets, rows[0])


def _compute_column_means(values: Array) -> Array:
    return np.asarray(np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0).clip(1))


def _fit_run(run: SourceRun) -> Source:
    """Return the model of `run`, with its rows in descending order of usefulness."""
    best_first = np.argsort(run.losses, axis=0, kind="stable").argsort(axis=0).min(axis=1).argsort()
    indices = best_first[_select_diverse(run.space, [run.rows[index] for index in best_first])]
    rows = [run.rows[index] for index in indices]
    losses = np.column_stack([_normalize_losses(column) for column in run.losses[indices].T])
    return fit_source(run.space, rows, losses, default_params=rows[0])


def _select_diverse(space: Space, ranked_rows: list[Params]) -> NDArray[np.intp]:
    """Return indices of rows that are good, or far from those that are selected before them."""
    features = FeatureEncoder(space).encode(np.array(list(map(space.encode, ranked_rows))))
    weights = 1 / np.sqrt(np.arange(1, len(features) + 1))
    indices, distances = [0], np.full(len(features), np.inf)
    while len(indices) < MAX_ROWS_PER_RUN:
        distances = np.minimum(distances, np.linalg.norm(features - features[indices[-1]], axis=1))
        if not distances.any():
            break
        indices.append(int(np.argmax(distances * weights)))
    return np.array(indices)


def _normalize_losses(losses: Array) -> Array:
    """Map `losses` of any scale to that of a preset. An infinite loss counts as a poor one."""
    is_scored = np.isfinite(losses)
    gaps = losses[is_scored] / 2 - losses.min() / 2  # Halved, so that no difference overflows.
    relative_losses = np.ones(len(losses))
    if gaps.any():
        unit = np.quantile(gaps[gaps > 0], UNIT_QUANTILE, method="lower")
        relative_losses[is_scored] = np.minimum(gaps / MAX_RELATIVE_LOSS, unit) / unit
        relative_losses[is_scored] *= MAX_RELATIVE_LOSS
    else:
        relative_losses[is_scored] = 0
    return np.log1p(relative_losses / LOG_SHIFT)
