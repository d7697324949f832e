"""Whether a stored run is continued, restarted or rejected, and which trials run again."""

import csv
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.testing import Recorder

SPACE = {"x": ina.Float(0, 1), "y": ina.Float(0, 1)}
KILL_IN_TRIAL_3_SCRIPT = """
    import os, signal, sys
    import ina_async as ina

    def objective(params):
        number = ina.current_trial().number
        with open("calls", "a") as file:
            print(number, file=file)
        if number == 3 and os.path.exists("kill"):
            os.remove("kill")
            os.kill(os.getppid(), signal.SIGKILL)
            signal.pause()
        return {"score": abs(params["x"] - 0.3)} | ({"late": 1} if number == 9 else {})

    name, space = sys.argv[1], {"x": ina.Float(0, 1)}
    ina.Engine(objective, space, trials=10, seed=0, start_from=[{"x": 0.9}], store=f"{name}.db",
               observers=[ina.CsvLog(f"{name}.csv")]).run_sync()
"""


async def compute_loss(params):
    return (params["x"] - 0.3) ** 2 + abs(params["y"] - 0.6)


async def compute_other_loss(params):
    return params["x"]


def run_async_objective(objective=compute_loss, space=SPACE, **options):
    return ina.Engine(objective, space, **{"store": "run.db", "trials": 5} | options).run_sync()


def summarize_trials(result):
    return [(trial.params, trial.horizon, trial.status, trial.score) for trial in result.trials]


def test_killed_and_resumed_run_equals_uninterrupted_run(programs):
    script = programs.write(KILL_IN_TRIAL_3_SCRIPT)
    Path("kill").touch()
    programs.run(script, "resumed", code=-9)
    with open("resumed.csv", "a") as file:
        file.write("3,local,ok,0.1")  # A truncated row.
    programs.run(script, "resumed")
    programs.run(script, "resumed")
    # "R" marks the re-evaluation of the best trial at each resume, which has a large number.
    calls = [number if len(number) == 1 else "R" for number in Path("calls").read_text().split()]
    assert "".join(calls) == "0123R3456789R"
    programs.run(script, "expected")
    assert summarize_trials(ina.load("resumed.db")) == summarize_trials(ina.load("expected.db"))
    with open("resumed.csv", newline="") as file:
        rows = [(row["number"], row["late"]) for row in csv.DictReader(file)]
    assert rows == [(str(number), "1" if number == 9 else "") for number in range(10)]


@pytest.mark.slow
def test_long_guided_run_resumes_exactly():
    async def objective(params):
        return await compute_loss(params) + (params["x"] * 1e5) % 0.01

    run_async_objective(objective, trials=700, seed=0)
    resumed = run_async_objective(objective, trials=720, seed=0)
    expected = run_async_objective(objective, trials=720, seed=0, store=None)
    assert summarize_trials(resumed) == summarize_trials(expected)


def test_consecutive_failures_that_stopped_run_are_rerun():
    first_failing_number = 5

    async def objective(params):
        number = ina.current_trial().number
        assert number != 1 and number < first_failing_number
        return 0

    stopped = run_async_objective(objective, trials=20, max_failures=4)
    assert (stopped.reason, len(stopped.trials)) == ("failures", 9)
    first_failing_number = 99
    recorder = Recorder()
    resumed = run_async_objective(objective, trials=20, max_failures=4, observers=[recorder])
    assert [trial.number for trial in resumed.trials if trial.status != "ok"] == [1]
    expected_params = [trial.params for trial in stopped.trials]
    assert [trial.params for trial in resumed.trials[:9]] == expected_params
    assert list(recorder.events[0].trials) == stopped.trials[:5]


def test_failed_start_point_is_rerun_once(run_engine):
    def objective(params):
        if params["x"] == 0.5 and not Path("fixed").exists():
            return OSError()
        return abs(params["x"] - 0.5)

    start_points = [{"x": 0.5}]
    run_engine(objective, start_from=start_points)
    Path("fixed").touch()
    assert run_engine(objective, 9, start_from=start_points).best.params == {"x": 0.5}
    result = run_engine(objective, 11, start_from=start_points)
    assert [trial.params["x"] for trial in result.trials].count(0.5) == 2


def test_run_without_any_score_is_restarted():
    async def raise_key_error(params):
        return params["z"]

    with pytest.raises(ina.AllTrialsFailed):
        run_async_objective(raise_key_error, observers=["csv"])
    result = run_async_objective(trials=3, observers=["csv"])
    assert [trial.status for trial in result.trials] == ["ok"] * 3
    csv_row_count = len(Path("trials.csv").read_text().splitlines()) - 1
    assert len(ina.load("run.db").trials) == csv_row_count == 3


def test_finished_run_is_unchanged_until_limits_are_raised():
    finished = run_async_objective(trials=None, target=0.05, seed=0)
    assert run_async_objective(trials=None, target=0.05, seed=0) == finished
    extended = run_async_objective(trials=60, strategy="classic", workers=4)
    assert (extended.trials[: len(finished.trials)], len(extended.trials)) == (finished.trials, 60)
    assert run_async_objective(trials=2).trials == extended.trials


@pytest.mark.parametrize(
    ("changed_options", "message"),
    [
        (
            {"space": SPACE | {"x": ina.Int(0, 2)}},
            r"'x' was Float\(0.0, 1.0\) and is now Int\(0, 2\).*start_from",
        ),
        ({"space": SPACE | {"z": 1}}, "'z' was added"),
        ({"direction": "maximize"}, "direction was minimize"),
        ({"objective": compute_other_loss}, "objective was.*start_from.*version='code-"),
    ],
)
def test_incompatible_run_is_rejected_and_store_is_unchanged(changed_options, message):
    run_async_objective()
    store_bytes = Path("run.db").read_bytes()
    with pytest.raises(ina.AnotherRun, match=message):
        run_async_objective(**changed_options)
    assert Path("run.db").read_bytes() == store_bytes


def test_version_suggested_by_error_resumes_run():
    run_async_objective()
    with pytest.raises(ina.AnotherRun) as error_info:
        run_async_objective(compute_other_loss)
    result = run_async_objective(compute_other_loss, trials=7, version=error_info.value.version)
    assert len(result.trials) == 7
