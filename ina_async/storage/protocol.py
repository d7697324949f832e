"""The interface between the run log and the system that persists it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Protocol

#: The values of `serialization.TRIAL_COLUMNS`.
TrialRow = tuple[str | float | None, ...]


class RecordKind(StrEnum):
    """What a record means. A reader skips the kinds that it does not know."""

    #: The run starts, or starts over. The replay ignores all earlier records.
    RESET = "reset"
    #: Sets the metadata entry `key` to `value`.
    METADATA = "metadata"
    #: An `Engine` starts to run trials under its lease. `value` has its limits.
    START = "start"
    #: That `Engine` has ended, and releases its lease. `value` says why.
    FINISH = "finish"
    #: A trial is sent to a worker, or returned by `Search.ask`. If its point was enqueued, `value`
    #: is the revision of that command.
    PROPOSE = "propose"
    #: A trial has finished, with a score or without.
    RESULT = "result"
    #: A trial was interrupted. A resume runs it again.
    CANCEL = "cancel"
    #: A trial waits to run again. If it had a result, that is withdrawn.
    REQUEUE = "requeue"
    #: A finished trial has gained a default, or its feasibility has changed.
    REVISE = "revise"
    #: A command: evaluate the stored params in `value` next.
    ENQUEUE = "enqueue"
    #: A command: end the trial whose number is `value`, with the status "aborted".
    ABORT = "abort"
    #: A command: start no new trials.
    STOP = "stop"
    #: The state of a running trial. It is not part of the log: see `Store.replace_progress`.
    PROGRESS = "progress"


class Record(NamedTuple):
    """An immutable log entry. A record about a trial contains that trial's complete state.

    Attributes:
        revision: The position in commit order, from 1 and without gaps.
        writer_id: The `Engine` call or `Search` that wrote the record.
        timestamp: When it was written, in seconds since the Unix epoch.
        kind: A `RecordKind`.
        key: The name of a metadata entry.
        value: JSON: the metadata entry's value, or what `RecordKind` describes.
        result_lag: For a trial that was proposed before a worker was idle, how many results were
            committed between the proposal and this record.
        number: The trial's number.
        trial_row: The trial's other fields.
    """

    revision: int
    writer_id: str
    timestamp: float
    kind: str
    key: str | None = None
    value: str | None = None
    result_lag: int = 0
    number: int | None = None
    trial_row: TrialRow = ()

    @property
    def id(self) -> str:
        """Unique even if a revision is reused, as after a backup of the store was restored."""
        return f"{self.revision}-{self.writer_id}-{self.timestamp!r}"


class Store(Protocol):
    """Persists the records of one run without interpreting them. Failures raise `StoreError`."""

    #: Names the store in messages. Trial directories and metric logs are located relative to it.
    path: Path

    def read_records(self, after_revision: int) -> list[Record]:
        """Return the records after `after_revision`, in commit order. Never modifies the store."""

    def append_records(self, records: Sequence[Record]) -> None:
        """Commit `records` atomically. The caller has a transaction open, or holds the lease."""

    def read_progress(self) -> list[Record]:
        """Return the latest progress record of each running trial. Never modifies the store."""

    def replace_progress(self, writer_id: str, records: Sequence[Record]) -> None:
        """Replace the progress records of `writer_id`, and any others of the same trials.

        They are kept outside the log, so that a long trial does not grow the store, and they need
        not survive a power failure. The `revision` of each is that of its trial's latest record in
        the log, so the trial's next record invalidates it. The caller holds the lease.
        """

    def open_transaction(self) -> AbstractContextManager[None]:
        """Make other writers wait while the caller reads and appends. Rejected during a lease."""

    def acquire_lease(self) -> AbstractContextManager[None]:
        """Reject all other writers until the context exits or this process dies."""

    def is_leased(self) -> bool:
        """Return whether a live process holds the lease."""

    def get_instance_id(self) -> str:
        """Return an id that survives a rename of the store, and differs for a copy of it."""
