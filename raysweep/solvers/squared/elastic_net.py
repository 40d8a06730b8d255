"""Selection of the algorithm for the squared loss with an elastic net penalty."""

import math

import numpy as np

from raysweep.arrays import Array
from raysweep.solvers.path import Path
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.active_set import refine_fit
from raysweep.solvers.squared.descent import create_parameters, solve_by_descent
from raysweep.solvers.squared.dual import DualMethod
from raysweep.solvers.squared.duplicates import average_duplicate_coefficients
from raysweep.solvers.squared.lasso import solve_lasso_path
from raysweep.solvers.squared.newton import solve_newton_path
from raysweep.solvers.squared.optimality import (
    compute_column_norms,
    find_finite_rows,
    zero_rounding_errors,
)
from raysweep.solvers.squared.primal import PrimalMethod
from raysweep.solvers.squared.products import estimate_gram_cost
from raysweep.solvers.squared.ridge import solve_ridge_path
from raysweep.solvers.squared.zero_lambda import solve_zero_lambda
from raysweep.status import Status

MAX_ELASTIC_NET_STEPS = 1000
"""The number of conjugate-gradient steps beyond which Newton's method is faster."""
MAX_LASSO_STEPS = 80
"""The number of conjugate-gradient steps beyond which pivoting is faster."""
WARM_START_STEPS = 40
"""The number of conjugate-gradient steps that find nearly the whole support for pivoting."""


def solve_path(problem: Problem, lam: Array, l1_ratio: float) -> Path:
    """Minimise ‖y − Xβ‖²/2n + λ(a‖β‖₁/√n + (1 − a)‖β‖²/2) along strictly decreasing λ ≥ 0.

    a is `l1_ratio`, and λ = 0 is the limit from above. Each column of a matrix y is fitted
    separately.
    """
    lam = np.asarray(lam, dtype=np.float64)
    if problem.y.ndim == 1:
        coef, certified = _solve_output(problem, problem.y, lam, l1_ratio)
    else:
        fits = [_solve_output(problem, y, lam, l1_ratio) for y in problem.y.T]
        coef = np.stack([fit[0] for fit in fits], axis=-1)
        certified = np.all([fit[1] for fit in fits], axis=0)
    flags = certified.tolist()
    status = (Status.OK,) * len(flags)
    if not all(flags):
        status = tuple(Status.OK if x else Status.NOT_CONVERGED for x in flags)
    return Path(lam, coef, status, np.zeros(coef.shape[:1] + coef.shape[2:]))


def _solve_output(problem: Problem, y: Array, lam: Array, l1_ratio: float) -> tuple[Array, Array]:
    """Return the coefficients for the single output `y`, and which rows are certified."""
    X, n, y = problem.X, problem.n, np.array(y, dtype=np.float64)
    if l1_ratio == 0:
        coef = solve_ridge_path(problem, y, lam * n)
        return coef, find_finite_rows(coef)
    Xty = y @ X
    if not np.count_nonzero(Xty):
        return np.zeros((len(lam), len(Xty))), np.ones(len(lam), dtype=bool)
    if not (positive_lam := lam[lam > 0]).size:
        coef, certified = np.empty((0, len(Xty))), np.empty(0, dtype=bool)
    elif l1_ratio == 1:
        coef, certified = _solve_lasso(problem, y, Xty, positive_lam)
    else:
        coef, certified = _solve_elastic_net(problem, y, Xty, positive_lam, l1_ratio)
    if lam[-1] == 0:
        last_beta, last_certified = solve_zero_lambda(problem, y, Xty, l1_ratio)
        coef, certified = np.vstack([coef, last_beta]), np.append(certified, last_certified)
    for row in (~certified).nonzero()[0]:
        if lam[row] == 0 and l1_ratio < 1:
            continue
        t, mu = lam[row] * l1_ratio * math.sqrt(n), lam[row] * (1 - l1_ratio) * n
        if (beta := refine_fit(X, y, t, mu, coef[row])) is not None:
            coef[row], certified[row] = beta, True
    if lam[-1] == 0:
        zero_rounding_errors(coef[-1], compute_column_norms(X), math.sqrt(y @ y))
    average_duplicate_coefficients(X, Xty, coef)
    return coef, certified


def _solve_lasso(problem: Problem, y: Array, Xty: Array, lam: Array) -> tuple[Array, Array]:
    """Solve by pivoting, or by conjugate gradients if X is large for the number of λ."""
    t, count, p = lam * math.sqrt(problem.n), len(lam), len(Xty)
    is_single_lam = count == 1 and lam[0] > 0.1 and estimate_gram_cost(problem.X) >= 30
    if is_single_lam and 2 * len(y) < p <= 5 * len(y):
        return solve_lasso_path(problem, y, Xty, t, _estimate_wide_lasso(problem, y, Xty, t))
    is_single_lam &= p <= 2 * len(y)
    is_large = max(64 * count, 1500) <= p <= 0.7 * len(y)
    if is_single_lam or (is_large and _has_uncorrelated_columns(problem.X)):
        # For one λ the control variates may not need the spectrum, nor the Gram matrix.
        method = PrimalMethod(problem, y, Xty, count, problem.needs_spectrum and not is_single_lam)
        method.assume_min_curvature()
        coef, certified = solve_by_descent(method, t, 0 * t, p, MAX_LASSO_STEPS)
        if certified.all() and method.has_min_curvature(method.is_near_support):
            return coef, certified
        del method
    return solve_lasso_path(problem, y, Xty, t)


@np.errstate(all="ignore")
def _estimate_wide_lasso(problem: Problem, y: Array, Xty: Array, t: Array) -> Array | None:
    """Return a rough β at the single threshold `t`, or None if it is no better a start than 0."""
    method, points = PrimalMethod(problem, y, Xty, 1, False), np.zeros((1, len(Xty)))
    method.run_round(points, create_parameters(t, 0 * t), WARM_START_STEPS)
    residual = y - problem.X @ (beta := points[0])
    is_descent = residual @ residual / 2 + t[0] * np.abs(beta).sum() < y @ y / 2
    return beta if is_descent and np.count_nonzero(beta) < len(y) else None


def _has_uncorrelated_columns(X: Array) -> bool:
    """Return whether the correlation matrix R of p/2 rows resembles that of independent columns.

    For independent columns, ‖Rv‖² is about 3‖v‖² for a pseudorandom vector v.
    """
    p = X.shape[1]
    rows, v = X[: p // 2], np.cos(np.arange(p) ** 2)
    norms = compute_column_norms(rows) + 1e-300
    Rv = (rows @ (v / norms)) @ rows / norms
    return bool(Rv @ Rv < 3.6 * (v @ v))


def _solve_elastic_net(
    problem: Problem, y: Array, Xty: Array, lam: Array, l1_ratio: float
) -> tuple[Array, Array]:
    """Solve by conjugate gradients where the curvature suffices, and then by Newton's method."""
    X, n, p = problem.X, problem.n, len(Xty)
    t, mu = lam * (l1_ratio * math.sqrt(n)), lam * ((1 - l1_ratio) * n)
    coef, certified = np.zeros((len(lam), p)), t >= np.abs(Xty).max()
    if count := int((~certified).sum()):
        method = (
            DualMethod(X, y)
            if problem.is_wide
            else PrimalMethod(problem, y, Xty, count, problem.needs_spectrum)
        )
        end = int((mu > 1e-4 * method.squared_norms.sum() / p).sum())
        if end < len(mu) and isinstance(method, PrimalMethod) and method.has_min_curvature():
            method.assume_min_curvature()
            end = len(mu)
        if len(t[rows := slice(len(t) - count, end)]):
            coef[rows], certified[rows] = solve_by_descent(
                method, t[rows], mu[rows], p, MAX_ELASTIC_NET_STEPS
            )
        del method
    if not certified.all():
        k, kappa = int(certified.argmin()), l1_ratio / ((1 - l1_ratio) * math.sqrt(n))
        start = (coef[k - 1], mu[k - 1]) if k and coef[k - 1].any() else None
        coef[k:], certified[k:] = solve_newton_path(X, y, kappa, mu[k:], start)
    return coef, certified
