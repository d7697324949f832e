"""Metrics that an objective records with `ina.log`."""

import os
import pickle
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

import ina_async as ina
from ina_async.artifacts import metric_log

SPACE = {"x": ina.Float(0, 1)}


@pytest.mark.anyio
@pytest.mark.parametrize("backend", ["async", "process"])
async def test_logged_metrics_are_kept_after_success_failure_and_timeout(backend):
    async def objective(params):
        ina.log(cost=1, stage="early")
        ina.log(cost=2)
        ina.report(0.5, step=3)
        number = ina.current_trial().number
        assert number != 1
        await anyio.sleep(60 * (number == 2))
        return {"score": 0, "stage": "done"}

    result = await ina.Engine(objective, SPACE, trials=3, trial_timeout=1, backend=backend).run()
    assert [
        (trial.status, trial.metrics["cost"], trial.metrics["stage"]) for trial in result.trials
    ] == [("ok", 2, "done"), ("failed", 2, "early"), ("timeout", 2, "early")]
    assert [trial.reports for trial in result.trials] == [{3: 0.5}] * 3


def test_logging_from_another_thread_requires_process_backend():
    def objective(params):
        with ThreadPoolExecutor(1) as executor:
            executor.submit(ina.log, cost=1).result()
        return 0

    result = ina.Engine(objective, SPACE, trials=1, backend="process").run_sync()
    assert result.best.metrics == {"cost": 1}
    with pytest.raises(ina.AllTrialsFailed, match="which trial this thread"):
        ina.Engine(objective, SPACE, trials=1, backend="thread").run_sync()


def test_log_size_is_proportional_to_the_current_metrics():
    def objective(params):
        ina.log(first=1)
        for step in range(300):
            ina.log(history=[0.123456789] * step)
            sizes.append(os.path.getsize("log"))
        return 0

    sizes = []
    ina.Task(0, {}, metric_log_path="log").run(objective)
    metrics = metric_log.read_metrics("log")
    assert metrics == {"first": 1, "history": [0.123456789] * 299}
    assert max(sizes) < 5 * len(str(metrics))
    assert os.listdir() == ["log"]


def test_deleted_log_is_written_again_in_full():
    def objective(params):
        ina.log(first=1)
        os.unlink("log")
        ina.log(second=2)

    ina.Task(0, {}, metric_log_path="log").run(objective)
    assert metric_log.read_metrics("log") == {"first": 1, "second": 2}


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_log_has_the_permissions_of_its_store(mode):
    (store := Path("run.db")).touch(mode)
    path = metric_log.get_log_path(store, "ab", 0)
    ina.Task(0, {}, metric_log_path=path).run(lambda params: ina.log(cost=1))
    assert os.stat(path).st_mode == store.stat().st_mode


@pytest.mark.parametrize(
    ("backend", "expected_modes"),
    [("process", [0o600]), ("thread", []), pytest.param("async", [], marks=pytest.mark.slow)],
)
def test_log_without_store_is_private_and_deleted_after_sigterm(
    programs, wait_until, backend, expected_modes
):
    script = f"""
        import anyio, ina_async as ina

        async def objective(params):
            ina.log(prompt="confidential")
            open("running", "w").close()
            await anyio.sleep(60)

        ina.Engine(objective, {{"x": 1}}, backend={backend!r}).run_sync()
    """
    parent = programs.start(programs.write(script))
    wait_until(Path("running").exists)
    logs = programs.temporary_directory.glob("ina-log-*")
    assert [stat.S_IMODE(path.stat().st_mode) for path in logs] == expected_modes
    parent.send_signal(signal.SIGTERM)
    wait_until(lambda: not programs.find_live_processes())
    assert list(programs.temporary_directory.iterdir()) == []


def test_published_progress_counts_unless_the_file_is_readable():
    task = ina.Task(0, {}, metric_log_path=metric_log.get_log_path(Path("run.db"), "ab", 0))
    remote_task, outcome = pickle.loads(pickle.dumps(task)), ina.Outcome(ina.Status.CANCELLED)

    def objective(params):
        ina.log(cost=1)
        task.publish_progress(remote_task.read_progress())
        ina.log(cost=2)

    remote_task.run(objective)
    assert task.merge_logged_metrics(outcome).metrics == {"cost": 2}
    assert task.merge_logged_metrics(outcome).metrics == {"cost": 1}  # The file is deleted by now.
