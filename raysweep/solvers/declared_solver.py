"""The solver that a penalty declares for the squared loss, with an independent optimality check."""

import math
from collections.abc import Callable

import numpy as np

from raysweep.arrays import Array
from raysweep.model.losses import Squared
from raysweep.model.penalties import Penalty
from raysweep.solvers.general import dispatch
from raysweep.solvers.path import Path
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.optimality import KKT_TOLERANCE, compute_column_norms
from raysweep.status import Status


def solve_path(
    problem: Problem, lam: Array, penalty: Penalty, solver: Callable[..., Array]
) -> Path:
    """Fit one output by `solver`, and by the general solver at λ = 0 and where the check fails."""
    X, y, scale = problem.X, problem.y, math.sqrt(problem.n)
    coef, is_positive = np.zeros((len(lam), X.shape[1])), lam > 0
    if is_positive.any():
        coef[is_positive] = solver(X, y, problem.n, lam[is_positive])
    # A minimiser is a fixed point of the proximal coordinate step in u = √n β.
    norms = compute_column_norms(X)
    step = problem.n / np.where(norms > 0, norms, 1) ** 2
    u = scale * coef
    updated = penalty.prox(u + step * ((y - coef @ X.T) @ X) / scale, step * lam[:, None])
    error = np.abs((updated - u) / np.sqrt(step)).max(axis=1)
    uncertified = np.flatnonzero(~(is_positive & (error <= KKT_TOLERANCE * np.linalg.norm(y))))
    status = [Status.OK] * len(lam)
    if len(uncertified):
        fallback = dispatch.solve_path(problem, lam[uncertified], Squared(), penalty)
        for row, beta, row_status in zip(uncertified, fallback.coef, fallback.status, strict=True):
            coef[row], status[row] = beta, row_status
    return Path(lam, coef, tuple(status))
