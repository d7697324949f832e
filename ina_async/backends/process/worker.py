"""Controls one worker process from the parent process.

Each worker has its own loky executor, because the death of a process breaks its whole executor.
"""

import pickle
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import anyio
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from ...artifacts import metric_log
from ...concurrency import finish_in_thread, wait_for_future
from ...core.outcome import Outcome, describe_error, get_qualified_name
from ...core.trial import Status
from ...errors import BackendError
from ..evaluation import Task
from ..serialization.pickling import PickledValue
from ..shutdown import evaluate_with_reruns, may_be_interruption
from . import child
from .exit_codes import SHUTDOWN_EXIT_CODES, describe_exit_code
from .health import HealthMonitor
from .launcher import WorkerContext
from .log_relay import LogReader
from .pool_directory import PoolDirectory
from .reaper import Watchdog, kill_process_trees

#: At shutdown, an idle worker has this long to run its exit handlers before it is killed.
EXIT_TIMEOUT_SECONDS = 1.0
#: How often to relay log records and check the exit code. loky does not notice that a worker has
#: died while a forked child keeps the worker's pipes open.
POLL_INTERVAL_SECONDS = 0.25


class Worker:
    """Starts its process on the first task, and restarts it after it has died or been killed."""

    def __init__(
        self,
        config: child.WorkerConfig,
        tag: str,
        environment: dict[str, str],
        directory: PoolDirectory,
        watchdog: Watchdog,
        health_monitor: HealthMonitor,
    ) -> None:
        self._config = config
        self._tag = tag
        self._environment = environment | {tag: "1"}
        self._directory = directory
        self._watchdog = watchdog
        self._health_monitor = health_monitor
        self._log_reader = LogReader(config.log_file)
        self._executor: Any = None
        self._process: Any = None

    async def evaluate_task(self, task: Task) -> Outcome:
        """Evaluate `task`. A failure that a shutdown signal caused is not the trial's outcome."""
        if path_pattern := metric_log.get_cleanup_pattern(task.metric_log_path):
            self._watchdog.register_files(path_pattern)
        return await evaluate_with_reruns(task, self._try_evaluation)

    async def _try_evaluation(self, task: Task, is_rerun: bool) -> Outcome | None:
        signal_count = self._watchdog.count_shutdown_signals()
        try:
            outcome = await self._evaluate_in_process(task)
        except BackendError:
            if not self._has_shutdown_signal(signal_count, is_rerun):
                raise
        else:
            if not (
                may_be_interruption(outcome) and self._has_shutdown_signal(signal_count, is_rerun)
            ):
                return outcome
        await finish_in_thread(self._kill_executor)
        return None

    def _has_shutdown_signal(self, earlier_signal_count: int, is_rerun: bool) -> bool:
        if self._watchdog.count_shutdown_signals() > earlier_signal_count:
            return True
        # The watchdog may get its signal later. But if only this process is terminated twice, the
        # trial is the cause: some out-of-memory killers send SIGTERM.
        exit_code = self._process.exitcode if self._process else None
        return exit_code in SHUTDOWN_EXIT_CODES and not is_rerun

    async def _evaluate_in_process(self, task: Task) -> Outcome:
        needs_restart = True  # An exception or a cancellation also kills the process.
        try:
            self._directory.ensure_exists()
            if self._executor is None or self._process.exitcode is not None:
                await self._start_process()
            outcome = await task.within_timeout(self._run_task(task))
            if get_qualified_name(child.UndeclaredCoroutineError) in outcome.exception_types:
                raise child.UndeclaredCoroutineError
            is_deferred = outcome.retry_after is not None  # That says nothing about the process.
            needs_restart = not is_deferred and self._health_monitor.record_outcome(outcome)
            return outcome
        finally:
            if needs_restart:
                await finish_in_thread(self._kill_executor)
            await self._relay_logs(is_worker_idle=True)

    async def close(self) -> None:
        if self._executor is not None:
            await finish_in_thread(self._shutdown_gracefully)
            await self._relay_logs(is_worker_idle=True)

    async def _start_process(self) -> None:
        self._health_monitor.record_process_start()
        initialization = await finish_in_thread(self._spawn_process)
        try:
            error = await self._wait_for_reply(initialization)
        except BrokenProcessPool:
            error = await finish_in_thread(self._kill_and_describe_exit)
        if error:
            raise BackendError(f"a worker process could not load the objective: {error}")

    async def _run_task(self, task: Task) -> Outcome:
        self._log_reader.task = task
        started_at, start_counter = time.time(), time.perf_counter()
        try:
            task_bytes = pickle.dumps(PickledValue.from_value(task), protocol=5)
            future = self._executor.submit(child.evaluate_task, task_bytes)
            outcome: Outcome = await self._wait_for_reply(future)
        except BrokenProcessPool as error:
            seconds = time.perf_counter() - start_counter
            cause = await finish_in_thread(self._kill_and_describe_exit) or describe_error(error)
            return Outcome(Status.CRASHED, error=cause, started_at=started_at, seconds=seconds)
        except Exception as error:  # `task.params` could not be pickled.
            return Outcome.of(error)
        return outcome

    async def _wait_for_reply(self, future: "Future[bytes | None]") -> Any:
        while self._process.exitcode is None or future.done():
            with anyio.move_on_after(POLL_INTERVAL_SECONDS):
                reply = await wait_for_future(future)
                self._directory.ensure_exists()
                return pickle.loads(reply or self._config.reply_file.read_bytes())
            await self._relay_logs(is_worker_idle=False)
        raise BrokenProcessPool

    async def _relay_logs(self, is_worker_idle: bool) -> None:
        self._directory.ensure_exists()
        with suppress(OSError):  # An unreadable log file must not cost the trial's outcome.
            if self._log_reader.has_unread_records:
                await finish_in_thread(self._log_reader.dispatch_records, is_worker_idle)

    def _spawn_process(self) -> "Future[bytes | None]":
        self._kill_executor()
        self._directory.restore_files()
        context = WorkerContext()
        executor = ProcessPoolExecutor(1, context=context, env=self._environment)
        # loky creates the process on the first `submit`.
        future: Future[bytes | None] = executor.submit(child.initialize_worker, self._config)
        self._executor, self._process = executor, context.process
        self._watchdog.register_worker(self._process.pid)
        return future

    def _kill_and_describe_exit(self) -> str:
        self._kill_executor()
        return f"the worker process {describe_exit_code(self._process.exitcode)}"

    def _kill_executor(self) -> None:
        if self._executor is not None:
            self._kill_process_tree()
            self._watchdog.unregister_worker(self._process.pid)
            self._executor.shutdown()
            self._executor = None

    def _kill_process_tree(self) -> None:
        kill_process_trees(self._tag, [self._process.pid])

    def _shutdown_gracefully(self) -> None:
        kill_timer = threading.Timer(EXIT_TIMEOUT_SECONDS, self._kill_process_tree)
        kill_timer.start()
        self._executor.shutdown()
        kill_timer.cancel()
        kill_timer.join()
        self._kill_executor()  # Descendants may still be running.
