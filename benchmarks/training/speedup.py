"""The pooled speed-up: how many times fewer trials a tuner needs to reach a peer's regret."""

import numpy as np

#: The peer's regret after each of these trial counts is a level to reach.
LEVEL_TRIAL_COUNTS = (20, 40, 60)
#: Added to each regret, in percent, so that a run that found the best loss has a finite logarithm.
REGRET_OFFSET = 0.3
#: Reaching a level with fewer trials than this earns no more.
MIN_TRIAL_COUNT = 5
BOOTSTRAP_SAMPLE_COUNT = 1000
INTERVAL_PERCENTILES = (5, 95)


def compute_log_regrets(losses, best_losses):
    """Map losses by table, seed and trial to the mean log regret so far, by table and trial."""
    regrets = 100 * (np.minimum.accumulate(losses, axis=2) / best_losses[:, None, None] - 1)
    return np.log(regrets + REGRET_OFFSET).mean(axis=1)


def count_trials_to_levels(log_regrets, peer_log_regrets):
    """Return the trials to each level. One that is never reached counts as twice the run."""
    curve, peer_curve = log_regrets.mean(axis=0), peer_log_regrets.mean(axis=0)
    is_reached = curve <= peer_curve[np.array(LEVEL_TRIAL_COUNTS) - 1, None]
    return np.where(is_reached.any(axis=1), is_reached.argmax(axis=1) + 1, 2 * len(curve))


def compute_speedup(log_regrets, peer_log_regrets):
    counts = count_trials_to_levels(log_regrets, peer_log_regrets).clip(MIN_TRIAL_COUNT)
    peer_counts = count_trials_to_levels(peer_log_regrets, peer_log_regrets).clip(MIN_TRIAL_COUNT)
    return float(np.exp(np.log(peer_counts / counts).mean()))


def format_speedup(log_regrets, peer_log_regrets):
    """Format the speed-up and its 90% interval, which comes from resampling the tables."""
    table_count = len(log_regrets)
    samples = np.random.default_rng(0).choice(table_count, (BOOTSTRAP_SAMPLE_COUNT, table_count))
    speedups = [compute_speedup(log_regrets[rows], peer_log_regrets[rows]) for rows in samples]
    low, high = np.percentile(speedups, INTERVAL_PERCENTILES)
    return f"{compute_speedup(log_regrets, peer_log_regrets):.1f} ({low:.1f}-{high:.1f})"
