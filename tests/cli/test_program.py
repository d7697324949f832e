import sys
from pathlib import Path

import psutil
import pytest

import ina_async as ina
from ina_async.cli.streams import MAX_LOG_BYTES


def has_exited(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_each_attempt_keeps_its_logs_and_its_cost(tune_shell_script, show_run, capsys):
    script = """echo "@ina cost=2"; [ -e $2/tried ] && echo $1 && exit
        touch $2/tried; echo "rate limit" >&2; exit 1"""
    options = "--store run.db --retries 1 --trials 1 --budget cost=10"
    assert tune_shell_script(options, script, "{folder}") == 0
    assert "sum of cost: 4" in capsys.readouterr().out
    trial = show_run("--trial", "0", "--json")
    assert (trial["attempts"], trial["status"]) == (2, "ok")
    assert Path(trial["folder"], "stderr-1.log").read_text() == "rate limit\n"
    assert Path(trial["folder"], "stdout-2.log").read_text().endswith(f"{trial['params']['x']}\n")
    assert show_run("--sum", "cost", "--json")["sums"] == {"cost": 4}


def test_timeout_keeps_the_metrics_and_the_head_and_tail_of_large_output(tune_shell_script):
    script = 'echo first; echo "@ina cost=3"; yes | head -c 9000000; echo last; sleep 60'
    assert tune_shell_script("--store run.db --trials 1 --timeout 3 --backend process", script) == 1
    (trial,) = ina.load("run.db").trials
    log_text = (trial.folder / "stdout-1.log").read_text()
    assert (trial.status, trial.metrics) == ("timeout", {"cost": 3})
    assert log_text.startswith("first\n") and log_text.endswith("y\nlast\n")
    assert "bytes omitted" in log_text
    assert len(log_text) <= MAX_LOG_BYTES


def test_orphaned_child_does_not_block_the_trial(tune_shell_script):
    assert tune_shell_script("--store run.db --trials 1", "sleep 600 & echo $!") == 0
    child_pid = int(ina.load("run.db").trials[0].score)
    psutil.Process(child_pid).kill()


def test_pruning_kills_a_program_that_never_flushes_and_its_children(tune_shell_script, wait_until):
    Path("slow.py").write_text(
        "import time\nprint('@ina step=9 score=nan cost=1')\ntime.sleep(600)"
    )
    script = f"""[ $2 -lt 6 ] && echo "@ina step=9 score=$1" && echo $1 && exit
        sleep 600 & echo $! > child.pid; {sys.executable} -S slow.py"""
    assert tune_shell_script("--store run.db --trials 7 --prune", script, "{trial}") == 0
    first_trial, *_, last_trial = ina.load("run.db").trials
    assert first_trial.reports == {9: first_trial.score}
    assert (last_trial.status, last_trial.metrics) == ("pruned", {"cost": 1})
    wait_until(lambda: has_exited(int(Path("child.pid").read_text())))


@pytest.mark.parametrize(
    ("options", "script", "expected_values"),
    [
        (r"--score-pattern loss=(\S+)", "echo loss=2; echo loss=-1e-3; echo bye", {"score": -1e-3}),
        (r"--score-pattern loss=(\S+)", "printf 'INFO loss=2' >&2", {"score": 2}),
        (r"--score-pattern loss=(\S+)", "echo loss=2; echo loss=nan loss=3 >&2", {"score": 2}),
        ("--score-pattern loss=([0-9.]+)", "echo loss=2; echo grad=nan loss=-1 >&2", {"score": 2}),
        (
            r"--direction a=minimize,b=maximize --score-pattern a=(?P<a>\S+)|b=(?P<b>\S+)",
            "echo a=1; echo b=2",
            {"a": 1, "b": 2},
        ),
        ("--direction error=minimize", "echo 3; echo '@ina cost=1'", {"error": 3, "cost": 1}),
    ],
)
def test_values_are_extracted_from_the_output(options, script, expected_values, tune_shell_script):
    assert tune_shell_script(f"--store run.db --trials 1 {options}", script) == 0
    (trial,) = ina.load("run.db").trials
    assert trial.values == expected_values


@pytest.mark.parametrize(
    ("options", "script", "expected_cause"),
    [
        (r"--score-pattern loss=(\S+)", "echo 3", "no line of output"),
        ("--score-pattern loss=([0-9.]+)", "echo loss=1e-05", "captures only '1'"),
        (r"--score-pattern loss.*?([0-9.]+)", "echo loss: -0.5", "captures only '0.5'"),
        ("--score-pattern loss=([0-9.]+)", "echo loss=0.01; echo loss=nan", "not match 'nan'"),
        ("--score-pattern loss=([0-9.]+)", "echo loss=0.01 >&2; echo loss=nan", "not match 'nan'"),
        ("--score-pattern loss=([0-9.]+)", "echo loss=0.01; echo loss=nan >&2", "not match 'nan'"),
        (r"--score-pattern loss=(\S+)", "echo loss=0.01; echo loss=nan >&2", "not a finite number"),
        ("--score-pattern loss=([0-9.]+)", "echo loss=1; echo loss=None >&2", "not match 'None'"),
        (r"--score-pattern loss=(\S+)", "echo loss=1; echo loss=None >&2", "not a finite number"),
        ("", "echo '@ina cost=0,5'; sleep 600", "'cost=0,5' is not of the form"),
        ("", "echo '@ina score=1'; echo 1", "expected both a score and an integer step"),
    ],
)
def test_unparsable_output_fails_the_trial(options, script, expected_cause, tune_shell_script):
    assert tune_shell_script(f"--store run.db --trials 1 {options}", script) == 1
    (trial,) = ina.load("run.db").trials
    assert expected_cause in trial.cause


def test_failed_trial_keeps_the_metrics_that_a_pattern_captured(tune_shell_script):
    patterns = r"--score-pattern loss=(\S+) --score-pattern cost=(?P<cost>\S+)"
    assert tune_shell_script(f"--store run.db --trials 1 {patterns}", "echo cost=2; exit 1") == 1
    assert ina.load("run.db").trials[0].metrics == {"cost": 2}
