"""Detects losses that are out of scale, such as penalty values and diverged trainings.

No outcome transform absorbs them: next to a loss of 1e9, a surrogate sees all others as equal.
A *gap* is the difference between a loss and the lowest loss.
"""

import numpy as np
from numpy.typing import NDArray

from ...core.parameters import Array

#: Among the sorted gaps, global outliers begin where one gap is this many times the previous one.
GLOBAL_OUTLIER_RATIO = 100
#: Fewer losses than this may be close together by chance.
MIN_INLIERS = 4
#: A converging search produces such ratios too, but its low losses all lie near the best point.
#: True inliers extend to at least this fraction of the outliers' median distance from it.
MIN_INLIER_EXTENT = 0.5
#: A local outlier's gap is LOCAL_OUTLIER_RATIO times the median gap of the NEIGHBOR_COUNT results
#: that are next in distance from the best point.
LOCAL_OUTLIER_RATIO = 20
NEIGHBOR_COUNT = 7
#: It is also this many times the upper quartile of all gaps, which a steep valley rarely reaches.
UPPER_QUARTILE_RATIO = 2


def detect_outliers(losses: Array, distances: Array) -> NDArray[np.bool_]:
    """Return a mask over ascending finite `losses`. `distances` are from the first one's point."""
    gaps = losses / 2 - losses[0] / 2
    return _detect_global_outliers(gaps, distances) | _detect_local_outliers(gaps, distances)


def _detect_global_outliers(gaps: Array, distances: Array) -> NDArray[np.bool_]:
    """Detect a penalty value, whatever fraction of the space returns it."""
    splits = 1 + np.flatnonzero((gaps[:-1] > 0) & (gaps[1:] / GLOBAL_OUTLIER_RATIO > gaps[:-1]))
    for split in splits[splits >= MIN_INLIERS]:
        if distances[:split].max() >= MIN_INLIER_EXTENT * np.median(distances[split:]):
            return np.asarray(np.arange(len(gaps)) >= split)
    return np.zeros(len(gaps), dtype=bool)


def _detect_local_outliers(gaps: Array, distances: Array) -> NDArray[np.bool_]:
    """Detect trials that diverged at random, even by a small amount."""
    is_outlier = np.zeros(len(gaps), dtype=bool)
    if len(gaps) > NEIGHBOR_COUNT:
        order = np.argsort(distances)
        starts = np.minimum(np.arange(1, len(gaps) + 1), len(gaps) - NEIGHBOR_COUNT)
        neighbor_gaps = gaps[order][starts[:, None] + np.arange(NEIGHBOR_COUNT)]
        medians = np.sort(neighbor_gaps)[:, NEIGHBOR_COUNT // 2]
        is_outlier[order] = (medians > 0) & (gaps[order] / LOCAL_OUTLIER_RATIO > medians)
    return np.asarray(is_outlier & (gaps / UPPER_QUARTILE_RATIO > gaps[len(gaps) * 3 // 4]))
