import os
from pathlib import Path

import pytest

import ina_async as ina


def test_summary_lists_the_feasible_pareto_front(tune_shell_script, show_run):
    goal_options = "--direction error=minimize --direction speed=maximize --require memory<=3"
    script = """printf '{"error": %s, "speed": %s, "memory": %s}' $1 $1 $1"""
    assert tune_shell_script(f"--store run.db {goal_options}", script) == 0
    summary = show_run("--json")
    assert [trial["params"]["x"] for trial in summary["front"]] == [1, 2, 3]
    assert len(summary["infeasible"]) == 17
    text = show_run()
    assert "3 of 20 scored trials satisfy memory<=3\nthe Pareto front has 3 trials" in text
    assert "trial  error  speed  memory  x" in text


def test_summary_lists_the_smallest_violations_if_no_trial_is_feasible(tune_shell_script, capsys):
    script = 'printf "20%% " >&2; echo "@ina memory=$1" >&2; echo 5'
    assert tune_shell_script("--require memory<=0", script) == 1
    stdout, stderr = capsys.readouterr()
    assert "no trial satisfied memory<=0" in stderr
    first_row = stdout.split("the smallest violations are:\n")[1].splitlines()[1]
    assert first_row.split()[-1] == "1"


def test_noisy_run_has_an_estimate_and_a_distinct_seed_per_trial(tune_shell_script, show_run):
    assert tune_shell_script("--store run.db --noisy --trials 30", "echo $1.$2", "{seed}") == 0
    result = ina.load("run.db")
    assert len({trial.score for trial in result.trials}) == 30
    assert show_run("--json")["estimate"]["mean"] == result.estimate.mean
    assert "standard error" in show_run()


@pytest.mark.filterwarnings("always::ina_async.SearchWarning")
def test_budget_counts_failed_trials_and_the_warning_is_one_line(tune_shell_script, capsys):
    script = 'echo "@ina cost=1"; [ $2 = 0 ] && echo 1'
    assert tune_shell_script("--store run.db --budget cost=5 --quiet", script, "{trial}") == 0
    result = ina.load("run.db")
    assert (len(result.trials), result.reason) == (5, "budget")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("ina: warning: 4 of 5 trials failed")


def test_trial_directories_are_created_only_on_request(tune_shell_script):
    assert tune_shell_script("--trials 2", "echo $1") == 0
    assert os.listdir() == ["space.toml"]
    assert tune_shell_script("--trials 4 --folder out --keep 1", "echo $1") == 0
    assert len(os.listdir("out")) == 1
    assert tune_shell_script("--trials 1", "touch $2/model; echo $1", "{folder}") == 0
    assert {path.name for path in Path().glob("ina-trials/*/*")} == {"model", "stdout-1.log"}


def test_gpus_option_sets_cuda_visible_devices(tune_shell_script, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    options = "--store run.db --trials 1 --gpus 3 --backend process"
    assert tune_shell_script(options, "echo $CUDA_VISIBLE_DEVICES") == 0
    assert ina.load("run.db").trials[0].score == 3


def test_resume_prints_a_notice_before_reevaluating(tune_shell_script, capsys):
    def is_notice_printed(options, script="echo $1"):
        tune_shell_script(f"--store run.db {options}", script)
        return "re-evaluating the best trial" in capsys.readouterr().err

    assert not is_notice_printed("--trials 1")
    assert is_notice_printed("--trials 2")
    assert not is_notice_printed("--trials 3 --quiet")
    assert not is_notice_printed("--trials 4", script="echo -$1")
    assert not is_notice_printed("--trials 4 --objective-version a")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--direction minimize --direction a=maximize", "error=minimize"),
        ("--direction a=minimize,a=maximize", "'a' is specified twice"),
        ("--direction a=minimize,b=minimize --prune", "single objective"),
        ("--require recall", "in quotes"),
        ("--require memory<512MB", "<= or >="),
        ("--budget 10", "cost=10"),
        ("--budget cost=ten", "totals above 0"),
        ("--gpus 0,,1", "expected a device index"),
        ("--keep 2", "--store or --folder"),
        ("--score-pattern (", "missing )"),
        (r"--score-pattern (?P<loss>\S+)", "no --score-pattern captures 'score'"),
    ],
)
def test_invalid_option_is_rejected_before_any_trial(
    options, expected_message, tune_shell_script, capsys
):
    assert tune_shell_script(options, "touch ran") == 2
    assert expected_message in capsys.readouterr().err
    assert os.listdir() == ["space.toml"]
