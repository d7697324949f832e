"""The `Run` handle: reading events, stopping, cancellation and error propagation."""

import asyncio
import time

import anyio
import pytest

import ina_async as ina
from ina_async.testing import Recorder

pytestmark = pytest.mark.anyio
SPACE = {"x": ina.Float(0, 1)}


async def block_from_third_trial(params):
    await anyio.sleep(0 if ina.current_trial().number < 2 else 600)
    return params["x"]


async def wait_for_third_trial(run):
    async for event in run.events():
        if isinstance(event, ina.Proposed) and event.trial.number == 2:
            return


def get_statuses(result):
    return [trial.status for trial in result.trials]


async def test_event_readers_can_start_late_and_stop_early():
    async def objective(params):
        return params["x"]

    async with ina.Engine(objective, SPACE, trials=30).start() as run:
        async for _ in run.events():
            break
        result = await run.result()
        kinds = [event.kind async for event in run.events()]
    assert (kinds[0], kinds.count("evaluate"), kinds[-1]) == ("start", 30, "finish")
    assert run.snapshot() == result


async def test_stop_from_another_thread_lets_running_trials_finish():
    engine = ina.Engine(lambda params: time.sleep(0.2) or 1, SPACE, workers=2, backend="thread")
    async with engine.start() as run:
        await wait_for_third_trial(run)
        await anyio.to_thread.run_sync(run.stop)
        result = await run.result()
    assert (result.reason, set(get_statuses(result))) == ("stopped", {"ok"})


async def test_exception_in_start_block_cancels_run_and_propagates_unwrapped():
    engine = ina.Engine(block_from_third_trial, SPACE, observers=[recorder := Recorder()])
    with pytest.raises(KeyError, match="from the caller"):
        async with engine.start() as run:
            await wait_for_third_trial(run)
            assert run.snapshot().reason is None
            raise KeyError("from the caller")
    assert get_statuses(engine.snapshot()) == ["ok", "ok", "cancelled"]
    assert recorder.kinds[-1] == "finish"


async def test_failure_of_served_run_does_not_cancel_task_group():
    async def raise_error(params):
        raise ValueError("broken")

    async with anyio.create_task_group() as task_group:
        failing_run = await task_group.start(ina.Engine(raise_error, SPACE, trials=3).serve)
        blocked_run = await task_group.start(ina.Engine(block_from_third_trial, SPACE).serve)
        with pytest.raises(ina.AllTrialsFailed):
            await failing_run.result()
        await wait_for_third_trial(blocked_run)
        blocked_run.cancel()
        assert (await blocked_run.result()).reason == "stopped"


async def test_unretrieved_error_is_raised_when_start_block_exits():
    engine = ina.Engine(lambda params: None, SPACE, trials=2, backend="thread")
    with pytest.raises(ina.AllTrialsFailed):
        async with engine.start() as run:
            async for _ in run.events():
                pass


async def test_cancellation_at_any_time_leaves_no_pending_trial():
    for delay in (0, 0.001, 0.01, 0.3):
        engine = ina.Engine(block_from_third_trial, SPACE, store="run.db")
        with anyio.move_on_after(delay) as scope:
            await engine.run()
        assert scope.cancelled_caught
        assert "pending" not in get_statuses(engine.snapshot())


def test_asyncio_timeout_cancels_run():
    engine = ina.Engine(block_from_third_trial, SPACE)

    async def run_with_timeout():
        async with asyncio.timeout(1):
            await engine.run()

    with pytest.raises(TimeoutError):
        asyncio.run(run_with_timeout())
    assert get_statuses(engine.snapshot()) == ["ok", "ok", "cancelled"]
