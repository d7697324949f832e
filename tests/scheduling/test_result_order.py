"""With `reproducible=True`, trials depend neither on timing nor on interruptions."""

import random

import anyio
import pytest

import ina_async as ina
from ina_async.testing import Recorder

SPACE = {"x": ina.Float(0, 1), "y": ina.Float(0, 1)}
REPRODUCIBLE_OPTIONS = {"seed": 0, "reproducible": True, "prune": True}


async def objective(params):
    """Sleep for a random time, fail if x >= 0.9, and otherwise report intermediate scores."""
    await anyio.sleep(random.uniform(0, 0.02))
    assert params["x"] < 0.9
    loss = (params["x"] - 0.3) ** 2 + abs(params["y"] - 0.6)
    for step in range(1, 9):
        ina.report(loss + 1 / step, step)
    return loss


def summarize_trials(result):
    return [(trial.params, trial.horizon, trial.status, trial.score) for trial in result.trials]


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"trials": 40}, {"patience": 9}])
def test_reproducible_run_is_independent_of_completion_order(limit):
    engine = ina.Engine(objective, SPACE, workers=3, **REPRODUCIBLE_OPTIONS, **limit)
    expected, *repetitions = (summarize_trials(engine.run_sync()) for _ in range(5))
    assert repetitions == [expected] * 4


@pytest.mark.parametrize("strategy", ["classic", "adaptive", "guided"])
@pytest.mark.parametrize("workers", [1, 3])
def test_repeatedly_interrupted_run_equals_uninterrupted_run(strategy, workers):
    options = REPRODUCIBLE_OPTIONS | {"workers": workers, "strategy": strategy}
    recorder = Recorder()

    async def run_until_event(trial_limit, last_sequence):
        engine = ina.Engine(
            objective, SPACE, trials=trial_limit, store="run.db", observers=[recorder], **options
        )
        async with engine.start() as run:
            async for event in run.events():
                if event.sequence == last_sequence:
                    break

    for trial_limit, last_sequence in [(9, 12), (9, 99), (50, 7), (50, 20), (50, 33), (50, 999)]:
        anyio.run(run_until_event, trial_limit, last_sequence)
    expected = ina.Engine(objective, SPACE, trials=50, **options).run_sync()
    assert summarize_trials(ina.load("run.db")) == summarize_trials(expected)
    evaluated_trials = [event.trial for event in recorder.of(ina.Evaluated)]
    finished_numbers = [trial.number for trial in evaluated_trials if trial.status != "cancelled"]
    assert sorted(finished_numbers) == list(range(50))


def test_resumed_trial_gets_pruning_rule_as_of_its_proposal():
    result_counts = []

    class CountingRule:
        result_count = 0

        def learn(self, trial, direction):
            self.result_count += 1

        def should_prune(self, reports):
            result_counts.append(self.result_count)
            return False

    async def run_engine(should_interrupt, store):
        async def report_in_trial_2(params):
            if ina.current_trial().number == 2:
                await anyio.sleep(600 if should_interrupt else 0)
                ina.report(1.0, 1)
            return 0

        options = REPRODUCIBLE_OPTIONS | {"prune": CountingRule(), "store": store, "version": "1"}
        engine = ina.Engine(report_in_trial_2, SPACE, trials=8, workers=2, **options)
        async with engine.start() as run:
            async for event in run.events():
                if should_interrupt and isinstance(event, ina.Proposed) and event.trial.number == 5:
                    break

    anyio.run(run_engine, False, None)
    anyio.run(run_engine, True, "run.db")
    anyio.run(run_engine, False, "run.db")
    uninterrupted_count, resumed_count = result_counts
    assert resumed_count == uninterrupted_count


@pytest.mark.parametrize(("retries", "total"), [(1, 6), (1, 20), (0, 3), (0, 10)])
def test_reproducible_run_stays_within_its_budget(run_engine, retries, total):
    calls = []

    def objective(params):
        calls.append(params)
        ina.log(cost=1)
        return params["x"] if ina.current_trial().attempt > retries else ConnectionError()

    options = {"workers": 3, "reproducible": True, "retries": retries, "store": "run.db"}
    for _ in range(2):
        result = run_engine(objective, None, budget={"cost": total}, **options)
        assert (result.reason, len(calls)) == ("budget", total)
        assert [trial.status for trial in result.trials] == ["ok"] * (total // (retries + 1))


def test_interruption_does_not_change_the_trials_that_a_budget_funds(run_engine):
    def objective(params):
        return {"score": params["x"], "cost": 1 + 3 * params["x"]}

    options = {"workers": 3, "reproducible": True, "budget": {"cost": 40}, "version": "1"}
    for trial_limit in (2, 9, None):
        actual = run_engine(objective, trial_limit, store="run.db", **options)
    assert summarize_trials(actual) == summarize_trials(run_engine(objective, None, **options))
