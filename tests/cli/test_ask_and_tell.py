import json
import shlex
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.cli import main

SPACE_TOML = 'x = {type = "float", low = -1, high = 1}\ng.kind.choices = ["1", true, [1, 2]]'
INITIAL_ASK = "ask lab.db --space space.toml --strategy adaptive"


@pytest.fixture
def run_ina(capsys):
    """Return a function that runs a command line and returns stdout, or stderr on an error."""
    Path("space.toml").write_text(SPACE_TOML)

    def run_command(command_line, exit_code=0):
        assert main(shlex.split(command_line)) == exit_code
        stdout, stderr = capsys.readouterr()
        return stderr if exit_code else stdout

    return run_command


def test_ask_tell_and_add_record_trials(run_ina):
    assert run_ina(f"{INITIAL_ASK} --direction maximize").startswith("trial 0\n  x = ")
    json_lines = run_ina("ask lab.db --json --count 3 --strategy adaptive").splitlines()
    assert [json.loads(line)["number"] for line in json_lines] == [1, 2, 3]
    assert "the best so far" in run_ina("tell lab.db 1 -1e-05 cost=2")
    assert not json.loads(run_ina("tell lab.db 0 --seconds 4 -0.5 --json"))["improved"]
    assert run_ina("tell lab.db 2 cost=1 --failed 'tube broke'") == "trial 2 failed: tube broke\n"
    run_ina("add lab.db x=-0.5 g.kind=1 --score -2e-06 cost=3")
    run_ina("""add lab.db '{"x": 1, "g": {"kind": [1, 2]}}' --failed cost=4""")
    result = ina.load("lab.db")
    assert [trial.score for trial in result.trials] == [-0.5, -1e-5, None, None, -2e-6, None]
    assert result.best.params == {"x": -0.5, "g": {"kind": "1"}}
    text = run_ina("show lab.db --sum cost")
    assert "ask-and-tell" in text and "pending trials: 3\nsum of cost: 10" in text
    assert "cost = 1\nerror:\n  tube broke" in run_ina("show lab.db --trial 2")
    assert json.loads(run_ina("show lab.db --trial 3 --json"))["folder"] is None


def test_objectives_and_constraints_persist_when_the_space_changes(run_ina):
    run_ina(f"{INITIAL_ASK} --direction a=minimize,b=maximize --require 'm<=2' --count 2")
    assert "does not satisfy m<=2" in run_ina("tell lab.db 0 a=1 b=2 m=3")
    assert "is missing 'b'" in run_ina("tell lab.db 1 a=1 B=2 m=1", exit_code=2)
    assert "on the Pareto front" in run_ina("""tell lab.db 1 '{"a": 1, "b": 2, "m": 1}'""")
    Path("space.toml").write_text(SPACE_TOML.replace("low = -1, high = 1", "low = 2, high = 3"))
    run_ina(INITIAL_ASK)
    summary = json.loads(run_ina("show lab.db --json"))
    assert (summary["outside_space"], summary["front"]) == ([0, 1], [])
    assert summary["require"] == {"m": {"AtMost": 2}}
    assert "outside the space" in run_ina("show lab.db --trial 1")


@pytest.mark.parametrize(
    ("command_line", "exit_code", "expected_message"),
    [
        ("ask other.db", 2, "--space"),
        ("tell other.db 0 1", 1, "no stored run"),
        ("ask lab.db --direction maximize", 1, "the direction was minimize"),
        ("tell lab.db 7 1", 2, "trial 7 does not exist"),
        ("tell lab.db 0", 2, "is missing 'score'"),
        ("tell lab.db 0 0,25", 2, "decimal separator"),
        ("tell lab.db 0 1 2", 2, "specified twice"),
        ("tell lab.db 0 score=good", 2, "expected a number"),
        ("add lab.db x=5 g.kind=true --score 1", 2, "outside"),
        ("add lab.db x=0 --score 1", 2, "lacks ['g.kind']"),
        ("add lab.db g.kind=true --score 1 x=0", 2, "before --score"),
        ("add lab.db x=0 g.kind=true", 2, "--score"),
        ("show lab.db --trial 1", 2, "has 1 trials"),
        ("add lab.db x=5 g.kind=true --score 1 --space wide.toml", 2, "outside"),
        ("add lab.db x=0 g.kind=true --score 1 --require 'm<=1'", 2, "is missing 'm'"),
        ("add lab.db x=0 g.kind=true --score 1 --noisy --seconds -1", 2, "seconds=-1"),
        ("add other.db x=5 g.kind=true --score 1 --space space.toml", 2, "outside"),
        ("add other.db x=0 g.kind=true --space space.toml", 2, "--score"),
        ("ask lab.db --space wide.toml --strategy typo", 2, "typo"),
        ("ask other.db --space space.toml --seed -1", 2, "seed=-1"),
        ("ask lab.db --noisy --drop-require m", 2, "has no constraint on 'm'"),
        ("ask lab.db --require 'm<=1' --drop-require m", 2, "contradicts"),
    ],
)
def test_invalid_command_leaves_the_store_unchanged(
    command_line, exit_code, expected_message, run_ina
):
    run_ina(INITIAL_ASK)
    Path("wide.toml").write_text(SPACE_TOML.replace("high = 1", "high = 2"))
    original_bytes = Path("lab.db").read_bytes()
    assert expected_message in run_ina(command_line, exit_code)
    assert Path("lab.db").read_bytes() == original_bytes
    assert not Path("other.db").exists()


def test_exhausted_space_has_a_distinct_exit_code(run_ina):
    Path("space.toml").write_text("x.choices = [1]")
    run_ina(INITIAL_ASK)
    assert "no untried point" in run_ina(INITIAL_ASK, exit_code=3)


def test_rejected_commands_leave_a_finished_run_finished(run_ina):
    space = ina.load_space("space.toml")
    ina.Engine(lambda params: 1, space, trials=1, store="lab.db", backend="thread").run_sync()
    original_bytes = Path("lab.db").read_bytes()
    assert "not pending" in run_ina("tell lab.db 0 1", exit_code=2)
    assert "lacks" in run_ina("add lab.db x=0 --score 1 --noisy", exit_code=2)
    assert Path("lab.db").read_bytes() == original_bytes


def test_outcome_constraints_are_added_changed_and_dropped_by_name(run_ina):
    run_ina(f"{INITIAL_ASK} --require 'memory<=512'")
    run_ina("tell lab.db 0 1 memory=600 latency=5")
    run_ina(f"{INITIAL_ASK} --require 'latency<=10'")
    assert ina.load("lab.db").require == {"memory": ina.AtMost(512), "latency": ina.AtMost(10)}
    run_ina("add lab.db x=0 g.kind=true --score 2 memory=1 latency=9 --require 'latency<=8'")
    assert ina.load("lab.db").require == {"memory": ina.AtMost(512), "latency": ina.AtMost(8)}
    run_ina("add lab.db x=1 g.kind=true --score 3 latency=1 --drop-require memory")
    assert ina.load("lab.db").best.number == 0
    run_ina("ask lab.db --strategy adaptive --drop-require latency")
    assert ina.load("lab.db").require == {}


def test_store_with_a_parameter_constraint_accepts_only_tell(run_ina):
    space = ina.load_space("space.toml")
    ina.Search(space, store="lab.db", constraint=lambda params: params["x"] > 0).ask()
    original_bytes = Path("lab.db").read_bytes()
    for command_line in ("ask lab.db", INITIAL_ASK, "add lab.db x=-1 g.kind=true --score 0"):
        assert "created in Python with constraint=" in run_ina(command_line, exit_code=2)
    assert Path("lab.db").read_bytes() == original_bytes
    assert "the best so far" in run_ina("tell lab.db 0 1")
