"""Products with selected rows of a matrix, for which BLAS would need a copy of those rows.

Memory bandwidth limits them, so each block of four rows is applied to all the vectors (the rows of
`x`) before the next block is read.
"""

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, kernel


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def multiply_rows(A: Array, indices: Array, count: int, x: Array, out: Array) -> None:
    """Set out[:, :count] to x @ A[indices[:count]].T, in the precision of A."""
    zero = A.dtype.type(0)
    for s in range(0, count, 4):
        # An incomplete final block repeats its last row.
        t, u, v = min(s + 1, count - 1), min(s + 2, count - 1), min(s + 3, count - 1)
        i, j, k, l = indices[s], indices[t], indices[u], indices[v]
        for r in range(len(x)):
            a = b = c = d = zero
            for m in range(A.shape[1]):
                a += A[i, m] * x[r, m]
                b += A[j, m] * x[r, m]
                c += A[k, m] * x[r, m]
                d += A[l, m] * x[r, m]
            out[r, s], out[r, t], out[r, u], out[r, v] = a, b, c, d


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def combine_rows(A: Array, indices: Array, count: int, x: Array, out: Array) -> None:
    """Set out to x[:, :count] @ A[indices[:count]], in the precision of A."""
    dtype = A.dtype.type
    out[:, : A.shape[1]] = 0
    for s in range(0, count, 4):
        t, u, v = min(s + 1, count - 1), min(s + 2, count - 1), min(s + 3, count - 1)
        i, j, k, l = indices[s], indices[t], indices[u], indices[v]
        for r in range(len(x)):
            a, b = dtype(x[r, s]), dtype(x[r, t] * (t > s))
            c, d = dtype(x[r, u] * (u > t)), dtype(x[r, v] * (v > u))
            for m in range(A.shape[1]):
                out[r, m] += a * A[i, m] + b * A[j, m] + c * A[k, m] + d * A[l, m]
