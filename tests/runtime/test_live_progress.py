"""What observers, snapshots and stores show of a running trial."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import anyio
import pytest

import ina_async as ina
from ina_async.cli import main
from ina_async.runtime import live_progress
from ina_async.testing import Recorder

pytestmark = pytest.mark.anyio
SPACE = {"x": ina.Float(0, 1)}
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(live_progress, "POLL_INTERVAL_SECONDS", 0.005)
    monkeypatch.setattr(live_progress, "SAVE_INTERVAL_SECONDS", 0.005)


async def report_then_block(params):
    ina.log(seed=ina.current_trial().seed)
    for step in range(1000):  # The last step is not a retained one, and nothing follows it.
        ina.report(1 / (step + 1), step)
    while not Path("release").exists():
        await anyio.sleep(0.01)
    return 0


@pytest.mark.parametrize(
    ("backend", "anyio_backend"),
    [
        ("async", "asyncio"),
        ("thread", "trio"),
        pytest.param("process", "trio", marks=pytest.mark.slow),
    ],
)
async def test_running_trial_is_visible_everywhere(wait_async, capsys, backend, anyio_backend):
    def is_current(trial):
        has_seed = trial.metrics == {"seed": trial.seed}
        return trial.status == "pending" and trial.started_at and 999 in trial.reports and has_seed

    recorder = Recorder()
    options = {"backend": backend, "store": "run.db", "observers": [recorder]}
    async with ina.Engine(report_then_block, SPACE, trials=1, **options).start() as run:
        await wait_async(lambda: any(is_current(e.trial) for e in recorder.of(ina.Reported)))
        assert is_current(run.snapshot().trials[0])
        async for event in ina.stream_events("run.db"):
            if isinstance(event, ina.Reported) and is_current(event.trial):
                break
        for path in Path().glob("run.db.log-*"):  # As if the worker were on another machine.
            path.unlink()
        assert is_current(ina.load("run.db").trials[0])
        main(["show", "run.db"])
        assert "0.001 at step 999 (from 1 at step 0)" in capsys.readouterr().out
        main(["show", "run.db", "--json"])
        assert json.loads(capsys.readouterr().out)["running"][0]["reports"]["999"] == 0.001
        Path("release").touch()
        await run.result()
    assert [event.kind async for event in run.events()].count("report") == 0
    assert recorder.kinds.index("evaluate") > len(recorder.of(ina.Reported)) + 1


@on_asyncio
async def test_reports_grow_neither_the_store_nor_the_event_log(anyio_backend):
    async def objective(params):
        for step in range(100_000):
            ina.report(1 / (step + 1), step)
            if step % 2500 == 0:
                await anyio.sleep(0.01)
        with closing(sqlite3.connect("run.db")) as connection:
            query = "SELECT count(*) FROM {} WHERE number = 0"
            tables = ("records", "progress")
            row_counts = [connection.execute(query.format(t)).fetchone()[0] for t in tables]
        backlog = []
        with anyio.move_on_after(0.05):
            async for event in run.events():
                backlog.append(event.kind)
        return {"score": 0, "row_counts": row_counts, "backlog": backlog}

    async with ina.Engine(objective, SPACE, trials=1, store="run.db").start() as run:
        trial = (await run.result()).best
    assert trial.metrics["row_counts"] == [1, 1] and len(trial.reports) < 70
    assert trial.metrics["backlog"].count("report") <= 2


@on_asyncio
async def test_slow_observer_skips_reports_and_gets_every_result(anyio_backend):
    async def objective(params):
        for step in range(30):
            ina.report(1, step)
            await anyio.sleep(0.005)
        return 0

    def observe_slowly(event):
        events.append(event)
        time.sleep(0.05 * (event.kind == "report"))

    events = []
    await ina.Engine(objective, SPACE, trials=4, workers=4, observers=[observe_slowly]).run()
    sequences = [event.sequence for event in events]
    assert sequences == sorted(set(sequences)) and len(sequences) <= sequences[-1]
    assert [event.kind for event in events].count("evaluate") == 4


@on_asyncio
async def test_observer_that_rejects_progress_events_stays_attached(anyio_backend):
    def count_known_kinds(event):
        if event.kind == "report":
            Path("release").touch()
        counts[event.kind] += 1

    counts = dict.fromkeys(["start", "propose", "evaluate", "improve", "switch", "finish"], 0)
    with pytest.warns(ina.ObserverWarning, match="no more events of the kind 'report'"):
        result = await ina.Engine(
            report_then_block, SPACE, trials=2, observers=[count_known_kinds]
        ).run()
    assert (counts["evaluate"], counts["finish"], result.observer_failures) == (2, 1, [])


def test_seed_is_stored_and_leaves_the_column_to_a_parameter():
    def objective(params):
        return {"score": 0, "used_seed": ina.current_trial().seed}

    space = {"seed": ina.Int(0, 9)}
    ina.Engine(objective, space, trials=2, backend="thread", store="run.db").run_sync()
    for trial in (result := ina.load("run.db")).trials:
        assert trial.seed == trial.metrics["used_seed"]
        assert ina.Table(result.space).build_row(trial)["seed"] == trial.params["seed"]
