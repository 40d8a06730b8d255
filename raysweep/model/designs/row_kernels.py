"""Numba kernels of the designs with dependent rows."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import kernel


@kernel
def filter_rows(X: Array, correlation: float) -> None:
    """Overwrite the innovations X with the stationary AR(1) process that they drive."""
    gain = np.sqrt(1 - correlation * correlation)
    for i in range(1, X.shape[0]):
        previous, row = X[i - 1], X[i]
        for j in range(X.shape[1]):
            row[j] = correlation * previous[j] + gain * row[j]


@kernel
def fill_from_table(
    X: Array,
    table: Array,
    rows: Array,
    columns: Array,
    row_scales: Array,
    signs: Array,
    is_dct: bool,
) -> None:
    """Set X_ij to row_scales[i]·signs[j]·table[k].

    k is rows[i]·columns[j] modulo len(table) if `is_dct`, and otherwise the bitwise and of the two.
    """
    period = len(table)
    for i in range(X.shape[0]):
        row, index, scale = X[i], rows[i], row_scales[i]
        ratio = index / period
        for j in range(X.shape[1]):
            column = columns[j]
            if is_dct:
                # Faster than an integer division. The quotient may be rounded down by 1 too many.
                k = index * column - period * int(column * ratio - 0.001)
                k -= period * (k >= period)
            else:
                k = index & column
            row[j] = scale * signs[j] * table[np.uint64(k)]
