"""Measure the optimizer's own time with a preset, and with many stored source runs."""

import tempfile
import time
from pathlib import Path

import numpy as np

import ina_async as ina

from .common import evaluate_no_op, make_unit_cube, print_header, print_row

TRIAL_COUNT = 100
SOURCE_COUNT = 50
SOURCE_TRIAL_COUNT = 1000
DIMENSIONS = 8


async def evaluate_shifted(params):
    return evaluate_no_op({name: x + np.random.normal(0, 0.01) for name, x in params.items()})


def measure_search(label, space, start_from=()):
    start_time = time.perf_counter()
    search = ina.Search(space, seed=0, start_from=start_from)
    durations = []
    for _ in range(TRIAL_COUNT):
        trial = search.ask()
        durations.append(time.perf_counter() - start_time)
        start_time = time.perf_counter()
        search.tell(trial, evaluate_no_op(dict(enumerate(search.space.encode(trial.params)))))
    milliseconds = 1000 * np.array(durations[1:])
    print_row(
        label, f"{durations[0]:.2f}", f"{milliseconds.mean():.1f}", f"{milliseconds.max():.1f}"
    )


def main():
    ina.Search(ina.load_preset("svm")).ask()  # Imports scipy.
    print_header("Search", "Seconds to the first trial", "Mean ms per trial", "Maximum ms")
    for name in ina.list_presets():
        measure_search(f"`{name}`", ina.load_preset(name))
    space = make_unit_cube(DIMENSIONS)
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.db") for index in range(SOURCE_COUNT)]
        for path in paths:
            options = {"trials": SOURCE_TRIAL_COUNT, "strategy": "adaptive", "workers": 50}
            ina.Engine(evaluate_shifted, space, store=path, **options).run_sync()
        measure_search(f"{SOURCE_COUNT} stores of {SOURCE_TRIAL_COUNT:,} trials", space, paths)
