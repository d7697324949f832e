"""Selects the opening: the points that a search with a prior tries before it has results."""

from collections.abc import Callable

import numpy as np

from ...core.space import Params, Space
from ...strategies.gp.features import FeatureEncoder
from ...strategies.gp.transfer_prior import TransferPrior

#: More than the first few are used only by workers that start before any result arrives.
MAX_OPENING_SIZE = 32
#: The minimum distance between two opening points, relative to the space's radius.
MIN_DISTANCE = 0.3
#: A task is covered once no point lowers its regret by this much.
MIN_IMPROVEMENT = 0.05
#: A task with a larger regret than this counts as not covered at all.
MAX_REGRET = 3.0


def select_opening(
    prior: TransferPrior, space: Space, is_allowed: Callable[[Params], bool]
) -> list[Params]:
    """Return points of the sources, each of which helps most the tasks that are not yet covered.

    This is the greedy portfolio of Feurer et al. (arXiv 2007.04074).
    """
    candidates = [*prior.rows, space.find_nearest_params({})]
    points = np.array(list(map(space.encode, candidates)))
    center_regrets = prior.predict_regrets(points[-1:]).clip(0)
    regrets = np.fmin(np.concatenate([prior.row_regrets, center_regrets]), MAX_REGRET)
    encoder = FeatureEncoder(space)
    features = encoder.global_normalizer(encoder.encode(points))
    is_available = np.ones(len(candidates), dtype=bool)
    opening: list[Params] = []
    covered_regrets = np.full(regrets.shape[1], np.inf)
    while len(opening) < MAX_OPENING_SIZE and is_available.any():
        is_covered = (regrets[is_available] > covered_regrets - MIN_IMPROVEMENT).all()
        if is_covered:  # The next points cover all tasks a second time.
            covered_regrets[:] = np.inf
        totals = np.minimum(regrets, covered_regrets) @ prior.task_weights
        index = int(np.where(is_available, totals, np.inf).argmin())
        # Good points alone cannot reveal a misleading source, so the center is tried too.
        if is_covered and is_available[-1]:
            index = -1
        is_available[index] = False
        if is_allowed(candidates[index]):
            opening.append(candidates[index])
            covered_regrets = np.minimum(covered_regrets, regrets[index])
            is_available &= np.linalg.norm(features - features[index], axis=1) >= MIN_DISTANCE
    return opening
