import errno
import os
import random
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.backends.process.health import MAX_ERROR_CODE_COUNT, ErrorHistory, HealthMonitor

SPACE = {"x": ina.Float(0, 1)}


@pytest.mark.parametrize(
    ("error", "expected_pattern"),
    [
        (RuntimeError("CUDA error: device-side assert triggered"), "++-++-++-"),
        (ValueError("out of handles"), "++--++--+"),
        (OSError(errno.EMFILE, "Too many open files"), "++--++--+"),
    ],
)
def test_unhealthy_worker_is_restarted(error, expected_pattern):
    leaked_params = []

    def objective(params):
        leaked_params.append(params)
        return error if len(leaked_params) > 2 else 0

    trials = ina.Engine(objective, SPACE, trials=9).run_sync().trials
    assert "".join("+" if trial.status == "ok" else "-" for trial in trials) == expected_pattern


@pytest.mark.parametrize("error_type", [ValueError, RuntimeError])
def test_failures_caused_by_trials_rarely_restart_the_worker(error_type):
    def objective(params):
        Path(f"worker-{os.getpid()}").touch()
        if random.random() < 0.5:
            raise error_type(f"diverged at {params['x']}")
        return 0

    ina.Engine(objective, SPACE, trials=60, seed=0, strategy="adaptive").run_sync()
    assert len(list(Path().glob("worker-*"))) <= 4


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("later_message", ["kernel failed", "context is corrupted"])
@pytest.mark.parametrize("error_type", [ValueError, type("LightGBMError", (Exception,), {})])
def test_corrupted_process_fails_only_one_further_trial(error_type, later_message, seed):
    monitor, rng = HealthMonitor(ErrorHistory()), random.Random(seed)
    failure_count = 0  # Of the current process. The first failure corrupts it.
    for number in range(200):
        result = 0
        if failure_count or (number > 2 and rng.random() < 0.4):
            result = error_type(later_message if failure_count else "kernel failed")
            failure_count += 1
        assert failure_count <= 2
        if monitor.record_outcome(ina.Outcome.of(result)):
            monitor.record_process_start()
            failure_count = 0


def test_restarts_back_off_if_every_trial_fails():
    monitor, restart_count = HealthMonitor(ErrorHistory()), 0
    for _ in range(50):
        if monitor.record_outcome(ina.Outcome.of(ConnectionError("refused"))):
            monitor.record_process_start()
            restart_count += 1
    assert restart_count == 3


def find_restart_indices(results):
    monitor, indices = HealthMonitor(ErrorHistory()), []
    for index, result in enumerate(results):
        if monitor.record_outcome(ina.Outcome.of(result)):
            monitor.record_process_start()
            indices.append(index)
    return indices


@pytest.mark.parametrize("template", ["library error {code}", "[{time}] library error {code}"])
def test_new_error_code_restarts_the_process_after_two_failures(template):
    codes = [None, 1] * 3 + [None, 1, 1] + [None, 700, 700] * 10
    results = [
        ValueError(template.format(code=code, time=time)) if code else 0
        for time, code in enumerate(codes)
    ]
    assert find_restart_indices(results) == list(range(11, len(codes), 3))


@pytest.mark.parametrize(
    ("offsets", "expected_count"), [((0, 1), 0), ((0, 0), MAX_ERROR_CODE_COUNT)]
)
def test_params_in_error_messages_cause_a_limited_number_of_restarts(offsets, expected_count):
    results = [0, ValueError("invalid depth 0"), 0]
    for depth in range(1, 100, 2):
        results += [*(ValueError(f"invalid depth {depth + offset}") for offset in offsets), 0]
    assert len(find_restart_indices(results)) == expected_count


@pytest.mark.parametrize("template", ["context error", "[{time}] context error 700"])
@pytest.mark.parametrize("earlier_pattern", ["+-+", "-+", "+-+-+", ("-" + "+" * 59) * 5], ids=len)
def test_rare_recoveries_do_not_delay_a_restart_for_the_same_error(template, earlier_pattern):
    pattern = earlier_pattern + "--+" * 10
    results = [
        ValueError(template.format(time=time)) if symbol == "-" else 0
        for time, symbol in enumerate(pattern)
    ]
    assert find_restart_indices(results) == list(range(len(earlier_pattern) + 1, len(pattern), 3))


def test_error_is_no_longer_transient_after_a_process_has_not_recovered():
    pattern = "-+" * 4 + "-" * 8 + "+--+"
    results = [ValueError("context error") if symbol == "-" else 0 for symbol in pattern]
    assert find_restart_indices(results) == [15, 18]


def test_worker_that_once_recovered_is_replaced_when_the_error_persists():
    corrupted_numbers = []

    def objective(params):
        if (number := ina.current_trial().number) == 3:
            corrupted_numbers.append(number)
        if corrupted_numbers or number == 1:
            raise ValueError("context error")
        return 0

    trials = ina.Engine(objective, SPACE, trials=7).run_sync().trials
    assert "".join("+" if trial.status == "ok" else "-" for trial in trials) == "+-+--++"
