"""Parses the arguments, dispatches to a subcommand, and maps exceptions to exit codes."""

import argparse
import re
import sys
import warnings

import ina_async as ina
from ina_async.text import escape_control_characters

from . import ask_and_tell, report, run, show
from .exit_codes import BROKEN_PIPE, FAILURE, INTERRUPTED, USAGE_ERROR
from .terminal import print_diagnostic

#: Matches the negative numbers that argparse parses as options, such as -1e-05.
OPTION_LIKE_NUMBER_PATTERN = re.compile(r"-([\d.]+e[-+]?\d+|\d+\.|inf(inity)?|nan)", re.IGNORECASE)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ina", description="Tune any program or experiment, and inspect stored runs."
    )
    parser.add_argument("--version", action="version", version=f"ina {ina.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (run, ask_and_tell, show, report):
        module.add_subcommands(subparsers)
    return parser


def main(argv: list[str] | None = None) -> int:
    options = _parse_arguments(sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            exit_code: int = options.handler(options)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return BROKEN_PIPE
    except (ina.InaError, OSError) as error:
        print_diagnostic(f"error: {error}")
        return USAGE_ERROR if isinstance(error, ina.ConfigError) else FAILURE
    return exit_code


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Parse `argv`. For `ina run`, the arguments after `--` become `options.command`."""
    is_run = argv[:1] == ["run"]
    separator_index = argv.index("--") if is_run and "--" in argv else len(argv)
    parser = build_parser()
    # With a leading space, argparse parses the number as a value, and `float` still accepts it.
    ina_arguments = [
        f" {argument}" if OPTION_LIKE_NUMBER_PATTERN.fullmatch(argument) else argument
        for argument in argv[:separator_index]
    ]
    options, unparsed = parser.parse_known_args(ina_arguments)
    if "positionals" in options:  # argparse ends a `nargs="*"` list at the first option.
        remaining = [argument for argument in unparsed if not argument.startswith("--")]
        options.positionals = [*options.positionals, *remaining]
        unparsed = [argument for argument in unparsed if argument not in (*remaining, "--")]
    if unparsed:
        hint = "; put -- before the program" if is_run and "--" not in argv else ""
        arguments = escape_control_characters(" ".join(unparsed))
        parser.error(f"unrecognized arguments: {arguments}{hint}")
    options.command = argv[separator_index + 1 :]
    return options


def _show_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
    """Print a warning on one line, without its source location, which is inside this package."""
    print_diagnostic(f"warning: {' '.join(str(message).splitlines())}")
