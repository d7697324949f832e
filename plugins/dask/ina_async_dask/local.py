"""Runs a Dask cluster on the loopback interface, in a subprocess.

Dask executes any code that it receives, so connections require a TLS key that is created per run.

A `LocalCluster` in the application's process would modify its environment variables, require a
`__main__` guard, and compete for its GIL.
"""

import asyncio
import gc
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.config
from distributed import Scheduler, SchedulerPlugin, Security, Worker

import ina_async as ina

LOOPBACK_OPTIONS: dict[str, Any] = {
    "host": "127.0.0.1",
    "protocol": "tls://",
    "dashboard": False,
    "dashboard_address": "127.0.0.1:0",
}
#: Dask delays messages by up to 10 ms to batch them. On loopback, that only adds latency to trials.
BATCH_INTERVAL_SECONDS = 0.001
STARTUP_POLL_INTERVAL_SECONDS = 0.02
#: The address and the key are passed in a file, because the trials print to the cluster's stdout.
#: Only the owner can read its directory.
CONNECTION_FILE_NAME = "connection"
#: Applied to Dask's defaults. The user's configuration is meant for other clusters, and may limit
#: a worker's lifetime, shut down an idle scheduler or run preload scripts.
CLUSTER_CONFIG: dict[str, Any] = {
    "distributed.scheduler.worker-ttl": None,  # It would expire while the machine is suspended.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


class _BatchIntervalPlugin(SchedulerPlugin):
    """Applies BATCH_INTERVAL_SECONDS to the scheduler's connections, on each submission."""

    def update_graph(self, scheduler: Any, **kwargs: Any) -> None:
        for stream in (*scheduler.client_comms.values(), *scheduler.stream_comms.values()):
            stream.interval = BATCH_INTERVAL_SECONDS


@contextmanager
def start_local_cluster(thread_count: int) -> Iterator[tuple[str, Security]]:
    """Start the cluster, and yield its scheduler's address and the credentials for it.

    The cluster exits when its standard input closes, so it also exits if this process is killed.
    """
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "DASK_LOGGING__DISTRIBUTED": "critical",
    }
    with tempfile.TemporaryDirectory(prefix="ina-dask-") as directory:
        script = f"from {__name__} import run_cluster; run_cluster({thread_count}, {directory!r})"
        with subprocess.Popen(
            [sys.executable, "-c", script],
            stdin=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        ) as process:
            connection_file = Path(directory, CONNECTION_FILE_NAME)
            while not connection_file.exists():
                if process.poll() is not None:
                    raise ina.BackendError("the local Dask cluster did not start")
                time.sleep(STARTUP_POLL_INTERVAL_SECONDS)
            yield pickle.loads(connection_file.read_bytes())


def run_cluster(thread_count: int, directory: str) -> None:
    """Run the scheduler and its worker. This is the entry point of the subprocess."""

    async def serve_until_stdin_closes() -> None:
        security = Security.temporary()  # type: ignore[no-untyped-call]
        options = LOOPBACK_OPTIONS | {"security": security}
        async with (
            Scheduler(port=0, plugins=[_BatchIntervalPlugin()], **options) as scheduler,
            # One Dask worker is enough, because it runs each trial in a child process.
            Worker(scheduler.address, nthreads=thread_count, memory_limit=0, **options) as worker,
        ):
            # Dask always starts these servers, and they have no authentication.
            scheduler.http_server.stop()
            worker.http_server.stop()
            # Write and rename, so that the parent process never reads a partial file.
            temporary_file = Path(directory, f"{CONNECTION_FILE_NAME}.tmp")
            temporary_file.write_bytes(pickle.dumps((scheduler.address, security)))
            temporary_file.rename(Path(directory, CONNECTION_FILE_NAME))
            # Nothing would replace a closed worker, so the run must fail rather than wait for one.
            exit_conditions = (asyncio.to_thread(sys.stdin.read), worker.finished())
            await asyncio.wait(
                [asyncio.create_task(condition) for condition in exit_conditions],
                return_when=asyncio.FIRST_COMPLETED,
            )
            shutil.rmtree(directory, ignore_errors=True)
            gc.collect()  # Frees the semaphores of closed pools, which loky would report as leaked.
            # Dask has no state to save, and the pool's watchdog kills any running trials.
            os._exit(0)

    dask.config.refresh(paths=[], env={})
    with dask.config.set(CLUSTER_CONFIG, temporary_directory=directory):
        asyncio.run(serve_until_stdin_closes())
