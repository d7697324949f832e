"""Errors and warnings about a run that works, but not as its caller intended."""

from ..artifacts.directories import has_checkpoint
from ..core.outcome import Outcome
from ..core.reports import PruningRule
from ..core.result import Reason, Result
from ..core.trial import Status
from ..errors import AllTrialsFailed, emit_warning
from ..scheduling.pruning import Pruner

#: A run ends with a `SearchWarning` if its failed trials reach both this fraction and this count.
FAILURE_WARNING_FRACTION = 0.25
FAILURE_WARNING_COUNT = 3
#: Pruning counts as ineffective if the reports of this many first trials are all unusable.
PRUNING_SAMPLE_SIZE = 3
#: One ignored report is harmless. A trainer's sanity check, for example, repeats step 0.
MAX_IGNORED_REPORTS = 1
COMPLETE_STATUSES = (Status.OK, Status.PRUNED)


def check_result(result: Result, reason: Reason) -> None:
    """Raise `AllTrialsFailed`, or warn if many trials failed or the run has no best trial."""
    failures = result.failures
    if not failures and reason is Reason.BUDGET:
        # A trial that was waiting for a retry when the budget was exhausted counts as failed.
        failures = [t for t in result.trials if t.error and not t.status.is_finished]
    if all(trial.score is None for trial in result.trials):
        can_continue = reason in (Reason.SECONDS, Reason.STOPPED) and any(
            map(has_checkpoint, result.trials)
        )
        if failures and not can_continue:
            raise AllTrialsFailed(
                f"all {len(failures)} trials failed. The first was trial {failures[0].number}, "
                f"with {failures[0].plain_params}: {failures[0].error}"
            )
        if failures:
            emit_warning(f"no trial has a score yet; {result.describe_failures()}")
        elif any(trial.status is Status.PRUNED for trial in result.trials):
            emit_warning("every trial was pruned, so there is no best; relax the rule in prune=")
        return
    threshold = max(FAILURE_WARNING_FRACTION * len(result.trials), FAILURE_WARNING_COUNT)
    if len(result.failures) >= threshold:
        emit_warning(result.describe_failures())
    if violations := result.require and result.describe_violations():
        emit_warning(violations)


class PruningMonitor:
    """Warns once if the first trials' reports give the pruning rule nothing to work with."""

    def __init__(self, prune: bool | PruningRule) -> None:
        self._is_active = prune is not False
        self._needs_curve = prune is True or isinstance(prune, Pruner)
        self._problems: list[str] = []

    def add_outcome(self, outcome: Outcome) -> None:
        if not self._is_active or not (outcome.status in COMPLETE_STATUSES or outcome.lacks_score):
            return
        if problem := self._find_problem(outcome):
            self._problems.append(problem)
        else:
            self._is_active = False
        if len(self._problems) == PRUNING_SAMPLE_SIZE:
            self.flush_warning()

    def flush_warning(self) -> None:
        """Warn now if all trials so far had a problem, as at the end of a short run."""
        was_active, self._is_active = self._is_active, False
        if was_active and self._problems:
            emit_warning(f"prune= has no effect: {self._problems[0]}")

    def _find_problem(self, outcome: Outcome) -> str | None:
        if outcome.status is Status.PRUNED:
            return None
        if not outcome.reports:
            return (
                "no trial reported a step; call ina.report(score, step) in the objective, or with "
                "ina run, print a line such as '@ina step=3 score=0.41'"
            )
        if outcome.ignored_report_count > MAX_IGNORED_REPORTS:
            return (
                f"{outcome.ignored_report_count} reports of a trial were ignored, because their "
                "step did not increase; count steps across all epochs and folds"
            )
        if self._needs_curve and len(outcome.reports) == 1:
            return "each trial reported only one step; report a score at each epoch or fold"
        return None
