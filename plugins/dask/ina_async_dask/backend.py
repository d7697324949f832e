"""The client side of the backend. It submits one Dask task per trial."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from distributed import Client, KilledWorker

import ina_async as ina

from .local import BATCH_INTERVAL_SECONDS, start_local_cluster
from .remote import TrialRunnerPlugin
from .session import ClientSession

#: Dask reschedules a task whose worker died a few times, and then raises `KilledWorker`. The task
#: is submitted this many times in total before the trial is recorded as crashed.
MAX_SUBMISSIONS = 3
#: The engine limits the concurrency, and may raise it later. An unused slot costs nothing.
MIN_LOCAL_THREAD_COUNT = 256


class DaskBackend:
    """Runs trials on a Dask cluster.

    Args:
        client: A synchronous client, which the backend never closes. By default, each run starts
            a local cluster that only it can connect to.
        threads: The thread limit of the numerical libraries in each trial.
    """

    can_interrupt = True
    sets_up_untimed = True

    def __init__(self, client: Client | None = None, *, threads: int = 1) -> None:
        if client is not None and (not isinstance(client, Client) or client.asynchronous):
            # Only the type, because an address may contain a password.
            raise ina.ConfigError(
                f"client is a {type(client).__name__}: expected a Client with asynchronous=False"
            )
        self._client = client
        self._process_backend = ina.ProcessBackend(threads)

    @asynccontextmanager
    async def open(self, objective: ina.Objective, workers: int) -> AsyncIterator[ina.Evaluate]:
        exit_stack = ExitStack()

        async def evaluate_task(task: ina.Task) -> ina.Outcome:
            for _ in range(MAX_SUBMISSIONS):
                try:
                    return await session.run_task(task)
                except KilledWorker:
                    continue
                except ina.InaError:
                    raise
                except Exception as error:
                    raise ina.BackendError(
                        f"the Dask cluster at {address} failed or is unreachable: {error!r}"
                    ) from error
            return ina.Outcome(
                ina.Status.CRASHED, error="every Dask worker that ran the trial died"
            )

        try:
            runner_plugin = await ina.finish_in_thread(
                TrialRunnerPlugin, objective, self._process_backend
            )
            client = self._client or await ina.finish_in_thread(
                _connect_to_local_cluster, max(workers, MIN_LOCAL_THREAD_COUNT), exit_stack
            )
            address = client.scheduler and client.scheduler.address
            session = ClientSession(client, runner_plugin)
            exit_stack.callback(session.unregister_plugins)
            try:
                await session.wait_until_ready()
            except Exception as error:
                raise ina.BackendError(
                    f"cannot set up the Dask cluster ({error!r}); its scheduler and workers must "
                    "be running, with ina_async_dask installed"
                ) from error
            yield ina.Resizable(evaluate_task)
        finally:
            await ina.finish_in_thread(exit_stack.close)


def _connect_to_local_cluster(thread_count: int, exit_stack: ExitStack) -> Any:
    address, security = exit_stack.enter_context(start_local_cluster(thread_count))
    client: Any = Client(address, security=security, set_as_default=False)  # type: ignore[no-untyped-call]
    exit_stack.callback(client.close)
    client.scheduler_comm.interval = BATCH_INTERVAL_SECONDS
    return client
