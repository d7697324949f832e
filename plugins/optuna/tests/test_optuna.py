import itertools
import math
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import httpx
import optuna
import optuna_dashboard
import pytest
from ina_async_optuna import OptunaMirror, trials_from_study

import ina_async as ina

STORAGE_URL = "sqlite:///optuna.db"
SPACE = {
    "x": ina.Float(1e-3, 1, log=True),
    "n": ina.Int(1, 9, step=3, when={"kind": "a"}),
    "kind": ina.Choice({"a": abs, "b": None}),
    "shape": ina.Choice([(1, 2), 1, True, "text"]),
    "verbose": -1,
}


async def objective(params):
    assert ina.current_trial().number != 1
    return {"score": params["x"], "size": 3}


def run_engine(trial_count, *observers, store="run.db"):
    engine = ina.Engine(
        objective, SPACE, direction="maximize", trials=trial_count, store=store, observers=observers
    )
    return engine.run_sync()


def test_trials_are_mirrored_once_across_resumes_and_read_back():
    run_engine(3, "optuna")
    run_engine(6)
    result = run_engine(12, OptunaMirror(STORAGE_URL))
    study = optuna.load_study(study_name=f"ina-{result.run_id}", storage=STORAGE_URL)
    assert [trial.value for trial in study.trials] == [trial.score for trial in result.trials]
    assert (study.best_value, study.trials[1].state.name) == (result.best.score, "FAIL")
    loaded_params = [repr(sorted(trial.params.items())) for trial in trials_from_study(study)]
    successful_trials = [trial for trial in result.trials if trial.status == "ok"]
    assert loaded_params == [repr(sorted(t.plain_params.items())) for t in successful_trials]


def test_dashboard_serves_mirrored_run():
    result = run_engine(4, "optuna")
    app = httpx.WSGITransport(optuna_dashboard.wsgi(STORAGE_URL))
    with httpx.Client(transport=app, base_url="http://127.0.0.1") as client:
        (summary,) = client.get("/api/studies").json()["study_summaries"]
        detail = client.get(f"/api/studies/{summary['study_id']}").json()
    assert (len(detail["trials"]), detail["best_trials"][0]["values"]) == (4, [result.best.score])


def test_study_of_another_run_is_rejected():
    run_engine(1, OptunaMirror(STORAGE_URL, "my-study"))
    with pytest.raises(ina.ConfigError, match="another run"):
        run_engine(1, OptunaMirror(STORAGE_URL, "my-study"), store=None)


def test_search_warm_starts_from_study():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(lambda trial: (trial.suggest_float("x", -50, 50) - 7) ** 2, n_trials=20)
    search = ina.Search({"x": ina.Float(-30, 30)}, start_from=trials_from_study(study), seed=0)
    assert search.ask().params["x"] == pytest.approx(7, abs=1)


DIRECTIONS = {"error": "minimize", "speed": "maximize"}


# Python 3.13 warns when it collects the connections that Optuna has pooled in earlier tests.
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_constrained_pareto_front_matches_best_trials():
    async def objective(params):
        return {"error": params["x"] + params["y"], "speed": params["x"], "size": params["x"]}

    space = {"x": ina.Float(0, 1), "y": ina.Float(0, 1)}
    options = {"direction": DIRECTIONS, "require": {"size": ina.AtMost(0.5)}, "strategy": "classic"}
    mirror = OptunaMirror(STORAGE_URL, "my-study")
    result = ina.Engine(
        objective, space, trials=14, seed=0, observers=[mirror], **options
    ).run_sync()
    study = optuna.load_study(study_name="my-study", storage=STORAGE_URL)
    assert (study.metric_names, all(t.feasible for t in result.trials)) == (list(DIRECTIONS), False)
    assert {t.number for t in study.best_trials} == {t.number for t in result.front}
    loaded = trials_from_study(study, direction=dict(reversed(DIRECTIONS.items())))
    assert [(t.values, t.feasible) for t in loaded] == [
        (t.values, t.feasible) for t in result.trials
    ]


def test_search_warm_starts_from_constrained_multi_objective_study():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        trial.set_constraint("violation", x - 0.5)
        return x + y, -x

    sampler = optuna.samplers.RandomSampler(0)
    study = optuna.create_study(directions=["minimize"] * 2, sampler=sampler)
    study.optimize(objective, n_trials=20)
    assert list(trials_from_study(study, require=["violation"])[0].scores) == [
        "values_0",
        "values_1",
    ]
    options = {"direction": DIRECTIONS, "require": {"violation": ina.AtMost(0)}}
    trials = trials_from_study(study, **options)
    assert [t.scores["speed"] for t in trials] == [t.params["x"] for t in study.trials]
    space = {"x": ina.Float(0, 1), "y": ina.Float(0, 1)}
    search = ina.Search(space, start_from=trials, **options)
    feasible_trials = [trial for trial in trials if trial.params["x"] <= 0.5]
    winners = [
        min(feasible_trials, key=lambda trial: trial.scores["error"]).params,
        max(feasible_trials, key=lambda trial: trial.scores["speed"]).params,
    ]
    first_proposals = [search.ask().params for _ in range(3)]
    assert max(params["x"] for params in first_proposals) < 0.51
    assert any(params in winners for params in first_proposals)
    with pytest.raises(ina.ConfigError, match="a direction for each"):
        trials_from_study(study, direction="minimize")


@pytest.mark.parametrize("first_observers", [[], ["optuna"]])
def test_trials_from_before_nested_space_migration_are_mirrored(first_observers):
    async def objective(params):
        return params["model"]["x"]

    def run_with_space(low, kinds, trial_count, observers):
        space = {"model": {"x": ina.Float(low, 1), "kind": ina.Choice(kinds)}}
        space["extra"] = ina.Choice({kind: {f"of_{kind}": ina.Int(0, 9)} for kind in kinds})
        options = {"store": "run.db", "strategy": "classic", "seed": 0, "observers": observers}
        return ina.Engine(objective, space, trials=trial_count, **options).run_sync()

    run_with_space(0, ["a", "b", "c"], 8, first_observers)
    result = run_with_space(0.5, ["a", "b"], 12, ["optuna"])
    study = optuna.load_study(study_name=f"ina-{result.run_id}", storage=STORAGE_URL)
    assert [t.params for t in trials_from_study(study)] == [t.plain_params for t in result.trials]
    assert not all(trial.feasible for trial in result.trials)
    assert study.best_value == result.best.score


@pytest.mark.filterwarnings("error::UserWarning")
def test_param_values_round_trip_exactly():
    space = {
        "thirds": ina.Float(0, 1, step=1 / 3),
        "sevenths": ina.Float(-1, 1, step=2 / 7),
        "tenths": ina.Float(0, 1.05, step=0.1),
        "fine": ina.Float(1e6, 1e6 + 1, step=1e-6),
        "log": ina.Float(0.5, 8, log=True, step=0.5),
        "seed": ina.Int(2**60 + 1, 2**64 - 1, step=2),
        "limit": ina.Choice([math.inf, (-math.inf, "inf"), None]),
        "norm": ina.Choice([1, math.inf]),
    }

    async def objective(params):
        return {"score": 0, "ina_number": "user value"}

    mirror = OptunaMirror(STORAGE_URL, "my-study")
    engine = ina.Engine(objective, space, trials=12, strategy="classic", seed=0, observers=[mirror])
    result = engine.run_sync()
    study = optuna.load_study(study_name="my-study", storage=STORAGE_URL)
    assert [t.params for t in trials_from_study(study)] == [t.params for t in result.trials]
    last_trial = study.trials[-1]
    assert (last_trial.user_attrs["ina_number"], last_trial.user_attrs["metric_ina_number"]) == (
        11,
        "user value",
    )
    assert last_trial.distributions["tenths"] == optuna.distributions.FloatDistribution(
        0, 1, step=0.1
    )


def test_locked_database_delays_writes_without_losing_trials():
    with closing(sqlite3.connect("optuna.db", check_same_thread=False)) as connection:

        def lock_database(event):
            if isinstance(event, ina.Evaluated) and event.trial.number == 2:
                connection.execute("BEGIN EXCLUSIVE")
            elif isinstance(event, ina.Finished):
                connection.rollback()

        result = run_engine(
            20, OptunaMirror(f"{STORAGE_URL}?timeout=0.01", "my-study"), lock_database
        )
    trials = optuna.load_study(study_name="my-study", storage=STORAGE_URL).trials
    assert sorted(trial.user_attrs["ina_number"] for trial in trials) == list(range(20))
    assert result.observer_failures == []


def test_database_that_cannot_be_opened_aborts_the_run():
    with pytest.raises(Exception, match="unable to open database file"):
        run_engine(1, OptunaMirror("sqlite:///no/such/directory.db"))


def test_pruned_infinite_and_infeasible_trials_are_converted():
    def objective(trial):
        trial.suggest_float("x", 0, 1)
        trial.set_user_attr("size", 3)
        trial.report(0.5, step=1)
        if trial.number == 1:
            trial.report(math.nan, step=2)
            raise optuna.TrialPruned
        trial.set_constraint("memory", 1 if trial.number == 3 else -1)
        return math.inf if trial.number == 2 else 0.25

    study = optuna.create_study()
    study.optimize(objective, n_trials=4)
    successful, pruned, infinite, infeasible = trials_from_study(study)
    assert (successful.status, successful.score, successful.metrics) == (
        "ok",
        0.25,
        {"size": 3, "memory": -1},
    )
    assert (pruned.status, pruned.score, pruned.reports) == ("pruned", None, {1: 0.5})
    assert (infinite.status, infeasible.status) == ("failed", "failed")
    assert "inf" in infinite.error
    assert "constraint" in infeasible.error


def test_study_with_opposite_direction_is_negated():
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(0))
    study.optimize(lambda trial: -((trial.suggest_float("x", -30, 30) - 7) ** 2), n_trials=20)
    trials = trials_from_study(study, direction="minimize")
    assert min(trial.score for trial in trials) == -study.best_value
    search = ina.Search({"x": ina.Float(-30, 30)}, start_from=trials, seed=0)
    assert search.ask().params["x"] == pytest.approx(7, abs=1)


@pytest.mark.parametrize(
    ("bound", "violation", "attribute", "expected"),
    [
        (ina.AtMost(512), 388, None, 900),
        (ina.AtMost(512), -12, None, 500),
        (ina.AtLeast(0.75), 0.25, None, 0.5),
        (ina.AtLeast(0), -3, None, 3),
        (ina.AtMost(512), 388, 388, 900),
        (ina.AtMost(512), 388, "large", 900),
        (ina.AtMost(512), 1, 900, 900),
    ],
)
def test_violation_is_converted_to_the_unit_of_the_bound(bound, violation, attribute, expected):
    study = optuna.create_study()
    attrs = {} if attribute is None else {"size": attribute}
    study.add_trial(optuna.create_trial(value=0, constraints={"size": violation}, user_attrs=attrs))
    (trial,) = trials_from_study(study, require={"size": bound})
    assert (trial.status, trial.metrics, trial.feasible) == (
        "ok",
        {"size": expected},
        violation <= 0,
    )


@pytest.mark.parametrize("require", ["size", {"size": 512}])
def test_invalid_require_is_rejected(require):
    with pytest.raises(ina.ConfigError, match="require="):
        trials_from_study(optuna.create_study(), require=require)


def test_choice_is_mirrored_by_label_only():
    space = {
        "x": ina.Float(0, 1),
        "provider": ina.Choice({"first": SimpleNamespace(key="hunter2")}),
    }
    ina.Engine(objective, space, trials=1, observers=["optuna"]).run_sync()
    content = Path("optuna.db").read_bytes()
    assert (b"first" in content, b"hunter2" in content) == (True, False)


def run_with_rules(storage=STORAGE_URL, high=1, **options):
    async def objective(params):
        return {"score": params["x"], "memory": 1000 * params["x"]}

    options |= {"store": "run.db", "direction": "maximize", "strategy": "classic", "seed": 1}
    observers = [OptunaMirror(storage, "study")]
    space = {"x": ina.Float(0, high)}
    return ina.Engine(objective, space, trials=8, observers=observers, **options).run_sync()


@pytest.mark.parametrize(
    "create_storage",
    [
        lambda: STORAGE_URL,
        optuna.storages.InMemoryStorage,
        lambda: optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("log")),
    ],
)
def test_best_trial_follows_changed_rules(create_storage):
    storage = create_storage()
    best_score = run_with_rules(storage).best.score
    optuna.load_study(study_name="study", storage=storage).set_user_attr("note", "kept")
    for options, is_restricted in [
        ({"constraint": lambda params: params["x"] < 0.6}, True),
        ({"constraint": False}, False),
        ({"require": {"memory": ina.AtMost(600)}}, True),
        ({"require": {"memory": None}}, False),
        ({"high": 0.6}, True),
    ]:
        result = run_with_rules(storage, **options)
        study = optuna.load_study(study_name="study", storage=storage)
        assert study.best_value == result.best.score
        assert (study.best_value < best_score) == is_restricted
        assert [t.feasible for t in trials_from_study(study)] == [t.feasible for t in result.trials]
    assert (optuna.get_all_study_names(storage), study.user_attrs["note"]) == (["study"], "kept")


def test_unchanged_rules_do_not_recreate_the_study(monkeypatch):
    monkeypatch.setattr("ina_async_optuna.mirror.replace_trials", None)
    for _ in range(2):
        assert not run_with_rules(require={"memory": ina.AtMost(600)}).observer_failures


@pytest.mark.parametrize("written_count", [3, 11])  # In the staging study, and in the new one.
def test_interrupted_recreation_is_completed(monkeypatch, written_count):
    storage, require = optuna.storages.InMemoryStorage(), {"memory": ina.AtMost(600)}
    run_with_rules(storage)
    optuna.load_study(study_name="study", storage=storage).add_trial(
        optuna.trial.create_trial(value=-1)
    )
    create_new_trial, call_indices = storage.create_new_trial, itertools.count()

    def fail_once(*args, **kwargs):
        if next(call_indices) == written_count:
            raise ina.InaError("interrupted")
        return create_new_trial(*args, **kwargs)

    monkeypatch.setattr(storage, "create_new_trial", fail_once)
    with pytest.raises(ina.InaError, match="interrupted"):
        run_with_rules(storage, require=require)
    result = run_with_rules(storage, require=require)
    study = optuna.load_study(study_name="study", storage=storage)
    assert (len(study.trials), study.best_value) == (9, result.best.score)
    assert optuna.get_all_study_names(storage) == ["study"]


@pytest.mark.slow
def test_best_trial_is_that_of_the_resumed_copy_of_the_store():
    def resume_run(store, start_values):
        async def get_x(params):
            return params["x"]

        options = {"store": store, "observers": [OptunaMirror(STORAGE_URL, "study")]}
        options |= {"start_from": [{"x": x} for x in start_values], "trials": len(start_values)}
        ina.Engine(get_x, {"x": ina.Float(0, 1)}, **options).run_sync()
        study = optuna.load_study(study_name="study", storage=STORAGE_URL)
        return study.best_value, [trial.value for trial in study.best_trials], len(study.trials)

    resume_run("run.db", [0.5])
    shutil.copy("run.db", "copy.db")
    assert resume_run("run.db", [0.5, 0.1]) == (0.1, [0.1], 2)
    assert resume_run("copy.db", [0.5, 0.3]) == (0.3, [0.3], 3)
    assert resume_run("run.db", [0.5, 0.1]) == (0.1, [0.1], 3)
