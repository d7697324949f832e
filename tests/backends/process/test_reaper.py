import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import ina_async as ina

LONG_TRIALS_SCRIPT = """
    import asyncio, os, subprocess, sys, time
    from pathlib import Path
    import anyio, ina_async as ina

    def objective(params):
        if (number := ina.current_trial().number) >= 2:
            subprocess.Popen(["sleep", "60"], start_new_session=number == 2)
            Path(f"running-{number}").touch()
            time.sleep(60)
        return 0

    async def run_until_stdin_closes():
        task = asyncio.create_task(engine.run())
        await asyncio.to_thread(sys.stdin.readline)
        task.cancel()
        await asyncio.wait([task])

    engine = ina.Engine(objective, {"x": ina.Float(0, 1)}, workers=2, store="run.db")
    try:
        match sys.argv[1]:
            case "sync": engine.run_sync()
            case "cancel": asyncio.run(run_until_stdin_closes())
            case async_library: anyio.run(engine.run, backend=async_library)
    except KeyboardInterrupt:
        print(*(trial.status for trial in engine.snapshot().trials))
"""


@pytest.mark.parametrize(
    ("run_mode", "signal_name"),
    [
        ("sync", "SIGINT"),
        ("asyncio", "SIGINT"),
        ("trio", "SIGINT"),
        ("sync", "SIGTERM"),
        ("sync", "SIGKILL"),
        ("cancel", None),
    ],
)
def test_no_descendant_outlives_the_run(programs, wait_until, run_mode, signal_name):
    process = programs.start(programs.write(LONG_TRIALS_SCRIPT), run_mode, stdin=subprocess.PIPE)
    wait_until(lambda: len(list(Path().glob("running-*"))) == 2)
    if signal_name == "SIGINT":
        os.killpg(process.pid, signal.SIGINT)
    elif signal_name:
        process.send_signal(signal.Signals[signal_name])
    else:
        process.stdin.close()
    wait_until(lambda: not programs.find_live_processes(), timeout=2)
    assert [trial.status for trial in ina.load("run.db").trials][:2] == ["ok", "ok"]
    assert list(programs.temporary_directory.iterdir()) == []
    if signal_name == "SIGINT":
        assert process.communicate() == ("ok ok cancelled cancelled\n", "")


def test_worker_with_changed_process_title_dies_with_parent(programs, wait_until):
    # A long title overwrites the environment block, and with it the worker's tag.
    script = """
        import os, pathlib, time, setproctitle, ina_async as ina

        def objective(params):
            setproctitle.setproctitle("training " * 100_000)
            pathlib.Path(f"worker-{os.getpid()}").touch()
            time.sleep(60)

        ina.Engine(objective, {"x": 1}).run_sync()
    """
    parent = programs.start(programs.write(script))
    (marker_file,) = wait_until(lambda: list(Path().glob("worker-*")))
    (worker,) = (child for child in parent.children() if marker_file.name == f"worker-{child.pid}")
    parent.send_signal(signal.SIGKILL)
    wait_until(lambda: not worker.is_running() or worker.status() == "zombie", 2)


SERVICE_SCRIPT = """
    import os, signal, sys, time
    from pathlib import Path
    import ina_async as ina

    def objective(params):
        if "objective-exits" in sys.argv:  # As PyTorch Lightning does.
            signal.signal(signal.SIGTERM, lambda *arguments: sys.exit(1))
        if not (marker := Path(f"running-{ina.current_trial().number}")).exists():
            ina.report(1, step=0)
            marker.touch()
            time.sleep(60)
        ina.report(0, step=1)
        return 0

    if "parent-continues" in sys.argv:
        signal.signal(signal.SIGTERM, lambda *arguments: None)
    options = {"trials": 2, "workers": 2, "store": "run.db", "version": "1"}
    ina.Engine(objective, {"x": ina.Float(0, 1)}, **options).run_sync()
"""


@pytest.mark.parametrize(
    "behaviors",
    [
        [],
        pytest.param(["parent-continues"], marks=pytest.mark.slow),
        pytest.param(["parent-continues", "objective-exits"], marks=pytest.mark.slow),
    ],
)
def test_sigterm_to_every_process_fails_no_trial(programs, wait_until, behaviors):
    parent = programs.start(programs.write(SERVICE_SCRIPT), *behaviors)
    wait_until(lambda: len(list(Path().glob("running-*"))) == 2)
    for process in parent.children(recursive=True):
        process.terminate()
    time.sleep(0.3)  # The parent process has time to notice that its workers died.
    parent.terminate()
    wait_until(lambda: not programs.find_live_processes())
    assert list(programs.temporary_directory.iterdir()) == []
    trials = ina.load("run.db").trials
    if behaviors:
        actual = [(trial.status, trial.attempts, trial.reports) for trial in trials]
        assert actual == [("ok", 1, {0: 1, 1: 0})] * 2
    else:
        assert [trial.status.is_finished for trial in trials] == [False, False]


def test_worker_dies_with_parent_whose_fork_survives(programs, wait_until):
    script = """
        import os, pathlib, threading, time, ina_async as ina

        def objective(params):
            pathlib.Path(f"worker-{os.getpid()}").touch()
            time.sleep(60)

        threading.Thread(target=ina.Engine(objective, {"x": 1}).run_sync).start()
        input()
        if os.fork() == 0:
            pathlib.Path("forked").touch()
        time.sleep(60)
    """
    parent = programs.start(programs.write(script), stdin=subprocess.PIPE)
    (marker_file,) = wait_until(lambda: list(Path().glob("worker-*")))
    (worker,) = (child for child in parent.children() if marker_file.name == f"worker-{child.pid}")
    print(file=parent.stdin, flush=True)
    wait_until(Path("forked").exists)
    parent.kill()
    wait_until(lambda: not worker.is_running() or worker.status() == "zombie", 10)
    wait_until(lambda: not list(programs.temporary_directory.iterdir()), 10)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["crash", "timeout"])
def test_killed_trial_leaves_no_joblib_memory_map(programs, ending):
    script = """
        import os, sys, time, joblib, numpy as np, ina_async as ina

        def get_directory(array):
            return os.path.dirname(array.filename)

        def objective(params):
            with joblib.Parallel(2) as parallel:
                (directory,) = parallel([joblib.delayed(get_directory)(np.ones(10**6))])
                ina.log(directory=directory, existed=bool(os.listdir(directory)))
                os._exit(1) if sys.argv[1] == "crash" else time.sleep(60)

        engine = ina.Engine(objective, {"x": 1}, trial_timeout=6)
        try:
            engine.run_sync()
        except ina.AllTrialsFailed:
            metrics = engine.snapshot().trials[0].metrics
            print(metrics["existed"], os.path.exists(metrics["directory"]))
    """
    result = programs.run(programs.write(script), ending)
    assert (result.stdout, result.stderr) == ("True False\n", "")
