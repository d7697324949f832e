"""Pausing, resizing, enqueuing and aborting, and the cause of a stop."""

import os
import random
import threading
import time
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import psutil
import pytest

import ina_async as ina
from ina_async.cli import main
from ina_async.testing import Recorder

pytestmark = pytest.mark.anyio
SPACE = {"x": ina.Float(0, 1)}
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


class ManualObjective:
    """Each trial runs until `finish` is called for it."""

    def __init__(self):
        self.running = {}

    async def __call__(self, params):
        task = ina.current_trial()
        ina.log(cost=1)
        self.running[task.number] = task.worker, (event := anyio.Event())
        try:
            await event.wait()
        finally:
            del self.running[task.number]
        return params["x"]

    def finish(self, *numbers):
        for number in numbers:
            self.running[number][1].set()

    def is_running(self, *numbers):
        return lambda: sorted(self.running) == list(numbers)


def create_engine(objective, space=SPACE, **options):
    return ina.Engine(objective, space, **{"strategy": "adaptive", "version": "1"} | options)


def list_statuses(result):
    return [trial.status for trial in result.trials]


async def test_pause_lets_running_trials_finish_and_starts_none(wait_async):
    async with create_engine(objective := ManualObjective(), workers=2).start() as run:
        await wait_async(objective.is_running(0, 1))
        await anyio.to_thread.run_sync(run.pause)
        objective.finish(0, 1)
        await wait_async(lambda: list_statuses(run.snapshot()) == ["ok", "ok"])
        await anyio.sleep(0.05)
        assert run.is_paused and len(run.snapshot().trials) == 2
        await anyio.to_thread.run_sync(run.resume)
        await wait_async(objective.is_running(2, 3))
        run.pause()
        run.stop()
        objective.finish(2, 3)
        assert list_statuses(await run.result()) == ["ok"] * 4
    assert not run.is_paused


async def test_calls_right_after_the_start_precede_the_first_trial(wait_async):
    objective = ManualObjective()
    async with create_engine(objective).start() as run:
        run.enqueue_trial({"x": 0.25})
        await wait_async(objective.is_running(0))
        assert run.snapshot().trials[0].params == {"x": 0.25}
    async with anyio.create_task_group() as task_group:
        run = await task_group.start(create_engine(objective).serve)
        run.pause()
        await anyio.sleep(0.05)
        run.stop()
    assert run.snapshot().trials == []


async def test_worker_count_changes_as_trials_end(wait_async):
    async with create_engine(objective := ManualObjective()).start() as run:
        run.set_worker_count(3)
        await wait_async(objective.is_running(0, 1, 2))
        assert sorted(worker for worker, _ in objective.running.values()) == [0, 1, 2]
        run.set_worker_count(1)
        objective.finish(0, 1)
        await wait_async(lambda: list_statuses(run.snapshot()) == ["ok", "ok", "pending"])
        objective.finish(2)
        await wait_async(objective.is_running(3))
        assert (objective.running[3][0], run.worker_count) == (0, 1)
        with pytest.raises(ina.ConfigError, match="count=0"):
            run.set_worker_count(0)


@on_asyncio
async def test_backend_that_cannot_grow_rejects_more_workers(anyio_backend):
    class FixedBackend:
        can_interrupt = True

        @asynccontextmanager
        async def open(self, objective, workers):
            yield lambda task: task.run_async(objective)

    async with create_engine(ManualObjective(), workers=2, backend=FixedBackend()).start() as run:
        run.set_worker_count(1)
        run.set_worker_count(2)
        with pytest.raises(ina.ConfigError, match="workers=2"):
            run.set_worker_count(3)


@pytest.mark.slow
@on_asyncio
async def test_process_pool_keeps_paused_workers_and_follows_the_count(
    wait_async, monkeypatch, anyio_backend
):
    def objective(params):
        time.sleep(0.02)
        return {"score": 0, "pid": os.getpid(), "gpus": os.environ["CUDA_VISIBLE_DEVICES"]}

    def find_pids(gpus):
        trials = run.snapshot().trials
        return {t.metrics["pid"] for t in trials if t.metrics.get("gpus") == gpus}

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    async with create_engine(objective, gpus=[0, 1]).start() as run:
        (first_pid,) = await wait_async(lambda: find_pids("0,1"))
        run.pause()
        await anyio.sleep(0.2)
        trial_count = len(run.snapshot().trials)
        run.resume()
        await wait_async(lambda: len(run.snapshot().trials) > trial_count + 2)
        assert find_pids("0,1") == {first_pid}
        run.set_worker_count(2)
        (second_pid,) = await wait_async(lambda: find_pids("0") and find_pids("1"))
        run.set_worker_count(1)
        await wait_async(lambda: not psutil.pid_exists(second_pid))


@pytest.mark.parametrize("workers", [1, 8])
async def test_enqueued_points_are_tried_next(wait_async, workers):
    objective = ManualObjective()
    options = {"workers": workers, "store": "run.db", "trials": workers + 3}
    async with create_engine(objective, **options).start() as run:
        await wait_async(objective.is_running(*range(workers)))
        await anyio.sleep(0.02)  # With 8 workers, two proposals are prepared by now.
        for value in (0.25, 0.75):
            await anyio.to_thread.run_sync(run.enqueue_trial, {"x": value})
        while not run.done:
            objective.finish(*objective.running)
            await anyio.sleep(0.002)
    trials = ina.load("run.db").trials
    assert [trial.params["x"] for trial in trials[workers:-1]] == [0.25, 0.75]
    assert trials == run.snapshot().trials
    assert ina.Search.open("run.db").ask().params["x"] not in (0.25, 0.75)
    with pytest.raises(ina.InaError, match="has ended"):
        run.enqueue_trial({"x": 0.5})


@on_asyncio
async def test_point_that_an_enqueued_one_displaces_is_still_tried(wait_async, anyio_backend):
    space, objective = {"x": ina.Int(0, 11)}, ManualObjective()
    async with create_engine(objective, space, workers=8).start() as run:
        await wait_async(objective.is_running(*range(8)))
        await anyio.sleep(0.02)
        run.enqueue_trial(repeated_params := run.snapshot().trials[0].params)
        while not run.done:
            objective.finish(*objective.running)
            await anyio.sleep(0.002)
    values = sorted(trial.params["x"] for trial in run.snapshot().trials)
    assert values == sorted([*range(12), repeated_params["x"]])


@on_asyncio
async def test_enqueued_point_survives_a_restart_and_runs_once(wait_async, anyio_backend):
    async def return_x(params):
        return params["x"]

    async with create_engine(objective := ManualObjective(), store="run.db").start() as run:
        await wait_async(objective.is_running(0))
        run.enqueue_trial({"x": 0.125})
    for trial_count in (3, 5):
        result = await create_engine(return_x, store="run.db", trials=trial_count).run()
    assert [t.number for t in result.trials if t.params["x"] == 0.125] == [1]


@pytest.mark.slow
def test_commands_survive_an_immediate_kill(programs):
    source = """
        import os, anyio, ina_async as ina

        async def objective(params):
            run.enqueue_trial({"x": 0.125})
            run.abort_trial(0)
            run.stop()
            os.kill(os.getpid(), 9)

        async def main():
            global run
            async with ina.Engine(objective, {"x": ina.Float(0, 1)}, store="run.db").start() as run:
                await run.result()

        anyio.run(main)
    """
    programs.run(programs.write(source), code=-9)
    assert ina.load("run.db").stop_cause == "requested"
    engine = create_engine(lambda params: 0, store="run.db", trials=2, backend="thread")
    aborted_trial, enqueued_trial = engine.run_sync().trials
    assert (aborted_trial.status, enqueued_trial.params) == ("aborted", {"x": 0.125})


def test_search_enqueues_validates_and_completes_params():
    space = {"x": ina.Float(0, 1), "model": {"size": ina.Choice({"big": [9], "small": [1]})}}
    options = {"store": "run.db", "constraint": lambda params: params["x"] < 0.9}
    search = ina.Search(space, **options)
    for params, message in [
        ({"x": 2}, "not in the space"),
        ({"y": 0}, "'y' is not one of"),
        ({"x": 0.95}, "violates the constraint"),
        ([0.5], "expected a dict"),
    ]:
        with pytest.raises(ina.ConfigError, match=message):
            search.enqueue_trial(params)
    search.enqueue_trial({"x": 0.5, "model": {"size": "big"}})
    search.enqueue_trial({"model.size": "small"})
    assert ina.Search(space, **options).ask().params == {"x": 0.5, "model": {"size": [9]}}
    assert search.ask().params["model"] == {"size": [1]}
    assert search.ask().params["x"] != 0.5


def test_enqueued_point_that_new_rules_exclude_is_skipped():
    ina.Search(SPACE, store="run.db").enqueue_trial({"x": 0.95})
    with pytest.warns(ina.SearchWarning, match="enqueued point"):
        assert ina.Search({"x": ina.Float(0, 0.5)}, store="run.db").ask().params["x"] <= 0.5


async def test_aborted_trial_is_final_and_keeps_its_metrics(wait_async):
    objective, recorder = ManualObjective(), Recorder()
    options = {"store": "run.db", "trials": 2, "retries": 3, "observers": [recorder]}
    async with create_engine(objective, **options).start() as run:
        await wait_async(objective.is_running(0))
        with pytest.raises(ina.ConfigError, match="number=1"):
            run.abort_trial(1)
        await anyio.to_thread.run_sync(run.abort_trial, 0)
        await wait_async(objective.is_running(1))
        objective.finish(1)
        result = await run.result()
        run.abort_trial(1)
    assert (list_statuses(result), result.failures) == (["aborted", "ok"], [])
    assert result.trials[0].metrics == {"cost": 1} and result.trials[0].seconds > 0
    assert [event.trial.status for event in recorder.of(ina.Evaluated)] == ["aborted", "ok"]
    assert (await create_engine(objective, **options).run()).trials == result.trials


@on_asyncio
async def test_trial_can_be_aborted_in_backoff_and_before_its_rerun(
    wait_async, monkeypatch, anyio_backend
):
    async def fail(params):
        assert ina.current_trial().number
        return 0

    monkeypatch.setattr("ina_async.scheduling.retries.INITIAL_BACKOFF_SECONDS", 60)
    async with create_engine(fail, trials=2, retries=1).start() as run:
        await wait_async(lambda: list_statuses(run.snapshot()) == ["pending", "ok"])
        run.abort_trial(0)
        assert list_statuses(await run.result()) == ["aborted", "ok"]

    objective = ManualObjective()
    async with create_engine(objective, store="run.db", workers=2).start():
        await wait_async(objective.is_running(0, 1))
    async with create_engine(objective, store="run.db", trials=2).start() as run:
        await wait_async(objective.is_running(0))
        run.abort_trial(1)
        objective.finish(0)
        assert list_statuses(await run.result()) == ["ok", "aborted"]


@pytest.mark.parametrize(
    "backend", ["thread", pytest.param("process", marks=pytest.mark.slow)], ids=str
)
async def test_abort_ends_a_blocking_objective(wait_async, backend):
    def objective(params):
        for step in range(6000 * (ina.current_trial().number == 0)):
            ina.report(1, step)
            Path("started").touch()
            time.sleep(0.01)
        return 0

    async with create_engine(objective, trials=2, backend=backend, store="run.db").start() as run:
        await wait_async(Path("started").exists)
        run.abort_trial(0)
        result = await run.result()
    assert list_statuses(result) == ["aborted", "ok"] and result.trials[0].reports
    assert not list(Path().glob("run.db.log*"))


@on_asyncio
async def test_run_does_not_wait_for_an_aborted_thread(wait_async, anyio_backend):
    release = threading.Event()
    engine = create_engine(lambda params: release.wait(60), trials=1, backend="thread")
    async with engine.start() as run:
        await wait_async(lambda: any(trial.started_at for trial in run.snapshot().trials))
        run.abort_trial(0)
        with anyio.fail_after(30):
            assert list_statuses(await run.result()) == ["aborted"]
    release.set()


@on_asyncio
async def test_reproducible_run_can_only_be_paused(anyio_backend):
    async with create_engine(ManualObjective(), reproducible=True).start() as run:
        run.pause()
        run.resume()
        for method, argument in [
            (run.set_worker_count, 2),
            (run.enqueue_trial, {"x": 0}),
            (run.abort_trial, 0),
        ]:
            with pytest.raises(ina.ConfigError, match="reproducible=True"):
                method(argument)


async def test_random_calls_from_threads_keep_the_run_consistent():
    async def objective(params):
        await anyio.sleep(0.004 * params["x"])
        if random.random() < 0.1:
            raise ina.RetryAfter(0.001)
        return params["x"]

    def call_randomly(rng):
        for _ in range(60):
            time.sleep(0.001)
            match rng.randrange(5), len(run.snapshot().trials):
                case 0, _:
                    run.pause()
                case 1, _:
                    run.set_worker_count(rng.randint(1, 9))
                case 2, _:
                    enqueued_values.append(value := rng.random())
                    run.enqueue_trial({"x": value})
                case 3, trial_count if trial_count:
                    run.abort_trial(trial_count - 1)
                case _:
                    run.resume()

    enqueued_values = []
    engine = create_engine(objective, store="run.db", workers=4)
    async with engine.start() as run, anyio.create_task_group() as task_group:
        for seed in range(3):
            task_group.start_soon(anyio.to_thread.run_sync, call_randomly, random.Random(seed))
    trial_limit = len(run.snapshot().trials) + len(enqueued_values)
    result = await create_engine(objective, store="run.db", workers=8, trials=trial_limit).run()
    values = [trial.params["x"] for trial in result.trials]
    assert all(values.count(value) == 1 for value in enqueued_values)
    events = [event async for event in ina.stream_events("run.db") if event.kind == "evaluate"]
    numbers = [event.trial.number for event in events if event.trial.status.is_finished]
    assert sorted(numbers) == list(range(trial_limit))


@pytest.mark.parametrize(
    ("methods", "expected_cause"),
    [(["stop", "cancel"], "requested"), (["cancel", "stop"], "cancelled"), ([], "cancelled")],
)
async def test_first_cause_of_a_stop_is_stored(wait_async, methods, expected_cause):
    objective, recorder = ManualObjective(), Recorder()
    with anyio.CancelScope() as scope:
        async with create_engine(objective, store="run.db", observers=[recorder]).start() as run:
            await wait_async(objective.is_running(0))
            for method in methods:
                getattr(run, method)()
            scope.cancel()
            await anyio.sleep_forever()
    for ending in (run.snapshot(), ina.load("run.db"), recorder.events[-1]):
        assert (ending.reason, ending.stop_cause) == ("stopped", expected_cause)


@on_asyncio
async def test_stop_is_stored_while_trials_finish_and_cleared_by_a_resume(
    wait_async, anyio_backend
):
    async with create_engine(objective := ManualObjective(), store="run.db").start() as run:
        await wait_async(objective.is_running(0))
        run.stop()
        await wait_async(lambda: ina.load("run.db").stop_cause == "requested")
        assert not run.done
    await create_engine(lambda params: 0, store="run.db", trials=1, backend="thread").run()
    assert ina.load("run.db").stop_cause is None


def test_error_is_stored_without_credentials_and_shown(capsys):
    def setup():
        raise OSError("no route to https://me:hunter2@db.example with sk-0123456789")

    space = SPACE | {"api_key": "sk-0123456789"}
    with pytest.raises(ina.BackendError):
        create_engine(ManualObjective(), space, setup=setup, store="run.db").run_sync()
    result = ina.load("run.db")
    assert (result.reason, result.stop_cause) == ("stopped", "error")
    assert not any(secret in Path("run.db").read_bytes() for secret in (b"hunter2", b"sk-0123"))
    main(["show", "run.db"])
    output = capsys.readouterr().out
    assert "stop cause: error" in output and "setup failed with OSError: no route" in output
