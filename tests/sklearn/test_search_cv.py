import pickle

import numpy as np
import pytest
from joblib import parallel_config
from scipy import stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    RandomizedSearchCV,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import ina_async as ina
from ina_async.sklearn import INASearchCV

X, Y = make_classification(120, 8, random_state=0)
REGULARIZATION_SPACE = {"C": stats.loguniform(1e-4, 10)}


def test_results_have_the_same_form_as_randomized_search():
    options = {
        "param_distributions": {
            "svc__C": stats.expon(scale=10),
            "svc__degree": stats.randint(2, 5),
            "svc__max_iter": stats.poisson(5000),
            "svc__gamma": np.logspace(-3, 0, 4),
            "svc__class_weight": [None, {0: 1, 1: 2}],
            "standardscaler": [StandardScaler(), "passthrough"],
        },
        "n_iter": 12,
        "cv": 3,
        "random_state": 0,
        "return_train_score": True,
    }
    pipeline = make_pipeline(StandardScaler(), SVC())
    search = INASearchCV(pipeline, **options).fit(X, Y)
    reference = RandomizedSearchCV(pipeline, **options).fit(X, Y)
    assert search.cv_results_.keys() == reference.cv_results_.keys()
    scores = [
        cross_val_score(clone(pipeline).set_params(**params), X, Y, cv=3).mean()
        for params in search.cv_results_["params"]
    ]
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], scores)
    assert (len(scores), search.best_score_) == (12, pytest.approx(max(scores)))
    assert search.best_estimator_.get_params()["svc__C"] == search.best_params_["svc__C"]


@pytest.mark.slow
def test_groups_sample_weights_multiple_metrics_and_n_jobs_are_supported():
    search = INASearchCV(
        LogisticRegression(),
        REGULARIZATION_SPACE,
        cv=GroupKFold(3),
        scoring=["accuracy", "neg_log_loss"],
        refit="neg_log_loss",
        random_state=1,
    )
    fit_params = {"groups": np.arange(120) % 6, "sample_weight": 1 + 9 * Y}
    sequential = clone(search).fit(X, Y, **fit_params)
    assert sequential.best_score_ == sequential.cv_results_["mean_test_neg_log_loss"].max()
    parallel = clone(search).set_params(n_jobs=2).fit(X, Y, **fit_params)
    assert parallel.best_params_ == pytest.approx(sequential.best_params_)
    assert search.fit(X, Y, groups=fit_params["groups"]).best_score_ != sequential.best_score_


def test_every_candidate_gets_the_same_folds():
    search = INASearchCV(
        LogisticRegression(),
        {"random_state": range(6)},
        cv=KFold(3, shuffle=True),
        scoring="neg_log_loss",
    )
    assert len(set(search.fit(X, Y).cv_results_["split0_test_score"])) == 1


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_failing_candidates_get_the_error_score():
    search = INASearchCV(DecisionTreeClassifier(), {"max_depth": [-2, -1, 1, 2]}, cv=2)
    with pytest.warns(FitFailedWarning):
        results = search.fit(X, Y).cv_results_
    assert list(np.isnan(results["mean_test_score"])) == list(results["param_max_depth"] < 0)
    with pytest.raises(ValueError, match="max_depth"):
        search.set_params(error_score="raise").fit(X, Y)
    with pytest.raises(ValueError, match="fits failed"):
        INASearchCV(DecisionTreeClassifier(), {"max_depth": [-2, -1]}).fit(X, Y)


def test_nested_cross_validation_works():
    search = INASearchCV(LogisticRegression(), REGULARIZATION_SPACE, cv=2)
    assert cross_val_score(search, X, Y, cv=2).mean() > 0.7


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "space"),
    [(Ridge(), {"alpha": [0.1, 1.0]}), (LogisticRegression(), {"C": [0.1, 1.0]})],
)
def test_estimator_checks_pass_as_for_randomized_search(estimator, space):
    def find_failing_checks(search_class):
        search = search_class(estimator, space, cv=2, n_iter=2, random_state=0, error_score="raise")
        return {
            result["check_name"]
            for result in check_estimator(search, on_fail=None)
            if result["status"] != "passed"
        }

    assert find_failing_checks(INASearchCV) <= find_failing_checks(RandomizedSearchCV)


def test_splitter_and_generator_cv_work_and_cv_attribute_is_preserved():
    groups = np.arange(120) % 3
    expected = cross_val_score(LogisticRegression(), X, Y, cv=LeaveOneGroupOut(), groups=groups)
    for enable_routing in (False, True):
        splitter, generator = LeaveOneGroupOut(), LeaveOneGroupOut().split(X, Y, groups)
        for cv, metadata in [(splitter, {"groups": groups}), (generator, {})]:
            search = INASearchCV(LogisticRegression(), {"random_state": [0, 1]}, cv=cv)
            with config_context(enable_metadata_routing=enable_routing):
                search.fit(X, Y, **metadata)
            assert list(search.cv_results_["mean_test_score"]) == [expected.mean()] * 2
            assert (search.cv, search.n_splits_) == (cv, 3)


class SizeDependentSplitter:
    """Has a fold for every 40 rows, so it cannot count its folds without the data."""

    def get_n_splits(self, X=None, y=None, groups=None):
        return X.shape[0] // 40

    def split(self, X, y=None, groups=None):
        return KFold(X.shape[0] // 40).split(X)


@pytest.mark.parametrize("prune", [False, True])
def test_number_of_folds_may_depend_on_the_data(prune):
    options = {"cv": SizeDependentSplitter(), "n_iter": 2, "prune": prune}
    search = INASearchCV(LogisticRegression(), {"random_state": [0, 1]}, **options).fit(X, Y)
    expected = cross_val_score(LogisticRegression(), X, Y, cv=KFold(3)).mean()
    assert (search.n_splits_, search.best_score_) == (3, pytest.approx(expected))
    assert pickle.loads(pickle.dumps(search)).fit(X[:80], Y[:80]).n_splits_ == 2


@pytest.mark.parametrize("prune", [False, True])
def test_search_stays_guided_with_more_jobs_than_fits(prune):
    result_counts = []

    class RecordingStrategy(ina.Adaptive):
        def local_points(self, history, rng):
            result_counts.append(len(history))
            return super().local_points(history, rng)

    options = {"n_iter": 20, "cv": 2, "n_jobs": 64, "prune": prune, "random_state": 0}
    search = INASearchCV(
        Ridge(), {"alpha": ina.Float(0, 9)}, strategy=RecordingStrategy(), **options
    )
    with parallel_config(backend="threading"):
        search.fit(X, Y)
    assert len(set(result_counts) - {0}) >= 3
