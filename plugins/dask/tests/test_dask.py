import ctypes
import os
import socket
import ssl
import subprocess
import time
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import psutil
import pytest
from distributed import Client
from ina_async_dask import DaskBackend

import ina_async as ina
from ina_async.artifacts.metric_log import get_log_path
from ina_async.testing import Recorder, check_backend

SPACE = {"x": ina.Float(0, 1)}
LOOPBACK_FLAGS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
DISCARD_OUTPUT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@pytest.fixture
def client(programs, wait_until):
    """A client of a scheduler that runs in a separate process and has no workers yet."""
    programs.start(
        "-m",
        "dask",
        "scheduler",
        "--port",
        0,
        "--scheduler-file",
        "scheduler.json",
        *LOOPBACK_FLAGS,
        **DISCARD_OUTPUT,
    )
    with Client(scheduler_file="scheduler.json", set_as_default=False, timeout=60) as client:
        yield client


@pytest.fixture
def add_worker(programs, client):
    def start_worker(*options):
        return programs.start(
            "-m",
            "dask",
            "worker",
            client.scheduler.address,
            *LOOPBACK_FLAGS,
            *options,
            **DISCARD_OUTPUT,
        )

    return start_worker


def list_worker_plugins(client):
    names_by_worker = client.run(lambda dask_worker: list(dask_worker.plugins))
    return [name for names in names_by_worker.values() for name in names if name.startswith("ina-")]


@pytest.mark.slow
def test_backend_with_user_client_conforms_on_asyncio_and_trio(client, add_worker):
    add_worker("--nthreads", 2)
    for async_library in ("asyncio", "trio"):
        anyio.run(check_backend, DaskBackend(client), backend=async_library)
    assert client.submit(abs, -1).result() == 1
    assert list_worker_plugins(client) == []


@pytest.mark.slow
def test_dask_worker_survives_trial_crash_and_timeout(client, add_worker):
    def objective(params):
        match ina.current_trial().number:
            case 0:
                ctypes.string_at(0)
            case 1:
                ctypes.PyDLL(None).sleep(600)
        return 0

    add_worker("--nthreads", 1)
    client.wait_for_workers(1)
    worker_pids = client.run(os.getpid)
    result = ina.Engine(
        objective, SPACE, backend=DaskBackend(client), trials=4, workers=3, trial_timeout=1
    ).run_sync()
    assert [trial.status for trial in result.trials] == ["crashed", "timeout", "ok", "ok"]
    assert client.run(os.getpid) == worker_pids


@pytest.mark.slow
@pytest.mark.parametrize("stop_method", ["kill", "terminate"])
def test_run_continues_when_dask_worker_is_replaced(client, add_worker, stop_method):
    first_worker, recorder = add_worker("--nthreads", 2, "--no-nanny"), Recorder()

    def objective(params):
        time.sleep(0.3)
        return {"score": params["x"], "parent_pid": os.getppid()}

    def replace_worker(event):
        if isinstance(event, ina.Evaluated) and event.trial.number == 1:
            getattr(first_worker, stop_method)()
            add_worker("--nthreads", 2, "--no-nanny")

    result = ina.Engine(
        objective,
        SPACE,
        backend=DaskBackend(client),
        trials=10,
        workers=2,
        observers=[replace_worker, recorder],
    ).run_sync()
    assert [trial.score for trial in result.trials] == [
        trial.params["x"] for trial in result.trials
    ]
    assert sorted(event.trial.number for event in recorder.of(ina.Evaluated)) == list(range(10))
    assert len({trial.metrics["parent_pid"] for trial in result.trials}) == 2


def drop_connection(client):
    client.loop.add_callback(client.scheduler_comm.comm.abort)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["during trial", "between trials"])
def test_run_continues_when_client_reconnects(client, add_worker, wait_until, moment):
    add_worker("--nthreads", 1, "--no-nanny")

    def objective(params):
        if (
            moment == "during trial"
            and ina.current_trial().number == 1
            and not Path("running").exists()
        ):
            Path("running").touch()
            time.sleep(600)
        return params["x"]

    class InterruptedBackend(DaskBackend):
        @asynccontextmanager
        async def open(self, objective, workers):
            async def evaluate_after_reconnect(task):
                if moment == "between trials" and task.number == 1:
                    drop_connection(client)
                    await anyio.to_thread.run_sync(
                        wait_until, lambda: not list_worker_plugins(client)
                    )
                return await evaluate(task)

            async with super().open(objective, workers) as evaluate:
                yield evaluate_after_reconnect

    def interrupt_trial(event):
        if moment == "during trial" and isinstance(event, ina.Proposed) and event.trial.number == 1:
            wait_until(Path("running").exists)
            drop_connection(client)

    options = {"backend": InterruptedBackend(client), "observers": [interrupt_trial]}
    result = ina.Engine(objective, SPACE, trials=4, **options).run_sync()
    assert [(trial.status, trial.attempts) for trial in result.trials] == [("ok", 1)] * 4
    assert list_worker_plugins(client) == []


@pytest.mark.slow
@pytest.mark.parametrize("stop_method", ["kill", "terminate"])
def test_run_fails_when_scheduler_does_not_return(client, add_worker, wait_until, stop_method):
    add_worker("--nthreads", 1, "--no-nanny")
    scheduler = psutil.Process(client.run_on_scheduler(os.getpid))

    def objective(params):
        Path("running").touch()
        time.sleep(600)

    def stop_scheduler(event):
        if isinstance(event, ina.Proposed):
            wait_until(Path("running").exists)
            getattr(scheduler, stop_method)()

    with Client(client.scheduler.address, set_as_default=False, timeout=3) as run_client:
        options = {"backend": DaskBackend(run_client), "observers": [stop_scheduler], "seconds": 90}
        with pytest.raises(ina.BackendError, match="unreachable"):
            ina.Engine(objective, SPACE, **options).run_sync()


BLOCKING_SCRIPT = """
    import os, sys, time
    from pathlib import Path
    import ina_async as ina, ina_async_dask, distributed

    def objective(params):
        Path("running.tmp").write_text(str(os.getpid()))
        Path("running.tmp").rename("running")
        time.sleep(600)

    backend = "dask"
    if sys.argv[1:]:
        backend = ina_async_dask.DaskBackend(distributed.Client(sys.argv[1]))
    ina.Engine(objective, {"x": ina.Float(0, 1)}, backend=backend).run_sync()
"""


def test_shared_cluster_is_cleaned_up_after_application_is_killed(
    client, add_worker, programs, wait_until
):
    add_worker("--nthreads", 1)
    application = programs.start(programs.write(BLOCKING_SCRIPT), client.scheduler.address)
    wait_until(Path("running").exists)
    application.kill()
    wait_until(lambda: not psutil.pid_exists(int(Path("running").read_text())), 10)
    wait_until(lambda: not list_worker_plugins(client), 10)


def can_connect_anonymously(address):
    """Return whether the server sends Dask's handshake to a TLS client without a certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(address, timeout=60) as connection:
        try:
            with context.wrap_socket(connection) as tls_connection:
                return bool(tls_connection.recv(1))
        except (ssl.SSLError, ConnectionError) as error:
            return getattr(error, "reason", None) == "WRONG_VERSION_NUMBER"  # Plain TCP.


def test_local_cluster_requires_its_key_and_exits_with_application(programs, wait_until):
    application = programs.start(programs.write(BLOCKING_SCRIPT))
    wait_until(Path("running").exists)
    connections = [
        entry for process in programs.find_live_processes() for entry in process.net_connections()
    ]
    addresses = [entry.laddr for entry in connections if entry.status == "LISTEN"]
    assert [address.ip for address in addresses] == ["127.0.0.1"] * 2  # No HTTP servers.
    for address in addresses:
        assert not can_connect_anonymously(address)
    application.kill()
    wait_until(lambda: not programs.find_live_processes(), 2)
    assert list(programs.temporary_directory.iterdir()) == []


@pytest.mark.slow
def test_local_cluster_ignores_dask_configuration_and_keeps_environment(programs, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__LIFETIME__DURATION", "10ms")
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__BLOCKED_HANDLERS", "['gather']")
    programs.write("def objective(params): return params['x']", "tuning.py")
    script = """
        import os, ina_async as ina, tuning
        original_environment = dict(os.environ)
        space = {"x": ina.Float(0, 1)}
        result = ina.Engine(tuning.objective, space, backend="dask", trials=6, workers=2).run_sync()
        print(*(trial.status for trial in result.trials), dict(os.environ) == original_environment)
    """
    completed = programs.run(programs.write(script))
    assert (completed.stdout, completed.stderr) == ("ok ok ok ok ok ok True\n", "")


@pytest.mark.slow
@pytest.mark.anyio
async def test_run_can_be_watched_resized_and_aborted(anyio_backend):
    def objective(params):
        task = ina.current_trial()
        if task.number == 1 and not (marker := task.folder / "deferred").exists():
            marker.touch()
            raise ina.RetryAfter(0.01)
        ina.log(pid=os.getpid())
        for step in range(100):
            ina.report(1 / (step + 1), step)
        time.sleep(600)

    options = {"backend": "dask", "trials": 2, "store": "run.db", "limiter": anyio.Semaphore(2)}
    with anyio.fail_after(120):
        async with ina.Engine(objective, SPACE, **options).start() as run:
            run.set_worker_count(2)
            pids = {}
            async for event in run.events():
                if isinstance(event, ina.Reported) and 99 in event.trial.reports:
                    pids[event.trial.number] = event.trial.metrics["pid"]
                    if len(pids) == 2:
                        run.abort_trial(0)
                        run.abort_trial(1)
    trials = ina.load("run.db").trials
    assert [(trial.status, max(trial.reports)) for trial in trials] == [("aborted", 99)] * 2
    assert not any(map(psutil.pid_exists, pids.values()))


@pytest.mark.slow
def test_progress_arrives_from_a_worker_without_the_stores_directory(client, add_worker):
    async def find_report():
        task = ina.Task(
            0, {}, metric_log_path=get_log_path(Path("missing/run.db").resolve(), "a", 0)
        )
        pool = DaskBackend(client).open(objective, 1)
        async with pool as evaluate, anyio.create_task_group() as task_group:
            task_group.start_soon(evaluate, task)
            with anyio.fail_after(60):
                while "0.25" not in task.read_progress():
                    await anyio.sleep(0.02)
            task_group.cancel_scope.cancel()
        return task.merge_logged_metrics(ina.Outcome(ina.Status.CANCELLED)).reports

    def objective(params):
        ina.report(0.25, step=3)
        time.sleep(600)

    add_worker()
    assert anyio.run(find_report) == {3: 0.25}
