"""Reduces the metrics of a candidate's folds to the one score that the search maximizes."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

import ina_async as ina

from .evaluation import FoldResult

#: scikit-learn's name for the metric when there is only one.
SINGLE_METRIC_NAME = "score"

#: The type of the `follow` argument of `INASearchCV`.
FollowOption = str | Callable[[dict[str, float]], float] | None


class MetricSelector:
    """Applies `follow` and `refit`, and validates them as soon as the metric names are known."""

    def __init__(self, follow: FollowOption, refit: Any, scoring: Any) -> None:
        if not (follow is None or isinstance(follow, str) or callable(follow)):
            raise ina.ConfigError(f"follow={follow!r}: expected a metric name or a callable")
        self._follow = follow
        self._refit = refit
        self._scoring = scoring
        # If `scoring` is a callable, its metric names are unknown until it has returned.
        if isinstance(scoring, list | tuple | set | dict) and not callable(follow):
            self._select_metric(scoring)

    def compute_score(self, folds: list[FoldResult]) -> float:
        """Return the score to maximize, or NaN if a fit failed."""
        if any(fold["fit_error"] for fold in folds):
            return math.nan
        fold_metrics = [
            scores if isinstance(scores, dict) else {SINGLE_METRIC_NAME: scores}
            for scores in (fold["test_scores"] for fold in folds)
        ]
        means = {
            name: float(np.mean([metrics[name] for metrics in fold_metrics]))
            for name in fold_metrics[0]
        }
        return self._follow(means) if callable(self._follow) else means[self._select_metric(means)]

    def _select_metric(self, metrics: Collection[str]) -> str:
        # The iteration order of a set differs between processes.
        names = sorted(metrics) if isinstance(self._scoring, set) else list(metrics)
        if names == [SINGLE_METRIC_NAME] and self._follow in (None, self._scoring):
            return SINGLE_METRIC_NAME
        if isinstance(self._follow, str):
            if self._follow not in names:
                raise ina.ConfigError(f"follow={self._follow!r} is not one of the metrics {names}")
            return self._follow
        if callable(self._refit) and len(names) > 1:
            raise ina.ConfigError(
                f"refit is a callable, so it does not specify which of {names} to maximize; pass "
                f"follow={names[-1]!r}, another metric name, or a callable that maps a dict of "
                "mean scores to the number to maximize"
            )
        return self._refit if isinstance(self._refit, str) and self._refit in names else names[0]
