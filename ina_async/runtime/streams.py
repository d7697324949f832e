"""Event streams that continue after an event's id, from a store or from a live run.

These are iterator classes. Unlike async generators, they need no `aclose`, and they stay usable
after a cancellation.
"""

import os
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.lowlevel import checkpoint

from ..core.events import Event, copy_event
from ..errors import ConfigError
from ..storage.event_projection import create_unknown_event_error, parse_event_id
from ..storage.event_reader import EventReader
from ..storage.run_log import open_log
from .event_log import EventLog
from .settings import parse_store_path

POLL_INTERVAL_SECONDS = 0.2


def stream_events(store: str | os.PathLike[str], after: str | None = None) -> AsyncIterator[Event]:
    """Iterate over the events of the run in `store`, which any process may be writing.

    The iteration ends when it has caught up and no `Engine` is running.

    Args:
        store: The path of the store.
        after: The `id` of the last event that the caller has. By default, the stream starts with
            the first event of the run's first call.

    Raises:
        ConfigError: If `after` is not an event of this run, or the run has started over since.
        StoreError: If there is no run at `store`, or it starts over during the iteration.
    """
    if (path := parse_store_path(store)) is None:
        raise ConfigError("store=None: expected the path of a file")
    return _StoredEvents(EventReader(open_log(path), after))


class _StoredEvents(AsyncIterator[Event]):
    def __init__(self, reader: EventReader) -> None:
        self._reader = reader
        self._next_poll_time = 0.0

    async def __anext__(self) -> Event:
        reader = self._reader
        await checkpoint()
        # In this order, since an abandoned read may add the last events and complete at any time.
        while not (reader.is_complete or reader.events):
            await anyio.sleep_until(self._next_poll_time)
            await anyio.to_thread.run_sync(reader.read_events, abandon_on_cancel=True)
            self._next_poll_time = anyio.current_time() + POLL_INTERVAL_SECONDS
        if not reader.events:
            raise StopAsyncIteration
        return reader.events.popleft()


def iter_run_events(
    event_log: EventLog, store: Path | None, run_id: str, after: str | None
) -> AsyncIterator[Event]:
    """Implement `Run.events`."""
    if (durable_id := parse_event_id(after, run_id)) is None:
        return event_log.iter_events()
    if (sequence := event_log.find_sequence(durable_id)) is not None:
        return event_log.iter_events(sequence)
    if store is None:
        raise create_unknown_event_error(durable_id)
    return _ResumedEvents(event_log, store, durable_id)


class _ResumedEvents(AsyncIterator[Event]):
    """The stored events of earlier calls, followed by those of the live call."""

    def __init__(self, event_log: EventLog, store: Path, after: str) -> None:
        self._event_log = event_log
        self._store = store
        self._after = after
        self._earlier_events: deque[Event] = deque()
        self._live_events: AsyncIterator[Event] | None = None

    async def __anext__(self) -> Event:
        self._live_events = self._live_events or await self._read_earlier_events()
        if not self._earlier_events:
            return await anext(self._live_events)
        await checkpoint()
        return copy_event(self._earlier_events.popleft(), self._event_log.space)

    async def _read_earlier_events(self) -> AsyncIterator[Event]:
        """Return the iterator that continues after those events."""
        reader, started = EventReader(open_log(self._store), self._after), self._event_log.started
        await anyio.to_thread.run_sync(reader.read_events, abandon_on_cancel=True)
        events = list(reader.events)
        index = next((index for index, event in enumerate(events) if event.id == started.id), None)
        if index is None:  # The caller has read the live call's event from the store.
            return self._event_log.iter_events(await self._event_log.wait_for_sequence(self._after))
        # Without `trials`, since the stream delivers each result only once.
        self._earlier_events = deque([*events[:index], replace(started, trials=())])
        return self._event_log.iter_events(started.sequence)
