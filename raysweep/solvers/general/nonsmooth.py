"""The absolute and hinge losses with an elastic net: solver selection and the certificate."""

import numpy as np

from raysweep.arrays import Array
from raysweep.model.capabilities import LossCapabilities, PenaltyCapabilities
from raysweep.solvers.general import homotopy, simplex
from raysweep.solvers.general.piecewise_quadratic import (
    compute_central_intercept,
    compute_label_scale,
    make_dual_form,
)
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.optimality import compute_column_norms

_TOLERANCE = 1e-7


def is_supported(loss: LossCapabilities, penalty: PenaltyCapabilities) -> bool:
    """Return whether this solver can fit a loss and a penalty with these capabilities."""
    return loss.has_closed_form and not loss.is_smooth and penalty.is_elastic_net


def solve_path(
    problem: Problem, lam: Array, loss: LossCapabilities, l1_ratio: float
) -> tuple[Array, Array]:
    """Return the coefficients at each λ > 0, and the mask of the certified ones.

    The certificate requires dual variables f within their bounds such that Xᵀf is a subgradient of
    the penalty, and f is at the bound on the side of the residual wherever that is nonzero.
    """
    X, y, form = problem.X, problem.y, make_dual_form(loss, problem.y)
    if l1_ratio == 1:
        coef, dual = simplex.solve_path(problem, lam, form)
    else:
        coef, dual = homotopy.solve_path(problem, lam, form, l1_ratio)
    norms, label_scale = compute_column_norms(X), compute_label_scale(y)
    # At a tie, a zero coefficient is computed with the magnitude of the labels' perturbation.
    is_tiny = np.abs(coef) * norms < 1e-8 * label_scale
    is_penalized = np.arange(X.shape[1]) < problem.penalized_count
    is_null = (is_tiny | ~is_penalized).all(axis=1)
    coef[is_tiny if l1_ratio else is_null] = 0
    coef[:, ~is_penalized] = 0

    dual = np.clip(dual, form.low, form.high)
    z, negative_gradient = coef @ X.T, dual @ X
    if problem.has_intercept_column:
        intercept = compute_central_intercept(loss, y, z)
        coef[:, -1], z = intercept / X[0, -1], z + intercept[:, None]
    slack = np.where(y > z, form.high - dual, dual - form.low)
    z_scale = np.maximum(label_scale, np.abs(z).mean(axis=1, keepdims=True))
    dual_scale = np.abs(dual).max(axis=1, keepdims=True)
    is_row_optimal = (slack <= 1e-12 * dual_scale) | (np.abs(y - z) <= _TOLERANCE * z_scale)

    l1 = lam[:, None] * (l1_ratio * np.sqrt(problem.n)) * is_penalized
    l2 = lam[:, None] * ((1 - l1_ratio) * problem.n) * is_penalized
    l1_gradient = negative_gradient - l2 * coef
    error = l1_gradient - np.where(coef == 0, np.clip(l1_gradient, -l1, l1), l1 * np.sign(coef))
    gradient_scale = np.abs(negative_gradient).max(axis=1, keepdims=True)
    # The allowance for rounding in a large column must stay far below the penalty's gradient.
    rounding = np.minimum(1e-13 * norms * dual_scale, 1e-5 * gradient_scale)
    if problem.has_intercept_column:
        # With tied labels, β = 0 can be optimal with Xᵀf = 0, which provides no scale. An error e
        # in the gradient then changes β by at most e/l2, which has to be tiny in the sense above.
        tiny_gradient = 1e-8 * label_scale * l2 / np.where(norms > 0, norms, 1)
        rounding[is_null] = (1e-13 * norms * dual_scale + tiny_gradient)[is_null]
    is_column_optimal = np.abs(error) <= _TOLERANCE * gradient_scale + rounding
    return coef, is_row_optimal.all(axis=1) & is_column_optimal.all(axis=1)
