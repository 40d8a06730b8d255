"""Selection of the solver for a loss and a penalty, from the capabilities that they declare.

The first path solver that supports the pair fits the whole path. Every λ that it does not certify,
and every pair without a path solver, goes to the method of multipliers, which requires only
proximal maps and has its own certificate.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from raysweep.arrays import Array
from raysweep.model.capabilities import get_loss_capabilities, get_penalty_capabilities
from raysweep.model.losses import Loss
from raysweep.model.penalties import ElasticNet, Penalty
from raysweep.solvers.general import (
    group_newton,
    multipliers,
    newton,
    nonsmooth,
    proximal_gradient,
    zero_lambda,
)
from raysweep.solvers.general.piecewise_quadratic import make_generic_vector
from raysweep.solvers.path import Path
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.duplicates import average_duplicate_coefficients
from raysweep.status import Status

_ELASTIC_NET_SOLVERS = (newton, nonsmooth)
_COUPLED_SOLVERS = (group_newton, proximal_gradient)


def solve_path(problem: Problem, lam: Array, loss: Loss, penalty: Penalty) -> Path:
    """Return the path over `lam`, which must be strictly decreasing and non-negative.

    λ = 0 requires a loss with a closed form and a finite penalty, which `Penalized` validates.
    """
    capabilities = get_penalty_capabilities(penalty)
    if problem.y.ndim == 1 and capabilities.groups_outputs:
        if capabilities.l1_ratio is not None:
            return solve_path(problem, lam, loss, ElasticNet(capabilities.l1_ratio))
        path = solve_path(replace(problem, y=problem.y[:, None]), lam, loss, penalty)
        return replace(path, coef=path.coef[..., 0])
    if problem.y.ndim == 2 and not capabilities.groups_outputs:
        problems = [replace(problem, y=y.copy()) for y in problem.y.T]
        return _stack_outputs([solve_path(single, lam, loss, penalty) for single in problems])

    coef, status = _solve_with_fallback(problem, lam, loss, penalty)
    # Without a closed form, the penalty need not be even, so a column and its negative may differ.
    if capabilities.has_closed_form:
        column_hashes = make_generic_vector(len(problem.X)) @ problem.X
        finite_coef = coef if np.isfinite(coef[-1]).all() else coef[:-1]
        for output_coef in np.moveaxis(np.atleast_3d(finite_coef), 2, 0):
            average_duplicate_coefficients(problem.X, column_hashes, output_coef)
    return Path(lam, coef, tuple(status))


def _solve_with_fallback(
    problem: Problem, lam: Array, loss: Loss, penalty: Penalty
) -> tuple[Array, list[Status]]:
    """Return the coefficients and the status at each λ."""
    loss_form, penalty_form = get_loss_capabilities(loss), get_penalty_capabilities(penalty)
    solution = multipliers.make_cold_start(problem)
    coef, is_certified = np.zeros((len(lam), *solution.coef.shape)), np.zeros(len(lam), dtype=bool)
    is_positive, l1_ratio = lam > 0, penalty_form.l1_ratio
    for solver in _COUPLED_SOLVERS if l1_ratio is None else _ELASTIC_NET_SOLVERS:
        if is_positive.any() and solver.is_supported(loss_form, penalty_form):
            coef[is_positive], is_certified[is_positive] = solver.solve_path(
                problem, lam[is_positive], loss_form, penalty if l1_ratio is None else l1_ratio
            )
            break

    has_closed_form = loss_form.has_closed_form and penalty_form.is_even_and_finite
    get_limit = cache(lambda: zero_lambda.solve_limit(problem, loss, penalty))
    for i in np.flatnonzero(is_positive & ~is_certified):
        if i and is_certified[i - 1]:
            solution = solution._replace(coef=coef[i - 1])
        solution = multipliers.solve_at_lambda(problem, lam[i], loss.prox, penalty, solution)
        # The limit is the minimiser of the loss that a negligible penalty selects. It is only a
        # starting point: the result still needs the certificate at this λ.
        if solution.is_penalty_negligible and has_closed_form:
            limit_coef, limit_status = get_limit()
            if limit_status is Status.OK:
                start = solution._replace(coef=limit_coef)
                solution = multipliers.solve_at_lambda(problem, lam[i], loss.prox, penalty, start)
            else:  # The fit then depends on a penalty gradient that is below the tolerance.
                solution = solution._replace(is_certified=False)
        coef[i], is_certified[i] = solution.coef, solution.is_certified

    status = [Status.OK if flag else Status.NOT_CONVERGED for flag in is_certified]
    if not is_positive.all():
        coef[-1], status[-1] = get_limit()
    return coef, status


def _stack_outputs(paths: list[Path]) -> Path:
    """Combine the paths of independent outputs. One output without a minimiser decides a λ."""
    precedence = (Status.NO_MINIMISER, Status.NOT_CONVERGED, Status.OK)
    statuses_by_lam = zip(*(path.status for path in paths), strict=True)
    status = tuple(min(statuses, key=precedence.index) for statuses in statuses_by_lam)
    coef = np.stack([path.coef for path in paths], axis=-1)
    coef[[value is Status.NO_MINIMISER for value in status]] = np.nan
    return Path(paths[0].lam, coef, status)
