"""What `History` shows to a strategy."""

import math

import numpy as np

import ina_async as ina
from ina_async.core.goal import Goal

SPACE = ina.Space({"x": ina.Float(0, 1)})


def test_center_is_least_violating_point_until_one_is_feasible():
    history = ina.History(SPACE, 0, Goal(require={"size": ina.AtMost(1)}))
    for x, violation in [(0.1, 3), (0.2, 1), (0.3, 2)]:
        assert not history.add_result(np.array([x]), [x], [violation])
    with history.select_center(np.random.default_rng(0)):
        assert history.best_point == [0.2]
    assert history.best_loss == math.inf
    assert history.add_result(np.array([0.4]), [5], [0])
    np.testing.assert_equal(history.losses, [math.nan] * 3 + [5])
    assert history.outcomes.tolist() == [[0.1, 3], [0.2, 1], [0.3, 2], [5, 0]]


def test_seconds_are_durations_when_budget_is_another_metric():
    histories = []

    class RecordingStrategy(ina.Adaptive):
        def learn(self, history, horizon, improved):
            histories.append(history)

    def objective(params):
        return {"score": params["x"], "dollars": 1}

    options = {"budget": {"dollars": 3}, "backend": "thread", "strategy": RecordingStrategy()}
    result = ina.Engine(objective, SPACE, **options).run_sync()
    assert histories[-1].seconds.tolist() == [trial.seconds for trial in result.trials]
    assert len(set(histories[-1].costs)) == 1
