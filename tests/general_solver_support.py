"""Problems, user-defined losses and penalties, and cvxpy references for the general solvers."""

import cvxpy as cp
import numpy as np

from raysweep.model.losses import Absolute, Hinge, Huber, Logistic, Squared, requires_class_labels
from raysweep.model.penalties import ElasticNet, GroupLasso, Lasso, Ridge
from raysweep.solvers.general.dispatch import solve_path
from raysweep.solvers.problem import Problem
from raysweep.status import Status

LOSSES = [Huber(0.7), Absolute(), Logistic(), Hinge()]
PENALTIES = [Ridge(), ElasticNet(0.6), Lasso()]


class QuantileLoss:
    """The pinball loss for the quantile 0.8."""

    def value(self, y, z):
        return np.maximum(0.8 * (y - z), 0.2 * (z - y))

    def prox(self, y, x, step):
        return x + np.clip(y - x, -0.2 * step, 0.8 * step)


class AsymmetricL1(Lasso):
    """An ℓ1 penalty with weight 3 on negative coefficients. It inherits `l1_ratio`, wrongly."""

    def value(self, u):
        return np.maximum(u, -3 * u)

    def prox(self, x, step):
        return x - np.clip(x, -3 * step, step)


class NonNegativeL1:
    """The ℓ1 penalty with the constraint u ≥ 0."""

    def value(self, u):
        return np.where(u >= 0, u, np.inf)

    def prox(self, x, step):
        return np.maximum(x - step, 0)


def get_test_id(obj):
    return type(obj).__name__


def draw_problem(shape, loss, seed=0, draw_design=None, outputs=(), noise_scale=1.0):
    """Return a problem with heavy-tailed noise and labels that suit `loss`, and its true β."""
    rng = np.random.default_rng(seed)
    X = draw_design(rng, shape) if draw_design else rng.standard_normal(shape)
    beta = rng.choice([-2.0, 0, 0, 2], (shape[1], *outputs)) / np.sqrt(shape[0])
    y = X @ beta + noise_scale * rng.standard_t(3, (shape[0], *outputs))
    y = np.where(y > 0, 1.0, -1.0) if requires_class_labels(loss) else y
    return Problem(X, y, shape[0]), beta


def build_loss_expression(loss, y, z):
    """Return the total loss as a cvxpy expression of the scores `z`."""
    builders = {
        Squared: lambda: cp.square(y - z) / 2,
        Huber: lambda: cp.huber(y - z, loss.delta) / 2,
        Absolute: lambda: cp.abs(y - z),
        Logistic: lambda: cp.logistic(-cp.multiply(y, z)),
        Hinge: lambda: cp.pos(1 - cp.multiply(y, z)),
        QuantileLoss: lambda: cp.maximum(0.8 * (y - z), 0.2 * (z - y)),
    }
    return cp.sum(builders[type(loss)]())


def build_penalty_expression(penalty, u):
    """Return the total penalty as a cvxpy expression of `u` = √n β."""
    if isinstance(penalty, GroupLasso):
        return cp.sum(cp.norm(u, axis=1))
    if isinstance(penalty, AsymmetricL1):
        return cp.sum(cp.maximum(u, -3 * u))
    if isinstance(penalty, NonNegativeL1):
        return cp.sum(u) + cp.transforms.indicator([u >= 0])
    return cp.sum(penalty.l1_ratio * cp.abs(u) + (1 - penalty.l1_ratio) / 2 * cp.square(u))


def minimise_with_cvxpy(expression, constraints=()):
    """Return the minimum of `expression`, and leave the minimiser in its variables."""
    tolerances = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
    return cp.Problem(cp.Minimize(expression), constraints).solve(cp.CLARABEL, **tolerances)


def compute_objective_terms(problem, loss, penalty, coef):
    """Return the total loss and the total penalty at `coef`."""
    loss_value = loss.value(problem.y, problem.X @ coef).sum()
    return np.array([loss_value, penalty.value(coef * np.sqrt(problem.n)).sum()])


def fit_certified(problem, lam, loss, penalty):
    """Return the coefficients at each λ, and assert that every status is `ok`."""
    path = solve_path(problem, lam, loss, penalty)
    assert path.status == (Status.OK,) * len(lam)
    return path.coef
