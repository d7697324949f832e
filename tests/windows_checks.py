"""End-to-end checks of the code that only Windows runs. pytest does not collect this file.

python tests/windows_checks.py [CHECK ...]

`bootstrap.py wine` runs this under Wine, in a virtual environment that has the package installed.
"""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from pathlib import Path

import psutil

import ina_async as ina

README_PATH = Path(__file__).resolve().parent.parent / "README.md"
#: `bootstrap.py wine` creates this share.
UNC_SHARE = r"\\localhost\share"
EXTENDED_PATH_PREFIX = "\\\\?\\"
#: Every process that a check starts inherits this environment variable.
MARKER_VARIABLE = f"INA_CHECK_{uuid.uuid4().hex.upper()}"
PROCESS_TIMEOUT_SECONDS = 180
CONDITION_TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.1
SPACE = {"x": ina.Float(0, 1)}
SCRIPT_HEADER = """\
import os, subprocess, sys, time
from pathlib import Path
import ina_async as ina
SPACE = {"x": ina.Float(0, 1)}
"""


def write_script(source, path="script.py"):
    Path(path).write_text(SCRIPT_HEADER + textwrap.dedent(source), encoding="utf-8")
    return path


def start_python(*arguments):
    temporary_directory = os.path.abspath("temporary")
    os.makedirs(temporary_directory, exist_ok=True)
    return subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | {MARKER_VARIABLE: "1", "TMPDIR": temporary_directory},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_exit(process, expected_exit_code=0):
    stdout, stderr = process.communicate(timeout=PROCESS_TIMEOUT_SECONDS)
    assert process.returncode == expected_exit_code, f"exit code {process.returncode}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_python(*arguments, expected_exit_code=0):
    return wait_for_exit(start_python(*arguments), expected_exit_code)


def wait_until(condition):
    deadline = time.monotonic() + CONDITION_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"timeout after {CONDITION_TIMEOUT_SECONDS} seconds"
        time.sleep(POLL_INTERVAL_SECONDS)


def find_started_processes():
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if MARKER_VARIABLE in process.environ():
                processes.append(process)
    return processes


def assert_equal(actual, expected):
    assert actual == expected, f"got {actual!r}, expected {expected!r}"


def load_statuses(store="run.db"):
    return [trial.status for trial in ina.load(store).trials]


def check_readme():
    example = re.search(r"```python\n(.*?)```", README_PATH.read_text(encoding="utf-8"), re.DOTALL)
    Path("example.py").write_text(example[1], encoding="utf-8")
    completed = run_python("example.py")
    assert_equal(completed.stderr, "")
    assert_equal(completed.stdout.count("evaluate "), 60)
    assert_equal(load_statuses(), ["ok"] * 60)
    assert_equal(ina.load("run.db").best.params["depth"], 7)
    assert_equal(sorted(os.listdir()), ["example.py", "run.db", "temporary"])


def check_crash():
    """Wine prints "Unhandled page fault" for each of the two segfaults."""
    script = write_script("""
        import ctypes, faulthandler

        def objective(params):
            number = ina.current_trial().number
            ina.log(cost=2)
            if number in (1, 2):
                faulthandler.enable() if number == 1 else faulthandler.disable()
                # ctypes would catch an access violation in a call, but this is a plain read.
                ctypes.c_int.from_address(0).value
            if number == 3:
                os._exit(7)
            return params["x"]

        ina.Engine(objective, SPACE, trials=5, workers=1, store="run.db").run_sync()
    """)
    run_python(script)
    assert_equal(load_statuses(), ["ok", "crashed", "crashed", "crashed", "ok"])
    trials = ina.load("run.db").trials
    assert_equal([trial.metrics for trial in trials], [{"cost": 2}] * 5)
    assert re.search("crashed with .*segmentation fault", trials[1].error), trials[1].error
    assert "crashed with an access violation" in trials[2].error, trials[2].error
    assert "exited with code 7" in trials[3].error, trials[3].error


def check_timeout():
    script = write_script("""
        import psutil

        def objective(params):
            if ina.current_trial().number == 0:
                child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
                for step in range(500):  # Enough entries to compact the metric log.
                    ina.log(step=step, worker_pid=os.getpid(), child_pid=child.pid)
                time.sleep(600)
            return params["x"]

        def print_process_states(event):
            if isinstance(event, ina.Evaluated) and event.trial.number == 0:
                for name in ("worker_pid", "child_pid"):
                    print(name, psutil.pid_exists(event.trial.metrics[name]))

        options = {"trials": 2, "workers": 1, "observers": [print_process_states]}
        result = ina.Engine(objective, SPACE, trial_timeout=10, **options).run_sync()
        print(*[trial.status for trial in result.trials], result.trials[0].metrics["step"])
    """)
    lines = run_python(script).stdout.splitlines()
    assert_equal(lines, ["worker_pid False", "child_pid False", "timeout ok 499"])


def check_ina_run():
    Path("space.toml").write_text(
        'x = { type = "float", low = 0, high = 1 }\ntext = { choices = [\'a & "b"\', "c d"] }'
    )
    Path("train.py").write_text(
        "import json, sys\nprint(json.dumps({'score': float(sys.argv[1]), 'echo': sys.argv[2]}))"
    )
    options = ["space.toml", "--trials", "6", "--workers", "2", "--store", "run.db"]
    run_python(
        "-m", "ina_async", "run", *options, "--", sys.executable, "train.py", "{x}", "{text}"
    )
    assert_equal(load_statuses(), ["ok"] * 6)
    for trial in ina.load("run.db").trials:
        assert_equal({"x": trial.score, "text": trial.metrics["echo"]}, trial.params)
    assert json.loads(run_python("-m", "ina_async", "show", "run.db", "--json").stdout)


def check_closed_pipe():
    search = ina.Search(SPACE, store="run.db")
    search.tell(search.ask(), 1.0)
    process = start_python("-m", "ina_async", "show", "run.db")
    process.stdout.close()
    assert_equal(process.stderr.read(), "")


def check_batch_file():
    Path("train.bat").write_text("@echo off\necho %1 >> calls.txt\necho 0.5\n")
    command = ["-m", "ina_async", "run", "space.toml", "--trials", "1", "--store", "run.db"]
    command += ["--", r".\train.bat", "{text}"]
    Path("space.toml").write_text('text = { choices = ["a&mkdir,executed", "b&mkdir,executed"] }')
    stderr = run_python(*command, expected_exit_code=2).stderr
    assert "contains '&'" in stderr, stderr
    assert not any(map(os.path.exists, ["executed", "calls.txt", "run.db"])), os.listdir()
    Path("space.toml").write_text('text = { choices = ["a b", "c d"] }')
    run_python(*command)
    best = ina.load("run.db").best
    assert_equal(best.score, 0.5)
    assert_equal(Path("calls.txt").read_text().strip(), f'"{best.params["text"]}"')


def check_kill_and_resume():
    script = write_script("""
        def objective(params):
            number = ina.current_trial().number
            if number >= 6 and "--hang" in sys.argv:
                ina.log(cost=3)
                subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
                Path(f"hanging-{number}").touch()
                time.sleep(600)
            return params["x"]

        def print_result(event):
            if isinstance(event, ina.Evaluated):
                print(event.trial.number, event.trial.score, flush=True)

        print(os.getpid(), flush=True)
        options = {"trials": 12, "workers": 2, "store": "run.db", "observers": [print_result]}
        ina.Engine(objective, SPACE, **options).run_sync()
    """)
    process = start_python(script, "--hang")
    # `process` is the virtual environment's launcher, and the interpreter is its child.
    interpreter = psutil.Process(int(process.stdout.readline()))
    announced_lines = [process.stdout.readline() for _ in range(6)]
    wait_until(lambda: len(list(Path().glob("hanging-*"))) == 2)
    assert_equal(load_statuses().count("ok"), 6)
    stderr = run_python(script, expected_exit_code=1).stderr
    assert "another run is writing it" in stderr, stderr
    # The parent process, its watchdog, two workers and their children.
    assert len(find_started_processes()) >= 6
    interpreter.kill()
    wait_until(lambda: not find_started_processes())
    assert_equal(load_statuses().count("ok"), 6)

    resumed_lines = run_python(script).stdout.splitlines()[1:]
    assert_equal(sorted(int(line.split()[0]) for line in resumed_lines), list(range(6, 12)))
    assert_equal(load_statuses(), ["ok"] * 12)
    trials = ina.load("run.db").trials
    expected_lines = [f"{trial.number} {trial.score}\n" for trial in trials[:6]]
    assert_equal(sorted(announced_lines), expected_lines)
    assert_equal([trial.total("cost") for trial in trials[6:8]], [3, 3])
    assert_equal(list(Path().glob("run.db?*")), [])


def check_code_beside_environment():
    """The path of `env_models` starts with that of the environment `env`."""
    parent_directory, name = os.path.split(sys.prefix)
    with tempfile.TemporaryDirectory(prefix=f"{name}_models", dir=parent_directory) as directory:
        Path(directory, "model.py").write_text("SCALE = 1\ndef score(params):\n    return SCALE")
        source = """
            import model
            model.SCALE = 5
            print(ina.Engine(model.score, SPACE, trials=1, workers=1).run_sync().best.score)
        """
        script = write_script(source, os.path.join(directory, "script.py"))
        assert_equal(run_python(script).stdout, "5.0\n")


def check_unc_store():
    with tempfile.TemporaryDirectory(dir=UNC_SHARE + os.sep) as directory:
        run_and_resume(os.path.join(directory, "run #1 é%.db"))
        run_and_resume(rf"{EXTENDED_PATH_PREFIX}UNC{directory[1:]}\extended.db")


def check_extended_path_store():
    run_and_resume(EXTENDED_PATH_PREFIX + os.path.abspath("run #1 é%.db"))


def run_and_resume(store):
    script = write_script("""
        def objective(params):
            (ina.current_trial().folder / "model.txt").write_text(str(params["x"]))
            return params["x"]

        for trial_count in (2, 4):
            options = {"trials": trial_count, "workers": 1, "keep": 1, "store": sys.argv[1]}
            ina.Engine(objective, SPACE, **options).run_sync()
    """)
    run_python(script, store)
    search = ina.Search.open(store)
    search.tell(search.ask(), 2.0)
    assert_equal(load_statuses(store), ["ok"] * 5)
    best = ina.load(store).best
    assert_equal(float((best.folder / "model.txt").read_text()), best.score)
    assert_equal(list(best.folder.parent.glob("*/model.txt")), [best.folder / "model.txt"])


def check_concurrent_ask_and_tell():
    trials_per_writer = 30
    ina.Search(SPACE, strategy="classic", store="run.db")
    script = write_script("""
        search = ina.Search(SPACE, strategy="classic", store="run.db")
        Path(f"ready-{os.getpid()}").touch()
        while len(list(Path().glob("ready-*"))) < 2:
            time.sleep(0.01)
        for _ in range(int(sys.argv[1])):
            trial = search.ask()
            search.tell(trial, trial.params["x"])
            print(trial.number)
    """)
    result_counts = []
    with ThreadPoolExecutor() as executor:
        writers = [executor.submit(run_python, script, str(trials_per_writer)) for _ in range(2)]
        while not all(writer.done() for writer in writers):
            result_counts.append(load_statuses().count("ok"))
    numbers = [int(line) for writer in writers for line in writer.result().stdout.split()]
    assert_equal(sorted(numbers), list(range(2 * trials_per_writer)))
    assert_equal(load_statuses(), ["ok"] * len(numbers))
    assert all(trial.score == trial.params["x"] for trial in ina.load("run.db").trials)
    assert_equal(result_counts, sorted(result_counts))
    assert any(0 < count < len(numbers) for count in result_counts), result_counts
    assert_equal(list(Path().glob("run.db?*")), [])


def check_locked_csv():
    script = write_script("""
        import _winapi
        FILE_SHARE_READ = 1
        handles = []

        def objective(params):
            number = ina.current_trial().number
            while number == 2 and not Path("trials.csv").exists():
                time.sleep(0.05)
            while number == 2 and not handles:
                try:  # Like Excel, deny other programs write access.
                    arguments = (_winapi.GENERIC_READ, FILE_SHARE_READ, 0, _winapi.OPEN_EXISTING)
                    handles.append(_winapi.CreateFile("trials.csv", *arguments, 0, 0))
                except PermissionError:
                    time.sleep(0.05)
            if number == 6:
                while not Path("trials.csv.new").exists():
                    time.sleep(0.05)
                _winapi.CloseHandle(handles.pop())
            return {"score": params["x"], f"metric_{number // 4}": 1}

        options = {"trials": 8, "workers": 1, "backend": "thread"}
        ina.Engine(objective, SPACE, observers=[ina.CsvLog("trials.csv")], **options).run_sync()
    """)
    assert_equal(run_python(script).stderr, "")
    with open("trials.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert_equal([row["status"] for row in rows], ["ok"] * 8)
    assert_equal(list(Path().glob("trials.csv?*")), [])


CHECKS = {
    name.removeprefix("check_"): function
    for name, function in globals().items()
    if name.startswith("check_")
}


def run_check(name):
    """Return whether the check passed, and left no process and no temporary file."""
    directory = tempfile.mkdtemp()
    try:
        with chdir(directory):
            CHECKS[name]()
            wait_until(lambda: not find_started_processes())
            assert_equal(list(Path("temporary").glob("*")), [])
    except Exception:
        print(f"FAILED {name}\n{traceback.format_exc()}", flush=True)
        return False
    finally:
        for process in find_started_processes():
            with suppress(psutil.Error):
                process.kill()
        shutil.rmtree(directory, ignore_errors=True)
    print(f"passed {name}", flush=True)
    return True


if __name__ == "__main__":
    if sys.platform != "win32":
        sys.exit("These checks need Windows's Python; run `python bootstrap.py wine`")
    if unknown_names := set(sys.argv[1:]) - set(CHECKS):
        sys.exit(f"Unknown check {unknown_names.pop()!r}; expected one of {', '.join(CHECKS)}")
    sys.stdout.reconfigure(encoding="utf-8")
    print(f"Python {sys.version}", flush=True)
    results = [run_check(name) for name in sys.argv[1:] or CHECKS]
    sys.exit(0 if all(results) else 1)
