"""Fixtures for the tests of the library and of its plugins."""

import compileall
import os
import subprocess
import sys
import textwrap
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    # Tests run in parallel, and OpenMP's idle threads would spin on another test's core.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # With PYTHONDONTWRITEBYTECODE, each of hundreds of subprocesses would compile the package.
    if not hasattr(config, "workerinput"):
        for package in ("ina_async", "plugins"):
            compileall.compile_dir(Path(__file__).parent / package, quiet=2)


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def _wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} seconds"
        time.sleep(0.02)
    return value


@pytest.fixture
def wait_until():
    return _wait_until


class ProgramRunner:
    """Starts Python programs, and tracks their descendants by an environment variable."""

    def __init__(self, directory, monkeypatch):
        self._directory = directory
        self._monkeypatch = monkeypatch
        self._processes = []
        self._marker = f"TEST_{uuid.uuid4().hex}"
        self.temporary_directory = directory / "temporary"
        self.temporary_directory.mkdir()

    def start(self, *arguments, **options):
        with self._monkeypatch.context() as patch:
            patch.setenv(self._marker, "1")
            patch.setenv("TMPDIR", str(self.temporary_directory))
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
            command = [sys.executable, *map(str, arguments)]
            self._processes.append(
                psutil.Popen(command, text=True, start_new_session=True, **pipes)
            )
        return self._processes[-1]

    def run(self, *arguments, code=0):
        process = self.start(*arguments)
        stdout, stderr = process.communicate(timeout=200)
        assert process.returncode == code, stderr
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def write(self, source, name="program.py"):
        (self._directory / name).write_text(textwrap.dedent(source))
        return name

    def find_live_processes(self):
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                processes += [process] * (self._marker in process.environ())
        return processes

    def kill_processes(self):
        # Search by parent too: setting the process title, as Dask does, overwrites the environment.
        processes = self.find_live_processes()
        for process in self._processes:
            with suppress(psutil.Error):
                processes += [*process.children(recursive=True), process]
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        for process in self._processes:
            process.__exit__(None, None, None)


@pytest.fixture
def programs(tmp_path, monkeypatch):
    programs = ProgramRunner(tmp_path, monkeypatch)
    yield programs
    programs.kill_processes()
