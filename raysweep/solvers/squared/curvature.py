"""A check that columns of X are far from collinear, so that the gradient bounds the error.

Fast convergence does not imply this: an iteration makes no progress along a direction of very low
curvature, such as the difference of two nearly equal columns.
"""

import math

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import kernel
from raysweep.solvers.gram import compute_gram
from raysweep.solvers.tile import multiply_into

MIN_CURVATURE = 0.01
"""The fraction of its own diagonal that the Gram matrix of the columns must exceed."""


def has_min_curvature(A: Array, is_factored: bool, columns: Array, squared_norms: Array) -> bool:
    """Return whether the Gram matrix of `columns` exceeds `MIN_CURVATURE` times its diagonal.

    A is X if `is_factored`, else XᵀX in single precision, and `squared_norms` is that diagonal.
    More rows only add curvature, so the first attempt uses as few as independent entries would
    need.
    """
    if not is_factored:
        return _exceeds_min_curvature(A.take(columns, axis=0).take(columns, axis=1), squared_norms)
    min_row_count = math.ceil(
        (math.sqrt(len(columns)) + math.sqrt(1.3 * MIN_CURVATURE * len(A)) + 1) ** 2
    )
    for row_count in sorted({min(min_row_count, len(A)), len(A)}):
        if _exceeds_min_curvature(compute_gram(A[:row_count], columns, np.float32), squared_norms):
            return True
    return False


@kernel(fastmath={"contract"}, _nrt=False)
def _exceeds_min_curvature(R: Array, squared_norms: Array) -> bool:
    """Return whether the Cholesky factorisation of the shifted Gram matrix R succeeds, in place."""
    size = len(R)
    for i in range(size):
        R[i, i] -= MIN_CURVATURE * squared_norms[i]
    for low in range(0, size, 8):
        # The rows above are subtracted from 96 rows at once, and then from 8 rows within those.
        top, end = (low // 96 * 96, low + 8) if low % 96 else (0, low + 96)
        if low:
            above = R[top:low]
            multiply_into(R[low:end, low:], above[:, low:end].T, above[:, low:], -1, True)
        for i in range(low, min(low + 8, size)):
            if not 0 < R[i, i] < np.inf:
                return False
            inverse = np.float32(1 / np.sqrt(R[i, i]))
            for j in range(np.uint64(low), np.uint64(size)):
                R[i, j] *= inverse
            for k in range(i + 1, min(low + 8, size)):
                factor = R[i, k]
                for j in range(np.uint64(low), np.uint64(size)):
                    R[k, j] -= factor * R[i, j]
    return True
