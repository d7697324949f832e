"""Converts a table to features and a target."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from .number_parsing import DECIMAL_MARKS, DecimalMark, is_numeric, parse_numeric_columns
from .table_reader import MISSING_LABEL_PATTERN, DataError, normalize_column_name, read_table
from .target import Task, convert_target, get_classes

AMES = Path(__file__).with_name("ames.csv.gz")
IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?i:|p?id|order|index|row(names?|num(ber)?)?|unnamed.*|.*[\W_]id|n[or]\.?|#|ref|serial)"
    r"|.*[a-z]I[dD]"
)
#: A column with such a name is not a row counter, even if its values are 1, 2, 3 and so on.
TIME_NAME_PATTERN = re.compile(r"(?i)(?<![a-z])(age|year|quarter|month|week|day|hour|time|period)")
#: A column can be an identifier only if at least this fraction of its values is distinct.
MIN_IDENTIFIER_DISTINCT_FRACTION = 0.9
MIN_ROW_COUNT = 20


@dataclass(frozen=True)
class Dataset:
    """The training data, and metadata on how its file was parsed."""

    features: pd.DataFrame
    target: "pd.Series[Any]"
    identifier_names: list[str]
    unlabelled_row_count: int
    decimal_mark: DecimalMark | None

    def compute_digest(self) -> str:
        """Return a hash of the parsed values, which does not depend on the file's formatting.

        It is part of the stored `version`, so a change to it prevents existing runs from resuming.
        """
        table = pd.concat([self.features, self.target], axis=1)
        return hashlib.sha256(table.to_csv(index=False, header=False).encode()).hexdigest()[:12]

    def format_summary(self) -> str:
        """Return one line that describes the loaded data, and the excluded columns and rows."""
        categorical_count = len(self.features.select_dtypes("category").columns)
        summary = (
            f"{len(self.target)} rows, {self.features.shape[1] - categorical_count} numeric and "
            f"{categorical_count} categorical features, target {self.target.name}"
        )
        if classes := get_classes(self.target):
            summary += f" with the classes {', '.join(classes)}"
        if self.identifier_names:
            summary += f"; identifiers left out: {', '.join(self.identifier_names)}"
        if self.unlabelled_row_count:
            summary += f"; {self.unlabelled_row_count} rows with no target left out"
        return summary


def load_dataset(
    path: Path,
    target: str | None,
    categorical: Collection[str] = (),
    decimal: str | None = None,
    task: Task | None = None,
) -> Dataset:
    """Load a table. `path` is the value of --data; the other arguments are named as the options."""
    full_table = read_table(path)
    target = _find_column(full_table, target or "sale price", "set the target with --target")
    categorical_names = {
        _find_column(full_table, name, "check --categorical") for name in categorical
    }
    is_text_target = target in categorical_names or not is_numeric(full_table[target])
    if is_text_target:
        full_table[target] = read_table(path, MISSING_LABEL_PATTERN)[target]
    table = full_table[full_table[target].notna()]
    if len(table) < MIN_ROW_COUNT:
        raise DataError(
            f"{path} has {len(table)} rows with a target; expected at least {MIN_ROW_COUNT}"
        )
    identifier_names = [
        name
        for name in table.columns
        if name not in {target, *categorical_names}
        and _is_identifier(name, table[name], full_table[name])
    ]
    feature_names = [name for name in table.columns if name not in {target, *identifier_names}]
    if not feature_names:
        raise DataError(f"{path} has no feature columns, only the target and identifiers")
    numeric_names = [
        name for name in feature_names if name not in categorical_names and is_numeric(table[name])
    ]
    parsed_names = numeric_names if is_text_target else [*numeric_names, target]
    numbers, mark = parse_numeric_columns(table, parsed_names, decimal or DECIMAL_MARKS)
    target_column = convert_target((table if is_text_target else numbers)[target], task)
    columns = {
        name: numbers[name] if name in numeric_names else table[name].astype("category")
        for name in feature_names
    }
    # LightGBM rejects punctuation in feature names.
    features = pd.DataFrame(
        {re.sub(r"\W", "_", name) or "_": column for name, column in columns.items()}
    )
    return Dataset(features, target_column, identifier_names, len(full_table) - len(table), mark)


def load_unlabelled_rows(
    path: Path, training_data: Dataset, decimal: str | None
) -> tuple[pd.DataFrame, "pd.Series[str]"]:
    """Return the features of `training_data` as read from `path`, and an ID for each row."""
    table = read_table(path)
    if table.empty:
        raise DataError(f"{path} has no rows to predict")
    training_features = training_data.features
    column_names = {
        feature: _find_column(table, feature, "pass the matching training table to --data")
        for feature in training_features.columns
    }
    numeric_names = [
        column_names[name] for name in training_features.select_dtypes("number").columns
    ]
    # Use the training file's decimal mark, unless each file's numbers prove that the marks differ.
    training_mark = training_data.decimal_mark
    preferred_mark = training_mark.symbol if training_mark else None
    required_mark = preferred_mark if training_mark and not training_mark.is_certain else None
    allowed_marks = decimal or required_mark or DECIMAL_MARKS
    numbers, _ = parse_numeric_columns(table, numeric_names, allowed_marks, preferred_mark)
    features = pd.DataFrame(
        {
            feature: numbers[name] if name in numeric_names else table[name]
            for feature, name in column_names.items()
        }
    )
    for name in training_features.select_dtypes("category").columns:
        categories = training_features[name].cat.categories
        features[name] = features[name].astype("category").cat.set_categories(categories)
    training_identifiers = set(map(normalize_column_name, training_data.identifier_names))
    identifier_columns = (
        table[name]
        for name in table.columns
        if name not in column_names.values()
        and (
            normalize_column_name(name) in training_identifiers
            or IDENTIFIER_NAME_PATTERN.fullmatch(name)
        )
    )
    row_numbers = pd.Series([str(index + 1) for index in range(len(table))], name="Id")
    return features, next(identifier_columns, row_numbers)


def _find_column(table: pd.DataFrame, requested_name: str, remedy: str) -> str:
    for name in table.columns:
        if normalize_column_name(name) == normalize_column_name(requested_name):
            return name
    raise DataError(
        f"{table.attrs['path']} has no column {requested_name!r}; {remedy}. "
        f"Its columns are: {', '.join(table.columns)}"
    )


def _is_identifier(name: str, column: "pd.Series[str]", full_column: "pd.Series[str]") -> bool:
    """Return whether `column` is nearly unique, and is named like an ID, a row counter or text.

    `full_column` also includes the rows that have no target.
    """
    if column.nunique() < MIN_IDENTIFIER_DISTINCT_FRACTION * len(column):
        return False
    numbers = pd.to_numeric(full_column, errors="coerce")
    is_consecutive = numbers.iloc[0] in (0, 1) and (numbers.diff().iloc[1:] == 1).all()
    is_row_counter = is_consecutive and not TIME_NAME_PATTERN.search(name)
    return bool(IDENTIFIER_NAME_PATTERN.fullmatch(name) or is_row_counter or not is_numeric(column))
