"""Approximate leave-one-out scores of rows whose removal makes coefficients vanish.

ALO's linear extrapolation ignores that an ℓ1 penalty stops a coefficient at 0. That matters where
1 − w·q is nearly 0, as for the only row of a rare category, for which the formula is infinite.
"""

import numpy as np
from scipy.linalg import LinAlgError, pinvh

from raysweep.arrays import Array
from raysweep.solvers.leverage.factor import invert_cholesky
from raysweep.solvers.leverage.ridge import MIN_COMPLEMENT


def trace_score_changes(
    X: Array, coef: Array, psi: Array, weights: Array, mu: float, intercept: bool, rows: Array
) -> tuple[Array, Array]:
    """Return the change in the score of each of `rows` when it is left out, and its final 1 − w·q.

    It follows the quadratic model of the loss while the row's ψ is withdrawn, and removes each
    coefficient that reaches 0 from the active set.
    """
    X, coef = X[:, coef != 0], coef[coef != 0]
    intercept_q = 0.0
    if intercept:
        X, intercept_q = X - weights @ X / weights.sum(), 1 / weights.sum()
    H = X.T * weights @ X + mu * np.eye(len(coef))
    scales = np.sqrt(np.where(H.diagonal() > 0, H.diagonal(), 1))
    X, coef, H = X / scales, coef * scales, H / scales / scales[:, None]
    inverse = _compute_pseudoinverse(H)
    results = [
        _trace_row(X[i], coef.copy(), inverse, psi[i], weights[i], intercept_q) for i in rows
    ]
    changes, complements = np.array(results).T
    return changes, complements


def _compute_pseudoinverse(H: Array) -> Array:
    if not len(H):
        return H
    try:
        M = invert_cholesky(H.copy())
    except LinAlgError:
        return pinvh(H, rtol=1e-10)
    return M.T @ M


def _trace_row(
    x: Array, coef: Array, inverse: Array, psi: float, weight: float, intercept_q: float
) -> tuple[float, float]:
    """Move along −sign(ψ)·H⁻¹x until ψ is withdrawn; `coef` is overwritten."""
    sign, remaining, change = np.sign(psi), abs(psi), 0.0
    direction, downdates = inverse @ x, np.empty((0, len(x)))
    while True:
        q = intercept_q + x @ direction
        complement = 1 - weight * q
        is_shrinking = sign * direction * coef > 0
        steps = np.full(len(x) + 1, np.inf)
        steps[:-1][is_shrinking] = np.abs(coef[is_shrinking] / direction[is_shrinking])
        if complement > MIN_COMPLEMENT:
            steps[-1] = remaining / complement
        j = int(steps.argmin())
        if not np.isfinite(steps[j]):
            return np.nan, 0.0
        change -= sign * steps[j] * q
        if j == len(x):
            return change, complement
        remaining -= steps[j] * complement
        coef -= sign * steps[j] * direction
        coef[j] = 0
        column = inverse[j] - downdates[:, j] @ downdates
        if column[j] > MIN_COMPLEMENT * inverse[j, j]:  # Otherwise a duplicate was just removed.
            direction -= column * (direction[j] / column[j])
            downdates = np.vstack([downdates, column / np.sqrt(column[j])])
