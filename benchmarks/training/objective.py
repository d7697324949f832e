"""The objective of the benchmarks that really train: a cross-validated loss on a held-out table."""

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from .cache import cache_on_disk
from .models import MODELS, compute_losses, fit_estimator, predict_table
from .tables import LARGE_TABLE, load_table

#: Each table but LARGE_TABLE is tuned on at most this many rows, and tested on others.
TUNING_ROW_COUNT = 1000
MAX_TEST_ROW_COUNT = 4000
MIN_TEST_FRACTION = 0.25
FOLD_COUNT = 2


def split_rows(table_name, fraction=1):
    """Return `fraction` of the rows to tune on, and the rows to test on."""
    is_whole = table_name == LARGE_TABLE
    table = load_table(table_name, None if is_whole else TUNING_ROW_COUNT + MAX_TEST_ROW_COUNT)
    tuning_count = int((1 - MIN_TEST_FRACTION) * len(table.target))
    tuning_count = tuning_count if is_whole else min(tuning_count, TUNING_ROW_COUNT)
    tuning_rows = table.select_rows(slice(int(fraction * tuning_count)))
    return tuning_rows, table.select_rows(slice(tuning_count, None))


def train_and_score(model_name, params, training, validation):
    """Return the RMSE, the log loss or a support vector machine's error rate; and CPU seconds."""
    estimator = MODELS[model_name].create_estimator(training.is_classification, **params)
    seconds = fit_estimator(estimator, training)
    return compute_losses(validation, predict_table(estimator, validation))[0], seconds


def list_folds(table, fold_count):
    """Return pairs of training and validation rows."""
    splitter = (StratifiedKFold if table.is_classification else KFold)(fold_count)
    splits = splitter.split(table.features, table.target)
    return [tuple(map(table.select_rows, split)) for split in splits]


@cache_on_disk
def cross_validate(model_name, table_name, params, fraction):
    """Return the mean loss over the folds, and their total CPU seconds of training."""
    folds = list_folds(split_rows(table_name, fraction)[0], FOLD_COUNT)
    losses, seconds = np.transpose([train_and_score(model_name, params, *fold) for fold in folds])
    return losses.mean(), seconds.sum()


@cache_on_disk
def compute_test_loss(model_name, table_name, params):
    """Train on all the tuning rows. Return the loss on the test rows, and the CPU seconds."""
    return train_and_score(model_name, params, *split_rows(table_name))
