"""The limit λ → 0: the least-squares solution with the smallest penalty."""

import math

import numpy as np

from raysweep.arrays import Array
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.lasso import solve_lasso_path
from raysweep.solvers.squared.newton import solve_newton_path
from raysweep.solvers.squared.ridge import solve_by_cholesky
from raysweep.solvers.squared.svd import compute_truncated_svd


def solve_zero_lambda(
    problem: Problem, y: Array, Xty: Array, l1_ratio: float
) -> tuple[Array, bool]:
    """Return the limit β and whether it is certified. Requires `l1_ratio` > 0 and Xᵀy ≠ 0."""
    if not problem.is_wide and (beta := solve_by_cholesky(problem, y, 0.0)) is not None:
        return beta, True
    if problem.is_wide and l1_ratio == 1:
        coef, certified = solve_lasso_path(problem, y, Xty, np.zeros(1))
        if certified[0]:
            return coef[0], True
    # The solutions are those of Vᵀβ = z, whose rows are orthonormal however ill conditioned X is.
    U, S, Vt = compute_truncated_svd(problem.X)
    Vt, z = np.ascontiguousarray(Vt), y @ U / S
    if len(z) == len(Xty):
        return z @ Vt, True
    if l1_ratio == 1:
        coef, certified = solve_lasso_path(Problem(Vt, z, len(z)), z, z @ Vt, np.zeros(1))
    else:
        coef, certified = solve_newton_path(
            Vt, z, l1_ratio / ((1 - l1_ratio) * math.sqrt(problem.n)), np.zeros(1)
        )
    return coef[0], bool(certified[0])
