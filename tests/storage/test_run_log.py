"""The replay: every writer and reader of a log derives the same state from it."""

import copy
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ina_async as ina
from ina_async.storage.protocol import RecordKind
from ina_async.storage.run_log import Entry, RunStatus, open_log, read_log

SPACE = {"x": ina.Float(0, 1), "y": ina.Float(0, 1)}


def compute_score(params):
    return (params["x"] - 0.3) ** 2 + abs(params["y"] - 0.6)


async def compute_score_async(params):
    return compute_score(params)


def run_engine(objective=compute_score_async, **options):
    return ina.Engine(objective, SPACE, **{"store": "run.db", "seed": 0} | options).run_sync()


def format_steps(log):
    return " ".join(f"{'r' if is_result else 'p'}{number}" for number, is_result in log.steps)


def create_trial(number, status="pending"):
    score = 1.0 if status == "ok" else None
    return ina.Trial(number, {"x": 0.5, "y": 0.5}, ina.Horizon.INITIAL, ina.Status(status), score)


def append_entries(*entries):
    """Append to a new store, and return the writer's log and a reader's."""
    ina.Search(SPACE, store="run.db")
    log = open_log("run.db")
    with log.open_transaction():
        log.append_entries(entries)
    return log, read_log("run.db")


def test_steps_follow_commit_order_and_result_lag():
    logs = append_entries(
        Entry(RecordKind.PROPOSE, create_trial(0)),
        Entry(RecordKind.PROPOSE, create_trial(1)),
        Entry(RecordKind.RESULT, create_trial(1, "ok")),
        Entry(RecordKind.RESULT, create_trial(0, "failed")),
        Entry(RecordKind.PROPOSE, create_trial(2), result_lag=1),
        Entry(RecordKind.CANCEL, create_trial(2, "cancelled")),
        Entry(RecordKind.RESULT, create_trial(3, "ok")),
    )
    assert [format_steps(log) for log in logs] == ["p0 p1 r1 p2 r0 p3 r3"] * 2
    assert logs[0].trials == logs[1].trials
    assert [trial.status for trial in logs[1].trials] == ["failed", "ok", "cancelled", "ok"]


def test_requeued_result_moves_and_revised_result_stays():
    _, log = append_entries(
        Entry(RecordKind.RESULT, create_trial(0, "failed")),
        Entry(RecordKind.RESULT, create_trial(1, "ok")),
        Entry(RecordKind.REQUEUE, create_trial(0)),
        Entry(RecordKind.RESULT, create_trial(0, "ok")),
        Entry(RecordKind.REVISE, replace(create_trial(1, "ok"), feasible=False)),
        Entry("a kind from a later release"),
    )
    assert format_steps(log) == "p0 p1 r1 r0"
    assert [trial.feasible for trial in log.trials] == [True, False]


@settings(max_examples=12)
@given(
    # None asks; a number tells one of the pending trials; "add" adds a result.
    operations=st.lists(st.sampled_from([None, None, 0, 1, 5, "add"]), min_size=10, max_size=30),
    strategy=st.sampled_from(["adaptive", "guided"]),
)
def test_reopened_search_proposes_what_live_search_would(tmp_path_factory, operations, strategy):
    store = tmp_path_factory.mktemp("store") / "run.db"
    stored = ina.Search(SPACE, store=store, seed=0, strategy=strategy)
    in_memory, pending = ina.Search(SPACE, seed=0, strategy=strategy), []
    for index, operation in enumerate(operations):
        if operation == "add":
            params = {"x": index / 30, "y": 0.1}
            for search in (stored, in_memory):
                search.add(params, compute_score(params))
        elif operation is None or not pending:
            pending.append(stored.ask())
            assert in_memory.ask().params == pending[-1].params
        else:
            trial = pending.pop(operation % len(pending))
            for search in (stored, in_memory):
                search.tell(trial.number, compute_score(trial.params))
    reopened = ina.Search.open(shutil.copy(store, f"{store}.copy"), strategy=strategy)
    assert reopened.ask().params == stored.ask().params == in_memory.ask().params


def test_engine_continues_out_of_order_results_like_live_search():
    search = ina.Search(SPACE, store="run.db", seed=0)
    for trial in reversed([search.ask() for _ in range(12)]):
        search.tell(trial, compute_score(trial.params))
    shutil.copy("run.db", "copy.db")
    continued = run_engine(store="copy.db", trials=16, version="1")
    for trial in continued.trials[12:]:
        assert search.ask().params == trial.params
        search.tell(trial.number, trial.score)


class RecordingStrategy(ina.Classic):
    """Records what it is told. Copies share the list, and a marker separates them."""

    calls: list

    def __deepcopy__(self, memo):
        self.calls.append([])
        return copy.copy(self)

    def learn(self, history, horizon, improved):
        self.calls[-1].append((history.losses[-1], sorted(history.pending), horizon, improved))


def test_replay_of_parallel_engine_repeats_what_its_strategy_saw():
    async def objective(params):
        await anyio.sleep(0.03 * params["x"])
        return compute_score(params)

    strategy = RecordingStrategy()
    strategy.calls = []
    run_engine(objective, trials=80, workers=8, strategy=strategy)
    assert any(record.result_lag for record in read_log("run.db").store.read_records(0))
    ina.Search.open("run.db", strategy=strategy)
    live_calls, replayed_calls = strategy.calls
    assert len(live_calls) == 80 and replayed_calls == live_calls


def test_reader_follows_a_restored_backup():
    run_engine(trials=5)
    shutil.copy("run.db", "backup.db")
    run_engine(trials=8)
    log = read_log("run.db")
    shutil.copy("backup.db", "run.db")
    expected = run_engine(trials=12, seed=1)
    log.refresh_state()
    assert log.get_result() == expected


def test_reader_follows_a_run_that_starts_over():
    async def read_missing_param(params):
        return params["z"]

    with pytest.raises(ina.AllTrialsFailed):
        run_engine(read_missing_param, trials=6)
    log = read_log("run.db")
    expected = run_engine(trials=3)
    log.refresh_state()
    assert log.get_result() == expected
    with closing(sqlite3.connect("run.db")) as connection:
        assert connection.execute("SELECT status FROM trials").fetchall() == [("ok",)] * 3


def test_status_is_running_during_resume_validation():
    statuses = []

    def objective(params):
        statuses.append(open_log("run.db").refresh_status())
        return 0

    for _ in range(2):
        run_engine(objective, trials=1, backend="thread")
    assert statuses == [RunStatus.RUNNING] * 2
    assert open_log("run.db").refresh_status() is RunStatus.FINISHED
    ina.Search.open("run.db").ask()
    assert open_log("run.db").refresh_status() is RunStatus.ASK_AND_TELL


def test_opening_and_rejected_calls_leave_store_unchanged():
    expected = run_engine(trials=8, constraint=lambda params: params["x"] > 0.5)
    content = Path("run.db").read_bytes()
    for search in (ina.Search.open("run.db"), ina.Search(SPACE, store="run.db")):
        assert search.result() == expected and search.best == expected.best
        with pytest.raises(ina.ConfigError, match="not pending"):
            search.tell(0, 0.0)
        with pytest.raises(ina.ConfigError, match="written with a constraint"):
            search.ask()
        with pytest.raises(ina.ConfigError, match="written with a constraint"):
            search.add({"x": 0.3, "y": 0.6}, 0.0)
    with pytest.raises(ina.ConfigError, match="written with a constraint"):
        ina.Search(SPACE | {"x": ina.Float(0, 2)}, store="run.db")
    assert Path("run.db").read_bytes() == content


def test_tell_works_without_the_constraint():
    trial = ina.Search(SPACE, store="run.db", constraint=lambda params: params["x"] > 0.9).ask()
    ina.Search.open("run.db").tell(trial.number, 0.5)
    assert ina.load("run.db").best.number == trial.number
    with pytest.raises(ina.ConfigError, match="written with a constraint"):
        ina.Search.open("run.db").ask()


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM records WHERE number = 1",
        "UPDATE records SET params = '{' WHERE number = 1",
        "UPDATE records SET value = '[]' WHERE key = 'places'",
        "UPDATE records SET result_lag = 99",
    ],
)
def test_damaged_log_is_a_store_error(statement):
    run_engine(trials=3)
    with closing(sqlite3.connect("run.db")) as connection, connection:
        connection.execute(statement)
    with pytest.raises(ina.StoreError, match=r"damaged|missing"):
        ina.load("run.db")
