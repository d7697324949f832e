"""The backoff during an outage, without `retries`."""

import heapq
import itertools
import json
import math
import random
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest

import ina_async as ina
from ina_async.core.failure_streak import MIN_OUTAGE_LENGTH, FailureStreaks
from ina_async.scheduling import outage

TRIAL_SECONDS = 0.001
JSON_ERROR = json.JSONDecodeError("Expecting value", "<html>502 Bad Gateway</html>", 0)


def create_trial(number, outcome):
    return ina.Trial(number, {}, ina.Horizon.INITIAL).apply_outcome(outcome)


def simulate_run(simulate_attempt, trial_count, trial_seconds=TRIAL_SECONDS):
    """Run `simulate_attempt(number, now)` on a simulated clock. Return the failures and the
    total delay."""
    failure_count, end_time = simulate_workers(
        lambda number, now: (simulate_attempt(number, now), trial_seconds),
        trial_count,
        worker_count=1,
    )
    return failure_count, round(end_time - trial_count * trial_seconds, 6)


def simulate_workers(simulate_attempt, trial_count, worker_count):
    """`simulate_attempt(number, now)` returns a value and a duration. Return the failures and
    end time."""
    backoff, now, failure_count, number, running = outage.OutageBackoff(), 0.0, 0, 0, []
    while number < trial_count or running:
        start_time = now if backoff.get_start_limit(now) else backoff.next_start_time
        has_idle_worker = number < trial_count and len(running) < worker_count
        if has_idle_worker and not (running and running[0][0] < start_time):
            backoff.record_start(now := start_time)
            value, seconds = simulate_attempt(number, now)
            outcome = replace(ina.Outcome.of(value), seconds=seconds)
            heapq.heappush(running, (now + seconds, number, outcome))
            number += 1
        else:
            now, ended_number, outcome = heapq.heappop(running)
            backoff.record_attempt(create_trial(ended_number, outcome), outcome, now)
            failure_count += outcome.status.is_failure
    return failure_count, now


@pytest.mark.parametrize(
    ("error", "success_count", "outage_seconds"),
    [
        (ConnectionError(), 0, 2),
        (RuntimeError("429"), 0, 2),
        (type("RateLimitError", (Exception,), {})(), 1, 10),
        (JSON_ERROR, 0, 2),
        (type("GatewayError", (ValueError,), {})(), 0, 2),
        (KeyError("choices"), 10, 2),
        (math.nan, 10, 2),
    ],
)
def test_outage_costs_few_trials(error, success_count, outage_seconds):
    def simulate_attempt(number, now):
        return error if number >= success_count and now < outage_seconds else 0

    failure_count, delay = simulate_run(simulate_attempt, 40)
    assert failure_count <= 8
    assert delay < 2 * outage_seconds


def test_long_run_with_sporadic_errors_outlasts_a_long_outage():
    def simulate_attempt(number, now):
        return ConnectionError() if number % 20 == 5 or 1000 < now < 1300 else 0

    assert simulate_run(simulate_attempt, 1000, trial_seconds=2)[0] < 1000 / 20 + 15


@pytest.mark.parametrize(
    "error", [NameError(), KeyError(), FileNotFoundError(), np.linalg.LinAlgError(), None]
)
def test_typo_causes_no_delay(error):
    assert simulate_run(lambda number, now: error, 50) == (50, 0)


def test_delay_is_limited_if_no_trial_succeeds():
    _, delay = simulate_run(lambda number, now: ConnectionError(), 50)
    assert delay == pytest.approx(outage.MIN_DELAY_LIMIT_SECONDS, abs=0.1)


@pytest.mark.parametrize(("error", "max_mean_delay"), [(ValueError(), 0.1), (RuntimeError(), 0.5)])
@pytest.mark.parametrize("failure_rate", [0.1, 0.5])
def test_failing_region_causes_little_delay(error, max_mean_delay, failure_rate):
    rng = random.Random(0)

    def simulate_attempt(number, now):
        return error if rng.random() < failure_rate else 0

    assert sum(simulate_run(simulate_attempt, 50)[1] for _ in range(40)) / 40 < max_mean_delay


def test_invalid_points_at_the_end_of_a_finite_space_cause_a_short_delay():
    def simulate_attempt(number, now):
        return ValueError() if number == 2 or number > 50 else 0

    assert simulate_run(simulate_attempt, 100, trial_seconds=1)[1] <= outage.MIN_DELAY_LIMIT_SECONDS


def test_isolated_failure_does_not_hide_a_later_outage():
    def simulate_attempt(number, now):
        return KeyError("choices") if number == 2 or (number > 20 and now < 1) else 0

    assert simulate_run(simulate_attempt, 100)[0] <= 10


@pytest.mark.parametrize("error", [JSON_ERROR, KeyError("choices")])
@pytest.mark.parametrize("first_number", [2, 5, 20])
@pytest.mark.parametrize("seed", range(3))
def test_success_of_a_running_trial_does_not_end_an_outage(error, first_number, seed):
    rng, failure_times = random.Random(seed), []

    def simulate_attempt(number, now):
        if number < first_number or (failure_times and now > failure_times[0] + 1):
            return 0, rng.uniform(0.03, 0.1)
        failure_times.append(now)
        return error, 0.02

    assert simulate_workers(simulate_attempt, 60, worker_count=3)[0] <= 9


def test_typo_causes_no_delay_if_trials_finish_out_of_order():
    def simulate_attempt(number, now):
        return NameError(), 0.1 if number < 7 else TRIAL_SECONDS

    assert simulate_workers(simulate_attempt, 50, worker_count=8)[1] < 0.2


def test_outage_does_not_depend_on_the_order_of_earlier_results():
    for order in itertools.permutations(range(8, 13)):
        streaks = FailureStreaks()
        for number in (*range(8), *order):
            outcome = ina.Outcome.of(0 if number < 10 else KeyError())
            streaks.record_trial(create_trial(number, outcome))
        assert streaks.record_trial(create_trial(13, ina.Outcome.of(0))) == {10, 11, 12}


@pytest.mark.parametrize("workers", [1, 4])
def test_engine_backs_off_and_calls_the_objective_once_per_trial(run_engine, workers):
    call_times = []

    async def objective(params):
        call_times.append(time.monotonic())
        if time.monotonic() < call_times[0] + 0.3:
            raise ConnectionError("429")
        return params["x"]

    result = run_engine(objective, 40, workers=workers, backend="async")
    assert len(result.trials) == len(call_times) == 40
    assert 0 < len(result.failures) <= 7 + 2 * workers


def test_all_workers_start_while_a_slow_probe_runs(run_engine, wait_until):
    running_numbers = set()

    def objective(params):
        if (number := ina.current_trial().number) < 6:
            raise ConnectionError
        running_numbers.add(number)
        return wait_until(lambda: len(running_numbers) == 3, timeout=3) * 1.0

    assert len(run_engine(objective, 9, workers=3).failures) == 6


def test_backoff_does_not_change_trials_of_reproducible_run(run_engine, monkeypatch):
    def objective(params):
        return ConnectionError() if 6 <= ina.current_trial().number < 12 else params["x"]

    actual = run_engine(objective, 20, workers=2, reproducible=True)
    monkeypatch.setattr(outage.OutageBackoff, "get_start_limit", lambda self, now: math.inf)
    expected = run_engine(objective, 20, workers=2, reproducible=True)
    assert [trial.params for trial in actual.trials] == [trial.params for trial in expected.trials]


def test_time_limit_ends_the_backoff(run_engine, monkeypatch):
    monkeypatch.setattr("ina_async.scheduling.retries.INITIAL_BACKOFF_SECONDS", 60)
    return_values = itertools.chain([0], itertools.repeat(ConnectionError()))
    result = run_engine(lambda params: next(return_values), 40, seconds=1)
    assert (result.reason, len(result.failures)) == ("seconds", MIN_OUTAGE_LENGTH)


@pytest.mark.parametrize("seed", [0, 2])
def test_search_does_not_avoid_the_points_of_an_outage(seed):
    space = {"x": ina.Float(0, 1)}
    search = ina.Search(space, seed=seed, store="run.db")
    for number in range(20):
        trial = search.ask()
        search.tell(trial, ConnectionError() if number < 4 else abs(trial.params["x"] - 0.3))
    assert search.best.score < 0.02
    shutil.copy("run.db", "copy.db")
    assert ina.Search(space, store="copy.db").ask().params == search.ask().params


@pytest.mark.parametrize("strategy", ["guided", "grid"])
def test_finite_space_is_exhausted_only_after_the_points_of_an_outage_are_repeated(strategy):
    call_numbers = itertools.count()

    async def objective(params):
        return ConnectionError() if 2 <= next(call_numbers) < 5 else params["x"]

    result = ina.Engine(objective, {"x": ina.Int(0, 11)}, trials=99, strategy=strategy).run_sync()
    assert (result.reason, len(result.failures)) == ("exhausted", 3)
    assert sorted(t.score for t in result.trials if t.status == "ok") == list(range(12))
