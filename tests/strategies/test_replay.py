"""The guided strategy's proposals depend on the results, and not on earlier calls to propose."""

import math

import numpy as np
import pytest

import ina_async as ina
from ina_async.core.goal import Goal
from ina_async.strategies.gp import search_models

SPACE = ina.Space({"x": ina.Float(0, 1), "y": ina.Float(0, 1)})
GOALS = {
    "simple": Goal(),
    "two objectives": Goal({"a": "minimize", "b": "minimize"}),
    "constraint": Goal(require={"b": ina.AtMost(0.4)}),
    "noisy": Goal(noisy=True),
}
PENDING_COUNT = 4


def propose_points(strategy, history):
    """Return the first local and the first global candidate."""
    rng = np.random.default_rng(len(history))
    with history.select_center(rng):
        methods = strategy.local_points, strategy.global_points
        return [next(iter(method(history, rng))).tolist() for method in methods]


def record_results(goal, result_count, proposal_counts=()):
    """Record random results out of order, and propose after each of `proposal_counts` results."""
    strategy, history = ina.Guided(), ina.History(SPACE, 0, goal)
    rng = np.random.default_rng(0)
    for number in range(result_count + PENDING_COUNT):
        history.pending[number] = rng.random(2)
        if number < PENDING_COUNT:
            continue
        x, y = point = history.pending.pop(list(history.pending)[rng.integers(PENDING_COUNT)])
        loss = math.nan if y > 0.9 else (x - 0.3) ** 2 + y + goal.noisy * rng.normal(0, 0.1)
        losses, violations = [loss, 1 - x][: len(goal.objectives)], [0.6 - x][: len(goal.require)]
        improved = history.add_result(point, losses, violations, cost=1 + x)
        strategy.learn(history, ina.Horizon.LOCAL, improved)
        if len(history) in proposal_counts and history.best is not None:
            propose_points(strategy, history)
    return strategy, history


@pytest.mark.parametrize("goal", GOALS.values(), ids=GOALS)
@pytest.mark.parametrize(
    ("result_count", "proposal_counts"),
    [(20, range(20)), (search_models.COLD_START_INTERVAL + 40, [10, 1000, 1030])],
    ids=["short", "past a cold start"],
)
def test_replayed_strategy_proposes_same_points_as_live_one(goal, result_count, proposal_counts):
    live = record_results(goal, result_count, proposal_counts)
    replayed = record_results(goal, result_count)
    assert propose_points(*live) == propose_points(*replayed) == propose_points(*live)


def test_long_replay_fits_models_only_since_last_cold_start(monkeypatch):
    refit_counts, refit_models = [], search_models.SearchModels._refit_models

    def record_refit(self, result_count):
        refit_counts.append(result_count)
        refit_models(self, result_count)

    monkeypatch.setattr(search_models.SearchModels, "_refit_models", record_refit)
    strategy, history = record_results(GOALS["simple"], 10_200)
    assert refit_counts == []
    propose_points(strategy, history)
    assert refit_counts == [10_000] * search_models.COLD_FIT_COUNT + [10_150]


def test_interrupted_refit_does_not_change_later_proposals(monkeypatch):
    def raise_interrupt(*args):
        raise KeyboardInterrupt

    interrupted = record_results(GOALS["simple"], 12, proposal_counts=[6])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(search_models.SearchModels, "_select_neighborhood", raise_interrupt)
        propose_points(*interrupted)
    assert propose_points(*interrupted) == propose_points(*record_results(GOALS["simple"], 12))
