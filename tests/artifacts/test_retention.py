"""The `keep` argument of `Engine`."""

import json
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

import ina_async as ina


@pytest.mark.parametrize("direction", ["minimize", {"score": "minimize", "other": "minimize"}])
def test_keep_retains_top_trials_front_and_unrelated_directories(run_engine, save_model, direction):
    other_run = run_engine(save_model, 3, folder="out")
    unrelated_directory = Path("out/0").resolve()
    unrelated_directory.mkdir()
    options = {"folder": "out", "store": "run.db", "direction": direction, "workers": 2}
    run_engine(save_model, 8, **options)
    result = run_engine(save_model, 20, keep=2, **options)
    expected = {trial.folder for trial in (*result.top(2), *result.front, *other_run.trials)}
    assert set(Path("out").resolve().iterdir()) == expected | {unrelated_directory}
    assert float((ina.load("run.db").best.folder / "model").read_text()) == result.best.score


def test_keep_retains_trial_excluded_by_new_constraint(run_engine, save_model):
    best = run_engine(save_model, 6, store="run.db", keep=1).best
    run_engine(save_model, 8, store="run.db", keep=1, constraint=lambda params: params["x"] > 0.9)
    assert (best.folder / "model").exists()


def test_misspelled_constraint_name_is_rejected_and_deletes_nothing(run_engine, save_model):
    top_trials = run_engine(save_model, 6, store="run.db", keep=2).top(2)
    with pytest.raises(ina.ConfigError, match=r"'ohter'.*\['other', 'score'\]"):
        run_engine(save_model, 6, store="run.db", keep=2, require={"ohter": ina.AtMost(1)})
    assert all(trial.folder.exists() for trial in top_trials)


@pytest.mark.parametrize("change_with_search", [False, True])
def test_reverting_a_rule_change_finds_the_best_directories(
    run_engine, save_model, change_with_search
):
    options, require = {"store": "run.db", "keep": 2}, {"score": ina.AtLeast(0.6)}
    first = run_engine(save_model, 6, **options)
    if change_with_search:
        ina.Search(first.space, store="run.db", require=require)
    for trial_count in (6, 6, 12):
        run_engine(save_model, trial_count, require=require, **options)
        assert all(trial.folder.exists() for trial in first.top(2))


def test_reverting_a_wider_range_finds_the_best_directory(save_model):
    for trials, low in ((4, 0.7), (16, 0), (16, 0.7)):
        options = {"store": "run.db", "keep": 1, "backend": "thread", "seed": 1}
        result = ina.Engine(
            save_model, {"x": ina.Float(low, 1)}, trials=trials, **options
        ).run_sync()
        if low == 0:
            first_best = min(result.trials[:4], key=lambda trial: trial.score)
            assert result.best != first_best
    assert first_best.folder.exists()


@pytest.mark.parametrize("require", [None, {"other": ina.AtMost(0.5)}])
def test_noisy_run_keeps_the_directory_of_every_best(run_engine, require):
    def objective(params):
        trial = ina.current_trial()
        (trial.folder / "model").touch()
        # The batch of trials 26 to 29 starts feasible, and ends infeasible on average.
        return {"score": params["x"], "other": 9 * (trial.number in (28, 29))}

    result = run_engine(objective, 30, noisy=True, require=require, keep=1, folder="out")
    assert result.best.number == (16 if require else 26)
    assert result.best.folder.exists()
    assert len(list(Path("out").iterdir())) <= (3 if require else 1)


def test_copy_spares_directories_of_renamed_original(run_engine, save_model):
    original = run_engine(save_model, 4, store="run.db", keep=1)
    shutil.copy("run.db", "copy.db")
    Path("run.db").rename("original.db")
    assert run_engine(save_model, 30, store="copy.db", keep=1).best.number != original.best.number
    assert original.best.folder.exists()


@pytest.mark.parametrize("transfer", [shutil.copy, shutil.move])
def test_store_in_another_directory_finds_earlier_directories(run_engine, save_model, transfer):
    first = run_engine(save_model, 3, store="run.db")
    Path("elsewhere").mkdir()
    transfer("run.db", "elsewhere/run.db")
    run_engine(save_model, 6, store="elsewhere/run.db")
    directories = [trial.folder for trial in ina.load("elsewhere/run.db").trials]
    assert directories[:3] == [trial.folder for trial in first.trials]
    assert all(map(Path.exists, directories))
    assert directories[5].parent == Path("elsewhere/run-trials").resolve()


def test_received_store_deletes_no_directory_that_it_names(run_engine, save_model):
    run_engine(save_model, 4, store="run.db")
    segments = json.dumps([[0, "../documents", "2024", "/elsewhere/run.db", "1"]])
    with closing(sqlite3.connect("run.db")) as connection, connection:
        connection.execute("UPDATE records SET value = ? WHERE key = 'places'", [segments])
    documents = [Path("documents", f"{number}-2024") for number in range(4)]
    for directory in (*documents, Path("inbox")):
        directory.mkdir(parents=True)
    run_engine(save_model, 8, store=shutil.copy("run.db", "inbox"), keep=1)
    assert all(map(Path.exists, documents))


def test_copy_that_reuses_the_inode_of_the_original_spares_its_directories(run_engine, save_model):
    original = run_engine(save_model, 4, store="run.db", keep=1)
    inode = Path("run.db").stat().st_ino
    shutil.copy("run.db", "archive.db")
    Path("run.db").unlink()
    copies = (Path(shutil.copy("archive.db", f"copy-{index}.db")) for index in range(100))
    if not (copy := next((path for path in copies if path.stat().st_ino == inode), None)):
        pytest.skip("the file system did not reuse the inode")
    assert run_engine(save_model, 30, store=copy, keep=1).best.number != original.best.number
    assert ina.load("archive.db").best.folder.exists()


def create_lower_bound(low):
    return lambda params: params["x"] > low


@pytest.mark.parametrize(
    ("strict", "loose"),
    [
        (lambda params: params["x"] > 0.7, lambda params: params["x"] > 0.1),
        (create_lower_bound(0.7), create_lower_bound(0.1)),
    ],
)
def test_reverting_a_looser_constraint_finds_the_best_directory(
    run_engine, save_model, strict, loose
):
    options = {"store": "run.db", "keep": 1}
    first_best = run_engine(save_model, 4, constraint=strict, **options).best
    assert run_engine(save_model, 16, constraint=loose, **options).best != first_best
    assert first_best.folder.exists()


def test_unchanged_constraint_retains_no_further_directory(run_engine, save_model):
    for trial_count in (1, 3, 20):
        options = {"store": "run.db", "keep": 1, "constraint": create_lower_bound(0.1)}
        result = run_engine(save_model, trial_count, **options)
    assert result.best.number >= 3
    assert list(Path("run-trials").resolve().iterdir()) == [result.best.folder]


def create_failing_objective(failing_numbers):
    """Return an objective that saves a checkpoint, and then fails in `failing_numbers`."""

    def objective(params):
        trial = ina.current_trial()
        has_checkpoint = (trial.folder / "checkpoint").exists()
        (trial.folder / "checkpoint").touch()
        if trial.number in failing_numbers:
            raise ConnectionError("upload failed")
        return {"score": params["x"], "has_checkpoint": has_checkpoint}

    return objective


@pytest.mark.parametrize(
    ("failing_numbers", "options", "resume_options"),
    [
        ([3, 4], {"max_failures": 2}, {}),
        ([3, 4], {"max_failures": 2, "reproducible": True, "workers": 3}, {}),
        ([0, 1], {"max_failures": 2}, {}),
        ([3, 4, 5], {}, {"retries": 1}),
    ],
)
def test_failures_that_a_resume_runs_again_keep_their_checkpoints(
    run_engine, monkeypatch, failing_numbers, options, resume_options
):
    monkeypatch.setattr("ina_async.scheduling.retries.INITIAL_BACKOFF_SECONDS", 0.001)
    options = options | {"store": "run.db", "keep": 1, "version": "1"}
    with suppress(ina.AllTrialsFailed):
        run_engine(create_failing_objective(failing_numbers), 8, **options)
    result = run_engine(create_failing_objective([]), 8, **options, **resume_options)
    assert all(result.trials[number].metrics["has_checkpoint"] for number in failing_numbers)
    assert list(Path("run-trials").resolve().iterdir()) == [result.best.folder]


def test_isolated_failure_loses_its_directory_after_a_success(run_engine):
    result = run_engine(create_failing_objective([1, 4]), 5, keep=1)
    assert [trial.folder.exists() for trial in result.failures] == [False, True]


def test_closest_trials_keep_their_directories_while_none_is_feasible(run_engine, save_model):
    options = {"store": "run.db", "keep": 2}
    with pytest.warns(ina.SearchWarning, match="closest"):
        first = run_engine(save_model, 8, require={"other": ina.AtMost(-1)}, **options)
    closest = sorted(first.trials, key=lambda trial: trial.metrics["other"])[:2]
    assert set(Path("run-trials").resolve().iterdir()) == {trial.folder for trial in closest}
    require = {"other": ina.AtMost(closest[1].metrics["other"])}
    assert (run_engine(save_model, 8, require=require, **options).best.folder / "model").exists()


def test_added_result_displaces_no_directory(run_engine, save_model):
    run_engine(save_model, 4, store="run.db", keep=1)
    ina.Search.open("run.db").add({"x": 0.123}, -1)
    added, best_evaluated = run_engine(save_model, 9, store="run.db", keep=1).top(2)
    assert added.score == -1
    assert list(Path("run-trials").resolve().iterdir()) == [best_evaluated.folder]


def test_best_trial_under_new_rules_gets_its_directory_back(run_engine, save_model):
    options = {"store": "run.db", "keep": 1}
    first = run_engine(save_model, 8, **options)
    best = run_engine(
        save_model, 8, constraint=create_lower_bound(first.best.score), **options
    ).best
    assert best.number != first.best.number
    assert float((best.folder / "model").read_text()) == best.score
    assert set(Path("run-trials").resolve().iterdir()) == {first.best.folder, best.folder}
