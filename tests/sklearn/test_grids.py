import numpy as np
import pytest
from joblib import parallel_config
from scipy import stats
from sklearn.datasets import make_classification
from sklearn.svm import SVC

import ina_async as ina
from ina_async.sklearn import INASearchCV

X, Y = make_classification(120, 8, random_state=0)


class FlooredUniform(stats.rv_continuous):
    """A nominally continuous distribution whose samples disagree with its `ppf`."""

    def _ppf(self, probability):
        return 3 * probability

    def _rvs(self, size=None, random_state=None):
        return np.floor(random_state.uniform(0, 3, size))


def collect_searched_values(estimator, space, n_iter=12, **options):
    search = INASearchCV(estimator, space, n_iter=n_iter, cv=2, random_state=0, **options)
    return [params.get("value") for params in search.fit(X, Y).cv_results_["params"]]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (stats.rv_discrete(values=([0.01, 0.1, 0.5, 7], [0.2, 0.3, 0.5, 0])), [0.01, 0.1, 0.5]),
        (stats.uniform(1, 0), [1.0]),
        (stats.randint(1, 3.0, loc=2), [3, 4]),
        (FlooredUniform()(), [0.0, 1.0, 2.0]),
        (stats.multinomial(2, [0.5, 0.5]), [[[0, 2]], [[1, 1]], [[2, 0]]]),
        (stats.randint(np.array([0, 5]), np.array([2, 6])), [[0, 5], [1, 5]]),
        (range(9, 0, -4), [1, 5, 9]),
        (["a", "b", "a", None, None], ["a", "b", None]),
        ([1, np.int64(1), 1.0, True, np.nan, float("nan")], [1, 1.0, True, np.nan]),
        ([(1, 2), (1, 2), {0: 1, 1: 2}, {1: 2, 0: 1}], [(1, 2), {1: 2, 0: 1}]),
        ([np.ones(2), np.ones(2), np.zeros(2)], [[1.0, 1.0], [0.0, 0.0]]),
        ([SVC(), SVC(), SVC(C=2)], [SVC(), SVC(C=2)]),
    ],
)
def test_each_possible_value_is_evaluated_exactly_once(stub_estimator, values, expected):
    searched = collect_searched_values(stub_estimator, {"value": values})
    actual = [value.tolist() if hasattr(value, "tolist") else value for value in searched]
    assert sorted(map(repr, actual)) == sorted(map(repr, expected))


@pytest.mark.parametrize(
    ("values", "is_in_support"),
    [
        (range(1, 2**62, 3), lambda value: value % 3 == 1 and type(value) is int),
        (range(2**31), lambda value: 0 <= value < 2**31),
        (stats.zipf(1.1), lambda value: value >= 1),
        (stats.vonmises(1, loc=3), lambda value: abs(value) <= np.pi),
        (stats.norm([0, 100]), lambda value: value[0] < 50 < value[1]),
    ],
)
def test_large_spaces_produce_distinct_values_in_the_support(stub_estimator, values, is_in_support):
    searched = collect_searched_values(stub_estimator, {"value": values})
    assert len(set(map(repr, searched))) == 12
    assert all(map(is_in_support, searched))


@pytest.mark.parametrize("n_jobs", [1, 8])
def test_overlapping_grids_produce_n_iter_distinct_candidates(stub_estimator, n_jobs):
    grids = [{"value": [1, 2, 3]}, {"value": [3, 2, 1]}, {"value": range(2, 5)}]
    with parallel_config(backend="threading"):
        searched = collect_searched_values(stub_estimator, grids, n_iter=4, n_jobs=n_jobs)
    assert sorted(searched) == [1, 2, 3, 4]


def test_list_of_grids_with_conditions_is_exhausted():
    grids = [
        {"kernel": ["linear"], "C": [1, 2]},
        {
            "kernel": ina.Choice(["rbf", "poly"]),
            "degree": ina.Int(2, 3, when={"kernel": "poly"}),
            "C": 5,
        },
    ]
    candidates = INASearchCV(SVC(), grids, n_iter=50, cv=2).fit(X, Y).cv_results_["params"]
    assert sorted(tuple(params.values()) for params in candidates) == [
        ("linear", 1),
        ("linear", 2),
        ("poly", 2, 5),
        ("poly", 3, 5),
        ("rbf", 5),
    ]
