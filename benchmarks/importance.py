"""Compare `Result.importances` and Optuna's evaluators with the true ranking of the parameters."""

import math
import warnings

import numpy as np
import optuna
from scipy.stats import qmc, spearmanr

import ina_async as ina

from . import yahpo
from .common import make_unit_cube, print_header, print_row
from .optimizers import suggest_params
from .problem import Problem
from .problems import build_problem

TRIAL_COUNT = 100
SEED_COUNT = 2
SOBOL_SAMPLE_COUNT = 512
#: The number of values at which a parameter is evaluated for its effect at the best point.
GRID_SIZE = 32
PURE_NOISE_RUN_COUNT = 60
GROUND_TRUTH_LABELS = ["Whole space", "At the best point"]


def evaluate_ellipsoid(x):
    return 2.0 ** np.arange(8) @ (x - 0.3) ** 2


def evaluate_ishigami(x):
    a, b, c = np.pi * (2 * x[:3] - 1)
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def evaluate_sobol_g(x):
    coefficients = np.array([0, 0.5, 1, 2, 4.5, 9, 20, 99])
    return np.prod((np.abs(4 * x - 2) + coefficients) / (1 + coefficients))


def evaluate_friedman(x):
    return 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


def evaluate_borehole(x):
    low = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
    high = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])
    (
        borehole_radius,
        influence_radius,
        upper_transmissivity,
        upper_head,
        lower_transmissivity,
        lower_head,
        length,
        conductivity,
    ) = low + x * (high - low)
    log_radius_ratio = np.log(influence_radius / borehole_radius)
    aquifer_term = log_radius_ratio * (1 + upper_transmissivity / lower_transmissivity)
    borehole_term = 2 * length * upper_transmissivity / (borehole_radius**2 * conductivity)
    head_difference = upper_head - lower_head
    return 2 * np.pi * upper_transmissivity * head_difference / (aquifer_term + borehole_term)


def evaluate_rosenbrock(x):
    x = 4 * x[:5] - 2
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


#: Each takes a point of the eight-dimensional unit cube. Some ignore the last few coordinates.
ANALYTIC_FUNCTIONS = [
    evaluate_ellipsoid,
    evaluate_ishigami,
    evaluate_sobol_g,
    evaluate_friedman,
    evaluate_borehole,
    evaluate_rosenbrock,
]


def build_analytic_problem(function):
    return Problem(make_unit_cube(8), lambda params: (function(np.array([*params.values()])), 1.0))


def build_problem_families(split):
    families = {"Analytic functions": list(map(build_analytic_problem, ANALYTIC_FUNCTIONS))}
    for family in ("lcbench", "xgboost"):
        problem_names = yahpo.list_problem_names(split, family)
        families[f"YAHPO {family}"] = [build_problem(name, 0) for name in problem_names]
    return families


def run_search(problem, seed):
    search = ina.Search(problem.space, seed=seed)
    for _ in range(TRIAL_COUNT):
        trial = search.ask()
        search.tell(trial, problem.evaluate(trial.params)[0])
    return search.result()


def evaluate_points(problem, points):
    space = ina.Space(problem.space)
    return np.array([problem.evaluate(space.decode(point))[0] for point in points])


def compute_total_effects(problem):
    """Return the unnormalized total Sobol indices of the true function."""
    axis_masks = np.eye(len(problem.space), dtype=bool)
    samples = qmc.Sobol(2 * len(axis_masks), seed=0).random(SOBOL_SAMPLE_COUNT)
    base_points, resampled_points = np.hsplit(samples, 2)
    base_scores = evaluate_points(problem, base_points)
    resampled_scores = [
        evaluate_points(problem, np.where(mask, resampled_points, base_points))
        for mask in axis_masks
    ]
    return np.mean((resampled_scores - base_scores) ** 2, axis=1)


def compute_effects_at_best(problem, result):
    """Return the variance of the true score along each axis through the best point."""
    best_point = result.space.encode(result.best.params)
    grid = np.linspace(0, 1, GRID_SIZE)[:, None]
    return [
        evaluate_points(problem, np.where(mask, grid, best_point)).var().round(15)
        for mask in np.eye(len(best_point), dtype=bool)
    ]


def compute_optuna_importances(result, evaluator=None):
    study = optuna.create_study()
    for trial in result.trials:
        study.enqueue_trial(trial.params)
        optuna_trial = study.ask()
        suggest_params(optuna_trial, result.space)
        study.tell(optuna_trial, trial.score)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def compute_fanova_importances(result):
    return compute_optuna_importances(result, optuna.importance.FanovaImportanceEvaluator(seed=0))


EVALUATORS = {
    "ina_async": ina.Result.importances,
    "Optuna's default": compute_optuna_importances,
    "fANOVA": compute_fanova_importances,
}


def compute_rank_correlation(importances, space, true_effects):
    """Return Spearman's correlation, or 0 if it is undefined. An omitted parameter counts as 0."""
    correlation = spearmanr([importances.get(name, 0) for name in space], true_effects).statistic
    return 0 if math.isnan(correlation) else correlation


def compute_correlations(problems):
    """Return an array indexed by problem, seed, ground truth and evaluator."""
    correlations = []
    for problem in problems:
        total_effects = compute_total_effects(problem)
        for seed in range(SEED_COUNT):
            result = run_search(problem, seed)
            estimates = [evaluate(result) for evaluate in EVALUATORS.values()]
            for true_effects in (total_effects, compute_effects_at_best(problem, result)):
                correlations += [
                    compute_rank_correlation(importances, result.space, true_effects)
                    for importances in estimates
                ]
    shape = len(problems), SEED_COUNT, len(GROUND_TRUTH_LABELS), len(EVALUATORS)
    return np.reshape(correlations, shape)


def main(split="report"):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    print_header("Problems", "Ground truth", *EVALUATORS, "Margin over the better baseline")
    for family_name, problems in build_problem_families(split).items():
        seed_means = compute_correlations(problems).mean(axis=1)
        for truth_index, truth_label in enumerate(GROUND_TRUTH_LABELS):
            correlations = seed_means[:, truth_index]
            evaluator_means = correlations.mean(axis=0)
            best_baseline_index = 1 + evaluator_means[1:].argmax()
            margins = correlations[:, 0] - correlations[:, best_baseline_index]
            print_row(
                f"{family_name} ({len(problems)})",
                truth_label,
                *(f"{mean:.2f}" for mean in evaluator_means),
                f"{margins.mean():.2f} ± {margins.std(ddof=1) / len(margins) ** 0.5:.2f}",
            )
    rng = np.random.default_rng(0)
    pure_noise = Problem(make_unit_cube(5), lambda params: (rng.normal(), 1.0))
    results = (run_search(pure_noise, seed) for seed in range(PURE_NOISE_RUN_COUNT))
    ranked_count = sum(bool(result.importances()) for result in results)
    print(f"\nRuns of pure noise that got a ranking: {ranked_count} of {PURE_NOISE_RUN_COUNT}")
