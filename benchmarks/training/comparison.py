"""Runs tuners on the held-out tables, and compares them by the pooled speed-up."""

import numpy as np
from joblib import Parallel, delayed

from ..common import JOB_COUNT
from . import speedup, tuners
from .objective import cross_validate
from .tables import HELD_OUT_TABLES

#: The slower a model or a tuner is, the fewer seeds it gets. Those that are not listed get one.
SEED_COUNTS = {"lightgbm": 2, "mlp": 2, "svm": 3}
SLOW_TUNERS = (tuners.GP, tuners.INVERTED_RUN)
#: These tuners need far fewer trials than their peers to reach each level.
SHORT_TUNERS = (tuners.PRESET, tuners.SAME_TABLE, tuners.OTHER_TABLES)
SHORT_TRIAL_COUNT = 30
COLUMN_TITLES = ("Search", "Against", "Trials to each level", "Speed-up", "In training time")


def run_tuner(tuner_name, model_name, table_name, seed):
    """Return each trial's loss and CPU seconds."""
    is_short = tuner_name in SHORT_TUNERS
    trial_count = SHORT_TRIAL_COUNT if is_short else speedup.LEVEL_TRIAL_COUNTS[-1]
    all_params = tuners.TUNERS[tuner_name](model_name, table_name, seed, trial_count)
    return [cross_validate(model_name, table_name, params, 1) for params in all_params]


def run_tuners(model_name, tuner_names):
    """Return each tuner's log regrets and cumulative seconds, both by table and trial."""
    results = {}
    for name in dict.fromkeys(tuner_names):
        seeds = range(1 if name in SLOW_TUNERS else SEED_COUNTS.get(model_name, 1))
        runs = Parallel(JOB_COUNT)(
            delayed(run_tuner)(name, model_name, table_name, seed)
            for table_name in HELD_OUT_TABLES
            for seed in seeds
        )
        results[name] = np.reshape(runs, (len(HELD_OUT_TABLES), len(seeds), -1, 2))
    best_losses = np.min([result[..., 0].min(axis=(1, 2)) for result in results.values()], axis=0)
    log_regrets = {
        name: speedup.compute_log_regrets(result[..., 0], best_losses)
        for name, result in results.items()
    }
    return log_regrets, {n: r[..., 1].cumsum(axis=2).mean(axis=1) for n, r in results.items()}


def format_comparison(tuner_name, peer_name, log_regrets, seconds):
    """Return the cells of the last four COLUMN_TITLES, given the results of `run_tuners`."""
    ours, peer = log_regrets[tuner_name], log_regrets[peer_name]
    counts = speedup.count_trials_to_levels(ours, peer)
    peer_counts = speedup.count_trials_to_levels(peer, peer)
    is_reached = counts <= ours.shape[1]
    time_cell = ""
    if is_reached.all():
        ratios = seconds[peer_name][:, peer_counts - 1] / seconds[tuner_name][:, counts - 1]
        time_cell = f"{np.exp(np.log(ratios).mean()):.1f}"
    return (
        peer_name,
        ", ".join(np.where(is_reached, counts.astype(str), f">{ours.shape[1]}")),
        speedup.format_speedup(ours, peer),
        time_cell,
    )
