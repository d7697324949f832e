"""The observer's side: starts the writer thread, enqueues trials, and reports unwritten ones."""

import atexit
import contextvars
import math
import reprlib
import threading
import time
import warnings
from collections import deque
from typing import TYPE_CHECKING

from ...core.events import Finished, Started
from ...core.result import Reason
from ...core.trial import Trial
from ...errors import InaError, ObserverWarning
from . import state
from .redaction import redact_text
from .writer import SLOW_WRITE_SECONDS, Writer

if TYPE_CHECKING:
    from .base import Mirror

#: A run waits this long for `connect`, so that a configuration error is raised before any trial.
CONNECT_TIMEOUT_SECONDS = 5.0
#: That wait is also limited to this fraction of the run's time limit.
CONNECT_TIMEOUT_FRACTION = 0.25
#: After a stall of this length, the user is warned, and a finished run stops waiting.
STALL_WARNING_SECONDS = 30.0
#: The longest that a finished run waits for the queue. Less than the default `observer_timeout`.
DRAIN_TIMEOUT_SECONDS = 50.0


class MirrorSession:
    """The use of a mirror by one run. Its thread may outlive the run."""

    def __init__(self, mirror: "Mirror", started: Started, stall_timeout: float) -> None:
        self._mirror, self._started, self._name = mirror, started, type(mirror).__name__
        self._shared = state.SharedState(deque(started.trials), stall_timeout)
        self._issued_warnings: set[str] = set()
        # These must exit first, because concurrent writers could write a trial twice.
        self._predecessors = list(filter(self._is_predecessor, _active_sessions.copy()))
        context = contextvars.copy_context()
        self._thread = threading.Thread(
            target=context.run, args=[self._run_thread], name="ina-mirror", daemon=True
        )

    def start(self) -> None:
        """Start the thread. Re-raise an error from `connect` that comes within the timeout."""
        _active_sessions.append(self)
        self._thread.start()
        shared, time_limit = self._shared, self._started.time_limit or math.inf
        timeout = min(CONNECT_TIMEOUT_SECONDS, CONNECT_TIMEOUT_FRACTION * time_limit)
        shared.wait_until(lambda: shared.writer_state is not state.CONNECTING, timeout=timeout)
        if shared.has_writer_exited and shared.last_error:
            shared.apply_event(state.ON_ABANDON)
            raise shared.last_error

    def update_progress(self, trial: Trial) -> None:
        with self._shared.condition:
            self._shared.running_trials[trial.number] = trial
            self._shared.condition.notify_all()

    def enqueue_trial(self, trial: Trial) -> None:
        shared = self._shared
        with shared.condition:
            if shared.writer_state in (state.HEALTHY, state.DEGRADED) and not shared.queue:
                shared.last_progress_time = time.monotonic()
            shared.running_trials.pop(trial.number, None)
            shared.queue.append(trial)
            shared.condition.notify_all()
        # Backpressure: without it, a fast search would end far ahead of a healthy destination.
        shared.wait_until(
            lambda: shared.writer_state in (state.UNREACHABLE, state.DEGRADED) or not shared.queue,
            timeout=SLOW_WRITE_SECONDS,
            stall_timeout=SLOW_WRITE_SECONDS,
        )
        if shared.has_writer_exited:
            self._raise_unwritten()
        if shared.rejected_trials:
            self._warn_once(f"could not write trial {shared.rejected_trials[0].number}; skipped")
        if shared.queue and shared.stall_seconds > STALL_WARNING_SECONDS:
            self._warn_once("cannot write at the moment; the search continues, and trials queue up")

    def drain_queue(self, finished: Finished) -> None:
        """Wait a limited time for the queue to empty, then report any unwritten trials."""
        shared = self._shared
        shared.end_run(finished)
        stall_timeout = min(STALL_WARNING_SECONDS, shared.stall_timeout)
        shared.wait_until(timeout=DRAIN_TIMEOUT_SECONDS, stall_timeout=stall_timeout)
        with shared.condition:
            if is_writing := not (shared.has_writer_exited or shared.has_timed_out):
                shared.apply_event(state.ON_DRAIN_TIMEOUT)
        if is_writing:
            self._warn_once(
                f"has yet to write {len(shared.queue)} trials and the run's final status. It "
                f"continues in the background until patience={shared.stall_timeout:g} seconds "
                "pass without a successful write"
            )
        elif self._is_incomplete():
            self._raise_unwritten()

    def close(self) -> None:
        """Detach from a run that ended without `drain_queue`. Otherwise do nothing."""
        self._shared.end_run(finished=None)

    def flush(self) -> list[Trial]:
        self._shared.wait_until(stall_timeout=self._shared.stall_timeout)
        self._warn_unwritten()
        return self._list_unwritten()

    def flush_at_exit(self) -> None:
        """Flush, except after Ctrl-C or `stop`, when the user does not want to wait."""
        try:
            if self._shared.finished and self._shared.finished.reason is not Reason.STOPPED:
                self.flush()
        finally:
            self._warn_unwritten()

    def _run_thread(self) -> None:
        try:
            while self._predecessors:
                self._predecessors.pop()._thread.join()
            Writer(self._mirror, self._started, self._shared).write_with_retries()
        except Exception as error:  # Raised by the mirror's `is_outage` or `list_secrets`.
            self._shared.last_error = InaError(redact_text(repr(error), secrets=()))
        finally:
            self._shared.apply_event(state.ON_THREAD_EXIT)
            _active_sessions.remove(self)
        if self._shared.session_state is state.DETACHED:
            self._warn_unwritten()

    def _is_predecessor(self, other: "MirrorSession") -> bool:
        is_same_class = type(other._mirror) is type(self._mirror)
        is_resume = is_same_class and other._started.run_id == self._started.run_id
        is_closed = other._shared.session_state is not state.OPEN
        return is_closed and (is_resume or other._mirror is self._mirror)

    def _is_incomplete(self) -> bool:
        return bool(self._shared.rejected_trials) or self._shared.writer_state is not state.COMPLETE

    def _list_unwritten(self) -> list[Trial]:
        with self._shared.condition:
            return [*self._shared.rejected_trials, *self._shared.queue]

    def _warn_once(self, message: str) -> None:
        if message not in self._issued_warnings:
            self._issued_warnings.add(message)
            cause = f" ({self._shared.last_error!r})" if self._shared.last_error else ""
            warnings.warn(f"{self._name} {message}{cause}", ObserverWarning, stacklevel=1)

    def _raise_unwritten(self) -> None:
        self._shared.apply_event(state.ON_ABANDON)
        raise InaError(self._describe_unwritten()) from self._shared.last_error

    def _warn_unwritten(self) -> None:
        if self._shared.apply_event(state.ON_ABANDON) and self._is_incomplete():
            warnings.warn(self._describe_unwritten(), ObserverWarning, stacklevel=1)

    def _describe_unwritten(self) -> str:
        numbers = sorted(trial.number for trial in self._list_unwritten())
        trials_text = f"{len(numbers)} trials, {reprlib.repr(numbers)}"
        cause = repr(self._shared.last_error) if self._shared.last_error else "no response"
        return (
            f"{self._name} did not write {trials_text if numbers else 'the final status'}: "
            f"{cause}. Resume the run from its store to write the rest"
        )


#: The sessions whose thread is still running.
_active_sessions: list[MirrorSession] = []


@atexit.register
def _flush_active_sessions() -> None:
    for session in list(_active_sessions):
        session.flush_at_exit()
