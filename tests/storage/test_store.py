"""What an `Engine` writes to its store, and how it handles invalid files and write errors."""

import sqlite3
from contextlib import closing
from pathlib import Path

import anyio
import pytest

import ina_async as ina

SPACE = {"x": ina.Float(0, 1), "y": ina.Float(0, 1)}


async def compute_loss(params):
    return (params["x"] - 0.3) ** 2 + abs(params["y"] - 0.6)


def run_engine(objective=compute_loss, space=SPACE, **options):
    return ina.Engine(objective, space, **{"store": "run.db", "trials": 5} | options).run_sync()


def test_result_is_stored_before_observers_receive_it():
    def assert_trial_is_stored(event):
        if isinstance(event, ina.Evaluated):
            assert ina.load("run.db").trials[event.trial.number] == event.trial

    result = run_engine(trials=15, workers=3, observers=[assert_trial_is_stored])
    assert result.observer_failures == []
    assert ina.load("run.db") == result
    assert [path.name for path in Path().iterdir()] == ["run.db"]


def test_choice_values_keep_their_types_after_resume():
    values = [1, 1.0, True, 0, False, None, (100, 10)]
    space = {"value": ina.Choice(values), "formatter": ina.Choice({"text": repr})}

    async def objective(params):
        return len(params["formatter"](params["value"]))

    run_engine(objective, space, trials=4)
    result = run_engine(objective, space, trials=99)
    for trials in (result.trials, ina.load("run.db").trials):
        assert sorted(repr(trial.params["value"]) for trial in trials) == sorted(map(repr, values))
    assert anyio.run(objective, result.best.params) == result.best.score == 1


def test_invalid_store_files_are_rejected_and_unchanged():
    with closing(sqlite3.connect("other.db")) as connection:
        connection.execute("CREATE TABLE trials (x)")
    run_engine(store="newer.db")
    with closing(sqlite3.connect("newer.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    Path("notes.txt").write_text("my notes\n" * 50)
    Path("one-byte").write_text("x")
    expected_messages = {
        "other.db": "not an ina_async store",
        "one-byte": "not an ina_async store",
        "newer.db": "format 99.*upgrade",
        "notes.txt": "not a database",
    }
    for file_name, message in expected_messages.items():
        original_bytes = Path(file_name).read_bytes()
        for open_store in (ina.load, lambda path: run_engine(store=path)):
            with pytest.raises(ina.StoreError, match=message):
                open_store(file_name)
        assert Path(file_name).read_bytes() == original_bytes


def test_loading_missing_store_raises():
    with pytest.raises(ina.StoreError, match="no stored run"):
        ina.load("missing.db")


def test_second_engine_on_same_store_is_rejected(programs):
    source = "import ina_async as ina; ina.Engine(len, {'x': 1}, store='run.db').run_sync()"

    async def objective(params):
        return {"score": 0, "stderr": programs.run("-c", source, code=1).stderr}

    assert "another run is writing" in run_engine(objective, trials=1).best.metrics["stderr"]


@pytest.mark.slow
def test_full_disk_ends_run_and_published_results_are_stored(programs):
    source = """
        import resource, ina_async as ina

        async def objective(params):
            return params["x"]

        def print_trial_number(event):
            if event.kind == "evaluate":
                print(event.trial.number)

        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        space = {"x": ina.Float(0, 1)}
        ina.Engine(objective, space, store="run.db", observers=[print_trial_number]).run_sync()
    """
    process = programs.run(programs.write(source), code=1)
    assert "StoreError: cannot write the store" in process.stderr
    stored_numbers = [trial.number for trial in ina.load("run.db").trials if trial.status == "ok"]
    assert stored_numbers == list(map(int, process.stdout.split())) != []


def test_deleting_store_ends_run():
    async def objective(params):
        Path("run.db").unlink()
        return 0

    with pytest.raises(ina.StoreError, match="deleted"):
        run_engine(objective)
