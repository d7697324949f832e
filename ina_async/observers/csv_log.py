"""An observer that writes a CSV file with a row per trial."""

import csv
import itertools
import os
import shutil
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from ..core.events import Evaluated, Event, Improved, Started
from ..core.export import Table
from ..core.ranking import Ranking
from ..core.trial import Trial
from ..errors import LogError, ObserverWarning
from ..storage.file_lease import FileLease, LeaseHeldError
from ..text import escape_control_characters
from .csv_file import CsvFile, get_pending_path

#: The largest `csv.field_size_limit` that every platform accepts.
MAX_FIELD_SIZE = 2**31 - 1
#: A file whose header lacks one of these columns was not written by `CsvLog`.
REQUIRED_COLUMNS = {"horizon", "status", "run"}
#: A resume that drops a rule may drop this column, which is derived from the rules.
DERIVED_COLUMNS = {"feasible"}
_FIELD_SIZE_LOCK = threading.Lock()


class CsvLog:
    """An observer that appends a CSV row whenever a trial finishes.

    Args:
        path: The output file, in UTF-8. Its directory is created if necessary. A resume rewrites
            it from the store. If it contains other data, or a successful trial of another run,
            `LogError` is raised and the file is left unchanged.
        improvements_only: Write only the trials that improve on the best trial.
    """

    def __init__(
        self, path: str | os.PathLike[str] = "trials.csv", *, improvements_only: bool = False
    ) -> None:
        self.path = Path(path)
        self.improvements_only = improvements_only
        self._exit_stack = ExitStack()

    def __repr__(self) -> str:
        return f"CsvLog({str(self.path)!r})"

    def __enter__(self) -> Self:
        # Resolved once, because an objective on a thread may change the working directory.
        self._resolved_path = self.path.expanduser().resolve()
        with self._translate_errors():
            self._resolved_path.parent.mkdir(parents=True, exist_ok=True)
            self._exit_stack.enter_context(FileLease(self._resolved_path).acquire_lease())
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._translate_errors():
            self._exit_stack.close()

    def __call__(self, event: Event) -> None:
        with self._translate_errors():
            match event:
                case Started():
                    self._open_file(event)
                case Improved(trial) if self.improvements_only:
                    self._append_row(trial)
                case Evaluated(trial) if trial.status.is_finished and not self.improvements_only:
                    self._append_row(trial)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except LeaseHeldError:
            raise LogError(
                f"another run is writing the CSV log {self.path}, or this run has two observers "
                "for it; use another path"
            ) from None
        except (OSError, csv.Error) as error:
            raise LogError(f"cannot write the CSV log {self.path}: {error}") from error

    def _open_file(self, started: Started) -> None:
        """Write the header and `started.trials`. This also repairs a row truncated by a kill."""
        for path in (self._resolved_path, get_pending_path(self._resolved_path)):
            if path.is_file() and not _can_overwrite(path, started.run_id):
                raise LogError(
                    f"path={str(self.path)!r}: {path.name} contains another run or other data; "
                    "move it, log to another path, or resume that run from its store"
                )
        self._table = Table.from_goal(started.space, started.goal, run=started.run_id)
        trials = _iter_improvements(started) if self.improvements_only else started.trials
        rows = [self._format_row(trial) for trial in trials]
        self._back_up_unstored_data(started, rows)
        self._file = CsvFile(self._resolved_path, self._table.format_header(), rows)
        self._exit_stack.callback(self._file.close)

    def _back_up_unstored_data(self, started: Started, new_rows: list[list[Any]]) -> None:
        """Copy the file if it has what a rewrite would erase: the user's columns, or later trials.

        The store lacks trials of the file if it is a backup or a copy.
        """
        if not (path := self._resolved_path).is_file():
            return
        header = self._table.format_header()
        known_columns = {*header, *DERIVED_COLUMNS}
        new_keys = {_get_row_key(dict(zip(header, row, strict=False))) for row in new_rows}
        stored_keys = new_keys
        if self.improvements_only:
            stored_keys = set(map(_get_row_key, map(Table(()).build_row, started.trials)))
        with _open_reader(path) as reader:
            has_unstored_data = any(
                any(row[column] for column in row.keys() - known_columns)
                if _get_row_key(row) in new_keys
                else row["status"] == "ok" and _get_row_key(row) not in stored_keys
                for row in reader
                if row["run"] == started.run_id
            )
        if has_unstored_data:
            paths = (path.with_stem(f"{path.stem}.backup{n}") for n in itertools.count(1))
            backup_path = shutil.copy(path, next(p for p in paths if not p.exists()))
            warnings.warn(
                f"the CSV log {self.path} has rows or columns that the store lacks, so it was "
                f"copied to {backup_path} before being rewritten",
                ObserverWarning,
                stacklevel=1,
            )

    def _append_row(self, trial: Trial) -> None:
        cells = self._format_row(trial)  # First, because it may add columns to the header.
        self._file.append_row(self._table.format_header(), cells)

    def _format_row(self, trial: Trial) -> list[Any]:
        row = self._table.build_row(trial)
        # The error may quote a program's output. Parameters and metrics stay exact.
        row["error"] = row["error"] and escape_control_characters(row["error"])
        return self._table.format_row(row)


def _can_overwrite(path: Path, run_id: str) -> bool:
    """Return whether the file is empty, or a log with no successful trial of another run."""
    with _open_reader(path) as reader:
        if reader.fieldnames and not REQUIRED_COLUMNS.issubset(reader.fieldnames):
            return False
        # A kill may have truncated the last row, in or before its "run" field.
        return all(row["status"] != "ok" or run_id.startswith(row["run"] or "") for row in reader)


def _get_row_key(row: dict[str, Any]) -> tuple[str, str]:
    """Identify an attempt. Two copies of a store use the same numbers for different trials."""
    return str(row.get("number")), str(row.get("started_at") or "")


@contextmanager
def _open_reader(path: Path) -> Iterator["csv.DictReader[str]"]:
    with (
        _disable_field_size_limit(),
        path.open(encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        yield csv.DictReader(file)


@contextmanager
def _disable_field_size_limit() -> Iterator[None]:
    """Allow long metrics to be read back. The limit is process-wide, so it is restored on exit."""
    with _FIELD_SIZE_LOCK:
        previous_limit = csv.field_size_limit(MAX_FIELD_SIZE)
        try:
            yield
        finally:
            csv.field_size_limit(previous_limit)


def _iter_improvements(started: Started) -> Iterator[Trial]:
    return filter(Ranking(started.goal).add, started.trials)
