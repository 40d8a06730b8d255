"""Cholesky factors, in the precision of their input, with a test of the conditioning."""

import numpy as np
from scipy.linalg import LinAlgError, get_lapack_funcs

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, kernel
from raysweep.solvers.gram import allocate_aligned_zeros
from raysweep.solvers.tile import TILE_BYTES, multiply_into

MAX_INVERSE_NORM = {4: 5e2, 8: 1e9}
"""By bytes per entry, the limit on ‖H⁻¹‖₂ for a unit diagonal, which multiplies rounding errors."""
_BLOCK_SIZE = 16
_POWER_ITERATION_COUNT = 3


def compute_cholesky(H: Array, reference: Array | None = None) -> Array:
    """Return the lower triangular L with LLᵀ = `H`, which is overwritten.

    Raises:
        LinAlgError: If H exceeds `MAX_INVERSE_NORM` once it is scaled by the square roots of
            `reference`, by default of its diagonal.
    """
    scales = np.sqrt(H.diagonal() if reference is None else reference)
    L = np.zeros(H.shape, H.dtype)
    is_definite = _fill_cholesky(np.ascontiguousarray(H), L)
    if not (is_definite and _estimate_inverse_norm(L, scales) < MAX_INVERSE_NORM[H.itemsize]):
        raise LinAlgError(f"H is too ill conditioned for {H.dtype.name}.")
    return L


def invert_cholesky(H: Array) -> Array:
    """Return M = L⁻¹, so that MᵀM = H⁻¹. It overwrites `H`, and raises, as `compute_cholesky`."""
    (trtri,) = get_lapack_funcs(("trtri",), (H,))
    return trtri(compute_cholesky(H).T, overwrite_c=1)[0].T


def whiten_rows(rows: Array, H: Array | None = None, reference: Array | None = None) -> Array:
    """Overwrite the C-ordered `rows` with L⁻¹·rows, and return the squared norm of each column.

    LLᵀ is `H`, by default rows·rowsᵀ. It overwrites `H`, and raises, as `compute_cholesky`.
    """
    if not len(rows):
        return np.zeros(rows.shape[1])
    return _solve_lower(compute_cholesky(rows @ rows.T if H is None else H, reference), rows)


@kernel
def take_submatrix(H: Array, indices: Array) -> Array:
    """Return the rows and columns `indices` of `H`."""
    submatrix = np.empty((len(indices), len(indices)), H.dtype)
    for i in range(len(indices)):
        row = H[indices[i]]
        for j in range(len(indices)):
            submatrix[i, j] = row[np.uint64(indices[j])]
    return submatrix


@kernel(fastmath=FASTMATH_SUMS)
def _fill_cholesky(H: Array, L: Array) -> bool:
    """Write the factor to `L`, and its transpose to `H`. Return whether all pivots are positive."""
    size = len(H)
    for low in range(0, size, _BLOCK_SIZE):
        high = min(low + _BLOCK_SIZE, size)
        if low:
            multiply_into(H[low:high, low:], L[low:high, :low], H[:low, low:], -1, True)
        for i in range(low, high):
            row = H[i, i:]
            for k in range(low, i):
                multiplier, previous = H[k, i], H[k, i:]
                for j in range(len(row)):
                    row[j] -= multiplier * previous[j]
            if not row[0] > 0:
                return False
            root = np.sqrt(row[0])
            for j in range(len(row)):
                row[j] /= root
        for j in range(low, size):
            for i in range(low, min(high, j + 1)):
                L[np.uint64(j), np.uint64(i)] = H[np.uint64(i), np.uint64(j)]
    return True


@kernel(fastmath=FASTMATH_SUMS)
def _estimate_inverse_norm(L: Array, scales: Array) -> float:
    """Estimate ‖D(LLᵀ)⁻¹D‖₂ by power iteration, where D is the diagonal matrix of `scales`."""
    size, norm = len(L), 1.0
    v = np.empty(size, L.dtype)
    for i in range(size):
        v[i] = (i + 1) ** 2 * 0.6180339887498949 % 1 - 0.5  # Equidistributed and aperiodic.
    for _ in range(_POWER_ITERATION_COUNT):
        for i in range(size):
            total = v[i] * scales[i]
            for j in range(i):
                total -= L[i, j] * v[j]
            v[i] = total / L[i, i]
        squared_norm = 0.0
        for i in range(size - 1, -1, -1):
            value = v[i] / L[i, i]
            for j in range(i):
                v[j] -= value * L[i, j]
            v[i] = value * scales[i]
            squared_norm += v[i] * v[i]
        norm = np.sqrt(squared_norm)
        for i in range(size):
            v[i] /= norm
    return norm


@kernel
def _solve_lower(L: Array, rows: Array) -> Array:
    """Implement `whiten_rows`, in panels of columns that fit in the CPU cache."""
    size, count = rows.shape
    squared_norms = np.zeros(count)
    # Row i of `inverses` is its row of the inverse of its diagonal block of L.
    inverses = np.zeros((size, _BLOCK_SIZE), L.dtype)
    for i in range(size):
        low = i - i % _BLOCK_SIZE
        inverses[i, i - low] = 1
        for k in range(low, i):
            for j in range(_BLOCK_SIZE):
                inverses[i, j] -= L[i, k] * inverses[k, j]
        for j in range(_BLOCK_SIZE):
            inverses[i, j] /= L[i, i]
    panel = allocate_aligned_zeros(size, 3 * TILE_BYTES // L.itemsize, L)
    for start in range(0, count, panel.shape[1]):
        width, sums = min(panel.shape[1], count - start), squared_norms[start:]
        for low in range(0, size, _BLOCK_SIZE):
            high = min(low + _BLOCK_SIZE, size)
            block, solution = rows[low:high, start : start + width], panel[low:high, :width]
            if low:
                multiply_into(block, L[low:high, :low], panel[:low, :width], -1, True)
            multiply_into(solution, inverses[low:high, : high - low], block, 1, False)
            for i in range(low, high):
                source, target = panel[i], rows[i, start:]
                for j in range(width):
                    target[j] = source[j]
                    sums[j] += source[j] * source[j]
    return squared_norms
