"""Assigns tasks to the worker processes of one run, whose number may change."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import anyio

from ...concurrency import finish_in_thread
from ...core.outcome import Outcome
from ..evaluation import Task

if TYPE_CHECKING:
    from .worker import Worker

Environment = dict[str, str]


class WorkerPool:
    """Creates each worker for its first task.

    A worker's thread limits and GPUs depend on the worker count. After a resize, an idle worker is
    closed if it is no longer needed, or if its environment has changed.

    Args:
        build_environment: Takes a worker's index and the worker count. It may block.
        create_worker: Takes a worker's index and its environment.
    """

    def __init__(
        self,
        worker_count: int,
        build_environment: Callable[[int, int], Environment],
        create_worker: "Callable[[int, Environment], Worker]",
    ) -> None:
        self._worker_count = worker_count
        self._build_environment = build_environment
        self._create_worker = create_worker
        self._environments = self._build_environments()
        self._workers: dict[int, tuple[Worker, Environment]] = {}
        self._busy_indices: set[int] = set()
        self._resize_lock = anyio.Lock(fast_acquire=True)

    def set_worker_count(self, count: int) -> None:
        self._worker_count = count

    async def evaluate_task(self, task: Task) -> Outcome:
        async with self._resize_lock:
            if len(self._environments) != self._worker_count:
                self._environments = await finish_in_thread(self._build_environments)
            await self._close_workers(filter(self._is_outdated, self._workers))
            index = self._select_index(task.worker)
            self._busy_indices.add(index)
        try:
            if index not in self._workers:
                environment = self._environments[index % len(self._environments)]
                self._workers[index] = self._create_worker(index, environment), environment
            return await self._workers[index][0].evaluate_task(task)
        finally:
            self._busy_indices.remove(index)

    async def close(self) -> None:
        await self._close_workers(self._workers)

    def _build_environments(self) -> list[Environment]:
        count = self._worker_count
        return [self._build_environment(index, count) for index in range(count)]

    def _select_index(self, requested_index: int) -> int:
        """A worker index always maps to the same process, which may be bound to a GPU.

        On a cluster with several pools the index may be busy or out of range in this one.
        """
        if requested_index < len(self._environments) and requested_index not in self._busy_indices:
            return requested_index
        return min(set(range(len(self._busy_indices) + 1)) - self._busy_indices)

    def _is_outdated(self, index: int) -> bool:
        is_current = self._environments[index : index + 1] == [self._workers[index][1]]
        return not is_current and index not in self._busy_indices

    async def _close_workers(self, indices: Iterable[int]) -> None:
        if workers := [self._workers.pop(index)[0] for index in list(indices)]:
            with anyio.CancelScope(shield=True):
                async with anyio.create_task_group() as task_group:
                    for worker in workers:
                        task_group.start_soon(worker.close)
