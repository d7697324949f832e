import io
import sys
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.cli import main


def test_text_is_not_truncated_or_interpreted_in_any_encoding(monkeypatch):
    text = "[bold]:smile: 日本 " + "long " * 60 + "[/x]"
    space = {"[red]name": ina.Choice([text, "\x1b[2J"])}
    ina.Engine(lambda params: 1, space, store="run.db", backend="thread").run_sync()

    def capture_output(*options, encoding):
        stdout = io.TextIOWrapper(io.BytesIO(), encoding=encoding, newline="\r\n")  # As on Windows.
        monkeypatch.setattr(sys, "stdout", stdout)
        assert main(["show", "run.db", *options]) == 0
        return stdout.buffer.getvalue().decode()

    _, header, *rows = capture_output(encoding="utf-8").splitlines()
    assert header.split() == ["trial", "score", "[red]name"]
    assert {row.split(maxsplit=2)[2] for row in rows} == {text, r"\x1b[2J"}
    assert r"\u65e5" in capture_output(encoding="cp1252")
    csv_text = capture_output("--csv", encoding="cp1252")
    assert csv_text.count("\r") == csv_text.count("\r\n") == 3
    assert text in csv_text


@pytest.mark.skipif(sys.platform == "win32", reason="the program is a shell script")
def test_state_distinguishes_a_running_process_from_a_killed_one(programs, wait_until, show_run):
    Path("space.toml").write_text('x = {type = "int", low = 1, high = 20}')
    options = ["--store", "run.db", "--strategy", "adaptive", "--backend", "thread"]
    command = ["sh", "-c", "echo '@ina cost=2'; sleep 600", "{x}"]
    process = programs.start("-m", "ina_async", "run", "space.toml", *options, "--", *command)
    wait_until(lambda: any(path.stat().st_size for path in Path().glob("run.db.log*")))
    assert show_run("--json")["state"] == "running"
    process.kill()
    process.wait()
    assert "killed: 1 trials, 1 pending\nsum of cost: 2" in show_run("--sum", "cost")
