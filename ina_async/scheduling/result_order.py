"""The order in which the results of finished trials reach the searcher.

By default that is completion order. With `reproducible=True` it is the order of trial numbers, and
trial n is proposed from exactly the results up to n - window_size. Proposals then depend neither on
timing nor on where a run was interrupted.
"""

from collections.abc import Iterable, Sequence

from ..core.trial import Trial
from ..search.searcher import ReplayStep


class ResultQueue:
    """Buffers finished trials. If `is_ordered`, it releases them strictly by trial number."""

    def __init__(self, worker_count: int, is_ordered: bool) -> None:
        self.is_ordered = is_ordered
        self.released_count = 0
        self._buffer: dict[int, Trial] = {}
        self.set_worker_count(worker_count)

    def set_worker_count(self, count: int) -> None:
        self.worker_count = count
        #: The maximum number of trials that are proposed but not yet released. It can exceed
        #: `worker_count`, so that an idle worker does not wait for a proposal.
        self.window_size = 3 * count - 2 if self.is_ordered else count + count // 4

    def plan_replay(self, steps: Iterable[ReplayStep], trials: Sequence[Trial]) -> list[ReplayStep]:
        """Return the steps up to the last proposal: as stored, or by number if `is_ordered`."""
        if not self.is_ordered:
            planned_steps = list(steps)
            while planned_steps and planned_steps[-1].is_result:
                planned_steps.pop()
            return planned_steps
        planned_steps, oldest = [], 0
        for trial in trials:
            while trial.number - oldest >= self.window_size and trials[oldest].status.is_finished:
                planned_steps.append(ReplayStep(oldest, is_result=True))
                oldest += 1
            planned_steps.append(ReplayStep(trial.number, is_result=False))
        return planned_steps

    def add_result(self, trial: Trial) -> None:
        self._buffer[trial.number] = trial

    @property
    def buffered_numbers(self) -> Iterable[int]:
        return self._buffer.keys()

    @property
    def can_release_result(self) -> bool:
        return self.released_count in self._buffer if self.is_ordered else bool(self._buffer)

    def release_result(self) -> Trial:
        """Remove and return the next trial. Requires `can_release_result`."""
        number = self.released_count if self.is_ordered else next(iter(self._buffer))
        trial = self._buffer.pop(number)
        self.released_count += 1
        return trial

    def disable_ordering(self) -> None:
        """Make all buffered trials releasable, by number, when earlier trials will never finish."""
        self.is_ordered = False
        self._buffer = dict(sorted(self._buffer.items()))
