"""Linear algebra on small matrices."""

import numpy as np
from scipy.linalg import lapack

from ...core.parameters import Array

#: OpenBLAS starts threads for a product with more multiplications than this. At our sizes they gain
#: nothing, and then busy-wait on the trials' cores. Its own thread limit is process-wide.
MAX_SINGLE_THREADED_SIZE = 2**18
#: Added to the diagonal of a covariance matrix, as a fraction of its trace, against rounding error.
RELATIVE_JITTER = 1e-13
#: The jitter grows by this factor after each failed factorization.
JITTER_GROWTH_FACTOR = 100
MAX_CHOLESKY_ATTEMPTS = 10


def multiply_matrices(a: Array, b: Array) -> Array:
    """Return `a @ b`, computed in blocks that OpenBLAS multiplies on one thread."""
    (row_count, inner_size), column_count = a.shape, b.shape[1]
    if row_count * inner_size * column_count <= MAX_SINGLE_THREADED_SIZE:
        return a @ b
    if inner_size > max(row_count, column_count):
        half = inner_size // 2
        return multiply_matrices(a[:, :half], b[:half]) + multiply_matrices(a[:, half:], b[half:])
    if column_count > row_count:
        return multiply_matrices(b.T, a.T).T
    half = row_count // 2
    return np.concatenate([multiply_matrices(a[:half], b), multiply_matrices(a[half:], b)])


def compute_squared_norms(rows: Array) -> Array:
    squared_norms: Array = np.vecdot(rows, rows)
    return squared_norms


def compute_squared_distances(a: Array, b: Array) -> Array:
    distances = multiply_matrices(a, -2 * b.T)
    distances += compute_squared_norms(a)[:, None]
    distances += compute_squared_norms(b)
    return np.abs(distances, out=distances)  # Rounding can make a zero distance negative.


def compute_inverse_cholesky(covariance: Array, noise_variance: float) -> Array:
    """Return the lower triangular W with W (covariance + noise_variance I) W' = I."""
    jitter = noise_variance + RELATIVE_JITTER * covariance.trace()
    for _ in range(MAX_CHOLESKY_ATTEMPTS):
        factor, error_code = lapack.dpotrf(covariance + jitter * np.eye(len(covariance)), lower=1)
        if not error_code:
            break
        jitter *= JITTER_GROWTH_FACTOR
    inverse: Array = lapack.dtrtri(factor, lower=1)[0]
    return inverse
