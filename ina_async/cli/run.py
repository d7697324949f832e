"""`ina run`: tunes an external program."""

import argparse
from contextlib import suppress
from pathlib import Path

import ina_async as ina
from ina_async.resume.policy import create_metadata, plan_resume
from ina_async.resume.source_digest import compute_source_digests
from ina_async.resume.stored_rules import parse_rules
from ina_async.search.problem import Problem
from ina_async.storage.run_log import RunStatus, open_log, read_log

from .command_template import EXAMPLE_COMMAND, DottedSpace
from .exit_codes import FAILURE, SUCCESS
from .goal_options import format_outcome_constraints, get_goal_keywords
from .program import ProgramObjective
from .run_options import add_run_options, get_engine_keywords
from .summary import RunSummary
from .terminal import print_diagnostic, print_lines

SUMMARY_TRIAL_COUNT = 5


def add_subcommands(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "run",
        help="tune a program",
        usage="ina run [options] SPACE -- PROGRAM [ARGUMENT ...]",
        description="Run PROGRAM once per trial, with each {name} in its arguments replaced by "
        "that parameter's value. The last line that it prints is the score.",
        epilog=f"example: {EXAMPLE_COMMAND}",
    )
    parser.set_defaults(handler=_handle_run)
    add_run_options(parser)


def _handle_run(options: argparse.Namespace) -> int:
    space = DottedSpace(ina.load_space(options.space))
    goal, _, _ = parse_rules(**get_goal_keywords(options))
    has_trial_directories = bool(options.store or options.folder)
    objective = ProgramObjective(
        options.command, space, goal, options.score_pattern, has_trial_directories
    )
    keywords = get_engine_keywords(options)
    engine = ina.Engine(objective, space, **keywords)
    if options.keep is not None and not objective.writes_logs:
        raise ina.ConfigError(
            f"--keep {options.keep}: the run has no trial directories; pass --store or --folder"
        )
    if options.folder:  # Fail now if it cannot be created; trials ignore errors in writing logs.
        Path(options.folder).expanduser().mkdir(parents=True, exist_ok=True)
    if options.store and not (options.quiet or options.objective_version):
        _print_reevaluation_notice(
            Path(options.store).expanduser().resolve(), objective, space, goal
        )
    try:
        result = engine.run_sync()
    except ina.AnotherRun as error:
        raise ina.StoreError(
            f"{options.store} contains a different run: {'; '.join(error.changes)}. To learn from "
            f"its trials, pass a new --store and --start-from {options.store}. If only the program "
            f"changed and its scores are still comparable, pass --objective-version {error.version}"
        ) from None
    finally:
        _print_summary(engine.snapshot(), list(keywords["budget"] or ()), options.store)
    if result.best is None and result.require:
        print_diagnostic(f"error: no trial satisfied {format_outcome_constraints(result.goal)}")
    return FAILURE if result.reason == "failures" or result.best is None else SUCCESS


def _print_reevaluation_notice(
    store_path: Path, objective: ProgramObjective, space: ina.Space, goal: ina.Goal
) -> None:
    """Print a notice if resuming will re-evaluate the best trial.

    The re-evaluation takes as long as a trial, and the engine shows no progress during it.
    """
    # If there is no run to resume, the engine either starts a new one or raises the error itself.
    with suppress(ina.StoreError):
        log = open_log(store_path)
        if log.refresh_status() is RunStatus.RUNNING:
            return
        problem = Problem(space, goal, "classic", None, None, (), weigh_time=False)
        digests = compute_source_digests(objective, space)
        plan = plan_resume(log, create_metadata(log, problem, source_digests=digests), problem)
        if ina.Ranking(goal, plan.trials).best:
            print_diagnostic(
                "re-evaluating the best trial to validate the stored scores "
                "(--objective-version NAME skips this)"
            )


def _print_summary(result: ina.Result, summed_metrics: list[str], store: str | None) -> None:
    if any(trial.score is not None for trial in result.trials):
        state = RunStatus.FINISHED if result.reason else RunStatus.KILLED
        spent = {}
        if store and summed_metrics:
            with suppress(ina.StoreError):  # The run has reported that error itself.
                spent = read_log(store).metadata.spent
        summary = RunSummary(result, state, SUMMARY_TRIAL_COUNT, summed_metrics, spent)
        print_lines(summary.format_lines())
