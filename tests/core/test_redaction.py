import functools
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import ina_async as ina


@dataclass
class Provider:
    api_key: str


@pytest.mark.parametrize("value", [Provider("secret-key"), {"client": Provider("secret-key")}])
def test_params_that_are_returned_or_raised_are_stored_as_labels(value):
    def objective(params):
        if ina.current_trial().number:
            raise ValueError(f"failed with {params}")
        return {"score": 0, "params": params, **params}

    space = {"provider": ina.Choice({"first": value}), "n": ina.Int(0, 1)}
    result = ina.Engine(objective, space, backend="thread", store="run.db").run_sync()
    assert "first" in str(result.best.metrics["provider"])
    assert "first" in result.failures[0].cause
    assert b"secret-key" not in Path("run.db").read_bytes()


def test_labelled_path_is_kept_in_metrics():
    search = ina.Search({"output": ina.Choice({"first": Path("/models/of/the/first/run")})})
    trial = search.ask()
    search.tell(trial, {"score": 0, "model": trial.params["output"] / "model.bin"})
    assert search.best.metrics == {"model": "/models/of/the/first/run/model.bin"}


@dataclass(slots=True)
class Client:
    model: str
    password: str


SECRET_VALUES = {
    "dict": {"model": "small", "api_key": "hunter2"},
    "escaped": {"password": "hunter2\\'\""},
    "nested": {"clients": [{"headers": {"Authorization": "Bearer hunter2"}}]},
    "string": "sk-hunter2hunter2",
    "generated": ("small", "hunter2x9f86d081"),
    "url": "postgresql://user:hunter2@host/data",
    "slots": Client("small", "hunter2"),
    "partial": functools.partial(print, token="hunter2"),
}


@pytest.mark.parametrize("name", SECRET_VALUES)
def test_credential_in_a_labelled_value_is_in_no_result(name):
    search = ina.Search({"p": ina.Choice({"first": SECRET_VALUES[name]}), "x": ina.Float(0, 1)})
    value = SECRET_VALUES[name]
    copy = replace(value, model="other") if isinstance(value, Client) else value
    for score in ({"score": 0, "used": copy, str(copy): 1}, ValueError(copy), ("padding", copy)):
        search.tell(search.ask(), score)
    assert "ter2" not in str(search.result().to_dict())


def test_ordinary_strings_of_a_labelled_value_are_kept_in_metrics():
    value = {"model": "Meta-Llama-3-8B-Instruct", "sort_key": "length", "api_key": "hunter2"}
    search = ina.Search({"provider": ina.Choice({"first": value})})
    search.tell(search.ask(), {"score": 0, **value})
    assert search.best.metrics == value | {"api_key": "***"}


def test_logged_metrics_and_reevaluation_errors_are_redacted():
    def objective(params):
        if Path("outage").exists():
            raise ValueError(params)
        ina.log(**params)
        return {"score": 0, "stored": repr(ina.load("run.db").trials).count("hunter2")}

    space = {"provider": ina.Choice({"first": {"api_key": "hunter2"}})}
    engine = ina.Engine(objective, space, backend="thread", store="run.db")
    assert engine.run_sync().best.metrics == {"provider": {"api_key": "***"}, "stored": 0}
    Path("outage").touch()
    with pytest.raises(ina.StoreError, match="api_key") as error:
        engine.run_sync()
    assert "hunter2" not in str(error.value)


def create_space(value, **parameters):
    return {"p": ina.Choice({"first": value, "none": None}), "x": ina.Float(0, 1), **parameters}


INVALID_CALLS = {
    "start point": lambda value, other: ina.Search(create_space(value), start_from=[{"p": other}]),
    "other name": lambda value, _: ina.Search(
        create_space(value), start_from=[{"p": value, "x": 2}]
    ),
    "constraint": lambda value, _: ina.Search(
        create_space(value), start_from=[{"p": value}], constraint=lambda params: False
    ),
    "add": lambda value, other: ina.Search(create_space(value)).add({"p": other, "x": 0}, 1),
    "missing": lambda value, _: ina.Search(create_space(value)).add({"p": value}, 1),
    "default": lambda value, other: ina.Choice({"first": value}, default=other),
    "when": lambda value, other: ina.Search(
        create_space(value, y=ina.Int(0, 1, when={"p": other}))
    ),
    "inactive": lambda value, _: ina.Search(
        create_space(value, y=ina.Int(0, 1, when={"p": value})), start_from=[{"p": None, "y": 0}]
    ),
}


@pytest.mark.parametrize("create_value", [Provider, str, lambda text: {"login": text}])
@pytest.mark.parametrize("name", INVALID_CALLS)
def test_space_error_does_not_show_a_labelled_value(name, create_value):
    with pytest.raises(ina.SpaceError) as error:
        INVALID_CALLS[name](create_value("hunter2"), create_value("hunter2-other"))
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("value", [Provider("hunter2"), {"api_key": "hunter2", "models": [1]}])
def test_space_error_does_not_show_a_secret_that_lacks_a_label(value):
    for call in (lambda: ina.Choice([value]), lambda: ina.Search({"p": [value]})):
        with pytest.raises(ina.SpaceError, match="label") as error:
            call()
        assert "hunter2" not in str(error.value)


GENERATED_KEY = "Zq7xT9mPw2LkV8rBn4Yc"
#: Texts in which `{}` is the position of a credential.
CREDENTIAL_TEMPLATES = [
    "401 Client Error for url: https://host/v1?api_key={}&page=2",
    "https://host/v1?key={}",
    "https://host/blob?sv=1&sig={}",
    "https://{}@host/repository.git",
    "cannot connect to postgresql://user:{}@host/data",
    "host=db user=me password={} port=1",
    "Server=db;Uid=me;Pwd={};",
    "AccountName=me;AccountKey={};",
    '{{"api_key": "{}", "model": "small"}}',
    "{{'Authorization': 'Basic {}'}}",
    "Provider(api_key='{}')",
    "train --api-key {} --epochs 3",
    "Command '['train', '--token', '{}']' returned 1",
]


@pytest.mark.parametrize("template", CREDENTIAL_TEMPLATES)
def test_credential_within_a_text_is_masked_in_constants_metrics_and_errors(template):
    text, expected = template.format(GENERATED_KEY), template.format("***")
    trial = ina.Search({"text": text}).ask()
    assert (trial.params["text"], trial.plain_params["text"]) == (text, expected)
    search = ina.Search({"x": ina.Float(0, 1)})
    search.tell(search.ask(), {"score": 0, "text": text})
    search.tell(search.ask(), ValueError(text))
    assert search.best.metrics == {"text": expected}
    assert search.result().failures[0].cause == f"ValueError: {expected}"


def test_credential_from_outside_the_space_is_masked_in_results(monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", GENERATED_KEY)
    search = ina.Search({"x": ina.Float(0, 1)})
    metrics = {
        "reply": f"{GENERATED_KEY} has expired",
        "hint": "Incorrect API key: sk-9f86d081884c7d65",
        "config": {"password": "hunter2", "api_key": "9f86d081884c7d65"},
    }
    search.tell(search.ask(), {"score": 0, **metrics})
    assert search.best.metrics == {
        "reply": "*** has expired",
        "hint": "Incorrect API key: ***",
        "config": {"password": "***", "api_key": "***"},
    }


def test_url_encoded_credential_is_masked():
    search = ina.Search({"password": "hunter2@/ x"})
    search.tell(search.ask(), ValueError("hunter2%40%2F%20x or hunter2%40%2F+x"))
    assert search.result().failures[0].cause == "ValueError: *** or ***"


def test_results_that_resemble_credentials_are_kept(monkeypatch):
    directory = Path("9f86d081884c7d65").resolve()
    directory.mkdir()
    monkeypatch.setenv("PWD", str(directory))
    metrics = {
        "token": "banana",
        "s3_key": "models/9f86d081884c7d65",
        "model": str(directory / "task-9f86d081884c7d65"),
        "text": "sk-learn-model, max_tokens=100000, token: banana, login(password=config['a'])",
    }
    search = ina.Search({"x": ina.Float(0, 1)})
    search.tell(search.ask(), {"score": 0, **metrics})
    assert search.best.metrics == metrics
