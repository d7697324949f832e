"""`Engine` runs from start to finish: trial counts, the time limit, failures and isolation."""

import threading
import time

import anyio
import pytest

import ina_async as ina
from ina_async.testing import Recorder

pytestmark = pytest.mark.anyio
SPACE = {"x": ina.Float(0, 1)}


async def return_x(params):
    return params["x"]


@pytest.mark.parametrize("workers", [1, 3, 50])
@pytest.mark.parametrize("reproducible", [False, True])
async def test_trial_limit_is_exact(workers, reproducible):
    recorder = Recorder()
    result = await ina.Engine(
        return_x, SPACE, trials=20, workers=workers, reproducible=reproducible, observers=[recorder]
    ).run()
    assert (result.reason, [trial.number for trial in result.trials]) == ("trials", list(range(20)))
    assert result.best.score == min(trial.params["x"] for trial in result.trials)
    assert [event.sequence for event in recorder.events] == list(range(len(recorder.events)))
    assert (recorder.kinds[0], recorder.kinds[-1]) == ("start", "finish")
    assert len(recorder.of(ina.Proposed)) == len(recorder.of(ina.Evaluated)) == 20


async def test_one_worker_proposes_same_trials_as_ask_and_tell():
    search, expected = ina.Search(SPACE, seed=3), []
    for _ in range(15):
        trial = search.ask()
        expected.append((trial.params, trial.horizon))
        search.tell(trial, trial.params["x"])
    result = await ina.Engine(return_x, SPACE, trials=15, seed=3).run()
    assert [(trial.params, trial.horizon) for trial in result.trials] == expected


async def test_time_limit_cancels_running_trials():
    async def objective(params):
        await anyio.sleep(0 if ina.current_trial().number < 2 else 600)
        return params["x"]

    result = await ina.Engine(objective, SPACE, seconds=1.5).run()
    assert result.reason == "seconds"
    assert [trial.status for trial in result.trials] == ["ok", "ok", "cancelled"]


async def test_time_limit_lets_thread_trials_finish():
    engine = ina.Engine(lambda params: time.sleep(1.5) or 1, SPACE, seconds=1, backend="thread")
    result = await engine.run()
    assert (result.reason, [trial.status for trial in result.trials]) == ("seconds", ["ok"])


def test_blocked_observer_does_not_delay_run_past_time_limit():
    unblock = threading.Event()
    engine = ina.Engine(
        return_x, SPACE, seconds=0.5, observers=[lambda event: event.sequence and unblock.wait()]
    )
    with pytest.warns(ina.ObserverWarning, match="the run's deadline"):
        assert engine.run_sync().reason == "seconds"
    unblock.set()


async def test_always_failing_objective_raises_early_with_worker_traceback():
    engine = ina.Engine(lambda params: params["typo"], SPACE, trials=1000)
    with pytest.raises(ina.AllTrialsFailed, match=r"(?s)KeyError: 'typo'.*Traceback.*<lambda>"):
        await engine.run()
    assert len(engine.snapshot().trials) == 50


def test_many_failures_emit_warning_with_most_common_cause():
    async def objective(params):
        number = ina.current_trial().number
        return 0 if number < 3 else KeyError("a") if number < 9 else OSError(f"batch {number}")

    with pytest.warns(ina.SearchWarning, match="47 of 50 trials failed, 41 with OSError: batch"):
        result = ina.Engine(objective, SPACE, trials=50, strategy="adaptive").run_sync()
    assert "47 of 50 trials failed, 41 with OSError" in repr(result)


async def test_unsatisfiable_constraint_evaluates_no_trial():
    engine = ina.Engine(return_x, SPACE, constraint=lambda params: params["x"] > 2)
    with pytest.raises(ina.SpaceError, match="constraint"):
        await engine.run()
    assert engine.snapshot().trials == []


async def test_exception_in_constraint_loses_no_result():
    calls = []

    async def objective(params):
        calls.append(params)
        return 0

    recorder = Recorder()
    engine = ina.Engine(
        objective,
        SPACE,
        constraint=lambda params: 1 / (5 - len(calls)),
        store="run.db",
        observers=[recorder],
    )
    with pytest.raises(ZeroDivisionError):
        await engine.run()
    assert engine.snapshot().trials == ina.load("run.db").trials
    assert [event.trial.status for event in recorder.of(ina.Evaluated)] == ["ok"] * 5


async def test_concurrent_runs_are_independent_and_do_not_block_event_loop():
    results, result_count_per_tick = {}, []

    def create_engine(seed):
        return ina.Engine(
            lambda params: time.sleep(0.05) or params["x"], SPACE, trials=10, seed=seed
        )

    async def run_engine(name, seed):
        results[name] = await create_engine(seed).run()

    thread = threading.Thread(target=lambda: results.update(thread=create_engine(1).run_sync()))
    thread.start()
    async with anyio.create_task_group() as task_group:
        task_group.start_soon(run_engine, "seed 1", 1)
        task_group.start_soon(run_engine, "seed 2", 2)
        while len(results) < 3:
            await anyio.sleep(0.01)
            result_count_per_tick.append(len(results))
    thread.join()
    params = {name: [trial.params for trial in result.trials] for name, result in results.items()}
    assert params["seed 1"] == params["thread"] != params["seed 2"]
    assert result_count_per_tick.count(0) > 20  # benchmarks/ measures the loop's latency.


async def test_run_sync_works_inside_running_event_loop():
    dataframe = ina.Engine(return_x, SPACE | {"score": 7}, trials=3).run_sync().to_dataframe()
    expected_columns = ["number", "horizon", "status", "score", "x", "param_score"]
    assert list(dataframe.columns[:6]) == expected_columns
    assert list(dataframe["score"]) == list(dataframe["x"])


def test_default_run_prints_nothing_and_changes_no_global_state(programs):
    source = """
        import logging, os, signal, sys
        import ina_async as ina

        slow_imports = {"pandas", "sklearn", "lightgbm", "scipy", "joblib", "rich", "structlog"}
        assert not slow_imports & set(sys.modules), slow_imports & set(sys.modules)

        def get_global_state():
            return dict(os.environ), [*map(signal.getsignal, (2, 15))], logging.root.handlers[:]

        before, offset = get_global_state(), 5
        space = {"x": ina.Float(0, 1)}
        engine = ina.Engine(lambda params: params["x"] + offset, space, trials=9, workers=-1)
        assert engine.run_sync().best.score >= 5
        after = get_global_state()
        assert after == before, after[0].items() - before[0].items()
    """
    process = programs.run(programs.write(source))
    assert process.stdout + process.stderr == ""


def test_plain_function_that_returns_a_coroutine_is_rejected():
    async def call_api(params):
        return 0

    engine = ina.Engine(lambda params: call_api(params), {"x": ina.Float(0, 1)}, trials=2)
    with pytest.raises(ina.ConfigError, match="async def"):
        engine.run_sync()
