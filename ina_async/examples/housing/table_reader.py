"""Reads a delimited text file, such as a spreadsheet export, into a DataFrame of strings.

This module detects the delimiter and the header itself, because the sniffers of pandas, DuckDB and
CleverCSV mistake a title line for the header, and silently accept rows with too few cells.
"""

import csv
import gzip
import re
from pathlib import Path
from statistics import mode
from unicodedata import normalize

import pandas as pd

from ina_async import InaError

DELIMITERS = ",;\t|"
#: The lines that delimiter detection reads: enough for data rows to outnumber title lines.
SAMPLE_LINE_COUNT = 100
#: For a column of class labels, where "none" is a class like "mild" and "severe".
MISSING_LABEL_PATTERN = re.compile(r"(?i)|#?n/a|na|nan|null|[-?.\N{EM DASH}\N{EN DASH}]")
MISSING_VALUE_PATTERN = re.compile(rf"{MISSING_LABEL_PATTERN.pattern}|none")
SUMMARY_LABEL_PATTERN = re.compile(r"(?i)((grand |sub)?totals?|sum|average|mean):?")


class DataError(InaError):
    """A data file is unreadable or invalid."""


def normalize_column_name(name: str) -> str:
    """Remove case, spaces and punctuation, so that `Sale_Price` matches `SalePrice`."""
    return re.sub(r"[\W_]", "", name.casefold())


def read_table(
    path: Path, missing_pattern: re.Pattern[str] = MISSING_VALUE_PATTERN
) -> pd.DataFrame:
    """Return the rows below the header, indexed by line number, with None for missing values.

    The result's `attrs` contain "path" and "delimiter".
    """
    open_file = gzip.open if path.suffix == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            lines = list(map(str, file))
        sample_lines = lines[:SAMPLE_LINE_COUNT]
        delimiter = max(DELIMITERS, key=lambda option: _estimate_column_count(sample_lines, option))
        rows = _parse_rows(lines, delimiter)
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    except (OSError, EOFError, csv.Error) as error:
        raise DataError(f"cannot read {path}: {error}") from None
    # Titles and notes above the header have only one or two non-empty cells.
    cell_counts = pd.Series({line: sum(map(bool, row)) for line, row in rows.items()}, dtype=int)
    if not cell_counts.max() > 1:
        raise DataError(f"{path} has no columns delimited by commas, semicolons, tabs or pipes")
    header_line = cell_counts.index[cell_counts > max(cell_counts.max() / 2, 1)][0]
    header = rows[header_line]
    data_rows = {
        line: _parse_data_row(row, len(header), f"{path}, line {line}", missing_pattern)
        for line, row in rows.items()
        if line > header_line and row != header
    }
    table = pd.DataFrame([*data_rows.values()], index=[*data_rows], columns=header, dtype=object)
    table = table.iloc[:, (table.columns != "") | table.notna().any().to_numpy()]
    if len(duplicates := table.columns[table.columns.map(normalize_column_name).duplicated()]):
        raise DataError(
            f"{path}, line {header_line}: the column name {duplicates[0]!r} is used twice"
        )
    table.attrs = {"path": path, "delimiter": delimiter}
    return table


def _parse_rows(lines: list[str], delimiter: str) -> dict[int, list[str]]:
    """Return the non-empty rows by line number, with Unicode and whitespace normalized."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = ([" ".join(normalize("NFKC", cell).split()) for cell in row] for row in reader)
    return {reader.line_num: row for row in rows if any(row)}  # noqa: B035 (`rows` advances it)


def _estimate_column_count(lines: list[str], delimiter: str) -> int:
    return mode([len(row) for row in _parse_rows(lines, delimiter).values()] or [0])


def _parse_data_row(
    row: list[str], column_count: int, location: str, missing_pattern: re.Pattern[str]
) -> list[str | None]:
    if len(row) < column_count or any(row[column_count:]):
        raise DataError(
            f"{location}: {len(row)} cells, but the header has {column_count}; "
            f"correct or remove that line, which starts with {row[0][:40]!r}"
        )
    if SUMMARY_LABEL_PATTERN.fullmatch(first_cell := next(filter(None, row))) and not all(row):
        raise DataError(
            f"{location}: {first_cell!r} starts a summary row, not an observation; remove it"
        )
    return [None if missing_pattern.fullmatch(cell) else cell for cell in row[:column_count]]
