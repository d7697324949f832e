import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import ina_async as ina

SPACE = {"x": ina.Float(0, 1)}


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_failure_mode_fails_one_trial_and_reports_its_cause():
    def objective(params):
        class UnpicklableError(Exception):
            def __reduce__(self):
                raise TypeError

        match ina.current_trial().number:
            case 1:
                if os.fork() == 0:  # The child keeps the pipes open, so loky misses the crash.
                    time.sleep(600)
                ctypes.string_at(0)
            case 2:
                sys.exit(3)
            case 3:
                raise UnpicklableError("cannot be pickled")
            case 4:
                os._exit(7)
            case 5:
                os.kill(os.getpid(), signal.SIGKILL)
            case 6:
                bytearray(2**60)
        return 0

    expected_failures = [
        ("crashed", "SIGSEGV"),
        ("failed", "SystemExit: 3"),
        ("failed", "in objective"),
        ("crashed", "code 7"),
        ("crashed", "out of memory"),
        ("failed", "MemoryError"),
    ]
    trials = ina.Engine(objective, SPACE, trials=9, workers=2).run_sync().trials
    assert [trial.status for trial in (trials[0], *trials[7:])] == ["ok"] * 3
    for trial, (status, cause) in zip(trials[1:7], expected_failures, strict=True):
        assert trial.status == status
        assert cause in trial.error


def test_timeout_kills_native_code_and_children_but_not_other_workers(wait_until):
    def objective(params):
        if ina.current_trial().number == 0:
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            Path("pids").write_text(f"{os.getpid()} {child.pid}")
            ctypes.PyDLL(None).sleep(600)  # Does not release the GIL.
        time.sleep(0.4)
        return 0

    def assert_processes_exit(event):
        if isinstance(event, ina.Evaluated) and event.trial.number == 0:
            pids = [int(pid) for pid in Path("pids").read_text().split()]
            wait_until(lambda: all(map(has_exited, pids)), 2)

    result = ina.Engine(
        objective, SPACE, trials=9, workers=2, trial_timeout=1, observers=[assert_processes_exit]
    ).run_sync()
    assert [trial.status for trial in result.trials] == ["timeout"] + ["ok"] * 8
    assert result.observer_failures == []


def test_worker_death_between_trials_fails_no_trial(wait_until):
    def kill_first_worker(params):
        """Act as the parameter constraint, which is called between trials."""
        trials = [trial for trial in engine.snapshot().trials if trial.metrics]
        if trials and not has_exited(pid := trials[0].metrics["pid"]):
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: not psutil.pid_exists(pid))
        return True

    engine = ina.Engine(
        lambda _: {"score": 0, "pid": os.getpid()}, SPACE, trials=4, constraint=kill_first_worker
    )
    trials = engine.run_sync().trials
    assert [trial.status for trial in trials] == ["ok"] * 4
    assert trials[0].metrics != trials[-1].metrics


@pytest.mark.slow
def test_trial_that_always_terminates_its_worker_crashes():
    def objective(params):
        return os.kill(os.getpid(), signal.SIGTERM) if ina.current_trial().number else 0

    trial = ina.Engine(objective, SPACE, trials=2).run_sync().trials[1]
    assert (trial.status, "SIGTERM" in trial.error) == ("crashed", True)


@pytest.mark.slow
@pytest.mark.parametrize("store", [None, "run.db"])
def test_cost_logged_before_sigterm_counts_towards_the_budget(store):
    def objective(params):
        if not os.path.exists("terminated"):
            ina.log(cost=3)
            os.mkdir("terminated")
            os.kill(os.getpid(), signal.SIGTERM)
        for step in range(1, 501):  # The log is compacted meanwhile.
            ina.log(cost=step / 250)
        return 0

    result = ina.Engine(objective, SPACE, budget={"cost": 7}, store=store).run_sync()
    trials = ina.load(store).trials if store else result.trials
    assert [(trial.metrics["cost"], trial.total("cost")) for trial in trials] == [(2, 5), (2, 2)]
