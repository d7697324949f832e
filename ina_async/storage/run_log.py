"""The run log: appends records to a store, and replays records into the state of a run.

Writers and readers derive their state with the same code, `RunLog._apply_records`, so they agree.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from ..artifacts import metric_log
from ..artifacts.directories import DEFAULT_STORE_NAME, TrialDirectories
from ..core.result import Result, StopCause
from ..core.space import Params, Space
from ..core.trial import Status, Trial, add_totals
from ..errors import StoreError
from ..search.searcher import ReplayStep
from .metadata import RunMetadata, generate_id
from .protocol import Record, RecordKind, Store
from .serialization import decode_params, decode_trials, encode_trial
from .sqlite.store import SqliteStore


class RunStatus(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    KILLED = "killed"
    ASK_AND_TELL = "ask-and-tell"


class Entry(NamedTuple):
    """The content of a record that has yet to be appended. See `Record` for the fields."""

    kind: RecordKind
    trial: Trial | None = None
    result_lag: int = 0
    key: str | None = None
    value: str | None = None


class RunLog:
    """The state of a run as of the last `refresh_state`. With `store=None`, nothing is persisted.

    Attributes:
        trials: The latest state of each trial, by number, with stored params.
        trial_revisions: The revision of each trial's latest record, by number.
        steps: An ordered set of the proposals and results, in the order that the search saw them.
        generation: Incremented by every change other than appending to `steps`. A consumer that
            was built from an earlier generation has to be rebuilt.
        reset_count: Incremented when the run starts over, and when the store is replaced.
        enqueued_points: The stored params that are enqueued and not yet proposed, by the revision
            of their command. They remain if the run starts over.
        abort_numbers: The trials that a command has aborted.
        is_stop_requested: Whether a command has stopped an `Engine` call that has not finished.
    """

    def __init__(self, store: Store | None) -> None:
        self.store = store
        self.path = store.path if store else Path(DEFAULT_STORE_NAME).resolve()
        self.generation = 0
        self.reset_count = 0
        self._writer_id = generate_id()
        self._last_record: Record | None = None
        self.enqueued_points: dict[int, Params] = {}
        self._has_saved_progress = False
        self._clear_state()

    def _clear_state(self) -> None:
        self.trials: list[Trial] = []
        self.trial_revisions: dict[int, int] = {}
        self.steps: dict[ReplayStep, None] = {}
        self.abort_numbers: set[int] = set()
        self.is_stop_requested = False
        self._progress_records: dict[int, Record] = {}
        self.generation += 1
        self.reset_count += 1
        self._json_entries: dict[str, str] = {}
        self._metadata: RunMetadata | None = None

    @property
    def revision(self) -> int:
        return self._last_record.revision if self._last_record else 0

    @property
    def is_empty(self) -> bool:
        return self._metadata is None

    @property
    def metadata(self) -> RunMetadata:
        if self._metadata is None:
            raise StoreError(f"store='{self.path}' contains no run yet")
        return self._metadata

    def refresh_state(self) -> list[Record]:
        """Apply the records that other writers have appended, and return them."""
        if not self.store:
            return []
        records = self._read_new_records(self.store)
        self._apply_records(records)
        # Each trial has a step for its proposal, and a finished one has another for its result.
        if len(self.steps) < 2 * len(self.trials) and not self.metadata.is_ask_and_tell:
            self._progress_records = {
                record.number: record
                for record in self.store.read_progress()
                if record.number is not None
                and record.revision == self.trial_revisions.get(record.number)
            }
        return records

    def _read_new_records(self, store: Store) -> list[Record]:
        if self._last_record:
            # The last record is read again. If it differs, the store was replaced or rolled back.
            records = store.read_records(self.revision - 1)
            if records and records[0].id == self._last_record.id:
                return records[1:]
        self._last_record = None
        self.enqueued_points = {}
        self._clear_state()
        return store.read_records(0)

    def is_leased(self) -> bool:
        return bool(self.store and self.store.is_leased())

    def refresh_status(self) -> RunStatus:
        """Call `refresh_state`, and return the status of the run."""
        was_leased = self.is_leased()
        self.refresh_state()
        # The lease is checked twice, since an Engine may start or end during the read.
        if self.is_leased() or (was_leased and not self.metadata.reason):
            return RunStatus.RUNNING
        if self.metadata.is_ask_and_tell:
            return RunStatus.ASK_AND_TELL
        return RunStatus.FINISHED if self.metadata.reason else RunStatus.KILLED

    def get_result(self, space: Space | None = None) -> Result:
        """Return the run's result. With `space`, its trials are copies resolved by it."""
        metadata, trials = self.metadata, list(map(self.merge_logged_metrics, self.trials))
        if space or not metadata.space.is_flat_and_unlabelled:
            trials = list(map((space or metadata.space).copy_trial, trials))
        return Result.from_goal(
            metadata.goal,
            trials=trials,
            reason=metadata.reason,
            space=space or metadata.space,
            run_id=metadata.run_id,
            stop_cause=StopCause.REQUESTED if self.is_stop_requested else metadata.stop_cause,
            error=metadata.error,
        )

    def get_metric_log_path(self, number: int) -> str | None:
        if not self.store:
            return None
        return metric_log.get_log_path(self.path, self.metadata.epoch, number)

    def merge_logged_metrics(self, trial: Trial) -> Trial:
        """Return `trial` with its progress so far, if it is running or was killed."""
        if trial.status.is_finished or not self.store:
            return trial
        if record := self._progress_records.get(trial.number):
            running = self.decode_record(record)
            trial = replace(
                trial,
                started_at=running.started_at,
                metrics=running.metrics,
                reports=running.reports,
            )
        # The metric log is exact at a kill, but it may be on another machine.
        progress = metric_log.read_progress(self.get_metric_log_path(trial.number))
        if not (progress.metrics or progress.reports or progress.spent):
            return trial
        metrics = (
            {} if progress.spent and not progress.metrics else progress.metrics or trial.metrics
        )
        is_behind = record and max(progress.reports, default=-1) < max(trial.reports, default=-1)
        reports = trial.reports if is_behind else progress.reports or trial.reports
        spent = add_totals(trial.spent, progress.spent)
        return replace(trial, metrics=metrics, reports=reports, spent=spent)

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Exclude other writers, and refresh the state."""
        with self.store.open_transaction() if self.store else nullcontext():
            self.refresh_state()
            yield

    def create_metadata_entries(self, metadata: RunMetadata, is_reset: bool = False) -> list[Entry]:
        """Return the entries that change the stored metadata to `metadata`."""
        return [Entry(RecordKind.RESET)] * is_reset + [
            Entry(RecordKind.METADATA, key=key, value=value)
            for key, value in metadata.to_json_entries().items()
            if is_reset or value != self._json_entries.get(key)
        ]

    def append_entries(self, entries: Sequence[Entry]) -> list[Record]:
        """Commit `entries` atomically. The caller has a transaction open, or holds the lease."""
        records, trials, timestamp = [], {}, time.time()
        for revision, (kind, trial, lag, key, value) in enumerate(entries, self.revision + 1):
            row = encode_trial(trial) if trial and self.store else ()
            number = trial.number if trial else None
            records.append(
                Record(revision, self._writer_id, timestamp, kind, key, value, lag, number, row)
            )
            if trial:
                trials[trial.number] = trial
        if records and self.store:
            self.store.append_records(records)
        self._apply_records(records, trials)
        return records

    def save_progress(self, running_trials: Sequence[Trial]) -> bool:
        """Replace this writer's progress records. Return False if a trial was left out."""
        records = [
            Record(
                self.trial_revisions[trial.number],
                self._writer_id,
                time.time(),
                RecordKind.PROGRESS,
                number=trial.number,
                trial_row=encode_trial(trial),
            )
            for trial in running_trials
            if _is_same_attempt(trial, self.trials[trial.number])
        ]
        if self.store and (records or self._has_saved_progress):
            self.store.replace_progress(self._writer_id, records)
            self._has_saved_progress = bool(records)
        return len(records) == len(running_trials)

    def list_progress(self) -> list[Record]:
        """Return the progress records of the trials that are running or were killed."""
        return list(self._progress_records.values())

    def decode_record(self, record: Record) -> Trial:
        """Return the trial in `record`, which must have one."""
        return self.decode_records([record])[0]

    def decode_records(self, records: Iterable[Record]) -> list[Trial]:
        """Return the trial of each of `records` that has one, with stored params."""
        rows = [(r.number, r.trial_row) for r in records if r.number is not None]
        with self._translate_errors():
            trials = decode_trials(rows, self._get_directory, self.metadata.run_id) if rows else []
            return [self.metadata.space.mask_stored_params(trial) for trial in trials]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise StoreError(f"store='{self.path}' is damaged: {error!r}") from error

    def _apply_records(
        self, records: Sequence[Record], own_trials: Mapping[int, Trial] | None = None
    ) -> None:
        """`own_trials` are the trials in `records`, if the caller has them already."""
        # Reset until the end, so that the refresh after an exception starts from the first record.
        last_record, self._last_record = self._last_record, None
        with self._translate_errors():
            latest_records = self._replay_records(records)
        if own_trials is None:
            trials = self.decode_records(latest_records.values())
        else:
            trials = [self._to_stored_trial(own_trials[number]) for number in latest_records]
        for trial in trials:
            if trial.number > len(self.trials):
                raise StoreError(
                    f"store='{self.path}' is damaged: trial {len(self.trials)} is missing"
                )
            self.trials[trial.number : trial.number + 1] = [trial]
        self._last_record = records[-1] if records else last_record

    def _replay_records(self, records: Sequence[Record]) -> dict[int, Record]:
        """Update the metadata, the commands and `steps`. Return each trial's latest record."""
        latest_records: dict[int, Record] = {}
        changed_keys = set()
        for record in records:
            if record.kind == RecordKind.RESET:
                self._clear_state()
                latest_records.clear()
            elif record.key and record.value:
                self._json_entries[record.key] = record.value
                changed_keys.add(record.key)
            elif record.number is not None:
                latest_records[record.number] = record
                self._progress_records.pop(record.number, None)
                self._update_steps(record, record.number)
                self.trial_revisions[record.number] = record.revision
            self._update_commands(record)
        if changed_keys:
            self._metadata = RunMetadata.from_json_entries(self._json_entries)
            self._directories = TrialDirectories(self._metadata.directory_segments, self.path)
            self.generation += not changed_keys.isdisjoint({"space", "goal", "earlier_runs"})
        return latest_records

    def _update_commands(self, record: Record) -> None:
        match record.kind, record.value:
            case RecordKind.ENQUEUE, str(value):
                self.enqueued_points[record.revision] = decode_params(json.loads(value))
            case RecordKind.PROPOSE, str(value):
                self.enqueued_points.pop(int(value), None)
            case RecordKind.ABORT, str(value):
                self.abort_numbers.add(int(value))
            case RecordKind.STOP | RecordKind.START | RecordKind.FINISH, _:
                self.is_stop_requested = record.kind == RecordKind.STOP

    def _update_steps(self, record: Record, number: int) -> None:
        if number not in self.trial_revisions:
            later_results = [self.steps.popitem() for _ in range(record.result_lag)]
            self.steps[ReplayStep(number, False)] = None
            if later_results:
                self.steps.update(reversed(later_results))
                self.generation += 1
        if record.kind == RecordKind.RESULT:
            self.steps[ReplayStep(number, True)] = None
        elif record.kind in (RecordKind.REQUEUE, RecordKind.REVISE):
            self.generation += 1
            if record.kind == RecordKind.REQUEUE:
                self.steps.pop(ReplayStep(number, True), None)

    def _get_directory(self, number: int) -> str:
        return self._directories.get_path(number)

    def _to_stored_trial(self, trial: Trial) -> Trial:
        if trial.stored_params is None and trial.directory and trial.run_id:
            return trial
        directory = self._get_directory(trial.number)
        return replace(
            trial,
            params=trial.plain_params,
            stored_params=None,
            directory=directory,
            run_id=self.metadata.run_id,
        )


def _is_same_attempt(running_trial: Trial, stored_trial: Trial) -> bool:
    """Return False if the log is ahead of `running_trial` or behind it, by an attempt's end."""
    return (
        stored_trial.status is Status.PENDING
        and stored_trial.attempts == running_trial.attempts
        and stored_trial.spent == running_trial.spent
    )


def open_log(store: str | os.PathLike[str] | None, create: bool = False) -> RunLog:
    """Return the log of `store`, not yet read. With `create`, a missing store is created empty."""
    return RunLog(None if store is None else SqliteStore(Path(store).expanduser(), create))


def read_log(store: str | os.PathLike[str] | None, create: bool = False) -> RunLog:
    """Return the log of `store`, in its current state."""
    log = open_log(store, create)
    log.refresh_state()
    return log


def load(path: str | os.PathLike[str]) -> Result:
    """Return the result of the run stored at `path`, which may still be running.

    A store contains no objects, so the values of a labelled `Choice` are their labels.
    """
    return read_log(path).get_result()
