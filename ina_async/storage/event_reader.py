"""Follows a store, and collects the events of its run."""

import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from ..core.events import Event, Reported, Started, copy_event
from ..errors import StoreError
from .event_projection import (
    EventProjection,
    create_transient_id,
    create_unknown_event_error,
    parse_event_id,
)
from .protocol import Record, RecordKind
from .run_log import RunLog


class EventReader:
    """Collects the events that follow the one with the id `after`, in `events`.

    Attributes:
        events: The caller removes them from the left.
        is_complete: Whether `events` has reached the end of a run that has no live writer.
    """

    def __init__(self, log: RunLog, after: str | None) -> None:
        self.events: deque[Event] = deque()
        self.is_complete = False
        self._log = log
        self._after = after
        #: Events are skipped up to and including the one with this id.
        self._awaited_id = parse_event_id(after)
        self._projection: EventProjection | None = None
        self._reset_count = 0
        self._latest_id = ""
        self._next_sequence = 0
        self._reported_rows: dict[int | None, object] = {}
        self._error: Exception | None = None
        #: A read whose caller was cancelled may still be running.
        self._lock = threading.Lock()

    def read_events(self) -> None:
        """Extend `events` with whatever is new. After an error, every later call raises it."""
        with self._lock:
            if self._error:
                raise self._error
            try:
                self._read_new_events()
            except Exception as error:
                self._error = error
                raise

    def _read_new_events(self) -> None:
        log = self._log
        # The lease is checked twice, since an Engine may start or end during the read.
        was_leased = log.is_leased()
        records = log.refresh_state()
        has_writer = was_leased or log.is_leased()
        if log.is_empty and has_writer and not self._projection and not self._after:
            return  # The Engine has yet to commit its first record.
        if self._projection is None:
            parse_event_id(self._after, log.metadata.run_id)
            self._projection, self._reset_count = EventProjection(log.metadata), log.reset_count
            records = _drop_earlier_runs(records)
        elif log.reset_count != self._reset_count:
            raise StoreError(
                f"store='{log.path}' has started over, or was replaced, during the stream; call "
                "stream_events again without after="
            )
        trials = iter(log.decode_records(records))
        for record in records:
            trial = None if record.number is None else next(trials)
            self._add_events(self._projection.apply_record(record, trial))
        if not has_writer:
            self._add_events(self._projection.flush_results())
        if self._after and self._awaited_id:
            raise create_unknown_event_error(self._after)
        if has_writer:
            self._add_events(self._create_report_events())
        self.is_complete = not has_writer

    def _create_report_events(self) -> Iterable[Event]:
        records = self._log.list_progress()
        for record, trial in zip(records, self._log.decode_records(records), strict=True):
            is_new = record.trial_row != self._reported_rows.get(record.number)
            if is_new and (trial.reports or trial.metrics):
                yield Reported(trial, run_id=self._log.metadata.run_id, timestamp=record.timestamp)
        self._reported_rows = {record.number: record.trial_row for record in records}

    def _add_events(self, events: Iterable[Event]) -> None:
        for event in events:
            sequence = 0 if isinstance(event, Started) else self._next_sequence
            self._next_sequence, self._latest_id = sequence + 1, event.id or self._latest_id
            if self._awaited_id is None:
                event_id = event.id or create_transient_id(self._latest_id, sequence)
                event = replace(event, sequence=sequence, id=event_id)
                self.events.append(copy_event(event, self._log.metadata.space))
            elif event.id == self._awaited_id:
                self._awaited_id = None


def _drop_earlier_runs(records: list[Record]) -> list[Record]:
    """Return the records since the run last started over."""
    indices = [index for index, record in enumerate(records) if record.kind == RecordKind.RESET]
    return records[max(indices, default=0) :]
