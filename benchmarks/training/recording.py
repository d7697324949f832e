"""Trains a model with given params on each task that the presets are learned from."""

import functools

from sklearn.model_selection import train_test_split

from .cache import cache_on_disk
from .models import (
    MODELS,
    compute_losses,
    create_lightgbm,
    fit_estimator,
    predict_stages,
    predict_table,
)
from .tables import load_table

#: Table names by number of training rows. Tables with many classes or columns are slow to train on.
TABLES_BY_ROW_COUNT = {
    300: "522_pm10 666_rmftsa_ladata 4544_GeographicalOriginalofMusic 537_houses australian magic "
    "tokyo1 vehicle yeast mfeat_morphological segmentation satimage pendigits wine_quality_white",
    1000: "1028_SWD 201_pol 225_puma8NH 529_pollen 564_fried 574_house_16H ann_thyroid banana cmc "
    "coil2000 kr_vs_kp phoneme ring splice page_blocks",
    4000: "201_pol 574_house_16H phoneme connect_4",
    16000: "537_houses 564_fried magic",
}
MIN_VALIDATION_ROW_COUNT = 200
MAX_VALIDATION_ROW_COUNT = 1500
#: These models take minutes on more rows.
MAX_ROW_COUNTS = {"random_forest": 2000, "svm": 2000}
#: One fit also gives the results with these fractions of its trees.
TREE_FRACTIONS = (1 / 4, 1 / 2, 1)
#: scikit-learn's histogram boosting is LightGBM's algorithm, but many times slower on small tables.
#: It is therefore recorded with LightGBM, under these names. The benchmark trains the real one.
LIGHTGBM_NAMES = {
    "max_iter": "n_estimators",
    "learning_rate": "learning_rate",
    "max_leaf_nodes": "num_leaves",
    "min_samples_leaf": "min_child_samples",
    "max_features": "feature_fraction_bynode",
    "l2_regularization": "reg_lambda",
}


def list_tasks(model_name):
    """Return pairs of a table name and a number of training rows."""
    return [
        (table_name, min(row_count, MAX_ROW_COUNTS.get(model_name, row_count)))
        for row_count, table_names in TABLES_BY_ROW_COUNT.items()
        for table_name in table_names.split()
    ]


def list_stages(model_name, params):
    """Return the params of each result that one fit with `params` gives."""
    model = MODELS[model_name]
    if not (name := model.tree_count_name):
        return [params]
    tree_counts = [round(fraction * params[name]) for fraction in TREE_FRACTIONS]
    return [params | {name: count} for count in tree_counts if count >= model.space[name].low]


@functools.cache
def split_table(table_name, row_count):
    table = load_table(table_name, row_count + MAX_VALIDATION_ROW_COUNT)
    splits = train_test_split(
        range(len(table.target)),
        train_size=min(row_count, len(table.target) - MIN_VALIDATION_ROW_COUNT),
        stratify=table.target if table.is_classification else None,
        random_state=0,
    )
    return tuple(map(table.select_rows, splits))


@cache_on_disk
def record_fit(model_name, table_name, row_count, params):
    """Return the CPU seconds of one fit, and the validation losses of each of its stages."""
    model, (training, validation) = MODELS[model_name], split_table(table_name, row_count)
    if model_name == "hist_gradient_boosting":
        renamed_params = {LIGHTGBM_NAMES[name]: value for name, value in params.items()}
        estimator = create_lightgbm(training.is_classification, **renamed_params)
    else:
        estimator = model.create_estimator(training.is_classification, **params)
    seconds = fit_estimator(estimator, training)
    if model.tree_count_name:
        tree_counts = [stage[model.tree_count_name] for stage in list_stages(model_name, params)]
        predictions = predict_stages(estimator, validation, tree_counts)
    else:
        predictions = [predict_table(estimator, validation)]
    return seconds, [compute_losses(validation, stage) for stage in predictions]
