"""Decides whether the target is a quantity or a class. A class target has a categorical dtype."""

from enum import StrEnum
from typing import Any

import pandas as pd

from .table_reader import DataError

#: An integer target with at most this many distinct values may consist of class codes.
MAX_CLASS_CODE_COUNT = 30
#: LightGBM grows a tree for each class in every round.
MAX_CLASS_COUNT = 100
#: With fewer rows per distinct value on average, the values are not classes.
MIN_ROWS_PER_CLASS = 2


class Task(StrEnum):
    REGRESSION = "regression"
    CLASSIFICATION = "classification"


def get_classes(target: "pd.Series[Any]") -> list[str]:
    """Return the labels in the order of the model's outputs, or [] for a regression."""
    return list(target.cat.categories) if target.dtype == "category" else []


def convert_target(column: "pd.Series[Any]", task: Task | None) -> "pd.Series[Any]":
    """Return `column`, of floats or of strings, as the target of `task` or of the evident task."""
    is_text = not pd.api.types.is_float_dtype(column)
    labels = sorted(column.unique())
    description = f"the target {column.name!r} has {len(labels)} distinct values"
    can_be_classes = len(labels) * MIN_ROWS_PER_CLASS <= len(column)
    if task is None:
        task = Task.CLASSIFICATION if is_text or len(labels) == 2 else Task.REGRESSION
        has_few_values = can_be_classes and 2 < len(labels) <= MAX_CLASS_CODE_COUNT
        if not is_text and has_few_values and (column % 1 == 0).all():
            raise DataError(
                f"{description}, all integers, which may be class codes or quantities; pass "
                "--task classification or --task regression"
            )
    if task is Task.REGRESSION:
        if is_text:
            raise DataError(
                f"--task regression: the target {column.name!r} is categorical (it contains "
                f"{labels[-1]!r}); remove --task, or pass a numeric column to --target"
            )
        return column
    if not (can_be_classes and 2 <= len(labels) <= MAX_CLASS_COUNT):
        raise DataError(
            f"{description}, such as {labels[-1]!r}, in {len(column)} rows; a classification needs "
            f"2 to {MAX_CLASS_COUNT} classes that repeat, so pass another column to --target"
        )
    classes = column.astype(pd.CategoricalDtype(labels))
    return classes if is_text else classes.cat.rename_categories([f"{n:.15g}" for n in labels])
