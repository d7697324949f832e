"""Linear algebra helpers."""

import numpy as np
import pytest

from ina_async.strategies.gp.linalg import multiply_matrices


@pytest.mark.parametrize("shape", [(900, 30, 30), (30, 900, 30), (30, 30, 900)])
def test_blocked_product_equals_matmul(shape):
    rng = np.random.default_rng(0)
    a, b = rng.random(shape[:2]), rng.random(shape[1:])
    np.testing.assert_allclose(multiply_matrices(a, b), a @ b)
