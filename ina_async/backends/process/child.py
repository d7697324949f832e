"""The code that runs inside a worker process: it loads the objective, then evaluates tasks."""

import math
import os
import pickle
import random
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from joblib.externals.loky import process_executor
from joblib.externals.loky.backend import resource_tracker

from ...core.outcome import Outcome, describe_error
from ...errors import ConfigError
from ..evaluation import ASYNC_DEF_REMEDY, Objective, Task, is_async
from ..serialization.bundle import ObjectiveBundle
from ..serialization.environment import AssignedVariables
from ..serialization.pickling import PickledValue
from ..setup import PROCESS_WIDE_INDEX, ensure_resource
from ..trial_context import flush_output, is_worker_process
from .log_relay import LoggingConfig, restore_relays_on_exit

#: A pipe write is atomic up to PIPE_BUF bytes, and this leaves room for loky's framing. If a worker
#: is killed during a longer write, loky waits forever for the rest, so longer replies use a file.
MAX_PIPE_REPLY_BYTES = 300 if sys.platform == "darwin" else 3500


@dataclass(frozen=True)
class WorkerConfig:
    """The settings that the parent process sends to a new worker process."""

    bundle_directory: Path
    working_directory: Path
    logging_config: LoggingConfig
    log_file: Path
    reply_file: Path
    #: Whether an objective that returns a coroutine must be `async def`.
    requires_async_def: bool
    assigned_variables: AssignedVariables


class UndeclaredCoroutineError(ConfigError):
    """An objective that is not `async def` returned a coroutine."""

    def __init__(self) -> None:
        super().__init__(
            "the objective returned a coroutine but is not `async def`, so it was sent to worker "
            f"processes, which have copies of its semaphores and clients; {ASYNC_DEF_REMEDY} to "
            "run it on your event loop, or pass backend='process'"
        )


_config: WorkerConfig
_objective: Objective


def initialize_worker(config: WorkerConfig) -> bytes | None:
    """Load the objective and call `setup`. Reply with None, or with an error message."""
    global _config, _objective
    _config = config
    is_worker_process.set()
    # Only the parent process handles Ctrl-C; it then cancels the trials. A new session does not
    # receive the terminal's SIGINT.
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    else:
        os.setsid()
    # loky restarts a process whose memory has grown. The new one would not be initialized, and the
    # parent process would not know its PID.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    _detach_from_resource_tracker()
    try:
        os.chdir(config.working_directory)
        config.logging_config.install_relays(config.log_file)
        with restore_relays_on_exit():
            bundle = ObjectiveBundle.from_directory(config.bundle_directory)
            _objective = bundle.unpack_objective(
                restore_relays_on_exit, config.bundle_directory, config.assigned_variables
            )
        ensure_resource(_objective, PROCESS_WIDE_INDEX)
    except BaseException as error:
        return _encode_reply(describe_error(error))
    return _encode_reply(None)


def evaluate_task(task_bytes: bytes) -> bytes | None:
    """Reply with the task's outcome. Unpickling it here makes an error fail only this trial."""
    try:
        os.chdir(_config.working_directory)
        pickled_task: PickledValue = pickle.loads(task_bytes)
        task: Task = pickled_task.load()
    except Exception as error:
        return _encode_reply(Outcome.of(error))
    _seed_libraries(task.seed)
    rejects_coroutines = _config.requires_async_def and not is_async(_objective)
    outcome = (
        task.run(_objective, _reject_coroutine) if rejects_coroutines else task.run(_objective)
    )
    flush_output()
    return _encode_reply(outcome)


def _detach_from_resource_tracker() -> None:
    """Make joblib start a resource tracker for this worker, if the objective needs one.

    A tracker deletes joblib's memory-mapped copies of the data when all of its clients are dead.
    The parent process's tracker would keep those of a killed worker until the application exits.
    """
    tracker = resource_tracker._resource_tracker
    os.close(tracker._fd)
    tracker._fd = None
    sys.warnoptions.append("ignore:resource_tracker")  # It would report that cleanup as a leak.


def _reject_coroutine(coroutine: Coroutine[Any, Any, Any]) -> NoReturn:
    coroutine.close()
    raise UndeclaredCoroutineError


def _seed_libraries(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _encode_reply(value: object) -> bytes | None:
    """Return `value` pickled. If that is too long, write it to `reply_file` and return None."""
    reply = pickle.dumps(value)
    if len(reply) > MAX_PIPE_REPLY_BYTES:
        with suppress(OSError):  # The directory was deleted, or its disk is full.
            _config.reply_file.write_bytes(reply)
            return None
    return reply
