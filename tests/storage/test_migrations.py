"""Stores that released versions wrote can be loaded and resumed."""

import shutil
from pathlib import Path

import ina_async as ina
from ina_async.storage.sqlite.schema import FORMAT_VERSION

STORED_RUNS_DIRECTORY = Path(__file__).parents[1] / "stored"
#: The position of `PRAGMA user_version`, the format version, in the header of an SQLite file.
USER_VERSION_BYTES = slice(60, 64)


def test_engine_resumes_format_1_store():
    shutil.copy(STORED_RUNS_DIRECTORY / "format-1.db", "run.db")
    stored = ina.load("run.db")
    expected_statuses = "ok failed ok crashed timeout ok ok ok ok pruned cancelled"
    assert [trial.status for trial in stored.trials] == expected_statuses.split()
    assert (stored.best.params, stored.best.score, stored.best.metrics) == (
        {"rate": 0.01, "shape": (8, 4), "scaler": "unit", "layers": 3, "verbose": -1},
        0.25,
        {"size": 12},
    )
    space = {
        "rate": ina.Float(0.001, 1, log=True),
        "shape": ina.Choice([(8, 4), None, True]),
        "scaler": ina.Choice({"unit": abs, "none": None}),
        "layers": ina.Int(1, 9, step=2, when={"scaler": "unit"}),
        "verbose": -1,
    }
    resumed = ina.Engine(
        lambda params: 1, space, trials=14, backend="thread", store="run.db", version="kept"
    ).run_sync()
    expected_records = [trial.to_dict() for trial in stored.trials[:10]]
    assert [trial.to_dict() for trial in resumed.trials[:10]] == expected_records
    assert [trial.status for trial in resumed.trials[10:]] == ["ok"] * 4


def test_format_1_store_is_unchanged_by_reading_and_migrated_by_first_write():
    shutil.copy(STORED_RUNS_DIRECTORY / "format-1.db", "run.db")
    store_bytes, stored = Path("run.db").read_bytes(), ina.load("run.db")
    assert Path("run.db").read_bytes() == store_bytes
    search = ina.Search(stored.space, store="run.db")
    assert search.result().trials == stored.trials
    assert Path("run.db").read_bytes() == store_bytes
    new_trial = search.ask()
    assert ina.load("run.db").trials == [*stored.trials, new_trial]
    assert Path("run.db").read_bytes()[USER_VERSION_BYTES] == FORMAT_VERSION.to_bytes(4)


def test_search_resumes_format_2_store():
    shutil.copy(STORED_RUNS_DIRECTORY / "format-2.db", "run.db")
    stored = ina.load("run.db")
    assert (stored.direction, stored.require, stored.reason) == (
        {"error": "minimize", "speed": "maximize"},
        {"size": ina.AtMost(4)},
        "trials",
    )
    assert [
        (trial.status, trial.feasible, trial.attempts, trial.total("cost"))
        for trial in stored.trials
    ] == [
        ("ok", True, 1, 0.5),
        ("ok", True, 2, 1),
        ("failed", True, 2, 1),
        ("ok", False, 1, 0.5),
    ]
    assert stored.best.params == {"rate": 0.01, "model": {"kind": "tree", "depth": 3}}
    assert [trial.scores for trial in stored.front] == [
        {"error": 0, "speed": 0},
        {"error": 1, "speed": 1},
    ]
    search = ina.Search.open("run.db")
    assert (search.ask().number, search.result().trials[:4]) == (4, stored.trials)
