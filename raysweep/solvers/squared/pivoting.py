"""An exact active-set method for the lasso, on a symmetric tableau.

With G = XᵀX, the support A and the other columns I, the tableau is

    M = [ −G_AA⁻¹        G_AA⁻¹ G_AI               ]
        [ G_IA G_AA⁻¹    G_II − G_IA G_AA⁻¹ G_AI   ]

and z holds β on A and the correlations Xᵀ(y − Xβ) on I. A column enters or leaves A by a pivot,
which is a rank-one update of M. The updates are queued and applied together as one matrix product,
which is several times faster than the triangular solves of a Cholesky update.
"""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import kernel
from raysweep.solvers.squared.optimality import KKT_TOLERANCE
from raysweep.solvers.tile import multiply_into

# Correlations are in units of ‖x_j‖‖y‖, and pivots in units of ‖x_j‖².
MIN_EXCESS = 1e-13  # A column enters only if its correlation exceeds t by more than this.
DEGENERATE_EXCESS = 1e-9  # Below both of these, an exchange must lower ‖β‖₁.
DEGENERATE_PIVOT = 1e-11
SMALL_THRESHOLD = 1e-4  # At a larger t, only an excess within KKT_TOLERANCE is degenerate.
SINGULAR_PIVOT = 1e-14  # No column enters on a smaller pivot.

INDEX_MASK = 2**24 - 1


@kernel(no_cpython_wrapper=True, _nrt=False)
def _pack_score(score: float, i: int) -> int:
    """Return an integer that sorts like `score`, with i in its low bits, or −1 if `score` ≤ 0.

    A maximum over these integers is vectorised, whereas an argmax over the scores is not.
    """
    return (int(np.float64(score).view(np.int64)) & ~INDEX_MASK) | i if score > 0 else -1


@kernel(fastmath={"contract"}, no_cpython_wrapper=True, _nrt=False)
def _read_column(M: Array, queue: Array, pending: int, j: int, column: Array) -> None:
    """Write column j of the tableau to `column`.

    The tableau is M, stored in its lower triangle, minus Σ_r queue[0, r] queue[1, r]ᵀ.
    """
    m = len(column)
    for i in range(j):
        column[i] = M[j, i]
    for i in range(np.uint64(j), np.uint64(m)):
        column[i] = M[i, j]
    for block in range(pending // 4):
        r = 4 * block
        a, b, c, d = queue[1, r, j], queue[1, r + 1, j], queue[1, r + 2, j], queue[1, r + 3, j]
        A, B, C, D = queue[0, r], queue[0, r + 1], queue[0, r + 2], queue[0, r + 3]
        for i in range(m):
            column[i] = column[i] - a * A[i] - b * B[i] - c * C[i] - d * D[i]
    for r in range(pending // 4 * 4, pending):
        a, A = queue[1, r, j], queue[0, r]
        for i in range(m):
            column[i] -= a * A[i]


@kernel(fastmath={"contract"}, no_cpython_wrapper=True, _nrt=False)
def _apply_pivot(
    M: Array, queue: Array, pending: int, j: int, column: Array, state: Array, s: float, t: float
) -> int:
    """Add column j to the support with sign s, or remove it. Return the new queue length."""
    m = len(column)
    z, slope, sign = state[0], state[1], state[2]
    inverse = 1 / column[j]
    if sign[j] == 0:
        value_step, slope_step = (z[j] - t * s) * inverse, (slope[j] + s) * inverse
        column[j], z[j], slope[j], sign[j] = -1.0, 0.0, 0.0, s
    else:
        value_step, slope_step = z[j] * inverse, slope[j] * inverse
        column[j], z[j], slope[j], sign[j] = 1.0, t * s, -s, 0.0
    for i in range(m):
        z[i] -= value_step * column[i]
        slope[i] -= slope_step * column[i]

    # Row and column j come from the new update alone, which avoids cancellation.
    for i in range(j):
        M[j, i] = 0.0
    for i in range(np.uint64(j), np.uint64(m)):
        M[i, j] = 0.0
    for r in range(pending):
        queue[0, r, j] = queue[1, r, j] = 0.0
    for i in range(m):
        queue[0, pending, i] = column[i]
        queue[1, pending, i] = column[i] * inverse
    if pending + 1 < queue.shape[1]:
        return pending + 1
    for low in range(0, m, 32):
        high = low + 32
        multiply_into(M[low:high, :high], queue[1, :, low:high].T, queue[0, :, :high], -1, True)
    return 0


@kernel(no_cpython_wrapper=True, _nrt=False)
def _is_spanned(column: Array, j: int, sign: Array, norms: Array) -> bool:
    """Return whether the distance of x_j from the span of the support is rounding error."""
    magnitude = norms[j] ** 2
    for i in range(len(column)):
        magnitude += (sign[i] * column[i] * norms[i]) ** 2
    return column[j] < DEGENERATE_PIVOT * magnitude


@kernel(fastmath={"contract"})
def solve_by_pivoting(
    M: Array,
    beta: Array,
    correlation: Array,
    norms: Array,
    y_norm: float,
    thresholds: Array,
    max_entries: int,
    out: Array,
) -> int:
    """Minimise ‖y − Xβ‖²/2 + t‖β‖₁ at each of the `thresholds` t, into the rows of `out`.

    M is initially XᵀX and is overwritten. `beta` is any starting point, with `correlation` equal to
    Xᵀ(y − Xβ), so a restart also refines a solution. Stops early once `max_entries` columns have
    entered the support.

    Returns:
        The number of rows written.
    """
    m = len(beta)
    queue = np.empty((2, 16 if m < 600 else 32 if m < 1200 else 64, m))
    column, state = np.empty(m), np.empty((4, m))
    # As t decreases, z moves along `slope`.
    z, slope, sign, inverse_scales = state[0], state[1], state[2], state[3]
    pending, t = np.int64(0), thresholds[0]
    for j in range(m):
        z[j], slope[j], sign[j] = correlation[j], 0.0, 0.0
        inverse_scales[j] = 1 / (norms[j] * y_norm)
    for j in range(m):
        if beta[j] != 0:
            _read_column(M, queue, pending, j, column)
            if column[j] > SINGULAR_PIVOT * norms[j] ** 2:
                s = 1.0 if beta[j] > 0 else -1.0
                pending = _apply_pivot(M, queue, pending, j, column, state, s, t)
                z[j] += beta[j]
            else:
                for i in range(m):
                    z[i] += beta[j] * column[i]

    for row in range(len(thresholds)):
        decrease, t = t - thresholds[row], thresholds[row]
        for i in range(m):
            z[i] += decrease * slope[i]
        for _ in range(20 * m):  # Only rounding could make the method cycle.
            # A coefficient of the wrong sign leaves; else the most correlated column enters.
            leaving = entering = -1
            for i in range(m):
                leaving = max(leaving, _pack_score(-sign[i] * z[i] * norms[i], i))
                excess = (1 - abs(sign[i])) * (abs(z[i]) - t) * inverse_scales[i]
                entering = max(entering, _pack_score(excess - MIN_EXCESS, i))
            if leaving < 0 and entering < 0:
                break
            j = (entering if leaving < 0 else leaving) & INDEX_MASK
            _read_column(M, queue, pending, j, column)
            if leaving >= 0:
                pending = _apply_pivot(M, queue, pending, j, column, state, sign[j], t)
                continue
            s = 1.0 if z[j] > 0 else -1.0
            is_spanned = column[j] < 1e-6 * norms[j] ** 2 and _is_spanned(column, j, sign, norms)
            is_small_t = t * inverse_scales[j] < SMALL_THRESHOLD
            excess_tolerance = DEGENERATE_EXCESS if is_small_t else KKT_TOLERANCE
            is_small_excess = (s * z[j] - t) * inverse_scales[j] < excess_tolerance
            if is_spanned and is_small_excess and -s * slope[j] < 1 + 1e-9:
                z[j] = s * t  # Rounding error: an exchange would not lower ‖β‖₁.
                continue

            # Increase |β_j| until its correlation equals t. Coefficients that reach zero
            # earlier leave first, so a column in the span of the support never becomes a pivot.
            increase = 0.0
            while True:
                is_regular = column[j] > SINGULAR_PIVOT * norms[j] ** 2
                full_step, first_blocking = (s * z[j] - t) / column[j] if is_regular else 1e300, -1
                for i in range(m):
                    distance, rate = sign[i] * z[i], sign[i] * s * column[i]
                    is_significant = rate * norms[i] > 1e-11 * norms[j]
                    is_blocking = (distance < full_step * rate) & is_significant
                    score = rate / (abs(distance) + 1e-300) if is_blocking else 0.0
                    first_blocking = max(first_blocking, _pack_score(score, i))
                if first_blocking < 0:
                    break
                blocking = first_blocking & INDEX_MASK
                step = s * z[blocking] / column[blocking]
                increase += step
                for i in range(m):
                    z[i] -= s * step * column[i]
                _read_column(M, queue, pending, blocking, column)
                pending = _apply_pivot(
                    M, queue, pending, blocking, column, state, sign[blocking], t
                )
                _read_column(M, queue, pending, j, column)
            if is_regular:
                pending = _apply_pivot(M, queue, pending, j, column, state, s, t)
                z[j] += s * increase
                max_entries -= 1
            else:
                z[j] = s * t  # Singular in float64; the caller checks optimality.
        for i in range(m):
            out[row, i] = z[i] if sign[i] != 0 else 0.0
        if max_entries <= 0:
            return row + 1
    return len(thresholds)
