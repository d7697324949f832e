"""The state that a `Run` and its `Dispatcher` share: the trials so far, and control requests."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import anyio
from anyio.lowlevel import current_token

from ..concurrency import Notifier, call_soon
from ..core.result import Reason, Result, StopCause
from ..core.trial import Trial
from ..storage.metadata import generate_id
from .bus import EventBus
from .event_log import EventLog
from .settings import Settings
from .start_gate import StartGate
from .thread_slot import ThreadSlot


class RunState:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.run_id = generate_id()
        self.stop_reason: Reason | None = None
        self.stop_cause: StopCause | None = None
        #: The first error that aborted the run.
        self.error: BaseException | None = None
        self.error_description: str | None = None
        #: No new trial may start.
        self.is_stopping = False
        #: The running trials are being cancelled too.
        self.is_interrupted = False
        #: Notified when a trial ends, an observer processes an event, or a request arrives.
        self.changed = Notifier()
        #: Notified when a running or waiting attempt may have to end.
        self.requested = Notifier()
        #: Notified when a trial starts to run, or reports.
        self.progressed = Notifier()
        self.proposal_slot = ThreadSlot("proposals", self.changed)
        self.gate = StartGate(settings.limiter, self.changed)
        #: The requested number of concurrent trials, and the most that the backend accepts.
        self.worker_count = 0
        self.max_worker_count = math.inf
        #: The unfinished trials that are to be aborted.
        self.abort_numbers: set[int] = set()
        #: Set when the backend is open, or when the run ends without opening it.
        self.started = anyio.Event()
        self.done = anyio.Event()
        self.event_log = EventLog(settings.problem.space)
        has_store = settings.store is not None
        self.bus = EventBus(
            self.event_log, settings.observer_timeout, has_store, self.changed, self.abort_run
        )
        self._trials: dict[int, Trial] = {}
        self._loop_token = current_token()
        self._interrupt_scope = anyio.CancelScope()

    def update_trials(self, trials: Iterable[Trial]) -> None:
        self._trials |= {trial.number: trial for trial in trials}

    def update_progress(self, running_trial: Trial) -> None:
        self._trials[running_trial.number] = running_trial
        self.progressed.notify_all()

    def get_trial(self, number: int) -> Trial:
        return self._trials[number]

    @property
    def trial_count(self) -> int:
        return len(self._trials)

    def create_snapshot(self) -> Result:
        space, trials = self.settings.problem.space, list(self._trials.values())
        return Result.from_goal(
            self.settings.problem.goal,
            # A running trial's params become those of its result, so the caller gets a copy.
            trials=[t if t.status.is_finished else space.copy_trial(t) for t in trials],
            reason=self.stop_reason if self.done.is_set() else None,
            space=space,
            run_id=self.run_id,
            observer_failures=list(self.bus.failures),
            stop_cause=self.stop_cause,
            error=self.error_description,
        )

    def notify_change(self) -> None:
        """Wake the dispatcher. Thread-safe."""
        call_soon(self._loop_token, self.requested.notify_all)
        call_soon(self._loop_token, self.changed.notify_all)

    def request_stop(self, reason: Reason, cause: StopCause | None = None) -> None:
        """Start no new trials. The first reason counts. Thread-safe."""
        if self.stop_reason is None:
            self.stop_reason, self.stop_cause = reason, cause
        self.is_stopping = True
        self.notify_change()

    def request_cancel(self) -> None:
        """Start no new trials, and cancel the running ones. Thread-safe."""
        self.request_stop(Reason.STOPPED, StopCause.CANCELLED)
        call_soon(self._loop_token, self.interrupt_trials)

    def interrupt_trials(self) -> None:
        self.is_interrupted = True
        self._interrupt_scope.cancel()

    def abort_run(self, error: BaseException) -> None:
        self.error = self.error or error
        self.request_stop(Reason.STOPPED, StopCause.ERROR)
        self.interrupt_trials()

    @contextmanager
    def open_interrupt_scope(self) -> Iterator[None]:
        """Open a cancel scope that `interrupt_trials` cancels, even if it was called earlier."""
        with anyio.CancelScope() as self._interrupt_scope:
            if self.is_interrupted:
                self._interrupt_scope.cancel()
            yield
