"""Checks that the optional dependencies of an extra are installed."""

from importlib.util import find_spec

from .errors import InaError

MODULES_BY_EXTRA = {"report": ("plotly",), "housing": ("lightgbm", "pandas", "plotly", "sklearn")}


def find_missing_modules(extra: str) -> list[str]:
    """Return the modules of `extra` that are not installed."""
    return [name for name in MODULES_BY_EXTRA[extra] if find_spec(name) is None]


def require_extra(extra: str) -> None:
    if missing_modules := find_missing_modules(extra):
        raise InaError(
            f"the {extra} extra is required ({missing_modules[0]} is not installed): "
            f'run pip install ".[{extra}]" in a checkout of ina_async'
        )
