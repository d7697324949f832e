import pytest
from sklearn.base import BaseEstimator


class StubEstimator(BaseEstimator):
    """Accepts any parameter values and always scores 0."""

    def __init__(self, value=None, other=None):
        self.value, self.other = value, other

    def fit(self, X, y):
        return self

    def score(self, X, y):
        return 0.0


@pytest.fixture
def stub_estimator():
    return StubEstimator()
