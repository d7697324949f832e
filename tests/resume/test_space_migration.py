"""Resuming a stored run after its space or its parameter constraint has changed."""

from pathlib import Path

import anyio
import pytest

import ina_async as ina

SPACE = {"x": ina.Float(0, 1)}


def compute_loss(params):
    return abs(params["x"] - 1.5) + params.get("bonus", 0)


def get_scores(trials):
    return [trial.score for trial in trials]


def test_resume_accepts_wider_range_and_new_parameter_with_default(run_engine):
    original = run_engine(lambda params: abs(params["x"] - 1.5), 12, observers=["csv"])
    wider_space = {"x": ina.Float(0, 2), "bonus": ina.Float(-1, 1, default=0)}
    resumed = run_engine(compute_loss, 35, wider_space, observers=["csv"])
    expected_params = [trial.params | {"bonus": 0} for trial in original.trials]
    assert [trial.params for trial in resumed.trials[:12]] == expected_params
    assert resumed.best.score < -0.5
    assert ina.load("run.db") == resumed
    assert len(Path("trials.csv").read_text().splitlines()) == 36


def test_trials_outside_narrowed_range_are_kept_but_infeasible(run_engine):
    original = run_engine(compute_loss, 12, version="1")
    narrower_space = {"x": ina.Float(0, 0.6)}
    resumed = run_engine(compute_loss, 16, narrower_space, version="1", observers=["csv"])
    assert get_scores(resumed.trials[:12]) == get_scores(original.trials)
    assert all(trial.feasible == (trial.params["x"] <= 0.6) for trial in resumed.trials)
    assert ina.load("run.db").best == resumed.best != original.best
    assert run_engine(compute_loss, 16, version="1").best == original.best


def test_resume_accepts_added_and_removed_branches(run_engine):
    def create_space(*names):
        branches = {name: {"name": name, "size": ina.Int(1, 3)} for name in names}
        return {"model": ina.Choice(branches)}

    def objective(params):
        return "abc".index(params["model"]["name"]) * 10 + params["model"]["size"]

    assert run_engine(objective, 99, create_space("a", "b"), version="1").best.score == 1
    result = run_engine(objective, 99, create_space("b", "c"), version="1", observers=["csv"])
    assert (result.reason, len(result.trials), result.best.score) == ("exhausted", 9, 11)
    assert len(ina.load("run.db").to_dataframe()["model.a.size"].dropna()) == 3


def test_resume_accepts_reordered_parameters_and_choices(run_engine):
    run_engine(compute_loss, 5, SPACE | {"kind": ina.Choice(["a", "b"])})
    assert len(run_engine(compute_loss, 7, {"kind": ina.Choice(["b", "a"])} | SPACE).trials) == 7


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": ina.Float(0, 1)}, "'y' was added"),
        ({"y": ina.Float(0, 1, when={"kind": "a"})}, "'y' was added"),
        ({"epochs": 20}, "'epochs' was"),
        ({"x": ina.Float(0, 1, when={"kind": "a"})}, "'x' was"),
        ({"kind": None}, "'kind' was removed"),
    ],
)
def test_incompatible_space_change_is_rejected(run_engine, changes, message):
    space = SPACE | {"kind": ina.Choice(["a", "b"]), "epochs": 10}
    run_engine(compute_loss, 8, space, version="1")
    changed_space = {name: value for name, value in (space | changes).items() if value is not None}
    with pytest.raises(ina.AnotherRun, match=message):
        run_engine(compute_loss, 9, changed_space, version="1")
    compatible_space = space | {"epochs": ina.Int(5, 50)}
    assert len(run_engine(compute_loss, 9, compatible_space, version="1").trials) == 9


def test_new_constraint_excludes_stored_trials_until_it_is_removed(run_engine):
    def objective(params):
        return -params["x"]

    original = run_engine(objective, 12)
    constrained = run_engine(
        objective, 30, constraint=lambda params: params["x"] < 0.5, observers=["csv"]
    )
    assert 0.45 < constrained.best.params["x"] < 0.5 < original.best.params["x"]
    assert ina.load("run.db").best == constrained.best
    assert get_scores(constrained.trials[:12]) == get_scores(original.trials)
    assert run_engine(objective, 30, constraint=False).best == original.best


def test_unfinished_trial_that_violates_new_constraint_gets_new_point(run_engine):
    async def objective(params):
        await anyio.sleep(600 * (params["x"] > 0.5))
        return 0

    run_engine(objective, 5, backend="async", start_from=[{"x": 0.1}, {"x": 0.9}], seconds=1)
    result = run_engine(objective, 3, backend="async", constraint=lambda params: params["x"] < 0.5)
    assert [trial.status for trial in result.trials] == ["ok"] * 3
