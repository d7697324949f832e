"""`trial_timeout` while the application is suspended or its event loop is blocked."""

import time
from pathlib import Path

import anyio
import pytest

import ina_async as ina

SCRIPT = """
    import sys, anyio, ina_async as ina

    async def objective(params):
        open("running", "w").close()
        await anyio.sleep(float(sys.argv[2]))
        return 0

    engine = ina.Engine(objective, {"x": 1}, trial_timeout=1.5, backend=sys.argv[1])
    try:
        engine.run_sync()
    finally:
        print(engine.snapshot().trials[0].status)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "suspends_workers", "trial_seconds", "expected_status"),
    [
        ("process", False, 0.3, "ok"),
        ("process", True, 0.3, "ok"),
        ("async", False, 0.3, "ok"),
        ("process", False, 1.8, "timeout"),
    ],
)
def test_suspension_does_not_count_against_trial_timeout(
    programs, wait_until, backend, suspends_workers, trial_seconds, expected_status
):
    parent = programs.start(programs.write(SCRIPT), backend, trial_seconds)
    processes = wait_until(lambda: Path("running").exists() and [parent])
    processes += parent.children() if suspends_workers else []
    for process in processes:
        process.suspend()
    time.sleep(2)
    for process in processes:
        process.resume()
    assert parent.communicate()[0] == f"{expected_status}\n"


@pytest.mark.anyio
async def test_outcome_that_arrives_while_the_event_loop_is_blocked_is_accepted():
    async def receive_outcome():
        await anyio.sleep(0.01)
        time.sleep(0.3)
        await anyio.sleep(0.01)
        return ina.Outcome("ok", 0, seconds=0.01)

    assert (await ina.Task(0, {}, timeout=0.1).within_timeout(receive_outcome())).status == "ok"


@pytest.mark.parametrize("timeout", [None, 60])
def test_duration_ignores_changes_of_the_wall_clock(monkeypatch, timeout):
    def objective(params):
        earlier_time = time.time() - 3600
        monkeypatch.setattr(time, "time", lambda: earlier_time)
        return 0

    assert 0 <= ina.Task(0, {}, timeout=timeout).run(objective).seconds < 60
