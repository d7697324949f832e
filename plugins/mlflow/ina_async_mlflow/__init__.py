"""Records an ina_async search in MLflow: a parent run, with a child run per trial."""

from .mirror import MlflowLog

__all__ = ["MlflowLog"]
