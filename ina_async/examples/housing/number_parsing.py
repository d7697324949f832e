"""Detects and parses the numeric columns of a table of strings. Ambiguous numbers are errors."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

import pandas as pd

from .table_reader import DataError

DECIMAL_MARKS = ".,"
CURRENCY_SYMBOLS = "$€£¥₹"
ASCII_TRANSLATION = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
#: Text that resembles a number, optionally with a currency or a unit. It need not be parsable.
NUMBER_LIKE_PATTERN = re.compile(
    rf"(?:[A-Z]{{3}} )?[-+('{CURRENCY_SYMBOLS} ]*[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?[-)]?"
    rf"(?: ?[%{CURRENCY_SYMBOLS}]|(?P<suffix> \D+[23]?)|[kKM]|[kcm]?[gm])?"
)
#: A suffix such as " Mill Lane", which makes the cell an address. It does not match " sq ft".
STREET_NAME_PATTERN = re.compile(r" (?!(?i:square|cubic))(?=.* ).*\b[A-Z]\w\w.*")
#: A column of measurements has few distinct suffixes, whereas a column of addresses has many.
MAX_UNITS_PER_COLUMN = 3
IGNORED_SYMBOL_PATTERN = re.compile(rf"[%{CURRENCY_SYMBOLS}]|^'")
#: The pattern of a well-formed number, for each decimal mark.
NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(?:[1-9]\d{{0,2}}(?:[{thousands_separator}' ]\d{{3}})+|\d*)"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, thousands_separator in (".,", ",.")
}


class DecimalMark(NamedTuple):
    """A file's decimal mark. `is_certain` is False if every number also parses with the other."""

    symbol: str
    is_certain: bool


def is_numeric(column: "pd.Series[str]") -> bool:
    """Return whether at least half of the cells resemble numbers.

    If so, the other cells are invalid values rather than categories.
    """
    matches = (
        NUMBER_LIKE_PATTERN.fullmatch(cell.translate(ASCII_TRANSLATION)) for cell in column.dropna()
    )
    suffix_counts = Counter(match["suffix"] for match in matches if match)
    no_suffix_count = suffix_counts.pop(None, 0)
    unit_suffix_count = sum(
        count
        for suffix, count in suffix_counts.most_common(MAX_UNITS_PER_COLUMN)
        if not STREET_NAME_PATTERN.match(suffix)
    )
    return bool(no_suffix_count + unit_suffix_count >= column.count() / 2)


def parse_numeric_columns(
    table: pd.DataFrame,
    column_names: Collection[str],
    allowed_marks: str,
    preferred_mark: str | None = None,
) -> tuple[pd.DataFrame, DecimalMark | None]:
    """Return the named columns as floats, and the decimal mark if any value depends on it.

    One of `allowed_marks` applies to the entire table: the one with the fewest invalid cells.
    `preferred_mark` breaks a tie.
    """
    cells = {cell for name in column_names for cell in table[name].dropna().unique()}
    values = {mark: {cell: _parse_number(cell, mark) for cell in cells} for mark in allowed_marks}
    invalid_cells = {
        mark: {cell for cell in cells if values[mark][cell] is None} for mark in allowed_marks
    }
    mark = min(allowed_marks, key=lambda mark: (len(invalid_cells[mark]), mark != preferred_mark))
    if invalid_cells[mark]:
        raise DataError(
            f"{_describe_first_cell(table, column_names, invalid_cells[mark])} is not a valid "
            f"number with the decimal mark {mark!r}, but the column is mostly numeric; correct or "
            "clear the cell, or pass the column to --categorical"
        )
    is_certain = sum(not invalid for invalid in invalid_cells.values()) == 1
    mark_dependent_cells = {
        cell for cell in cells if _parse_number(cell, ".") != _parse_number(cell, ",")
    }
    # "." is a decimal point, except in the semicolon-delimited files of decimal-comma locales.
    ambiguous_cells = {
        cell for cell in mark_dependent_cells if "," in cell or table.attrs["delimiter"] == ";"
    }
    if ambiguous_cells and not (is_certain or preferred_mark):
        raise DataError(
            f"{_describe_first_cell(table, column_names, ambiguous_cells)} may contain a decimal "
            "mark or a thousands separator; pass --decimal . or --decimal , to set the decimal mark"
        )
    columns = {name: table[name].map(values[mark]).astype(float) for name in column_names}
    decimal_mark = DecimalMark(mark, is_certain) if mark_dependent_cells else None
    return pd.DataFrame(columns, index=table.index), decimal_mark


def _parse_number(cell: str, mark: str) -> float | None:
    text = IGNORED_SYMBOL_PATTERN.sub("", cell.translate(ASCII_TRANSLATION)).strip()
    text = re.sub(r"^\((.*)\)$", r"-\1", text)  # Accounting notation: (300) is -300.
    if not NUMBER_PATTERNS[mark].fullmatch(text):
        return None
    return float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))


def _describe_first_cell(table: pd.DataFrame, column_names: Iterable[str], cells: set[str]) -> str:
    """Return the file, line, column and text of the first occurrence of any of `cells`."""
    mask = table[list(column_names)].isin(cells)
    row_indices, column_indices = mask.to_numpy().nonzero()
    line, name = mask.index[row_indices[0]], mask.columns[column_indices[0]]
    return f"{table.attrs['path']}, line {line}, column {name!r}: {table.at[line, name]!r}"
