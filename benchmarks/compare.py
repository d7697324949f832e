"""Compare this checkout's `guided` with the one in INA_BENCHMARK_RELEASED, or with a baseline."""

import argparse

import numpy as np

from . import curves, metrics
from .common import print_header, print_row
from .suites import build_suites


def main(*arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks compare", description=__doc__)
    parser.add_argument("suites", nargs="+", choices=build_suites("tune"))
    parser.add_argument("--split", choices=["tune", "report"], default="tune")
    parser.add_argument("--against", nargs="+", default=[curves.RELEASED], metavar="BASELINE")
    parser.add_argument("--seeds", type=int, help="the number of seeds for this checkout")
    parser.add_argument("--each", action="store_true", help="add a row for each problem")
    options = parser.parse_args(arguments)
    print_header("Problems", "Against", "Speed-up", "Win rate")
    for suite_name in options.suites:
        suite = build_suites(options.split)[suite_name]
        ina_scores = suite.get_best_scores("guided", options.seeds)
        for baseline in options.against:
            baseline_scores = suite.get_best_scores(baseline)
            win_rates = metrics.compute_win_rates(ina_scores, baseline_scores)
            standard_error = np.sqrt(win_rates.var(axis=1).mean() / win_rates.size)
            print_row(
                suite_name,
                baseline,
                metrics.format_speedup(ina_scores, baseline_scores),
                f"{win_rates.mean():.3f} ± {standard_error:.3f}",
            )
            if options.each:
                speedups = metrics.compute_speedups(ina_scores, baseline_scores)
                per_problem = zip(suite.problem_names, speedups, win_rates, strict=True)
                for problem_name, speedup, seed_win_rates in per_problem:
                    win_rate = f"{seed_win_rates.mean():.3f}"
                    print_row(problem_name, baseline, f"{speedup:.2f}", win_rate)
