"""The products with X and its Gram matrix that the iterative methods need, in few passes."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import as_readonly, kernel
from raysweep.simd import VECTOR_BYTES
from raysweep.solvers.squared.row_blocks import BLOCK_SIZE, add_rows, compute_dots
from raysweep.solvers.tile import multiply_into

MIN_TILED_ROWS = 3
"""Fewer rows than this are multiplied one at a time."""


def estimate_gram_cost(X: Array) -> int:
    """Estimate the cost of forming the smaller Gram matrix, as a number of products Xᵀ(Xv)."""
    return min(X.shape) // (10 if X.size < 2**21 else 20)


def to_single_precision(X: Array) -> tuple[Array, Array]:
    """Return X as read-only float32, and ‖x_j‖² for each column."""
    X_single = np.empty(X.shape, dtype=np.float32)
    squared_norms = _convert_entries(as_readonly(X), X_single)
    return as_readonly(X_single), squared_norms


def compute_squared_norms(X: Array) -> Array:
    """Return ‖x_j‖² for each column of X."""
    return _convert_entries(as_readonly(X), np.empty((0, 0), dtype=np.float32))


@kernel
def _convert_entries(X: Array, X_single: Array) -> Array:
    """Return each ‖x_j‖², and copy X to `X_single` unless that is empty."""
    squared_norms = np.zeros(X.shape[1])
    for i in range(len(X)):
        for j in range(len(squared_norms)):
            squared_norms[j] += X[i, j] * X[i, j]
        for j in range(X_single.shape[1]):
            X_single[i, j] = X[i, j]
    return squared_norms


@kernel(_nrt=False)
def multiply_by_gram(A: Array, is_factored: bool, v: Array, out: Array) -> None:
    """Write AᵀAv to `out` if `is_factored`, else Aᵀv.

    Rows are processed four at a time, so that they stay in the CPU cache.
    """
    last = len(A) - 1
    for j in range(len(out)):
        out[j] = 0
    for i in range(0, len(A), BLOCK_SIZE):
        if is_factored:
            weights = compute_dots(A, i, v)
        else:
            weights = v[i], v[min(i + 1, last)], v[min(i + 2, last)], v[min(i + 3, last)]
        add_rows(A, i, out, weights)


@kernel(no_cpython_wrapper=True, inline="always")
def multiply_rows(A: Array, is_factored: bool, rows: Array, out: Array) -> None:
    """Write `rows` times AᵀA to `out` if `is_factored`, else `rows` times A."""
    if len(rows) < MIN_TILED_ROWS:
        for index in range(len(rows)):
            multiply_by_gram(A, is_factored, rows[index], out[index])
    else:
        factors = multiply_by_transpose(A, rows) if is_factored else rows
        multiply_into(out[: len(rows)], factors, A, 1, False)


@kernel(no_cpython_wrapper=True)
def multiply_by_transpose(A: Array, rows: Array) -> Array:
    """Return `rows` times Aᵀ in single precision, as a view whose rows need not be contiguous."""
    count, lane_count = len(rows), VECTOR_BYTES // A.itemsize
    width = -(-count // lane_count) * lane_count
    product = np.empty((len(A) + BLOCK_SIZE, width), np.float32)
    if count < MIN_TILED_ROWS:
        for i in range(0, len(A), BLOCK_SIZE):
            for index in range(count):
                dots = compute_dots(A, i, rows[index])
                for k in range(BLOCK_SIZE):
                    product[i + k, index] = dots[k]
    else:
        columns = np.zeros((A.shape[1], width), np.float32)
        for j in range(len(columns)):
            for index in range(count):
                columns[j, index] = rows[index, j]
        multiply_into(product[: len(A)], A, columns, 1, False)
    return product[: len(A), :count].T
