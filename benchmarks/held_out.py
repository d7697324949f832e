"""Compare the test loss after ten trials of a preset with untuned models, and with TPE's."""

import argparse

import numpy as np
from flaml.default import suggest_hyperparams

import ina_async as ina

from .common import print_header, print_row
from .training import tuners
from .training.objective import compute_test_loss, cross_validate, split_rows
from .training.tables import HELD_OUT_TABLES, LARGE_TABLE

TRIAL_COUNT = 10
FLAML_NAMES = {"lightgbm": "lgbm", "xgboost": "xgb_limitdepth", "random_forest": "rf"}
#: These are set by `create_estimator`.
FIXED_NAMES = ("n_jobs", "random_state", "verbose")


def suggest_flaml_params(model_name, table_name):
    table, task = split_rows(table_name)[0], "regression"
    if table.is_classification:
        task = "binary" if table.target.max() == 1 else "multiclass"
    params = suggest_hyperparams(task, table.features, table.target, FLAML_NAMES[model_name])[0]
    return {name: value for name, value in params.items() if name not in FIXED_NAMES}


def tune_model(tuner_name, model_name, table_name):
    """Return the best params of TRIAL_COUNT trials, and the CPU seconds of all of them."""
    all_params = tuners.TUNERS[tuner_name](model_name, table_name, 0, TRIAL_COUNT)
    losses, seconds = np.transpose(
        [cross_validate(model_name, table_name, p, 1) for p in all_params]
    )
    return all_params[losses.argmin()], seconds.sum()


def measure_methods(model_name, table_name):
    """Return each method's test loss, and the CPU seconds of its search and its final fit."""
    methods = {
        "preset": tune_model(tuners.PRESET, model_name, table_name),
        "TPE": tune_model(tuners.TPE, model_name, table_name),
        "defaults": ({}, 0),
    }
    if model_name in FLAML_NAMES:
        methods["`flaml.default`"] = suggest_flaml_params(model_name, table_name), 0
    return {
        name: np.add(compute_test_loss(model_name, table_name, params), (0, search_seconds))
        for name, (params, search_seconds) in methods.items()
    }


def print_comparison(label, model_name, table_names):
    results = [measure_methods(model_name, table_name) for table_name in table_names]
    preset_losses, preset_seconds = np.transpose([result["preset"] for result in results])
    cells = []
    for name in list(results[0])[1:]:
        losses, seconds = np.transpose([result[name] for result in results])
        ratios = preset_losses / losses
        wins = f", {np.sum(ratios < 1)} wins" if len(table_names) > 1 else ""
        cells.append(f"{np.expm1(np.log(ratios).mean()):+.1%}{wins}; {seconds.mean():.2f} s")
    print_row(label, f"{preset_seconds.mean():.2f} s", *cells, *[""] * (3 - len(cells)))


def main(*arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks held_out", description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=ina.list_presets(), default=ina.list_presets()
    )
    print_header("Preset", "Its time", "Ten trials of TPE", "The defaults", "`flaml.default`")
    for model_name in parser.parse_args(arguments).models:
        print_comparison(f"`{model_name}`", model_name, HELD_OUT_TABLES)
        if model_name == "lightgbm":
            print_comparison(f"`{model_name}`, {LARGE_TABLE}", model_name, [LARGE_TABLE])
