"""The optimality (KKT) conditions and the error tolerances that certify a fit."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, kernel

KKT_TOLERANCE = 1e-11
"""The largest result of `compute_kkt_violation` for which a fit counts as exact."""

RELATIVE_TOLERANCE = 4e-5
"""The bound on ‖β − β̂‖/‖β̂ − β0‖ at which an iteration stops. It gives the risk to 1e-4."""


@kernel(no_cpython_wrapper=True)
def compute_relative_tolerance(k: float) -> float:
    """Return `RELATIVE_TOLERANCE`, reduced for a fit of k coefficients.

    The reduction covers a distance ‖β̂ − β0‖ as small as its quantile of level 1e-6.
    """
    return RELATIVE_TOLERANCE * np.exp(-13.8 / k)


@kernel(no_cpython_wrapper=True)
def compute_subgradient_distance(b: float, g: float, t: float) -> float:
    """Return the distance of g from the set t ∂|b|."""
    excess = abs(g) - t if b == 0 else abs(g - t if b > 0 else g + t)
    return 0.0 if excess <= 0 else excess


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def compute_error_tolerance(
    beta: Array, squared_residual: float, squared_norms: Array, mu: float, row_count: int
) -> float:
    """Return the largest ‖β − β̂‖ for which the estimation risk is accurate.

    `squared_residual` is ‖y − Xβ‖², and `squared_norms` holds each ‖x_j‖². β0 is unknown, but with
    k nonzero coefficients, noise and shrinkage make ‖Xβ̂ − Xβ0‖² at least about k/`row_count` of
    the squared residual. The lower bound on the result applies to exact recovery.
    """
    k = total_curvature = squared_size = data_curvature = 0.0
    for j in range(len(beta)):
        k += 1.0 if beta[j] != 0 else 0.0
        total_curvature += squared_norms[j] + mu if beta[j] != 0 else 0.0
        data_curvature += squared_norms[j] if beta[j] != 0 else 0.0
        squared_size += beta[j] * beta[j]
    risk = squared_residual * min(k / row_count, 1.0) * k / (total_curvature + 1e-300)
    # Where μ far exceeds the ‖x_j‖², it shrinks the noise in β by their ratio as well.
    risk *= min(100 * data_curvature / (total_curvature + 1e-300), 1.0)
    return max(compute_relative_tolerance(k) * np.sqrt(risk), 1e-11 * np.sqrt(squared_size))


@kernel(fastmath=FASTMATH_SUMS)
def compute_kkt_violation(
    coef: Array, negative_gradient: Array, t: Array, norms: Array, y_norm: float
) -> Array:
    """Return, for each row β of `coef`, the distance of Xᵀ(y − Xβ) − μβ from the set t ∂‖β‖₁.

    Entry j of `negative_gradient` is divided by ‖x_j‖, and the result by the magnitude of the terms
    of the residual, so that rounding error gives about 1e-16 for any column scales.
    """
    violations = np.empty(len(coef))
    for row in range(len(coef)):
        total, squared_size = 0.0, y_norm * y_norm + 1e-300
        for j in range(len(norms)):
            total += (
                compute_subgradient_distance(coef[row, j], negative_gradient[row, j], t[row])
                / (norms[j] + 1e-300)
            ) ** 2
            squared_size += (coef[row, j] * norms[j]) ** 2
        violations[row] = (total / squared_size / len(norms)) ** 0.5
    return violations


@kernel(fastmath=FASTMATH_SUMS)
def find_finite_rows(coef: Array) -> Array:
    """Return whether the sum of each row of `coef` is finite."""
    is_finite = np.empty(len(coef), np.bool_)
    for row in range(len(coef)):
        total = 0.0
        for j in range(coef.shape[1]):
            total += coef[row, j]
        is_finite[row] = np.isfinite(total)
    return is_finite


def compute_column_norms(X: Array) -> Array:
    """Return ‖x_j‖ for each column of X."""
    return np.sqrt(np.einsum("ij,ij->j", X, X))


def zero_rounding_errors(beta: Array, norms: Array, y_norm: float) -> None:
    """Set to 0, in place, the entries of `beta` whose contribution to Xβ is rounding error.

    `norms` holds each ‖x_j‖. Such entries remain in the limit λ → 0 of a noiseless problem.
    """
    beta[np.abs(beta) * norms < 10 * KKT_TOLERANCE * y_norm] = 0
