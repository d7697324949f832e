"""The protocol for pruning rules, and the downsampling and display of intermediate scores."""

import math
from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from ..errors import is_number
from .trial import Direction, Trial

#: Reports are downsampled on a log scale, so that long learning curves stay small.
RETAINED_STEPS_PER_DOUBLING = 4
MAX_DESCRIBED_METRICS = 3


@runtime_checkable
class PruningRule(Protocol):
    """The interface of a `prune=` object. A run copies the rule, and copies it again per trial.

    A worker cannot query the parent process, so a trial is judged by the state that the rule had
    when the trial was proposed.
    """

    def learn(self, trial: Trial, direction: Direction) -> None:
        """Update the rule with a finished trial of any status. A resume replays stored trials."""

    def should_prune(self, reports: Mapping[int, float]) -> bool:
        """Return whether to stop the running trial. Called in the worker on each `report`.

        Args:
            reports: The trial's retained scores in ascending step order, ending with the new one.
        """


def is_retained_step(step: int, last_retained_step: int | None) -> bool:
    """Return whether the report at `step` is retained permanently."""
    return last_retained_step is None or _compute_bucket(step) > _compute_bucket(last_retained_step)


def describe_progress(trial: Trial) -> str:
    """Return the ends of a running trial's curve, and its first numeric metrics, as one line."""
    parts = []
    if trial.reports:
        (first_step, first_score), (step, score) = (
            min(trial.reports.items()),
            max(trial.reports.items()),
        )
        origin = f" (from {first_score:.6g} at step {first_step})" * (step != first_step)
        parts.append(f"{score:.6g} at step {step}{origin}")
    metrics = [f"{name} {value:.6g}" for name, value in trial.metrics.items() if is_number(value)]
    return ", ".join([*parts, *metrics[:MAX_DESCRIBED_METRICS]]) or "no report yet"


def _compute_bucket(step: int) -> int:
    return int(RETAINED_STEPS_PER_DOUBLING * math.log2(step + 1))
