"""What a service needs of the engine: progress, control, rate limits and many concurrent runs."""

import importlib

SECTIONS = ["progress", "control", "rate_limits", "scale"]


def main(*sections):
    for name in sections or SECTIONS:
        importlib.import_module(f"{__name__}.{name}").main()
