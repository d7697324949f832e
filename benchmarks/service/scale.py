"""Measure the event loop's delay while 100 runs, of 8 async workers each, share it."""

import random
import subprocess
import sys
import tempfile
import time

import anyio
import numpy as np

import ina_async as ina

from ..common import evaluate_no_op, make_unit_cube, print_header, print_row
from ..ticker import record_lag

RUN_COUNT = 100
WORKER_COUNT = 8
DURATION_SECONDS = 30
REPORTS_PER_TRIAL = 10
#: (mean trial duration in seconds, whether each run has a store). The shorter trials ask for more
#: proposals than one core can compute.
SCENARIOS = [(10.0, True), (1.0, True), (0.05, False)]


async def serve_tenant(engine):
    async with engine.start() as run:
        async for event in run.events():
            event.to_dict()


async def measure_runs(trial_seconds, directory):
    async def objective(params):
        score, rng = evaluate_no_op(params), random.Random(ina.current_trial().seed)
        step_seconds = trial_seconds * rng.uniform(0.5, 1.5) / REPORTS_PER_TRIAL
        for step in range(REPORTS_PER_TRIAL):
            await anyio.sleep(step_seconds)
            ina.report(score + 1 / (step + 1), step)
        return score

    lag_seconds, engines = [], []
    async with anyio.create_task_group() as task_group:
        task_group.start_soon(record_lag, lag_seconds)
        async with anyio.create_task_group() as tenants:
            for seed in range(RUN_COUNT):
                store = f"{directory}/{seed}.db" if directory else None
                options = {"workers": WORKER_COUNT, "seed": seed, "store": store}
                engines.append(ina.Engine(objective, make_unit_cube(5), **options))
                tenants.start_soon(serve_tenant, engines[-1])
                await anyio.sleep(0)
            tenants.cancel_scope.deadline = anyio.current_time() + DURATION_SECONDS
        task_group.cancel_scope.cancel()
    counts = [sum(t.status.is_finished for t in engine.snapshot().trials) for engine in engines]
    return 1000 * np.array(lag_seconds), counts


def main():
    print_header(
        *("Event loop", "Trial, s", "Stores", "Median, ms", "99th percentile, ms", "Maximum, ms"),
        *("Trials", "Of the slowest run", "CPU, s"),
    )
    for index in range(len(SCENARIOS)):
        for async_library in ("asyncio", "trio"):
            # Each measurement runs in a new process, so that it includes the lazy imports.
            subprocess.run([sys.executable, "-m", __name__, async_library, str(index)], check=True)


if __name__ == "__main__":
    async_library, (trial_seconds, has_store) = sys.argv[1], SCENARIOS[int(sys.argv[2])]
    with tempfile.TemporaryDirectory() as directory:
        lags, counts = anyio.run(
            measure_runs, trial_seconds, has_store and directory, backend=async_library
        )
    quantiles = (f"{value:.1f}" for value in np.quantile(lags, [0.5, 0.99, 1]))
    print_row(
        *(async_library, f"{trial_seconds:g}", "yes" if has_store else "no", *quantiles),
        *(sum(counts), min(counts), f"{time.process_time():.0f}"),
    )
