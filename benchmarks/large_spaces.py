"""Measure how a proposal's time and memory grow with the number of parameters."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import ina_async as ina

from .common import make_unit_cube, print_header, print_row

TRIAL_COUNT = 40
CHOICE_COUNT = 24
PARAMETER_COUNTS = {
    "floats": (20, 200, 2000, 20_000),
    f"choices of {CHOICE_COUNT}": (20, 200, 2000),
}


def measure_search(parameter_type, parameter_count):
    """Return a trial's mean and maximum CPU time, and the process's peak memory, as table cells."""
    choice_space = {
        name: ina.Choice(range(CHOICE_COUNT)) for name in make_unit_cube(parameter_count)
    }
    start_time = time.process_time()
    try:
        space = make_unit_cube(parameter_count) if parameter_type == "floats" else choice_space
        search = ina.Search(space, seed=0)
    except ina.InaError:
        return f"rejected in {time.process_time() - start_time:.2f} s", "", ""
    trial_milliseconds = []
    for _ in range(TRIAL_COUNT):
        start_time = time.process_time()
        trial = search.ask()
        search.tell(trial, sum((value - 0.3) ** 2 for value in trial.params.values()))
        trial_milliseconds.append(1000 * (time.process_time() - start_time))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    measurements = np.mean(trial_milliseconds), max(trial_milliseconds), megabytes
    return [f"{measurement:.0f}" for measurement in measurements]


def main():
    print_header("Space", "Mean ms per trial", "Maximum ms", "Peak MB")
    # Each space runs in a new process, so that earlier spaces do not affect its peak memory.
    spawn_context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn_context, max_tasks_per_child=1) as pool:
        for parameter_type, parameter_counts in PARAMETER_COUNTS.items():
            for parameter_count in parameter_counts:
                cells = pool.submit(measure_search, parameter_type, parameter_count).result()
                print_row(f"{parameter_count:,} {parameter_type}", *cells)
