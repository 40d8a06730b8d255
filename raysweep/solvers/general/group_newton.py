"""Smooth losses with the group lasso over columns, by proximal Newton steps along the path.

The penalty is invariant under a rotation of a group. Each group is rotated to orthogonal columns,
so that block coordinate descent has an exact update and the preconditioner is diagonal.
"""

from dataclasses import replace

import numpy as np

from raysweep.arrays import Array
from raysweep.model.capabilities import (
    LossCapabilities,
    PenaltyCapabilities,
    get_penalty_capabilities,
)
from raysweep.model.column_groups import compute_group_edges, list_groups_by_size
from raysweep.model.penalties import Penalty
from raysweep.solvers.general.group_kernels import Groups, compute_group_products, run_group_newton
from raysweep.solvers.general.newton import (
    DEFAULT_TOLERANCE,
    INTERMEDIATE_TOLERANCE,
    SQUARED_TOLERANCE,
    make_smooth_loss,
)
from raysweep.solvers.general.warm_start import extrapolate_coef, refine_grid
from raysweep.solvers.problem import Problem

_EXTRAPOLATION_ORDER = 3


def is_supported(loss: LossCapabilities, penalty: PenaltyCapabilities) -> bool:
    """Return whether this solver can fit a loss and a penalty with these capabilities."""
    return loss.is_smooth and loss.has_closed_form and penalty.groups_columns


def solve_path(
    problem: Problem, lam: Array, loss: LossCapabilities, penalty: Penalty
) -> tuple[Array, Array]:
    """Return the coefficients at each λ > 0, and the mask of the certified ones."""
    p = problem.X.shape[1]
    group_size = get_penalty_capabilities(penalty).group_size
    edges = compute_group_edges(group_size, problem.penalized_count)
    weights = np.sqrt(problem.n * np.diff(edges))
    if problem.has_intercept_column:  # The intercept is a group without a penalty.
        edges, weights = np.append(edges, p), np.append(weights, 0)
    X, rotations = _orthogonalise_groups(problem.X, edges)
    smooth_loss, H, negative_gradient, rounding = make_smooth_loss(replace(problem, X=X), loss)
    max_curvature = np.einsum("ij,ij->j", X, X) / (4 if loss.is_logistic else 1)

    is_penalized = weights > 0
    gradient_norms = np.sqrt(compute_group_products(negative_gradient, negative_gradient, edges))
    max_lam = (gradient_norms[is_penalized] / weights[is_penalized]).max()
    grid, is_requested = refine_grid(lam, max_lam)
    log_grid, sizes = np.log(grid), np.diff(edges)
    tolerance = SQUARED_TOLERANCE if loss.is_squared else DEFAULT_TOLERANCE
    tolerances = np.where(is_requested, tolerance, INTERMEDIATE_TOLERANCE).tolist()
    coef = np.zeros((len(grid), len(negative_gradient), p))
    is_certified = np.zeros(len(grid), dtype=bool)
    for i, value in enumerate(grid.tolist()):
        extrapolate_coef(coef, log_grid, i, _EXTRAPOLATION_ORDER, False)
        if i:  # A group that was zero, or would reverse its direction, starts from zero.
            products = np.add.reduceat((coef[i] * coef[i - 1]).sum(axis=0), edges[:-1])
            coef[i] *= np.repeat(products > 0, sizes)
        groups = Groups(edges, value * weights, max_curvature)
        is_certified[i] = run_group_newton(smooth_loss, H, groups, tolerances[i], rounding, coef[i])

    coef = coef[is_requested].transpose(2, 0, 1).copy()
    for indices, rotation in rotations:
        coef[indices] = (rotation @ coef[indices].reshape(*indices.shape, -1)).reshape(
            *indices.shape, *coef.shape[1:]
        )
    coef[~problem.X.any(axis=0)] = 0  # The rotation leaves rounding errors in zero columns.
    shape = (len(lam), p, *problem.y.shape[1:])
    return coef.transpose(1, 0, 2).reshape(shape), is_certified[is_requested]


def _orthogonalise_groups(X: Array, edges: Array) -> tuple[Array, list[tuple[Array, Array]]]:
    """Return the rotated X, and for each size of group the column indices and the rotations."""
    rotated, rotations = np.empty_like(X), []
    for indices in list_groups_by_size(edges):
        first, last = indices[0, 0], indices[-1, -1]
        # A slice avoids two copies of X, where the groups of this size are adjacent.
        columns = slice(first, last + 1) if last - first < indices.size else indices.ravel()
        blocks = X[:, columns].reshape(len(X), *indices.shape).transpose(1, 0, 2)
        rotation = np.linalg.eigh(blocks.mT @ blocks)[1]
        rotated[:, columns] = (blocks @ rotation).transpose(1, 0, 2).reshape(len(X), -1)
        rotations.append((indices, rotation))
    return rotated, rotations
