"""Measure the speed-up without a preset, by real training on held-out tables."""

import argparse
import itertools

import numpy as np

from .common import print_header, print_row
from .training import tuners
from .training.comparison import COLUMN_TITLES, format_comparison, run_tuners

MODEL_NAMES = ("lightgbm", "svm", "mlp")
#: Pairs of a tuner and its peer.
COMPARISONS = ((tuners.COLD_START, tuners.TPE), (tuners.COLD_START, tuners.GP))


def pool_tables(results):
    """Merge dicts that map tuners to arrays with a row for each table."""
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def main(*arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks cold_start", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODEL_NAMES, default=MODEL_NAMES)
    results = {
        f"`{name}`": run_tuners(name, itertools.chain(*COMPARISONS))
        for name in parser.parse_args(arguments).models
    }
    results["All"] = tuple(map(pool_tables, zip(*results.values(), strict=True)))
    print_header(*COLUMN_TITLES)
    for tuner_name, peer_name in COMPARISONS:
        for label, result in results.items():
            print_row(f"{label}, {tuner_name}", *format_comparison(tuner_name, peer_name, *result))
