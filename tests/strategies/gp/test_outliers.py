"""Outlier detection."""

import numpy as np

from ina_async.strategies.gp.outliers import detect_outliers


def test_local_outlier_is_detected_but_steep_or_converged_losses_are_not():
    distances = np.linspace(0, 1, 30)
    assert not detect_outliers(np.exp(20 * distances), distances).any()
    converged = np.r_[distances[:15] / 1000, distances[15:]]
    assert not detect_outliers(converged**2, converged).any()
    is_outlier = detect_outliers(np.r_[distances**2, 5], np.r_[distances, 0.1])
    assert np.flatnonzero(is_outlier).tolist() == [30]
