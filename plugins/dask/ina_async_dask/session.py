"""One run's use of a Dask client, across reconnections.

When a client's connection drops, Dask cancels its futures and reconnects, and the scheduler
unregisters the run's plugins. So the plugins are registered once per connection, and a submission
that spans two connections is repeated.
"""

import math
import uuid
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from distributed.client import Future, FutureCancelledError

import ina_async as ina

from .remote import ClientPlugin, TrialRunnerPlugin, run_trial

RECONNECT_POLL_INTERVAL_SECONDS = 0.05
#: A result is fetched over a separate connection, which may drop while the result is intact.
MAX_FETCH_ATTEMPTS = 3
#: The prefix of Dask's cancellation reasons for a lost connection and for `Client.restart`.
SCHEDULER_REASON_PREFIX = "scheduler-"


class ClientSession:
    """Registers a run's plugins through `client`, and submits its trials."""

    def __init__(self, client: Any, runner_plugin: TrialRunnerPlugin) -> None:
        self._client, self._runner_plugin = client, runner_plugin
        self._plugin_names: list[str] = []
        self._tasks_by_key: dict[str, ina.Task] = {}
        self._registered_connection: object = None
        self._registration_lock = anyio.Lock()
        # Each running trial blocks a thread, and anyio's default limiter may allow too few.
        self._thread_limiter = anyio.CapacityLimiter(math.inf)

    async def wait_until_ready(self) -> None:
        """Wait for a connection, and register the plugins unless that was done through it."""
        async with self._registration_lock:
            if await self._wait_for_connection() is not self._registered_connection:
                await ina.finish_in_thread(self._register_plugins)

    def _register_plugins(self) -> None:
        # A new name each time, because the cleanup of the previous connection may still be running.
        client, name = self._client, f"ina-{uuid.uuid4().hex}"
        connection = client.scheduler_comm
        self._plugin_names.append(name)
        client.register_plugin(ClientPlugin(client.id, name), name=name)
        client.register_plugin(self._runner_plugin, name=name)
        # Not a method, since the client keeps its handlers, and this session has the objective.
        client.subscribe_topic(name, partial(_receive_progress, self._tasks_by_key))
        self._registered_connection = connection

    def unregister_plugins(self) -> None:
        client = self._client
        for name in self._plugin_names:
            for unregister in (
                client.unregister_worker_plugin,
                client.unregister_scheduler_plugin,
                client.unsubscribe_topic,
            ):
                # The plugin may not be registered, or the cluster may be unreachable.
                with suppress(Exception):
                    if client.status == "running":
                        unregister(name)

    async def run_task(self, task: ina.Task) -> ina.Outcome:
        """Run `task` on the cluster, and repeat it if the connection is lost meanwhile."""
        while True:
            connection = await self._wait_for_connection()
            try:
                await self.wait_until_ready()
                return await self._submit_and_wait(task)
            except FutureCancelledError as error:
                if not error.reason.startswith(SCHEDULER_REASON_PREFIX):
                    raise
            except Exception:
                if connection is self._client.scheduler_comm and not connection.comm.closed():
                    raise

    async def _wait_for_connection(self) -> Any:
        """Return the client's open connection. A client closes if it cannot reconnect in time."""
        while self._client.status in ("running", "connecting"):
            if (connection := self._client.scheduler_comm) and not connection.comm.closed():
                return connection
            await anyio.sleep(RECONNECT_POLL_INTERVAL_SECONDS)
        raise ConnectionError(f"the client is {self._client.status}")

    async def _submit_and_wait(self, task: ina.Task) -> ina.Outcome:
        # Dask caches results by key, so each submission needs a new one.
        key = f"ina-trial-{uuid.uuid4().hex}"
        # `partial` hides `task` from Dask, which searches dataclass arguments for other keys.
        function = partial(run_trial, self._plugin_names[-1], key, task)
        future = await ina.finish_in_thread(
            partial(self._client.submit, function, key=key, pure=False)
        )
        self._tasks_by_key[key] = task
        try:
            return await anyio.to_thread.run_sync(
                _fetch_outcome, future, abandon_on_cancel=True, limiter=self._thread_limiter
            )
        finally:
            del self._tasks_by_key[key]
            # Both free the Dask task. `cancel` also stops it, but costs a round trip.
            if future.done():
                future.release()
            else:
                with suppress(OSError):  # The scheduler cancels the tasks of a lost client.
                    await ina.finish_in_thread(future.cancel)


def _receive_progress(tasks_by_key: dict[str, ina.Task], event: tuple[float, Any]) -> None:
    _, message = event
    if task := tasks_by_key.get(message["key"]):
        task.publish_progress(message["progress"])


def _fetch_outcome(future: Future[ina.Outcome]) -> ina.Outcome:
    for _ in range(MAX_FETCH_ATTEMPTS - 1):
        with suppress(OSError):
            return future.result()
    return future.result()
