"""Calls `Engine(setup=...)` once per worker, and caches the resource that it returns."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from ..concurrency import SingleThreadExecutor
from ..core.outcome import describe_error
from ..core.space import Params
from ..errors import BackendError

#: Passed as `worker_index` in a worker process, which has one resource for all worker indices.
PROCESS_WIDE_INDEX = -1


class ObjectiveWithSetup:
    """An objective, its `setup` function, and the resources created so far.

    A backend with `sets_up_untimed` calls `ensure_resource` before it starts a trial's timeout.
    With any other backend, `Task.run` makes the first call.
    """

    def __init__(self, objective: Callable[[Params], Any], setup: Callable[[], Any]) -> None:
        self.objective = objective
        self.setup = setup
        self.resources_by_worker: dict[int, Any] = {}

    def __call__(self, params: Params) -> Any:
        return self.objective(params)


def ensure_resource(objective: object, worker_index: int) -> Any:
    """Return the worker's resource, calling `setup` on first use. Without `setup`, return None."""
    if not isinstance(objective, ObjectiveWithSetup):
        return None
    resources = objective.resources_by_worker
    key = PROCESS_WIDE_INDEX if PROCESS_WIDE_INDEX in resources else worker_index
    if key not in resources:
        try:
            result = objective.setup()
            resources[key] = asyncio.run(result) if inspect.iscoroutine(result) else result
        except (Exception, SystemExit) as error:
            raise _create_setup_error(error) from error
    return resources[key]


async def ensure_resource_async(objective: object, worker_index: int) -> Any:
    """Like `ensure_resource`, but await an async `setup` on the current event loop.

    This lets `setup` create a client that is bound to the loop on which the objective runs.
    """
    if not isinstance(objective, ObjectiveWithSetup):
        return None
    resources = objective.resources_by_worker
    if worker_index not in resources:
        try:
            result = await _call_without_blocking(objective.setup)
            resources[worker_index] = await result if inspect.isawaitable(result) else result
        except (Exception, SystemExit) as error:
            raise _create_setup_error(error) from error
    return resources[worker_index]


async def _call_without_blocking(setup: Callable[[], Any]) -> Any:
    """Call a plain `setup` on a daemon thread, which a cancellation abandons."""
    if inspect.iscoroutinefunction(setup):
        return setup()
    with SingleThreadExecutor("setup") as executor:
        return await executor.run(setup)


def _create_setup_error(error: BaseException) -> BackendError:
    return BackendError(f"setup failed with {describe_error(error)}")
