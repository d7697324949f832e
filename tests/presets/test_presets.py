"""Presets: their data, and the ways in which a space keeps their prior."""

import copy
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ina_async as ina

TREE_COUNTS = ina.Int(50, 500, log=True)


def ask_params(space, count=1, **options):
    search = ina.Search(space, seed=0, **options)
    return [search.ask().params for _ in range(count)]


def compute_loss(params):
    """A valley between the tree count and the learning rate, as in boosting."""
    capacity = np.log(params["n_estimators"] * params["learning_rate"] / 10)
    return 1 + capacity**2 / 10 + params["learning_rate"] + abs(params["subsample"] - 0.7) / 10


async def compute_loss_async(params):
    return compute_loss(params)


def test_presets_are_small_json_files():
    paths = sorted(Path(ina.presets.__file__).parent.glob("*.json"))
    assert [path.stem for path in paths] == ina.list_presets()
    assert sum(path.stat().st_size for path in paths) < 1_000_000
    assert all(json.loads(path.read_text())["losses"] for path in paths)


def test_loading_imports_no_model_library():
    code = (
        "import sys, ina_async as ina\n"
        "for name in ina.list_presets(): ina.Search(ina.load_preset(name)).ask()\n"
        "print({'sklearn', 'lightgbm', 'xgboost', 'pandas'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_unknown_preset_is_rejected():
    with pytest.raises(ina.ConfigError, match=r"'lgbm' does not exist.*'lightgbm'"):
        ina.load_preset("lgbm")


def test_changing_a_preset_does_not_affect_the_next():
    preset = ina.load_preset("svm")
    preset.pop("C").high = 1
    assert ina.load_preset("svm")["C"].high > 1


@pytest.mark.parametrize(
    "transform",
    [
        dict,
        copy.deepcopy,
        ina.Space,
        lambda preset: {**preset},
        lambda preset: {} | preset,
        lambda preset: pickle.loads(pickle.dumps(preset)),
        lambda preset: ina.Space.from_dict(ina.Space(preset).to_dict()),
        lambda preset: preset | {name: copy.copy(p) for name, p in strip_prior(preset).items()},
    ],
)
def test_prior_survives_copying_and_replacing(transform):
    preset = ina.load_preset("svm")
    (params,) = ask_params(transform(preset))
    assert [params] == ask_params(preset) != ask_params(strip_prior(preset))
    assert {type(name) for name in params} == {str}


def strip_prior(preset):
    return {f"{name}": ina.Float(p.low, p.high, log=p.log) for name, p in preset.items()}


def test_prior_survives_nesting_and_renaming():
    preset = ina.load_preset("lightgbm") | {"n_estimators": TREE_COUNTS}
    (expected,) = ask_params(preset)
    assert ask_params({"model": preset, "x": ina.Float(0, 1)}) == [{"model": expected, "x": 0.5}]
    (params,) = ask_params({f"model__{name}": value for name, value in preset.items()})
    assert params == {f"model__{name}": value for name, value in expected.items()}


def test_each_branch_has_its_own_prior():
    presets = {name: ina.load_preset(name) for name in ("xgboost", "svm")}
    all_params = ask_params({"model": ina.Choice(presets)}, 3)
    for preset in presets.values():
        assert {"model": ask_params(preset)[0]} in all_params


def test_constant_tree_count_shifts_learning_rate():
    few, many = (
        ask_params(ina.load_preset("lightgbm") | {"n_estimators": count})[0] for count in (30, 5000)
    )
    assert few["learning_rate"] > 3 * many["learning_rate"]


@pytest.mark.parametrize("group", [None, "model"])
def test_start_from_lends_prior_to_other_ranges(group):
    space = {"C": ina.Float(0.001, 1e5), "gamma": ina.Float(1e-6, 100, log=True)}
    (params,) = ask_params({group: space} if group else space, start_from=[ina.load_preset("svm")])
    assert (params[group] if group else params) == ask_params(ina.load_preset("svm"))[0]


def test_preset_without_shared_parameter_is_rejected():
    with pytest.raises(ina.SpaceError, match="'svm' in start_from shares no parameter"):
        ina.Search({"x": ina.Float(0, 1)}, start_from=[ina.load_preset("svm")])


def test_space_file_names_preset():
    Path("space.toml").write_text(
        'preset = "lightgbm"\nn_estimators = {type = "int", low = 50, high = 500, log = true}\n'
    )
    expected = ask_params(ina.load_preset("lightgbm") | {"n_estimators": TREE_COUNTS}, 3)
    assert ask_params(ina.load_space("space.toml"), 3) == expected
    branches = ina.parse_space({"model": {"choices": {"a": {"preset": "svm"}}}})
    assert ask_params(branches) == [{"model": ask_params(ina.load_preset("svm"))[0]}]


def test_space_file_rejects_misspelled_preset_but_keeps_unrelated_constant():
    with pytest.raises(ina.SpaceError, match=r"'LightGBM': expected one of"):
        ina.parse_space({"preset": "LightGBM"})
    for value in ("slow", "fast", "medium", "light", "random"):
        assert ask_params(ina.parse_space({"preset": value})) == [{"preset": value}]


def test_prior_survives_reopening():
    def run_engine(space, trials, **options):
        return ina.Engine(compute_loss_async, space, trials=trials, seed=0, **options).run_sync()

    preset = ina.load_preset("lightgbm")
    expected = run_engine(preset, 8)
    run_engine(preset, 7, store="run.db")
    assert ina.Search.open("run.db").ask().params == expected.trials[7].params


def test_resume_keeps_preset_that_start_from_omits():
    options = {"space": {"num_leaves": ina.Int(3, 99), "subsample": ina.Float(0.5, 1)}, "seed": 0}
    expected = ask_params(options["space"], 3, start_from=ina.load_preset("lightgbm"))
    ina.Search(**options, store="run.db", start_from=ina.load_preset("lightgbm")).ask()
    resumed_search = ina.Search(**options, store="run.db")
    assert [resumed_search.ask().params for _ in range(2)] == expected[1:]


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 40},
        {"workers": 3, "reproducible": True, "prune": True},
        {"noisy": True},
        {"strategy": "adaptive"},
        {"budget": {"trees": 1e9}},
        {"require": {"trees": ina.AtMost(200)}},
        {"direction": {"trees": "minimize", "score": "minimize"}},
    ],
)
def test_preset_works_with_other_features(options):
    async def objective(params):
        for step in range(3):
            ina.report(compute_loss(params) + 1 / (1 + step), step)
        return {"score": compute_loss(params), "trees": params["n_estimators"]}

    trials = options.get("workers", 0) + 15
    preset = ina.load_preset("lightgbm")
    result = ina.Engine(objective, preset, trials=trials, seed=0, **options).run_sync()
    assert result.trials[0].params == ask_params(preset)[0]
    assert len(result.trials) == trials
    assert min(trial.scores["score"] for trial in result.front) < 1.2


def test_prior_ignores_parameter_with_other_unit():
    changes = {"max_features": ina.Int(1, 49), "min_samples_leaf": ina.Float(0.1, 0.3)}
    (params,) = ask_params(ina.load_preset("random_forest") | changes)
    assert (params["max_features"], params["min_samples_leaf"]) == pytest.approx((25, 0.2))
