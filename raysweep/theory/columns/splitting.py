"""Douglas–Rachford splitting for a batch of elastic nets with the same quadratic form.

Each row e minimises e·He/2 − g·e + Σ_j t_j |b_j + e_j| + μ_j (b_j + e_j)²/2, where the diagonal
of H and the entries of g are of order 1. The unknown is the error e rather than b + e, so
single precision suffices even where b is many orders larger than e.
"""

from collections.abc import Callable

import numpy as np

from raysweep.arrays import Array

TOLERANCE = 7e-4
MAX_ITERATIONS = 1500
GROUP_ENTRIES = 30_000
"""Rows are solved in groups of about this many entries, whose iterates fit in the CPU cache."""
HISTORY_SIZE = 6
"""The number of iterates that Anderson acceleration combines."""
MAX_ACCELERATED_ITERATIONS = 200
"""Later steps are plain, since only those are certain to converge."""


def choose_step_size(
    t: Array | float, mu: Array | float, min_curvature: float, typical_curvature: float = 1.0
) -> float:
    """Return ρ: the power of 2 nearest to the penalty strength, or to `min_curvature` if larger.

    A strength above `typical_curvature` is replaced by the geometric mean of the two.
    """
    strength = float(np.exp(np.mean(np.log(t + np.sqrt(mu) + 1e-30))))
    strength = min(strength, (strength * typical_curvature) ** 0.5)
    return 2.0 ** round(np.log2(np.clip(max(strength, min_curvature), 1e-8, 1)))


def solve_elastic_nets(
    apply_resolvent: Callable[[Array], Array],
    offset: Array,
    b: Array,
    t: Array | float,
    mu: Array | float,
    rho: float,
) -> tuple[Array, Array]:
    """Return e and the mask of b + e ≠ 0. If the iteration does not converge, e is NaN.

    `apply_resolvent` multiplies rows by ρ(H + ρ)⁻¹, and the rows of `offset` are (H + ρ)⁻¹g.
    An infinite t_j fixes b_j + e_j at 0.
    """
    b, offset = np.atleast_2d(b), np.ascontiguousarray(offset, np.float32)
    prox = np.empty((len(b), 4, offset.shape[1]), dtype=np.float32)
    prox[:, 0], prox[:, 3] = rho / (rho + mu), -b
    prox[:, 1], prox[:, 2] = -(mu * b + t) / (rho + mu), (t - mu * b) / (rho + mu)
    e, group_size = np.empty_like(offset), 8 * max(round(GROUP_ENTRIES / 8 / offset.shape[1]), 2)
    for start in range(0, len(e), group_size):
        rows = slice(start, start + group_size)
        e[rows] = _solve_group(apply_resolvent, offset[rows], prox[rows] if len(b) > 1 else prox)
        if np.isnan(e[start, 0]):
            e[:] = np.nan
            break
    return e, e != prox[:, 3]


def _solve_group(apply_resolvent: Callable[[Array], Array], offset: Array, prox: Array) -> Array:
    """Return e for the rows of `offset`, or NaN. `prox` is as in `take_step`."""
    from raysweep.theory.columns.splitting_kernels import take_step  # Loads Numba.

    (row_count, width), state = offset.shape, np.zeros((3, *offset.shape), dtype=np.float32)
    history = np.empty((row_count, 2, HISTORY_SIZE, width), dtype=np.float32)
    inner_products = np.empty((row_count, HISTORY_SIZE, HISTORY_SIZE))
    arrays = offset, prox, state, history, inner_products, np.zeros(row_count, dtype=np.int64)
    take_step(np.zeros_like(offset), *arrays, 0, False)  # Starts from a multiple of `offset`.
    arrays[-1][:] = 0
    e, residuals = state[1], [np.inf] * 2
    for iteration in range(MAX_ITERATIONS):
        is_accelerated = iteration < MAX_ACCELERATED_ITERATIONS
        squares = take_step(apply_resolvent(state[2]), *arrays, iteration, is_accelerated)
        residual, change, size = (x**0.5 for x in squares)
        if not residual < np.inf:
            break
        # At a linear rate, the remaining distance is the last change times rate/(1 − rate). Late
        # iterations only move a few rows along faces of a linear program and barely change a mean.
        residuals.append(residual)
        rate = max((residual / max(residuals[-3], 1e-30)) ** 0.5, 0.5)
        is_close = change * rate <= TOLERANCE * (1 - rate) * size
        if is_close or residual <= TOLERANCE * max(0.03, iteration / 2500) * size + 1e-12:
            return e
    return np.full_like(e, np.nan)
