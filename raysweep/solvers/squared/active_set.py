"""The fallback for fits that the faster methods cannot certify, typically on badly scaled columns.

It is an active-set method on columns of unit norm, which factorises the support anew at each step
and never forms a Gram matrix. Its optimality check is relative to t, however small t is.
"""

import numpy as np
from scipy import linalg

from raysweep.arrays import Array
from raysweep.solvers.squared.optimality import compute_column_norms

MAX_STEPS = 300
MAX_RIDGE_COLUMNS = 2048
"""The largest p for μ > 0, where X is extended by p dense rows."""

ROUNDING_TOLERANCE = 1e-14
"""The relative perturbation of a column, or of y, that is attributed to rounding."""


def refine_fit(X: Array, y: Array, t: float, mu: float, beta: Array) -> Array | None:
    """Minimise ‖y − Xβ‖²/2 + t‖β‖₁ + μ‖β‖²/2 from the approximate solution `beta`.

    t = μ = 0 gives the least-squares solution of least ℓ1 norm.

    Returns:
        The minimiser, or None if its optimality conditions were not reached.
    """
    if mu > 0:
        if len(beta) > MAX_RIDGE_COLUMNS:
            return None
        X, y = np.vstack([X, np.sqrt(mu) * np.eye(len(beta))]), np.pad(y, (0, len(beta)))
    norms = compute_column_norms(X)
    if not np.isfinite(norms * beta).all():
        return None
    weights = 1 / np.where(norms > 0, norms, 1)
    X, coef = X * weights, beta * norms
    sign = np.sign(coef)
    for _ in range(MAX_STEPS):
        support = np.flatnonzero(sign)
        penalty_gradient = (weights * sign)[support]
        U, S, Vt = linalg.svd(X[:, support], full_matrices=len(support) > len(X))
        if len(support) > len(X) or (ROUNDING_TOLERANCE > S).any():
            # A step in the null space keeps the residual and lowers the penalty.
            direction, max_step = Vt[-1] * -np.copysign(1, Vt[-1] @ penalty_gradient), np.inf
            dual = None
        else:
            dual = Vt @ penalty_gradient / S
            direction, max_step = ((y @ U - t * dual) / S) @ Vt - coef[support], 1.0
        is_shrinking = direction * sign[support] < 0
        steps_to_zero = -coef[support][is_shrinking] / direction[is_shrinking]
        coef[support] += steps_to_zero.min(initial=max_step) * direction
        if dual is None or (steps_to_zero < max_step).any():
            leaving = support[is_shrinking][steps_to_zero.argmin()]
            coef[leaving] = sign[leaving] = 0
            continue
        correlation, tolerance = _compute_correlations(X, y, t, U, S, dual)
        excess = np.where(sign == 0, np.abs(correlation) - tolerance, 0) / weights
        entering = excess.argmax()
        if excess[entering] <= 1 + 1e-9:
            return coef * weights
        sign[entering] = np.sign(correlation[entering])
    return None


def _compute_correlations(
    X: Array, y: Array, t: float, U: Array, S: Array, dual: Array
) -> tuple[Array, Array]:
    """Return Xᵀr/t for the residual r of the fit on the support, and its rounding error.

    The support's columns are U diag(S) Vᵀ, and r is t·U·`dual` plus the part of y orthogonal to U.
    That part is omitted for the columns in the span of U, where it contributes only rounding error.
    """
    coordinates = X.T @ U
    correlation = coordinates @ dual
    magnitude = np.full(len(correlation), np.linalg.norm(dual))
    residual = y - U @ (y @ U)
    if np.linalg.norm(residual) > ROUNDING_TOLERANCE * np.linalg.norm(y):
        orthogonal_part = X - U @ coordinates.T
        rounding = ROUNDING_TOLERANCE * np.sqrt(1 + ((coordinates / S) ** 2).sum(axis=1))
        is_independent = compute_column_norms(orthogonal_part) > rounding
        residual /= max(t, 1e-100 * np.linalg.norm(residual))
        correlation += is_independent * (residual @ orthogonal_part)
        magnitude += is_independent * np.linalg.norm(residual)
    return correlation, ROUNDING_TOLERANCE * magnitude
