"""Delivery of events to observers: threads, ordering, backpressure and observer failures."""

import asyncio
import threading
import time

import anyio
import pytest

import ina_async as ina
from ina_async.testing import Recorder

pytestmark = pytest.mark.anyio
SPACE = {"x": ina.Float(0, 1)}


async def objective(params):
    return params["x"]


async def test_async_observer_runs_on_loop_and_sync_observer_on_one_other_thread():
    calls_by_observer = {"sync": [], "async": []}

    class SyncObserver:
        def __enter__(self):
            self("enter")

        def __exit__(self, *exc_info):
            self("exit")

        def __call__(self, event):
            calls_by_observer["sync"].append((event, threading.get_ident()))

    class AsyncObserver:
        async def __aenter__(self):
            await self("enter")

        async def __aexit__(self, *exc_info):
            await self("exit")

        async def __call__(self, event):
            await anyio.sleep(0.001)
            calls_by_observer["async"].append((event, threading.get_ident()))

    observers = [SyncObserver(), AsyncObserver(), recorder := Recorder()]
    await ina.Engine(objective, SPACE, trials=9, observers=observers).run()
    thread_ids = {}
    for name, calls in calls_by_observer.items():
        assert [event for event, _ in calls] == ["enter", *recorder.events, "exit"]
        thread_ids[name] = {thread_id for _, thread_id in calls}
    assert thread_ids["async"] == {threading.get_ident()} != thread_ids["sync"]
    assert len(thread_ids["sync"]) == 1


async def test_slow_observer_applies_backpressure_to_new_trials():
    trial_lags = []

    def observe_slowly(event):
        time.sleep(0.005)
        if isinstance(event, ina.Proposed):
            trial_lags.append(len(engine.snapshot().trials) - event.trial.number)

    engine = ina.Engine(
        objective, SPACE, trials=40, strategy="adaptive", observers=[observe_slowly]
    )
    await engine.run()
    assert len(trial_lags) == 40
    assert max(trial_lags) <= 5


async def test_observer_failure_on_started_aborts_before_any_trial():
    engine = ina.Engine(objective, SPACE, observers=[Recorder(), lambda event: 1 / 0])
    with pytest.raises(ZeroDivisionError):
        await engine.run()
    assert engine.snapshot().trials == []


async def test_observer_that_raises_or_blocks_later_is_detached():
    unblocked = threading.Event()

    def raise_on_fourth_event(event):
        return 1 / (3 - event.sequence)

    def block_on_fourth_event(event):
        unblocked.wait(60 * (event.sequence == 3))

    observers = [raise_on_fourth_event, block_on_fourth_event, recorder := Recorder()]
    with pytest.warns(ina.ObserverWarning):
        result = await ina.Engine(
            objective, SPACE, trials=9, observers=observers, observer_timeout=1
        ).run()
    unblocked.set()
    error_types = [failure.error.split(":")[0] for failure in result.observer_failures]
    assert error_types == ["ZeroDivisionError", "TimeoutError"]
    assert len(recorder.of(ina.Evaluated)) == 9


def test_observer_that_awaits_cancelled_future_is_reported_as_failed():
    async def await_future(event):
        if event.kind == "evaluate":
            (future := asyncio.Future()).cancel()
            await future

    with pytest.warns(ina.ObserverWarning):
        result = ina.Engine(objective, SPACE, trials=3, observers=[await_future]).run_sync()
    assert "cancelled" in result.observer_failures[0].error
