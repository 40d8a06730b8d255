"""The general solvers on columns of very different scales, against scikit-learn and cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from general_solver_support import (
    LOSSES,
    PENALTIES,
    AsymmetricL1,
    NonNegativeL1,
    QuantileLoss,
    build_loss_expression,
    build_penalty_expression,
    compute_objective_terms,
    draw_problem,
    fit_certified,
    get_test_id,
    minimise_with_cvxpy,
)
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

from raysweep import fit_path
from raysweep.model.losses import Hinge, Huber, Logistic, Squared
from raysweep.model.penalties import GroupLasso, Ridge
from raysweep.solvers.general import multipliers
from raysweep.solvers.problem import Problem
from raysweep.status import Status

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

# Least squares with an elastic net has its own solvers and tests.
PAIRS = [
    (loss, penalty)
    for loss in [Squared(), *LOSSES, QuantileLoss()]
    for penalty in [*PENALTIES, GroupLasso(), AsymmetricL1(), NonNegativeL1()]
    if not (loss == Squared() and penalty in PENALTIES)
]


def make_scaled_variable(problem):
    """Return the scores Xβ and u = √n β, as expressions of a well-scaled cvxpy variable."""
    norms = np.linalg.norm(problem.X, axis=0)
    variable = cp.Variable(problem.X.shape[1:] + problem.y.shape[1:])
    return problem.X / norms @ variable, np.diag(np.sqrt(problem.n) / norms) @ variable


def assert_optimal(problem, lam, loss, penalty, coef):
    """Assert that cvxpy finds no lower objective, and no lower penalty with the same scores."""
    loss_value, penalty_value = compute_objective_terms(problem, loss, penalty, coef)
    z, u = make_scaled_variable(problem)
    penalty_expression = build_penalty_expression(penalty, u)
    reference = minimise_with_cvxpy(
        build_loss_expression(loss, problem.y, z) + lam * penalty_expression
    )
    # The left side is evaluated exactly, so it is below the reference only by cvxpy's error.
    assert loss_value + lam * penalty_value <= reference * (1 + 1e-6) + 1e-7
    # If large columns interpolate y, the objective is too small to reveal a wrong penalty.
    if problem.is_wide and reference < 1e-2:
        relative_penalty = penalty_expression / penalty_value
        assert minimise_with_cvxpy(relative_penalty, [z == problem.X @ coef]) > 1 - 1e-5


def draw_scaled_problem(shape, loss, penalty, seed):
    """Draw a problem whose column scales are log-uniform from 1e-4 to 1e6, with both extremes."""
    outputs = (2,) if penalty == GroupLasso() else ()
    problem, _ = draw_problem(shape, loss, seed, outputs=outputs)
    exponents = np.random.default_rng([seed, 1]).uniform(-4, 6, shape[1])
    exponents[:2] = -4, 6
    return Problem(problem.X * 10**exponents, problem.y, problem.n)


@pytest.fixture(scope="module")
def breast_cancer():
    X, target = load_breast_cancer(return_X_y=True)
    return Problem(X, 2.0 * target - 1, len(X))


def draw_large_column_data(noise_scale):
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((200, 5))
    return Z * [1e5, 1, 1, 1, 1], np.sign(Z.sum(axis=1) + noise_scale * rng.standard_normal(200))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(40, 8), (12, 30)], ids=["tall", "wide"])
@pytest.mark.parametrize(("loss", "penalty"), PAIRS, ids=get_test_id)
def test_solve_matches_cvxpy_with_random_column_scales(loss, penalty, shape):
    problem = draw_scaled_problem(shape, loss, penalty, seed=PAIRS.index((loss, penalty)))
    lam = np.array([1.0, 1e-2, 1e-5])
    for value, coef in zip(lam, fit_certified(problem, lam, loss, penalty), strict=True):
        assert_optimal(problem, value, loss, penalty, coef)


@pytest.mark.parametrize("noise_scale", [2, 0], ids=["overlapping", "separable"])
def test_logistic_ridge_matches_sklearn_with_one_large_column(noise_scale):
    X, y = draw_large_column_data(noise_scale)
    path = fit_path(X, y, [0.001, 0.01, 0.1], "ridge", "logistic")
    assert set(path.status) == {Status.OK}
    for lam, coef in zip(path.lam, path.coef, strict=True):
        model = LogisticRegression(
            C=1 / (len(X) * lam), fit_intercept=False, solver="newton-cholesky", tol=1e-10
        )
        np.testing.assert_allclose(coef, model.fit(X, y).coef_[0], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", PENALTIES, ids=get_test_id)
def test_hinge_matches_cvxpy_on_unscaled_breast_cancer(breast_cancer, penalty):
    coef = fit_certified(breast_cancer, np.array([1e-5]), Hinge(), penalty)[0]
    assert_optimal(breast_cancer, 1e-5, Hinge(), penalty, coef)


@pytest.mark.parametrize("penalty", PENALTIES, ids=get_test_id)
def test_logistic_is_stationary_on_unscaled_breast_cancer(breast_cancer, penalty):
    X, y, n, lam = breast_cancer.X, breast_cancer.y, breast_cancer.n, 1e-5
    coef = fit_certified(breast_cancer, np.array([lam]), Logistic(), penalty)[0]
    l1, l2 = lam * penalty.l1_ratio * np.sqrt(n), lam * (1 - penalty.l1_ratio) * n
    gradient = l2 * coef - (y * expit(-y * (X @ coef))) @ X
    subgradient = gradient + np.where(coef == 0, np.clip(-gradient, -l1, l1), l1 * np.sign(coef))
    # For ridge, this ratio bounds the relative error of the coefficients.
    assert np.linalg.norm(subgradient) < 1e-5 * np.linalg.norm(l1 * np.sign(coef) + l2 * coef)


@pytest.mark.parametrize("loss", LOSSES, ids=get_test_id)
def test_zero_lambda_loss_is_invariant_to_column_scales(loss):
    problem, _ = draw_problem((80, 4), loss)
    scaled = Problem(problem.X * [1e-9, 1, 1e3, 1e9], problem.y, problem.n)
    expected, actual = (
        loss.value(case.y, case.X @ fit_certified(case, np.zeros(1), loss, Ridge())[0]).sum()
        for case in (problem, scaled)
    )
    assert actual == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("loss", LOSSES, ids=get_test_id)
def test_ridge_has_no_null_space_component_for_large_collinear_columns(loss):
    problem, _ = draw_problem((60, 5), loss)
    X = 1e6 * np.column_stack([problem.X, problem.X[:, 0] + problem.X[:, 1]])
    coef = fit_certified(Problem(X, problem.y, 60), np.array([0.01]), loss, Ridge())[0]
    assert abs(coef @ [1, 1, 0, 0, 0, -1]) < 1e-6 * np.linalg.norm(coef)


@pytest.mark.parametrize("lam", [1e-12, 1e-60])
def test_logistic_is_stationary_on_separable_classes_at_tiny_lambda(lam):
    problem, _ = draw_problem((16, 30), Logistic())
    X, y = problem.X, problem.y
    coef = fit_certified(problem, np.array([lam]), Logistic(), Ridge())[0]
    expected = (y * expit(-y * (X @ coef))) @ X / (lam * problem.n)
    assert np.linalg.norm(coef - expected) < 1e-5 * np.linalg.norm(coef)


@pytest.mark.parametrize("lam", [1e-4, 1e-14])
def test_logistic_certifies_only_accurate_fit_for_one_separable_row(lam):
    problem, _ = draw_problem((120, 6), Logistic())
    X, y = np.column_stack([problem.X, np.arange(120) == 0]), problem.y
    path = fit_path(X, y, [lam], "ridge", "logistic")
    expected = y[0] * expit(-y[0] * (X[0] @ path.coef[0])) / (lam * 120)
    is_accurate = path.coef[0, -1] == pytest.approx(expected, rel=1e-4)
    assert path.status == (Status.OK if is_accurate else Status.NOT_CONVERGED,)


def test_solve_requires_certificate_at_tiny_lambda(monkeypatch):
    problem, _ = draw_problem((16, 30), Huber())
    monkeypatch.setattr(multipliers, "_MAX_ITERATIONS", 1)
    path = fit_path(problem.X, problem.y, [1e-30, 0], "ridge", "huber")
    assert path.status == (Status.NOT_CONVERGED, Status.OK)
