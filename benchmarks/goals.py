"""Compare multi-objective, constrained and noisy searches with Optuna's samplers.

The method is in docs/benchmarks-goals.md.
"""

import time

import numpy as np

import ina_async as ina
from ina_async.core.front import Front

from . import goal_runs, metrics, yahpo
from .common import print_header, print_row
from .curves import RunConfig

TRIAL_COUNT = 100
ENGINE_TRIAL_COUNT = 40
TASKS_PER_FAMILY = 4
#: Optuna's GP has one seed because each of its runs takes half a minute.
SEED_COUNTS = {"guided": 8, "tpe": 5, "nsga2": 5, "gp": 1}
NOISY_SEED_COUNTS = {"guided": 4, "engine": 4, "tpe": 6}
COVERAGE_RUN_COUNT = 200
LONG_RUN_TRIAL_COUNT = 10_000
#: This many of a long run's initial points lie exactly on the Pareto front.
LONG_RUN_FRONT_SIZE = 1000
#: With more objectives, one proposal of Optuna's GP takes longer than the rest of the cost table.
MAX_OPTUNA_GP_OBJECTIVES = 3
NOISE_MODELS = {
    "Normal": lambda mean, rng: rng.normal(mean, 0.3),
    "Normal, 25 times wider at one end": lambda mean, rng: rng.normal(mean, (1 - mean) ** 4),
    "Scores of 0 or 1": lambda mean, rng: float(rng.random() < mean),
}


def compute_hypervolume(points, reference_point):
    """Compute the exact hypervolume, by slicing along the last objective."""
    points = points[(points < reference_point).all(axis=1)]
    points = points[np.argsort(points[:, -1])]
    slice_depths = np.diff(points[:, -1], append=reference_point[-1])
    if len(reference_point) == 2:
        return slice_depths @ (reference_point[0] - np.minimum.accumulate(points[:, 0]))
    slice_volumes = (
        compute_hypervolume(points[: index + 1, :-1], reference_point[:-1])
        for index in range(len(points))
    )
    return slice_depths @ np.fromiter(slice_volumes, float)


def compute_loss_curve(task_name, outcomes):
    """Return the loss after each trial: true score, best feasible score or negative hypervolume."""
    task, random_outcomes = goal_runs.build_task(task_name)
    if task.noise_std:
        return outcomes[:, 0]
    if task.constraint_threshold is not None:
        is_feasible = outcomes[:, 1] <= task.constraint_threshold
        return np.minimum.accumulate(np.where(is_feasible, outcomes[:, 0], np.inf))
    reference_point = random_outcomes.max(axis=0)
    if task_name.startswith("front"):
        errors, log_times = random_outcomes.T
        reference_point = np.array([np.median(errors), np.percentile(log_times, 90)])
    front, hypervolume, loss_curve = Front(task.objective_count), 0.0, []
    for losses in outcomes:
        if front.add(None, losses):
            hypervolume = compute_hypervolume(front.losses, reference_point)
        loss_curve.append(-hypervolume)
    return np.array(loss_curve)


def get_loss_curves(optimizer, task_names, seed_counts, trial_count=TRIAL_COUNT):
    """Return an array indexed by task, seed and trial."""

    def get_loss_curve(task_name, seed):
        outcomes = goal_runs.get_run_outcomes(optimizer, RunConfig(task_name, seed, trial_count))
        return compute_loss_curve(task_name, outcomes)

    seeds = range(seed_counts[optimizer])
    return np.array([[get_loss_curve(name, seed) for seed in seeds] for name in task_names])


def list_yahpo_tasks(task_type, split, families=("lcbench", "xgboost")):
    return [
        f"{task_type}-{problem_name}"
        for family in families
        for problem_name in yahpo.list_problem_names(split, family)[:TASKS_PER_FAMILY]
    ]


def print_speedup_table(split):
    dimensions = 8 if split == "report" else 6
    synthetic_tasks = [f"{name}-{dimensions}" for name in ("zdt-1", "zdt-2", "zdt-3", "dtlz2-3")]
    print_header("Speed-up over", "Optuna TPE", "NSGA-II", "Optuna GP")
    for title, task_names, skipped_baseline in [
        ("Hypervolume, error against log time", list_yahpo_tasks("front", split), None),
        ("Hypervolume, ZDT1 to 3 and DTLZ2", synthetic_tasks, None),
        ("Best error under a time constraint", list_yahpo_tasks("cap", split), "nsga2"),
    ]:
        ina_curves = get_loss_curves("guided", task_names, SEED_COUNTS)
        cells = [
            metrics.format_speedup(ina_curves, get_loss_curves(baseline, task_names, SEED_COUNTS))
            if baseline != skipped_baseline
            else ""
            for baseline in ("tpe", "nsga2", "gp")
        ]
        print_row(title, *cells)


def compute_mean_regret(loss_curves, task_names):
    """Return the mean regret after each trial: 0 is the random sample's minimum, 1 its median."""
    random_scores = np.array([goal_runs.build_task(name)[1][:, :1] for name in task_names])
    minimum = random_scores.min(axis=1, keepdims=True)
    median = np.median(random_scores, axis=1, keepdims=True)
    return np.mean((loss_curves - minimum) / (median - minimum), axis=(0, 1))


def print_noise_table(split):
    regret_headings = ["TPE at 50", "TPE at 100", "`Search` at 50", "`Search` at 100"]
    regret_headings += [f"`Engine` at {ENGINE_TRIAL_COUNT}"]
    print_header("Noisy tasks", "Speed-up", "Speed-up by mean regret", *regret_headings)
    for title, task_names in [
        ("YAHPO", list_yahpo_tasks("noise", split)),
        ("81 points of LCBench", list_yahpo_tasks("grid", split, ["lcbench"])),
    ]:
        search_curves = get_loss_curves("guided", task_names, NOISY_SEED_COUNTS)
        tpe_curves = get_loss_curves("tpe", task_names, NOISY_SEED_COUNTS)
        engine_curves = get_loss_curves("engine", task_names, NOISY_SEED_COUNTS, ENGINE_TRIAL_COUNT)
        search_regret = compute_mean_regret(search_curves, task_names)
        tpe_regret = compute_mean_regret(tpe_curves, task_names)
        (engine_regret,) = compute_mean_regret(engine_curves, task_names)
        regrets = *tpe_regret[[49, -1]], *search_regret[[49, -1]], engine_regret
        print_row(
            title,
            metrics.format_speedup(search_curves, tpe_curves),
            f"{metrics.compute_speedup([search_regret], [tpe_regret]):.1f}",
            *(f"{regret:.3f}" for regret in regrets),
        )


def print_coverage_table(_split):
    """Print the bias of `estimate.mean`, and the coverage of its two-standard-error interval."""
    print_header("Noise", "Bias", "Within two standard errors")
    space = {"x": ina.Float(0.1, 0.6)}
    for title, sample_score in NOISE_MODELS.items():
        residuals, standard_errors, rng = [], [], np.random.default_rng(0)
        for seed in range(COVERAGE_RUN_COUNT):
            search = ina.Search(space, noisy=True, seed=seed, strategy="adaptive")
            for _ in range(30):
                trial = search.ask()
                search.tell(trial, sample_score(trial.params["x"], rng))
                if search.asked in (20, 30):
                    residuals.append(search.estimate.mean - search.best.params["x"])
                    standard_errors.append(search.estimate.error)
        bias = f"{np.mean(residuals):+.3f} +/- {np.std(residuals) / np.sqrt(len(residuals)):.3f}"
        coverage = np.mean(np.abs(residuals) <= 2 * np.array(standard_errors))
        print_row(title, bias, f"{coverage:.1%}")


def measure_milliseconds_per_trial(trial_iterator, trial_count):
    """Return the mean CPU time of a trial, after one warm-up trial that triggers lazy imports."""
    next(trial_iterator)
    start_time = time.process_time()
    for _ in range(trial_count):
        next(trial_iterator)
    return 1000 * (time.process_time() - start_time) / trial_count


def print_cost_table(_split):
    print_header(
        "Objectives",
        "Optuna GP at 100 trials",
        "ina_async at 100",
        "ina_async at 10,000",
        "Front size at 10,000",
    )
    for objective_count in (2, 3, 4):
        task = goal_runs.build_dtlz2_task(objective_count, 8)
        optimum = goal_runs.get_dtlz2_optimum(objective_count, 8)
        points = np.random.default_rng(0).random((LONG_RUN_TRIAL_COUNT, len(task.space)))
        points[-LONG_RUN_FRONT_SIZE:, objective_count - 1 :] = optimum
        long_run_params = [dict(zip(task.space, point.tolist(), strict=True)) for point in points]
        short_run_params = long_run_params[:TRIAL_COUNT]
        short_run = goal_runs.iter_ina_trials(task, 0, task.evaluate, short_run_params)
        long_run = goal_runs.iter_ina_trials(task, 0, task.evaluate, long_run_params)
        # These trial counts include a representative number of model refits.
        short_run_ms = measure_milliseconds_per_trial(short_run, 20)
        long_run_ms = measure_milliseconds_per_trial(long_run, 150)
        optuna_cell = ""
        if objective_count <= MAX_OPTUNA_GP_OBJECTIVES:
            optuna_run = goal_runs.iter_optuna_trials(
                "gp", task, 0, task.evaluate, short_run_params
            )
            optuna_cell = f"{measure_milliseconds_per_trial(optuna_run, 2):,.0f}"
        ina_cells = f"{short_run_ms:.0f}", f"{long_run_ms:.0f}", f"{len(next(long_run).front):,}"
        print_row(objective_count, optuna_cell, *ina_cells)


#: The keys are the TABLE arguments of the command line.
TABLE_PRINTERS = {
    "speed": print_speedup_table,
    "noise": print_noise_table,
    "honesty": print_coverage_table,
    "cost": print_cost_table,
}


def main(split="report", *table_names):
    """Run `python -m benchmarks goals [report|tune [TABLE ...]]`."""
    for table_name, print_table in TABLE_PRINTERS.items():
        if not table_names or table_name in table_names:
            print_table(split)
