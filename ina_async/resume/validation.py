"""Selects the stored trials that a resume re-evaluates, and tracks the progress of that."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ..core.outcome import Outcome
from ..core.parameters import Choice
from ..core.ranking import Ranking
from ..core.space import Space
from ..core.trial import Trial
from ..scheduling.retries import MAX_RETRY_AFTER_COUNT, RetryPolicy, compute_backoff
from ..search.problem import Problem
from ..storage.metadata import RunMetadata
from .reevaluation import TrialValidator

#: After the best trial, another is re-evaluated only if the total duration stays below this.
MAX_VALIDATION_SECONDS = 60.0


class ResumeValidation:
    """Validates the best trial, and then the best trial of each value of each choice.

    Pass the outcomes of `validator.trial` to `add_outcome` until `validator.is_done`.
    """

    def __init__(
        self,
        problem: Problem,
        trials: Sequence[Trial],
        metadata: RunMetadata,
        retry_policy: RetryPolicy,
        compute_seed: Callable[[int], int],
        first_unused_number: int,
    ) -> None:
        self._goal = problem.goal
        self._metadata = metadata
        self._retry_policy = retry_policy
        self._compute_seed = compute_seed
        self._first_unused_number = first_unused_number
        # Prefer trials that an engine ran: `Search.tell` and `Search.add` may measure differently.
        engine_trials = [trial for trial in trials if trial.started_at]
        self._ranked_trials = _rank_trials(problem, engine_trials) or _rank_trials(problem, trials)
        self._remaining_ranks = deque(_iter_covering_ranks(problem.space, self._ranked_trials))
        self._total_seconds = 0.0
        self._retry_count = 0
        self._retry_after_count = 0
        #: The total of each numeric value over all re-evaluations.
        self.spent: Counter[str] = Counter()
        #: None if no trial has a score.
        self.validator = self._create_validator() if self._remaining_ranks else None

    @property
    def has_passed(self) -> bool:
        """Whether every re-evaluation so far agrees with the stored values."""
        return not self.validator or not self.validator.has_objection

    def add_outcome(self, outcome: Outcome) -> float:
        """Return the seconds to wait before the next evaluation."""
        assert self.validator
        self._total_seconds += outcome.seconds or 0
        attempt = replace(self.validator.trial, attempts=self._retry_count + 1, spent={})
        attempt = attempt.apply_outcome(self._goal.extract_objectives(outcome))
        self.spent.update(attempt.reset_to_pending(attempts=1).spent)
        if outcome.retry_after is not None and self._retry_after_count < MAX_RETRY_AFTER_COUNT:
            self._retry_after_count += 1
            return outcome.retry_after
        if self._retry_policy.should_retry(attempt, outcome):
            self._retry_count += 1
            return compute_backoff(attempt.attempts + 1, seed=0)
        if attempt.score is not None:
            self._retry_count = self._retry_after_count = 0
        self.validator.add_outcome(outcome)
        if self.validator.is_done and not (self.validator.mismatch or self.validator.error):
            seconds_left = MAX_VALIDATION_SECONDS - self._total_seconds
            self._remaining_ranks = deque(
                rank
                for rank in self._remaining_ranks
                if (self._ranked_trials[rank].seconds or 0) < seconds_left
            )
            if self._remaining_ranks:
                self.validator = self._create_validator()
        return 0

    def _create_validator(self) -> TrialValidator:
        rank, trials = self._remaining_ranks.popleft(), self._ranked_trials
        trial = trials[rank]
        was_resumed = trial.attempts > 1 or trial.number in self._metadata.resumed_trials
        return TrialValidator(
            self._goal,
            trials[rank:] + trials[:rank],
            self._compute_seed(trial.number),
            self._first_unused_number,
            is_reproducible=bool(trial.started_at and self._metadata.seeding and not was_resumed),
        )


def _rank_trials(problem: Problem, trials: Sequence[Trial]) -> list[Trial]:
    """Return the scored trials at allowed points, best first; those that violate `require` last."""
    goal = problem.goal
    violating_trials = [
        trial
        for trial in trials
        if not goal.is_satisfied_by(trial)
        and not goal.describe_invalid_value(trial.values)
        and problem.is_allowed_point(trial.plain_params)
    ]
    feasible_trials = Ranking(goal, trials).top(trials, len(trials))
    return feasible_trials + sorted(violating_trials, key=goal.compute_losses)


def _iter_covering_ranks(space: Space, ranked_trials: Sequence[Trial]) -> Iterator[int]:
    """Yield 0, and the rank of the best trial for each value that may select other code or data."""
    names = {name for name, axis in space.axes.items() if isinstance(axis, Choice)}
    names.update(parent for parameter in space.values() for parent in parameter.when)
    covered_values: set[tuple[str, str]] = set()
    for rank, trial in enumerate(ranked_trials if names else ranked_trials[:1]):
        values = {(name, repr(v)) for name, v in trial.plain_params.items() if name in names}
        if rank == 0 or not values <= covered_values:
            covered_values |= values
            yield rank
