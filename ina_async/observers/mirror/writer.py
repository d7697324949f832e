"""The background thread that calls a mirror's methods, and retries them after an outage."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...core.events import Started
from . import state
from .redaction import redact_error

if TYPE_CHECKING:
    from .base import Mirror

#: After a write that takes longer than this, the search stops waiting for writes.
SLOW_WRITE_SECONDS = 1.0
#: The backoff after an outage doubles with each consecutive failure.
MIN_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_DOUBLINGS = 5
#: After this many consecutive failures, the first trial is requeued last, as it may be their cause.
FAILURES_BEFORE_REQUEUE = 3
#: The pause between two rounds of `write_progress`, which limits the load on the destination.
PROGRESS_INTERVAL_SECONDS = 1.0


@dataclass
class Writer:
    """The only caller of the mirror's methods, and the only consumer of the queue."""

    mirror: "Mirror"
    started: Started
    shared: state.SharedState

    def write_with_retries(self) -> None:
        """Write until done, abandoned, timed out, or `connect` or `finish` fails permanently."""
        shared, failure_count = self.shared, 0
        while shared.session_state is not state.ABANDONED:
            previous_progress_time = shared.last_progress_time
            try:
                self._connect_and_write()
                return
            except Exception as error:
                if not self._record_error(error):
                    return
            has_progressed = previous_progress_time != shared.last_progress_time
            failure_count = 1 if has_progressed else failure_count + 1
            with shared.condition:
                if failure_count % FAILURES_BEFORE_REQUEUE == 0:
                    shared.queue.rotate(-1)
                shared.apply_event(state.ON_OUTAGE)
            if shared.session_state is not state.OPEN and shared.has_timed_out:
                return
            doubling_count = min(failure_count - 1, MAX_BACKOFF_DOUBLINGS)
            shared.wait_until(timeout=MIN_BACKOFF_SECONDS * 2**doubling_count)

    def _connect_and_write(self) -> None:
        shared = self.shared
        self.mirror.connect(self.started)
        shared.apply_event(state.ON_CONNECT)
        while True:
            shared.wait_until(lambda: self._has_urgent_work() or bool(shared.running_trials))
            if shared.session_state is state.ABANDONED:
                return
            if not self._has_urgent_work():
                self._write_progress()
            elif shared.queue:
                self._write_next_trial()
            else:
                break
        if shared.finished:
            self.mirror.finish(shared.finished)
        shared.apply_event(state.ON_ALL_WRITTEN)

    def _has_urgent_work(self) -> bool:
        return bool(self.shared.queue) or self.shared.session_state is not state.OPEN

    def _write_progress(self) -> None:
        shared = self.shared
        for number in list(shared.running_trials):
            with shared.condition:
                if self._has_urgent_work():
                    return
                trial = shared.running_trials.pop(number)
            try:
                self.mirror.write_progress(trial)
            except Exception as error:
                if self._record_error(error):
                    raise
        shared.wait_until(self._has_urgent_work, timeout=PROGRESS_INTERVAL_SECONDS)

    def _write_next_trial(self) -> None:
        shared, trial = self.shared, self.shared.queue[0]
        try:
            if not self.mirror.holds(trial):
                self.mirror.write(trial)
        except Exception as error:
            if self._record_error(error):
                raise
            shared.rejected_trials.append(trial)
        with shared.condition:
            shared.queue.popleft()
            is_slow = shared.stall_seconds > SLOW_WRITE_SECONDS
            shared.last_progress_time = time.monotonic()
            shared.apply_event(state.ON_SLOW_WRITE if is_slow else state.ON_FAST_WRITE)

    def _record_error(self, error: Exception) -> bool:
        """Store `error` without secrets. Return whether any error in its chain is an outage."""
        self.shared.last_error = redact_error(error, self.mirror.list_secrets())
        cause: BaseException | None = error
        while cause is not None and not self.mirror.is_outage(cause):
            cause = cause.__cause__ or cause.__context__
        return cause is not None
