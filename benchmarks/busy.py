"""Measure worker utilization: the fraction of their time that workers spend in trials."""

import random
import time

import anyio

import ina_async as ina

from .common import evaluate_no_op, make_unit_cube, print_header, print_row

SPACE = make_unit_cube(8)
PROCESS_COUNT = 8
PROCESS_TRIAL_COUNT = 1200
COROUTINE_COUNT = 500
COROUTINE_TRIAL_COUNT = 5000


def evaluate_with_log_normal_delay(params):
    time.sleep(0.1 * random.Random(ina.current_trial().number).lognormvariate(0, 0.5))
    return evaluate_no_op(params)


async def evaluate_with_one_second_delay(params):
    await anyio.sleep(1)
    return evaluate_no_op(params)


def format_utilization(result, worker_count):
    """Return the utilization in the steady state and over the whole run, as table cells.

    The steady state lasts from when every worker has started until the last trial starts.
    """
    intervals = [(trial.started_at, trial.started_at + trial.seconds) for trial in result.trials]
    start_times = sorted(start for start, _ in intervals)

    def compute_utilization(window_start, window_end):
        overlaps = (min(end, window_end) - max(start, window_start) for start, end in intervals)
        busy_seconds = sum(max(overlap, 0) for overlap in overlaps)
        return busy_seconds / worker_count / (window_end - window_start)

    steady_state = compute_utilization(start_times[2 * worker_count], start_times[-1])
    whole_run = compute_utilization(start_times[0], max(end for _, end in intervals))
    return f"{steady_state:.1%}", f"{whole_run:.1%}"


def main():
    print_header("Run", "Steady state", "Whole run")
    for reproducible in (False, True):
        result = ina.Engine(
            evaluate_with_log_normal_delay,
            SPACE,
            trials=PROCESS_TRIAL_COUNT,
            workers=PROCESS_COUNT,
            seed=0,
            reproducible=reproducible,
        ).run_sync()
        label = f"{PROCESS_COUNT} processes, `reproducible={reproducible}`"
        print_row(label, *format_utilization(result, PROCESS_COUNT))
    for async_library in ("asyncio", "trio"):
        engine = ina.Engine(
            evaluate_with_one_second_delay,
            SPACE,
            trials=COROUTINE_TRIAL_COUNT,
            workers=COROUTINE_COUNT,
            seed=0,
        )
        result = anyio.run(engine.run, backend=async_library)
        label = f"{COROUTINE_COUNT} coroutines, {async_library}"
        print_row(label, *format_utilization(result, COROUTINE_COUNT))
