"""The one way in which an `Engine` call writes its run log, from any thread."""

import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..core.events import Event
from ..core.trial import Trial
from ..errors import InaError, StoreError
from ..storage.event_projection import EventProjection
from ..storage.protocol import RecordKind
from ..storage.run_log import Entry, RunLog

#: `record_stop` blocks its caller, which may be the event loop, for at most this long.
STOP_COMMIT_TIMEOUT_SECONDS = 0.5


class RunRecorder:
    """Appends records to `log`, and collects their events.

    Results come from the coordinator's thread. Commands and progress come from others, so that a
    slow proposal does not delay them.
    """

    def __init__(self, log: RunLog) -> None:
        self._log = log
        self._lock = threading.Lock()
        self._projection: EventProjection | None = None
        self._events: list[Event] = []
        self._is_stop_requested = False

    def record_start(self, resume_entries: Sequence[Entry], options: dict[str, Any]) -> None:
        """Commit `resume_entries`, whose events precede this call's, and the start record."""
        with self._lock:
            start_entry = Entry(RecordKind.START, value=json.dumps(options))
            *_, start_record = self._log.append_entries([*resume_entries, start_entry])
            self._projection = EventProjection(self._log.metadata, self._log.trials)
            self._events += self._projection.apply_record(start_record, None)

    def record_entries(self, entries: Sequence[Entry]) -> None:
        with self._lock:
            assert self._projection
            for record, entry in zip(self._log.append_entries(entries), entries, strict=True):
                self._events += self._projection.apply_record(record, entry.trial)

    def record_command(self, kind: RecordKind, argument: Any = None) -> int | None:
        """Commit a command and return its revision, or return None if the call has ended."""
        with self._lock:
            if self._projection is None:
                return None
            (record,) = self._log.append_entries([Entry(kind, value=json.dumps(argument))])
            return record.revision

    def record_stop(self) -> None:
        """Commit the stop command once, and wait up to STOP_COMMIT_TIMEOUT_SECONDS for that."""
        if self._is_stop_requested or not self._log.store or self._projection is None:
            return
        self._is_stop_requested = True

        def commit_stop() -> None:
            with suppress(StoreError):  # The run's last commit reports it.
                self.record_command(RecordKind.STOP)

        # A signal handler may call this on a thread that holds the lock, so it uses another one.
        thread = threading.Thread(target=commit_stop, name="ina-stop", daemon=True)
        with suppress(RuntimeError):  # No thread can start. The finish record has the cause too.
            thread.start()
            thread.join(STOP_COMMIT_TIMEOUT_SECONDS)

    def record_progress(self, running_trials: Sequence[Trial]) -> bool:
        """Return whether the progress of all of `running_trials` was saved."""
        with self._lock:
            return self._projection is not None and self._log.save_progress(running_trials)

    def pop_events(self) -> list[Event]:
        """Return the events since the last call. Only for the coordinator's thread."""
        events, self._events = self._events, []
        return events

    def close(self) -> None:
        """Remove the progress records, and reject further writes. Call it within the lease."""
        with suppress(InaError):  # The run has reported that fault of the store.
            self.record_progress(())
        with self._lock:
            self._projection = None
