"""The `setup` argument of `Engine`."""

import threading
import time
from contextlib import asynccontextmanager

import anyio
import pytest

import ina_async as ina


class MinimalBackend:
    """A custom backend with no support of its own for `setup`."""

    can_interrupt = True

    @asynccontextmanager
    async def open(self, objective, workers):
        yield lambda task: anyio.to_thread.run_sync(task.run, objective)


def create_engine(objective, trials=4, **options):
    space = {"x": ina.Float(0, 1)}
    return ina.Engine(objective, space, trials=trials, seed=0, strategy="adaptive", **options)


@pytest.mark.parametrize("backend", ["process", "thread", "async"])
def test_setup_runs_once_per_worker_outside_trial_timeout(backend):
    def create_counter():
        time.sleep(1.2)
        return {"use_count": 0}

    async def objective(params):
        trial = ina.current_trial()
        trial.resource["use_count"] += 1
        return {"score": trial.resource["use_count"], "worker": trial.worker}

    timeout = None if backend == "thread" else 1
    result = create_engine(
        objective, 8, workers=2, backend=backend, setup=create_counter, trial_timeout=timeout
    ).run_sync()
    for worker in (0, 1):
        use_counts = [trial.score for trial in result.trials if trial.metrics["worker"] == worker]
        assert use_counts == list(range(1, len(use_counts) + 1)) != []
    with pytest.raises(ina.BackendError, match="setup failed with ZeroDivisionError"):
        create_engine(objective, backend=backend, setup=lambda: 1 / 0).run_sync()


def test_setup_works_with_minimal_backend():
    engine = create_engine(
        lambda params: ina.current_trial().resource, backend=MinimalBackend(), setup=lambda: 7
    )
    assert engine.run_sync().best.score == 7


def test_setup_with_trial_timeout_is_rejected_for_minimal_backend():
    with pytest.raises(ina.ConfigError, match="cannot exclude setup"):
        create_engine(len, backend=MinimalBackend(), setup=list, trial_timeout=1)


@pytest.mark.anyio
async def test_blocking_setup_of_async_objective_does_not_delay_the_end_of_the_run():
    async def objective(params):
        return 0

    def block_until_released():
        release.wait(20)
        finished.set()

    release, finished = threading.Event(), threading.Event()
    result = await create_engine(objective, setup=block_until_released, seconds=0.1).run()
    with anyio.move_on_after(0.1):
        await create_engine(objective, setup=block_until_released).run()
    assert (result.reason, finished.is_set()) == ("seconds", False)
    release.set()
