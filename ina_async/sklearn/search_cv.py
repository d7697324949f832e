"""The `INASearchCV` estimator and its ask, cross-validate and tell loop."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv

# scikit-learn documents this class and its `_run_search` as the extension point for searches.
# The only other private name that is used here is `_format_results`.
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import check_random_state, check_scalar

import ina_async as ina

from ..scheduling.pruning import create_pruning_rule
from .default_space import create_default_space
from .evaluation import FOLD_RESULTS_KEY, CachedSplitter, CandidateEvaluator, FoldCounter
from .grids import GridSpace, Params
from .metric_selection import FollowOption, MetricSelector
from .proposals import CandidateProposer
from .pruning import FoldPruner, OneFoldAtATime

#: The candidates of a batch cannot learn from each other, so `n_iter` is split into about this
#: many batches or more, even if that leaves jobs idle.
MIN_BATCH_COUNT = 5


class INASearchCV(BaseSearchCV):  # type: ignore[misc]
    """A cross-validated search that uses the scores so far to propose each new candidate.

    It is a drop-in replacement for `RandomizedSearchCV`, with the same methods and attributes.

    Parameters
    ----------
    estimator : estimator
        The estimator to tune. It needs a `score` method unless `scoring` is set.
    space : dict or list of dicts, default=None
        Maps each parameter name to an ina_async `Float`, `Int` or `Choice`, a list, a range, an
        object with an `rvs` method such as a scipy distribution, or a constant. With a list of
        dicts, each candidate comes from one of them. The default is the preset of the estimator,
        or of a pipeline's last step. The first candidate is then the estimator as it is.
    n_iter : int, default=10
        The maximum number of candidates. No candidate is evaluated twice, so the search ends
        early if the space has fewer.
    scoring : str, callable, list or dict, default=None
        One or more metrics, as elsewhere in scikit-learn. None uses the estimator's `score`.
    n_jobs : int, default=None
        The number of parallel fits; -1 uses all cores. The folds of a candidate run in parallel.
        Several candidates run in parallel only when there are more jobs than folds, and then at
        most a fifth of `n_iter` at a time, so that the search stays guided.
    refit : bool, str or callable, default=True
        Whether to fit the best candidate on all the data. With several metrics, the name of the
        metric that selects it. A callable receives `cv_results_` and returns the best index.
    cv : int, splitter or iterable, default=None
        The cross-validation splits; five folds by default. Every candidate uses the same splits.
    verbose : int, default=0
        The verbosity of scikit-learn's messages about the fits.
    pre_dispatch : int or str, default="2*n_jobs"
        The number of fits that are queued at once, which limits the copies of the data.
    random_state : int, RandomState or None, default=None
        Seeds the search.
    error_score : "raise" or float, default=nan
        The score of a failed fit in `cv_results_`. With "raise", the fit's error is raised.
    return_train_score : bool, default=False
        Whether `cv_results_` includes the scores on the training folds.
    strategy : str or Strategy, default="guided"
        How candidates are proposed: "guided", "adaptive", "classic", "random", "grid" or a plugin.
    follow : str or callable, default=None
        What the search maximizes: a metric name, or a callable that maps a dict of a candidate's
        mean test scores to a number. The default is the metric that `refit` names, or else the
        first metric. It is required when there are several metrics and `refit` is a callable.
    prune : bool, Pruner or PruningRule, default=False
        Whether to skip the remaining folds of an unpromising candidate. In `cv_results_`, its
        skipped folds and its means are NaN, and the column "pruned" is True.
    param_distributions : dict or list of dicts, default=None
        The name that `RandomizedSearchCV` uses for `space`. Pass only one of the two.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_
        The best candidate's parameters, mean test score, row in `cv_results_` and refitted model.
    cv_results_ : dict of arrays
        The parameters, scores and times of every candidate, in evaluation order.

    Examples
    --------
    >>> search = INASearchCV(SVC(), n_iter=20)
    >>> search.fit(X, y).best_params_
    """

    def __init__(
        self,
        estimator: Any,
        space: Any = None,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: Any = np.nan,
        return_train_score: bool = False,
        strategy: str | ina.Strategy = "guided",
        follow: FollowOption = None,
        prune: bool | ina.PruningRule = False,
        param_distributions: Any = None,
    ) -> None:
        super().__init__(
            estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.space = space
        self.param_distributions = param_distributions
        self.n_iter = n_iter
        self.random_state = random_state
        self.strategy = strategy
        self.follow = follow
        self.prune = prune

    def set_params(self, **params: Any) -> Any:
        """Set parameters. Setting either `space` or `param_distributions` clears the other."""
        space_names = ("space", "param_distributions")
        sets_space = any(params.get(name) is not None for name in space_names)
        return super().set_params(**dict.fromkeys(space_names if sets_space else ()) | params)

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Run the search, then refit the best candidate on all of `X` and `y`.

        `params` are passed to the estimator's `fit`, the scorer and the splitter, as in
        `RandomizedSearchCV.fit`; for example `groups` and `sample_weight`.
        """
        # `_run_search` needs the splitter, which depends on `y`, but it receives neither.
        original_cv = self.cv  # type: ignore[has-type]
        splitter = check_cv(original_cv, y, classifier=is_classifier(self.estimator))
        is_pruning = create_pruning_rule(self.prune) is not None
        self.cv = fold_counter = (OneFoldAtATime if is_pruning else FoldCounter)(splitter)
        try:
            super().fit(X, y, **params)
        finally:
            self.cv = original_cv
        self.n_splits_ = fold_counter.fold_count  # With OneFoldAtATime, it has been set to 1.
        return self

    def _run_search(self, evaluate_candidates: Callable[..., Params]) -> None:
        if self.space is not None and self.param_distributions is not None:
            raise ina.ConfigError("pass only one of space and param_distributions")
        check_scalar(self.n_iter, "n_iter", Integral, min_val=1)
        metric_selector = MetricSelector(self.follow, self.refit, self.scoring)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        grids = self.param_distributions if self.space is None else self.space
        baseline = None
        if grids is None:
            grids, settings = create_default_space(self.estimator), self.estimator.get_params()
            baseline = {name: settings[name] for name in grids}
        grid_space = GridSpace(grids, seed, self.n_iter)
        proposer = CandidateProposer(grid_space, self.strategy, seed, self.n_iter, baseline)
        rule = create_pruning_rule(self.prune, by_fold=True)
        splitter = CachedSplitter(self.cv)
        evaluator = CandidateEvaluator(evaluate_candidates, splitter, self.error_score)
        # Without pruning, a candidate's folds run in parallel.
        jobs_per_candidate = max(splitter.fold_count, 1) if rule is None else 1
        batch_size = min(
            math.ceil(effective_n_jobs(self.n_jobs) / jobs_per_candidate),
            math.ceil(self.n_iter / MIN_BATCH_COUNT),
        )
        if rule is None:
            while batch := proposer.ask(batch_size):
                results = evaluator.evaluate_all_folds(batch)
                for candidate, folds in zip(batch, results, strict=True):
                    proposer.tell(candidate, metric_selector.compute_score(folds))
        else:
            pruner = FoldPruner(rule, evaluator, metric_selector)
            while batch := proposer.ask(batch_size):
                outcomes = pruner.evaluate_candidates(batch)
                for candidate, outcome in zip(batch, outcomes, strict=True):
                    proposer.tell(candidate, outcome)
        evaluator.fill_cv_results(super()._format_results, is_pruning=rule is not None)

    def _format_results(
        self, candidate_params: Any, n_splits: int, out: Any, more_results: Any = None
    ) -> Params:
        # Formatting after every batch would take quadratic time, and would repeat its warnings.
        return {FOLD_RESULTS_KEY: out}
