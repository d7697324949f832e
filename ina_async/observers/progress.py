"""An observer that displays a run's progress, as a bar or as lines of text."""

import sys
import time
from contextlib import ExitStack
from itertools import islice
from typing import TYPE_CHECKING, Self, TextIO

from ..core.events import Evaluated, Event, Finished, Reported, Retried, Started
from ..core.ranking import Ranking
from ..core.reports import describe_progress
from ..core.trial import Trial
from ..text import escape_control_characters

if TYPE_CHECKING:
    import rich.progress

#: Without a bar, a line is printed at least this often while trials finish or report.
HEARTBEAT_SECONDS = 10.0
#: Once this many distinct failure causes are printed, further failures are only counted.
MAX_PRINTED_CAUSES = 5
#: The curves of at most this many running trials are displayed.
MAX_DISPLAYED_CURVES = 8
SPARKLINE_LEVELS = "▁▂▃▄▅▆▇█"
MAX_SPARKLINE_LENGTH = 16


class Progress:
    """An observer that displays the trial count, the best score and the first failure causes.

    It writes to `file`, by default standard error. An interactive terminal gets a live bar. Other
    files get a line for each improvement, and otherwise one every ten seconds while trials finish.
    The curves of running trials appear below the bar, or as lines at that interval.
    A multi-objective run also shows the size of the Pareto front, and a noisy run its estimate.
    """

    def __init__(self, file: TextIO | None = None) -> None:
        self._requested_file = file
        self._exit_stack = ExitStack()
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._exit_stack.close()

    def __call__(self, event: Event) -> None:
        match event:
            case Started():
                self._start_display(event)
            case Reported(trial):
                self._display_curve(trial)
            case Evaluated(trial) | Retried(trial):
                self._remove_curve(trial.number)
                if trial.status.is_finished:
                    self._display_trial(trial)
            case Finished(reason):
                self._exit_stack.close()
                self._bar = None
                self._print_line(f"finished ({reason}): {self._format_summary()}")

    def _start_display(self, started: Started) -> None:
        self._file = self._requested_file or sys.stderr
        self._started = started
        self._start_time = self._last_line_time = time.monotonic()
        self._finished_count = self._failed_count = 0
        self._has_score = False
        self._ranking = Ranking(started.goal)
        self._printed_causes: set[str | None] = set()
        self._running_trials: dict[int, Trial] = {}
        self._curve_rows: dict[int, rich.progress.TaskID] = {}
        self._last_curve_time = self._start_time - HEARTBEAT_SECONDS
        for trial in started.trials:
            self._record_trial(trial)
        self._bar = None
        if _is_interactive(self._file):
            self._bar = self._exit_stack.enter_context(_create_bar(self._file))
        self._update_display(should_print=self._finished_count > 0)

    def _record_trial(self, trial: Trial) -> bool:
        """Update the counts and the ranking. Return whether `trial` is an improvement."""
        self._finished_count += 1
        self._failed_count += trial.status.is_failure
        self._has_score |= trial.score is not None
        return self._ranking.add(trial)

    def _display_trial(self, trial: Trial) -> None:
        is_improvement = self._record_trial(trial)
        is_new_cause = trial.error and trial.cause not in self._printed_causes
        if is_new_cause and len(self._printed_causes) < MAX_PRINTED_CAUSES:
            self._printed_causes.add(trial.cause)
            self._print_line(f"trial {trial.number} {trial.status}: {trial.cause}")
        is_last_replicate = trial.confirmation == trial.number + 1
        is_heartbeat_due = time.monotonic() - self._last_line_time > HEARTBEAT_SECONDS
        self._update_display(should_print=is_improvement or is_last_replicate or is_heartbeat_due)

    def _display_curve(self, trial: Trial) -> None:
        if self._bar:
            self._update_curve_row(self._bar, trial)
            return
        self._running_trials[trial.number] = trial
        if (now := time.monotonic()) - self._last_curve_time >= HEARTBEAT_SECONDS:
            self._last_curve_time = now
            for running in islice(self._running_trials.values(), MAX_DISPLAYED_CURVES):
                prefix = f"[{now - self._start_time:.0f} s] trial {running.number}"
                self._print_line(f"{prefix} is running: {describe_progress(running)}")

    def _update_curve_row(self, bar: "rich.progress.Progress", trial: Trial) -> None:
        if trial.number not in self._curve_rows and len(self._curve_rows) < MAX_DISPLAYED_CURVES:
            self._curve_rows[trial.number] = bar.add_task("", total=None)
        if trial.number in self._curve_rows:
            sparkline = "" if bar.console.options.ascii_only else _draw_sparkline(trial)
            description = f"trial {trial.number}: {sparkline} {describe_progress(trial)}"
            bar.update(self._curve_rows[trial.number], description=self._escape_text(description))

    def _remove_curve(self, number: int) -> None:
        self._running_trials.pop(number, None)
        if self._bar and number in self._curve_rows:
            self._bar.remove_task(self._curve_rows.pop(number))

    def _format_summary(self) -> str:
        limit_text = f"/{self._started.trial_limit}" if self._started.trial_limit else ""
        failed_text = f" ({self._failed_count} failed)" if self._failed_count else ""
        return f"{self._finished_count}{limit_text} trials{failed_text}, {self._format_best()}"

    def _format_best(self) -> str:
        goal, best, estimate = self._ranking.goal, self._ranking.best, self._ranking.estimate
        if best is None:
            return "no feasible trial yet" if self._has_score else "no score yet"
        if goal.is_multi_objective:
            first_objective = next(iter(goal.objectives))
            return f"front of {self._ranking.front_size}, best {first_objective} {best.score:.6g}"
        if estimate:
            return f"best {estimate.mean:.6g} +/- {estimate.error:.2g} ({estimate.count} repeats)"
        return f"best {best.score:.6g}" + (" (unconfirmed)" if goal.noisy else "")

    def _update_display(self, should_print: bool) -> None:
        """Update the bar. Without a bar, print a line if `should_print`."""
        elapsed_seconds = time.monotonic() - self._start_time
        if self._bar:
            usage_and_limits = [
                (self._finished_count, self._started.trial_limit),
                (elapsed_seconds, self._started.time_limit),
            ]
            fractions = [usage / limit for usage, limit in usage_and_limits if limit]
            self._bar.update(
                self._bar.task_ids[0],
                description=self._escape_text(self._format_summary()),
                total=1 if fractions else None,
                completed=max(fractions, default=0),
            )
        elif should_print:
            self._print_line(f"[{elapsed_seconds:.0f} s] {self._format_summary()}")

    def _print_line(self, line: str) -> None:
        self._last_line_time, line = time.monotonic(), self._escape_text(line)
        if self._bar:
            self._bar.console.print(line, markup=False, highlight=False, emoji=False)
        else:
            print(line, file=self._file, flush=True)

    def _escape_text(self, text: str) -> str:
        """Escape control characters, and characters that the file's encoding lacks."""
        encoding = getattr(self._file, "encoding", None) or "utf-8"
        return escape_control_characters(text).encode(encoding, "backslashreplace").decode(encoding)


def _draw_sparkline(trial: Trial) -> str:
    scores = list(trial.reports.values())[-MAX_SPARKLINE_LENGTH:]
    levels = sorted(set(scores))  # By rank, since early scores are often far larger than the rest.
    scale = (len(SPARKLINE_LEVELS) - 1) / max(len(levels) - 1, 1)
    return "".join(SPARKLINE_LEVELS[round(scale * levels.index(score))] for score in scores)


def _is_interactive(file: TextIO) -> bool:
    """Return whether rich would draw a bar. It does not with TERM=dumb, as in an editor's shell."""
    if not file.isatty():
        return False
    from rich.console import Console

    console = Console(file=file)
    return console.is_interactive and console.is_terminal and not console.is_dumb_terminal


def _create_bar(file: TextIO) -> "rich.progress.Progress":
    from rich import console, progress

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.TimeElapsedColumn(),
        console=console.Console(file=file),
        transient=True,
        # A library must not replace the application's sys.stdout and sys.stderr.
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=None)
    return bar
