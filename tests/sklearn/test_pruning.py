import numpy as np
import pytest
from joblib import parallel_config
from scipy import stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score

import ina_async as ina
from ina_async.sklearn import INASearchCV

X, Y = make_classification(120, 8, random_state=0)
REGULARIZATION_SPACE = {"C": stats.loguniform(1e-4, 10)}


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("enable_routing", "n_jobs"), [(False, 1), (True, 3)])
def test_pruned_candidates_skip_folds_and_others_are_fully_scored(enable_routing, n_jobs):
    splitter, groups = GroupKFold(4), np.arange(120) % 8
    options = {"scoring": ["neg_log_loss", "accuracy"], "refit": "neg_log_loss", "n_jobs": n_jobs}
    options |= {"n_iter": 20, "cv": splitter, "random_state": 0, "return_train_score": True}
    search = clone(
        INASearchCV(LogisticRegression(), REGULARIZATION_SPACE, prune=ina.Pruner(), **options)
    )
    with config_context(enable_metadata_routing=enable_routing), parallel_config("threading"):
        results = search.fit(X, Y, groups=groups).cv_results_
    is_pruned = results["pruned"]
    assert is_pruned.any() and not is_pruned[search.best_index_]
    assert (type(search.cv), search.n_splits_) == (GroupKFold, 4)
    assert list(np.isnan(results["mean_test_accuracy"])) == list(is_pruned)
    for index, params in enumerate(results["params"]):
        scores = np.array([results[f"split{fold}_test_neg_log_loss"][index] for fold in range(4)])
        model, was_fitted = LogisticRegression(**params), np.isfinite(scores)
        expected = cross_val_score(model, X, Y, groups=groups, cv=splitter, scoring="neg_log_loss")
        assert was_fitted[0] and was_fitted[-1] != is_pruned[index]
        assert list(scores[was_fitted]) == list(expected[was_fitted])


def test_pruning_every_candidate_raises_config_error():
    class AlwaysPrune:
        def learn(self, trial, direction): ...

        def should_prune(self, reports):
            return True

    search = INASearchCV(LogisticRegression(), REGULARIZATION_SPACE, n_iter=3, prune=AlwaysPrune())
    with pytest.raises(ina.ConfigError, match="pruned all 3 candidates"):
        search.fit(X, Y)


def test_failed_candidates_get_the_error_score_with_pruning():
    search = INASearchCV(LogisticRegression(), {"C": [-1, 1]}, cv=3, prune=True, error_score=0)
    with pytest.warns(FitFailedWarning):
        results = search.fit(X, Y).cv_results_
    assert (search.best_params_, min(results["mean_test_score"])) == ({"C": 1}, 0)
    with pytest.raises(ina.ConfigError, match="prune='yes'"):
        search.set_params(prune="yes").fit(X, Y)
