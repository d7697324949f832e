"""`limiter=` and `RetryAfter`."""

import itertools
import math
import time
from contextlib import asynccontextmanager
from email.utils import formatdate
from pathlib import Path

import anyio
import pytest
from aiolimiter import AsyncLimiter

import ina_async as ina
from ina_async.scheduling.retries import MAX_RETRY_AFTER_COUNT
from ina_async.testing import Recorder

pytestmark = pytest.mark.anyio
SPACE = {"x": ina.Float(0, 1)}
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def create_engine(objective, **options):
    return ina.Engine(objective, SPACE, strategy="adaptive", **options)


@pytest.mark.parametrize(
    ("backend", "anyio_backend"),
    [
        *itertools.product(["async", "thread"], ["asyncio", "trio"]),
        pytest.param("process", "trio", marks=pytest.mark.slow),
    ],
)
async def test_engines_share_a_limiter_and_repeat_after_retry_after(backend, anyio_backend):
    async def objective(params):
        task = ina.current_trial()
        Path("in-use").touch(exist_ok=False)
        await anyio.sleep(0.005)
        Path("in-use").unlink()
        if task.number == 1 and not (marker := Path(str(task.seed))).exists():
            marker.touch()
            raise ina.RetryAfter("0.01")
        return 0

    limiter = anyio.Semaphore(1)
    options = {"workers": 2, "trials": 4, "backend": backend, "limiter": limiter}
    engines = [create_engine(objective, seed=seed, **options) for seed in range(2)]
    async with anyio.create_task_group() as task_group:
        for engine in engines:
            task_group.start_soon(engine.run)
    trials = [trial for engine in engines for trial in engine.snapshot().trials]
    assert [(trial.status, trial.attempts) for trial in trials] == [("ok", 1)] * 8
    assert limiter.value == 1


async def test_waiting_is_outside_the_timeout_and_ends_at_a_stop(wait_async):
    async def objective(params):
        run.stop()
        return 0

    limiter = anyio.Semaphore(1)
    await limiter.acquire()
    async with create_engine(objective, limiter=limiter, trial_timeout=0.3).start() as run:
        await anyio.sleep(0.4)
        assert [trial.started_at for trial in run.snapshot().trials] in ([], [None])
        limiter.release()
        assert [trial.status for trial in (await run.result()).trials] == ["ok"]
    async with limiter, create_engine(objective, limiter=limiter).start() as run:
        await wait_async(lambda: limiter.statistics().tasks_waiting)
        run.stop()
        assert [trial.status for trial in (await run.result()).trials] == ["cancelled"]


async def test_one_trial_waits_for_the_limiter_and_all_workers_can_run(wait_async):
    async def objective(params):
        await anyio.sleep_forever()

    limiter = anyio.Semaphore(0)
    async with create_engine(objective, limiter=limiter, workers=8).start() as run:
        await wait_async(lambda: limiter.statistics().tasks_waiting == 1)
        await anyio.sleep(0.02)
        assert len(run.snapshot().trials) == 1
        for _ in range(8):
            limiter.release()
        await wait_async(lambda: sum(bool(t.started_at) for t in run.snapshot().trials) == 8)


async def test_trial_that_waits_for_the_limiter_obeys_a_pause(wait_async):
    async def objective(params):
        return 0

    limiter = anyio.Semaphore(1)
    await limiter.acquire()
    async with create_engine(objective, limiter=limiter, trials=1).start() as run:
        await wait_async(lambda: limiter.statistics().tasks_waiting)
        run.pause()
        limiter.release()
        await wait_async(lambda: limiter.value == 1)  # Other runs can use it.
        assert not run.done
        run.resume()
        assert (await run.result()).best.score == 0


async def test_nothing_starts_during_the_delay_and_the_attempt_is_repeated_first():
    async def objective(params):
        task = ina.current_trial()
        calls.append((task.number, task.attempt, time.monotonic()))
        ina.log(cost=1)
        if len(calls) == 1:
            async with anyio.create_task_group():  # Wraps it in an exception group.
                raise ina.RetryAfter(0.1)
        return 0

    calls, recorder = [], Recorder()
    options = {"workers": 3, "limiter": anyio.Lock(), "observers": [recorder], "store": "run.db"}
    result = await create_engine(objective, trials=4, **options).run()
    (number, _, first_time), (repeated_number, attempt, second_time) = calls[:2]
    assert (repeated_number, attempt) == (number, 1) and second_time - first_time >= 0.099
    assert result.failures == [] and result.trials[number].total("cost") == 2
    (retried,) = recorder.of(ina.Retried)
    assert retried.trial.status == "pending" and "RetryAfter" in retried.trial.error
    assert ina.load("run.db").trials == result.trials


@on_asyncio
async def test_endless_series_ends_at_the_cap_or_the_budget(anyio_backend):
    async def objective(params):
        calls.append(None)
        ina.log(cost=1)
        raise ina.RetryAfter(seconds)

    calls, seconds = [], 0
    with pytest.raises(ina.AllTrialsFailed, match=f"after {MAX_RETRY_AFTER_COUNT} repeats"):
        await create_engine(objective, trials=1, retries=2).run()
    assert len(calls) == MAX_RETRY_AFTER_COUNT + 1
    calls, seconds = [], 600
    with pytest.raises(ina.AllTrialsFailed):
        await create_engine(objective, budget={"cost": 1}).run()
    assert len(calls) == 1


@on_asyncio
async def test_resume_validation_uses_the_limiter_and_repeats(anyio_backend):
    async def objective(params):
        assert not limiter.has_capacity()
        if errors:
            raise errors.pop()
        return params["x"]

    limiter, errors = AsyncLimiter(1, 0.05), []
    options = {"limiter": limiter, "store": "run.db"}
    await create_engine(objective, trials=1, **options).run()
    errors += [ina.RetryAfter(0)] * 4
    assert (await create_engine(objective, trials=2, **options).run()).failures == []


def test_delay_is_a_number_or_a_header():
    assert [ina.RetryAfter(value).seconds for value in (2, " 1.5", -1)] == [2, 1.5, 0]
    assert 500 < ina.RetryAfter(formatdate(time.time() + 600, usegmt=True)).seconds <= 600
    for value in (None, "soon", "", math.inf, "nan", True):
        with pytest.raises(ina.ConfigError, match="expected a number"):
            ina.RetryAfter(value)


def test_limiter_must_be_a_reusable_async_context_manager():
    @asynccontextmanager
    async def single_use():
        yield

    for limiter in (5, anyio.Semaphore, single_use()):
        with pytest.raises(ina.ConfigError, match="limiter="):
            create_engine(print, limiter=limiter)
