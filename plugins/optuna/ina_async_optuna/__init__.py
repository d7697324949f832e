"""Mirrors ina_async runs into Optuna, and reads Optuna studies."""

from .mirror import OptunaMirror
from .reader import trials_from_study

__all__ = ["OptunaMirror", "trials_from_study"]
