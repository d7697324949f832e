"""Cross-validates batches of candidates through scikit-learn's `evaluate_candidates` callback."""

import math
import warnings
from collections.abc import Callable
from typing import Any

from sklearn.exceptions import FitFailedWarning
from sklearn.utils.metadata_routing import get_routing_for_object

import ina_async as ina

from .grids import Params

#: scikit-learn's record of one fit, with keys such as "fit_error", "test_scores" and "fit_time".
FoldResult = dict[str, Any]
#: The key under which `INASearchCV._format_results` returns the unformatted list of fold results.
FOLD_RESULTS_KEY = "folds"
#: The column of `cv_results_` that marks the candidates whose remaining folds were skipped.
PRUNED_COLUMN = "pruned"


class FoldCounter:
    """Wraps `splitter`, and records its number of folds when scikit-learn asks for it.

    The number can depend on the data and on routed metadata, which only scikit-learn's call has.
    scikit-learn stores an instance on the fitted search, so pickled searches depend on the names
    and modules of this class and its subclass.
    """

    def __init__(self, splitter: Any) -> None:
        self.splitter = splitter
        self.fold_count = 0

    def get_n_splits(self, *data: Any, **metadata: Any) -> int:
        self.fold_count = int(self.splitter.get_n_splits(*data, **metadata))
        return self.fold_count

    def split(self, *data: Any, **metadata: Any) -> Any:
        return self.splitter.split(*data, **metadata)

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.splitter)


class CachedSplitter:
    """Caches a splitter's first splits, so that all candidates get the same shuffled folds."""

    def __init__(self, splitter: FoldCounter) -> None:
        self._splitter = splitter
        self._splits: list[Any] | None = None
        self.fold_count = splitter.fold_count

    def split(self, *data: Any, **metadata: Any) -> list[Any]:
        if self._splits is None:
            splits = list(self._splitter.split(*data, **metadata))
            if len(splits) != self.fold_count:
                raise ina.ConfigError(
                    f"cv.split and cv.get_n_splits return inconsistent results: {len(splits)} "
                    f"splits, but a count of {self.fold_count}; correct the splitter"
                )
            self._splits = splits
        return self._splits


class SingleFoldSplitter:
    """Returns only the split of `splitter` at `fold_index`."""

    def __init__(self, splitter: CachedSplitter, fold_index: int) -> None:
        self._splitter = splitter
        self._fold_index = fold_index

    def split(self, *data: Any, **metadata: Any) -> list[Any]:
        return self._splitter.split(*data, **metadata)[self._fold_index : self._fold_index + 1]


class CandidateEvaluator:
    """Collects the fold results of every candidate, including batches in which every fit fails."""

    def __init__(
        self, evaluate_candidates: Callable[..., Params], splitter: CachedSplitter, error_score: Any
    ) -> None:
        self._evaluate_candidates = evaluate_candidates
        self._splitter = splitter
        self._error_score = error_score
        self.fold_count = splitter.fold_count
        self._candidates: list[Params] = []
        #: One list per candidate. That of a pruned candidate is shorter than `fold_count`.
        self._folds_by_candidate: list[list[FoldResult]] = []
        self._batch_errors: list[ValueError] = []
        #: The dict that scikit-learn keeps a reference to, and exposes as `cv_results_`.
        self._cv_results: Params = {}

    def evaluate_all_folds(self, candidates: list[Params]) -> list[list[FoldResult]]:
        """Return the fold results of each candidate."""
        folds_by_candidate = self._fit_batch(candidates, self._splitter)
        self._candidates += candidates
        self._folds_by_candidate += folds_by_candidate
        return folds_by_candidate

    def evaluate_fold_by_fold(
        self, candidates: list[Params], should_continue: Callable[[int, list[FoldResult]], bool]
    ) -> list[list[FoldResult]]:
        """Return the fold results of each candidate, fitting one fold at a time.

        Between folds, `should_continue` receives a candidate's index and its results so far.
        """
        folds_by_candidate: list[list[FoldResult]] = [[] for _ in candidates]
        active_indices = list(range(len(candidates)))
        while active_indices:
            fold_index = len(folds_by_candidate[active_indices[0]])
            batch_results = self._fit_batch(
                [candidates[index] for index in active_indices],
                SingleFoldSplitter(self._splitter, fold_index),
            )
            for index, folds in zip(active_indices, batch_results, strict=True):
                folds_by_candidate[index] += folds
            has_next_fold = fold_index + 1 < self.fold_count
            active_indices = [
                index
                for index in active_indices
                if has_next_fold and should_continue(index, folds_by_candidate[index])
            ]
        self._candidates += candidates
        self._folds_by_candidate += folds_by_candidate
        return folds_by_candidate

    def fill_cv_results(self, format_results: Callable[..., Params], is_pruning: bool) -> None:
        """Fill `cv_results_`, with `error_score` for failed batches and NaN for skipped folds."""
        if not self._cv_results:
            raise self._batch_errors[0]
        if self._batch_errors:
            scope = "on a fold" if is_pruning else "on every fold"
            message = f"Some candidates failed {scope}. The first error:{self._batch_errors[0]}"
            warnings.warn(message, FitFailedWarning, stacklevel=2)
        successful_fold = next(
            fold for fold in self._cv_results.pop(FOLD_RESULTS_KEY) if fold["fit_error"] is None
        )
        failed_fold = _create_placeholder_fold(successful_fold, self._error_score)
        skipped_fold = _create_placeholder_fold(successful_fold, math.nan)
        is_pruned = [len(folds) < self.fold_count for folds in self._folds_by_candidate]
        if all(is_pruned):  # scikit-learn would select the first candidate as the best.
            raise ina.ConfigError(
                f"prune: the rule pruned all {len(is_pruned)} candidates, so none has a score; "
                "use a less aggressive rule"
            )
        all_folds = []
        for folds in self._folds_by_candidate:
            all_folds += [failed_fold | fold for fold in folds]
            all_folds += [skipped_fold] * (self.fold_count - len(folds))
        extra_columns = {PRUNED_COLUMN: is_pruned} if is_pruning else None
        with warnings.catch_warnings():
            if any(is_pruned):
                warnings.filterwarnings("ignore", "One or more of the .* scores are non-finite")
            self._cv_results.update(
                format_results(self._candidates, self.fold_count, all_folds, extra_columns)
            )

    def _fit_batch(
        self, candidates: list[Params], splitter: CachedSplitter | SingleFoldSplitter
    ) -> list[list[FoldResult]]:
        is_single_fold = isinstance(splitter, SingleFoldSplitter)
        fit_count = len(candidates) * (1 if is_single_fold else self.fold_count)
        try:
            self._cv_results = self._evaluate_candidates(candidates, cv=splitter)
            folds = self._cv_results[FOLD_RESULTS_KEY][-fit_count:]
        except ValueError as error:
            has_every_fit_failed = f"All the {fit_count} fits failed" in str(error)
            if not has_every_fit_failed or self._error_score == "raise":
                raise
            self._batch_errors.append(error)
            folds = [{"fit_error": str(error)}] * fit_count
        chunk_size = len(folds) // len(candidates)
        return [folds[start : start + chunk_size] for start in range(0, len(folds), chunk_size)]


def _create_placeholder_fold(template: FoldResult, score: Any) -> FoldResult:
    """Return a result with the keys of `template`, `score` for every score and 0 for the rest."""
    if isinstance(template["test_scores"], dict):
        score = dict.fromkeys(template["test_scores"], score)
    return {key: score if key.endswith("_scores") else 0.0 for key in template}
