"""Cancellation and timeouts of async objectives on the "async" backend."""

import asyncio
import time

import pytest

import ina_async as ina

SPACE = {"x": ina.Float(0, 1)}


def test_awaiting_cancelled_future_fails_only_that_trial():
    async def objective(params):
        if ina.current_trial().number == 1:
            (future := asyncio.Future()).cancel()
            await future
        return 0

    result = ina.Engine(objective, SPACE, trials=3).run_sync()
    assert [trial.status for trial in result.trials] == ["ok", "failed", "ok"]


def test_timed_out_asyncio_objective_can_await_during_cleanup():
    lock = asyncio.Lock()

    async def objective(params):
        await lock.acquire()
        try:
            await asyncio.sleep(600 * (ina.current_trial().number == 1))
        finally:
            await asyncio.sleep(0.001)
            lock.release()
        return 0

    result = ina.Engine(objective, SPACE, trials=3, trial_timeout=0.5).run_sync()
    assert [trial.status for trial in result.trials] == ["ok", "timeout", "ok"]


@pytest.mark.anyio
async def test_coroutine_that_blocks_past_trial_timeout_is_timed_out():
    async def objective(params):
        time.sleep(0.6 * (ina.current_trial().number == 1))
        return 0

    result = await ina.Engine(objective, SPACE, trials=5, trial_timeout=0.5).run()
    assert [trial.status for trial in result.trials][:3] == ["ok", "timeout", "ok"]


@pytest.mark.parametrize("backend", [ina.ProcessBackend.create_default(), "async"])
def test_plain_function_that_returns_coroutine_is_rejected_with_remedy(backend):
    with pytest.raises(ina.ConfigError, match="write `async def objective"):
        ina.Engine(lambda params: asyncio.sleep(0, 1), SPACE, trials=3, backend=backend).run_sync()


@pytest.mark.parametrize("backend", ["process", "thread"])
def test_explicit_backend_runs_coroutine_of_plain_function(backend):
    engine = ina.Engine(lambda params: asyncio.sleep(0, 1), SPACE, trials=1, backend=backend)
    assert engine.run_sync().best.score == 1


def test_awaitable_score_fails_with_remedy():
    async def objective(params):
        return asyncio.Future()

    with pytest.raises(ina.AllTrialsFailed, match="await the score"):
        ina.Engine(objective, SPACE, trials=1).run_sync()
