"""Cross-validates one fold at a time, so that unpromising candidates can be pruned."""

import copy
import itertools
import math
from dataclasses import replace
from typing import Any

import ina_async as ina

from .evaluation import CandidateEvaluator, FoldCounter, FoldResult
from .grids import Params
from .metric_selection import MetricSelector


class OneFoldAtATime(FoldCounter):
    """Reports one split, so that scikit-learn expects one fit per candidate."""

    def get_n_splits(self, *data: Any, **metadata: Any) -> int:
        super().get_n_splits(*data, **metadata)
        return 1


class FoldPruner:
    """Reports each candidate's running mean score to a pruning rule after every fold."""

    def __init__(
        self, rule: ina.PruningRule, evaluator: CandidateEvaluator, metric_selector: MetricSelector
    ) -> None:
        self._rule = rule
        self._evaluator = evaluator
        self._metric_selector = metric_selector
        self._trial_numbers = itertools.count()

    def evaluate_candidates(self, candidates: list[Params]) -> list[ina.Outcome]:
        rules = [copy.deepcopy(self._rule) for _ in candidates]
        reports_by_candidate: list[dict[int, float]] = [{} for _ in candidates]

        def should_continue(index: int, folds: list[FoldResult]) -> bool:
            reports = reports_by_candidate[index]
            score = reports[len(folds) - 1] = self._metric_selector.compute_score(folds)
            # A failed candidate continues, so that each failing fold gets `error_score`.
            return not (math.isfinite(score) and rules[index].should_prune(dict(reports)))

        outcomes = []
        results = self._evaluator.evaluate_fold_by_fold(candidates, should_continue)
        for candidate, folds, reports in zip(
            candidates, results, reports_by_candidate, strict=True
        ):
            if len(folds) == self._evaluator.fold_count:
                outcome = ina.Outcome.of(score := self._metric_selector.compute_score(folds))
                reports[len(folds) - 1] = score
            else:
                outcome = ina.Outcome(ina.Status.PRUNED)
            finite_reports = {
                step: score for step, score in reports.items() if math.isfinite(score)
            }
            outcomes.append(outcome := replace(outcome, reports=finite_reports))
            trial = ina.Trial(next(self._trial_numbers), candidate, ina.Horizon.INITIAL)
            self._rule.learn(trial.apply_outcome(outcome), ina.Direction.MAXIMIZE)
        return outcomes
