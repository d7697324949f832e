"""`ina show`: prints a stored run, or one of its trials, as text, JSON or CSV."""

import argparse
import io
from pathlib import Path

import ina_async as ina
from ina_async.storage.run_log import open_log

from .exit_codes import SUCCESS
from .summary import RunSummary
from .terminal import print_csv, print_json, print_lines
from .trial_view import format_trial_lines, serialize_trial
from .values import split_commas

DEFAULT_TOP_COUNT = 10


def add_subcommands(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser("show", help="print a stored run's state and best trials")
    parser.set_defaults(handler=_handle_show)
    parser.add_argument("store", type=Path, metavar="STORE")
    selection_group = parser.add_mutually_exclusive_group()
    selection_group.add_argument(
        "--top",
        type=int,
        metavar="N",
        help=f"print the N best trials (default: {DEFAULT_TOP_COUNT}; for CSV, all trials)",
    )
    selection_group.add_argument(
        "--trial", type=int, metavar="N", help="print the details of trial N"
    )
    parser.add_argument(
        "--sum",
        action="extend",
        type=split_commas,
        default=[],
        metavar="NAME",
        help="print the sum of a metric over all attempts, as --budget counts it; may be repeated",
    )
    format_group = parser.add_mutually_exclusive_group()
    format_group.add_argument("--format", choices=["text", "json", "csv"], default="text")
    for format_name in ("json", "csv"):
        format_group.add_argument(
            f"--{format_name}",
            dest="format",
            action="store_const",
            const=format_name,
            help=f"short for --format {format_name}",
        )


def _handle_show(options: argparse.Namespace) -> int:
    if options.top is not None and options.top < 1:
        raise ina.ConfigError(f"--top {options.top}: expected an integer >= 1")
    if options.sum and (options.trial is not None or options.format == "csv"):
        raise ina.ConfigError("--sum cannot be combined with --trial or --csv")
    log = open_log(options.store)
    state = log.refresh_status()
    result = log.get_result()
    for name in options.sum:
        if not any(name in trial.values or name in trial.spent for trial in result.trials):
            raise ina.ConfigError(f"--sum {name}: no trial has a metric of that name")
    summary = RunSummary(
        result, state, options.top or DEFAULT_TOP_COUNT, options.sum, log.metadata.spent
    )
    if options.trial is not None:
        _print_trial(result, options.trial, options.format)
    elif options.format == "csv":
        _print_trials_as_csv(result, result.top(options.top) if options.top else result.trials)
    elif options.format == "json":
        print_json(summary.to_dict())
    else:
        print_lines(summary.format_lines())
    return SUCCESS


def _print_trial(result: ina.Result, trial_number: int, output_format: str) -> None:
    trial = next((trial for trial in result.trials if trial.number == trial_number), None)
    if trial is None:
        raise ina.ConfigError(
            f"--trial {trial_number}: the run has {len(result.trials)} trials, numbered from 0"
        )
    if output_format == "csv":
        _print_trials_as_csv(result, [trial])
    elif output_format == "json":
        print_json(serialize_trial(trial))
    else:
        print_lines(format_trial_lines(trial, result))


def _print_trials_as_csv(result: ina.Result, trials: list[ina.Trial]) -> None:
    buffer = io.StringIO(newline="")
    ina.Table.from_goal(result.space, result.goal).write_csv(buffer, trials)
    print_csv(buffer.getvalue())
