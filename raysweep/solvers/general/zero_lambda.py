"""The limit λ → 0 from above: among the minimisers of the loss, the one with the least penalty.

The minimisers of the loss are the β that keep each row's score in an interval, which is often a
single point. This module computes the intervals, and then minimises the penalty subject to them.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import lstsq

from raysweep.arrays import Array
from raysweep.model.capabilities import get_loss_capabilities, get_penalty_capabilities
from raysweep.model.losses import Loss
from raysweep.model.penalties import Penalty, Ridge
from raysweep.solvers.general import multipliers
from raysweep.solvers.general.piecewise_quadratic import make_dual_form
from raysweep.solvers.general.separation import compute_logistic_scores
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared import elastic_net
from raysweep.solvers.squared.optimality import compute_column_norms, zero_rounding_errors
from raysweep.status import Status


def solve_limit(problem: Problem, loss: Loss, penalty: Penalty) -> tuple[Array, Status]:
    """Return β at λ = 0 and its status. `loss` must declare a closed form."""
    # The loss's minimal scores and the numerical rank must not depend on the columns' scales.
    scales = multipliers.compute_column_scales(problem.X)
    X, start = problem.X / scales, multipliers.make_cold_start(problem)
    scores, z_min, z_max, status = _minimise_loss(replace(problem, X=X), loss)
    if status is not Status.OK:
        return np.full_like(start.coef, np.nan), status

    coef, rank = _solve_least_squares(X, scores)
    is_fixed = (z_min == z_max).reshape(len(X), -1).all(axis=1)
    if rank == X.shape[1] and (is_fixed.all() or np.linalg.matrix_rank(X[is_fixed]) == rank):
        zero_rounding_errors(coef.T, compute_column_norms(X), float(np.linalg.norm(scores)))
        return (coef.T / scales).T, Status.OK

    constrained = replace(problem, y=scores, needs_spectrum=False)
    capabilities = get_penalty_capabilities(penalty)
    if is_fixed.all() and capabilities.l1_ratio is not None and not capabilities.groups_outputs:
        coef, status = _interpolate_scores(constrained, capabilities.l1_ratio)
        if status is Status.OK:
            return coef, status
    # The constraints are a loss whose proximal map is the projection onto the intervals.
    solution = multipliers.solve_at_lambda(
        constrained, 1.0, lambda y, x, step: np.clip(x, z_min, z_max), penalty, start
    )
    return solution.coef, Status.OK if solution.is_certified else Status.NOT_CONVERGED


def _interpolate_scores(problem: Problem, l1_ratio: float) -> tuple[Array, Status]:
    """Return the β of least elastic net penalty that has the scores `problem.y`, and its status."""
    if not problem.has_intercept_column:
        path = elastic_net.solve_path(problem, np.zeros(1), l1_ratio)
        return path.coef[0], path.status[0]
    penalized = Problem(problem.X[:, :-1], problem.y, problem.n)
    path = elastic_net.solve_path(penalized.reduced, np.zeros(1), l1_ratio)
    # The other columns have mean 0, so the intercept is the mean score.
    intercept_coef = penalized.label_means / problem.X[0, -1]
    return np.concatenate([path.coef[0], intercept_coef[None]]), path.status[0]


def _minimise_loss(problem: Problem, loss: Loss) -> tuple[Array, Array, Array, Status]:
    """Return Xβ at one minimiser of the loss, its bounds over all minimisers, and the status."""
    X, y, capabilities = problem.X, problem.y, get_loss_capabilities(loss)
    if capabilities.threshold is not None:
        z = X @ _solve_least_squares(X, y)[0]
        # An exact fit minimises every loss of the residual, and is known to full precision.
        if np.abs(z - y).max() <= 1e-11 * np.abs(y).max():
            return y, y, y, Status.OK
        if capabilities.is_squared:
            return z, z, z, Status.OK
    if capabilities.is_logistic:
        results = [compute_logistic_scores(X, labels) for labels in y.reshape(len(y), -1).T]
        output_scores, statuses = zip(*results, strict=True)
        z = np.stack(output_scores, axis=1).reshape(y.shape)
        failures = [s for s in (Status.NO_MINIMISER, Status.NOT_CONVERGED) if s in statuses]
        return z, z, z, failures[0] if failures else Status.OK

    start = multipliers.make_cold_start(problem)
    solution = multipliers.solve_at_lambda(problem, 0.0, loss.prox, Ridge(), start)
    z, dual = X @ solution.coef, -solution.loss_derivative
    # All minimisers have the same dual variables. A score is fixed unless its dual variable is at
    # a bound, and then it is free on that side of the kink. The intervals always contain z.
    low, high, h = make_dual_form(capabilities, y)
    slack = 1e-8 * np.minimum(high - low, np.abs(y).max() / h if h else np.inf)
    is_at_low, is_at_high = dual <= low + slack, dual >= high - slack
    z_min = np.where(is_at_high, -np.inf, np.where(is_at_low, np.minimum(z, y - h * low), z))
    z_max = np.where(is_at_low, np.inf, np.where(is_at_high, np.maximum(z, y - h * high), z))
    return z, z_min, z_max, Status.OK if solution.is_certified else Status.NOT_CONVERGED


def _solve_least_squares(X: Array, y: Array) -> tuple[Array, int]:
    """Return the minimum-norm least-squares coefficients and the rank of `X`."""
    coef, _, rank, _ = lstsq(X, y, cond=np.finfo(float).eps * max(X.shape), lapack_driver="gelsy")
    return coef, rank
