"""Measure the time from a control method's call, on another thread, to the event of its effect."""

import itertools
import tempfile
import time
from collections import defaultdict

import anyio
import numpy as np

import ina_async as ina

from ..common import make_unit_cube, print_header, print_row

BACKENDS = ["async", "thread", "process", "dask"]
REPEAT_COUNT = 10
PAUSE_SECONDS = 5


async def report_forever(params):
    for step in itertools.count():
        ina.report(1, step)
        await anyio.sleep(0.01)


async def measure_latencies(backend, store):
    """Return the latencies by method, and the CPU fraction of the paused run."""

    async def measure_call(name, arguments, is_effect):
        start_time = time.perf_counter()
        await anyio.to_thread.run_sync(getattr(run, name), *arguments)
        while is_effect and not is_effect(await anext(events)):
            pass
        latencies[name].append(1000 * (time.perf_counter() - start_time))

    def match_event(kind, number):
        return lambda event: event.kind == kind and event.trial.number == number

    async def wait_until_running(number):
        while not match_event("report", number)(await anext(events)):
            pass

    latencies = defaultdict(list)
    engine = ina.Engine(report_forever, make_unit_cube(5), backend=backend, store=store)
    async with engine.start() as run:
        events = run.events()
        for number in range(0, 2 * REPEAT_COUNT, 2):
            await wait_until_running(number)
            await measure_call("set_worker_count", [2], match_event("propose", number + 1))
            run.pause()
            run.set_worker_count(1)
            await measure_call("abort_trial", [number], match_event("evaluate", number))
            run.abort_trial(number + 1)
            await measure_call("enqueue_trial", [{"x0": 0.5}], None)
            await anyio.sleep(1)  # The aborted trials' workers become idle.
            if number == 0:
                start_cpu_time = time.process_time()
                await anyio.sleep(PAUSE_SECONDS)
                cpu_fraction = (time.process_time() - start_cpu_time) / PAUSE_SECONDS
            await measure_call("resume", [], match_event("propose", number + 2))
        run.stop()
        await wait_until_running(2 * REPEAT_COUNT)
        run.abort_trial(2 * REPEAT_COUNT)  # A cancelled thread would run on.
    return latencies, cpu_fraction


def main():
    names = ["resume", "set_worker_count", "enqueue_trial", "abort_trial"]
    print_header("Backend", "Event loop", *(f"`{name}`" for name in names), "CPU while paused")
    for backend, async_library in itertools.product(BACKENDS, ["asyncio", "trio"]):
        with tempfile.TemporaryDirectory() as directory:
            latencies, cpu_fraction = anyio.run(
                measure_latencies, backend, f"{directory}/run.db", backend=async_library
            )
        cells = (f"{np.median(latencies[n]):.0f} ({max(latencies[n]):.0f})" for n in names)
        print_row(backend, async_library, *cells, f"{cpu_fraction:.2%}")
