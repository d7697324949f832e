"""Runs ina_async trials on a Dask cluster."""

from .backend import DaskBackend

__all__ = ["DaskBackend"]
