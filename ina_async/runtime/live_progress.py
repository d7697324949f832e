"""Publishes what running trials report and log: as events, in snapshots and in the store."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import anyio

from ..artifacts import metric_log
from ..concurrency import Notifier, SingleThreadExecutor, open_task_group
from ..core.events import Reported
from ..core.trial import Trial
from ..errors import StoreError
from .attempts import Attempt
from .recorder import RunRecorder
from .state import RunState
from .thread_slot import ThreadSlot

#: Each running trial is polled at this interval, which coalesces its reports.
POLL_INTERVAL_SECONDS = 0.2
SAVE_INTERVAL_SECONDS = 0.7


class ProgressPublisher:
    """Polls `attempts`, a live view of the running ones. While there is none, it does not wake."""

    def __init__(
        self, state: RunState, recorder: RunRecorder, attempts: Mapping[int, Attempt]
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._attempts = attempts
        #: The latest progress that was published, by attempt and start time.
        self._published: dict[tuple[Attempt, float | None], metric_log.Progress] = {}

    async def run(self) -> None:
        """Publish progress until cancelled."""
        async with open_task_group() as task_group:
            task_group.start_soon(self._poll_attempts)
            if self._state.settings.store:
                task_group.start_soon(self._save_progress)

    def _list_running_attempts(self) -> list[Attempt]:
        return [attempt for attempt in self._attempts.values() if attempt.started_at]

    def _list_running_trials(self) -> list[Trial]:
        return [self._state.get_trial(attempt.number) for attempt in self._list_running_attempts()]

    async def _wait_for_running_attempt(self) -> None:
        # Not a loop, which would wake for each of many very short trials.
        if not self._list_running_attempts():
            await self._state.progressed.wait()

    async def _poll_attempts(self) -> None:
        with SingleThreadExecutor("progress-reader") as executor:
            while True:
                await self._wait_for_running_attempt()
                await anyio.sleep(POLL_INTERVAL_SECONDS)
                attempts = self._list_running_attempts()
                keys = [(attempt, attempt.started_at) for attempt in attempts]
                paths = [attempt.task.metric_log_path for attempt in attempts]
                if all(map(metric_log.is_in_memory, paths)):
                    readings = _read_logs(paths)
                else:
                    readings = await executor.run(_read_logs, paths)
                previous, self._published = self._published, dict(zip(keys, readings, strict=True))
                for key, progress in self._published.items():
                    if progress != previous.get(key) and (progress.metrics or progress.reports):
                        self._publish_progress(*key, progress)

    def _publish_progress(
        self, attempt: Attempt, started_at: float | None, progress: metric_log.Progress
    ) -> None:
        if self._attempts.get(attempt.number) is attempt and attempt.started_at == started_at:
            trial = attempt.proposal.trial
            reports = progress.reports or trial.reports
            trial = replace(trial, started_at=started_at, metrics=progress.metrics, reports=reports)
            self._state.update_progress(trial)
            self._state.event_log.publish_events([Reported(trial)])

    async def _save_progress(self) -> None:
        saved_trials: list[Trial] = []
        slot = ThreadSlot("progress", Notifier())
        # Not on the coordinator's thread, where a slow proposal would delay it.
        with SingleThreadExecutor("progress-writer") as executor:
            while True:
                await self._wait_for_running_attempt()
                await anyio.sleep(SAVE_INTERVAL_SECONDS)
                if self._list_running_trials() == saved_trials:
                    continue
                async with slot.hold():
                    trials = self._list_running_trials()
                    with suppress(StoreError):  # The next result reports a lasting fault.
                        if await executor.run(self._recorder.record_progress, trials):
                            saved_trials = trials


def _read_logs(paths: list[str | None]) -> list[metric_log.Progress]:
    return list(map(metric_log.read_live_progress, paths))
