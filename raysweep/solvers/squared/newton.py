"""The exact elastic net by Newton's method on its dual: slower, but for any conditioning and λ.

With t = κμ, the minimiser of ‖y − Xβ‖²/2 + t‖β‖₁ + μ‖β‖²/2 is β = soft(Xᵀν, κ), where ν minimises

    μ‖ν‖²/2 − yᵀν + ‖soft(Xᵀν, κ)‖²/2.

That is piecewise quadratic, so Newton steps with exact line searches terminate finitely.
"""

import math

import numpy as np
from scipy import linalg

from raysweep.arrays import Array
from raysweep.solvers.squared.optimality import (
    KKT_TOLERANCE,
    compute_column_norms,
    compute_kkt_violation,
)
from raysweep.solvers.squared.svd import compute_truncated_svd

MAX_STEPS = 500


def solve_newton_path(
    X: Array, y: Array, kappa: float, mu: Array, start: tuple[Array, float] | None = None
) -> tuple[Array, Array]:
    """Return the minimisers at decreasing μ ≥ 0, and which are certified.

    `start` is the pair (β, μ) of a solution at a larger μ.
    """
    norms = compute_column_norms(X)
    beta, current_mu = start or (np.zeros(len(norms)), np.abs(y @ X).max() / kappa)
    small_mu = 1e-7 * min(np.mean(norms**2), current_mu)
    if 0 < mu[-1] < small_mu:  # The part of y that X cannot fit would dominate ν.
        U, S, Vt = compute_truncated_svd(X)
        X, y = S[:, None] * Vt, y @ U
    coef, certified = np.zeros((len(mu), len(norms))), np.ones(len(mu), dtype=bool)
    is_solved = True
    for row, target_mu in enumerate(mu):
        coef[row], certified[row] = beta, is_solved  # Close λ can round to one μ.
        while current_mu > target_mu:
            # Rounding error hides the support at tiny μ, but the support converges before that.
            if current_mu < small_mu:
                coef[row] = _solve_with_signs(X, y, kappa, target_mu, beta)
                is_close = np.linalg.norm(coef[row] - beta) <= 1e-6 * np.linalg.norm(beta)
                violation = _compute_violation(X, y, kappa, target_mu, coef[row], norms)
                is_optimal = is_close and violation <= KKT_TOLERANCE
                if is_optimal or current_mu < 1e-20 * small_mu:
                    certified[row] &= is_optimal
                    break
            nu, current_mu = (y - X @ beta) / current_mu, max(target_mu, current_mu / 4)
            beta, is_solved = _run_newton(X, y, kappa, current_mu, nu, norms)
            coef[row], certified[row] = beta, is_solved
    return coef, certified


def _solve_with_signs(X: Array, y: Array, kappa: float, mu: float, beta: Array) -> Array:
    """Return the minimiser at μ with the signs of `beta`, dropping entries that change sign."""
    sign, solution = np.sign(beta), np.zeros(len(beta))
    while True:
        support = np.flatnonzero(sign)
        solution[support] = _solve_by_svd(X[:, support], y, kappa * sign[support], mu)
        if not (crossed := solution * sign < 0).any():
            return solution
        sign[crossed] = solution[crossed] = 0


def _run_newton(
    X: Array, y: Array, kappa: float, mu: float, nu: Array, norms: Array
) -> tuple[Array, bool]:
    """Return the minimiser at one μ > 0, from the dual point ν, and whether it is certified."""
    for _ in range(MAX_STEPS):
        u = nu @ X
        support = np.flatnonzero(np.abs(u) > kappa)
        sign = np.sign(u[support])
        values, newton_nu = _solve_on_support(X[:, support], y, kappa * sign, mu)
        beta = np.zeros(len(u))
        beta[support] = np.where(values * sign > 0, values, 0)
        step = newton_nu - nu
        du = step @ X
        error = _compute_violation(X, y, kappa, mu, beta, norms)
        has_same_signs = np.array_equal(_compute_signs(u + du, kappa), _compute_signs(u, kappa))
        if error <= 1e-3 * KKT_TOLERANCE or has_same_signs:
            break
        line = (u, du, kappa, step @ (mu * nu - y), mu * (step @ step))
        if not _compute_derivative(0, *line) < 0:
            break
        nu = nu + _find_step_length(line) * step
    return beta, error <= KKT_TOLERANCE


def _find_step_length(line: tuple[Array, Array, float, float, float]) -> float:
    from scipy.optimize import brentq  # Slow to import, and few studies need it.

    if _compute_derivative(1, *line) <= 0:
        return 1
    return brentq(_compute_derivative, 0, 1, line, 1e-300, disp=False)


def _compute_signs(u: Array, kappa: float) -> Array:
    return np.sign(u) * (np.abs(u) > kappa)


def _compute_derivative(
    s: float, u: Array, du: Array, kappa: float, slope: float, curvature: float
) -> float:
    """Return the derivative of the dual objective at step length s along the search direction."""
    new_u = u + s * du
    return slope + s * curvature + du @ (new_u - new_u.clip(-kappa, kappa))


def _solve_on_support(A: Array, y: Array, offset: Array, mu: float) -> tuple[Array, Array]:
    """Return β and ν with Aᵀν = β + offset and Aβ + μν = y, through the smaller Gram matrix."""
    is_wide = A.shape[1] >= A.shape[0]
    matrix = A @ A.T if is_wide else A.T @ A
    matrix.flat[:: len(matrix) + 1] += mu
    try:
        factor = linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:  # Rounding in the Gram matrix exceeds μ.
        beta = _solve_by_svd(A, y, offset, mu)
        return beta, (y - A @ beta) / mu
    beta, nu = -offset if is_wide else np.zeros(len(offset)), np.zeros(len(y))
    for _ in range(3):  # Later rounds are iterative refinement.
        if is_wide:
            change = linalg.cho_solve(factor, y - A @ beta - mu * nu, check_finite=False)
            beta, nu = beta + change @ A, nu + change
        else:
            negative_gradient = (y - A @ beta) @ A - mu * (beta + offset)
            beta = beta + linalg.cho_solve(factor, negative_gradient, check_finite=False)
    return beta, nu if is_wide else (y - A @ beta) / mu


def _solve_by_svd(A: Array, y: Array, offset: Array, mu: float) -> Array:
    """Return the β of `_solve_on_support` for any μ ≥ 0."""
    U, S, Vt = compute_truncated_svd(A)
    return (S * (y @ U + S * (Vt @ offset)) / (S**2 + mu)) @ Vt - offset


def _compute_violation(
    X: Array, y: Array, kappa: float, mu: float, beta: Array, norms: Array
) -> float:
    negative_gradient = ((y - X @ beta) @ X - mu * beta)[None]
    t, scales = np.array([kappa * mu]), np.sqrt(norms**2 + mu)
    return compute_kkt_violation(beta[None], negative_gradient, t, scales, math.sqrt(y @ y))[0]
