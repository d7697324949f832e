import math
import sqlite3
import textwrap
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from ina_async.backends.import_guard.guard import ImportGuard

MODULE_PREAMBLE = """
import concurrent.futures, multiprocessing, os, subprocess, tempfile, threading, time
from pathlib import Path
COMMAND = "echo header > results.csv; echo done"

def write_header(delay=0):
    time.sleep(delay)
    Path("results.csv").write_text("header\\n")
"""
CONCURRENT_WRITERS = {
    "thread": "threading.Thread(target=write_header, args=[0.1]).start()",
    "executor": "concurrent.futures.ThreadPoolExecutor().submit(write_header).result()",
    "fork": "multiprocessing.get_context('fork').Process(target=write_header).start()",
    "system": "os.system(COMMAND)",
    "run": "subprocess.run(COMMAND, shell=True, check=True)",
    "remove": "os.system('rm -rf output'); os.mkdir('output'); write_header()",
}


def execute_import(source, cutoff_time=-math.inf, is_on_parent_host=True):
    code = compile(MODULE_PREAMBLE + textwrap.dedent(source), "module.py", "exec")
    with ImportGuard(is_on_parent_host).enable_protection(lambda: cutoff_time):
        exec(code, namespace := {})
    return namespace


def append_row():
    with open("results.csv", "a") as file:
        file.write("row\n")


@pytest.mark.parametrize("name", CONCURRENT_WRITERS)
def test_threads_and_processes_of_a_repeated_import_erase_no_row(name):
    execute_import(CONCURRENT_WRITERS[name], cutoff_time=math.inf)
    append_row()
    execute_import(CONCURRENT_WRITERS[name])
    assert Path("results.csv").read_text() == "header\nrow\n"


def test_each_import_gets_its_own_result_of_a_command():
    source = 'OUTPUT = subprocess.check_output("echo $$", shell=True)'
    assert execute_import(source)["OUTPUT"] != execute_import(source)["OUTPUT"]


@pytest.mark.parametrize(("is_on_parent_host", "expected"), [(True, "row\n"), (False, "header\n")])
def test_command_with_unused_result_runs_only_on_another_host(is_on_parent_host, expected):
    append_row()
    execute_import("os.system(COMMAND)", is_on_parent_host=is_on_parent_host)
    assert Path("results.csv").read_text() == expected


def test_each_import_gets_its_own_server_and_temporary_files():
    source = """
        server = subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        directory = tempfile.mkdtemp(dir=".")
        subprocess.run(["touch", f"{directory}/built"])
        os.remove(f"{directory}/built")
    """
    for message in (b"first", b"second"):
        assert execute_import(source)["server"].communicate(message)[0] == message


@pytest.mark.parametrize("worker_class", ["threading.Thread", "context.Process"])
def test_service_that_an_import_starts_writes_normally_afterwards(worker_class):
    source = f"""
        context = multiprocessing.get_context("fork")
        request = context.Event()
        service = {worker_class}(target=lambda: request.wait() and write_header(), daemon=True)
        service.start()
    """
    append_row()
    namespace = execute_import(source)
    namespace["request"].set()
    namespace["service"].join()
    assert Path("results.csv").read_text() == "header\n"


def test_thread_of_a_trial_writes_normally_during_an_import():
    append_row()
    request = threading.Event()
    thread = threading.Thread(target=lambda: request.wait() and append_row())
    thread.start()
    with ImportGuard().enable_protection(lambda: 0):
        request.set()
        thread.join()
    assert Path("results.csv").read_text() == "row\nrow\n"


@pytest.mark.slow
@pytest.mark.parametrize("worker_count", [1, 2])
def test_no_result_is_lost_when_workers_are_replaced(programs, worker_count):
    module = """
        import os, sqlite3, subprocess, threading, numpy
        from pathlib import Path

        def create_database():
            connection = sqlite3.connect(f"{__name__}.db", timeout=60)
            connection.execute("DROP TABLE IF EXISTS results")
            connection.execute("CREATE TABLE results (number)")
            return connection

        connection = create_database()
        flags = numpy.lib.format.open_memmap(f"{__name__}.npy", mode="w+", shape=(4,))
        flags[:] = -1
        os.system(f"echo header > {__name__}_shell.csv")
        OUTPUT = subprocess.check_output("echo header", shell=True)
        path = Path(f"{__name__}_thread.csv")
        threading.Thread(target=path.write_text, args=["header\\n"]).start()
        while not path.exists() or not path.stat().st_size:
            pass

        def record_result(number):
            assert OUTPUT == b"header\\n"
            flags[number] = number
            with connection:
                connection.execute("INSERT INTO results VALUES (?)", [number])
            for suffix in ("shell", "thread"):
                with open(f"{__name__}_{suffix}.csv", "a") as file:
                    print(number, file=file)
    """
    # The first imports of a module that only workers import are all unprotected.
    names = ["eager", "lazy"] if worker_count == 1 else ["eager"]
    for name in names:
        programs.write(module, f"{name}.py")
    script = f"""
        import importlib, os, eager, ina_async as ina

        def objective(params):
            number = ina.current_trial().number
            for name in {names}:
                importlib.import_module(name).record_result(number)
            return os._exit(1) if number < 2 else 0

        ina.Engine(objective, {{"x": ina.Int(0, 3)}}, workers={worker_count}).run_sync()
    """
    programs.run(programs.write(script))
    for name in names:
        assert list(np.load(f"{name}.npy")) == [0, 1, 2, 3]
        with closing(sqlite3.connect(f"{name}.db")) as connection:
            assert sorted(connection.execute("SELECT * FROM results")) == [(0,), (1,), (2,), (3,)]
        for suffix in ("shell", "thread"):
            header, *rows = Path(f"{name}_{suffix}.csv").read_text().split()
            assert (header, sorted(rows)) == ("header", ["0", "1", "2", "3"])
