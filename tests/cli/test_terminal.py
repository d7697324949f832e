import errno
import io
import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.cli import main
from ina_async.storage.run_log import read_log

ESCAPE_CODES = "\x1b]0;title\x07\x9b2J\r"


@pytest.fixture
def store_path():
    """Return a store that has escape codes in its name and in all of its text."""
    path = "run.db" if sys.platform == "win32" else f"run{ESCAPE_CODES}.db"
    space = {f"x{ESCAPE_CODES}": ina.Choice([f"{index}{ESCAPE_CODES}" for index in range(5)])}
    search = ina.Search(space, direction={ESCAPE_CODES: "minimize"}, store=path)
    search.tell(search.ask(), {ESCAPE_CODES: 1, f"note{ESCAPE_CODES}": ESCAPE_CODES})
    search.tell(search.ask(), ValueError(f"{ESCAPE_CODES}\n{ESCAPE_CODES}!"))
    search.ask()
    log = read_log(path)
    with log.open_transaction():
        log.append_entries(log.create_metadata_entries(replace(log.metadata, run_id=ESCAPE_CODES)))
    return path


def test_no_command_prints_escape_codes(store_path, capsys):
    for command, *options in [
        ["show"],
        ["show", "--csv"],
        ["show", "--json"],
        ["show", "--trial", "0"],
        ["show", "--trial", "1"],
        ["show", "--sum", f"missing{ESCAPE_CODES}"],
        ["show", ESCAPE_CODES],
        ["tell", "2", "1"],
        ["tell", "2", "--failed", ESCAPE_CODES],
        ["ask", "--strategy", "adaptive"],
        ["ask", "--direction", "maximize"],
    ]:
        with suppress(SystemExit):
            main([command, store_path, *options])
        output = "".join(capsys.readouterr()).replace("\r\n", "\n")
        assert "title" in output and not set(output) & set("\x1b\x07\x9b\r"), options
    assert main(["show", store_path, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["run_id"] == ESCAPE_CODES


def test_standard_error_of_a_program_is_escaped_in_the_error(tune_shell_script, capsys):
    assert tune_shell_script("--trials 1 --quiet", r"printf '\033[2Jbad\n' >&2; exit 1") == 1
    stderr = capsys.readouterr().err
    assert r"\x1b[2Jbad" in stderr and "\x1b" not in stderr


@pytest.mark.parametrize("format_name", ["text", "json", "csv"])
def test_closed_pipe_as_windows_reports_it_ends_quietly(
    format_name, store_path, monkeypatch, capsys
):
    class ClosedPipe(io.StringIO):
        def flush(self):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(sys, "stdout", ClosedPipe())
    assert main(["show", store_path, "--format", format_name]) == 141
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("options", "exit_code"), [([], 141), (["--top", "0"], 2)])
def test_closed_pipe_does_not_fail_the_flush_at_exit(options, exit_code, store_path):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with open(write_fd, "wb") as pipe:
        command = [sys.executable, "-m", "ina_async", "show", Path(store_path), *options]
        assert subprocess.run(command, stdout=pipe, stderr=pipe).returncode == exit_code
