import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

SCRIPT = """
    import library, ina_async as ina
    {setup}
    ina.Engine(library.objective, {{"x": ina.Int(0, 1)}}).run_sync()
    print("done")
"""


def test_workers_write_to_the_generated_paths_of_the_parent(programs):
    module = """
        "The docstring."
        from __future__ import annotations
        import csv, os, sqlite3, uuid
        from pathlib import Path

        def create_directory(root):
            os.makedirs(path := f"{root}/{uuid.uuid4()}")
            return path

        DIRECTORY = Path("runs", str(uuid.uuid4()))
        "Not the docstring."
        DIRECTORY.mkdir(parents=True)
        (DIRECTORY / "config.json").write_text("{}")
        binary_file: Undefined = open(DIRECTORY / "rows.bin", "wb", buffering=0)
        DATABASE_DIRECTORY = create_directory("databases")
        connection = sqlite3.connect(f"{DATABASE_DIRECTORY}/rows.db", isolation_level=None)
        connection.execute("CREATE TABLE results (x)")
        writer = csv.DictWriter(open(f"{create_directory('tables')}/rows.csv", "w"), ["x"])
        writer.writeheader()

        def objective(params):
            assert __doc__ == "The docstring."
            binary_file.write(b"row")
            connection.execute("INSERT INTO results VALUES (1)")
            writer.writerow({"x": "row"})
            return 0
    """
    programs.write(module, "library.py")
    programs.run(programs.write(SCRIPT.format(setup="")))
    (run,), (database,), (table,) = (
        Path(name).iterdir() for name in ("runs", "databases", "tables")
    )
    assert (run / "rows.bin").read_bytes() == b"rowrow"
    assert (table / "rows.csv").read_text().split() == ["x", "row", "row"]
    with closing(sqlite3.connect(database / "rows.db")) as connection:
        assert len(connection.execute("SELECT * FROM results").fetchall()) == 2


OPEN_LOG = "open('train.log', 'w')"
ROWS = "row\nrow\ndone\n"


@pytest.mark.parametrize(
    ("redirection", "setup", "expected_log", "expected_stdout"),
    [
        (f"sys.stdout = {OPEN_LOG}; print('header')", "", f"header\n{ROWS}", ""),
        (f"sys.stdout = Tee(sys.stdout, {OPEN_LOG})", "", ROWS, ROWS),
        (f"log = {OPEN_LOG}; os.dup2(log.fileno(), 1)", "", ROWS, ""),
        (f"sys.stdout = {OPEN_LOG}", "import sys; sys.stdout = sys.__stdout__", "", ROWS),
        ("", f"import sys; sys.stdout = {OPEN_LOG}", ROWS, ""),
    ],
    ids=["file", "tee", "descriptor", "reverted", "script"],
)
def test_trials_print_to_where_the_parent_does(
    programs, redirection, setup, expected_log, expected_stdout
):
    module = f"""
        import os, sys

        class Tee:
            def __init__(self, *files):
                self.files = files

            def write(self, text):
                return [file.write(text) for file in self.files][0]

            def flush(self):
                for file in self.files:
                    file.flush()

        {redirection}

        def objective(params):
            print("row")
            return 0
    """
    programs.write(module, "library.py")
    assert programs.run(programs.write(SCRIPT.format(setup=setup))).stdout == expected_stdout
    assert Path("train.log").read_text() == expected_log
