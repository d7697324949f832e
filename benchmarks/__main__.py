"""Run one benchmark, or all report sections, and print the results as Markdown tables."""

import argparse
import importlib

REPORT_SECTIONS = [
    "transfer",
    "held_out",
    "transfer_cost",
    "cold_start",
    "quality",
    "bad_scores",
    "pruning",
    "search_cv",
    "cost",
    "large_spaces",
    "interfaces",
    "size",
    "busy",
    "ticker",
    "service",
    "importance",
    "goals",
]
#: These run only when named: they change the package, or need a second checkout.
DEVELOPER_TOOLS = ["build_presets", "compare"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("name", nargs="?", choices=REPORT_SECTIONS + DEVELOPER_TOOLS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    for name in [options.name] if options.name else REPORT_SECTIONS:
        print(f"\n## {name}", flush=True)
        importlib.import_module(f"benchmarks.{name}").main(*options.arguments)
