"""Expected hypervolume improvement (EHVI), on a grid whose size is independent of the front's.

EHVI is the integral, over the region that the front does not dominate, of the probability that a
candidate dominates each location. The objectives are independent, so the integral over one grid
cell is a product with a factor for each objective. The sum over the cells is exact as long as every
front member has its own grid lines.
"""

import numpy as np
from numpy.random import Generator

from ...core.parameters import Array
from .acquisition import EXPLORATION_EXPONENT, Term, compute_standard_ei
from .linalg import multiply_matrices
from .model_list import ModelListPosterior
from .outcome_transform import InterpolatedTransform

MAX_CELLS = 30_000
MAX_CELLS_PER_OBJECTIVE = 48
#: The reference point lies this fraction of the front's range beyond its worst values.
REFERENCE_MARGIN = 0.1
#: It is no better than the mean target, or a front that has collapsed to a point could not spread.
MIN_REFERENCE = 0.0
#: The first cell is unbounded, so its Jacobian is measured over this width.
FIRST_CELL_WIDTH = 0.5
#: Keeps the logarithm finite where no improvement is expected.
MIN_IMPROVEMENT = 1e-300


def build_log_ehvi(
    posterior: ModelListPosterior, front: Array, std_factor: float, rng: Generator
) -> Term:
    """Return log EHVI with the exploration bonus. `front` has a row of losses for each member."""
    objectives = posterior.objectives
    transforms = [objective.transform for objective in objectives]
    front = np.column_stack([f(losses) for f, losses in zip(transforms, front.T, strict=True)])
    # A fantasy must not move the reference point.
    front = np.vstack([front, np.minimum(posterior.fantasies, front.max(axis=0))])
    cell_count = min(int(MAX_CELLS ** (1 / len(objectives))), MAX_CELLS_PER_OBJECTIVE)
    grid = [_select_upper_edges(column, cell_count, rng) for column in front.T]
    is_nondominated = _find_nondominated_cells(grid, front)
    jacobians = list(map(_compute_jacobians, transforms, grid))

    def compute_log_ehvi(features: Array) -> Array:
        factors, log_stds = [], []
        for objective, edges, jacobian in zip(objectives, grid, jacobians, strict=True):
            mean, std = objective.predict(features)
            std = std_factor * std[:, None]
            improvements = std * compute_standard_ei((edges - mean[:, None]) / std)
            factors.append(jacobian * np.diff(improvements, prepend=0))
            log_stds.append(np.log(std))
        volumes = multiply_matrices(factors[0], is_nondominated.reshape(len(grid[0]), -1))
        for factor in factors[1:]:
            volumes = factor[:, None] @ volumes.reshape(*factor.shape, -1)
        bonus = EXPLORATION_EXPONENT * np.mean(log_stds, axis=0).ravel()
        return np.asarray(np.log(volumes.ravel().clip(MIN_IMPROVEMENT)) + bonus)

    return compute_log_ehvi


def _select_upper_edges(values: Array, cell_count: int, rng: Generator) -> Array:
    """Return the upper edges of the cells along one objective, from the front's `values`."""
    edges = np.unique(values)
    reference = max(edges[-1] + REFERENCE_MARGIN * (np.ptp(edges) or 1), MIN_REFERENCE)
    if len(edges) >= cell_count:
        edges = np.append(edges[0], rng.choice(edges[1:], cell_count - 2, replace=False))
    return np.unique(np.append(edges, reference))


def _compute_jacobians(transform: InterpolatedTransform, upper_edges: Array) -> Array:
    """Return each cell's width in the objective's own units, relative to its transformed width."""
    edges = np.append(upper_edges[0] - FIRST_CELL_WIDTH, upper_edges)
    jacobians = np.diff(transform.invert_targets(edges)) / np.diff(edges)
    return jacobians / (jacobians.max() or 1)


def _find_nondominated_cells(grid: list[Array], front: Array) -> Array:
    """Return 1 for each cell whose midpoint no member of `front` dominates, and 0 elsewhere."""
    is_dominated = np.zeros([len(edges) + 1 for edges in grid], dtype=bool)
    midpoints = [(edges[:-1] + edges[1:]) / 2 for edges in grid]
    corners = [1 + m.searchsorted(column) for m, column in zip(midpoints, front.T, strict=True)]
    is_dominated[tuple(corners)] = True
    for axis in range(len(grid)):
        np.logical_or.accumulate(is_dominated, axis, out=is_dominated)
    return 1.0 - is_dominated[(slice(-1),) * len(grid)]
