"""`INASearchCV` without a space, and the presets with their real models."""

import pickle

import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.stats import loguniform
from sklearn import ensemble, svm
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_classification, make_regression
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor, XGBRFRegressor

import ina_async as ina
from ina_async.sklearn import INASearchCV

QUIET = {"verbose": -1, "n_jobs": 1}
SLOW_ESTIMATORS = [
    LGBMClassifier(**QUIET),
    LGBMRegressor(boosting_type="goss", **QUIET),
    XGBClassifier(n_jobs=1),
    XGBRegressor(n_jobs=1),
    ensemble.HistGradientBoostingClassifier(),
    ensemble.HistGradientBoostingRegressor(),
    ensemble.RandomForestClassifier(random_state=0),
    ensemble.RandomForestRegressor(bootstrap=False, random_state=0),
]
QUICK_ESTIMATORS = [
    LGBMRegressor(**QUIET),
    svm.SVC(),
    svm.SVR(kernel="linear", C=5000),
    make_pipeline(StandardScaler(), TransformedTargetRegressor(svm.SVR())),
]


def make_data(estimator):
    if is_classifier(estimator):
        return make_classification(60, 6, n_informative=4, n_classes=3, random_state=0)
    return make_regression(60, 6, random_state=0)


@pytest.mark.parametrize(
    "estimator",
    QUICK_ESTIMATORS + [pytest.param(e, marks=pytest.mark.slow) for e in SLOW_ESTIMATORS],
    ids=lambda estimator: type(estimator).__name__,
)
def test_first_candidate_is_untuned_estimator(estimator):
    X, y = make_data(estimator)
    search = INASearchCV(estimator, n_iter=5, cv=2, error_score="raise", random_state=0).fit(X, y)
    scores = search.cv_results_["mean_test_score"]
    assert scores[0] == pytest.approx(cross_val_score(estimator, X, y, cv=2).mean())
    assert len(scores) == 5
    assert search.best_score_ >= scores[0]
    assert search.space is None
    assert len(pickle.loads(pickle.dumps(search)).predict(X)) == len(y)


@pytest.mark.parametrize("options", [{}, {"prune": True}, {"n_jobs": 2, "n_iter": 10}])
def test_later_candidates_are_presets_opening(options):
    estimator = make_pipeline(StandardScaler(), svm.SVC())
    search = clone(INASearchCV(estimator, cv=2, **{"n_iter": 3} | options))
    first, second, *_ = search.fit(*make_data(estimator)).cv_results_["params"]
    assert first == {"svc__C": 1.0, "svc__gamma": "scale"}
    expected = ina.Search(ina.load_preset("svm")).ask().params
    assert second == {f"svc__{name}": value for name, value in expected.items()}


def test_explicit_preset_keeps_prior_beside_lists_and_constants():
    space = ina.load_preset("lightgbm") | {"n_estimators": 30, "num_leaves": [4, 8]}
    search = INASearchCV(LGBMRegressor(**QUIET), space, n_iter=1, cv=2)
    assert search.fit(*make_regression(60, 6)).best_params_["learning_rate"] > 0.08


@pytest.mark.parametrize(
    ("values", "parameter"),
    [
        (loguniform(0.01, 1000), ina.Float(0.01, 1000, log=True)),
        ([100, 1, 10], ina.Choice([1, 10, 100])),
        ([1000], 1000),
    ],
)
def test_prior_applies_to_distributions_and_lists(values, parameter):
    preset = ina.load_preset("svm")
    search = INASearchCV(svm.SVC(), preset | {"C": values}, n_iter=1, cv=2)
    expected = ina.Search(preset | {"C": parameter}).ask().params
    assert search.fit(*make_data(svm.SVC())).best_params_ == pytest.approx(expected)


def test_parameter_that_is_set_by_alias_is_not_searched():
    estimator = LGBMRegressor(num_iterations=5, min_data_in_leaf=3, **QUIET)
    best_params = INASearchCV(estimator, n_iter=2, cv=2).fit(*make_data(estimator)).best_params_
    assert "learning_rate" in best_params
    assert best_params.keys().isdisjoint({"n_estimators", "min_child_samples"})


@pytest.mark.parametrize("estimator_class", [Ridge, XGBRFRegressor])
def test_estimator_without_preset_is_rejected(estimator_class):
    message = f"{estimator_class.__name__} has no preset, so pass space"
    with pytest.raises(ina.ConfigError, match=message):
        INASearchCV(estimator_class()).fit(*make_regression())
