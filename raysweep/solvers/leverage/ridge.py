"""The leverages of ridge with the squared loss, from one factorisation for all shifts μ."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, as_readonly, kernel
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.svd import compute_truncated_svd

MIN_COMPLEMENT = 1e-10
"""A value of 1 − w·q below this, computed by subtraction, is the rounding error of 0."""
_BLOCK_SIZE = 128


def compute_tridiagonal_complements(problem: Problem, mu: Array, intercept: bool) -> Array:
    """Return 1 − q for each μ and row, from the tridiagonal form that the solver uses.

    The columns of `problem` must be centred if `intercept` is true.
    """
    T, row_count = problem.tridiagonal, len(problem.X)
    vectors = T.rotate_columns(np.eye(row_count) if T.is_wide else problem.X.T)
    forms = np.zeros((len(mu), row_count))
    _add_resolvent_forms(*map(as_readonly, (T.diagonal, T.off_diagonal, vectors, mu)), forms)
    return (mu[:, None] * forms if T.is_wide else 1 - forms) - intercept / row_count


@kernel(fastmath=FASTMATH_SUMS)
def _add_resolvent_forms(
    diagonal: Array, off_diagonal: Array, vectors: Array, mu: Array, out: Array
) -> None:
    """Add vᵀ(T + μ)⁻¹v to `out` (μ × v) for each column v of `vectors`, through T + μ = LDLᵀ."""
    size, count = vectors.shape
    multipliers, inverse_pivots = np.zeros((size, len(mu))), np.empty((size, len(mu)))
    for l in range(len(mu)):
        inverse_pivots[0, l] = 1 / (diagonal[0] + mu[l])
        for k in range(1, size):
            multipliers[k, l] = off_diagonal[k - 1] * inverse_pivots[k - 1, l]
            pivot = diagonal[k] + mu[l] - multipliers[k, l] * off_diagonal[k - 1]
            inverse_pivots[k, l] = 1 / pivot
    for start in range(0, count, _BLOCK_SIZE):
        width = min(_BLOCK_SIZE, count - start)
        solutions, sums = np.zeros((len(mu), width)), np.zeros((len(mu), width))
        for k in range(size):
            entries = vectors[k, start : start + width]
            for l in range(len(mu)):
                multiplier, inverse_pivot = multipliers[k, l], inverse_pivots[k, l]
                for i in range(width):
                    solutions[l, i] = value = entries[i] - multiplier * solutions[l, i]
                    sums[l, i] += value * value * inverse_pivot
        for l in range(len(mu)):
            for i in range(width):
                out[l, start + i] += sums[l, i]


def compute_svd_complements(problem: Problem, mu: Array, intercept: bool) -> tuple[Array, Array]:
    """Return 1 − q and the residuals for each μ and row, with high relative accuracy.

    Where the fit interpolates a row, both tend to 0 with μ. A negligible μ replaces μ = 0, which
    preserves the limit of their ratio.
    """
    U, S, _ = compute_truncated_svd(problem.X)
    mu = np.maximum(mu, 1e-30 * S.min(initial=np.inf if len(S) else 1) ** 2)[:, None]
    shrinkage, projections = mu / (S**2 + mu), problem.y @ U
    null_complements = 1 - intercept / len(U) - np.vecdot(U, U)
    is_fitted = null_complements < MIN_COMPLEMENT
    null_residuals = problem.y - U @ projections
    null_complements[is_fitted] = null_residuals[is_fitted] = 0
    complements = null_complements + shrinkage @ (U**2).T
    return complements, null_residuals + (shrinkage * projections) @ U.T
