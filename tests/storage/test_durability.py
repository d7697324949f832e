"""The main database file contains every result, despite kills, open_handles and backups."""

import os
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

import ina_async as ina

SPACE = {"x": ina.Float(0, 1)}
KILL_AFTER_20_TRIALS_SCRIPT = """
    import glob, os, shutil, signal, sqlite3, subprocess, sys, time
    import ina_async as ina

    def copy_store_and_kill(event):
        if event.kind == "evaluate" and event.trial.number == 8 and "backup" in sys.argv:
            for name in glob.glob("run.db*"):
                shutil.copy(name, f"copy-{name}")
            subprocess.run([sys.executable, "-m", "ina_async", "show", "run.db"], check=True)
            script = "import sqlite3; sqlite3.connect('run.db').execute('SELECT * FROM run')"
            subprocess.run([sys.executable, "-c", script], check=True)
            assert os.path.exists("run.db-wal")
        if event.kind == "evaluate" and event.trial.number == 19:
            os.kill(os.getpid(), signal.SIGKILL)

    def objective(params):
        time.sleep(0.06)
        return params["x"]

    ina.Engine(objective, {"x": ina.Float(0, 1)}, strategy="adaptive", backend="thread",
               store="run.db", observers=[copy_store_and_kill]).run_sync()
"""


def count_scored_trials(path):
    return sum(trial.status == "ok" for trial in ina.load(path).trials)


def run_engine(trials, objective=lambda params: params["x"], **options):
    options = {"backend": "thread", "store": "run.db", "version": "1"} | options
    return ina.Engine(objective, SPACE, trials=trials, **options).run_sync()


@pytest.mark.parametrize("mode", ["no-backup", "backup"])
def test_main_file_contains_every_published_result_after_kill(programs, mode):
    assert (
        "Warning"
        not in programs.run(programs.write(KILL_AFTER_20_TRIALS_SCRIPT), mode, code=-9).stderr
    )
    shutil.copy("run.db", "without-wal.db")
    assert count_scored_trials("without-wal.db") == count_scored_trials("run.db") >= 20
    assert len(run_engine(25, store="without-wal.db").trials) == 25


@pytest.mark.parametrize("file_names", [["run.db"], ["run.db", "run.db-wal"]])
def test_killed_store_loads_from_read_only_directory(programs, file_names):
    programs.run(programs.write(KILL_AFTER_20_TRIALS_SCRIPT), code=-9)
    Path("archive").mkdir()
    for file_name in file_names:
        Path(shutil.copy(file_name, "archive")).chmod(0o444)
    Path("archive").chmod(0o555)
    script = """
        import ctypes, ina_async as ina
        # Drop all capabilities, since root could otherwise write to a read-only directory.
        header, capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        getattr(ctypes.CDLL(None), "capset", lambda *_: None)(header, capabilities)
        print(len(ina.load("archive/run.db").trials) >= 20)
    """
    assert programs.run(programs.write(script)).stdout == "True\n"
    assert sorted(os.listdir("archive")) == file_names


def test_open_read_cursor_does_not_block_running_engine():
    open_handles = []

    def open_cursor(event):
        if isinstance(event, ina.Evaluated) and event.trial.number == 2:
            open_handles.append(sqlite3.connect("run.db", check_same_thread=False))
            open_handles.append(open_handles[0].execute("SELECT * FROM trials"))

    run_engine(30, observers=[open_cursor])
    assert count_scored_trials("run.db") == 30
    open_handles.pop().close()
    open_handles.pop().close()
    assert os.listdir() == ["run.db"]


def test_open_read_cursor_on_finished_store_raises_on_resume(monkeypatch):
    monkeypatch.setattr("ina_async.storage.sqlite.wal.BUSY_TIMEOUT_SECONDS", 0.1)
    run_engine(5)
    with closing(sqlite3.connect("run.db")) as connection:
        cursor = connection.execute("SELECT * FROM trials")
        with pytest.raises(ina.StoreError, match="another reader"):
            run_engine(6)
        cursor.close()
    assert len(run_engine(6).trials) == 6


def test_each_result_is_stored_on_file_system_without_wal_support(monkeypatch):
    connect = sqlite3.connect
    # The "unix-none" VFS has no shared memory, like some network file systems.
    monkeypatch.setattr(
        sqlite3, "connect", lambda name, **options: connect(f"{name}&vfs=unix-none", **options)
    )
    copy_paths = []

    def objective(params):
        copy_paths.append(shutil.copy("run.db", f"{len(copy_paths)}.db"))
        assert not Path("run.db-wal").exists()
        return 0

    run_engine(4, objective)
    assert list(map(count_scored_trials, copy_paths)) == [0, 1, 2, 3]


def test_results_reach_main_file_after_a_reader_closes_during_a_long_trial(wait_until):
    def count_results_in_main_file():
        trials = ina.load(shutil.copy("run.db", "alone.db")).trials
        return sum(trial.status == "ok" for trial in trials)

    def objective(params):
        number = ina.current_trial().number
        if number == 1:
            reader.append(sqlite3.connect("run.db", check_same_thread=False))
            reader[0].executescript("BEGIN; SELECT * FROM trials")
        if number == 5:
            reader[0].close()
            wait_until(lambda: count_results_in_main_file() == 5, 20)
        return 0

    reader, space = [], {"x": ina.Float(0, 1)}
    engine = ina.Engine(objective, space, trials=6, backend="thread", store="run.db")
    assert engine.run_sync().failures == []


def test_store_that_is_replaced_during_a_run_is_an_error():
    def objective(params):
        os.replace(shutil.copy("run.db", "synced.db"), "run.db")
        return 0

    engine = ina.Engine(objective, {"x": ina.Float(0, 1)}, backend="thread", store="run.db")
    with pytest.raises(ina.StoreError, match="replaced"):
        engine.run_sync()
    assert engine.snapshot().best.score == 0


def test_main_file_is_intact_after_the_disk_fills_up():
    async def objective(params):
        return {"score": params["x"], "text": "x" * 30_000}

    Path("small").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=600k", "none", "small"]).returncode:
        pytest.skip("mounting a small file system requires root")
    try:
        events, space = [], {"x": ina.Float(0, 1)}
        engine = ina.Engine(objective, space, store="small/run.db", observers=[events.append])
        with pytest.raises(ina.StoreError, match="cannot write"):
            engine.run_sync()
        stored_trials = ina.load(shutil.copy("small/run.db", "moved.db")).trials
    finally:
        subprocess.run(["umount", "small"], check=True)
    announced_trials = [event.trial for event in events if event.kind == "evaluate"]
    assert [t for t in stored_trials if t.status == "ok"] == announced_trials != []


def test_torn_copy_names_the_missing_file():
    def objective(params):
        if ina.current_trial().number == 3:
            Path("torn.db").write_bytes(Path("run.db").read_bytes()[:-20_000])
        time.sleep(0.06)  # Long enough for a checkpoint after each result.
        return {"score": 0, "text": "x" * 30_000}

    space = {"x": ina.Float(0, 1)}
    ina.Engine(objective, space, trials=4, backend="thread", store="run.db").run_sync()
    with pytest.raises(ina.StoreError, match=r"torn\.db-wal"):
        ina.load("torn.db")
