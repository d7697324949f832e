import sqlite3
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from ina_async.backends.import_guard.guard import ImportGuard

MODULE_PREAMBLE = """
import os, sqlite3
connection = sqlite3.connect("results.db")
"""
TABLE_WRITERS = {
    "drop": """
        connection.execute("DROP TABLE IF EXISTS results")
        connection.execute("CREATE TABLE results (name)")
        connection.executemany("INSERT INTO results VALUES (?)", iter([["first"]]))
    """,
    "delete": """
        connection.execute("PRAGMA journal_mode = WAL")
        cursor = connection.cursor()
        cursor.execute("CREATE TABLE IF NOT EXISTS results (name)")
        cursor.execute("BEGIN IMMEDIATE")
        cursor.execute("/* reset */ DELETE FROM results")
        cursor.execute("INSERT INTO results VALUES (:name)", {"name": "first"})
    """,
    "script": """
        connection.executescript('''
            BEGIN; DROP TABLE IF EXISTS results; CREATE TABLE results (name DEFAULT 'a;b');
            INSERT INTO results VALUES ('first'); COMMIT; -- done
        ''')
    """,
    "remove": """
        connection.close()
        os.remove("results.db")
        connection = sqlite3.connect("file:results.db", uri=True)
        connection.execute("CREATE TABLE results AS SELECT 'first' AS name")
    """,
    "attach": """
        connection = sqlite3.connect(":memory:")
        connection.execute("ATTACH 'results.db' AS disk")
        connection.execute("DROP TABLE IF EXISTS disk.results")
        connection.execute("CREATE TABLE disk.results AS SELECT 'first' AS name")
    """,
    "pandas": """
        import pandas
        frame = pandas.DataFrame({"name": ["first"]})
        frame.to_sql("results", connection, if_exists="replace", index=False)
    """,
    "sqlalchemy": """
        import pandas, sqlalchemy
        engine = sqlalchemy.create_engine("sqlite:///results.db")
        frame = pandas.DataFrame({"name": ["first"]})
        frame.to_sql("results", engine, if_exists="replace", index=False)
    """,
}


def insert_row(connection, name):
    with connection:
        connection.execute("INSERT INTO results VALUES (?)", [name])


def read_names():
    with closing(sqlite3.connect("results.db")) as connection:
        return [name for (name,) in connection.execute("SELECT name FROM results")]


@pytest.mark.parametrize("name", TABLE_WRITERS)
def test_repeated_import_leaves_rows_unchanged_and_its_connection_usable(name):
    source = MODULE_PREAMBLE + textwrap.dedent(TABLE_WRITERS[name]) + "connection.commit()"
    exec(source, parent_globals := {})
    insert_row(parent_globals["connection"], "second")
    with ImportGuard(Path()).enable_protection(lambda: 0):
        exec(source, worker_globals := {})
    insert_row(worker_globals["connection"], "third")
    assert read_names() == ["first", "second", "third"]


def test_new_and_temporary_databases_are_written():
    with closing(sqlite3.connect("results.db")) as connection:
        connection.execute("CREATE TABLE results AS SELECT 'first' AS name")
    with ImportGuard(Path()).enable_protection(lambda: 0):
        connections = [sqlite3.connect(path) for path in ("new.db", ":memory:", "results.db")]
        for connection, schema in zip(connections, ["main", "main", "temp"], strict=True):
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(f"CREATE TABLE {schema}.cache (n); PRAGMA foreign_keys = ON")
            connection.executemany("INSERT INTO cache VALUES (?)", [[1], [2]])
        with pytest.raises(sqlite3.OperationalError, match="no such table"):
            connection.execute("SELECT * FROM missing")
    for connection in connections:
        assert connection.execute("SELECT sum(n) AS total FROM cache").fetchone()["total"] == 3
        assert connection.execute("PRAGMA foreign_keys").fetchone()[0] == 1


@pytest.mark.slow
def test_module_that_reads_back_its_skipped_insert_is_loaded(programs):
    module = """
        from __future__ import annotations
        from sqlalchemy import Column, Integer, String, create_engine
        from sqlalchemy.orm import Session, declarative_base

        Base, engine = declarative_base(), create_engine("sqlite:///results.db")

        class Row(Base):
            __tablename__ = "results"
            id, name = Column(Integer, primary_key=True), Column(String)

        def add_row(name):
            with Session(engine) as session:
                session.add(row := Row(name=name))
                session.commit()
                return row.id

        Base.metadata.drop_all(engine)
        Base.metadata.create_all(engine)
        FIRST_ID = add_row("first")

        def get_first_id() -> UndefinedType:
            return FIRST_ID
    """
    programs.write(module, "database.py")
    script = """
        import os, database, ina_async as ina

        def objective(params):
            database.add_row(f"{(number := ina.current_trial().number)} {database.get_first_id()}")
            return os._exit(1) if number == 0 else 0

        ina.Engine(objective, {"x": ina.Int(0, 1)}).run_sync()
    """
    programs.run(programs.write(script))
    assert read_names() == ["first", "0 1", "1 1"]
