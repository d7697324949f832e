"""The default experiment: LightGBM, tuned by cross-validation and then scored on a test set."""

from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import bootstrap

import ina_async as ina

from .target import get_classes

FOLD_COUNT = 3
#: Deterministic training, so that a seed produces the same scores with any number of threads.
FIXED_PARAMS: dict[str, Any] = {
    "verbose": -1,
    "deterministic": True,
    "force_col_wise": True,
    "seed": 0,
}
#: A smaller table is trained on one thread. LightGBM's threads spin while they wait for each other,
#: which on a busy machine makes short steps a hundred times slower.
MIN_MULTITHREADED_CELL_COUNT = 2_000_000
#: A tree has at most one leaf for this many rows, or MIN_LEAF_LIMIT leaves if that is more.
ROWS_PER_LEAF = 100
MIN_LEAF_LIMIT = 16
#: A tree samples at most this many columns, or the fraction MIN_COLUMN_LIMIT if that is more. On a
#: wide table of correlated columns, that is faster and more accurate than using them all.
COLUMNS_PER_TREE = 20
MIN_COLUMN_LIMIT = 0.25
#: Bounds the log loss of a row whose class was predicted to be impossible.
MIN_PROBABILITY = 1e-15
CONFIDENCE_LEVEL = 0.95
BOOTSTRAP_SAMPLE_COUNT = 1000
#: Limits the memory of the bootstrap on a large table.
BOOTSTRAP_BATCH_SIZE = 20


def build_search_space(column_count: int, target: "pd.Series[Any]") -> dict[str, Any]:
    max_column_fraction = float(np.clip(COLUMNS_PER_TREE / column_count, MIN_COLUMN_LIMIT, 1))
    space = ina.load_preset("lightgbm") | {
        # Larger trees are slow on wide tables such as this one, and gain nothing on a few rows.
        "num_leaves": ina.Int(4, max(MIN_LEAF_LIMIT, len(target) // ROWS_PER_LEAF), log=True),
        "colsample_bytree": ina.Float(0.1, max_column_fraction, log=True),
        "cat_smooth": ina.Float(1, 100, log=True, default=10),
    }
    if not get_classes(target):
        # The gamma loss suits prices, whose errors scale with them, but it needs a positive target.
        objectives = ["l2", "l1", "gamma"] if target.min() > 0 else ["l2", "l1"]
        space["objective"] = ina.Choice(
            objectives, default=objectives[-1] if target.min() > 0 else "l2"
        )
    return space


def train_model(
    params: dict[str, Any], features: pd.DataFrame, target: "pd.Series[Any]"
) -> lightgbm.Booster:
    fixed_params = FIXED_PARAMS | {"num_threads": _get_thread_count(features)}
    if class_count := len(get_classes(target)):
        target = target.cat.codes
        multiclass_params = {"objective": "multiclass", "num_class": class_count}
        fixed_params |= {"objective": "binary"} if class_count == 2 else multiclass_params
    return lightgbm.train(fixed_params | params, lightgbm.Dataset(features, target))


def _get_thread_count(features: pd.DataFrame) -> int:
    """Return LightGBM's `num_threads`, where 0 means all the cores that this process may use."""
    return 1 if features.size < MIN_MULTITHREADED_CELL_COUNT else 0


def _compute_outputs(model: lightgbm.Booster, features: pd.DataFrame) -> NDArray[np.float64]:
    """Return a value for each row; for a classification, a probability for each row and class."""
    outputs = np.asarray(model.predict(features, num_threads=_get_thread_count(features)))
    is_binary = model.params.get("objective") == "binary"
    return np.column_stack([1 - outputs, outputs]) if is_binary else outputs


def predict_target(
    model: lightgbm.Booster, features: pd.DataFrame, classes: list[str]
) -> NDArray[Any]:
    """Return each row's predicted value, or its most probable label if there are `classes`."""
    outputs = _compute_outputs(model, features)
    return np.array(classes, dtype=object)[outputs.argmax(axis=1)] if classes else outputs


def compute_row_errors(
    model: lightgbm.Booster, features: pd.DataFrame, target: "pd.Series[Any]"
) -> NDArray[np.float64]:
    """Return each row's log loss for a classification, or its absolute error for a regression."""
    outputs = _compute_outputs(model, features)
    if get_classes(target):
        likelihoods = outputs[np.arange(len(outputs)), target.cat.codes.to_numpy()]
        return np.asarray(-np.log(likelihoods.clip(MIN_PROBABILITY)))
    return np.asarray(abs(outputs - target.to_numpy()))


def compute_gain_interval(
    default_errors: NDArray[np.float64], tuned_errors: NDArray[np.float64]
) -> tuple[float, float]:
    """Return a paired bootstrap interval for the fraction by which tuning lowers the mean error."""

    def compute_gain(default: Any, tuned: Any, axis: int) -> Any:
        return 1 - tuned.mean(axis) / default.mean(axis)

    low, high = bootstrap(
        (default_errors, tuned_errors),
        compute_gain,
        n_resamples=BOOTSTRAP_SAMPLE_COUNT,
        batch=BOOTSTRAP_BATCH_SIZE,
        paired=True,
        confidence_level=CONFIDENCE_LEVEL,
        method="percentile",
        random_state=0,
    ).confidence_interval
    return float(low), float(high)


def compute_cross_validation_error(
    features: pd.DataFrame, target: "pd.Series[Any]", params: dict[str, Any]
) -> float:
    """Return the objective's score. The rows must already be shuffled."""
    errors = []
    for fold_index in range(FOLD_COUNT):
        is_held_out = np.arange(len(target)) % FOLD_COUNT == fold_index
        model = train_model(params, features[~is_held_out], target[~is_held_out])
        errors.append(compute_row_errors(model, features[is_held_out], target[is_held_out]).mean())
        ina.report(float(np.mean(errors)), fold_index)
    return float(np.mean(errors))
