"""The state that a mirror's two threads share.

Theory of operation: the observer's thread appends finished trials to a queue (`session`). A writer
thread removes them, and makes every call that can block (`writer`), so an outage delays the copy
and never the search. Each side has a state machine, and blocks in `wait_until` on the other's.

Each `ON_*` table lists the legal transitions for one event. In any other state the event has no
effect, since both threads and the exit handler may race to report an ending. A *stall* is the time
since the last progress: a trial left the queue or entered an empty one, or the run ended.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from ...core.events import Finished
from ...core.trial import Trial


class WriterState(Enum):
    CONNECTING = auto()  # The first `connect` has not returned.
    UNREACHABLE = auto()  # Every `connect` so far has raised an outage.
    HEALTHY = auto()  # The search waits for each write.
    DEGRADED = auto()  # After an outage or a slow write. The search does not wait.
    COMPLETE = auto()  # Final: the queue was emptied, and the run's status written if it has one.
    FAILED = auto()  # Final: the thread exited before that.


class SessionState(Enum):
    OPEN = auto()  # The run is in progress.
    DRAINING = auto()  # The run has finished, and waits to report unwritten trials.
    DETACHED = auto()  # The run has returned, so the writer thread reports unwritten trials.
    ABANDONED = auto()  # Final: nothing more is written or reported.


CONNECTING, UNREACHABLE, HEALTHY, DEGRADED, COMPLETE, FAILED = WriterState
OPEN, DRAINING, DETACHED, ABANDONED = SessionState

ON_CONNECT = {CONNECTING: HEALTHY, UNREACHABLE: DEGRADED}
ON_OUTAGE = {CONNECTING: UNREACHABLE, HEALTHY: DEGRADED}
ON_SLOW_WRITE = {HEALTHY: DEGRADED}
ON_FAST_WRITE = {DEGRADED: HEALTHY}
ON_ALL_WRITTEN = {HEALTHY: COMPLETE, DEGRADED: COMPLETE}
ON_THREAD_EXIT = {CONNECTING: FAILED, UNREACHABLE: FAILED, HEALTHY: FAILED, DEGRADED: FAILED}

ON_RUN_FINISHED = {OPEN: DRAINING}
ON_RUN_ABORTED = {OPEN: DETACHED}
ON_DRAIN_TIMEOUT = {DRAINING: DETACHED}
ON_ABANDON = {OPEN: ABANDONED, DRAINING: ABANDONED, DETACHED: ABANDONED}


@dataclass
class SharedState:
    """One run's queue and state machines, guarded by `condition`."""

    queue: deque[Trial]
    stall_timeout: float
    writer_state: WriterState = CONNECTING
    session_state: SessionState = OPEN
    #: The latest unwritten state of each running trial, by number.
    running_trials: dict[int, Trial] = field(default_factory=dict)
    rejected_trials: list[Trial] = field(default_factory=list)
    finished: Finished | None = None
    last_error: Exception | None = None  # Already redacted.
    last_progress_time: float = field(default_factory=time.monotonic)
    condition: threading.Condition = field(default_factory=threading.Condition)

    @property
    def stall_seconds(self) -> float:
        return time.monotonic() - self.last_progress_time

    @property
    def has_timed_out(self) -> bool:
        return self.stall_seconds >= self.stall_timeout

    @property
    def has_writer_exited(self) -> bool:
        return self.writer_state in (COMPLETE, FAILED)

    def apply_event(self, transitions: Mapping[Any, Any]) -> bool:
        """Advance the state machine that `transitions` is for. Return whether it had an effect."""
        with self.condition:
            has_effect = self.writer_state in transitions or self.session_state in transitions
            self.writer_state = transitions.get(self.writer_state, self.writer_state)
            self.session_state = transitions.get(self.session_state, self.session_state)
            self.condition.notify_all()
            return has_effect

    def end_run(self, finished: Finished | None) -> None:
        with self.condition:
            if self.apply_event(ON_RUN_FINISHED if finished else ON_RUN_ABORTED):
                self.finished, self.last_progress_time = finished, time.monotonic()

    def wait_until(
        self,
        predicate: Callable[[], bool] = lambda: False,
        *,
        timeout: float = math.inf,
        stall_timeout: float = math.inf,
    ) -> None:
        """Block until `predicate` is true, either state is final, or either timeout expires."""
        deadline = time.monotonic() + timeout
        with self.condition:
            while not (self.has_writer_exited or self.session_state is ABANDONED or predicate()):
                remaining = min(deadline - time.monotonic(), stall_timeout - self.stall_seconds)
                if remaining <= 0:
                    return
                self.condition.wait(min(remaining, threading.TIMEOUT_MAX))
