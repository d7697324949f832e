"""Objectives that really train, one step at a time, so that a pruned trial costs only its steps.

Each generator yields the intermediate score and the cost of each step.
"""

import functools
import math

from .cache import cache_on_disk
from .models import MODELS
from .objective import list_folds, split_rows, train_and_score

FOLD_COUNT = 5
MAX_ROUND_COUNT = 1000
#: Boosting stops after this many rounds without a better validation loss.
EARLY_STOPPING_ROUND_COUNT = 30
BOOSTING_SPACE = {
    name: parameter
    for name, parameter in MODELS["lightgbm"].space.items()
    if name != "n_estimators"
}
BOOSTING_PARAMS = {"n_jobs": 1, "verbose": -1, "force_col_wise": True, "feature_pre_filter": False}


@functools.cache
def load_boosting_task(table_name):
    """Return LightGBM's params for the table's loss, and its training and validation datasets."""
    import lightgbm

    training, validation = split_rows(table_name)
    loss_params = {"objective": "l2", "metric": "rmse"}
    if training.is_classification:
        class_count = max(training.target.max(), validation.target.max()) + 1
        loss_params = {"objective": "binary"}
        if class_count > 2:
            loss_params = {"objective": "multiclass", "num_class": class_count}
    training_set = lightgbm.Dataset(training.features, training.target, params=BOOSTING_PARAMS)
    validation = validation.select_rows(slice(len(training.target)))
    validation_set = training_set.create_valid(
        validation.features, validation.target, params=BOOSTING_PARAMS
    )
    return loss_params, training_set, validation_set


def iter_boosting_rounds(table_name, params):
    """Yield the validation loss of each round, at a cost of 1, until early stopping."""
    import lightgbm

    loss_params, training_set, validation_set = load_boosting_task(table_name)
    booster = lightgbm.Booster(BOOSTING_PARAMS | loss_params | params, training_set)
    booster.add_valid(validation_set, "validation")
    best_loss, best_round = math.inf, 0
    for round_index in range(MAX_ROUND_COUNT):
        booster.update()
        yield (loss := booster.eval_valid()[0][2]), 1
        best_loss, best_round = min((best_loss, best_round), (loss, round_index))
        if round_index - best_round >= EARLY_STOPPING_ROUND_COUNT:
            return


@cache_on_disk
def score_fold(model_name, table_name, params, fold_index):
    fold = list_folds(split_rows(table_name)[0], FOLD_COUNT)[fold_index]
    return train_and_score(model_name, params, *fold)


def iter_folds(model_name, table_name, params):
    """Yield the mean loss of the folds so far, and the CPU seconds of the last one."""
    total_loss = 0
    for fold_index in range(FOLD_COUNT):
        loss, seconds = score_fold(model_name, table_name, params, fold_index)
        total_loss += loss
        yield total_loss / (fold_index + 1), seconds
