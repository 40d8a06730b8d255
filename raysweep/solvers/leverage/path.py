"""The sensitivity of a fitted path to each row, by the fastest method for its loss and penalty."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from raysweep.arrays import Array
from raysweep.model.capabilities import LossCapabilities
from raysweep.solvers.leverage import ridge
from raysweep.solvers.leverage.interpolation import interpolate_leverages
from raysweep.solvers.leverage.lasso import compute_projection_diagonals
from raysweep.solvers.leverage.weighted import WeightedLeverage
from raysweep.solvers.problem import Problem

MAX_TRIDIAGONAL_CONDITION = 1e8
"""Up to this bound on the condition number of XᵀX + μ, its tridiagonal form gives q to 1e-8."""


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """The derivatives of the loss and the leverages, each with the shape (λ, rows).

    Attributes:
        psi: ψ = −loss′.
        weights: w = loss″.
        q: The change in a row's score per unit of its ψ.
        complements: 1 − w·q, which is exactly 0 for a row that the fit interpolates.
    """

    psi: Array
    weights: Array
    q: Array
    complements: Array

    @property
    def degrees_of_freedom(self) -> Array:
        """df = Σ w·q at each λ."""
        return (1 - self.complements).sum(axis=1)

    @property
    def residual_curvature(self) -> Array:
        """T = Σ w(1 − w·q) at each λ. It is NaN instead of 0, since it is a divisor."""
        total = np.vecdot(self.weights, self.complements)
        return np.where(total > 0, total, np.nan)


def compute_sensitivity(
    problem: Problem,
    lam: Array,
    coef: Array,
    scores: Array,
    loss: LossCapabilities,
    l1_ratio: float,
    intercept: bool,
) -> Sensitivity:
    """Return the sensitivity of the fits `coef`, with the `scores`, at the increasing `lam`.

    The loss must be smooth, and the penalty an elastic net with the ratio `l1_ratio`.
    """
    psi, weights = _differentiate_loss(loss, problem.y, scores)
    problem = problem.centered if intercept else problem
    mu = problem.n * (1 - l1_ratio) * lam
    if loss.is_squared and l1_ratio == 0:
        return _compute_ridge_sensitivity(problem, mu, psi, intercept)
    is_active = (coef != 0) | (l1_ratio == 0)
    leverage, q = WeightedLeverage(problem, intercept), np.full(psi.shape, np.nan)

    def solve_q(index: int) -> Array:
        return leverage.compute_q(is_active[index], weights[index], mu[index])

    if loss.is_squared and l1_ratio == 1:
        gram = None if problem.is_wide else problem.gram
        q = compute_projection_diagonals(leverage.columns, gram, is_active[::-1])[::-1]
        q = q + intercept / len(problem.X)
    elif loss.is_logistic and l1_ratio == 0 and (indices := np.flatnonzero(mu)).size:
        q[indices] = interpolate_leverages(
            lambda k: solve_q(indices[k]), lam[indices], weights[indices]
        )
    for index in np.flatnonzero(np.isnan(q[:, 0]))[::-1]:
        q[index] = solve_q(index)
    complements = 1 - weights * np.where(weights > 0, q, 0)
    # Without a shift, the rounding error grows with the condition number of a nearly square X_A.
    tolerance = np.where(mu > 0, ridge.MIN_COMPLEMENT, 1e-7)[:, None]
    return Sensitivity(psi, weights, q, np.where(complements > tolerance, complements, 0))


def _differentiate_loss(loss: LossCapabilities, y: Array, scores: Array) -> tuple[Array, Array]:
    """Return ψ and w."""
    if loss.threshold is None:
        error_probability = expit(-y * scores)
        return y * error_probability, error_probability * (1 - error_probability)
    residuals = y - scores
    is_quadratic = np.abs(residuals) <= loss.threshold
    return residuals.clip(-loss.threshold, loss.threshold), is_quadratic.astype(float)


def _compute_ridge_sensitivity(
    problem: Problem, mu: Array, psi: Array, intercept: bool
) -> Sensitivity:
    complements = np.zeros(psi.shape)
    is_accurate = mu * MAX_TRIDIAGONAL_CONDITION > problem.smaller_gram.trace()
    if is_accurate.any():
        complements[is_accurate] = ridge.compute_tridiagonal_complements(
            problem, mu[is_accurate], intercept
        )
    if not problem.is_wide:
        leverage = WeightedLeverage(problem, intercept, use_single=False)
        is_active, weights = np.ones(problem.X.shape[1], dtype=bool), np.ones(len(problem.X))
        for index in np.flatnonzero(~is_accurate):
            complements[index] = 1 - leverage.compute_q(is_active, weights, mu[index])
    if (needs_svd := complements.min(axis=1) < 1e-6).any():
        complements[needs_svd], psi[needs_svd] = ridge.compute_svd_complements(
            problem, mu[needs_svd], intercept
        )
    return Sensitivity(psi, np.ones(psi.shape), 1 - complements, complements)
