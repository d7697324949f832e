"""Deletes the trial directories that the `keep` argument of `Engine` does not retain."""

import os
from collections.abc import Collection, Iterable, Sequence

from ..core.failure_streak import FailureStreaks
from ..core.goal import Goal
from ..core.ranking import Ranking
from ..core.trial import Trial
from .directories import TrialDirectories


class RetentionPolicy:
    """The directories of `pinned_numbers` are never deleted."""

    def __init__(
        self,
        directories: TrialDirectories,
        goal: Goal,
        keep_count: int | None,
        pinned_numbers: Collection[int],
    ) -> None:
        self._directories = directories
        self._keep_count = keep_count
        self._pinned_numbers = set(pinned_numbers)
        # Separate from the searcher's ranking, since a result may be saved before it is recorded.
        self._ranking = Ranking(goal)
        self._top_trials: list[Trial] = []
        self._retained_numbers: set[int] = set()
        self._failure_streaks = FailureStreaks()
        #: The failed trials that `delete_failed_directories` has yet to delete.
        self._failed_numbers: set[int] = set()

    def delete_expired_directories(self, saved_trials: Iterable[Trial]) -> None:
        """Rank `saved_trials`, which must already be stored, and delete the outranked ones."""
        if self._keep_count is None:
            return
        ranking = self._ranking
        # Skip a trial that only the space or `constraint` excludes: a later resume may include it.
        new_trials = [
            trial
            for trial in saved_trials
            if trial.status.is_finished
            and (trial.feasible or not ranking.goal.is_satisfied_by(trial))
        ]
        if not new_trials:
            return
        for trial in new_trials:
            ranking.add(trial)
            # A resume with more `retries` continues an outage's failures from their checkpoints.
            self._pinned_numbers |= self._failure_streaks.record_trial(trial)
        failed_numbers = {trial.number for trial in new_trials if trial.status.is_failure}
        self._failed_numbers |= failed_numbers
        candidates = {t.number: t for t in (*self._top_trials, ranking.best, *new_trials) if t}
        self._top_trials = _select_top_trials(ranking, candidates.values(), self._keep_count)
        retained_numbers = {t.number for t in (*self._top_trials, *ranking.get_contenders())}
        expired_numbers = (self._retained_numbers | candidates.keys()) - retained_numbers
        self._retained_numbers = retained_numbers
        self._delete_directories(expired_numbers - failed_numbers)

    def delete_failed_directories(self, consecutive_numbers: Collection[int]) -> None:
        """Delete the directories of the failures that are known not to be part of an outage.

        `consecutive_numbers` may still reach `max_failures`, after which a resume runs them again.
        """
        expired_numbers = {
            number
            for number in self._failed_numbers.difference(consecutive_numbers)
            if not self._failure_streaks.is_in_open_streak(number)
        }
        self._failed_numbers -= expired_numbers
        self._delete_directories(expired_numbers)

    def _delete_directories(self, numbers: set[int]) -> None:
        for number in numbers - self._pinned_numbers:
            self._directories.delete_directory(number)


def find_retained_numbers(goal: Goal, trials: Sequence[Trial], keep_count: int) -> set[int]:
    """Return the numbers of the `trials` whose directories `keep` retains under `goal`."""
    ranking = Ranking(goal, trials)
    top_trials = _select_top_trials(ranking, trials, keep_count)
    return {trial.number for trial in (*top_trials, *ranking.get_contenders())}


def _select_top_trials(ranking: Ranking, trials: Collection[Trial], count: int) -> list[Trial]:
    """Return the best `count` of `trials`, and the best `count` of those that have a directory.

    So a trial without one, such as a result from `Search.add`, displaces no saved model. While no
    trial is feasible, the best are those that a relaxed `require` would admit first.
    """
    saved_trials = [trial for trial in trials if trial.directory and os.path.isdir(trial.directory)]
    top_trials = [*ranking.top(trials, count), *ranking.top(saved_trials, count)]
    return top_trials or ranking.find_closest_to_feasible(saved_trials, count)
