"""The batch file here is a shell script, which runs as if Windows had passed it to cmd.exe."""

import sys
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.cli import batch_files, main

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the program is a shell script")


@pytest.fixture
def tune_batch_file(monkeypatch):
    monkeypatch.setattr(batch_files, "USES_CMD_EXE", True)
    Path("train.BAT").write_text("#!/bin/sh\ntouch started; echo 1")
    Path("train.BAT").chmod(0o755)

    def run_command(choices, *arguments, store="run.db"):
        Path("space.toml").write_text(f"x.choices = {choices}")
        options = ["--store", store, "--backend", "thread", "--strategy", "adaptive"]
        return main(["run", "space.toml", *options, "--", "./train.BAT", *arguments])

    return run_command


@pytest.mark.parametrize(
    ("choices", "argument"),
    [
        ("['a', 'b&c']", "{x}"),
        ("['a', '%PATH%']", "--x={x}"),
        ("[['a', 'b|c']]", "{x}"),
        ("[['a', 'b']]", "x={x}"),
        ("{label = 'secret>file'}", "{x}"),
        ("[1, 2]", "a^{x}"),
    ],
)
def test_metacharacter_is_rejected_before_the_run(choices, argument, tune_batch_file, capsys):
    assert tune_batch_file(choices, argument) == 2
    stderr = capsys.readouterr().err
    assert "cmd.exe" in stderr and "secret" not in stderr
    assert not Path("run.db").exists()


def test_metacharacter_in_the_trial_directory_fails_the_trial(tune_batch_file):
    assert tune_batch_file("[1]", "{x}", "{folder}", store="R&D/run.db") == 1
    assert "contains '&'" in ina.load("R&D/run.db").trials[0].cause
    assert not Path("started").exists()


def test_plain_text_is_accepted(tune_batch_file):
    assert tune_batch_file("['a b', 'C:\\data (1)']", "--x={x}") == 0
