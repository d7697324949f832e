"""Measure the speed-up of pruning, against no pruning and against Optuna."""

import argparse
import functools
import itertools
import logging
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

import ina_async as ina

from . import curves, metrics, yahpo
from .common import JOB_COUNT, print_header, print_row
from .optimizers import suggest_params
from .training import speedup, steps
from .training.models import MODELS
from .training.tables import HELD_OUT_TABLES

PRUNED = "`prune=True`"
UNPRUNED = "`prune=False`"
TPE = "TPE, no pruner"
MEDIAN_TPE = "TPE, median pruner"
OPTUNA_PRUNER_NAMES = {TPE: "NopPruner", MEDIAN_TPE: "MedianPruner"}
#: A run's budget is the mean cost of this many trials of TPE without a pruner.
BUDGET_TRIAL_COUNT = 40
#: Limits the run time with a pruner that prunes nearly every trial at its first step.
MAX_TRIAL_COUNT = 400
#: A score so far is capped at this multiple of the best, which also stands for no score yet.
MAX_RELATIVE_SCORE = 10


class Workload(NamedTuple):
    title: str
    space: dict
    task_names: tuple[str, ...]
    #: Takes a task's name and params, and yields each step's intermediate score and cost.
    iter_steps: Callable
    seed_count: int
    #: Selects the score of a trial from its intermediate scores.
    select_score: Callable = operator.itemgetter(-1)


WORKLOADS = {
    "boosting": Workload(
        "LightGBM with early stopping, in rounds",
        steps.BOOSTING_SPACE,
        HELD_OUT_TABLES,
        steps.iter_boosting_rounds,
        seed_count=2,
        select_score=min,
    ),
    "folds": Workload(
        "A support vector machine on five folds, in CPU seconds",
        MODELS["svm"].space,
        HELD_OUT_TABLES,
        functools.partial(steps.iter_folds, "svm"),
        seed_count=1,
    ),
    "epochs": Workload(
        "LCBench, in epochs",
        yahpo.LCBENCH_SPACE,
        tuple(yahpo.TASK_IDS["report"]["lcbench"].split()),
        yahpo.iter_lcbench_epochs,
        seed_count=4,
    ),
}


def iter_ina_trials(workload, task_name, seed, pruning_rule):
    """Yield each trial's score, which is None if it is pruned, and its cost."""
    search = ina.Search(workload.space, seed=seed)

    def objective(params):
        scores = []
        for step, (score, cost) in enumerate(workload.iter_steps(task_name, params)):
            scores.append(score)
            costs.append(cost)
            ina.report(score, step)
        return workload.select_score(scores)

    while trial := search.ask():
        costs = []
        outcome = ina.Task(trial.number, trial.params, pruning_rule=pruning_rule).run(objective)
        search.tell(trial, replace(outcome, seconds=None))
        finished_trial = trial.apply_outcome(outcome)
        if pruning_rule:
            pruning_rule.learn(finished_trial, ina.Direction.MINIMIZE)
        yield finished_trial.score, sum(costs)


def iter_optuna_trials(workload, task_name, seed, pruner_name):
    """Yield the same pairs as `iter_ina_trials`, for Optuna's TPE with one of its pruners."""
    import optuna

    optuna.logging.set_verbosity(logging.ERROR)
    sampler, pruner = optuna.samplers.TPESampler(seed=seed), getattr(optuna.pruners, pruner_name)()
    study, space = optuna.create_study(sampler=sampler, pruner=pruner), ina.Space(workload.space)
    while trial := study.ask():
        scores, total_cost, final_score = [], 0, None
        params = suggest_params(trial, space)
        for step, (score, cost) in enumerate(workload.iter_steps(task_name, params)):
            scores.append(score)
            total_cost += cost
            trial.report(score, step)
            if trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, final_score := workload.select_score(scores))
        yield final_score, total_cost


def build_curve(trials, budget):
    """Return the best score so far and the cumulative cost of each trial, until `budget`."""
    best_score, total_cost, rows = math.inf, 0.0, []
    for score, cost in trials:
        total_cost += cost
        best_score = min(best_score, math.inf if score is None else score)
        rows.append((best_score, total_cost))
        if total_cost >= budget:
            break
    return np.array(rows)


def get_curve(workload_name, tuner, task_name, seed, budget):
    """Return one run's curve, cached."""
    is_optuna, workload = tuner in OPTUNA_PRUNER_NAMES, WORKLOADS[workload_name]
    label = OPTUNA_PRUNER_NAMES.get(tuner) or f"{tuner == PRUNED}-{curves.compute_source_digest()}"
    path = curves.CACHE_DIRECTORY / f"pruning-{label}" / f"{workload_name}_{task_name}_{seed}.npy"
    if not path.exists():
        seed = seed * len(workload.task_names) + workload.task_names.index(task_name)
        if is_optuna:
            trials = iter_optuna_trials(workload, task_name, seed, OPTUNA_PRUNER_NAMES[tuner])
        else:
            rule = ina.Pruner() if tuner == PRUNED else None
            trials = iter_ina_trials(workload, task_name, seed, rule)
        trial_count = BUDGET_TRIAL_COUNT if tuner == TPE else MAX_TRIAL_COUNT
        curves.save_curve(path, build_curve(itertools.islice(trials, trial_count), budget))
    return np.load(path)


def get_curves(workload_name, tuner, budgets):
    """Return nested lists of curves, by task and seed. `budgets` has an entry for each task."""
    workload = WORKLOADS[workload_name]
    return [
        Parallel(JOB_COUNT)(
            delayed(get_curve)(workload_name, tuner, task_name, seed, budget)
            for seed in range(workload.seed_count)
        )
        for task_name, budget in zip(workload.task_names, budgets, strict=True)
    ]


def run_tuners(workload_name):
    """Return each tuner's log regrets by task and unit of cost, and its mean trial count."""
    task_count = len(WORKLOADS[workload_name].task_names)
    results = {TPE: get_curves(workload_name, TPE, [math.inf] * task_count)}
    budgets = [np.mean([curve[-1, 1] for curve in runs]) for runs in results[TPE]]
    results |= {t: get_curves(workload_name, t, budgets) for t in (MEDIAN_TPE, UNPRUNED, PRUNED)}
    resample = functools.partial(metrics.resample_by_time, count=speedup.LEVEL_TRIAL_COUNTS[-1])
    scores = {t: np.array(list(map(resample, runs, budgets))) for t, runs in results.items()}
    best_scores = np.min(list(scores.values()), axis=(0, 2, 3))
    max_scores = MAX_RELATIVE_SCORE * best_scores[:, None, None]
    return (
        {
            t: speedup.compute_log_regrets(s.clip(max=max_scores), best_scores)
            for t, s in scores.items()
        },
        {t: np.mean([len(c) for runs in table for c in runs]) for t, table in results.items()},
    )


def main(*arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks pruning", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    peers = (UNPRUNED, MEDIAN_TPE, TPE)
    print_header(f"{PRUNED} against", *peers, "Trials of each")
    for name in parser.parse_args(arguments).workloads:
        log_regrets, trial_counts = run_tuners(name)
        print_row(
            WORKLOADS[name].title,
            *(speedup.format_speedup(log_regrets[PRUNED], log_regrets[peer]) for peer in peers),
            ", ".join(f"{trial_counts[tuner]:.0f}" for tuner in (PRUNED, *peers)),
        )
