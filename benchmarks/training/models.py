"""The models that are really trained: their search spaces, and how to train and score them."""

import itertools
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from ina_async import Choice, Float, Int

#: Bounds the log loss of a forest, which predicts probabilities of exactly 0.
MIN_PROBABILITY = 1e-4


@dataclass(frozen=True)
class Model:
    space: dict
    #: Takes `is_classification` and the params, and returns a single-threaded estimator.
    create_estimator: Callable
    #: The library's defaults, or the nearest values in `space`.
    default_params: dict
    #: The parameter that sets the number of trees, if there is one.
    tree_count_name: str | None = None


def create_lightgbm(is_classification, **params):
    from lightgbm import LGBMClassifier, LGBMRegressor

    estimator_class = LGBMClassifier if is_classification else LGBMRegressor
    return estimator_class(n_jobs=1, random_state=0, verbose=-1, force_col_wise=True, **params)


def create_xgboost(is_classification, **params):
    from xgboost import XGBClassifier, XGBRegressor

    estimator_class = XGBClassifier if is_classification else XGBRegressor
    return estimator_class(n_jobs=1, random_state=0, **params)


def create_hist_gradient_boosting(is_classification, **params):
    from sklearn.ensemble import HistGradientBoostingClassifier as Classifier
    from sklearn.ensemble import HistGradientBoostingRegressor as Regressor

    return (Classifier if is_classification else Regressor)(random_state=0, **params)


def create_random_forest(is_classification, **params):
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    estimator_class = RandomForestClassifier if is_classification else RandomForestRegressor
    return estimator_class(random_state=0, **params)


def create_svm(is_classification, **params):
    from sklearn.svm import SVC, SVR

    return (SVC if is_classification else SVR)(**params)


def create_mlp(is_classification, **params):
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    return (MLPClassifier if is_classification else MLPRegressor)(random_state=0, **params)


MODELS = {
    "lightgbm": Model(
        {
            "n_estimators": Int(30, 1000, log=True),
            "learning_rate": Float(0.005, 0.4, log=True),
            "num_leaves": Int(3, 256, log=True),
            "min_child_samples": Int(2, 100, log=True),
            "subsample": Float(0.4, 1),
            "colsample_bytree": Float(0.2, 1),
            "reg_lambda": Float(0.001, 100, log=True),
            "subsample_freq": 1,
        },
        create_lightgbm,
        {
            "n_estimators": 100,
            "learning_rate": 0.1,
            "num_leaves": 31,
            "min_child_samples": 20,
            "subsample": 1.0,
            "colsample_bytree": 1.0,
            "reg_lambda": 0.001,
        },
        "n_estimators",
    ),
    "xgboost": Model(
        {
            "n_estimators": Int(30, 1000, log=True),
            "learning_rate": Float(0.005, 0.4, log=True),
            "max_depth": Int(2, 12),
            "min_child_weight": Float(0.05, 50, log=True),
            "subsample": Float(0.4, 1),
            "colsample_bytree": Float(0.2, 1),
            "reg_lambda": Float(0.01, 100, log=True),
        },
        create_xgboost,
        {
            "n_estimators": 100,
            "learning_rate": 0.3,
            "max_depth": 6,
            "min_child_weight": 1.0,
            "subsample": 1.0,
            "colsample_bytree": 1.0,
            "reg_lambda": 1.0,
        },
        "n_estimators",
    ),
    "hist_gradient_boosting": Model(
        {
            "max_iter": Int(30, 1000, log=True),
            "learning_rate": Float(0.005, 0.4, log=True),
            "max_leaf_nodes": Int(3, 256, log=True),
            "min_samples_leaf": Int(2, 100, log=True),
            "max_features": Float(0.1, 1),
            "l2_regularization": Float(0.001, 100, log=True),
        },
        create_hist_gradient_boosting,
        {
            "max_iter": 100,
            "learning_rate": 0.1,
            "max_leaf_nodes": 31,
            "min_samples_leaf": 20,
            "max_features": 1.0,
            "l2_regularization": 0.001,
        },
        "max_iter",
    ),
    "random_forest": Model(
        {
            "n_estimators": Int(30, 500, log=True),
            "max_features": Float(0.05, 1),
            "min_samples_leaf": Int(1, 32, log=True),
            "max_samples": Float(0.2, 1),
            "max_depth": Int(4, 64, log=True),
        },
        create_random_forest,
        {
            "n_estimators": 100,
            "max_features": 0.5,  # Between the classifier's and the regressor's.
            "min_samples_leaf": 1,
            "max_samples": 1.0,
            "max_depth": 64,
        },
        "n_estimators",
    ),
    "svm": Model(
        {"C": Float(0.01, 1000, log=True), "gamma": Float(1e-4, 10, log=True)},
        create_svm,
        {"C": 1.0, "gamma": 0.05},  # The default gamma, for 20 standardized features.
    ),
    "mlp": Model(
        {
            "hidden_layer_sizes": Int(4, 128, log=True),
            "activation": Choice(["relu", "tanh"]),
            "learning_rate_init": Float(1e-4, 0.1, log=True),
            "alpha": Float(1e-5, 10, log=True),
            "batch_size": Int(16, 256, log=True),
            "max_iter": Int(5, 60, log=True),
        },
        create_mlp,
        {
            "hidden_layer_sizes": 100,
            "activation": "relu",
            "learning_rate_init": 0.001,
            "alpha": 1e-4,
            "batch_size": 200,
            "max_iter": 60,
        },
    ),
}


def compute_losses(table, predictions):
    """Return the RMSE; or the log loss, if `predictions` are probabilities, and the error rate."""
    if not table.is_classification:
        return [float(np.sqrt(np.mean((predictions - table.target) ** 2)))]
    if predictions.ndim == 1:
        return [float(np.mean(predictions != table.target))]
    likelihoods = predictions[np.arange(len(predictions)), table.target]
    log_loss = -np.log(likelihoods.clip(MIN_PROBABILITY)).mean()
    return [float(log_loss), *compute_losses(table, predictions.argmax(axis=1))]


def fit_estimator(estimator, table):
    """Fit `estimator`, and return the CPU seconds that it took."""
    start_time = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(table.features, table.target)
    return time.process_time() - start_time


def predict_table(estimator, table):
    """Return probabilities if `estimator` has them, or else its predictions."""
    with warnings.catch_warnings(action="ignore"):
        return getattr(estimator, "predict_proba", estimator.predict)(table.features)


def predict_stages(estimator, table, tree_counts):
    """Yield what `predict_table` would return with each of the ascending `tree_counts`."""
    total = 0
    for start, stop in itertools.pairwise([0, *tree_counts]):
        if hasattr(estimator, "get_booster"):
            predict = getattr(estimator, "predict_proba", estimator.predict)
            yield predict(table.features, iteration_range=(0, stop))
        elif hasattr(estimator, "booster_"):
            total += estimator.booster_.predict(
                table.features, start, stop - start, raw_score=True, num_threads=1
            )
            yield convert_to_probabilities(total) if table.is_classification else total
        else:
            total += sum(predict_table(tree, table) for tree in estimator.estimators_[start:stop])
            yield total / stop


def convert_to_probabilities(raw_scores):
    if raw_scores.ndim == 1:
        return np.column_stack([expit(-raw_scores), expit(raw_scores)])
    return softmax(raw_scores, axis=1)
