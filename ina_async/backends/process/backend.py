"""Runs objectives in joblib's worker processes."""

import os
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Self

from ...concurrency import finish_in_thread
from ...errors import require_count
from ..base import Evaluate, Resizable
from ..evaluation import Objective
from .gpus import build_gpu_environment, validate_gpus
from .pool import WorkerPool
from .pool_directory import PoolDirectory
from .reaper import Watchdog

THREAD_LIMIT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",  # Sets the thread count of LightGBM's scikit-learn wrapper.
)


class ProcessBackend:
    """Runs each trial in a worker process, so a crash or a timeout affects only that trial.

    Args:
        threads: The thread limit of the numerical libraries in each worker. The default is the
            number of cores divided by `workers`, or the parent process's limit if that is lower.
        gpus: The indices or UUIDs of the GPUs to distribute among the workers.
    """

    can_interrupt = True
    sets_up_untimed = True

    def __init__(self, threads: int | None = None, gpus: Sequence[int | str] | None = None) -> None:
        self.gpus = [] if gpus is None else validate_gpus(gpus)
        self.threads = None if threads is None else require_count("threads", threads)
        self._requires_async_def = False

    @classmethod
    def create_default(cls) -> Self:
        """Return the backend for an objective that is not `async def`, if the user chose none.

        It raises `ConfigError` if the objective returns a coroutine, which the user expects to run
        on the caller's event loop.
        """
        backend = cls()
        backend._requires_async_def = True
        return backend

    @staticmethod
    def pack(objective: Objective) -> Any:
        """Return a picklable bundle of `objective` and the user's modules.

        `open` accepts the bundle as its `objective`, also on another machine.
        """
        import cloudpickle

        from ..serialization.bundle import ObjectiveBundle

        # In a process that `multiprocessing` spawned, the script has a name that cloudpickle takes
        # for an importable module.
        if (script := sys.modules["__main__"]).__name__ == "__mp_main__":
            cloudpickle.register_pickle_by_value(script)
        return ObjectiveBundle(objective)

    @asynccontextmanager
    async def open(self, objective: Objective, workers: int) -> AsyncIterator[Evaluate]:
        """Create a pool for one run, and yield the function that evaluates a task."""
        exit_stack = ExitStack()
        try:
            pool = await finish_in_thread(self._create_pool, objective, workers, exit_stack)
            try:
                yield Resizable(pool.evaluate_task, pool.set_worker_count)
            finally:
                await pool.close()
        finally:
            await finish_in_thread(exit_stack.close)

    def _create_pool(
        self, objective: Objective, worker_count: int, exit_stack: ExitStack
    ) -> WorkerPool:
        # These imports are slow. Here they delay neither the event loop nor `import ina_async`.
        from ..serialization.bundle import ObjectiveBundle
        from .child import WorkerConfig
        from .health import ErrorHistory, HealthMonitor
        from .launcher import get_interpreter_flags
        from .log_relay import LoggingConfig
        from .worker import Worker

        pool_tag = f"INA_ASYNC_{uuid.uuid4().hex.upper()}"
        directory = Path(tempfile.gettempdir(), pool_tag.lower())
        # Start the watchdog first, so that it cleans up whenever this process is killed.
        watchdog = Watchdog(pool_tag, str(directory), get_interpreter_flags())
        exit_stack.callback(watchdog.stop)
        pool_directory = PoolDirectory(directory)
        exit_stack.callback(pool_directory.delete_directory)
        bundle = objective if isinstance(objective, ObjectiveBundle) else self.pack(objective)
        bundle.save_to_directory(directory)
        pool_directory.keep_files_open()
        logging_config = LoggingConfig.from_current_process()
        error_history = ErrorHistory()
        working_directory = Path.cwd()
        # With random seeds, workers would disagree on `hash(text)` and on the order of a set.
        # The seed 0 would also change `sys.flags.hash_randomization`.
        pool_environment = {pool_tag: "1", "PYTHONHASHSEED": os.getenv("PYTHONHASHSEED") or "1"}

        def build_environment(index: int, worker_count: int) -> dict[str, str]:
            gpu_environment = build_gpu_environment(self.gpus, index, worker_count)
            return self._compute_thread_limits(worker_count) | pool_environment | gpu_environment

        def create_worker(index: int, environment: dict[str, str]) -> Worker:
            log_file, reply_file = directory / f"log-{index}", directory / f"reply-{index}"
            config = WorkerConfig(
                directory,
                working_directory,
                logging_config,
                log_file,
                reply_file,
                self._requires_async_def,
                {name: os.getenv(name) for name in environment},
            )
            tag, health_monitor = f"{pool_tag}_{index}", HealthMonitor(error_history)
            return Worker(config, tag, environment, pool_directory, watchdog, health_monitor)

        return WorkerPool(worker_count, build_environment, create_worker)

    def _compute_thread_limits(self, worker_count: int) -> dict[str, str]:
        if self.threads:
            return dict.fromkeys(THREAD_LIMIT_VARIABLES, str(self.threads))
        cores_per_worker = max(count_usable_cores() // worker_count, 1)
        parent_limits = {name: os.environ.get(name, "") for name in THREAD_LIMIT_VARIABLES}
        return {
            name: limit
            if limit.isdigit() and 0 < int(limit) < cores_per_worker
            else str(cores_per_worker)
            for name, limit in parent_limits.items()
        }


def count_usable_cores() -> int:
    """Return the number of cores that this process's CPU affinity and container quota allow."""
    import joblib

    return int(joblib.cpu_count())
