import json
import sys
from pathlib import Path

import pytest

from ina_async.cli import main


@pytest.fixture
def tune_shell_script():
    """Return a function that calls `ina run` on a shell script and returns the exit code.

    The script receives the parameter x as $1, and `arguments` from $2 on.
    """
    if sys.platform == "win32":
        pytest.skip("the program is a shell script")
    Path("space.toml").write_text('x = {type = "int", low = 1, high = 20}')

    def run_script(options, script, *arguments):
        all_options = f"--strategy adaptive --seed 0 --backend thread {options}".split()
        command = ["sh", "-c", script, "sh", "{x}", *arguments]
        return main(["run", "space.toml", *all_options, "--", *command])

    return run_script


@pytest.fixture
def show_run(capsys):
    """Return a function that returns the output of `ina show run.db`, parsed if it is JSON."""

    def capture_output(*options):
        capsys.readouterr()
        assert main(["show", "run.db", *options]) == 0
        stdout = capsys.readouterr().out
        return json.loads(stdout) if "--json" in options else stdout

    return capture_output
