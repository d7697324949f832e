"""`Search` with a store, which other searches, processes and engines share."""

import os
import time

import pytest

import ina_async as ina

SPACE = {"x": ina.Float(0, 1), "y": ina.Int(0, 9)}
ASK_AND_TELL_SCRIPT = """
    import os, ina_async as ina
    space = {"x": ina.Int(0, 999), "y": ina.Int(0, 9)}
    search = ina.Search(space, store="search.db", strategy="adaptive")
    for _ in range(25):
        trial = search.ask()
        search.tell(trial, trial.params["x"])
        os.write(1, b"%d\\n" % trial.number)
"""


def compute_loss(params):
    return (params["x"] - 0.3) ** 2 + abs(params["y"] - 6)


def run_trials(search, trial_count):
    """Ask and tell `trial_count` times, and return the params of all trials so far."""
    for _ in range(trial_count):
        trial = search.ask()
        search.tell(trial.number, compute_loss(trial.params))
    return [trial.params for trial in search.result().trials]


def test_reopened_search_proposes_same_trials_as_in_memory_search():
    for _ in range(8):
        trial = ina.Search(SPACE, store="search.db", seed=0).ask()
        ina.Search(SPACE, store="search.db").tell(trial.number, compute_loss(trial.params))
    search = ina.Search(SPACE, store="search.db")
    assert run_trials(search, 6) == run_trials(ina.Search(SPACE, seed=0), 14)
    assert (ina.load("search.db"), os.listdir()) == (search.result(), ["search.db"])


def test_two_searches_share_trials_and_reject_duplicate_result():
    first, second = (ina.Search(SPACE, store="search.db") for _ in range(2))
    trial = first.ask()
    assert second.ask().number == 1
    assert [event.kind for event in second.tell(trial, 0.5)] == ["evaluate", "improve"]
    with pytest.raises(ina.ConfigError, match="not pending"):
        first.tell(0, 0.1)
    second.add({"x": 0.3, "y": 6}, 0.2)
    assert (first.best.number, first.best.score, first.asked) == (2, 0.2, 3)
    assert [trial.status for trial in first.result().trials] == ["ok", "pending", "ok"]


def test_store_stays_consistent_when_concurrent_processes_are_killed(programs):
    processes = [
        programs.start(programs.write(ASK_AND_TELL_SCRIPT, f"{index}.py")) for index in range(8)
    ]
    output_lines = []
    for process in processes[:3]:
        output_lines.append(process.stdout.readline())
        time.sleep(0.003)
        process.kill()
    output_lines += [line for process in processes for line in process.stdout]
    assert [process.wait() for process in processes[3:]] == [0] * 5
    trials = ina.load("search.db").trials
    assert [trial.number for trial in trials] == list(range(len(trials)))
    assert len({tuple(trial.params.values()) for trial in trials}) == len(trials)
    completed_numbers = [int(line) for line in output_lines]
    assert len(set(completed_numbers)) == len(completed_numbers) > 125
    assert all(trials[number].score == trials[number].params["x"] for number in completed_numbers)


def test_stored_search_accepts_new_parameter_and_rejects_new_direction():
    old_search = ina.Search(SPACE, store="search.db")
    pending_trial = old_search.ask()
    with pytest.raises(ina.AnotherRun, match="direction"):
        ina.Search(SPACE, store="search.db", direction="maximize")
    new_search = ina.Search(SPACE | {"z": ina.Int(0, 3, default=1)}, store="search.db")
    with pytest.raises(ina.StoreError, match="changed the space"):
        old_search.ask()
    assert new_search.tell(pending_trial, 1)[0].trial.params == pending_trial.params | {"z": 1}


def test_search_cannot_write_while_engine_runs():
    search = ina.Search(SPACE, store="search.db")
    search.ask()

    def objective(params):
        with pytest.raises(ina.StoreError, match="another run is writing"):
            search.ask()
        return compute_loss(params)

    result = ina.Engine(objective, SPACE, trials=3, store="search.db", backend="thread").run_sync()
    assert [trial.status for trial in result.trials] == ["ok"] * 3
    assert search.best == result.best
    assert search.ask().number == 3


def test_failed_transaction_is_rolled_back():
    should_raise = False
    search = ina.Search(SPACE, store="search.db", constraint=lambda params: 1 / (not should_raise))
    search.ask()
    should_raise = True
    with pytest.raises(ZeroDivisionError):
        search.add({"x": 0.1, "y": 1}, 0)
    should_raise = False
    assert (search.ask().number, len(ina.load("search.db").trials)) == (1, 2)


def test_search_without_require_keeps_stored_outcome_constraints():
    search = ina.Search(SPACE, store="search.db", require={"size": ina.AtMost(5)})
    search.tell(search.ask(), {"score": 0, "size": 9})
    assert ina.Search(SPACE, store="search.db").best is None
    assert ina.load("search.db").best is None
    assert search.best is None
