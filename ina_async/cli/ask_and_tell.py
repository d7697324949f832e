"""`ina ask`, `ina tell` and `ina add`: a stored search whose trials the user evaluates."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import ina_async as ina
from ina_async.errors import require_count
from ina_async.storage.metadata import RunMetadata
from ina_async.storage.run_log import read_log

from .exit_codes import SPACE_EXHAUSTED, SUCCESS
from .goal_options import add_goal_options, format_outcome_constraints, get_goal_keywords
from .result_arguments import parse_outcome, parse_params
from .terminal import print_diagnostic, print_json, print_lines
from .trial_view import format_value_lines

RESULT_HELP = "the score, NAME=VALUE for each named objective or metric, or a JSON object"
#: `tell` and `add` propose no trials, so they use a strategy that loads no surrogate model.
LIGHTWEIGHT_STRATEGY = "adaptive"


class SearchDefinition(NamedTuple):
    space: ina.Space
    goal: ina.Goal


def add_subcommands(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    def create_parser(name: str, help_text: str, example: str) -> argparse.ArgumentParser:
        epilog = f"example: ina {name} {example}"
        parser = subparsers.add_parser(name, help=help_text, epilog=epilog)
        parser.add_argument("store", type=Path, metavar="STORE")
        parser.add_argument("--json", action="store_true", help="print one line of JSON per trial")
        return parser

    ask_parser = create_parser(
        "ask", "print the next trial to evaluate", "lab.db --space space.toml"
    )
    ask_parser.set_defaults(handler=_handle_ask)
    ask_parser.add_argument(
        "--count", type=int, default=1, metavar="N", help="number of trials (default: 1)"
    )
    ask_parser.add_argument(
        "--strategy",
        default="guided",
        help="guided (default), adaptive, classic, random or grid; applies to this call only",
    )

    tell_parser = create_parser(
        "tell", "record the result of a pending trial", "lab.db 3 0.25 cost=2"
    )
    tell_parser.set_defaults(handler=_handle_tell)
    tell_parser.add_argument(
        "trial", type=int, metavar="TRIAL", help="the trial number that ask printed"
    )
    tell_parser.add_argument("positionals", nargs="*", metavar="RESULT", help=RESULT_HELP)

    add_command_parser = create_parser(
        "add", "record a point that was evaluated elsewhere", "lab.db x=3 y=a --score 0.25"
    )
    add_command_parser.set_defaults(handler=_handle_add)
    add_command_parser.add_argument(
        "positionals", nargs="*", metavar="NAME=VALUE", help="the parameters, or a JSON object"
    )
    add_command_parser.add_argument(
        "--score", action="extend", nargs="+", default=[], metavar="RESULT", help=RESULT_HELP
    )

    for parser in (tell_parser, add_command_parser):
        parser.add_argument(
            "--failed", nargs="?", const="", metavar="CAUSE", help="record the trial as failed"
        )
        parser.add_argument("--seconds", type=float, metavar="N", help="duration of the trial")
    for parser in (ask_parser, add_command_parser):
        parser.add_argument(
            "--space",
            type=Path,
            metavar="FILE",
            help="TOML file that defines the space; creates the search or changes its space",
        )
        parser.add_argument("--seed", type=int, metavar="N", help="random seed of a new search")
        add_goal_options(parser)


def _handle_ask(options: argparse.Namespace) -> int:
    requested_count = require_count("--count", options.count)
    search = _open_search(options, _read_definition(options), options.strategy)
    for printed_count in range(requested_count):
        if (trial := search.ask()) is None:
            print_diagnostic("the space is exhausted: no untried point is left")
            return SUCCESS if printed_count else SPACE_EXHAUSTED
        if options.json:
            print_json({"number": trial.number, "params": trial.to_dict()["params"]}, indent=None)
        else:
            print_lines([f"trial {trial.number}", *format_value_lines(trial.plain_params)])
    return SUCCESS


def _handle_tell(options: argparse.Namespace) -> int:
    search = ina.Search.open(options.store, strategy=LIGHTWEIGHT_STRATEGY)
    result = search.result()
    if not 0 <= options.trial < len(result.trials):
        raise ina.ConfigError(
            f"trial {options.trial} does not exist in {options.store}; "
            "expected a trial number that 'ina ask' printed"
        )
    outcome = parse_outcome(options.positionals, options.failed, result.goal)
    events = search.tell(options.trial, outcome, seconds=options.seconds)
    _print_recorded_trial(events, result.goal, options.json)
    return SUCCESS


def _handle_add(options: argparse.Namespace) -> int:
    space, goal = definition = _read_definition(options)
    if not options.score and options.failed is None:
        raise ina.ConfigError("expected --score or --failed, as in: x=3 --score 0.25")
    outcome = parse_outcome(options.score, options.failed, goal)
    params = parse_params(options.positionals, space)
    for name in outcome.metrics:
        if name in space.axes and name not in params:
            raise ina.ConfigError(f"{name!r} is a parameter, not a metric; pass it before --score")
    # A dry run without the store, because opening it already saves a new space or goal.
    ina.Search(space, strategy=LIGHTWEIGHT_STRATEGY).add(params, outcome, seconds=options.seconds)
    search = _open_search(options, definition, LIGHTWEIGHT_STRATEGY)
    events = search.add(params, outcome, seconds=options.seconds)
    _print_recorded_trial(events, goal, options.json)
    return SUCCESS


def _read_definition(options: argparse.Namespace) -> SearchDefinition:
    """Return the stored space and goal, with the changes in `options`. This writes nothing."""
    keywords = get_goal_keywords(options)
    stored = _read_metadata(options.store, missing_ok=options.space is not None)
    space = stored.space if stored and not options.space else ina.load_space(options.space)
    if stored and stored.has_constraint:
        raise ina.ConfigError(
            f"{options.store} was created in Python with constraint=, a function that a store "
            "cannot contain, so this command cannot check points against it; ask and add with "
            "ina.Search(space, store=..., constraint=...). 'ina tell' and 'ina show' still work"
        )
    stored_goal = stored.goal if stored else ina.Goal()
    new_limits = keywords.get("require", {})
    for name in options.drop_require:
        if name not in stored_goal.require:
            raise ina.ConfigError(
                f"--drop-require {name}: {options.store} has no constraint on {name!r}; its "
                f"constraints are: {format_outcome_constraints(stored_goal) or 'none'}"
            )
    limits = stored_goal.require | new_limits
    goal = ina.Goal(
        keywords.get("direction", stored_goal.direction),
        {name: limit for name, limit in limits.items() if name not in options.drop_require},
        keywords.get("noisy", stored_goal.noisy),
    )
    return SearchDefinition(space, goal)


def _read_metadata(store_path: Path, missing_ok: bool) -> RunMetadata | None:
    if not (missing_ok or store_path.expanduser().exists()):
        raise ina.ConfigError(
            f"the store {store_path} does not exist; pass --space space.toml to create it"
        )
    try:
        return read_log(store_path).metadata
    except ina.StoreError:
        if missing_ok:  # If the file exists but is not a store, `Search` raises the error.
            return None
        raise


def _open_search(
    options: argparse.Namespace, definition: SearchDefinition, strategy: str
) -> ina.Search:
    """Open or create the search, and save any change to its definition."""
    # Only the changes are passed, so that a constraint that another process just set is kept.
    try:
        return ina.Search(
            definition.space,
            direction=definition.goal.direction,
            require=get_goal_keywords(options).get("require"),
            noisy=options.noisy,
            strategy=strategy,
            seed=options.seed,
            store=options.store,
        )
    except ina.AnotherRun as error:
        changes = "; ".join(error.changes)
        raise ina.StoreError(
            f"{options.store} contains a different search: {changes}. Use a new store"
        ) from None


def _print_recorded_trial(events: Sequence[ina.Event], goal: ina.Goal, use_json: bool) -> None:
    trial = next(event.trial for event in events if isinstance(event, ina.Evaluated))
    is_improvement = any(isinstance(event, ina.Improved) for event in events)
    if use_json:
        print_json(trial.to_dict() | {"improved": is_improvement}, indent=None)
        return
    scores = " ".join(f"{name}={score:.6g}" for name, score in trial.scores.items())
    line = f"trial {trial.number} {trial.status}: {trial.cause or scores}"
    if is_improvement:
        line += ", on the Pareto front" if goal.is_multi_objective else ", the best so far"
    elif not goal.is_satisfied_by(trial):
        line += f", which does not satisfy {format_outcome_constraints(goal)}"
    print_lines([line])
