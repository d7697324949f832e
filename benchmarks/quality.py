"""Measure the speed-up over other optimizers on surrogates, tables and test functions."""

import argparse
from dataclasses import replace

from . import metrics
from .common import print_header, print_row
from .suites import build_suites

#: The baselines that are reported, in column order.
BASELINE_LABELS = {
    "tpe": "Optuna TPE",
    "gp": "Optuna GP",
    "ngopt": "NGOpt",
    "blendsearch": "BlendSearch",
    "random": "Random",
}
MAIN_SUITES = [
    "yahpo",
    "lcbench",
    "xgboost",
    "bbob",
    "mean-tables",
    "tables",
]
SCENARIO_SUITES = [
    "time",
    "30-trials",
    "1000-trials",
    "40-parameters",
    "categorical",
    "conditional",
    "noisy",
    "failing",
    "8-in-flight",
    "32-in-flight",
]
#: A problem is listed as a loss if a baseline is more than this many times faster.
LOSS_SPEEDUP_THRESHOLD = 1.5


def print_table(title, suites, format_cell):
    """Print a row for each suite, and a column for each baseline that any of them runs."""
    baselines = [
        baseline
        for baseline in BASELINE_LABELS
        if any(baseline in suite.baseline_seed_counts for suite in suites)
    ]
    if suites:
        print_header(title, *(BASELINE_LABELS[baseline] for baseline in baselines))
    for suite in suites:
        cells = (
            format_cell(suite, baseline) if baseline in suite.baseline_seed_counts else ""
            for baseline in baselines
        )
        print_row(suite.title, *cells)


def format_speedup_cell(suite, baseline):
    return metrics.format_speedup(suite.get_best_scores("guided"), suite.get_best_scores(baseline))


def format_losses_cell(suite, baseline):
    speedups = metrics.compute_speedups(
        suite.get_best_scores("guided"), suite.get_best_scores(baseline)
    )
    lost_problems = [
        problem_name
        for problem_name, speedup in zip(suite.problem_names, speedups, strict=True)
        if speedup < 1 / LOSS_SPEEDUP_THRESHOLD
    ]
    summary = f"{len(lost_problems)} of {len(speedups)}"
    return f"{summary}: {', '.join(lost_problems)}" if lost_problems else summary


def drop_uncached_baselines(suite):
    seed_counts = suite.baseline_seed_counts
    cached_seed_counts = {name: seed_counts[name] for name in seed_counts if suite.is_cached(name)}
    return replace(suite, baseline_seed_counts=cached_seed_counts)


def main(*arguments):
    valid_names = MAIN_SUITES + SCENARIO_SUITES
    parser = argparse.ArgumentParser(prog="python -m benchmarks quality", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(valid_names))
    parser.add_argument("--cached", action="store_true", help="skip baselines that are not cached")
    options = parser.parse_args(arguments)
    requested_names = options.suites or valid_names
    if unknown_names := set(requested_names) - set(valid_names):
        parser.error(f"SUITE={', '.join(unknown_names)}: expected any of {', '.join(valid_names)}")
    suites_by_name = build_suites("report")

    def select_suites(names):
        suites = [suites_by_name[name] for name in names if name in requested_names]
        return list(map(drop_uncached_baselines, suites)) if options.cached else suites

    print_table("Speed-up over", select_suites(MAIN_SUITES), format_speedup_cell)
    print_table("Speed-up over", select_suites(SCENARIO_SUITES), format_speedup_cell)
    loss_suites = select_suites(["yahpo", "bbob", "tables", *SCENARIO_SUITES])
    print_table("Problems lost to", loss_suites, format_losses_cell)
