"""The limits that end an `Engine` run, and the `reason` that each one sets."""

from decimal import Decimal

import pytest

import ina_async as ina

pytestmark = pytest.mark.anyio
SPACE = {"x": ina.Float(0, 1)}


async def return_x(params):
    return params["x"]


async def test_run_stops_at_first_score_that_reaches_target():
    result = await ina.Engine(return_x, SPACE, direction="maximize", target=0.95, seed=0).run()
    assert result.reason == "target"
    assert [trial.score >= 0.95 for trial in result.trials].index(True) == len(result.trials) - 1


async def test_run_stops_after_patience_results_without_improvement():
    result = await ina.Engine(return_x, SPACE, patience=7, seed=0).run()
    assert (result.reason, len(result.trials)) == ("patience", result.best.number + 8)


async def test_consecutive_failures_stop_run_and_earlier_results_are_kept(short_outage_limits):
    async def objective(params):
        if ina.current_trial().number >= 50:
            raise ConnectionError("down")
        return params["x"]

    result = await ina.Engine(objective, SPACE, trials=1000).run()
    assert (result.reason, len(result.trials), result.best.status) == ("failures", 100, "ok")


async def test_failures_do_not_count_against_patience(short_outage_limits):
    async def objective(params):
        return 0 if ina.current_trial().number < 2 else None

    result = await ina.Engine(objective, SPACE, patience=5, max_failures=9).run()
    assert result.reason == "failures"


async def test_frequent_nonconsecutive_failures_do_not_stop_run():
    async def objective(params):
        assert 9 not in params.values()
        return sum(params.values())

    space = {name: ina.Choice([0, 1, 9]) for name in "abcde"}
    result = await ina.Engine(objective, space, trials=60, seed=0).run()
    assert (result.reason, result.best.score) == ("trials", 0)


async def test_run_stops_when_finite_space_is_exhausted():
    async def objective(params):
        return params["a"] + params["b"]

    space = {"a": ina.Int(0, 3), "b": ina.Int(0, 3)}
    result = await ina.Engine(objective, space, trials=40, workers=4).run()
    assert result.reason == "exhausted"
    distinct_points = {tuple(trial.params.values()) for trial in result.trials}
    assert len(result.trials) == len(distinct_points) == 16


@pytest.mark.parametrize(
    ("high", "expected_reason"), [(8, "exhausted"), (10**6, "no_allowed_point")]
)
def test_reason_is_exhausted_only_after_full_enumeration(high, expected_reason, monkeypatch):
    monkeypatch.setattr("ina_async.search.candidate_filter.MAX_ENUMERATED_POINTS", 1000)
    monkeypatch.setattr("ina_async.search.candidate_filter.MAX_SAMPLE_COUNT", 1000)
    result = ina.Engine(
        lambda params: params["a"],
        {name: ina.Int(1, high) for name in "abc"},
        backend="thread",
        strategy="adaptive",
        constraint=lambda params: params["a"] * params["b"] * params["c"] == 8,
        start_from=[{"a": 2, "b": 2, "c": 2}],
    ).run_sync()
    assert result.reason == expected_reason
    assert (len(result.trials) == 10) == (expected_reason == "exhausted")


def test_budget_counts_every_attempt_across_resumes(run_engine):
    calls = []

    def objective(params):
        calls.append(params)
        ina.log(cost=0.1)
        for step in range(20):
            ina.report(params["x"], step)
        return OSError() if len(calls) % 4 == 0 else params["x"]

    options = {"retries": 1, "prune": True, "store": "run.db", "version": "1"}
    for cost_limit in (1, 1, 3):
        result = run_engine(objective, None, budget={"cost": cost_limit}, **options)
        assert (result.reason, len(calls)) == ("budget", 10 * cost_limit)
    assert sum(trial.total("cost") for trial in ina.load("run.db").trials) == pytest.approx(3)
    assert "pruned" in {trial.status for trial in result.trials}


@pytest.mark.parametrize("options", [{"trials": 2}, {"trials": None, "retries": 3}])
def test_budget_applies_across_resumes_when_every_trial_fails(run_engine, options):
    calls = []

    def objective(params):
        calls.append(params)
        ina.log(cost=Decimal(1))
        raise ConnectionError

    for _ in range(4):
        with pytest.raises(ina.AllTrialsFailed):
            run_engine(objective, store="run.db", budget={"cost": 3}, **options)
    assert len(calls) == 3


def measure_median_cost(seed, **options):
    """Return the median cost of the last 20 of 30 trials. Cost does not affect the score."""

    def objective(params):
        return {"score": abs(params["x"] - 0.3), "cost": 100 ** params["size"]}

    space = SPACE | {"size": ina.Float(0, 1)}
    engine = ina.Engine(objective, space, trials=30, backend="thread", seed=seed, **options)
    return engine.run_sync().to_dataframe()["cost"][10:].median()


def test_budget_makes_search_prefer_cheap_trials():
    cost_with_budget = sum(measure_median_cost(seed, budget={"cost": 3000}) for seed in range(3))
    assert cost_with_budget < sum(map(measure_median_cost, range(3))) / 2


def test_budget_with_unreported_metric_raises():
    with pytest.raises(ina.ConfigError, match="budget names 'dollars'"):
        measure_median_cost(0, budget={"dollars": 5})
