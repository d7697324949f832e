"""The events of one `Engine` call in memory, with a separate cursor for each reader."""

import time
from bisect import bisect_right
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from operator import attrgetter

from anyio.lowlevel import checkpoint

from ..concurrency import Notifier
from ..core.events import Evaluated, Event, Reported, Retried, Started, copy_event
from ..core.space import Space
from ..storage.event_projection import create_transient_id

get_sequence = attrgetter("sequence")


class EventLog:
    """Readers need no task or queue, so they never slow the run.

    Only the latest `Reported` of each running trial is kept. So the log's size does not depend on
    how long trials run, and a slow reader skips reports instead of falling behind.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        #: All events except `Reported`.
        self._events: list[Event] = []
        #: By trial number, in the order of `sequence`.
        self._reports: dict[int, Event] = {}
        self._sequences_by_id: dict[str, int] = {}
        self._next_sequence = 0
        self._changed = Notifier()
        self._is_closed = False

    def __len__(self) -> int:
        """Return the number of events that no reader skips."""
        return len(self._events)

    @property
    def started(self) -> Started:
        event = self._events[0]
        assert isinstance(event, Started)
        return event

    def publish_events(self, events: Iterable[Event]) -> None:
        """Number and append `events`. One without a record gets its id here."""
        for event in events:
            if event.id:
                event = replace(event, sequence=self._next_sequence)
                self._sequences_by_id[event.id] = event.sequence
            else:
                event = self._identify_transient_event(event)
            self._next_sequence += 1
            if isinstance(event, Reported | Retried | Evaluated):
                self._reports.pop(event.trial.number, None)
            if isinstance(event, Reported):
                self._reports[event.trial.number] = event
            else:
                self._events.append(event)
            self._changed.notify_all()

    def close(self) -> None:
        self._is_closed = True
        self._changed.notify_all()

    def iter_events(self, after_sequence: int = -1) -> AsyncIterator[Event]:
        return _EventIterator(self, after_sequence)

    def find_sequence(self, event_id: str) -> int | None:
        return self._sequences_by_id.get(event_id)

    async def wait_for_sequence(self, event_id: str) -> int:
        """Return the `sequence` of an event that is committed, but may not be published yet."""
        while event_id not in self._sequences_by_id and not self._is_closed:
            await self._changed.wait()
        return self._sequences_by_id.get(event_id, self._next_sequence)

    async def wait_for_event(self, after_sequence: int) -> Event | None:
        """Return a copy of the next event once there is one, or None if the log closes."""
        await checkpoint()
        while not (event := self._find_next_event(after_sequence)) and not self._is_closed:
            await self._changed.wait()
        return event and copy_event(event, self.space)

    def _find_next_event(self, after_sequence: int) -> Event | None:
        index = bisect_right(self._events, after_sequence, key=get_sequence)
        reports = (event for event in self._reports.values() if event.sequence > after_sequence)
        candidates = [*self._events[index : index + 1], next(reports, None)]
        return min(filter(None, candidates), key=get_sequence, default=None)

    def _identify_transient_event(self, event: Event) -> Event:
        durable_id, now = next(reversed(self._sequences_by_id)), time.time()
        return replace(
            event,
            sequence=self._next_sequence,
            id=create_transient_id(durable_id, self._next_sequence),
            run_id=self.started.run_id,
            timestamp=now,
        )


class _EventIterator(AsyncIterator[Event]):
    """Unlike an async generator, this needs no `aclose`, and stays usable after a cancellation."""

    def __init__(self, event_log: EventLog, after_sequence: int) -> None:
        self._event_log = event_log
        self._sequence = after_sequence

    async def __anext__(self) -> Event:
        event = await self._event_log.wait_for_event(self._sequence)
        if event is None:
            raise StopAsyncIteration
        self._sequence = event.sequence
        return event
