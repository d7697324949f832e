"""Derives the events of a run from its records.

A live run and a reader of its store both use `EventProjection`, so they get the same events, with
the same ids and in the same order, and no event is published before its record is committed.
"""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from ..core.credentials import format_value
from ..core.events import (
    Evaluated,
    Event,
    Finished,
    Proposed,
    Retried,
    Started,
)
from ..core.goal import Goal
from ..core.ranking import Ranking
from ..core.result import Reason, StopCause
from ..core.space import Space
from ..core.trial import Trial
from ..errors import ConfigError
from ..search.searcher import create_result_events
from .metadata import RunMetadata
from .protocol import Record, RecordKind

#: The id of an event without a record is that of the latest event with one, plus a suffix.
EVENT_ID_PATTERN = re.compile(r"(?P<durable_id>(?P<run_id>\w+)-\d+-[0-9a-f]{8}-[a-z]+)(\.\d+)?")

EventT = TypeVar("EventT", bound=Event)


def identify_event(event: EventT, run_id: str, record: Record) -> EventT:
    """Return `event` with the id and the timestamp that it has as a consequence of `record`."""
    event_id = f"{run_id}-{record.revision}-{zlib.crc32(record.id.encode()):08x}-{event.kind}"
    return replace(event, id=event_id, run_id=run_id, timestamp=record.timestamp)


def create_transient_id(durable_id: str, sequence: int) -> str:
    """Return the id of an event without a record, which follows the event `durable_id`."""
    return f"{durable_id}.{sequence}"


def parse_event_id(after: object, run_id: str | None = None) -> str | None:
    """Return the id of the event with a record that `after` stands for; None for the beginning."""
    if after is None or after == "":
        return None
    if not (match := isinstance(after, str) and EVENT_ID_PATTERN.fullmatch(after)):
        raise ConfigError(f"after={format_value(after)[:100]}: expected an event's id, or None")
    if run_id and match["run_id"] != run_id:
        raise ConfigError(
            f"after={after!r} is an event of another run, {match['run_id']}; to read run {run_id} "
            "from its beginning, pass after=None"
        )
    return match["durable_id"]


def create_unknown_event_error(after: str) -> ConfigError:
    return ConfigError(
        f"after={after!r} is not an event of this run: its store has started over, or was restored "
        "from a backup; pass after=None to read from the beginning"
    )


class EventProjection:
    """Continues after the records that resulted in `metadata` and `trials`."""

    def __init__(self, metadata: RunMetadata, trials: Iterable[Trial] = ()) -> None:
        self._run_id, self._space, self._goal = metadata.run_id, metadata.space, metadata.goal
        #: The results whose events were derived, by trial number.
        self._results = {trial.number: trial for trial in trials if trial.status.is_finished}
        self._ranking: Ranking | None = None
        self._has_started = False
        #: The writer of the `Engine` call that is in progress or was killed.
        self._engine_id: str | None = None
        self._proposed_numbers: set[int] = set()
        #: With `reproducible=True`, results wait here until those of all earlier trials are known.
        self._buffered_results: dict[int, tuple[Record, Trial]] = {}
        self._is_ordered = False
        self._next_number = 0

    def apply_record(self, record: Record, trial: Trial | None) -> Iterator[Event]:
        """Yield the events that `record`, which contains `trial`, causes. `sequence` is not set."""
        if self._engine_id not in (None, record.writer_id) or record.kind == RecordKind.FINISH:
            self._engine_id, self._is_ordered = None, False
            yield from self.flush_results()
        if trial is not None:
            if not self._has_started:  # A `Search` and the older formats have no start record.
                yield self._start_call(record, {})
            yield from self._apply_trial(record, trial)
            return
        match record.kind, record.key, record.value:
            case RecordKind.METADATA, "space", str(value):
                self._space = Space.from_dict(json.loads(value))
            case RecordKind.METADATA, "goal", str(value):
                self._goal, self._ranking = Goal.from_dict(**json.loads(value)), None
            case RecordKind.START, _, str(value):
                self._engine_id = record.writer_id
                yield self._start_call(record, json.loads(value))
            case RecordKind.FINISH, _, str(value):
                yield self._create_finished_event(record, json.loads(value))

    def flush_results(self) -> Iterator[Event]:
        """Yield the events of the buffered results, since their `Engine` call has ended."""
        for number in sorted(self._buffered_results):
            yield from self._release_result(*self._buffered_results.pop(number))

    def _start_call(self, record: Record, options: dict[str, Any]) -> Started:
        self._has_started, self._is_ordered = True, bool(options.get("reproducible"))
        self._ranking, self._proposed_numbers, self._next_number = None, set(), 0
        event = Started(
            self._run_id,
            self._space,
            self._goal.direction,
            trial_limit=options.get("trials"),
            time_limit=options.get("seconds"),
            require=self._goal.require,
            noisy=self._goal.noisy,
        )
        return identify_event(event, self._run_id, record)

    def _create_finished_event(self, record: Record, ending: dict[str, Any]) -> Finished:
        stop_cause = ending["stop_cause"] and StopCause(ending["stop_cause"])
        best = self._create_ranking().best
        event = Finished(Reason(ending["reason"]), best, ending["error"], stop_cause)
        return identify_event(event, self._run_id, record)

    def _apply_trial(self, record: Record, trial: Trial) -> Iterator[Event]:
        match record.kind:
            case RecordKind.PROPOSE if trial.number not in self._proposed_numbers:
                self._proposed_numbers.add(trial.number)
                yield identify_event(Proposed(trial), self._run_id, record)
            case RecordKind.RESULT if self._is_ordered:
                self._buffered_results[trial.number] = record, trial
                yield from self._release_ordered_results()
            case RecordKind.RESULT:
                yield from self._release_result(record, trial)
            case RecordKind.CANCEL:
                yield identify_event(Evaluated(trial), self._run_id, record)
            case RecordKind.REVISE:
                self._results[trial.number], self._ranking = trial, None
            # Before its start record, a resume also requeues the trials that were only interrupted.
            case RecordKind.REQUEUE if self._engine_id or trial.number in self._results:
                self._results.pop(trial.number, None)
                yield identify_event(Retried(trial), self._run_id, record)

    def _release_ordered_results(self) -> Iterator[Event]:
        while self._next_number in self._results or self._next_number in self._buffered_results:
            if result := self._buffered_results.pop(self._next_number, None):
                yield from self._release_result(*result)
            self._next_number += 1

    def _release_result(self, record: Record, trial: Trial) -> Iterator[Event]:
        self._ranking = self._ranking or self._create_ranking()
        self._results[trial.number] = trial
        self._proposed_numbers.discard(trial.number)
        for event in create_result_events(trial, self._ranking.add(trial)):
            yield identify_event(event, self._run_id, record)

    def _create_ranking(self) -> Ranking:
        return Ranking(self._goal, map(self._results.__getitem__, sorted(self._results)))
