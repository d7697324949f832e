from pathlib import Path

import pytest

import ina_async as ina
from ina_async.core import nesting, space

KEY = "hunter2-first"


def create_space(api_key):
    provider = {"api_key": api_key, "model": "small", "temperature": ina.Float(0, 1)}
    return {"provider": ina.Choice({"first": provider})}


def run_engine(api_key, trial_count):
    def objective(params):
        assert params["provider"]["api_key"] == api_key
        return params["provider"]["temperature"]

    options = {"backend": "thread", "store": "run.db", "observers": ["csv"], "strategy": "classic"}
    return ina.Engine(objective, create_space(api_key), trials=trial_count, **options).run_sync()


def test_credential_in_a_branch_is_not_stored_and_can_be_rotated():
    run_engine(KEY, 2)
    result = run_engine("hunter2-second", 4)
    assert [(trial.status, trial.feasible) for trial in result.trials] == [("ok", True)] * 4
    assert result.best.plain_params["provider.first.model"] == "small"
    for name in ("run.db", "trials.csv"):
        assert b"hunter2" not in Path(name).read_bytes()


@pytest.mark.parametrize("new_key", [KEY, "hunter2-second"])
def test_store_that_contains_a_credential_resumes_without_showing_it(monkeypatch, new_key):
    with monkeypatch.context() as patch:
        for module in (nesting, space):
            patch.setattr(module, "mask_credentials", lambda name, value: value)
        run_engine(KEY, 2)
    assert KEY.encode() in Path("run.db").read_bytes()
    for result in (run_engine(new_key, 3), run_engine(new_key, 4), ina.load("run.db")):
        assert all(trial.feasible and trial.status == "ok" for trial in result.trials)
        assert "hunter2" not in f"{result.to_dict()} {result.space}"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("password", "hunter2", "***"),
        ("X-Api-Key", "hunter2", "***"),
        ("token", "hunter2", "***"),
        ("openai_key", "9f86d081884c7d65", "***"),
        ("header", "Bearer hunter2hunter2", "***"),
        ("url", "postgresql://user:hunter2@host/data", "postgresql://user:***@host/data"),
        ("url", "http://host:80/a@b", "http://host:80/a@b"),
        ("sort_key", "length", "length"),
        ("pad_token", "<pad>", "<pad>"),
        ("revision", "9f86d081884c7d65", "9f86d081884c7d65"),
        ("api_key", None, None),
    ],
)
def test_only_constants_that_are_credentials_are_masked(name, value, expected):
    trial = ina.Search({name: value, "group": {name: value}}).ask()
    assert trial.params == {name: value, "group": {name: value}}
    assert trial.plain_params == {name: expected, f"group.{name}": expected}


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("url", ["db://u:hunter2@a", "db://u:hunter2@b"], ["db://u:***@a", "db://u:***@b"]),
        ("api_key", ["9f86d081884c7d65", None, "884c7d659f86d081"], ["*** (1)", None, "*** (3)"]),
        ("provider", [("a", "sk-9f86d081884c7d65"), ("b", "")], [("a", "***"), ("b", "")]),
        ("token", ["subword", "character"], ["subword", "character"]),
    ],
)
def test_credentials_in_a_list_of_choices_are_not_stored(name, values, expected):
    for value, label in zip(values, expected, strict=True):
        search = ina.Search({name: ina.Choice(values)}, store="run.db", start_from=[{name: value}])
        assert search.ask().params == {name: value}
        assert ina.load("run.db").trials[-1].params == {name: label}


def test_stored_list_of_credentials_resumes_without_showing_them(monkeypatch):
    definition = {"url": ina.Choice(["db://u:hunter2@a", "db://u:hunter2@b"])}
    with monkeypatch.context() as patch:
        patch.setattr(nesting, "mask_evident_credentials", lambda name, value: value)
        search = ina.Search(definition, store="run.db")
        search.tell(first := search.ask(), 0)
    search = ina.Search(definition, store="run.db")
    search.tell(search.ask(), 1)
    assert (search.best.params, search.ask()) == (first.params, None)
    result = ina.load("run.db")
    assert "hunter2" not in f"{result.to_dict()} {result.space}"
