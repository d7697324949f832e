"""The earlier runs in `start_from`, which are read only if the new run's store lacks them."""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from ...core.goal import Goal
from ...core.result import Result
from ...core.source import Source
from ...core.space import Space
from ...core.trial import Trial
from ...errors import SpaceError, emit_warning
from .source_run import SourceRun, read_result, read_trials

#: The location of a store, a result, or one trial of a run.
RunReference = str | os.PathLike[str] | Result | Trial


class EarlierRuns:
    """Each run has a label, which names it in messages and identifies it on a resume."""

    def __init__(self, references: Sequence[RunReference], space: Space, goal: Goal) -> None:
        self._space, self._goal = space, goal
        self._locations: dict[str, str] = {}
        #: None for a run that has no score.
        self._runs: dict[str, SourceRun | None] = {}
        trials_by_label: dict[str, list[Trial]] = {}
        for reference in references:
            if isinstance(reference, Trial):
                label = f"run {reference.run_id}" if reference.run_id else "the list of trials"
                trials_by_label.setdefault(label, []).append(reference)
            elif isinstance(reference, Result):
                label = f"run {reference.run_id}"
                self._runs[label] = read_result(reference, label, space, goal)
            else:
                self._locations[f"store '{Path(reference)}'"] = os.fspath(reference)
        for label, trials in trials_by_label.items():
            self._runs.setdefault(label, read_trials(trials, label, space, goal))
        if not self._locations:
            self._require_scores(self._runs)
        self._source: Source | None = None

    def list_labels(self, own_path: Path | None) -> list[str]:
        """Omit the new run's own store, which a pattern such as "*.db" matches on a resume."""
        return [*self._runs] + [
            label
            for label, location in self._locations.items()
            if Path(location).expanduser().resolve() != own_path
        ]

    def distill_source(
        self, labels: Sequence[str], optional_labels: Collection[str], load: Callable[[str], Result]
    ) -> Source:
        """Condense the runs `labels`. The stores of `optional_labels` may have been deleted."""
        from .distillation import distill_runs

        if self._source is None:
            runs = dict(self._runs)
            for label in filter(self._locations.__contains__, labels):
                location = self._locations[label]
                if label not in optional_labels or Path(location).expanduser().exists():
                    runs[label] = read_result(load(location), label, self._space, self._goal)
            self._require_scores(runs)
            for label in (label for label, run in runs.items() if run is None):
                emit_warning(f"{label} in start_from has no trial with a score, so it is ignored")
            self._source = distill_runs([run for run in runs.values() if run], self._space)
        return self._source

    @staticmethod
    def _require_scores(runs: dict[str, SourceRun | None]) -> None:
        if runs and not any(runs.values()):
            raise SpaceError(f"start_from has no trial with a score, in {', '.join(runs)}")
