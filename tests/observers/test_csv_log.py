import csv
import shutil
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

import ina_async as ina
from ina_async.testing import Recorder

pytestmark = pytest.mark.anyio
SPACE = {"x": ina.Float(0, 1)}


def read_rows(path="trials.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


async def test_late_metrics_text_and_none_are_written():
    async def objective(params):
        late_metrics = {"late": "-a,\n", "x": 1} if ina.current_trial().number == 9 else {}
        return {"score": params["x"]} | late_metrics

    space = SPACE | {"text": ina.Choice(["=1+1"]), "nothing": None, "negative": -1}
    observers = [
        ina.CsvLog("trials.csv"),
        ina.CsvLog("logs/best.csv", improvements_only=True),
        recorder := Recorder(),
    ]
    result = await ina.Engine(objective, space, trials=12, observers=observers).run()
    rows = read_rows()
    assert [float(row["x"]) for row in rows] == [trial.params["x"] for trial in result.trials]
    assert [row["late"] for row in rows] == [""] * 9 + ["'-a,\n", "", ""]
    expected_cells = {"text": "'=1+1", "nothing": "None", "negative": "-1", "metric_x": "1"}
    assert rows[9].items() >= expected_cells.items()
    improved_numbers = [event.trial.number for event in recorder.of(ina.Improved)]
    assert [int(row["number"]) for row in read_rows("logs/best.csv")] == improved_numbers
    assert sorted(path.name for path in Path().iterdir()) == ["logs", "trials.csv"]


async def test_metric_beyond_field_size_limit_survives_new_column_and_resume():
    curve = [step / 7 for step in range(8000)]

    async def objective(params):
        return {"score": 0, "curve": curve, f"late{ina.current_trial().number}": 1}

    original_limit = csv.field_size_limit()
    for trial_count in (2, 3):
        options = {"store": "run.db", "version": "1", "observers": ["csv"]}
        result = await ina.Engine(objective, SPACE, trials=trial_count, **options).run()
        assert result.observer_failures == []
    header, *lines = Path("trials.csv").read_text().splitlines()
    assert header.endswith("curve,late0,late1,late2")
    assert [line.split(f'"{curve}"')[1] for line in lines] == [",1,,", ",,1,", ",,,1"]
    assert csv.field_size_limit() == original_limit < len(str(curve))


async def test_rows_are_written_during_the_run():
    row_counts = []

    async def objective(params):
        with anyio.fail_after(30):
            while len(read_rows()) < ina.current_trial().number:
                await anyio.sleep(0.01)
        row_counts.append(len(read_rows()))
        return 0

    await ina.Engine(objective, SPACE, trials=3, observers=["csv"]).run()
    assert row_counts == [0, 1, 2]


async def test_file_with_another_run_or_other_data_is_not_overwritten():
    async def objective(params):
        return params["x"]

    await ina.Engine(objective, SPACE, trials=3, observers=["csv"]).run()
    for content in (Path("trials.csv").read_bytes(), b"name,age\n", b"\xff\x00"):
        Path("trials.csv").write_bytes(content)
        with pytest.raises(ina.LogError, match="another run"):
            await ina.Engine(objective, SPACE, trials=3, observers=["csv"]).run()
        assert Path("trials.csv").read_bytes() == content


async def test_write_error_ends_the_run_unless_there_is_a_store():
    def create_engine(path, **options):
        async def objective(params):
            if ina.current_trial().number == 0:
                path.unlink()
                path.mkdir()
            return 0

        return ina.Engine(objective, SPACE, trials=50, observers=[ina.CsvLog(path)], **options)

    with pytest.raises(ina.LogError, match=r"first\.csv"):
        await create_engine(Path("first.csv")).run()
    with pytest.warns(ina.ObserverWarning):
        assert (await create_engine(Path("second.csv"), store="run.db").run()).reason == "trials"


async def test_file_has_no_choice_objects_or_raw_error_text():
    async def objective(params):
        if ina.current_trial().number == 0:
            raise ValueError("\x1b[2J")
        return 0

    space = SPACE | {"provider": ina.Choice({"first": SimpleNamespace(key="hunter2")})}
    await ina.Engine(objective, space, trials=2, observers=["csv"]).run()
    assert (read_rows()[0]["provider"], read_rows()[0]["error"]) == (
        "first",
        r"ValueError: \x1b[2J",
    )
    assert "hunter2" not in Path("trials.csv").read_text()


async def resume_run(trial_count, store="run.db", improvements_only=False, **options):
    async def objective(params):
        return {"score": params["x"], f"metric{ina.current_trial().number}": 1}

    options |= {"store": store, "version": "1", "strategy": "classic"}
    observers = [ina.CsvLog(improvements_only=improvements_only)]
    await ina.Engine(objective, SPACE, trials=trial_count, observers=observers, **options).run()


async def test_column_that_the_user_added_is_backed_up():
    await resume_run(2)
    lines = Path("trials.csv").read_text().splitlines()
    cells = ["notes", "", "promising"]
    Path("trials.csv").write_text("".join(f"{a},{b}\n" for a, b in zip(lines, cells, strict=True)))
    with pytest.warns(ina.ObserverWarning, match=r"trials\.backup1\.csv"):
        await resume_run(3)
    assert [row["notes"] for row in read_rows("trials.backup1.csv")] == cells[1:]
    assert len(read_rows()) == 3


async def test_rows_that_a_copy_of_the_store_lacks_are_backed_up():
    await resume_run(2)
    shutil.copy("run.db", "copy.db")
    await resume_run(4)
    for index, store in enumerate(["copy.db", "run.db"], start=1):
        rows = read_rows()
        with pytest.warns(ina.ObserverWarning, match="that the store lacks"):
            await resume_run(4, store)
        assert read_rows(f"trials.backup{index}.csv") == rows


@pytest.mark.parametrize("improvements_only", [False, True])
async def test_changed_rules_create_no_backup(improvements_only):
    for trial_count, limit in ((6, None), (7, ina.AtLeast(0.5)), (8, None)):
        options = {"require": {"score": limit}, "seed": 0}
        await resume_run(trial_count, improvements_only=improvements_only, **options)
    assert sorted(path.name for path in Path().iterdir()) == ["run.db", "trials.csv"]
