"""Stores of the released formats 1 and 2."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.storage.sqlite import schema

STORED_FILES = sorted((Path(__file__).parents[2] / "stored").glob("format-[12]*.db"))


@pytest.fixture(params=STORED_FILES, ids=lambda path: path.stem)
def store(request):
    return Path(shutil.copy(request.param, "run.db"))


def query_rows(statement):
    with closing(sqlite3.connect("run.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def test_reading_leaves_the_file_unchanged(store):
    content = store.read_bytes()
    assert ina.Search.open(store).result() == ina.load(store)
    assert store.read_bytes() == content
    assert list(Path().iterdir()) == [store]


def test_first_write_migrates_every_row_and_keeps_the_documented_tables(store):
    columns = [
        name for _, name, *_ in query_rows("PRAGMA table_info(trials)") if name != "revision"
    ]
    select_trials = f"SELECT {', '.join(columns)} FROM trials ORDER BY number"
    expected, expected_rows = ina.load(store), query_rows(select_trials)
    search = ina.Search.open(store)
    search.add(expected.best.plain_params, RuntimeError())
    assert query_rows("PRAGMA user_version") == [(schema.FORMAT_VERSION,)]
    assert ina.load(store).trials[:-1] == expected.trials
    assert query_rows(select_trials)[:-1] == expected_rows
    metadata = {key: json.loads(value) for key, value in query_rows("SELECT * FROM run")}
    assert (metadata["run_id"], metadata["is_ask_and_tell"]) == (expected.run_id, True)


def test_failed_migration_leaves_the_old_format(store, monkeypatch):
    content, search = store.read_bytes(), ina.Search.open(store)
    monkeypatch.setattr(schema, "VALUES_CLAUSE", "VALUES (missing_column)")
    with pytest.raises(ina.StoreError, match="cannot write"):
        search.add(search.best.plain_params, RuntimeError())
    assert store.read_bytes() == content


def test_constraint_is_inferred_from_an_excluded_trial():
    shutil.copy(STORED_FILES[-1], "run.db")
    query_rows("UPDATE trials SET feasible = 0 WHERE number = 0")
    search = ina.Search.open("run.db")
    assert search.best.number == 1
    with pytest.raises(ina.ConfigError, match="written with a constraint"):
        search.ask()


def test_endless_view_instead_of_a_table_is_rejected(store):
    query_rows("DROP TABLE trials")
    query_rows(
        "CREATE VIEW trials AS WITH RECURSIVE endless(number) AS "
        "(SELECT 0 UNION ALL SELECT number + 1 FROM endless) SELECT * FROM endless"
    )
    with pytest.raises(ina.StoreError, match="no table 'trials'"):
        ina.load(store)
