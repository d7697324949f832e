"""Multi-objective, constrained and noisy tasks, and cached runs of optimizers on them.

A task name is a task type and a problem name, as in `cap-lcbench-7593`. All outcomes are minimized.
The types are `zdt` and `dtlz2` (synthetic fronts), `front` (error against log time), `cap` (error,
with an outcome constraint on log time), `noise` (noisy error) and `grid` (the same on 81 points).
"""

import functools
import itertools
import logging
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import ina_async as ina

from . import curves
from .common import make_unit_cube
from .optimizers import relax_wide_integers, suggest_params
from .problems import build_problem

#: The number of random points that determine a task's reference point, constraint and noise level.
RANDOM_SAMPLE_SIZE = 300
#: The constraint's threshold is this percentile of the random sample's log times.
CONSTRAINT_PERCENTILE = 20
#: The noise's standard deviation, as a fraction of the random sample's median minus its minimum.
NOISE_FRACTION = 0.25
OPTUNA_SAMPLERS = {"tpe": "TPESampler", "nsga2": "NSGAIISampler", "gp": "GPSampler"}


@dataclass
class Task:
    space: dict
    #: Returns the noiseless outcomes: the objectives, then the constrained outcome if there is one.
    evaluate: Callable[[dict], list]
    objective_count: int = 1
    #: The upper bound on the last outcome.
    constraint_threshold: float | None = None
    #: The standard deviation of the Gaussian noise that is added to the first outcome.
    noise_std: float = 0.0


def build_zdt_task(variant, dimensions):
    """Build ZDT1, 2 or 3 (Zitzler, Deb and Thiele, 2000): a convex, concave or disjoint front."""

    def evaluate_zdt(params):
        x, *distance_variables = params.values()
        g = 1 + 9 * np.mean(distance_variables)
        sine_term = x / g * math.sin(10 * math.pi * x) * (variant == 3)
        return [x, g * (1 - (x / g) ** (2 if variant == 2 else 0.5) - sine_term)]

    return Task(make_unit_cube(dimensions), evaluate_zdt, objective_count=2)


def get_dtlz2_optimum(objective_count, dimensions):
    """Return the optimal distance variables, shifted from the center, where `guided` starts."""
    return np.random.default_rng(dimensions).uniform(0.15, 0.85, dimensions - objective_count + 1)


def build_dtlz2_task(objective_count, dimensions):
    """Build DTLZ2 (Deb et al., 2002), whose front is a part of the unit sphere."""
    optimum = get_dtlz2_optimum(objective_count, dimensions)

    def evaluate_dtlz2(params):
        angles, distance_variables = np.split(list(params.values()), [objective_count - 1])
        cosines, sines = np.cos(angles * np.pi / 2), np.sin(angles * np.pi / 2)
        unit_vector = np.cumprod([1, *cosines]) * [*sines, 1]
        return list((1 + np.sum((distance_variables - optimum) ** 2)) * unit_vector[::-1])

    return Task(make_unit_cube(dimensions), evaluate_dtlz2, objective_count)


SYNTHETIC_TASK_BUILDERS = {"zdt": build_zdt_task, "dtlz2": build_dtlz2_task}


def build_error_and_time_task(problem_name):
    problem = build_problem(problem_name, 0)

    def evaluate_error_and_log_time(params):
        error, seconds = problem.evaluate(params)
        return [error, math.log(max(seconds, 1e-3))]

    return Task(problem.space, evaluate_error_and_log_time, objective_count=2)


def build_grid_task(task):
    """Restrict `task` to 81 points: three levels of four parameters, and the others centered."""
    levels, space = (0.1, 0.5, 0.9), ina.Space(task.space)
    grid_param_names = ["batch_size", "learning_rate", "num_layers", "max_units"]

    def evaluate_grid_point(params):
        point = [levels[params.get(name, 1)] for name in space]
        return task.evaluate(space.decode(np.array(point)))

    return Task(dict.fromkeys(grid_param_names, ina.Int(0, 2)), evaluate_grid_point)


def sample_random_outcomes(task):
    space = ina.Space(task.space)
    points = np.random.default_rng(0).random((RANDOM_SAMPLE_SIZE, space.dimensions))
    return np.array([task.evaluate(space.decode(point)) for point in points])


@functools.cache
def build_task(task_name):
    """Return the task, and its outcomes at RANDOM_SAMPLE_SIZE random points."""
    task_type, problem_name = task_name.split("-", 1)
    if task_type in SYNTHETIC_TASK_BUILDERS:
        task = SYNTHETIC_TASK_BUILDERS[task_type](*map(int, problem_name.split("-")))
    else:
        task = build_error_and_time_task(problem_name)
    if task_type == "grid":
        task = build_grid_task(task)
    random_outcomes = sample_random_outcomes(task)
    if task_type == "cap":
        task.objective_count = 1
        task.constraint_threshold = np.percentile(random_outcomes[:, 1], CONSTRAINT_PERCENTILE)
    if task_type in ("noise", "grid"):
        errors = random_outcomes[:, 0]
        task.objective_count = 1
        task.noise_std = NOISE_FRACTION * (np.median(errors) - errors.min())
    return task, random_outcomes


def iter_ina_trials(task, seed, evaluate, initial_params=()):
    """Evaluate `initial_params`, then run one trial per iteration and yield the `Search`."""
    outcome_count = task.objective_count + (task.constraint_threshold is not None)
    outcome_names = [f"value{index}" for index in range(outcome_count)]
    constrained_names = outcome_names[task.objective_count :]
    search = ina.Search(
        task.space,
        direction=dict.fromkeys(outcome_names[: task.objective_count], "minimize"),
        require={name: ina.AtMost(task.constraint_threshold) for name in constrained_names},
        noisy=bool(task.noise_std),
        seed=seed,
    )
    for params in initial_params:
        search.add(params, dict(zip(outcome_names, evaluate(params), strict=False)))
    while True:
        trial = search.ask()
        search.tell(trial, dict(zip(outcome_names, evaluate(trial.params), strict=False)))
        yield search


def iter_optuna_trials(sampler_name, task, seed, evaluate, initial_params=()):
    """Evaluate `initial_params`, then run one trial per iteration and yield the Optuna study."""
    import optuna

    optuna.logging.set_verbosity(logging.ERROR)
    warnings.simplefilter("ignore")
    sampler = getattr(optuna.samplers, OPTUNA_SAMPLERS[sampler_name])(seed=seed)
    study = optuna.create_study(sampler=sampler, directions=["minimize"] * task.objective_count)
    relaxed_space = relax_wide_integers(task.space) if sampler_name == "gp" else {}
    for params in initial_params:
        study.enqueue_trial(params)
    for trial_number in itertools.count():
        trial = study.ask()
        params = suggest_params(trial, task.space | relaxed_space)
        params |= {name: round(params[name]) for name in relaxed_space if name in params}
        outcomes = evaluate(params)
        if task.constraint_threshold is not None:
            trial.set_constraint("cap", outcomes[-1] - task.constraint_threshold)
        study.tell(trial, outcomes[: task.objective_count])
        if trial_number >= len(initial_params):
            yield study


def run_optimizer(optimizer, config):
    """Return each trial's noiseless outcomes; on a noisy task, those of the recommended point."""
    task, _ = build_task(config.problem_name)
    rng = np.random.default_rng(config.seed)
    true_outcomes = []

    def evaluate_with_noise(params):
        outcomes = task.evaluate(params)
        true_outcomes.append(outcomes)
        return [outcomes[0] + rng.normal(0, task.noise_std), *outcomes[1:]]

    if optimizer == "engine":
        # An Engine's replication schedule depends on `trials`, so only its final result is valid.
        result = ina.Engine(
            lambda params: evaluate_with_noise(params)[0],
            task.space,
            trials=config.trial_count,
            seed=config.seed,
            noisy=True,
            backend="thread",
        ).run_sync()
        return np.array([task.evaluate(result.best.params)])
    if optimizer == "guided":
        states = iter_ina_trials(task, config.seed, evaluate_with_noise)
    else:
        states = iter_optuna_trials(optimizer, task, config.seed, evaluate_with_noise)
    for state in itertools.islice(states, config.trial_count):
        if task.noise_std:
            recommended_trial = state.best if optimizer == "guided" else state.best_trial
            true_outcomes[-1] = task.evaluate(recommended_trial.params)
    return np.array(true_outcomes)


def get_run_outcomes(optimizer, config):
    """Return the result of `run_optimizer`, from the cache if possible."""
    if optimizer == "engine":
        # Cached in the directory of `guided`, so that a change to the source invalidates it.
        cache_key = config._replace(problem_name=f"engine-{config.problem_name}")
        path = curves.get_cache_path("guided", cache_key)
    else:
        path = curves.get_cache_path(optimizer, config)
    if not path.exists():
        curves.save_curve(path, run_optimizer(optimizer, config))
    return np.load(path)
