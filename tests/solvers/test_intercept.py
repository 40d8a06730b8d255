"""The unpenalised intercept, against cvxpy and scikit-learn."""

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
    draw_problem,
    get_test_id,
    minimise_with_cvxpy,
)
from sklearn import linear_model
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.svm import SVC, SVR

import raysweep
from raysweep.errors import InputError
from raysweep.model.losses import Absolute, Hinge, Huber, Logistic, Squared, requires_class_labels
from raysweep.model.penalties import GroupLasso, Lasso, Ridge
from raysweep.solvers.general import multipliers
from raysweep.solvers.problem import Problem

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

BUILT_IN_LOSSES = [Squared(), *LOSSES]
SHAPES = pytest.mark.parametrize("shape", [(40, 8), (12, 30)], ids=["tall", "wide"])


class UserLogistic(Logistic):
    def value(self, y, z):
        return super().value(y, z)


class UserHinge(Hinge):
    def value(self, y, z):
        return super().value(y, z)


def fit_certified(X, y, lam, loss, penalty):
    path = raysweep.fit_path(X, y, lam, penalty, loss, intercept=True)
    assert path.status == ("ok",) * len(lam)
    assert path.intercept.shape == (len(lam), *y.shape[1:])
    return path


def draw_offset_data(shape, loss, outputs=(), seed=0):
    """Return columns with large means, and labels with a large mean or with unequal classes."""
    problem, _ = draw_problem(shape, Squared(), seed, outputs=outputs)
    X = problem.X + np.random.default_rng([seed, 2]).uniform(-100, 100, shape[1])
    if requires_class_labels(loss):
        return X, np.where(problem.y > np.quantile(problem.y, 0.3, axis=0), 1.0, -1.0)
    return X, problem.y + 50


def make_variables(X, y):
    """Return the scores and u = √n β, as expressions of well-scaled cvxpy variables."""
    centered = X - X.mean(axis=0)
    norms = np.linalg.norm(centered, axis=0)
    variable, intercept = cp.Variable(X.shape[1:] + y.shape[1:]), cp.Variable((1, *y.shape[1:]))
    scores = centered / norms @ variable + np.ones((len(X), 1)) @ intercept
    return scores, np.diag(np.sqrt(len(X)) / norms) @ variable


def assert_optimal(X, y, path, loss, penalty):
    """Assert that cvxpy finds no lower objective, and at λ = 0 no lower penalty at that loss."""
    z, u = make_variables(X, y)
    loss_expression = build_loss_expression(loss, y, z)
    penalty_expression = build_penalty_expression(penalty, u)
    for lam, coef, intercept in zip(path.lam, path.coef, path.intercept, strict=True):
        loss_value = loss.value(y, X @ coef + intercept).sum()
        penalty_value = penalty.value(coef * np.sqrt(len(X))).sum()
        reference = minimise_with_cvxpy(loss_expression + lam * penalty_expression)
        assert loss_value + lam * penalty_value <= reference * (1 + 1e-6) + 1e-6
        if lam == 0 and loss_value < 1e-6:
            constraint = cp.multiply(y, z) >= 1 if loss == Hinge() else z == y
            expected = minimise_with_cvxpy(penalty_expression, [constraint])
            assert penalty_value == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
@SHAPES
@pytest.mark.parametrize("loss", [*BUILT_IN_LOSSES, QuantileLoss()], ids=get_test_id)
@pytest.mark.parametrize(
    "penalty", [*PENALTIES, GroupLasso(), AsymmetricL1(), NonNegativeL1()], ids=get_test_id
)
@pytest.mark.parametrize("is_scaled", [False, True], ids=["unit", "random_scales"])
def test_intercept_matches_cvxpy(shape, loss, penalty, is_scaled):
    X, y = draw_offset_data(shape, loss, (2,) if penalty == GroupLasso() else ())
    if is_scaled:
        X = X * 10 ** np.r_[-4, 6, np.random.default_rng(1).uniform(-4, 6, shape[1] - 2)]
    path = fit_certified(X, y, [1, 1e-4] if is_scaled else [30, 0.03], loss, penalty)
    assert_optimal(X, y, path, loss, penalty)


@pytest.mark.slow
@SHAPES
@pytest.mark.parametrize("loss", BUILT_IN_LOSSES, ids=get_test_id)
@pytest.mark.parametrize("penalty", [Ridge(), Lasso(), GroupLasso()], ids=get_test_id)
def test_intercept_at_zero_lambda_matches_cvxpy(shape, loss, penalty):
    X, y = draw_offset_data(shape, loss, (2,) if penalty == GroupLasso() else ())
    if loss == Logistic() and shape[1] > shape[0]:
        path = raysweep.fit_path(X, y, [0], penalty, loss, intercept=True)
        assert path.status == ("no_minimiser",)
        assert np.isnan(path.intercept).all()
    else:
        assert_optimal(X, y, fit_certified(X, y, [0], loss, penalty), loss, penalty)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(61, 20), (30, 70), (500, 420)], ids=str)
@pytest.mark.parametrize("loss", LOSSES, ids=get_test_id)
@pytest.mark.parametrize("penalty", PENALTIES, ids=get_test_id)
def test_intercept_path_solver_needs_no_fallback(shape, loss, penalty, monkeypatch):
    monkeypatch.setattr(multipliers, "solve_at_lambda", None)
    fit_certified(*draw_offset_data(shape, loss), np.geomspace(100, 0.1, 8), loss, penalty)


@pytest.mark.parametrize(
    ("loss", "penalty", "model"),
    [
        ("squared", "ridge", linear_model.Ridge(442 * 0.5)),
        ("squared", "lasso", linear_model.Lasso(0.5 / 442**0.5, tol=1e-13, max_iter=10**5)),
        ("absolute", "lasso", linear_model.QuantileRegressor(alpha=0.25 / 442**0.5)),
        (
            "logistic",
            "ridge",
            linear_model.LogisticRegression(C=2 / 569, solver="newton-cholesky", tol=1e-12),
        ),
    ],
)
def test_intercept_matches_sklearn_on_unscaled_real_data(loss, penalty, model):
    if loss == "logistic":
        X, target = load_breast_cancer(return_X_y=True)
        y = 2.0 * target - 1
    else:
        X, y = load_diabetes(return_X_y=True, scaled=False)
    path = fit_certified(X, y, [0.5], loss, penalty)
    expected = np.ravel(model.fit(X, y).coef_)
    assert np.linalg.norm(path.coef[0] - expected) < 1e-5 * np.linalg.norm(expected)
    np.testing.assert_allclose(path.intercept, model.intercept_, rtol=1e-5)


@pytest.mark.parametrize("loss", BUILT_IN_LOSSES, ids=get_test_id)
def test_intercept_absorbs_constant_column_and_shift(loss):
    X, y = draw_offset_data((40, 5), loss, outputs=(2,))
    expected = fit_certified(X, y, [0.1, 0], loss, Ridge())
    path = fit_certified(np.column_stack([X + 1e6, np.full(40, 0.1)]), y, [0.1, 0], loss, Ridge())
    assert not path.coef[:, -1].any()
    np.testing.assert_allclose(path.coef[:, :-1], expected.coef, atol=1e-5)


@pytest.mark.parametrize("loss", [Logistic(), UserLogistic()], ids=get_test_id)
def test_intercept_with_one_class_has_no_minimiser(loss):
    X, _ = draw_offset_data((10, 3), loss)
    path = raysweep.fit_path(X, -np.ones(10), [1, 0.1], "ridge", loss, intercept=True)
    assert path.status == ("no_minimiser",) * 2
    assert np.isnan(path.coef).all()
    assert np.isnan(path.intercept).all()


@pytest.mark.parametrize(
    "loss", [Squared(), Huber(), Absolute(), Hinge(), UserHinge(), QuantileLoss()], ids=get_test_id
)
@pytest.mark.parametrize("penalty", [Lasso(), AsymmetricL1()], ids=get_test_id)
@pytest.mark.parametrize("row_count", [1, 10])
def test_intercept_fits_constant_labels_exactly(loss, penalty, row_count):
    X, y = draw_offset_data((row_count, 3), loss)[0], -np.ones(row_count)
    path = fit_certified(X, y, [1, 0.01], loss, penalty)
    assert not path.coef.any()
    assert loss.value(y[0], path.intercept).max() < 1e-8


@pytest.mark.parametrize(
    ("loss", "y", "expected"),
    [
        (Absolute(), [0, 1, 9, 30], 5),
        (Huber(), [0, 1, 9, 30], 5),
        (Hinge(), [1, -1, 1, -1], 0),
        (Hinge(), [1, 1, 1, -1], 1),
        (Logistic(), [1, 1, 1, -1], np.log(3)),
    ],
)
@pytest.mark.parametrize("penalty", ["ridge", "elastic_net", "lasso"])
@pytest.mark.parametrize("p", [1, 9])
def test_intercept_with_constant_columns_is_midpoint_of_minimisers(loss, y, expected, penalty, p):
    path = fit_certified(np.full((4, p), 3.0), np.array(y, float), [1e6, 1, 0], loss, penalty)
    assert not path.coef.any()
    np.testing.assert_allclose(path.intercept, expected, atol=1e-6)


def test_fit_path_rejects_non_boolean_intercept():
    with pytest.raises(InputError, match="intercept"):
        raysweep.fit_path(np.eye(2), [1, 2], 1, intercept="no")


@pytest.mark.parametrize(
    ("model", "parameter"),
    [
        (linear_model.Ridge(), "alpha"),
        (SVR(kernel="linear"), "C"),
        (SVC(kernel="linear"), "C"),
        (PLSRegression(), "n_components"),
    ],
)
def test_sklearn_intercept_reproduces_predictions(model, parameter):
    X, y = draw_offset_data((40, 5), Hinge())
    estimator = raysweep.Sklearn(model, parameter)
    path = estimator.with_intercept().fit(Problem(X, y, 40), np.array([2.0]))
    model.set_params(**{parameter: 2}).fit(X, y)
    expected = getattr(model, "decision_function", model.predict)(X)
    np.testing.assert_allclose(X @ path.coef[0] + path.intercept[0], expected, atol=1e-8)
    assert not estimator.intercept
    assert estimator.identity() != estimator.with_intercept().identity()
