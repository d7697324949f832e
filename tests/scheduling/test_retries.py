"""The `retries` and `retry_on` arguments of `Engine`."""

import os
import threading
import time

import pytest

import ina_async as ina
from ina_async.testing import Recorder


@pytest.mark.slow
def test_exceptions_crashes_and_timeouts_are_retried_and_costs_accumulate(run_engine):
    def objective(params):
        trial = ina.current_trial()
        ina.log(cost=1)
        (trial.folder / f"attempt-{trial.attempt}-{trial.seed}").touch()
        match trial.number, trial.attempt:
            case 0, 1:
                raise ConnectionError("429")
            case 0, 2:
                os._exit(1)
            case 0, 3:
                time.sleep(60)
            case 1, _:
                raise ValueError("not in retry_on")
            case 2, _:
                raise ConnectionResetError
        return 0

    recorder = Recorder()
    options = {"retries": 3, "retry_on": OSError, "trial_timeout": 2, "store": "run.db"}
    result = run_engine(objective, backend="process", observers=[recorder], **options)
    assert [(trial.status, trial.attempts, trial.total("cost")) for trial in result.trials] == [
        ("ok", 4, 4),
        ("failed", 1, 1),
        ("failed", 4, 4),
        ("ok", 1, 1),
    ]
    # All attempts of a trial have the same directory and the same seed.
    file_names = os.listdir(result.trials[0].folder)
    assert len(file_names) == 4
    assert len({name.rpartition("-")[2] for name in file_names}) == 1
    assert len(recorder.of(ina.Proposed)) == len(recorder.of(ina.Evaluated)) == 4
    assert ina.load("run.db") == result
    assert sorted(os.listdir()) == ["run-trials", "run.db"]


def test_backoff_blocks_no_other_trial_and_resume_runs_retry(run_engine, monkeypatch):
    def objective(params):
        trial = ina.current_trial()
        return OSError("busy") if (trial.number, trial.attempt) == (0, 1) else 0

    monkeypatch.setattr("ina_async.scheduling.retries.INITIAL_BACKOFF_SECONDS", 60)
    interrupted = run_engine(objective, 5, retries=1, store="run.db", seconds=2)
    assert [trial.status for trial in interrupted.trials] == ["cancelled"] + ["ok"] * 4
    resumed = run_engine(objective, 5, retries=1, store="run.db")
    assert (resumed.trials[0].status, resumed.trials[0].attempts) == ("ok", 2)


def test_increasing_retries_on_resume_retries_stored_failures(run_engine):
    def objective(params):
        trial = ina.current_trial()
        failures = {1: KeyError(), 2: None, 3: ValueError()}
        return failures.get(trial.number, 0) if trial.attempt < 3 else 0

    def run_and_get_attempts(**options):
        result = run_engine(objective, store="run.db", **options)
        return [(trial.status, trial.attempts) for trial in result.trials[1:]]

    assert run_and_get_attempts() == [("failed", 1)] * 3
    assert run_and_get_attempts(retries=1, retry_on=LookupError) == [
        ("failed", 2),
        ("failed", 1),
        ("failed", 1),
    ]
    assert run_and_get_attempts(retries=2) == [("ok", 3), ("failed", 1), ("ok", 3)]


def test_retries_do_not_change_trials_of_reproducible_run(run_engine):
    def objective(params):
        trial = ina.current_trial()
        return OSError() if trial.attempt == 1 and trial.number % 5 == 2 else params["x"]

    actual = run_engine(objective, 20, workers=2, reproducible=True, retries=1)
    expected = run_engine(lambda params: params["x"], 20, workers=2, reproducible=True)
    assert [trial.params for trial in actual.trials] == [trial.params for trial in expected.trials]


@pytest.mark.parametrize("workers", [1, 3, 4, 6, 32])
@pytest.mark.parametrize(("retries", "expected_count"), [(1, 1), (1, 3), (2, 5)])
def test_budget_finishes_trials_before_it_starts_new_ones(
    run_engine, workers, retries, expected_count
):
    def objective(params):
        ina.log(cost=1)
        assert ina.current_trial().attempt > retries
        return 0

    budget = {"cost": expected_count * (retries + 1)}
    result = run_engine(objective, None, retries=retries, budget=budget, workers=workers)
    assert [trial.status for trial in result.trials] == ["ok"] * expected_count


def test_budget_with_retries_uses_all_workers_after_the_first_trial(run_engine):
    barrier = threading.Barrier(8, timeout=30)

    def objective(params):
        if ina.current_trial().number:
            barrier.wait()
        return {"score": 0, "cost": 1}

    result = run_engine(objective, 9, retries=3, budget={"cost": 30}, workers=8)
    assert [(trial.status, trial.attempts) for trial in result.trials] == [("ok", 1)] * 9


def test_outage_does_not_use_up_trials(run_engine):
    events, outage_end = [], time.monotonic() + 0.3

    async def objective(params):
        assert time.monotonic() > outage_end
        return params["x"]

    options = {"workers": 4, "retries": 9, "backend": "async", "observers": [events.append]}
    assert run_engine(objective, 40, **options).failures == []
    assert [event.kind for event in events if event.kind != "retry"].index("evaluate") <= 1 + 6


@pytest.mark.parametrize(("first_step", "expected_steps"), [(3, [0, 1, 2, 3, 4]), (0, [0, 1])])
def test_retry_continues_or_replaces_the_curve(run_engine, first_step, expected_steps):
    def objective(params):
        is_retry = ina.current_trial().attempt > 1
        for step in range(first_step, first_step + 2) if is_retry else range(3):
            ina.report(1 / (step + 1), step)
        assert is_retry
        return 0

    assert list(run_engine(objective, 1, retries=1).best.reports) == expected_steps


def test_curve_of_a_killed_trial_continues_after_a_resume(programs):
    script = """
        import os, ina_async as ina

        def objective(params):
            checkpoint = ina.current_trial().folder / "checkpoint"
            for step in (3, 4) if checkpoint.exists() else (0, 1, 2):
                ina.report(1 / (step + 1), step)
            if step == 2:
                checkpoint.touch()
                os._exit(1)
            return 0

        ina.Engine(objective, {"x": 1}, backend="thread", store="run.db").run_sync()
    """
    programs.run(programs.write(script), code=1)
    programs.run(programs.write(script))
    assert list(ina.load("run.db").best.reports) == [0, 1, 2, 3, 4]
