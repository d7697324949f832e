import copy
import json
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ina_async as ina
from ina_async.cli import main

NESTED_SPACE_TOML = """
[training]
epochs = 3
decay = {type = "float", low = 0, high = 1, step = 1, default = 1}

[model]
default = "b"
choices.none = {}
choices.a = {type = "tree", depth = {type = "int", low = 1, high = 2}}
choices.b = {type = "tree", depth = {type = "int", low = 1, high = 2}}
"""


def write_and_read_space(space_toml):
    Path("space.toml").write_text(space_toml)
    return ina.load_space("space.toml")


def test_nested_file_equals_the_python_definition():
    tree = {"type": "tree", "depth": ina.Int(1, 2)}
    expected = {
        "training": {"epochs": 3, "decay": ina.Float(0, 1, step=1, default=1)},
        "model": ina.Choice({"none": {}, "a": tree, "b": tree}, default="b"),
    }
    assert write_and_read_space(NESTED_SPACE_TOML).to_dict() == ina.Space(expected).to_dict()


@pytest.mark.skipif(sys.platform == "win32", reason="the program is a shell script")
def test_identical_branches_have_separate_placeholders(capsys):
    write_and_read_space(NESTED_SPACE_TOML)
    command = ["sh", "-c", """printf '{"score": 1, "argv": "%s"}' "$*" """, "{training.decay}"]
    command += ["{model}", "--a", "{model.a.depth}", "--b", "{model.b.depth}"]
    options = ["--store", "run.db", "--strategy", "adaptive", "--backend", "thread"]
    assert main(["run", "space.toml", *options, "--", *command]) == 0
    trials = ina.load("run.db").trials
    received = {trial.metrics["argv"] for trial in trials}
    assert received == {"none", "a --a 1", "a --a 2", "b --b 1", "b --b 2"}
    assert trials[0].params["training"] == {"epochs": 3, "decay": 1}
    assert main(["run", "space.toml", *options, "--", *command, "{training}"]) == 2
    assert "as in {training.epochs}" in capsys.readouterr().err


@pytest.mark.parametrize("value", ["{low = 0, high = 1}", "{type = 'int', bits = 8}"])
def test_labelled_tables_without_a_parameter_are_constants(value):
    assert list(write_and_read_space(f"p.choices = {{a = {value}, b = 1}}")) == ["p"]


@pytest.mark.parametrize(
    ("space_toml", "expected_message"),
    [
        ("g.x = {type = 'flaot', low = 0, high = 1}", "'g.x' has the type 'flaot'"),
        ("g.x = {min = 0, max = 1}", "'g.x' has no type"),
        ("g.x = [1, 2]", "'g.x' is an array"),
        ("g = {}", "'g' is empty"),
        ("g = {when = {a = 1}, x.choices = [1, 2]}", "does not support 'when'"),
        ("m.choices.a = {x.choices = [1], y = {low = 0, high = 1}}", "'m.a.y' has no type"),
        ("x = {type = 'int', low = 0, high = 1, default = 2}", "the default 2 is outside"),
        ("'g.x' = 1\ng.x = 2", "two parameters have the name 'g.x'"),
    ],
)
def test_malformed_parameter_is_not_parsed_as_a_group(space_toml, expected_message):
    with pytest.raises(ina.SpaceError, match=expected_message):
        write_and_read_space(space_toml)


def test_json_data_is_parsed_like_the_file_and_is_not_modified():
    data = json.loads(json.dumps(tomllib.loads(NESTED_SPACE_TOML)))
    original = copy.deepcopy(data)
    assert ina.parse_space(data).to_dict() == write_and_read_space(NESTED_SPACE_TOML).to_dict()
    assert data == original


@pytest.mark.parametrize(
    "space_toml",
    [
        NESTED_SPACE_TOML,
        "x = {type = 'float', low = 0, high = 1}",
        "x = {type = 'int', low = 0, hihg = 1}",
        "x = {min = 0, max = 1}",
        "x.choices = ['a', 'b']",
        "epochs = 3\ngroup.x.choices = {small = 1, large = 2}",
    ],
)
def test_unparsed_file_is_rejected_as_a_space(space_toml):
    with pytest.raises(ina.SpaceError, match=r"ina\.load_space.*ina\.parse_space"):
        ina.Search(tomllib.loads(space_toml), store="run.db")
    assert not Path("run.db").exists()


def test_unparsed_table_is_rejected_beside_a_parameter():
    with pytest.raises(ina.SpaceError, match="'y' is a dict"):
        ina.Space({"x": ina.Float(0, 1), "y": {"type": "int", "low": 1, "high": 8}})


@pytest.mark.parametrize(
    "group",
    [
        {"type": "int", "bits": 8},
        {"low": 0, "high": 1},
        {"type": "uniform", "low": 0, "high": 1},
        {"choices": 4},
    ],
)
def test_group_of_constants_is_passed_to_the_objective(group):
    search = ina.Search({"x": ina.Float(0, 1), "group": group}, strategy="adaptive")
    assert search.ask().params["group"] == group


def test_dict_like_a_table_may_contain_a_parameter_or_be_labelled():
    table = {"type": "int", "low": 0, "high": 9}
    space = {"a": table | {"low": ina.Int(0, 0)}, "b": ina.Choice({"label": table})}
    assert ina.Search(space, strategy="adaptive").ask().params == {"a": table, "b": table}


JSON_SCALARS = st.sampled_from(
    [None, True, 0, 1, -1, 0.5, 1e-320, 1e308, 10**30, 10**400, float("nan"), "int", "float", "x"]
)
JSON_KEYS = st.sampled_from(["type", "low", "step", "log", "choices", "when", "default", "x", "y"])
JSON_VALUES = st.recursive(
    JSON_SCALARS,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(JSON_KEYS, values, max_size=3),
    max_leaves=6,
)
PARAMETER_TABLES = st.fixed_dictionaries(
    {"type": st.sampled_from(["int", "float"]), "low": JSON_SCALARS, "high": JSON_SCALARS},
    optional={"step": JSON_SCALARS, "log": JSON_SCALARS, "default": JSON_VALUES},
) | st.fixed_dictionaries(
    {"choices": JSON_VALUES},
    optional={"when": st.fixed_dictionaries({"x": JSON_VALUES}), "default": JSON_VALUES},
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(JSON_VALUES | PARAMETER_TABLES)
def test_any_json_data_is_a_space_or_a_space_error(entry):
    try:
        space = ina.parse_space({"x": {"type": "int", "low": 0, "high": 3}, "y": entry})
    except ina.SpaceError:
        return
    assert ina.Space.from_dict(json.loads(json.dumps(space.to_dict()))) == space


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        ("space.toml", "use load_space"),
        ({}, "is empty"),
        (json.loads('{"a": ' * 200 + "1" + "}" * 200), "levels deep"),
        ({"x": {"type": "float", "low": 0, "high": 10**400}}, "'x': Float high=10+: expected"),
        ({"x": {"type": "float", "low": 0, "high": 1, "step": 1e-320}}, "'x': .*larger step"),
        ({"x": {"type": "float", "low": 0, "high": 1e300, "step": 1e-9}}, "'x': .*larger step"),
    ],
)
def test_invalid_data_is_a_space_error(data, expected_message):
    with pytest.raises(ina.SpaceError, match=expected_message):
        ina.parse_space(data)
