import pytest
from scipy import stats
from sklearn.datasets import make_classification

import ina_async as ina
from ina_async.sklearn import INASearchCV

X, Y = make_classification(120, 8, random_state=0)


def compute_negative_distances(estimator, X, y):
    return {"low": -abs(estimator.value - 0.1), "high": -abs(estimator.value - 0.9)}


@pytest.mark.parametrize("follow", ["high", lambda means: means["high"] - 1])
def test_callable_refit_requires_follow(stub_estimator, follow):
    search = INASearchCV(
        stub_estimator,
        {"value": stats.uniform()},
        n_iter=20,
        cv=2,
        refit=lambda results: results["mean_test_high"].argmax(),
        random_state=0,
    )
    for scoring in (["r2", "accuracy"], compute_negative_distances):
        with pytest.raises(ina.ConfigError, match="pass follow="):
            search.set_params(scoring=scoring).fit(X, Y)
    with pytest.raises(ina.ConfigError, match="'hihg' is not one of"):
        search.set_params(follow="hihg").fit(X, Y)
    search.set_params(follow=follow).fit(X, Y)
    assert search.best_params_["value"] == pytest.approx(0.9, abs=0.005)
