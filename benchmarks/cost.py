"""Measure the optimizer's overhead per trial, on a no-op objective with ten parameters."""

import statistics
import subprocess
import sys
import tempfile
from functools import partial

import optuna
import rustuna

import ina_async as ina

from .common import (
    evaluate_no_op,
    make_unit_cube,
    measure_seconds,
    print_header,
    print_row,
    run_no_op_trials,
)
from .optimizers import suggest_params

SPACE = make_unit_cube(10)
#: The overhead is also measured over WINDOW_TRIAL_COUNT trials around each of these trial numbers.
WINDOW_CENTERS = (500, 20_000)
WINDOW_TRIAL_COUNT = 300


def run_search(strategy, trial_count):
    run_no_op_trials(ina.Search(SPACE, strategy=strategy, seed=0), trial_count)


def run_stored_engine(trial_count):
    with tempfile.TemporaryDirectory() as directory:
        store = f"{directory}/run.db"
        ina.Engine(evaluate_no_op, SPACE, trials=trial_count, seed=0, store=store).run_sync()


def run_tpe(library, trial_count, use_sqlite=False):
    with tempfile.TemporaryDirectory() as directory:
        storage = f"sqlite:///{directory}/run.db" if use_sqlite else None
        study = library.create_study(storage=storage, sampler=library.samplers.TPESampler(seed=0))
        study.optimize(
            lambda trial: evaluate_no_op(suggest_params(trial, SPACE)), n_trials=trial_count
        )


def import_in_subprocess(module_name, _trial_count):
    subprocess.run([sys.executable, "-c", f"import {module_name}"], check=True)


#: A label, and a function that takes a trial count.
GUIDED_SEARCH = ("`Search`", partial(run_search, "guided"))
ADAPTIVE_SEARCH = ("`Search`, `adaptive`", partial(run_search, "adaptive"))
STORED_ENGINE = ("`Engine`, processes, store", run_stored_engine)
INA_IMPORT = ("`import ina_async`", partial(import_in_subprocess, "ina_async"))
OPTUNA_TPE = ("Optuna TPE", partial(run_tpe, optuna))
OPTUNA_TPE_SQLITE = ("Optuna TPE, SQLite", partial(run_tpe, optuna, use_sqlite=True))
RUSTUNA_TPE = ("Rustuna TPE", partial(run_tpe, rustuna))
OPTUNA_IMPORT = ("`import optuna`", partial(import_in_subprocess, "optuna"))
#: The ina_async workload, the baseline workload, the trial count and the repeat count.
COMPARISONS = [
    (GUIDED_SEARCH, OPTUNA_TPE, 1000, 3),
    (GUIDED_SEARCH, RUSTUNA_TPE, 10_000, 1),
    (ADAPTIVE_SEARCH, RUSTUNA_TPE, 1000, 5),
    (STORED_ENGINE, OPTUNA_TPE_SQLITE, 1000, 1),
    (INA_IMPORT, OPTUNA_IMPORT, 1, 15),
]


def main():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print_header("ina_async", "Baseline", "Trials", "ms per trial", "Baseline's ms", "Ratio")
    for (ina_label, run_ina), (baseline_label, run_baseline), trial_count, repeats in COMPARISONS:
        timings = [
            (measure_seconds(run_ina, trial_count), measure_seconds(run_baseline, trial_count))
            for _ in range(repeats)
        ]
        ina_ms, baseline_ms = (
            1000 * statistics.median(seconds) / trial_count
            for seconds in zip(*timings, strict=True)
        )
        cells = f"{ina_ms:.3g}", f"{baseline_ms:.3g}", f"{baseline_ms / ina_ms:.1f}"
        print_row(ina_label, baseline_label, f"{trial_count:,}", *cells)
    print_header("Around trial", "ms per trial")
    search = ina.Search(SPACE, seed=0)
    for center in WINDOW_CENTERS:
        run_no_op_trials(search, center - WINDOW_TRIAL_COUNT // 2 - search.asked)
        seconds = measure_seconds(run_no_op_trials, search, WINDOW_TRIAL_COUNT)
        print_row(f"{center:,}", f"{1000 * seconds / WINDOW_TRIAL_COUNT:.2f}")
