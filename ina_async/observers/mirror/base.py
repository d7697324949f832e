"""The class that plugins subclass."""

from abc import ABC, abstractmethod
from typing import Self

from ...core.events import Evaluated, Event, Finished, Reported, Started
from ...core.trial import Trial
from ...errors import require_duration
from .redaction import find_secrets
from .session import MirrorSession


class Mirror(ABC):
    """An observer that copies each finished trial to a destination exactly once.

    Subclasses implement `connect`, `holds` and `write`. These are called one at a time on a
    background thread, and may block. The base class backfills trials on a resume, retries after an
    outage, reports the trials that it could not write, and masks credentials in errors.

    Args:
        patience: After the run ends, the timeout in seconds since the last successful write.
            Until it expires, the mirror keeps writing, and delays the interpreter's exit.
    """

    #: The default `patience`. An HTTP client may sleep for 120 seconds between its own retries.
    DEFAULT_STALL_TIMEOUT = 150.0
    # Class attributes, so that a subclass need not call `super().__init__()`.
    _stall_timeout = DEFAULT_STALL_TIMEOUT
    _mirror_session: MirrorSession | None = None

    def __init__(self, *, patience: float = DEFAULT_STALL_TIMEOUT) -> None:
        self._stall_timeout = require_duration("patience", patience)

    @abstractmethod
    def connect(self, started: Started) -> None:
        """Find or create the run at the destination, and read which trials it contains.

        Called first, and again after each outage. An error that is not an outage aborts the run.
        """

    @abstractmethod
    def holds(self, trial: Trial) -> bool:
        """Return whether `connect` found `trial`. A rerun of a trial has a new `started_at`."""

    @abstractmethod
    def write(self, trial: Trial) -> None:
        """Add one finished trial to the destination."""

    def write_progress(self, trial: Trial) -> None:  # noqa: B027
        """Show the reports and metrics of a running trial. The default does nothing.

        Called only while no finished trial waits. An error that is not an outage is ignored.
        """

    def finish(self, finished: Finished) -> None:  # noqa: B027
        """Mark the run as finished, after the last `write`. The default does nothing."""

    def is_outage(self, error: BaseException) -> bool:
        """Return whether `error` is transient. Called for each error in an exception chain."""
        return isinstance(error, ConnectionError | TimeoutError)

    def list_secrets(self) -> list[str]:
        """Return the texts to mask in errors. The default finds those in URL attributes."""
        urls = [value for value in vars(self).values() if isinstance(value, str)]
        return [secret for url in urls for secret in find_secrets(url)]

    def flush(self) -> list[Trial]:
        """After a run, wait until writing ends or times out. Return the unwritten trials."""
        return self._mirror_session.flush() if self._mirror_session else []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._mirror_session:
            self._mirror_session.close()

    def __call__(self, event: Event) -> None:
        match event:
            case Started():
                session = MirrorSession(self, event, self._stall_timeout)
                vars(self)["_mirror_session"] = session  # The subclass may be a frozen dataclass.
                session.start()
            case Reported(trial) if self._mirror_session:
                self._mirror_session.update_progress(trial)
            case Evaluated(trial) if self._mirror_session and trial.status.is_finished:
                self._mirror_session.enqueue_trial(trial)
            case Finished() if self._mirror_session:
                self._mirror_session.drain_queue(event)
