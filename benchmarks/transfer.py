"""Measure the speed-up of presets and of earlier runs, by real training on held-out tables."""

import argparse
import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import ina_async as ina

from .common import print_header, print_row
from .training import tuners
from .training.comparison import COLUMN_TITLES, format_comparison, run_tuners

PLOT_PATH = Path(__file__).parents[1] / "docs" / "pictures" / "peers.png"
PLOTTED_TUNERS = [tuners.TPE, tuners.COLD_START, tuners.SAME_TABLE, tuners.PRESET]
#: Pairs of a tuner and its peer.
COMPARISONS = dict.fromkeys(ina.list_presets(), ((tuners.PRESET, tuners.TPE),)) | {
    "lightgbm": (
        (tuners.PRESET, tuners.TPE),
        (tuners.PRESET, tuners.PORTFOLIO_TPE),
        (tuners.SAME_TABLE, tuners.TPE),
        (tuners.OTHER_TABLES, tuners.TPE),
        (tuners.INVERTED_RUN, tuners.COLD_START),
    )
}


def plot_regrets(log_regrets):
    figure = Figure((8, 3.6), layout="constrained")
    axes = figure.subplots()
    for name in PLOTTED_TUNERS:
        curve = np.exp(log_regrets[name].mean(axis=0))
        label = "Optuna's TPE" if name == tuners.TPE else f"ina_async, {name}"
        axes.loglog(range(1, len(curve) + 1), curve, label=label, linewidth=2)
    axes.set(title="LightGBM on ten held-out tables", xlabel="trials", ylabel="regret, %")
    for axis, ticks in ((axes.xaxis, [1, 2, 5, 10, 20, 40, 60]), (axes.yaxis, [1, 2, 5, 10, 20])):
        axis.set_ticks(ticks, map(str, ticks))
        axis.set_ticks([], minor=True)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    figure.savefig(PLOT_PATH, dpi=100)


def main(*arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks transfer", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(COMPARISONS), default=list(COMPARISONS))
    print_header(*COLUMN_TITLES)
    for model_name in parser.parse_args(arguments).models:
        log_regrets, seconds = run_tuners(model_name, itertools.chain(*COMPARISONS[model_name]))
        for tuner_name, peer_name in COMPARISONS[model_name]:
            cells = format_comparison(tuner_name, peer_name, log_regrets, seconds)
            print_row(f"`{model_name}`, {tuner_name}", *cells)
        if model_name == "lightgbm":
            plot_regrets(log_regrets)
