import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import optuna
import pytest
from ina_async_optuna import OptunaMirror, trials_from_study

import ina_async as ina

SPACE = {"x": ina.Float(0, 1)}
SQLITE_URL = "sqlite:///optuna.db"


@pytest.fixture
def postgresql_url():
    """The URL of an empty database on a new server."""
    pytest.importorskip("psycopg")
    if not shutil.which("pg_config"):
        pytest.skip("PostgreSQL is not installed")
    binary_directory = subprocess.check_output(["pg_config", "--bindir"], text=True).strip()
    if not shutil.which("initdb", path=binary_directory):
        pytest.skip("the PostgreSQL server is not installed")
    user = "nobody" if os.geteuid() == 0 else None  # The server does not run as root.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:

        def run_program(name, *arguments):
            command = [f"{binary_directory}/{name}", "-D", directory, *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(directory, user)
        run_program("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-sync")
        run_program("pg_ctl", "start", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        yield f"postgresql+psycopg://test@127.0.0.1:{port}/postgres"
        run_program("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def storage_url(request):
    return SQLITE_URL if request.param == "sqlite" else request.getfixturevalue("postgresql_url")


def run_engine(*observers):
    async def objective(params):
        return 0

    return ina.Engine(objective, SPACE, trials=2, observers=observers).run_sync()


def test_concurrent_runs_create_one_database(storage_url):
    barrier = threading.Barrier(4)

    class SimultaneousMirror(OptunaMirror):
        def __enter__(self):
            barrier.wait()
            return self

    with ThreadPoolExecutor(4) as executor:
        mirrors = [SimultaneousMirror(storage_url) for _ in range(4)]
        results = list(executor.map(run_engine, mirrors))
    assert [result.observer_failures for result in results] == [[]] * 4
    assert [study.n_trials for study in optuna.get_all_study_summaries(storage_url)] == [2] * 4


def test_values_beyond_column_limits_round_trip(storage_url):
    names = ["a" * 600 + "1", "a" * 600 + "2", "nul\0"]

    async def objective(params):
        ina.report(0.5, step=1)
        ina.report(0.25, step=3 * 10**9)
        ina.report(0.125, step=2**70)
        return {"score": 0} | dict.fromkeys(names, 1)

    space, mirror = dict.fromkeys(names, SPACE["x"]), OptunaMirror(storage_url, "study")
    (expected,) = ina.Engine(objective, space, trials=1, observers=[mirror]).run_sync().trials
    study = optuna.load_study(study_name="study", storage=storage_url)
    (trial,) = trials_from_study(study)
    assert (trial.params, trial.metrics) == (expected.params, expected.metrics)
    assert trial.reports == {1: 0.5, 3 * 10**9: 0.25, 2**70: 0.125}
    assert study.trials[0].intermediate_values == {1: 0.5}


def test_database_that_is_locked_at_the_start_delays_writes():
    with closing(sqlite3.connect("optuna.db", check_same_thread=False)) as connection:
        connection.execute("BEGIN EXCLUSIVE")

        def unlock_database(event):
            if isinstance(event, ina.Finished):
                connection.rollback()

        run_engine(OptunaMirror(f"{SQLITE_URL}?timeout=0.01", "study"), unlock_database)
    assert len(optuna.load_study(study_name="study", storage=SQLITE_URL).trials) == 2


@pytest.mark.parametrize(
    "url", ["sqlite://me:hunter2@/a.db?password=hunter2", "sqlite:/me:hunter2@a"]
)
def test_password_in_invalid_url_is_masked(url):
    with pytest.raises(Exception, match="URL") as caught:
        run_engine(OptunaMirror(url))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
