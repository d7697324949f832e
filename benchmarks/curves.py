"""Run optimizers on problems, and cache each run's best-so-far curve in its own file."""

import functools
import hashlib
import math
import os
import subprocess
import sys
from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

import ina_async as ina

from .common import CACHE_DIRECTORY, JOB_COUNT
from .optimizers import BASELINE_OPTIMIZERS, INA_OPTIMIZERS
from .problems import build_problem

#: A curve has a row per trial: the best score so far, and the cumulative seconds.
BEST_SCORE_COLUMN = 0
SECONDS_COLUMN = 1
#: The optimizer name for `guided` in the checkout that INA_BENCHMARK_RELEASED names.
RELEASED = "released"
#: A problem's time budget is the median time that Optuna's TPE needs for TIME_BUDGET_TRIAL_COUNT
#: trials, over TIME_BUDGET_SEED_COUNT seeds.
TIME_BUDGET_TRIAL_COUNT = 100
TIME_BUDGET_SEED_COUNT = 5


class RunConfig(NamedTuple):
    problem_name: str
    seed: int
    trial_count: int
    worker_count: int = 1
    time_budget: float | None = None


def run_optimizer(create_optimizer, config):
    """Return the curve of one run, padded with its last row if the time budget ends it early."""
    problem_name, seed, trial_count, worker_count, time_budget = config
    problem = build_problem(problem_name, seed)
    ask = create_optimizer(problem.space, seed, trial_count, worker_count, time_budget)
    pending, rows = deque(), []
    best_score, elapsed_seconds = math.inf, 0.0
    while len(rows) < trial_count and elapsed_seconds < (time_budget or math.inf):
        while len(pending) < min(worker_count, trial_count - len(rows)):
            pending.append(ask())
        params, tell = pending.popleft()
        score, seconds = problem.evaluate(params)
        tell(score, seconds)
        elapsed_seconds += seconds
        true_score = problem.evaluate_noiseless(params) if problem.evaluate_noiseless else score
        if true_score < best_score:
            best_score = true_score
        rows.append((best_score, elapsed_seconds))
    return np.pad(rows, [(0, trial_count - len(rows)), (0, 0)], mode="edge")


@functools.cache
def compute_source_digest():
    """Hash the source of ina_async, so that any edit invalidates its cached curves."""
    source_paths = sorted(Path(ina.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, source_paths))).hexdigest()[:12]


def get_cache_path(optimizer, config):
    problem_name, seed, trial_count, worker_count, time_budget = config
    digest_suffix = f"-{compute_source_digest()}" if optimizer in INA_OPTIMIZERS else ""
    budget_suffix = f"_{time_budget:.4g}s" if time_budget else ""
    file_name = f"{problem_name}_{seed}_{trial_count}_{worker_count}{budget_suffix}.npy"
    return CACHE_DIRECTORY / f"{optimizer}{digest_suffix}" / file_name


def save_curve(path, curve):
    """Write `curve` atomically, since several processes may share the cache."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.getpid()}.npy")
    np.save(temporary_path, curve)
    temporary_path.replace(path)


def fill_cache(optimizer, configs):
    factories = INA_OPTIMIZERS | BASELINE_OPTIMIZERS | {RELEASED: INA_OPTIMIZERS["guided"]}
    for config in configs:
        if not (path := get_cache_path(optimizer, config)).exists():
            save_curve(path, run_optimizer(factories[optimizer], config))


def fill_released_cache(configs):
    """Run `configs` in a subprocess that imports ina_async from INA_BENCHMARK_RELEASED."""
    if "INA_BENCHMARK_RELEASED" not in os.environ:
        raise SystemExit(
            "INA_BENCHMARK_RELEASED is not set: expected the path of the checkout to compare with; "
            "see docs/benchmarks.md"
        )
    script = f"""
import sys
sys.path.insert(0, {os.environ["INA_BENCHMARK_RELEASED"]!r})
import ina_async
sys.path[0] = {str(Path(__file__).parents[1])!r}
from benchmarks.curves import RELEASED, RunConfig, fill_cache
fill_cache(RELEASED, {configs!r})
"""
    subprocess.run([sys.executable, "-"], input=script, text=True, check=True)


def compute_time_budget(problem_name):
    seeds = range(TIME_BUDGET_SEED_COUNT)
    configs = [RunConfig(problem_name, seed, TIME_BUDGET_TRIAL_COUNT) for seed in seeds]
    fill_cache("tpe", configs)
    durations = [np.load(get_cache_path("tpe", config))[-1, SECONDS_COLUMN] for config in configs]
    return float(np.median(durations))


def build_run_configs(suite, seed_count):
    """Return nested lists of `RunConfig`, indexed by problem and seed."""
    config_table = []
    for problem_name in suite.problem_names:
        time_budget = compute_time_budget(problem_name) if suite.has_time_budget else None
        limits = suite.trial_count, suite.worker_count, time_budget
        config_table.append([RunConfig(problem_name, seed, *limits) for seed in range(seed_count)])
    return config_table


def get_curves(optimizer, suite, seed_count):
    """Return an array indexed by problem, seed, trial and column. Run whatever is not cached."""
    config_table = build_run_configs(suite, seed_count)
    uncached = [
        [config for config in configs if not get_cache_path(optimizer, config).exists()]
        for configs in config_table
    ]
    if optimizer != RELEASED:
        jobs = (delayed(fill_cache)(optimizer, configs) for configs in uncached if configs)
        Parallel(JOB_COUNT)(jobs)
    elif any(uncached):
        fill_released_cache([config for configs in uncached for config in configs])
    return np.array(
        [
            [np.load(get_cache_path(optimizer, config)) for config in configs]
            for configs in config_table
        ]
    )
