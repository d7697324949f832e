"""What earlier tasks predict about the points of a new search.

The mean of their predictions is the prior mean of the new search's Gaussian process. Each task's
deviation from that mean is a basis function, so results that resemble a task's import its shape.
This is the pretrained prior of Wang et al. (arXiv 2109.08215), with interpolated tasks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.parameters import NO_VALUE, Array, Choice, Parameter
from ...core.source import Source
from ...core.space import Space
from .regression import SourceModel

#: A parameter with more values is mapped to the source's by interpolating between this many knots.
MAX_KNOT_COUNT = 65
#: The prior mean where no source is active, as in a branch for a model without a preset. It is
#: that of a fairly good point, so that the branch is tried.
UNKNOWN_REGRET = 0.5
#: The regret of an earlier run's best trial at its own row: below that of any other row.
WINNER_REGRET = -0.002
#: Earlier runs differ partly in where they have trials, so their deviations are scaled by this.
RUN_DEVIATION_FACTOR = 0.4
#: The opening has a point for each earlier run, within these bounds.
OPENING_SIZE_RANGE = (3, 5)


class BoundSource(NamedTuple):
    source: Source
    #: For each of the source's parameters that the new space has, its name there.
    names: dict[str, str]
    #: See `SourceModel`.
    prior_loss: float | None = None
    #: Whether each task's best row is a user's best trial, which smoothing must not displace.
    has_winners: bool = False


class TransferPrior:
    """The predictions of `sources` for the points of `space`. It is immutable."""

    def __init__(self, space: Space, sources: Sequence[BoundSource]) -> None:
        self._predictors = [_Predictor(space, source) for source in sources]
        #: For each task. The sources have equal weights, whatever their numbers of tasks.
        self.task_weights = np.concatenate(
            [np.full(len(s.source.losses), 1 / len(s.source.losses)) for s in sources]
        )
        self._deviation_factors = np.concatenate(
            [
                np.full(len(s.source.losses), RUN_DEVIATION_FACTOR if s.has_winners else 1)
                for s in sources
            ]
        )
        #: The sources' points, as the nearest stored params in `space`.
        self.rows = [
            space.find_nearest_params({name: row[key] for key, name in names.items() if key in row})
            for source, names, *_ in sources
            for row in source.rows
        ]
        points = np.array(list(map(space.encode, self.rows)))
        #: A row for each of `rows`, as in `predict_regrets`.
        self.row_regrets = self.predict_regrets(points).clip(0)
        first_row = first_task = 0
        for source, *_, has_winners in sources:
            for task, losses in enumerate(source.losses if has_winners else (), first_task):
                self.row_regrets[first_row + np.argmin(losses), task] = WINNER_REGRET
            first_row, first_task = first_row + len(source.rows), first_task + len(source.losses)
        #: The points of the earlier runs' best trials.
        self.winner_points = points[(self.row_regrets == WINNER_REGRET).any(axis=1)]
        #: A search tries the prior's points until it has this many results.
        self.opening_size = int(np.clip(len(self.winner_points), *OPENING_SIZE_RANGE))
        #: The points of the rows that are best for some task.
        self.best_points = points[np.unique(np.fmin(self.row_regrets, np.inf).argmin(axis=0))]

    def predict_regrets(self, points: Array) -> Array:
        """Return each task's loss above its best, in a column. NaN where its source is inactive."""
        return np.hstack([predictor.predict_regrets(points) for predictor in self._predictors])

    def compute_basis(self, points: Array) -> Array:
        """Return the mean regret in the first column, and then each task's weighted deviation."""
        regrets = self.predict_regrets(points)
        weights = self.task_weights * ~np.isnan(regrets)
        totals = weights.sum(axis=1, keepdims=True)
        weights /= np.where(totals, totals, 1)
        regrets = np.nan_to_num(regrets)
        mean = np.where(totals, np.vecdot(weights, regrets)[:, None], UNKNOWN_REGRET)
        return np.hstack([mean, self._deviation_factors * np.sqrt(weights) * (regrets - mean)])


class _Predictor:
    """Maps the points of `space` into the space of one source, and predicts its tasks there."""

    def __init__(self, space: Space, bound_source: BoundSource) -> None:
        source, names = bound_source.source, bound_source.names
        self._model = SourceModel(source, bound_source.prior_loss)
        self._base_point = source.space.encode(source.default_params)
        columns = {name: column for column, name in enumerate(space.axes)}
        #: The source's column, the new space's column, and matching coordinates in the latter
        #: and in the former.
        self._axis_maps: list[tuple[int, int, Array, Array]] = []
        for source_column, (source_name, source_axis) in enumerate(source.space.axes.items()):
            if (name := names.get(source_name)) is None:
                continue
            knots = _map_knots(space[name], source_axis, self._base_point[source_column])
            if name in columns:
                self._axis_maps.append((source_column, columns[name], *knots))
            else:
                self._base_point[source_column] = knots[1][0]

    def predict_regrets(self, points: Array) -> Array:
        source_points = np.tile(self._base_point, (len(points), 1))
        is_active = np.zeros(len(points), dtype=bool)
        for source_column, column, knots, source_knots in self._axis_maps:
            source_points[:, source_column] = np.interp(points[:, column], knots, source_knots)
            is_active |= ~np.isnan(points[:, column])
        regrets = self._model.predict_losses(source_points) - self._model.min_losses
        regrets[~is_active] = np.nan
        return regrets


def _map_knots(axis: Parameter, source_axis: Parameter, fallback: float) -> tuple[Array, Array]:
    """Return ascending coordinates of `axis`, and those of the nearest values of `source_axis`."""
    if axis.size <= MAX_KNOT_COUNT or isinstance(axis, Choice):
        values = [axis.get_value(index) for index in range(int(axis.size))]
    else:
        # Evenly spaced on both axes, since only one of them may be logarithmic.
        coordinates = np.linspace(0, 1, MAX_KNOT_COUNT).tolist()
        samples = (a.decode(coordinate) for a in (axis, source_axis) for coordinate in coordinates)
        values = sorted(set(map(axis.find_nearest_value, samples)) - {NO_VALUE}, key=axis.encode)
    source_knots = [
        fallback if value is NO_VALUE else source_axis.encode(value)
        for value in map(source_axis.find_nearest_value, values)
    ]
    return np.array(list(map(axis.encode, values))), np.array(source_knots)
