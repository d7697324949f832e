"""The code that runs on the cluster.

Trials run in child processes of a Dask worker, so a crash or a timeout does not affect the worker,
which other clients may be using.
"""

import asyncio
import multiprocessing
import os
import pickle
import tempfile
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

import anyio
from distributed import Reschedule, SchedulerPlugin, WorkerPlugin, get_worker

import ina_async as ina

PROGRESS_INTERVAL_SECONDS = 0.1
#: The scheduler keeps the latest messages of each topic for good, so all runs share one.
PROGRESS_TOPIC = "ina-progress"


class TrialRunnerPlugin(WorkerPlugin):
    """Runs a process pool on each Dask worker.

    The scheduler sends the plugin, and so the objective, once to each worker, including workers
    that join later.
    """

    def __init__(self, objective: ina.Objective, process_backend: ina.ProcessBackend) -> None:
        self._pickled_bundle = pickle.dumps(process_backend.pack(objective), protocol=5)
        self._process_backend = process_backend

    async def setup(self, worker: Any) -> None:
        #: By Dask key: the trial's cancel scope, and an event that is set when it has finished.
        self._running_trials: dict[str, tuple[anyio.CancelScope, asyncio.Event]] = {}
        self._worker = worker
        self._exit_stack = AsyncExitStack()
        self._log_directory = self._exit_stack.enter_context(
            tempfile.TemporaryDirectory(dir=worker.local_directory, ignore_cleanup_errors=True)
        )
        # A daemonic process may not have children, because they could be orphaned. The pool's
        # watchdog prevents that, so the flag can be cleared.
        multiprocessing.current_process().daemon = False
        # A cancelled Dask task occupies its slot until it returns, so at most `nthreads` run.
        pool = self._process_backend.open(pickle.loads(self._pickled_bundle), worker.state.nthreads)
        self._evaluate = await self._exit_stack.enter_async_context(pool)
        del self._pickled_bundle  # The pool has saved it to disk.

    async def teardown(self, worker: Any) -> None:
        for scope, finished in list(self._running_trials.values()):
            scope.cancel()
            await finished.wait()
        await self._exit_stack.aclose()

    def transition(self, key: Any, start: str, finish: str, **kwargs: Any) -> None:
        if finish == "cancelled" and key in self._running_trials:
            scope, _ = self._running_trials[key]
            scope.cancel()

    async def evaluate_task(self, name: str, key: str, task: ina.Task) -> ina.Outcome:
        if not os.path.isdir(os.path.dirname(task.metric_log_path or "")):  # It is the client's.
            task = replace(task, metric_log_path=os.path.join(self._log_directory, key))
        sender = asyncio.create_task(self._send_progress(name, key, task))
        scope, finished = self._running_trials[key] = anyio.CancelScope(), asyncio.Event()
        try:
            with scope:
                return task.merge_logged_metrics(await self._evaluate(task))
        finally:
            sender.cancel()
            del self._running_trials[key]
            finished.set()
        # The scope was cancelled. If the Dask worker is closing, the trial must run on another one.
        # If the client cancelled the task, Dask ignores this exception.
        raise Reschedule

    async def _send_progress(self, name: str, key: str, task: ina.Task) -> None:
        sent_progress = ""
        while True:
            await asyncio.sleep(PROGRESS_INTERVAL_SECONDS)
            if (progress := await asyncio.to_thread(task.read_progress)) != sent_progress:
                message = {"plugin": name, "key": key, "progress": progress}
                self._worker.log_event(PROGRESS_TOPIC, message)
                sent_progress = progress


async def run_trial(plugin_name: str, key: str, task: ina.Task) -> ina.Outcome:
    plugin = get_worker().plugins[plugin_name]
    assert isinstance(plugin, TrialRunnerPlugin)
    return await plugin.evaluate_task(plugin_name, key, task)


class ClientPlugin(SchedulerPlugin):
    """Forwards a run's progress to its client.

    It unregisters the run's plugins when that client disconnects, as when its process is killed.
    """

    def __init__(self, client_id: str, plugin_name: str) -> None:
        self._client_id = client_id
        self._plugin_name = plugin_name

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == PROGRESS_TOPIC and msg["plugin"] == self._plugin_name:
            event = {"op": "event", "topic": self._plugin_name, "event": (time.time(), msg)}
            self._scheduler.client_send(self._client_id, event)

    def remove_client(self, scheduler: Any, client: str) -> None:
        async def unregister_plugins() -> None:
            scheduler.remove_plugin(self._plugin_name)
            await scheduler.unregister_worker_plugin(None, self._plugin_name)

        if client == self._client_id:
            scheduler.loop.add_callback(unregister_plugins)
