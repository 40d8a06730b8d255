"""The group lasso over columns and non-separable penalties, against cvxpy."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from general_solver_support import (
    QuantileLoss,
    build_loss_expression,
    draw_problem,
    get_test_id,
    minimise_with_cvxpy,
)
from scipy.stats import norm
from sklearn.datasets import load_breast_cancer

import raysweep
from raysweep.model.losses import Absolute, Hinge, Huber, Logistic, Squared
from raysweep.model.penalties import GroupLasso, Slope
from raysweep.solvers.general import multipliers

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Solution may be inaccurate")]

SMOOTH_LOSSES = [Squared(), Huber(0.7), Logistic()]
LOSSES = [*SMOOTH_LOSSES, Absolute(), Hinge()]
PENALTIES = [GroupLasso((3, 1, 4)), Slope(0.2)]


def build_penalty_expression(penalty, u):
    p = u.shape[0]
    if isinstance(penalty, Slope):
        weights = norm.isf(penalty.q * np.arange(1, p + 1) / (2 * p))
        return sum(cp.dotsort(cp.abs(u[:, c]), weights) for c in range(u.shape[1]))
    labels = np.repeat(np.arange(p), np.resize(penalty.group_size, p))[:p]
    return sum(
        np.sum(labels == g) ** 0.5 * cp.norm(u[np.flatnonzero(labels == g)], "fro")
        for g in np.unique(labels)
    )


def assert_matches_cvxpy(X, y, lam, loss, penalty, intercept, compares_coef=True):
    path = raysweep.fit_path(X, y, lam, penalty, loss, intercept)
    assert set(path.status) == {"ok"}
    # cvxpy needs columns of one scale.
    (n, p), y, scales = X.shape, y.reshape(len(y), -1), X.std(axis=0)[:, None]
    scaled_coef, b = cp.Variable((p, y.shape[1])), cp.Variable((1, y.shape[1]))
    scores = X / scales.T @ scaled_coef + intercept * np.ones((n, 1)) @ b
    penalty_term = build_penalty_expression(penalty, cp.multiply(n**0.5 / scales, scaled_coef))
    for i, value in enumerate(lam):
        objective = build_loss_expression(loss, y, scores) + value * penalty_term
        minimum, expected = minimise_with_cvxpy(objective), scaled_coef.value
        scaled_coef.value = path.coef[i].reshape(p, -1) * scales
        b.value = path.intercept[i].reshape(1, -1)
        assert objective.value == pytest.approx(minimum, rel=1e-6)
        if compares_coef:
            np.testing.assert_allclose(scaled_coef.value, expected, atol=2e-4)


@pytest.mark.parametrize("penalty", PENALTIES, ids=get_test_id)
@pytest.mark.parametrize("loss", [*LOSSES, QuantileLoss()], ids=get_test_id)
@pytest.mark.parametrize(("shape", "intercept"), [((30, 10), False), ((12, 18), True)])
def test_fit_matches_cvxpy(shape, intercept, loss, penalty, monkeypatch):
    if is_smooth := loss in SMOOTH_LOSSES:
        monkeypatch.setattr(multipliers, "solve_at_lambda", None)  # Disables the fallback.
    problem, _ = draw_problem(shape, loss)
    X = problem.X + 3 * intercept
    assert_matches_cvxpy(X, problem.y, [0.5, 0.1], loss, penalty, intercept, is_smooth)


@pytest.mark.parametrize("penalty", PENALTIES, ids=get_test_id)
@pytest.mark.parametrize("loss", [Squared(), Absolute()], ids=get_test_id)
def test_several_outputs_match_cvxpy(loss, penalty):
    problem, _ = draw_problem((20, 10), loss, outputs=(2,))
    assert_matches_cvxpy(problem.X, problem.y, [0.4], loss, penalty, True, loss == Squared())


@pytest.mark.parametrize("penalty", PENALTIES, ids=get_test_id)
@pytest.mark.parametrize("loss", [Squared(), Logistic(), Hinge()], ids=get_test_id)
def test_unscaled_real_data_matches_cvxpy(loss, penalty):
    X, classes = load_breast_cancer(return_X_y=True)
    X, y = X[::8, :15], 2.0 * classes[::8] - 1
    assert X.std(axis=0).max() > 1e5 * X.std(axis=0).min()
    assert_matches_cvxpy(X, y, [0.02], loss, penalty, True, compares_coef=False)


@pytest.mark.parametrize("penalty", PENALTIES, ids=get_test_id)
def test_zero_lambda_gives_interpolator_of_least_penalty(penalty):
    problem, _ = draw_problem((8, 16), Squared())
    path, coef = raysweep.fit_path(problem.X, problem.y, 0, penalty), cp.Variable((16, 1))
    constraint = problem.X @ coef[:, 0] == problem.y
    minimise_with_cvxpy(build_penalty_expression(penalty, coef), [constraint])
    assert path.status == ("ok",)
    np.testing.assert_allclose(path.coef[0], coef.value[:, 0], atol=1e-4)


def test_group_with_dependent_and_zero_columns_has_least_norm():
    problem, _ = draw_problem((30, 8), Squared())
    problem = replace(problem, X=problem.X[:, [0, 0, 1, 2, 3, 4, 5, 6]] * (np.arange(8) != 5))
    coef = raysweep.fit_path(problem.X, problem.y, 0.1, GroupLasso(4)).coef[0]
    assert coef[0] == pytest.approx(coef[1], rel=1e-5)
    assert np.flatnonzero(coef == 0).tolist() == [5]
