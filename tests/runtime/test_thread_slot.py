"""Many runs on one event loop."""

import threading
import time

import anyio
import pytest

import ina_async as ina

pytestmark = pytest.mark.anyio
SPACE = {"x": ina.Float(0, 1)}


async def objective(params):
    await anyio.sleep(0.001)
    return params["x"]


async def test_runs_propose_one_at_a_time_and_all_finish(monkeypatch):
    def count_overlaps(params):
        if threading.current_thread().name == "ina-coordinator":
            proposing_threads.add(threading.get_ident())
            time.sleep(0.001)
            overlap_counts.append(len(proposing_threads))
            proposing_threads.remove(threading.get_ident())
        return True

    monkeypatch.setattr("ina_async.runtime.thread_slot.MAX_HOLD_SECONDS", 60)
    proposing_threads, overlap_counts = set(), []
    options = {"trials": 8, "workers": 4, "strategy": "random", "constraint": count_overlaps}
    engines = [ina.Engine(objective, SPACE, **options) for _ in range(6)]
    async with anyio.create_task_group() as task_group:
        for engine in engines:
            task_group.start_soon(engine.run)
    assert [engine.snapshot().reason for engine in engines] == ["trials"] * 6
    assert set(overlap_counts) == {1}


async def test_run_that_blocks_in_a_proposal_does_not_block_others(monkeypatch, wait_async):
    def block(params):
        if threading.current_thread().name == "ina-coordinator":
            is_blocked.set()
            release.wait(60)
        return True

    monkeypatch.setattr("ina_async.runtime.thread_slot.MAX_HOLD_SECONDS", 0.02)
    is_blocked, release = threading.Event(), threading.Event()
    options = {"trials": 3, "strategy": "random"}
    async with ina.Engine(objective, SPACE, constraint=block, **options).start() as blocked_run:
        await wait_async(is_blocked.is_set)
        with anyio.fail_after(30):
            assert (await ina.Engine(objective, SPACE, **options).run()).reason == "trials"
        release.set()
        assert (await blocked_run.result()).reason == "trials"
