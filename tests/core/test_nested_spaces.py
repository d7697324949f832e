"""Spaces with groups and branches: resolved params are nested, and stored params are dotted."""

import csv

import pytest

import ina_async as ina

NESTED_SPACE = {
    "training": {"rate": ina.Float(1e-4, 1, log=True), "decay": ina.Float(0, 1, default=0)},
    "model": ina.Choice(
        {
            "svm": {"kind": "svm", "C": ina.Float(0.1, 100, log=True), "weights": [1, 2]},
            "forest": {
                "kind": "forest",
                "depth": ina.Int(2, 12),
                "leaf": ina.Choice({"count": ina.Int(1, 9), "all": None}),
            },
            "constant": {"kind": "constant"},
        }
    ),
    "warmup": ina.Int(0, 5, when={"model": "svm"}),
}
EXPECTED_MODEL_KEYS = {"svm": {"C", "weights"}, "forest": {"depth", "leaf"}, "constant": set()}


def objective(params):
    model = params["model"]
    model_kind = model.pop("kind")  # Mutates params, as `MODELS[model.pop("kind")](**model)` would.
    assert model.keys() == EXPECTED_MODEL_KEYS[model_kind]
    assert ("warmup" in params) == (model_kind == "svm")
    assert model.get("leaf") in (None, *range(1, 10))
    assert model.get("weights", [1, 2]) == [1, 2]
    return params["training"]["decay"] + abs(model.get("depth", 3) - 7)


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_objective_gets_nested_params_and_records_have_dotted_names(backend):
    options = {"seed": 0, "backend": backend, "store": "run.db", "version": "1"}
    ina.Engine(objective, NESTED_SPACE, trials=10, **options).run_sync()
    result = ina.Engine(objective, NESTED_SPACE, trials=30, observers=["csv"], **options).run_sync()
    assert {trial.status for trial in result.trials} == {"ok"}
    assert {trial.params["model"]["kind"] for trial in result.trials} == EXPECTED_MODEL_KEYS.keys()
    best = result.best
    assert best.plain_params["model.forest.depth"] == best.params["model"]["depth"]
    assert ina.load("run.db").best.params == best.params
    with open("trials.csv", newline="") as file:
        row = list(csv.DictReader(file))[best.number]
    assert (row["model"], row["model.svm.C"]) == ("forest", "")
    assert float(row["training.rate"]) == best.params["training"]["rate"]
    # `start_from` and `add` accept both forms.
    for params in (best.params, best.plain_params):
        assert ina.Search(NESTED_SPACE, start_from=[params, *result.trials]).ask().number == 0
        (search := ina.Search(NESTED_SPACE)).add(params, 1)
        assert search.best.params == best.params


def test_condition_refers_to_dotted_name_or_sibling():
    solver = {"name": ina.Choice(["sgd", "adam"]), "momentum": ina.Int(0, 1, when={"name": "sgd"})}
    search = ina.Search({"solver": solver, "beta": ina.Int(0, 1, when={"solver.name": "adam"})})
    assert sorted(repr(trial.params) for trial in iter(search.ask, None)) == [
        "{'beta': 0, 'solver': {'name': 'adam'}}",
        "{'beta': 1, 'solver': {'name': 'adam'}}",
        "{'solver': {'name': 'sgd', 'momentum': 0}}",
        "{'solver': {'name': 'sgd', 'momentum': 1}}",
    ]
    assert solver["momentum"].when == {"name": "sgd"}


@pytest.mark.parametrize(
    ("create_space", "message"),
    [
        (lambda: {"a.b": 1, "a": {"b": 2}}, "two parameters"),
        (lambda: {"a": ina.Choice({"x": [ina.Int(0, 1)]})}, "list cannot contain"),
        (lambda: {"a": {"b": [1, 2]}}, "'a.b'.*neither"),
        (lambda: {"a": ina.Int(0, 1, default=7)}, "default 7 is outside"),
    ],
)
def test_invalid_space_is_rejected(create_space, message):
    with pytest.raises(ina.SpaceError, match=message):
        ina.Search(create_space())
