"""`ina report` and `ina watch`: write or serve the HTML report of a stored run."""

import argparse
from pathlib import Path

import ina_async as ina
from ina_async.extras import require_extra

from .exit_codes import SUCCESS
from .terminal import print_lines

MAX_PORT = 65535


def add_subcommands(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    report_parser = subparsers.add_parser("report", help="write a stored run's HTML report")
    report_parser.set_defaults(handler=_handle_report)
    report_parser.add_argument("store", type=Path, metavar="STORE")
    report_parser.add_argument(
        "-o", "--out", type=Path, metavar="FILE", help="default: STORE with the suffix .html"
    )

    watch_parser = subparsers.add_parser(
        "watch", help="serve a stored run's HTML report with live updates"
    )
    watch_parser.set_defaults(handler=_handle_watch)
    watch_parser.add_argument("store", type=Path, metavar="STORE")
    watch_parser.add_argument(
        "--port", type=int, default=0, metavar="N", help="default: any free port"
    )


def _handle_report(options: argparse.Namespace) -> int:
    require_extra("report")
    from ina_async.html_report import write_report

    result = ina.load(options.store)
    output_path = options.out or options.store.with_suffix(".html")
    if output_path.exists() and output_path.samefile(options.store):
        raise ina.ConfigError(
            f"the report would overwrite the store {output_path}; pass a different --out"
        )
    write_report(result, output_path)
    print_lines([str(output_path)])
    return SUCCESS


def _handle_watch(options: argparse.Namespace) -> int:
    require_extra("report")
    from ina_async.html_report.live import Server

    if not 0 <= options.port <= MAX_PORT:
        raise ina.ConfigError(f"--port {options.port}: expected an integer from 0 to {MAX_PORT}")
    with Server(options.store, options.port) as server:
        print_lines([f"Watching {options.store} at {server.address} (press Ctrl-C to stop)"])
        server.serve_forever()
    return SUCCESS
