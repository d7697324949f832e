"""The options of `ina run`, and their conversion to `Engine` keywords."""

import argparse
import re
from pathlib import Path
from typing import Any

import ina_async as ina

from .goal_options import add_goal_options, get_goal_keywords
from .values import build_unique_dict, parse_number_or_text, split_assignment, split_commas

#: The type and help text of each option that is passed to `Engine` unchanged.
ENGINE_OPTIONS = {
    "trials": (int, "stop at this total number of trials; without a limit, run until Ctrl-C"),
    "seconds": (float, "stop after this many seconds, cancelling running trials"),
    "target": (float, "stop when a score is at least this good"),
    "patience": (int, "stop after this many trials without an improvement"),
    "max_failures": (int, "stop after this many consecutive failures (default: 50)"),
    "workers": (int, "number of concurrent trials (default: 1; -1 for one per core)"),
    "trial_timeout": (float, "terminate a trial after this many seconds"),
    "retries": (int, "number of retries after a failure or a timeout (default: 0)"),
    "strategy": (str, "guided (default), adaptive, classic, random, grid or a plugin"),
    "backend": (str, "process (default) or an installed plugin"),
    "seed": (int, "random seed of the search"),
    "store": (str, "SQLite file that stores the run; the same command resumes it"),
    "folder": (str, "parent directory of the trial directories (default: next to the store)"),
    "keep": (int, "keep the directories of only the N best trials and the Pareto front"),
}
ENGINE_FLAGS = {
    "reproducible": "propose the same trials on every run, even with several workers",
    "prune": "stop unpromising trials early, based on lines such as '@ina step=3 score=0.41'",
}
#: Matches a device index, or a UUID in the format of `nvidia-smi -L`.
GPU_ID_PATTERN = re.compile(r"\d+|(GPU|MIG)-\S+")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "space", type=Path, metavar="SPACE", help="TOML file that defines the space"
    )
    add_goal_options(parser)
    for name, (value_type, help_text) in ENGINE_OPTIONS.items():
        flags = [f"--{name.replace('_', '-')}"] + (["--timeout"] if name == "trial_timeout" else [])
        metavar = None if value_type is str else "N"
        parser.add_argument(*flags, type=value_type, help=help_text, metavar=metavar)
    for name, help_text in ENGINE_FLAGS.items():
        parser.add_argument(f"--{name}", action="store_true", help=help_text)
    parser.add_argument(
        "--budget",
        action="extend",
        type=split_commas,
        default=[],
        metavar="NAME=TOTAL",
        help="stop when the sum of a metric reaches TOTAL, as in cost=10; may be repeated",
    )
    parser.add_argument(
        "--gpus",
        action="extend",
        type=split_commas,
        metavar="0,1",
        help="GPUs to assign to the workers through CUDA_VISIBLE_DEVICES",
    )
    parser.add_argument(
        "--score-pattern",
        action="append",
        default=[],
        metavar="REGEX",
        help=r"extract the score from the last match in the output, as in 'loss: (\S+)'; named "
        "groups extract named values; may be repeated",
    )
    parser.add_argument(
        "--objective-version",
        metavar="NAME",
        help="version of the program; on resume, skips the source check and the re-evaluation of "
        "the best trial",
    )
    parser.add_argument(
        "--start-from",
        action="append",
        default=[],
        metavar="STORE",
        help="learn from an earlier run; may be repeated",
    )
    parser.add_argument(
        "--observer",
        action="append",
        default=[],
        metavar="NAME",
        help="csv (writes trials.csv), structlog or an installed plugin; may be repeated",
    )
    parser.add_argument("--quiet", action="store_true", help="do not show progress")


def get_engine_keywords(options: argparse.Namespace) -> dict[str, Any]:
    for gpu_id in options.gpus or ():
        if not GPU_ID_PATTERN.fullmatch(gpu_id):
            raise ina.ConfigError(
                f"--gpus {gpu_id!r}: expected a device index or a UUID, as in --gpus 0,1"
            )
    budgets = build_unique_dict(
        split_assignment(argument, "NAME=TOTAL, as in --budget cost=10")
        for argument in options.budget
    )
    forwarded = {name: getattr(options, name) for name in (*ENGINE_OPTIONS, *ENGINE_FLAGS, "gpus")}
    observers = options.observer + ([] if options.quiet else ["progress"])
    return {
        **{name: value for name, value in forwarded.items() if value is not None},
        **get_goal_keywords(options),
        "budget": {name: parse_number_or_text(total) for name, total in budgets.items()} or None,
        "version": options.objective_version,
        "start_from": options.start_from,
        "observers": list(dict.fromkeys(observers)),
    }
