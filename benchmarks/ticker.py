"""Measure the event loop's lag with a 2 ms timer, from before a run starts until after it ends."""

import subprocess
import sys
import tempfile
import time

import anyio
import numpy as np

import ina_async as ina

from .common import evaluate_no_op, make_unit_cube, print_header, print_row

TICK_SECONDS = 0.002
TRIAL_COUNT = 600
#: The objective's closure contains this many float64 values, or 200 MB.
PAYLOAD_LENGTH = 25_000_000
REPEAT_COUNT = 3


def observe_slowly(event):
    time.sleep(0.002)


async def record_lag(lag_seconds):
    while True:
        start_time = time.perf_counter()
        await anyio.sleep(TICK_SECONDS)
        lag_seconds.append(time.perf_counter() - start_time - TICK_SECONDS)


async def measure_lag_milliseconds(payload, directory):
    lag_seconds = []
    async with anyio.create_task_group() as task_group:
        task_group.start_soon(record_lag, lag_seconds)
        await anyio.sleep(0.02)
        observers = [observe_slowly, ina.CsvLog(f"{directory}/trials.csv")]
        await ina.Engine(
            lambda params: evaluate_no_op(params) + payload[0],
            make_unit_cube(10),
            trials=TRIAL_COUNT,
            store=f"{directory}/run.db",
            observers=observers,
        ).run()
        await anyio.sleep(0.02)
        task_group.cancel_scope.cancel()
    return 1000 * np.array(lag_seconds)


def main():
    print_header("Event loop", "99th percentile, ms", "Maximum, ms")
    for async_library in ("asyncio", "trio") * REPEAT_COUNT:
        # Each measurement runs in a new process, so that it includes the lazy imports.
        subprocess.run([sys.executable, "-m", __name__, async_library], check=True)


if __name__ == "__main__":
    async_library, payload = sys.argv[1], np.ones(PAYLOAD_LENGTH)
    with tempfile.TemporaryDirectory() as directory:
        lags = anyio.run(measure_lag_milliseconds, payload, directory, backend=async_library)
    print_row(async_library, f"{np.quantile(lags, 0.99):.1f}", f"{lags.max():.1f}")
