"""Converts trials to table rows, for data frames and CSV files."""

import csv
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, TextIO

from .goal import Goal
from .space import Space
from .trial import NESTED_FIELDS, OPTIONAL_DEFAULTS, RECORDED_FIELDS, Trial

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
#: The `Trial` fields whose columns precede the parameter columns.
LEADING_FIELDS = ["number", "horizon", "status", "score"]
#: The `Trial` fields whose columns follow the parameter columns, in declaration order.
TRAILING_FIELDS = [
    name
    for name in RECORDED_FIELDS
    if name not in {*LEADING_FIELDS, *NESTED_FIELDS, *OPTIONAL_DEFAULTS}
]
#: The `Trial` fields that get a column once a trial uses them. A column "seed" would displace the
#: parameter or metric of that name, which is common.
OPTIONAL_FIELDS = OPTIONAL_DEFAULTS.keys() - NESTED_FIELDS - {"seed"}


class Table:
    """Maps the fields, parameters and metrics of trials to uniquely named columns.

    Args:
        parameters: The names of the space's parameters.
        **constants: Additional columns that have the same value in every row.

    A parameter or metric whose name collides with a column gets the prefix `param_` or `metric_`.
    """

    def __init__(self, parameters: Iterable[str], **constants: Any) -> None:
        self._constants = constants
        self.columns = [*LEADING_FIELDS, *TRAILING_FIELDS, *constants]
        self._parameter_columns = {name: self._add_column(name, "param_") for name in parameters}
        self.columns = [
            *LEADING_FIELDS,
            *self._parameter_columns.values(),
            *TRAILING_FIELDS,
            *constants,
        ]
        self._has_outcome_constraints = False
        #: The columns that are appended on first use, by name and prefix.
        self._dynamic_columns: dict[tuple[str, str], str] = {}

    @classmethod
    def from_goal(cls, space: Space, goal: Goal, **constants: Any) -> "Table":
        """Create a table that already has the objective and `feasible` columns for `goal`."""
        table = cls(space, **constants)
        table._has_outcome_constraints = bool(goal.require)
        for name in _exclude_primary_score(goal.objectives):
            table._ensure_column(name, "metric_")
        if goal.require:
            table._ensure_column("feasible", "trial_")
        return table

    def _add_column(self, name: str, prefix: str) -> str:
        while name in self.columns:
            name = prefix + name
        self.columns.append(name)
        return name

    def _ensure_column(self, name: str, prefix: str) -> str:
        if (name, prefix) not in self._dynamic_columns:
            self._dynamic_columns[name, prefix] = self._add_column(name, prefix)
        return self._dynamic_columns[name, prefix]

    def _ensure_parameter_column(self, name: str) -> str:
        # A stored trial may have a parameter of a branch that was removed from the space.
        return self._parameter_columns.get(name) or self._ensure_column(name, "param_")

    def build_row(self, trial: Trial) -> dict[str, Any]:
        """Return `trial`'s cells by column. A new metric or optional field appends a column."""
        record = trial.to_record() | {
            "horizon": trial.horizon.value,
            "status": trial.status.value,
            "started_at": trial.started_at and datetime.fromtimestamp(trial.started_at, UTC),
            "error": trial.cause,
        }
        if self._has_outcome_constraints and trial.score is not None:
            record["feasible"] = trial.feasible
        optional_fields = sorted(OPTIONAL_FIELDS & record.keys())
        scores = {name: trial.scores[name] for name in _exclude_primary_score(trial.scores)}
        spent = {f"spent.{name}": value for name, value in trial.spent.items()}
        stored_params, metrics = trial.plain_params, scores | trial.metrics | spent
        return {
            **{name: record[name] for name in (*LEADING_FIELDS, *TRAILING_FIELDS)},
            **{self._ensure_parameter_column(name): value for name, value in stored_params.items()},
            **self._constants,
            **{self._ensure_column(name, "trial_"): record[name] for name in optional_fields},
            **{self._ensure_column(name, "metric_"): value for name, value in metrics.items()},
        }

    def write_csv(self, file: TextIO, trials: Iterable[Trial]) -> None:
        """Write the header and one row per trial."""
        rows = [self.build_row(trial) for trial in trials]
        csv.writer(file).writerows([self.format_header(), *map(self.format_row, rows)])

    def format_header(self) -> list[Any]:
        """Return the column names as CSV cells."""
        return [escape_formula(name) for name in self.columns]

    def format_row(self, row: dict[str, Any]) -> list[Any]:
        """Return `row` as CSV cells in column order."""
        # An empty cell means an inactive parameter, so the value None is written as "None".
        none_cells = {
            name: "None" for name in self._parameter_columns.values() if row.get(name, 0) is None
        }
        return [escape_formula(none_cells.get(name) or row.get(name)) for name in self.columns]


def _exclude_primary_score(objective_names: Iterable[str]) -> list[str]:
    """Drop a first objective named "score", which the column "score" already contains."""
    return [name for index, name in enumerate(objective_names) if index or name != "score"]


def escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would execute as a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" \n").startswith(FORMULA_PREFIXES)
    return f"'{value}" if is_formula else value
