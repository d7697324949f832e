"""Measure how soon a report reaches an observer, and what 100,000 reports cost."""

import os
import tempfile
import time
from pathlib import Path

import anyio
import numpy as np

import ina_async as ina

from ..common import make_unit_cube, print_header, print_row

BACKENDS = ["async", "thread", "process", "dask"]
REPORT_COUNT = 100_000
REPEAT_COUNT = 9
BURST_COUNT = 20
#: Longer than any delay, so that the last report of each burst has to arrive on its own.
SILENCE_SECONDS = 0.63


async def report_in_bursts(params):
    for burst in range(BURST_COUNT):
        for step in range(3):
            ina.report(time.time(), 1000 + 3 * burst + step)
        await anyio.sleep(SILENCE_SECONDS)
    return 0


def report_in_a_loop(params):
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    for step in range(REPORT_COUNT):
        ina.report(1 / (step + 1), step)
    return {"score": time.perf_counter() - start_time, "cpu": time.process_time() - start_cpu_time}


def measure_delays(backend):
    def record_delay(event):
        if event.kind == "report":
            step, report_time = max(event.trial.reports.items())
            if (step - 1000) % 3 == 2:
                delays.append(time.time() - report_time)

    delays = []
    options = {"backend": backend, "trials": 1, "observers": [record_delay]}
    ina.Engine(report_in_bursts, make_unit_cube(1), **options).run_sync()
    assert len(delays) == BURST_COUNT
    return 1000 * np.array(delays)


def print_report_cost():
    """This uses only the API of 0.2.0, so that it also runs with that release on PYTHONPATH."""
    print_header("Backend", "Seconds", "CPU seconds", "Store, KB", "Events")
    for backend in ("thread", "process"):
        with tempfile.TemporaryDirectory() as directory:
            store, events = Path(directory, "run.db"), []
            options = {"backend": backend, "store": store, "observers": [events.append]}
            engine = ina.Engine(report_in_a_loop, make_unit_cube(1), trials=REPEAT_COUNT, **options)
            trials = engine.run_sync().trials
            seconds = min(trial.score for trial in trials)
            cpu_seconds = min(trial.metrics["cpu"] for trial in trials)
            kilobytes = os.path.getsize(store) // 1024
            print_row(backend, f"{seconds:.3f}", f"{cpu_seconds:.3f}", kilobytes, len(events))


def main():
    print_report_cost()
    print_header("Backend", "Median delay, ms", "Maximum, ms")
    for backend in BACKENDS:
        delays = measure_delays(backend)
        print_row(backend, f"{np.median(delays):.0f}", f"{delays.max():.0f}")
