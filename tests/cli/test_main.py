"""End-to-end tests that tune a Python program on the default backend."""

import csv
import io
import os
import signal
import sys
from functools import partial
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.cli import main

SPACE_TOML = """
x = {type = "float", low = -1e-4, high = 1e-4}
text = {choices = ["$(touch hacked); 'a b'", "=1"]}
extra = {type = "int", low = 1, high = 3, when = {text = "=1"}}
"""
TRAIN_SCRIPT = """
    import argparse, json
    parser = argparse.ArgumentParser()
    for flag in ("--x", "--text", "--extra", "--note"):
        parser.add_argument(flag)
    options = parser.parse_args()
    print("training...")
    print(json.dumps({"score": abs(float(options.x)), "options": vars(options)}), end="\\n\\n")
"""
TRAIN_ARGUMENTS = [
    *("--x", "{x}"),
    *("--extra", "{extra}"),
    "--text={text}",
    *("--note", '{"a": {trial}} {{x}}'),
]
TRAIN_COMMAND = [sys.executable, "train.py", *TRAIN_ARGUMENTS]
BYTE_ORDER_MARK = "\ufeff"


@pytest.fixture(autouse=True)
def input_files(programs):
    Path("space.toml").write_text(BYTE_ORDER_MARK + SPACE_TOML, encoding="utf-8")
    programs.write(TRAIN_SCRIPT, "train.py")


def tune_command(*options, command=TRAIN_COMMAND):
    return main(["run", "space.toml", "--store", "run.db", "--seed", "0", *options, "--", *command])


def test_stored_run_can_be_shown_and_reported(capsys, show_run):
    assert tune_command("--trials", "6", "--workers", "2", "--observer", "csv") == 0
    result = ina.load("run.db")
    assert {trial.params["text"] for trial in result.trials} == {"$(touch hacked); 'a b'", "=1"}
    for trial in result.trials:
        params, received = trial.params, trial.metrics["options"]
        assert (float(received["x"]), received["text"]) == (params["x"], params["text"])
        assert received["extra"] == (str(params["extra"]) if "extra" in params else None)
        assert received["note"] == f'{{"a": {trial.number}}} {{x}}'
    assert Path("trials.csv").exists() and not Path("hacked").exists()
    assert "finished (trials): 6 trials, 6 ok" in capsys.readouterr().out

    summary = show_run("--json", "--top", "2")
    assert (summary["best"], len(summary["trials"])) == (result.best.to_dict(), 2)
    rows = list(csv.DictReader(io.StringIO(show_run("--format", "csv"))))
    assert len(rows) == 6
    assert "'=1" in {row["text"] for row in rows}
    assert main(["report", "run.db"]) == 0
    assert result.run_id in Path("run.html").read_text(encoding="utf-8")
    assert main(["report", "run.db", "-o", "run.db"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("entry_point", [["train.py"], ["-m", "train"]])
def test_run_resumes_until_the_script_changes(entry_point, capsys):
    tune_script = partial(tune_command, command=[sys.executable, *entry_point, *TRAIN_ARGUMENTS])
    script_path = Path("train.py")
    assert tune_script("--trials", "1") == 0
    script_path.write_text("# A comment.\n" + script_path.read_text())
    assert tune_script("--trials", "2") == 0
    script_path.write_text(script_path.read_text().replace("abs(", "-abs("))
    assert tune_script("--trials", "3") == 1
    version = capsys.readouterr().err.split("--objective-version ")[1].strip()
    assert tune_script("--trials", "3", "--objective-version", version) == 0


@pytest.mark.parametrize(
    ("script", "expected_cause"),
    [
        ("raise SystemExit('no GPU')", "exit code 1: no GPU"),
        ("print('loss: 3')", "'loss: 3', is not a number"),
        ("import time; time.sleep(60)", "trial_timeout=1"),
    ],
)
def test_program_without_a_score_fails_with_the_cause(script, expected_cause, capsys):
    command = [sys.executable, "-c", script, "{x}", "{extra}"]
    assert tune_command("--trials", "1", "--timeout", "1", "--quiet", command=command) == 1
    assert expected_cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("space_toml", "command", "expected_message"),
    [
        (SPACE_TOML, [], "after --"),
        (SPACE_TOML, ["no-such-program", "{x}", "{extra}"], "not an executable"),
        (SPACE_TOML, ["echo", "{y}"], "{y}, which is not one of x"),
        (SPACE_TOML, ["echo", "{x}"], "never uses {extra}"),
        (SPACE_TOML, ["echo {x} {extra}"], "separate arguments"),
        (SPACE_TOML, ["echo", "{x:.3f}", "{extra}"], "format specifiers"),
        (SPACE_TOML, ["echo", "out/{x}_{extra}"], "as a separate argument"),
        ("", ["echo"], "empty"),
        ("x = ", ["echo"], "not valid TOML"),
        ("x = [1, 2]", ["echo"], "choices = "),
        ("x = {choices = [{a = 1}, {a = 2}]}", ["echo"], "choices = {small"),
        ("x = {low = 0, high = 1}", ["echo"], "'x' has no type"),
        ("x = {type = 'int', low = 0}", ["echo"], "'x' is missing high"),
        ("x = {type = 'int', low = 0, hihg = 1}", ["echo"], "unknown key 'hihg'"),
        ("x = {type = 'float', low = '0', high = 1}", ["echo"], "'x': Float low='0'"),
        ("x = {type = 'float', low = 1, high = 2, log = 'false'}", ["echo"], "log='false'"),
    ],
)
def test_invalid_command_or_space_is_a_usage_error(space_toml, command, expected_message, capsys):
    Path("space.toml").write_text(space_toml)
    assert tune_command(command=command) == 2
    assert expected_message in capsys.readouterr().err
    assert not Path("run.db").exists()


def test_sigint_prints_the_summary(programs, wait_until):
    process = programs.start("-m", "ina_async", "run", "space.toml", "--", *TRAIN_COMMAND)
    assert "best" in process.stderr.readline()
    os.killpg(process.pid, signal.SIGINT)
    stdout, stderr = process.communicate()
    assert process.returncode == 130
    assert "finished (stopped)" in stdout
    assert "Traceback" not in stderr
    wait_until(lambda: not programs.find_live_processes(), 2)
