"""Statistics that compare ina_async with a baseline optimizer.

Unless a docstring says otherwise, `ina_scores` and `baseline_scores` are best-so-far scores,
indexed by problem, seed, and trial or time step.
"""

import numpy as np

#: The cost to reach a score counts as at least this: differences in the first 10 of 100 trials are
#: mostly noise.
MIN_TRIAL_COUNT = 10
#: The z-score of a two-sided 90% interval.
Z_SCORE_90 = 1.645
BOOTSTRAP_SAMPLE_COUNT = 100
TIME_STEP_COUNT = 100


def resample_by_time(curves, time_budget, count=TIME_STEP_COUNT):
    """Return each curve's best score at `count` evenly spaced times within the budget.

    A curve has a row per trial, which starts with the best score and the cumulative time.
    """
    times = np.linspace(0, time_budget, count + 1)[1:]
    return np.array(
        [
            np.r_[np.inf, curve[:, 0]][np.searchsorted(curve[:, 1], times, side="right")]
            for curve in curves
        ]
    )


def compute_speedup(ina_scores, baseline_scores):
    """Return the speed-up on one problem, from scores indexed by seed, and trial or time step."""
    median_curves = [np.median(scores, axis=0) for scores in (ina_scores, baseline_scores)]
    common_score = max(curve[-1] for curve in median_curves)
    ina_cost, baseline_cost = (
        max(np.argmax(curve <= common_score) + 1, MIN_TRIAL_COUNT) for curve in median_curves
    )
    return baseline_cost / ina_cost


def compute_speedups(ina_scores, baseline_scores):
    score_pairs = zip(ina_scores, baseline_scores, strict=True)
    return np.array([compute_speedup(*pair) for pair in score_pairs])


def compute_geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def estimate_speedup_interval(ina_scores, baseline_scores):
    """Return the geometric mean speed-up and its 90% interval, by a bootstrap over seeds."""
    rng = np.random.default_rng(0)

    def resample_seeds(scores):
        return [runs[rng.integers(len(runs), size=len(runs))] for runs in scores]

    bootstrap_estimates = [
        compute_geometric_mean(
            compute_speedups(resample_seeds(ina_scores), resample_seeds(baseline_scores))
        )
        for _ in range(BOOTSTRAP_SAMPLE_COUNT)
    ]
    estimate = compute_geometric_mean(compute_speedups(ina_scores, baseline_scores))
    error_factor = np.exp(Z_SCORE_90 * np.std(np.log(bootstrap_estimates)))
    return estimate, estimate / error_factor, estimate * error_factor


def format_speedup(ina_scores, baseline_scores):
    """Format the speed-up, its interval, and the fraction of problems with a better final score."""
    estimate, low, high = estimate_speedup_interval(ina_scores, baseline_scores)
    is_better = np.median(ina_scores[..., -1], axis=1) < np.median(baseline_scores[..., -1], axis=1)
    return f"{estimate:.2f} ({low:.2f}-{high:.2f}), {np.mean(is_better):.0%}"


def compute_win_rates(ina_scores, baseline_scores):
    """Return the fraction of (baseline run, trial) pairs that each ina_async run beats.

    The result is indexed by problem and seed. A tie counts as half, so equal optimizers get 0.5.
    """
    ina_scores = ina_scores[:, :, None, MIN_TRIAL_COUNT - 1 :]
    baseline_scores = baseline_scores[:, None, :, MIN_TRIAL_COUNT - 1 :]
    return ((ina_scores < baseline_scores) + (ina_scores == baseline_scores) / 2).mean(axis=(2, 3))
