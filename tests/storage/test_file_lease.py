"""The lease file, and stores that are shared by hosts whose OS locks are separate.

Two `bindfs` mounts of one directory have separate locks, as NFS clients do with `nolock`.
"""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.storage import file_lease
from ina_async.storage.file_lease import FileLease, LeaseHeldError
from ina_async.storage.run_log import RunStatus, open_log

SPACE = {"x": ina.Float(0, 1)}
ENDLESS_RUN = """
    import sys, time
    import ina_async as ina

    def objective(params):
        if ina.current_trial().number == 5:
            print("blocked", flush=True)
            time.sleep(600)
        return params["x"]

    ina.Engine(objective, {"x": ina.Float(0, 1)}, backend="thread", strategy="adaptive",
               store=sys.argv[1]).run_sync()
"""
ASK_AND_TELL = """
    import sys
    import ina_async as ina

    search = ina.Search({"x": ina.Float(0, 1)}, strategy="adaptive", store=sys.argv[1])
    for _ in range(20):
        trial = search.ask()
        search.tell(trial, trial.params["x"])
        print(trial.number)
"""


@pytest.fixture
def mount_directory():
    """Return a function that mounts the directory "shared" at another path."""
    mount_points = []
    Path("shared").mkdir()

    def create_mount(name, *options):
        Path(name).mkdir()
        if not shutil.which("bindfs") or subprocess.call(["bindfs", *options, "shared", name]):
            pytest.skip("bindfs cannot mount here")
        mount_points.append(Path(name).resolve())
        return mount_points[-1]

    yield create_mount
    for mount_point in mount_points:
        subprocess.run(["fusermount", "-uz", mount_point], check=True)


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(file_lease, "LEASE_TIMEOUT_SECONDS", 0.3)


def start_endless_run(programs, store):
    process = programs.start(programs.write(ENDLESS_RUN), store)
    assert process.stdout.readline() == "blocked\n"
    return process


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_second_holder_is_rejected_until_release():
    lease = FileLease(Path("file"))
    with FileLease(Path("file")).acquire_lease():
        assert lease.get_holder().is_local
        with pytest.raises(LeaseHeldError), lease.acquire_lease():
            pass
    with lease.acquire_lease():
        assert lease.is_held()
    assert (lease.get_holder(), os.listdir()) == (None, [])


def test_copy_of_a_held_lease_is_not_held():
    with FileLease(Path("file")).acquire_lease():
        shutil.copy("file.lock", "copy.lock")
        assert FileLease(Path("copy")).get_holder() is None


def test_lease_of_another_host_expires(short_timeout):
    Path("file.lock").write_text(" other-host:1 ")
    lease = FileLease(Path("file"))
    with lease.acquire_lease():
        assert lease.get_holder().is_local


def test_writer_whose_lease_was_taken_over_stops_writing():
    def objective(params):
        Path("run.db.lock").unlink()
        return 0

    with pytest.raises(ina.StoreError, match="taken over"):
        ina.Engine(objective, SPACE, trials=2, backend="thread", store="run.db").run_sync()


def test_forked_child_does_not_keep_the_lease_of_its_killed_parent(programs):
    script = """
        import os, signal, time
        from pathlib import Path
        from ina_async.storage.file_lease import FileLease

        with FileLease(Path("file")).acquire_lease():
            if os.fork():
                os.kill(os.getpid(), signal.SIGKILL)
            print("forked", flush=True)
            time.sleep(600)
    """
    process = programs.start(programs.write(script))
    assert (process.stdout.readline(), process.wait()) == ("forked\n", -9)
    assert FileLease(Path("file")).get_holder() is None


def test_reading_a_killed_store_changes_no_file(programs):
    process = start_endless_run(programs, "killed/run.db")
    process.kill()
    process.wait()
    files, log = read_files("killed"), open_log("killed/run.db")
    assert (log.refresh_status(), len(log.trials)) == (RunStatus.KILLED, 6)
    assert read_files("killed") == files


@pytest.mark.slow
def test_two_hosts_ask_and_tell_without_losing_a_result(programs, mount_directory):
    script, hosts = programs.write(ASK_AND_TELL), [mount_directory("a"), mount_directory("b")]
    processes = [programs.start(script, host / "run.db") for host in hosts * 2]
    outputs = [process.communicate() for process in processes]
    assert [stderr for _, stderr in outputs] == [""] * 4
    assert sorted(int(line) for stdout, _ in outputs for line in stdout.split()) == [*range(80)]
    assert all(trial.score == trial.params["x"] for trial in ina.load("shared/run.db").trials)


@pytest.mark.slow
def test_host_sees_what_another_wrote_despite_its_attribute_cache(mount_directory):
    stores = [mount_directory(name, "-o", "attr_timeout=60") / "run.db" for name in "ab"]
    stores[1].touch()
    assert stores[1].stat().st_size == 0
    for store in stores * 3:
        ina.Search(SPACE, store=store).add({"x": 0.5}, {"score": 0, "text": "x" * 10_000})
    assert len(ina.load("shared/run.db").trials) == 6


@pytest.mark.slow
def test_second_host_reads_a_live_run_and_cannot_write(programs, mount_directory):
    first_host, second_host = mount_directory("a"), mount_directory("b")
    start_endless_run(programs, first_host / "run.db")
    file_names, log = sorted(os.listdir("shared")), open_log(second_host / "run.db")
    assert (log.refresh_status(), len(log.trials)) == (RunStatus.RUNNING, 6)
    with pytest.raises(ina.StoreError, match="another run is writing"):
        ina.Search(SPACE, store=second_host / "run.db")
    assert sorted(os.listdir("shared")) == file_names


@pytest.mark.slow
def test_store_works_without_shared_memory(programs, mount_directory, short_timeout):
    process = start_endless_run(programs, "shared/run.db")
    process.kill()
    process.wait()
    time.sleep(0.3)
    store = mount_directory("a", "-o", "direct_io") / "run.db"
    search = ina.Search.open(store)
    search.tell(5, 0.5)
    engine = ina.Engine(len, SPACE, trials=8, backend="thread", store=store, version="1")
    assert engine.run_sync() == ina.load(store)
    assert os.listdir("shared") == ["run.db"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_hard_link_to_a_live_or_killed_run_rejects_writers(programs, wait_until, is_killed):
    script = """
        import pathlib, time, ina_async as ina

        def objective(params):
            if ina.current_trial().number == 2:
                pathlib.Path("waiting").touch()
                while not pathlib.Path("continue").exists():
                    time.sleep(0.01)
            return 0

        space, options = {"x": ina.Float(0, 1)}, {"backend": "thread", "strategy": "classic"}
        ina.Engine(objective, space, trials=4, store="run.db", **options).run_sync()
    """
    process = programs.start(programs.write(script))
    wait_until(Path("waiting").exists)
    if is_killed:
        process.kill()
        process.wait()
    Path("link.db").hardlink_to("run.db")
    with pytest.raises(ina.StoreError, match="hard link"):
        ina.Search.open("link.db", strategy="classic").ask()
    Path("continue").touch()
    if is_killed:
        ina.Search.open("run.db", strategy="classic").tell(2, 0)
    else:
        assert process.wait() == 0
    assert ina.Search.open("link.db", strategy="classic").ask().number == (3 if is_killed else 4)
