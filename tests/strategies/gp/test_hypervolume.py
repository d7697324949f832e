"""Expected hypervolume improvement."""

import numpy as np
import pytest

from ina_async.strategies.gp.acquisition import EXPLORATION_EXPONENT
from ina_async.strategies.gp.hypervolume import build_log_ehvi
from ina_async.strategies.gp.model_list import ModelListPosterior
from ina_async.strategies.gp.posterior import Prediction


def test_ehvi_matches_monte_carlo_estimate():
    class IdentityTransform:
        __call__ = invert_targets = staticmethod(np.asarray)

    class FixedPosterior:
        transform = IdentityTransform()

        def predict(self, features):
            return Prediction(np.array([0.4]), np.array([0.2]))

    rng = np.random.default_rng(0)
    front = np.array([[0, 1, 0.5], [1, 0.2, 0], [0.3, 0, 1], [0.5, 0.5, 0.4]])
    posterior = ModelListPosterior(
        [FixedPosterior()] * 3, [], None, fantasies=front[:0], best_indices=None
    )
    term = build_log_ehvi(posterior, front, 1.0, rng)
    locations, draws = rng.uniform(-0.4, 1.1, (200_000, 3)), rng.normal(0.4, 0.2, (200_000, 3))
    is_gained = (draws <= locations).all(axis=1) & ~(front[:, None] <= locations).all(axis=2).any(
        axis=0
    )
    expected = is_gained.mean() * 1.5**3 * 0.2**EXPLORATION_EXPONENT
    assert np.exp(term(np.zeros((1, 1)))) == pytest.approx(expected, rel=0.04)
