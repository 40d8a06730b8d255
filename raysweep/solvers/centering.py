"""Centring of the columns of a matrix, in two passes and without temporary arrays."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import as_readonly, kernel


def center_columns(X: Array, extra_column_count: int = 0) -> tuple[Array, Array]:
    """Return the centred X, followed by `extra_column_count` zero columns, and the column means.

    The first row is subtracted before the mean is taken. A constant column therefore becomes
    exactly 0, and the rounding error is relative to a column's spread, not to its mean.
    """
    centered = np.empty((len(X), X.shape[1] + extra_column_count))
    centered[:, X.shape[1] :] = 0
    offsets = np.zeros(X.shape[1])
    _subtract_means(as_readonly(X), centered, offsets)
    return centered, X[0] + offsets


@kernel
def _subtract_means(X: Array, out: Array, offsets: Array) -> None:
    """Write the centred X to `out`, and the means of X − X[0] to `offsets`, which must be zero."""
    row_count, p = X.shape
    for i in range(row_count):
        for j in range(p):
            offsets[j] += X[i, j] - X[0, j]
    for j in range(p):
        offsets[j] /= row_count
    for i in range(row_count):
        for j in range(p):
            out[i, j] = (X[i, j] - X[0, j]) - offsets[j]
