"""The proximal Newton iteration for Σ loss(y, Xβ) + l1 Σ_j ‖β_j‖ + l2 ‖β‖²/2.

For k outputs, β is k × p and y is k × (number of rows). The objective, the gradient and the
certificate use double precision, although the steps use single precision.
"""

from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, kernel
from raysweep.solvers.general.newton_step import (
    Hessian,
    compute_group_norm,
    compute_violation,
    minimise_model,
)

_MAX_STEPS = 60
_MAX_PASSES = 4000

RELATIVE_ROUNDING = 1e-15
"""The rounding error of the gradient, relative to the magnitude of the terms that it sums."""


class SmoothLoss(NamedTuple):
    """The logistic loss, or Huber's loss, which is the squared loss if `delta` is infinite.

    If the Hessian has `is_gram` set, the loss is squared, and X and y hold XᵀX and Xᵀy.
    """

    X: Array
    y: Array
    is_logistic: bool
    delta: float


class NewtonSettings(NamedTuple):
    """The penalty weights at one λ, the relative tolerance, and the gradient's rounding error."""

    l1: float
    l2: float
    tolerance: float
    rounding: float


@kernel(fastmath=FASTMATH_SUMS)
def run_newton(
    loss: SmoothLoss, H: Hessian, settings: NewtonSettings, beta: Array, negative_gradient: Array
) -> bool:
    """Update `beta` and the loss's `negative_gradient` in place, and return whether β is certified.

    The certificate bounds the norm of the objective's smallest subgradient relative to that of the
    penalty's gradient on the support. This is valid for columns of any scale.
    """
    (k, p), (l1, l2, tolerance, rounding) = beta.shape, settings
    previous_beta, damping, pass_count = np.empty((k, p)), 1e-2, 0
    objective = evaluate_objective(loss, H, l1, l2, damping, beta, negative_gradient)
    for _ in range(_MAX_STEPS):
        error, scale, support_size, curved_row_count = 0.0, 0.0, 0, 0
        for j in range(p - H.has_intercept):
            error += compute_violation(beta, negative_gradient, j, l1, l2)
            norm = compute_group_norm(beta, j)
            scale += (l1 + l2 * norm) ** 2 if norm > 0 else 0.0
            support_size += norm > 0
            for c in range(k):
                previous_beta[c, j] = beta[c, j]
        if H.has_intercept:
            error += compute_violation(beta, negative_gradient, p - 1, 0.0, 0.0)
            # An empty support gives no scale. The second term bounds the loss's gradient.
            scale += min(l1, rounding / RELATIVE_ROUNDING) ** 2
            support_size += 1
            for c in range(k):
                previous_beta[c, p - 1] = beta[c, p - 1]
        error, scale = np.sqrt(error), np.sqrt(scale)
        for i in range(len(loss.X)):
            curved_row_count += loss.is_logistic or H.weights[0, i] == 1
        # If the support is as large as the number of rows with curvature, one more column adds a
        # direction without curvature, where a tiny gradient does not imply a small error in β.
        is_saturated = l2 == 0 and curved_row_count <= support_size and not H.is_gram
        target_error = tolerance * (0.01 if is_saturated else 1.0) * scale + rounding
        if error <= target_error:
            # A rounding error above the tolerance ends the iteration, but certifies nothing.
            return error <= 2 * tolerance * max(scale, l1)
        if pass_count >= _MAX_PASSES or not error < np.inf:
            break
        forcing_term = min(0.1, max(np.sqrt(error / scale) / 5, 1e-3))
        model_tolerance = max(forcing_term * error, target_error / 2)
        pass_count += minimise_model(H, l1, l2, model_tolerance, beta, negative_gradient)
        damping = max(damping / 10, 1e-6)
        for _ in range(30):
            new_objective = evaluate_objective(loss, H, l1, l2, damping, beta, negative_gradient)
            if new_objective <= objective + 1e-14 * abs(objective):
                break
            damping = min(damping * 30, 1.0)
            for c in range(k):
                for j in range(p):
                    beta[c, j] = (beta[c, j] + previous_beta[c, j]) / 2
        objective = new_objective
    return False


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def evaluate_objective(
    loss: SmoothLoss, H: Hessian, l1: float, l2: float, damping: float, beta: Array, out: Array
) -> float:
    """Return the objective up to a constant. Set `out` to the loss's negative gradient.

    Also sets the weights of H. Where Huber's loss is linear, a weight is `damping` times the
    curvature of the loss's quadratic majorant.
    """
    (k, p), (X, y, is_logistic, delta), weights = beta.shape, loss, H.weights
    objective = 0.0
    out[:] = 0
    for j in range(p - H.has_intercept):
        norm = compute_group_norm(beta, j)
        objective += norm * (l1 + l2 * norm / 2)
    for i in range(len(X)):
        for c in range(k):
            z = 0.0
            for j in range(p):
                z += X[i, j] * beta[c, j]
            if H.is_gram:
                objective += beta[c, i] * (z / 2 - y[c, i])
                out[c, i] = y[c, i] - z
                continue
            # `dual` is the negative derivative of the loss with respect to z.
            if is_logistic:
                margin = y[c, i] * z
                odds = np.exp(-abs(margin))
                objective += np.log1p(odds) + max(-margin, 0.0)
                dual = y[c, i] * (odds if margin > 0 else 1.0) / (1 + odds)
                weights[c, i] = max(odds / (1 + odds) ** 2, 1e-12)
            else:
                residual = y[c, i] - z
                dual = min(max(residual, -delta), delta)
                objective += dual * (residual - dual / 2)
                weights[c, i] = 1.0 if abs(residual) <= delta else damping * dual / residual
            for j in range(p):
                out[c, j] += dual * X[i, j]
    return objective
