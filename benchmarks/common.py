"""Settings, a no-op objective, timing and table output, shared by the benchmarks."""

import os
import time
from pathlib import Path

import ina_async as ina

CACHE_DIRECTORY = Path(os.environ.get("INA_BENCHMARK_CACHE", Path(__file__).parent / ".cache"))
JOB_COUNT = int(os.environ.get("INA_BENCHMARK_JOBS", -1))


def make_unit_cube(dimensions):
    return {f"x{axis}": ina.Float(0, 1) for axis in range(dimensions)}


def evaluate_no_op(params):
    """Return a score at negligible cost. It has many local minima, so a search never converges."""
    return sum((x - 0.3) ** 2 + (7 * x) % 1 / 20 for x in params.values())


async def evaluate_no_op_async(params):
    return evaluate_no_op(params)


def measure_seconds(function, *args, **kwargs):
    start_time = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start_time


def run_no_op_trials(search, trial_count):
    for _ in range(trial_count):
        trial = search.ask()
        search.tell(trial, evaluate_no_op(trial.params))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))
