"""The inverse of a positive definite matrix by the sweep operator, in blocks.

It takes half the operations of a Cholesky factor, its inverse and their product, and nearly all of
them are matrix products. Its error is proportional to the condition number.
"""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import kernel
from raysweep.simd import VECTOR_BYTES, load_vector, store_vector
from raysweep.solvers.gram import allocate_aligned_zeros, mirror_upper_triangle
from raysweep.solvers.tile import multiply_into

SIZE_MULTIPLE = 16
"""The size of a matrix must be a multiple of this, so that its rows are whole vectors."""
_BLOCK_SIZE = 2 * SIZE_MULTIPLE


@kernel
def sweep_matrix(A: Array) -> None:
    """Overwrite the symmetric matrix A with −A⁻¹."""
    m = len(A)
    C, W = allocate_aligned_zeros(_BLOCK_SIZE, m, A), allocate_aligned_zeros(_BLOCK_SIZE, m, A)
    P = allocate_aligned_zeros(_BLOCK_SIZE, _BLOCK_SIZE, A)
    for low in range(0, m, _BLOCK_SIZE):
        size = min(_BLOCK_SIZE, m - low)
        # The block's rows move from the upper triangle to C, and its diagonal block on to P.
        for j in range(low):
            for i in range(size):
                C[i, j], A[j, np.uint64(low + i)] = A[j, np.uint64(low + i)], 0
        for i in range(size):
            row = np.uint64(low + i)
            for j in range(np.uint64(low), np.uint64(m)):
                C[i, j], A[row, j] = A[row, j], 0
            for j in range(size):
                P[i, j], C[i, np.uint64(low + j)] = C[i, np.uint64(low + j)], -1 if i == j else 0
        _invert_block(P, size)
        multiply_into(W[:size], P[:size, :size], C[:size], 1, False)
        for i in range(0, m, _BLOCK_SIZE):
            high = i + _BLOCK_SIZE
            multiply_into(A[i:high, i:], C[:size, i:high].T, W[:size, i:], -1, True)
    mirror_upper_triangle(A)


@kernel(no_cpython_wrapper=True, _nrt=False)
def _invert_block(P: Array, size: int) -> None:
    """Invert the leading block of P in place, by Gauss–Jordan elimination."""
    lane_count = VECTOR_BYTES // P.itemsize
    for k in range(size):
        pivot_row, inverse = P[k], 1 / P[k, k]
        pivot_row[k] = 1
        for j in range(0, size, lane_count):
            store_vector(pivot_row, j, inverse * load_vector(pivot_row, j))
        for i in range(size):
            if i != k:
                row, factor = P[i], P[i, k]
                for j in range(0, size, lane_count):
                    store_vector(row, j, load_vector(row, j) - factor * load_vector(pivot_row, j))
                row[k] = -factor * inverse
