"""Compare the fits that `INASearchCV` and `RandomizedSearchCV` need to reach the same score."""

import warnings

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import loguniform, randint, uniform
from sklearn.datasets import load_diabetes, load_digits, load_wine
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from ina_async.sklearn import INASearchCV

from . import metrics
from .common import print_header, print_row

CANDIDATE_COUNT = 60
SEED_COUNT = 7
MAX_ROW_COUNT = 600
#: The data set loader, the estimator and the parameter distributions.
TASKS = {
    "SVC, digits": (
        load_digits,
        SVC(),
        {"C": loguniform(1e-2, 1e4), "gamma": loguniform(1e-6, 1), "kernel": ["rbf", "sigmoid"]},
    ),
    "SVR, diabetes": (
        load_diabetes,
        SVR(),
        {"C": loguniform(1e-1, 1e4), "gamma": loguniform(1e-2, 1e3), "epsilon": uniform(0, 60)},
    ),
    "Boosting, diabetes": (
        load_diabetes,
        GradientBoostingRegressor(n_estimators=40, random_state=0),
        {
            "learning_rate": loguniform(1e-2, 1),
            "max_depth": randint(1, 8),
            "min_samples_leaf": randint(1, 60),
            "subsample": uniform(0.3, 0.7),
            "max_features": uniform(0.1, 0.9),
        },
    ),
    "SGD pipeline, wine": (
        load_wine,
        make_pipeline(
            StandardScaler(), SGDClassifier(loss="log_loss", penalty="elasticnet", random_state=0)
        ),
        {"sgdclassifier__alpha": loguniform(1e-6, 10), "sgdclassifier__l1_ratio": uniform(0, 1)},
    ),
}


def run_search(search_class, task_name, seed):
    """Return the lowest negated test score so far, after each candidate."""
    warnings.simplefilter("ignore")
    load_dataset, estimator, distributions = TASKS[task_name]
    features, target = load_dataset(return_X_y=True)
    search = search_class(
        estimator,
        distributions,
        n_iter=CANDIDATE_COUNT,
        cv=3,
        scoring="neg_log_loss" if load_dataset is load_wine else None,
        random_state=seed,
        refit=False,
    )
    search.fit(features[:MAX_ROW_COUNT], target[:MAX_ROW_COUNT])
    return np.fmin.accumulate(-search.cv_results_["mean_test_score"])


def run_all_seeds(search_class, task_name):
    jobs = (delayed(run_search)(search_class, task_name, seed) for seed in range(SEED_COUNT))
    return np.array(Parallel(-1)(jobs))


def main():
    print_header("Task", "Speed-up in fits", "`INASearchCV`", "`RandomizedSearchCV`")
    speedups = []
    for task_name in TASKS:
        ina_losses = run_all_seeds(INASearchCV, task_name)
        random_losses = run_all_seeds(RandomizedSearchCV, task_name)
        speedups.append(metrics.compute_speedup(ina_losses, random_losses))
        final_scores = (-np.median(losses[:, -1]) for losses in (ina_losses, random_losses))
        print_row(task_name, f"{speedups[-1]:.1f}", *(f"{score:.4f}" for score in final_scores))
    print_row("Geometric mean", f"{metrics.compute_geometric_mean(speedups):.1f}", "", "")
