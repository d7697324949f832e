"""`Mirror`, the base class of observers that copy a run to another system. See `state` first."""

from .base import Mirror

__all__ = ["Mirror"]
