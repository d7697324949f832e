import sys
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.cli import main
from ina_async.cli.command_template import CommandTemplate


@pytest.mark.parametrize(
    ("choices", "arguments", "expected"),
    [
        ('["--augment"]', "--amp {p}", "--amp"),
        ('["", "-a", "--crop=2"]', "--amp {p}", "--amp"),
        ('[[], ["--crop", 2]]', "--amp {p} data", "--amp data"),
        ('["-O2", "-O3"]', "--amp --p {p}", "--amp"),
        ('[-1, "-2"]', "--amp --shift {p}", "--amp"),
        ("[[1, 2], [3]]", "--amp --layers {p}", "--amp"),
        ("[1, 2]", "--rate=1 {p}", "--rate=1"),
        ("[1, 2]", "--shift -1 {p}", "--shift -1"),
        ("[1, 2]", "-- {p}", "--"),
    ],
)
def test_inactive_parameter_removes_only_its_own_flag(choices, arguments, expected):
    Path("space.toml").write_text(
        f"on = {{choices = [true, false]}}\np = {{choices = {choices}, when = {{on = true}}}}"
    )
    template = CommandTemplate([sys.executable, *arguments.split()], ina.load_space("space.toml"))
    assert template.expand_arguments({"on": False})[1:] == expected.split()


@pytest.mark.parametrize(
    ("space_toml", "arguments", "expected"),
    [
        ("p.choices = [[32, 32], [64]]", "--layers {p}", ["--layers|32|32", "--layers|64"]),
        ('p.choices = [[], ["--augment", "a b"]]', "-v {p}", ["-v", "-v|--augment|a b"]),
        ('p.choices = ["", "--augment"]', "-v {p}", ["-v", "-v|--augment"]),
        ('p.choices = ["", "b"]', "--suffix {p}", ["--suffix|", "--suffix|b"]),
        ("p.choices = [[1, 2], [[3], true]]", "p={p}", ["p=[1,2]", "p=[[3],true]"]),
        ("p.choices = {a = [1, 2], b = {c = 2024-01-31}}", "{p}", ["1|2", '{"c":"2024-01-31"}']),
        (
            "p.choices = [[1, 2], [1], [2]]\nq = {choices = [7], when = {p = [[1, 2], [2]]}}",
            "{p} --q {q}",
            ["1", "1|2|--q|7", "2|--q|7"],
        ),
    ],
)
def test_list_expands_to_one_argument_per_item(space_toml, arguments, expected):
    Path("space.toml").write_text(space_toml)
    script = "import sys, json; print(json.dumps(dict(score=0, argv='|'.join(sys.argv[1:]))))"
    options = ["--store", "run.db", "--seed", "0", "--backend", "thread"]
    command = [sys.executable, "-c", script, *arguments.split()]
    assert main(["run", "space.toml", *options, "--", *command]) == 0
    assert sorted(trial.metrics["argv"] for trial in ina.load("run.db").trials) == expected


def test_parameter_shadows_a_builtin_placeholder_even_when_inactive(tune_shell_script):
    Path("space.toml").write_text("x.choices = [1, 2]\nseed = {choices = [7], when = {x = 1}}")
    assert tune_shell_script("--store run.db", "echo ${2:-0}", "{seed}") == 0
    assert {trial.params["x"]: trial.score for trial in ina.load("run.db").trials} == {1: 7, 2: 0}
