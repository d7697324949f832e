"""`INASearchCV`, a drop-in replacement for scikit-learn's `RandomizedSearchCV`."""

from .search_cv import INASearchCV

__all__ = ["INASearchCV"]
