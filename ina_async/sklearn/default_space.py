"""Selects the preset for an estimator, when `INASearchCV` has no space."""

from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

import ina_async as ina

from .grids import Params

#: By the name of a base class, so that no model library has to be imported.
PRESET_NAMES = {
    "LGBMModel": "lightgbm",
    "XGBRFClassifier": None,  # These are forests, whose learning rate must stay at 1.
    "XGBRFRegressor": None,
    "XGBModel": "xgboost",
    "BaseHistGradientBoosting": "hist_gradient_boosting",
    "RandomForestClassifier": "random_forest",
    "RandomForestRegressor": "random_forest",
    "SVC": "svm",
    "SVR": "svm",
}
#: An estimator with one of these settings rejects or ignores these parameters of its preset.
INAPPLICABLE_PARAMETERS = [
    ("bootstrap", False, ["max_samples"]),
    ("kernel", "linear", ["gamma"]),
    ("kernel", "precomputed", ["gamma"]),
    ("boosting_type", "goss", ["subsample", "subsample_freq"]),
    ("data_sample_strategy", "goss", ["subsample", "subsample_freq"]),
    ("booster", "gblinear", ["max_depth", "min_child_weight", "subsample", "colsample_bytree"]),
]
#: LightGBM and XGBoost accept these as keyword arguments, which override the searched parameter.
ALIASES = {
    "n_estimators": "num_iterations num_iteration n_iter num_tree num_trees num_round num_rounds "
    "nrounds num_boost_round",
    "learning_rate": "eta shrinkage_rate",
    "num_leaves": "num_leaf max_leaf",
    "min_child_samples": "min_data_in_leaf min_data_per_leaf min_data min_samples_leaf",
    "subsample": "bagging_fraction sub_row bagging",
    "subsample_freq": "bagging_freq",
    "colsample_bytree": "feature_fraction sub_feature",
    "reg_lambda": "lambda_l2 lambda l2_regularization",
}


def create_default_space(estimator: Any) -> Params:
    """Return the preset of `estimator` or of its final model, with the names of `set_params`."""
    prefix, model = _find_final_model(estimator)
    class_names = (base.__name__ for base in type(model).__mro__)
    preset_names = (PRESET_NAMES[name] for name in class_names if name in PRESET_NAMES)
    if (preset_name := next(preset_names, None)) is None:
        raise ina.ConfigError(
            f"{type(model).__name__} has no preset, so pass space or param_distributions; "
            f"the presets are {ina.list_presets()}"
        )
    space, settings = ina.load_preset(preset_name), model.get_params(deep=False)
    for setting_name, value, parameter_names in INAPPLICABLE_PARAMETERS:
        if settings.get(setting_name) == value:
            space = {name: space[name] for name in space if name not in parameter_names}
    return {
        prefix + name: parameter
        for name, parameter in space.items()
        if name in settings and settings.keys().isdisjoint(ALIASES.get(name, "").split())
    }


def _find_final_model(estimator: Any, prefix: str = "") -> tuple[str, Any]:
    if isinstance(estimator, Pipeline):
        step_name, step = estimator.steps[-1]
        return _find_final_model(step, f"{prefix}{step_name}__")
    if isinstance(estimator, TransformedTargetRegressor):
        return _find_final_model(estimator.regressor, f"{prefix}regressor__")
    return prefix, estimator
