import csv
import stat
import threading
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.observers import csv_file
from ina_async.observers.csv_file import CsvFile


def read_rows(path="trials.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def list_file_names():
    return sorted(path.name for path in Path().iterdir())


@pytest.fixture(autouse=True)
def short_retry_interval(monkeypatch):
    monkeypatch.setattr(csv_file, "RETRY_INTERVAL_SECONDS", 0.01)


@pytest.fixture
def file_lock(monkeypatch):
    """While this event is set, trials.csv behaves as on Windows when Excel has it open."""
    file_lock, open_path, replace_path = threading.Event(), Path.open, Path.replace

    def require_unlocked(path):
        if file_lock.is_set() and path.name == "trials.csv":
            raise PermissionError(13, "Permission denied", str(path))

    def open_unless_locked(path, mode="r", *arguments, **options):
        if mode != "r":
            require_unlocked(path)
        return open_path(path, mode, *arguments, **options)

    def replace_unless_locked(path, target):
        require_unlocked(target)
        return replace_path(path, target)

    monkeypatch.setattr(Path, "open", open_unless_locked)
    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    return file_lock


def run_engine(trial_count, **options):
    async def objective(params):
        return {"score": 0, f"metric{ina.current_trial().number}": 1}

    space = {"x": ina.Float(0, 1)}
    return ina.Engine(objective, space, trials=trial_count, observers=["csv"], **options).run_sync()


def test_rewrites_are_deferred_but_rows_are_not(monkeypatch):
    monkeypatch.setattr(csv_file, "REWRITE_ALLOWANCE_SECONDS", -1000)
    file = CsvFile(Path("trials.csv"), ["a"], [])
    file.append_row(["a", "b"], [1, 2])
    file.append_row(["a", "b", "c"], [3, None, 4])
    assert read_rows() == [["a"], ["1"], ["3"]]
    file.close()
    assert read_rows() == [["a", "b", "c"], ["1", "2", ""], ["3", "", "4"]]


def test_rows_are_kept_in_a_private_file_while_locked(file_lock, wait_until):
    Path("trials.csv").touch(0o600)
    file = CsvFile(Path("trials.csv"), ["a"], [[1]])
    file_lock.set()
    file.append_row(["a"], [2])
    file.append_row(["a", "b"], [3, 4])
    file.append_row(["a", "b"], [5, 6])
    assert [row[0] for row in read_rows("trials.csv.new")] == ["a", "1", "2", "3", "5"]
    assert stat.S_IMODE(Path("trials.csv.new").stat().st_mode) == 0o600
    file_lock.clear()
    wait_until(lambda: read_rows() == [["a", "b"], ["1", ""], ["2", ""], ["3", "4"], ["5", "6"]])
    file.close()
    assert list_file_names() == ["trials.csv"]


def test_file_that_stays_locked_is_completed_after_the_run(file_lock, wait_until):
    run_engine(1, store="run.db")
    file_lock.set()
    with pytest.warns(ina.ObserverWarning, match=r"complete log is in trials\.csv\.new"):
        result = run_engine(4, store="run.db")
    assert (result.reason, result.observer_failures, len(read_rows())) == ("trials", [], 2)
    file_lock.clear()
    wait_until(lambda: len(read_rows()) == 5)
    assert read_rows()[0][-1] == "metric3"


def test_pending_file_of_another_run_is_not_overwritten():
    run_engine(1)
    Path("trials.csv").rename("trials.csv.new")
    with pytest.raises(ina.LogError, match=r"trials\.csv\.new contains another run"):
        run_engine(1)


def test_deleted_file_is_restored():
    file = CsvFile(Path("trials.csv"), ["a"], [[1]])
    Path("trials.csv").unlink()
    file.append_row(["a"], [2])
    assert read_rows() == [["a"], ["1"], ["2"]]
