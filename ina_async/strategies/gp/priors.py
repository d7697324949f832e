"""Priors on the kernel's hyperparameters."""

import math
from typing import NamedTuple


class Normal(NamedTuple):
    mean: float
    std: float


class Priors(NamedTuple):
    """The defaults were fitted to the tuning split of the benchmarks."""

    #: The length scale is about the radius of the data. A wider prior would treat an axis as
    #: irrelevant on too little evidence.
    log_inverse_lengthscale: Normal = Normal(0.2, 0.62)
    #: Of a hierarchical term that all log inverse length scales share.
    shared_lengthscale_std: float = 0.7
    #: At one standard deviation, the warping is five times as steep at one end as at the other.
    input_warping_std: float = 0.85
    #: The expected norm of a column of the ARD mixing matrix.
    mixing_norm: float = 0.55
    #: Of Matern 3/2 and Matern 1/2. The weight of Matern 5/2 is 1.
    log_matern_weights: tuple[Normal, Normal] = Normal(-0.4, 2.0), Normal(-4.0, 2.0)
    #: Of the linear and the quadratic term: small, but wide enough for either to dominate.
    log_trend_variances: tuple[Normal, Normal] = Normal(-1.3, 2.5), Normal(-2.5, 2.5)
    #: Of a transfer prior's mean, as a correction to its amplitude, and of its deviations.
    log_transfer_variances: tuple[Normal, Normal] = Normal(-2.0, 1.5), Normal(0.0, 1.0)
    #: The shifts of the outcomes' log transforms, in units of the median minus the minimum.
    log_shifts: tuple[float, ...] = (1.5, 0.15, 0.015)
    #: Of the transformed outcomes.
    log_signal_std: Normal = Normal(0.0, math.inf)
    #: The possible multiples of a transfer prior's mean, in units of the signal's standard
    #: deviation, each with its log probability.
    transfer_amplitudes: tuple[tuple[float, float], ...] = ((0.0, 0.0),)
    #: Outcomes are assumed to be nearly noise-free until the data show otherwise.
    log_noise_variance: Normal = Normal(-6.6, 2.5)
    #: Higher on a coarse grid, where no points are close enough to show that outcomes are smooth.
    log_grid_noise_variance: Normal = Normal(-4.5, 2.5)


DEFAULT_PRIORS = Priors()
#: For an objective with a transfer prior, which already has the trend. Its trials cover only the
#: good region, so the log transform is the one that puts them on the prior's scale.
TRANSFER_PRIORS = Priors(
    log_trend_variances=(Normal(-3.0, 2.0), Normal(-4.0, 2.0)),
    log_transfer_variances=(Normal(-1.0, 1.5), Normal(2.8, 1.0)),
    log_shifts=(10.0, 5.0, 2.0, 1.0, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01),
    log_signal_std=Normal(-1.3, 0.25),
    transfer_amplitudes=((4.0, 0.0), (2.0, 0.0), (0.0, -2.0), (-2.0, -3.0)),
    log_noise_variance=Normal(-4.5, 2.0),
)
#: Fewer tasks than this say little about how a new task differs from them.
MIN_TRUSTED_TASK_COUNT = 5
#: For a transfer prior of fewer tasks, which leaves more to the kernel.
FEW_TASK_PRIORS = TRANSFER_PRIORS._replace(
    log_trend_variances=DEFAULT_PRIORS.log_trend_variances,
    log_signal_std=Normal(-0.5, 0.5),
    transfer_amplitudes=((1.5, 0.0), (0.7, 0.0), (0.0, -1.0), (-1.0, -3.0)),
)
#: For an outcome that is known to be noisy. A linear trend is the first structure that can be
#: detected. Input warping and mixing would only fit the noise, so they stay near 0.
NOISY_PRIORS = Priors(
    input_warping_std=0.1,
    mixing_norm=0.005,
    log_trend_variances=(Normal(-0.5, 1.5), Normal(-3.0, 1.5)),
    log_noise_variance=Normal(-2.0, 1.5),
    log_grid_noise_variance=Normal(-2.0, 1.5),
)


def select_priors(is_noisy: bool, task_count: int) -> Priors:
    """Return the priors for an objective whose transfer prior has `task_count` tasks, or none."""
    if is_noisy:
        return NOISY_PRIORS
    if task_count >= MIN_TRUSTED_TASK_COUNT:
        return TRANSFER_PRIORS
    return FEW_TASK_PRIORS if task_count else DEFAULT_PRIORS
