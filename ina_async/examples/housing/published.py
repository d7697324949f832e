"""The `--published` experiment, from the blog post that introduced the algorithm."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from numpy.random import Generator

import ina_async as ina

from .tuning import compute_row_errors, train_model

SPACE = {
    "boosting_type": "dart",
    "n_estimators": ina.Int(1, 9999),
    "num_leaves": ina.Int(2, 6666),
    "learning_rate": ina.Float(0.01, 1),
}
MISSING_VALUE_SENTINEL = -999


class PublishedStrategy(ina.Classic):
    """`Classic` with the post's step sizes. Global points have num_leaves < 2/3 * n_estimators."""

    def __init__(self) -> None:
        super().__init__(deviation=(0.1, 2.0))

    def global_points(self, history: ina.History, rng: Generator) -> Iterator[Any]:
        for point in super().global_points(history, rng):
            params = history.space.decode(point)
            leaf_limit = round(params["n_estimators"] * 2 / 3)
            if leaf_limit > 2:  # LightGBM requires num_leaves >= 2.
                num_leaves = int(rng.integers(2, leaf_limit))
                yield history.space.encode(params | {"num_leaves": num_leaves})


def impute_missing_values(features: pd.DataFrame) -> pd.DataFrame:
    """Fill missing values with MISSING_VALUE_SENTINEL, as a new category in categorical columns."""
    imputed = features.select_dtypes("number").fillna(MISSING_VALUE_SENTINEL)
    missing_category = str(MISSING_VALUE_SENTINEL)
    for name, column in features.select_dtypes("category").items():
        categories = column.cat.categories.union([missing_category])
        imputed[name] = column.cat.set_categories(categories).fillna(missing_category)
    return imputed[features.columns]


def compute_validation_error(split: list[Any], params: dict[str, Any]) -> float:
    """Return the objective's score. `split` is the result of scikit-learn's `train_test_split`."""
    train_features, validation_features, train_target, validation_target = split
    model = train_model(params, train_features, train_target)
    return float(compute_row_errors(model, validation_features, validation_target).mean())
