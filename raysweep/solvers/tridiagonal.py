"""A Gram matrix as Q T Qᵀ, with T tridiagonal, which is cheaper than an eigendecomposition."""

import numpy as np
from scipy.linalg import lapack

from raysweep.arrays import Array
from raysweep.jit import kernel
from raysweep.simd import LANE_COUNT, create_zero_vector, load_vector, store_vector, sum_lanes
from raysweep.solvers.gram import allocate_aligned_zeros
from raysweep.solvers.tile import multiply_into

_BLOCK_ENTRIES = 2560
_QUEUE_LENGTH = 8
"""The number of reflections that are applied to the matrix together, as one product."""


class Tridiagonal:
    """The Householder reduction T = QᵀAQ of A = XᵀX, or of A = XXᵀ if `is_wide`.

    `matrix` may be a stack of matrices. Vectors then have that first axis too.

    Attributes:
        bands: For each matrix, the rows that hold the diagonal of T, its off-diagonal and τ.
    """

    def __init__(self, matrix: Array, is_wide: bool) -> None:
        self.is_wide = is_wide
        matrices = np.ascontiguousarray(matrix).reshape(-1, *matrix.shape[-2:])
        self._reflectors, self.bands = _reduce_to_tridiagonal(matrices)

    @property
    def diagonal(self) -> Array:
        """The diagonal of T, for a single matrix."""
        return self.bands[0, 0]

    @property
    def off_diagonal(self) -> Array:
        """The first off-diagonal of T, for a single matrix."""
        return self.bands[0, 1, :-1]

    def apply_q_transpose(self, V: Array) -> Array:
        """Return Qᵀv for each vector v along the last axis of V."""
        return self._reflect_rows(V, is_reversed=False)

    def apply_q(self, V: Array) -> Array:
        """Return Qv for each vector v along the last axis of V."""
        return self._reflect_rows(V, is_reversed=True)

    def rotate_columns(self, V: Array) -> Array:
        """Return QᵀV for a single matrix and many columns V, by LAPACK's blocked reflections."""
        V, m = np.array(V, order="C"), len(V)
        if m > 1:
            reflectors, size = self._reflectors[0].T[1:m, : m - 1], 64 * (V.shape[1] + 65)
            lapack.dormqr("R", "N", reflectors, self.bands[0, 2, :-1], V[1:].T, size, overwrite_c=1)
        return V

    def _reflect_rows(self, V: Array, is_reversed: bool) -> Array:
        rows = np.array(V, dtype=np.float64, order="C")
        stack = rows.reshape(len(self.bands), -1, V.shape[-1])
        _apply_reflectors(self._reflectors, self.bands, is_reversed, stack)
        return rows


@kernel
def _apply_reflectors(reflectors: Array, bands: Array, is_reversed: bool, stack: Array) -> None:
    """Reflect each row of `stack` by I − τuuᵀ, for each of its reflectors u; four at a time."""
    count, m = stack.shape[1], reflectors.shape[2]
    # The rows of a block stay in the L1 cache while all reflectors pass.
    V = allocate_aligned_zeros(min(-(-count // 4), max(_BLOCK_ENTRIES // (4 * m), 1)) * 4, m, stack)
    for index in range(len(stack)):
        for first_row in range(0, count, len(V)):
            rows = stack[index, first_row : first_row + len(V)]
            V.fill(0)
            _copy_entries(rows, V, rows.shape)
            _reflect_block(V, reflectors[index], bands[index, 2], is_reversed)
            _copy_entries(V, rows, rows.shape)


@kernel(no_cpython_wrapper=True, _nrt=False)
def _reflect_block(V: Array, U: Array, tau: Array, is_reversed: bool) -> None:
    m = len(U)
    for step in range(len(tau) - 1):
        k = len(tau) - 2 - step if is_reversed else step
        low, factor = (k + 1) // 8 * 8, tau[k]
        for i in range(0, V.size, 4 * m):
            a = b = c = d = create_zero_vector(V)
            for j in range(i + low, i + m, LANE_COUNT):
                u = load_vector(U, k * m + j - i)
                a, b = a + u * load_vector(V, j), b + u * load_vector(V, j + m)
                c, d = c + u * load_vector(V, j + 2 * m), d + u * load_vector(V, j + 3 * m)
            sa, sb, sc, sd = sum_lanes(a), sum_lanes(b), sum_lanes(c), sum_lanes(d)
            for j in range(i + low, i + m, LANE_COUNT):
                u = factor * load_vector(U, k * m + j - i)
                store_vector(V, j, load_vector(V, j) - sa * u)
                store_vector(V, j + m, load_vector(V, j + m) - sb * u)
                store_vector(V, j + 2 * m, load_vector(V, j + 2 * m) - sc * u)
                store_vector(V, j + 3 * m, load_vector(V, j + 3 * m) - sd * u)


@kernel(no_cpython_wrapper=True, _nrt=False)
def _copy_entries(source: Array, target: Array, shape: tuple[int, ...]) -> None:
    for i in range(shape[0]):
        for j in range(shape[1]):
            target[i, j] = source[i, j]


@kernel
def _reduce_to_tridiagonal(matrices: Array) -> tuple[Array, Array]:
    """Return the reflectors of each matrix as rows, padded to whole cache lines, and its bands."""
    count, size, _ = matrices.shape
    width, bands = -(-size // 8) * 8, np.zeros((count, 3, size))
    reflectors = allocate_aligned_zeros(count * width, width, matrices).reshape(count, width, width)
    workspace = allocate_aligned_zeros(4 * _QUEUE_LENGTH + 2, width, matrices)
    for index in range(count):
        _copy_entries(matrices[index], reflectors[index], (size, size))
        workspace.fill(0)
        _reduce_in_place(reflectors[index], bands[index], workspace)
    return reflectors, bands


@kernel(no_cpython_wrapper=True, _nrt=False)
def _reduce_in_place(A: Array, bands: Array, workspace: Array) -> None:
    """Reflect by I − τuuᵀ once for each row of A, and store u in that row.

    A reflection changes A by −uwᵀ − wuᵀ. The queued changes are −QᵀP, where P has the rows u and w
    in turn, and Q the rows w and u. Only the upper triangle of 8 × 8 blocks is kept current.
    """
    m, size, length = len(A), bands.shape[1], 2 * _QUEUE_LENGTH
    P, Q, Au, sums = workspace[:length], workspace[length:-2], workspace[-2], workspace[-1]
    for k in range(size):
        u, low, pending = A[k], k // 8 * 8, 2 * (k % _QUEUE_LENGTH)
        if k and not pending:
            for i in range(k, m, 16):
                multiply_into(A[i : i + 16, i:], Q[:, i : i + 16].T, P[:, i:], -1, True)
        for r in range(0, pending, 2):
            _subtract_rows(u, low, Q[r, k], P[r], Q[r + 1, k], P[r + 1])
        bands[0, k] = u[k]
        if k == size - 1:
            break
        for j in range(low, k + 1):
            u[j] = 0.0
        square, head, inverse, tau = _compute_dot(u, u, low), u[k + 1], 0.0, 0.0
        norm = -np.sqrt(square) if head > 0 else np.sqrt(square)
        if square > 1e-290:
            tau, inverse = 1 - head / norm, 1 / (head - norm)
        bands[1, k], bands[2, k] = norm, tau
        for j in range(low, m, LANE_COUNT):
            store_vector(u, j, inverse * load_vector(u, j))
            store_vector(sums, j, create_zero_vector(sums))
        u[k + 1] = 1.0
        _multiply_symmetric(A, (k + 1) // 8 * 8, u, Au, sums)
        for r in range(0, pending, 2):
            a, b = _compute_dot(Q[r], u, low), _compute_dot(Q[r + 1], u, low)
            _subtract_rows(Au, low, a, P[r], b, P[r + 1])
        shift = tau * tau * _compute_dot(u, Au, low) / 2
        for j in range(low, m, LANE_COUNT):
            v = load_vector(u, j)
            w = tau * load_vector(Au, j) - shift * v
            store_vector(P[pending], j, v)
            store_vector(P[pending + 1], j, w)
            store_vector(Q[pending], j, w)
            store_vector(Q[pending + 1], j, v)


@kernel(no_cpython_wrapper=True, _nrt=False)
def _compute_dot(x: Array, y: Array, low: int) -> float:
    total = create_zero_vector(x)
    for j in range(low, len(x), LANE_COUNT):
        total = total + load_vector(x, j) * load_vector(y, j)
    return sum_lanes(total)


@kernel(no_cpython_wrapper=True, _nrt=False)
def _subtract_rows(out: Array, low: int, a: float, x: Array, b: float, y: Array) -> None:
    for j in range(low, len(out), LANE_COUNT):
        store_vector(out, j, load_vector(out, j) - a * load_vector(x, j) - b * load_vector(y, j))


@kernel(no_cpython_wrapper=True, _nrt=False)
def _multiply_symmetric(A: Array, low: int, u: Array, Au: Array, column_sums: Array) -> None:
    """Compute Au from the index `low` on, in one pass over the upper blocks of A."""
    m = len(A)
    for i in range(low, m, 4):
        if i % 8 == 0:  # The blocks above are complete; the diagonal block is summed by rows.
            for j in range(i, i + 8):
                Au[j] = column_sums[j]
        ua, ub, uc, ud = u[i], u[i + 1], u[i + 2], u[i + 3]
        sa = sb = sc = sd = create_zero_vector(A)
        for j in range(i // 8 * 8, m, LANE_COUNT):
            x, start = load_vector(u, j), i * m + j
            a, b = load_vector(A, start), load_vector(A, start + m)
            c, d = load_vector(A, start + 2 * m), load_vector(A, start + 3 * m)
            sa, sb, sc, sd = sa + a * x, sb + b * x, sc + c * x, sd + d * x
            total = load_vector(column_sums, j) + a * ua + b * ub + c * uc + d * ud
            store_vector(column_sums, j, total)
        Au[i] += sum_lanes(sa)
        Au[i + 1] += sum_lanes(sb)
        Au[i + 2] += sum_lanes(sc)
        Au[i + 3] += sum_lanes(sd)
