"""Selection of the training data."""

import numpy as np
import pytest

import ina_async as ina
from ina_async.core.goal import Goal
from ina_async.strategies.gp.ard import ArdTransform
from ina_async.strategies.gp.features import FeatureEncoder
from ina_async.strategies.gp.training_set import TrainingSet
from ina_async.strategies.history import History

CUBE = ina.Space({name: ina.Float(0, 1) for name in "xyz"})


@pytest.mark.parametrize(("noise", "is_kept"), [(0, True), (5, False)])
def test_best_result_is_dropped_if_neighbors_contradict_it(noise, is_kept):
    history, encoder = History(CUBE, 0, Goal()), FeatureEncoder(CUBE)
    history.add_result(np.full(3, 0.5), [-noise])
    for point in np.random.default_rng(0).random((40, 3)):
        history.add_result(point, [np.sum((point - 0.5) ** 4)])
    data = TrainingSet(history, encoder, np.zeros(0, dtype=int), range(len(history)))
    data.drop_spurious_best(ArdTransform(np.ones(3)))
    assert (data.ranking[0] == 0) == is_kept
