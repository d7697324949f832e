"""Hashable keys for estimator parameter values, used to detect duplicates."""

import hashlib
import pickle
from collections.abc import Hashable
from typing import Any

import numpy as np


def compute_value_key(value: Any) -> Hashable:
    """Return a key that two values share only if an estimator treats them as the same.

    Unlike `==`, this also works for arrays and estimators.
    """
    match value:
        case np.integer() | np.float64() | np.bool_() | np.str_():
            return compute_value_key(value.item())
        case None | str() | int() | float():
            # 1, 1.0 and True compare equal, but differ as values of `max_features`, for example.
            return type(value).__name__, repr(value)
        case list() | tuple():
            return type(value), tuple(map(compute_value_key, value))
        case dict():
            return type(value), frozenset(map(compute_value_key, value.items()))
    try:
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:  # Pickling can raise any exception type; a lambda is a common cause.
        return id(value)
