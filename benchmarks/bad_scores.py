"""Compare the regret when some trials return a huge score with the regret when they return NaN."""

import math

import numpy as np

import ina_async as ina

from .common import make_unit_cube, print_header, print_row

TRIAL_COUNT = 60
SEED_COUNT = 15
OUTLIER_SCORE = 1e9
DIVERGENCE_PROBABILITY = 0.15
DIVERGENCE_PREDICATES = {
    "40% of the space": lambda point, rng: point[0] > 0.6,
    "15% of trials, at random": lambda point, rng: rng.random() < DIVERGENCE_PROBABILITY,
}


def measure_regret(is_divergent, divergent_score, dimensions, seed):
    """Return the best score of one search on a quadratic whose minimum is 0."""
    rng = np.random.default_rng(seed)
    search = ina.Search(make_unit_cube(dimensions), seed=seed)
    optimum = rng.uniform(0.1, 0.5, dimensions)
    for _ in range(TRIAL_COUNT):
        trial = search.ask()
        point = np.array(list(trial.params.values()))
        score = divergent_score if is_divergent(point, rng) else np.sum((point - optimum) ** 2)
        search.tell(trial, score)
    return search.best.score


def measure_median_regret(is_divergent, divergent_score, dimensions):
    seeds = range(SEED_COUNT)
    return np.median([measure_regret(is_divergent, divergent_score, dimensions, s) for s in seeds])


def main():
    print_header("Diverging trials", "Parameters", "Regret with 1e9", "With NaN", "Ratio")
    for label, is_divergent in DIVERGENCE_PREDICATES.items():
        for dimensions in (2, 5):
            outlier_regret = measure_median_regret(is_divergent, OUTLIER_SCORE, dimensions)
            nan_regret = measure_median_regret(is_divergent, math.nan, dimensions)
            ratio = f"{outlier_regret / nan_regret:.2g}"
            print_row(label, dimensions, f"{outlier_regret:.1e}", f"{nan_regret:.1e}", ratio)
