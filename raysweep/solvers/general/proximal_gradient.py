"""Smooth losses with a user's non-separable penalty, by accelerated proximal gradient steps.

An iteration calls `prox` once, whereas a Newton step would need p calls for its Jacobian.
"""

import numpy as np
from scipy.special import expit

from raysweep.arrays import Array
from raysweep.model.capabilities import LossCapabilities, PenaltyCapabilities
from raysweep.model.penalties import Penalty
from raysweep.solvers.general.newton import DEFAULT_TOLERANCE
from raysweep.solvers.problem import Problem

_MAX_ITERATIONS = 10_000


def is_supported(loss: LossCapabilities, penalty: PenaltyCapabilities) -> bool:
    """Return whether this solver can fit a loss and a penalty with these capabilities."""
    return loss.is_smooth and loss.has_closed_form and penalty.couples_columns


def solve_path(
    problem: Problem, lam: Array, loss: LossCapabilities, penalty: Penalty
) -> tuple[Array, Array]:
    """Return the coefficients at each λ > 0, and the mask of the certified ones.

    A step from v to u gives a subgradient g of the penalty at u, and ‖u − v‖/step bounds the norm
    of g plus the loss's gradient there. The certificate bounds that relative to ‖g‖.
    """
    A, y, count = problem.X / np.sqrt(problem.n), problem.y, problem.penalized_count
    # LAPACK's routine for a single eigenvalue can fail if all are equal, as for orthogonal rows.
    max_eigenvalue, delta = np.linalg.eigvalsh(problem.smaller_gram)[-1], loss.threshold
    step = float(problem.n * (4 if loss.is_logistic else 1) / (max_eigenvalue or 1.0))

    # For the squared loss, a step is affine, and a p × p product is the cheaper form unless p > 2n.
    is_affine = loss.is_squared and A.shape[1] <= 2 * len(A)
    if is_affine:
        matrix, offset = np.eye(A.shape[1]) - step * (A.T @ A), step * (y @ A)

    def take_gradient_step(v: Array) -> Array:
        if is_affine:
            return matrix.dot(v) + offset
        z = A @ v
        if delta is None:
            return v + step * ((y * expit(-y * z)) @ A)
        return v + step * ((y - z if loss.is_squared else np.clip(y - z, -delta, delta)) @ A)

    coef, is_certified = np.zeros((len(lam), A.shape[1])), np.zeros(len(lam), dtype=bool)
    u = np.zeros(A.shape[1])
    for i, value in enumerate(lam.tolist()):
        v, momentum_count = u, 0
        for _ in range(_MAX_ITERATIONS):
            x, previous = take_gradient_step(v), u
            u = x.copy()
            u[:count] = penalty.prox(x[:count].copy(), step * value)
            residual, subgradient, move = v - u, x - u, u - previous
            error, rounding = residual.dot(residual), 1e-30 * u.dot(u)
            bound = DEFAULT_TOLERANCE**2 * subgradient.dot(subgradient)
            if not error > max(bound, rounding):
                is_certified[i] = max(error, rounding) <= bound
                break
            # The momentum restarts whenever it is an ascent direction.
            momentum_count = 0 if residual.dot(move) > 0 else momentum_count + 1
            v = u + momentum_count / (momentum_count + 3) * move
        else:
            break  # A smaller λ would converge even more slowly.
        coef[i] = u / np.sqrt(problem.n)
    return coef, is_certified
