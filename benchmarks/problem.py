"""The interface of a benchmark problem."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Problem:
    space: dict
    #: Returns the score, which is minimized and is NaN for a failure, and the simulated seconds.
    evaluate: Callable[[dict], tuple[float, float]]
    #: Returns the score without noise. If it is set, runs are compared by this score.
    evaluate_noiseless: Callable[[dict], float] | None = None
