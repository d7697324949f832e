"""The default strategy: Bayesian optimization for both local and global steps."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from ..core.parameters import Array
from ..core.space import Space
from ..core.trial import Horizon
from ..errors import SpaceError
from .adaptive import Adaptive
from .default_prior import contract_point_to_defaults
from .history import History
from .plateau import PlateauDetector, sample_unexplored_points

if TYPE_CHECKING:
    from .gp.proposer import Proposer

#: Time and memory are linear in the number of parameters.
MAX_PARAMETERS = 5000
#: From this many results on, the surrogates choose better points than a space-filling design.
MAX_INITIAL_DESIGN_SIZE = 4
#: The fraction of each range that the initial design covers, since trials often fail at the bounds.
INITIAL_DESIGN_COVERAGE = 0.95
#: The probability that a global point is uniform, so that a wrong surrogate cannot trap the search.
RANDOM_POINT_PROBABILITY = 0.02
#: After STALL_STEP_COUNT consecutive non-improving local steps, the best point may be a local
#: optimum. Only one local step in TRUST_REGION_PERIOD then stays in the trust region, and the
#: others resample coordinates.
STALL_STEP_COUNT = 12
TRUST_REGION_PERIOD = 3
#: With more pending trials, a growing fraction of steps skip the surrogates to keep workers busy.
MAX_GUIDED_PENDING = 100
#: The surrogates are used from this many results on.
MIN_GUIDED_RESULTS = 3


class Guided(Adaptive):
    """The adaptive radius sizes a trust region, as in TREGO (Diouane et al., arXiv 2101.06808)."""

    proposes_replicates = True
    initial_radius = 0.35
    max_radius = 0.35
    radius_shrink_factor = 0.8

    def __init__(self) -> None:
        super().__init__()
        #: A cache. Its models depend only on the history, whenever they are computed.
        self._proposer: Proposer | None = None
        self._non_improving_steps = 0
        self._plateau = PlateauDetector()

    def opening_size(self, space: Space) -> int:
        if space.dimensions > MAX_PARAMETERS:
            raise SpaceError(
                f"the space has {space.dimensions:,} parameters, but strategy='guided' supports at "
                f"most {MAX_PARAMETERS:,}; remove parameters, or use strategy='adaptive'"
            )
        return min(space.dimensions + 2, MAX_INITIAL_DESIGN_SIZE)

    def opening_points(self, history: History, rng: Generator) -> Iterator[Array]:
        """Yield the center of the space for the first trial, then points of a Latin hypercube."""
        space, index = history.space, len(history) + len(history.pending)
        stratum_count = self.opening_size(space) - 1
        # Seeded by the search, so that all points of the design use the same permutations.
        design_rng = np.random.default_rng(history.seed)
        strata = design_rng.permuted(
            np.tile(np.arange(stratum_count), (space.dimensions, 1)), axis=1
        )
        point = (strata[:, index - 1] + rng.random(space.dimensions)) / stratum_count
        # The extremes of a Pareto front, and a small feasible region, often lie at the bounds.
        coverage = INITIAL_DESIGN_COVERAGE if history.has_simple_goal else 1
        numbers = 0.5 + (coverage if index else 0) * (point - 0.5)
        yield np.where(space.is_choice, point, contract_point_to_defaults(numbers, history))

    def learn(self, history: History, horizon: Horizon, improved: bool) -> None:
        # Like a global step, a resampling step says nothing about the radius.
        was_resampled = horizon is Horizon.LOCAL and self._should_resample(history)
        super().learn(history, Horizon.GLOBAL if was_resampled else horizon, improved)
        self._plateau.record_result(history)
        if improved:
            self._non_improving_steps = 0
        elif horizon is Horizon.LOCAL:
            self._non_improving_steps += 1

    def local_points(self, history: History, rng: Generator) -> Iterable[Array]:
        if _should_skip_surrogates(history, rng):
            return super().local_points(history, rng)
        if self._plateau.should_explore(history, rng):
            return sample_unexplored_points(history, rng)
        if self._should_resample(history):
            return self._update_proposer(history).propose_resampled(rng)
        return self._update_proposer(history).propose_local(self.radius, rng)

    def global_points(self, history: History, rng: Generator) -> Iterable[Array]:
        if _should_skip_surrogates(history, rng) or rng.random() < RANDOM_POINT_PROBABILITY:
            return super().global_points(history, rng)
        if self._plateau.has_only_ties(history):
            return sample_unexplored_points(history, rng)
        is_flat = self._plateau.should_explore(history, rng)
        return self._update_proposer(history).propose_global(rng, is_flat)

    def _update_proposer(self, history: History) -> "Proposer":
        from .gp.proposer import Proposer

        # If the update is interrupted, the partly updated models are discarded.
        proposer, self._proposer = self._proposer or Proposer(history), None
        proposer.update_models()
        self._proposer = proposer
        return proposer

    def _should_resample(self, history: History) -> bool:
        # Pending trials were proposed from the same results, so few of them can be improvements.
        stalled_steps = self._non_improving_steps - STALL_STEP_COUNT - len(history.pending)
        return stalled_steps >= 0 and (stalled_steps + 1) % TRUST_REGION_PERIOD != 0


def _should_skip_surrogates(history: History, rng: Generator) -> bool:
    return (
        len(history) < MIN_GUIDED_RESULTS
        or rng.random() * len(history.pending) > MAX_GUIDED_PENDING
    )
