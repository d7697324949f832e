import anyio
import psutil
import pytest

import ina_async as ina

SCRIPT = """
    import os, signal, subprocess, sys, ina_async as ina
    from ina_async.backends import shutdown

    shutdown.SHUTDOWN_WAIT_SECONDS = 0
    signal.signal(signal.SIGTERM, lambda *arguments: None)
    calls = []

    def objective(params):
        calls.append(number := ina.current_trial().number)
        ina.log(cost=1)
        # The first call of trials 0 and 1 signals the process group. Trial 2 fails by itself.
        prefix = "kill -TERM 0;" if calls.count(number) == 1 and number < 2 else ""
        command = f"{prefix} echo {number}" if number < 2 else "exit 1"
        return float(subprocess.run(command, shell=True, capture_output=True).stdout)

    async def async_objective(params):
        return objective(params)

    backend, store = sys.argv[1], sys.argv[2] or None
    function = async_objective if backend == "async" else objective
    result = ina.Engine(function, {"x": ina.Int(0, 2)}, backend=backend, store=store).run_sync()
    print([(trial.status.value, trial.attempts, trial.total("cost")) for trial in result.trials])
"""


@pytest.mark.parametrize(("backend", "store"), [("thread", ""), ("async", "run.db")])
def test_signal_to_the_process_group_fails_no_trial(programs, backend, store):
    expected = [("ok", 1, 2.0), ("ok", 1, 2.0), ("failed", 1, 1.0)]
    assert programs.run(programs.write(SCRIPT), backend, store).stdout == f"{expected}\n"
    assert programs.find_live_processes() == []


@pytest.mark.anyio
async def test_concurrent_runs_share_one_sentinel_process():
    async def objective(params):
        await anyio.sleep_forever()

    def find_new_children():
        return set(psutil.Process().children()) - earlier_children

    earlier_children = set(psutil.Process().children())
    engine = ina.Engine(objective, {"x": ina.Float(0, 1)}, strategy="random")
    async with engine.start():
        async with engine.start(), engine.start():
            assert len(children := find_new_children()) == 1
        assert find_new_children() == children
    assert not find_new_children()
