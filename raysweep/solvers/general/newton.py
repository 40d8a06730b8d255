"""Smooth losses with an elastic net or the group lasso, by proximal Newton steps along the path.

Each λ starts from an extrapolation of the previous fits, so it usually needs two or three steps.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from raysweep.arrays import Array
from raysweep.jit import as_readonly
from raysweep.model.capabilities import LossCapabilities, PenaltyCapabilities
from raysweep.solvers.general.newton_kernels import (
    RELATIVE_ROUNDING,
    NewtonSettings,
    SmoothLoss,
    run_newton,
)
from raysweep.solvers.general.newton_step import Hessian
from raysweep.solvers.general.warm_start import extrapolate_coef, refine_grid
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.limits import MAX_CONDITION_NUMBER

# On hard problems, the estimation risk's relative error is up to 6, 20 and 100 times these values.
_RIDGE_TOLERANCE = 3e-6
SQUARED_TOLERANCE = 1e-6
DEFAULT_TOLERANCE = 1e-7
# For the values of λ that are inserted only to provide warm starts.
INTERMEDIATE_TOLERANCE = 3e-2
_FLOATS_PER_CACHE_LINE = 16


def is_supported(loss: LossCapabilities, penalty: PenaltyCapabilities) -> bool:
    """Return whether this solver can fit a loss and a penalty with these capabilities."""
    return loss.is_smooth and loss.has_closed_form and penalty.has_closed_form


def solve_path(
    problem: Problem, lam: Array, loss: LossCapabilities, l1_ratio: float
) -> tuple[Array, Array]:
    """Return the coefficients at each λ > 0, and the mask of the certified ones.

    With several outputs, the ℓ1 term is the sum over columns of the ℓ2 norm across outputs.
    """
    (row_count, p), has_intercept = problem.X.shape, problem.has_intercept_column
    is_wide_ridge = (
        l1_ratio == 0 and problem.penalized_count > 1.5 * row_count and problem.y.ndim == 1
    )
    if is_wide_ridge and has_intercept:  # Constant columns are 0, and have no row space.
        is_wide_ridge = bool(problem.X[0, :-1].any())
    if is_wide_ridge and 0 < problem.kernel.trace() < MAX_CONDITION_NUMBER * lam[-1] * problem.n:
        return _solve_in_row_space(problem, lam, loss)
    smooth_loss, H, negative_gradient, rounding = make_smooth_loss(problem, loss)
    X, y = problem.X, problem.y.reshape(row_count, -1).T

    l1, l2 = l1_ratio * problem.n**0.5, (1 - l1_ratio) * problem.n
    gradient_norms = np.linalg.norm(negative_gradient, axis=0)[: p - has_intercept]
    max_lam = gradient_norms.max(initial=0) / l1 if l1 else lam[0]
    grid, is_requested = refine_grid(lam, max_lam)
    # A path with more kinks is extrapolated with a lower order.
    log_grid, order = np.log(grid), (3 if len(y) > 1 else 2) if l1 else 5 if loss.is_logistic else 4
    l1_tolerance = SQUARED_TOLERANCE if loss.is_squared else DEFAULT_TOLERANCE
    tolerance = l1_tolerance if l1 else _RIDGE_TOLERANCE
    tolerances = np.where(is_requested, tolerance, INTERMEDIATE_TOLERANCE).tolist()
    coef, is_certified = np.zeros((len(grid), len(y), p)), np.zeros(len(grid), dtype=bool)
    if has_intercept and loss.is_logistic:  # The log odds are optimal for β = 0.
        coef[0, :, -1] = 2 * np.arctanh(y.mean(axis=1)) / X[0, -1]
    for i, value in enumerate(grid.tolist()):
        settings = NewtonSettings(value * l1, value * l2, tolerances[i], rounding)
        extrapolate_coef(coef, log_grid, i, order, bool(l1))
        if l1 and p > 2 * row_count and i:
            # The strong rule predicts the support from the gradient at the previous λ.
            mask = np.linalg.norm(negative_gradient, axis=0) > 2 * settings.l1 - grid[i - 1] * l1
            mask[-1] |= has_intercept
            _fit_column_subset(smooth_loss, H, settings, coef[i], np.flatnonzero(mask))
        is_certified[i] = run_newton(smooth_loss, H, settings, coef[i], negative_gradient)
    shape = (len(lam), p, *problem.y.shape[1:])
    return coef[is_requested].transpose(0, 2, 1).reshape(shape), is_certified[is_requested]


def make_smooth_loss(
    problem: Problem, loss: LossCapabilities
) -> tuple[SmoothLoss, Hessian, Array, float]:
    """Return the kernels' loss and Hessian, the negative gradient at 0, and its rounding error."""
    (row_count, p), has_intercept = problem.X.shape, problem.has_intercept_column
    X, y = as_readonly(problem.X), as_readonly(problem.y.reshape(row_count, -1).T)
    delta, is_gram = loss.threshold or np.inf, loss.is_squared and p <= row_count
    negative_loss_derivative = y / 2 if loss.is_logistic else np.clip(y, -delta, delta)
    negative_gradient = negative_loss_derivative @ X
    data = (as_readonly(problem.gram), as_readonly(negative_gradient.copy())) if is_gram else (X, y)
    smooth_loss, columns = SmoothLoss(*data, loss.is_logistic, delta), _pack_columns(data[0])
    H = Hessian(columns, np.ones((len(y), columns.shape[1]), np.float32), is_gram, has_intercept)
    rounding = RELATIVE_ROUNDING * np.linalg.norm(X) * np.abs(negative_loss_derivative).max()
    return smooth_loss, H, negative_gradient, float(rounding)


def _fit_column_subset(
    loss: SmoothLoss, H: Hessian, settings: NewtonSettings, beta: Array, indices: Array
) -> None:
    """Update beta[:, indices] in place with a fit on those columns, if they are a minority."""
    if 0 < len(indices) < beta.shape[1] / 2:
        loss = loss._replace(X=as_readonly(loss.X.take(indices, axis=1)))
        H, subset = H._replace(columns=H.columns[indices]), beta.take(indices, axis=1)
        run_newton(loss, H, settings, subset, np.empty_like(subset))
        beta[:, indices] = subset


def _solve_in_row_space(
    problem: Problem, lam: Array, loss: LossCapabilities
) -> tuple[Array, Array]:
    """Fit ridge on L, where X = LQᵀ and Q has orthonormal columns, and multiply the result by Q."""
    X, intercept_columns = np.hsplit(problem.X, [problem.penalized_count])
    # The rotation excludes the intercept's column, which adds a constant to the kernel.
    constant = (intercept_columns[0] ** 2).sum()
    kernel = problem.kernel - constant if problem.has_intercept_column else problem.kernel
    factor, pivots, rank, _ = dpstrf(kernel, lower=True)
    L, order = np.tril(factor)[:, :rank], pivots - 1
    reduced_problem = replace(problem, X=np.hstack([L[np.argsort(order)], intercept_columns]))
    coef, is_certified = solve_path(reduced_problem, lam, loss, 0.0)
    coef, intercept_coef = np.hsplit(coef, [rank])
    row_weights = np.zeros((len(lam), len(L)))
    row_weights[:, order[:rank]] = solve_triangular(L[:rank], coef.T, lower=True, trans="T").T
    return np.hstack([row_weights @ X, intercept_coef]), is_certified


def _pack_columns(X: Array) -> Array:
    """Return Xᵀ in single precision, padded with zeros so that each row starts a cache line."""
    row_count, p = X.shape
    width = -(-row_count // _FLOATS_PER_CACHE_LINE) * _FLOATS_PER_CACHE_LINE
    buffer = np.zeros(p * width + _FLOATS_PER_CACHE_LINE, np.float32)
    offset = -buffer.ctypes.data // buffer.itemsize % _FLOATS_PER_CACHE_LINE
    columns = buffer[offset : offset + p * width].reshape(p, width)
    for i in range(0, row_count, 128):
        columns[:, i : min(i + 128, row_count)] = X[i : i + 128].T
    return columns
