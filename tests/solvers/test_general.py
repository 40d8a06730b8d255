"""The general solvers, tested against cvxpy and against each other."""

import tracemalloc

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

from raysweep import fit_path
from raysweep.errors import InputError
from raysweep.model.capabilities import get_loss_capabilities
from raysweep.model.losses import Absolute, Hinge, Huber, Logistic, Squared
from raysweep.model.penalties import ElasticNet, GroupLasso, Lasso, Ridge
from raysweep.solvers.general import multipliers, newton, nonsmooth, separation, simplex
from raysweep.solvers.general.dispatch import solve_path
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared import elastic_net
from raysweep.status import Status

LAM = np.array([3.0, 0.4, 0.05, 0.002])
ZERO_LAM = np.zeros(1)

# Clarabel warns when it stops just short of the tolerances in `minimise_with_cvxpy`.
pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
parametrize_loss = pytest.mark.parametrize("loss", LOSSES, ids=get_test_id)
parametrize_piecewise_loss = pytest.mark.parametrize(
    "loss", [Huber(0.7), Absolute(), Hinge()], ids=get_test_id
)
parametrize_penalty = pytest.mark.parametrize("penalty", PENALTIES, ids=get_test_id)
parametrize_shape = pytest.mark.parametrize("shape", [(40, 12), (16, 30)], ids=["tall", "wide"])


class DoubledGroupLasso(GroupLasso):
    """Twice the group lasso penalty. Overriding its methods invalidates the declared ℓ1 ratio."""

    def value(self, u):
        return 2 * super().value(u)

    def prox(self, x, step):
        return super().prox(x, 2 * step)


def draw_rademacher(rng, shape):
    return rng.choice([-1.0, 1.0], shape)


def draw_sparse(rng, shape):
    return draw_rademacher(rng, shape) * (rng.random(shape) < 2 / shape[1]) * np.sqrt(shape[1] / 2)


def draw_degenerate(rng, shape):
    """Draw a design with equal columns 0 and 1, a zero column 2, and duplicate and zero rows."""
    X = draw_rademacher(rng, shape)
    X[:, 1], X[:, 2] = X[:, 0], 0
    X[:5], X[-2:] = X[5:10], 0
    return X


def build_cvxpy_terms(problem, loss, penalty):
    """Return the variable u = √n β, and the total loss and penalty as expressions of it."""
    u = cp.Variable(problem.X.shape[1:] + problem.y.shape[1:])
    z = problem.X @ u / np.sqrt(problem.n)
    return u, build_loss_expression(loss, problem.y, z), build_penalty_expression(penalty, u)


def assert_matches_cvxpy(problem, beta, loss, penalty, is_unique=True):
    u, loss_term, penalty_term = build_cvxpy_terms(problem, loss, penalty)
    for lam, coef in zip(LAM, fit_certified(problem, LAM, loss, penalty), strict=True):
        expected = minimise_with_cvxpy(loss_term + lam * penalty_term)
        objective = compute_objective_terms(problem, loss, penalty, coef) @ [1, lam]
        assert objective == pytest.approx(expected, rel=1e-6)
        if is_unique:
            expected_risk = np.sum((u.value / np.sqrt(problem.n) - beta) ** 2)
            assert np.sum((coef - beta) ** 2) == pytest.approx(expected_risk, rel=1e-4)
            assert not coef[np.abs(u.value) < 1e-10].any()


@parametrize_loss
@parametrize_penalty
@parametrize_shape
def test_solve_matches_cvxpy(loss, penalty, shape):
    assert_matches_cvxpy(*draw_problem(shape, loss), loss, penalty)


@parametrize_loss
@parametrize_penalty
def test_solve_is_optimal_on_degenerate_design(loss, penalty):
    problem, beta = draw_problem((24, 18), loss, draw_design=draw_degenerate)
    assert_matches_cvxpy(problem, beta, loss, penalty, is_unique=False)
    coef = solve_path(problem, np.append(LAM, 0), loss, penalty).coef
    coef = coef[np.isfinite(coef).all(axis=1)]
    assert coef[:, 0].any()
    assert np.array_equal(coef[:, 0], coef[:, 1])
    assert not coef[:, 2].any()


@pytest.mark.slow
@parametrize_loss
@parametrize_penalty
@pytest.mark.parametrize("draw_design", [draw_rademacher, draw_sparse, draw_degenerate])
def test_solve_converges_on_discrete_designs(loss, penalty, draw_design):
    lam = np.geomspace(10, 1e-3, 12)
    for seed, shape in enumerate([(60, 6), (30, 15), (20, 20), (20, 40), (12, 120)] * 2):
        problem, _ = draw_problem(shape, loss, seed, draw_design, noise_scale=seed // 5)
        path_coef = fit_certified(problem, lam, loss, penalty)
        terms = np.array([compute_objective_terms(problem, loss, penalty, c) for c in path_coef])
        # At each λ, the fit for that λ must have the lowest objective of all fits on the path.
        objectives = terms @ [np.ones_like(lam), lam]
        assert np.all(objectives.diagonal() <= objectives.min(axis=0) * (1 + 1e-6) + 1e-12)


@pytest.mark.slow
@parametrize_loss
@parametrize_penalty
def test_path_solver_certifies_large_problem_without_fallback(loss, penalty):
    problem, beta = draw_problem((700, 300), loss)
    lam, capabilities = np.geomspace(5, 0.05, 10), get_loss_capabilities(loss)
    solver = newton if capabilities.is_smooth else nonsmooth
    coef, is_certified = solver.solve_path(problem, lam, capabilities, penalty.l1_ratio)
    start = multipliers.make_cold_start(problem)
    reference = multipliers.solve_at_lambda(problem, lam[-1], loss.prox, penalty, start)
    assert is_certified.all()
    assert reference.is_certified
    assert np.linalg.norm(coef[-1] - reference.coef) < 1e-5 * np.linalg.norm(coef[-1] - beta)
    assert np.array_equal(coef[-1] != 0, reference.coef != 0)


@pytest.mark.parametrize("loss", [Squared(), *LOSSES], ids=get_test_id)
@parametrize_shape
def test_group_lasso_matches_cvxpy(loss, shape):
    assert_matches_cvxpy(*draw_problem(shape, loss, outputs=(2,)), loss, GroupLasso())


def test_group_lasso_equals_lasso_for_one_output():
    problem, _ = draw_problem((16, 30), Squared())
    lam = np.append(LAM, 0)
    coef = fit_certified(problem, lam, Squared(), GroupLasso())
    np.testing.assert_allclose(coef, elastic_net.solve_path(problem, lam, 1.0).coef, atol=1e-6)


@pytest.mark.parametrize("outputs", [(), (2,)])
def test_solve_uses_prox_of_penalty_without_l1_ratio(outputs):
    problem, _ = draw_problem((40, 12), Huber(), outputs=outputs)
    coef = fit_certified(problem, LAM, Huber(), DoubledGroupLasso())
    expected = fit_certified(problem, 2 * LAM, Huber(), GroupLasso())
    np.testing.assert_allclose(coef, expected, atol=1e-6)


@parametrize_loss
def test_separable_penalty_fits_outputs_independently(loss):
    assert_matches_cvxpy(*draw_problem((30, 8), loss, outputs=(2,)), loss, ElasticNet(0.6))


@parametrize_loss
def test_solve_normalises_by_n_instead_of_row_count(loss):
    problem, beta = draw_problem((36, 10), loss)
    assert_matches_cvxpy(Problem(problem.X, problem.y, 12), beta, loss, ElasticNet(0.6))


@parametrize_penalty
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_solve_is_invariant_to_data_units(penalty, scale):
    problem, _ = draw_problem((40, 20), Absolute())
    scaled_problem = Problem(problem.X * scale, problem.y * scale, 40)
    for loss, scaled_loss, power in [(Absolute(), Absolute(), 1), (Huber(1), Huber(scale), 2)]:
        coef = fit_certified(scaled_problem, LAM * scale**power, scaled_loss, penalty)
        np.testing.assert_allclose(coef, fit_certified(problem, LAM, loss, penalty), atol=1e-5)


@parametrize_loss
@parametrize_penalty
def test_solve_returns_zero_for_zero_data(loss, penalty):
    problem, _ = draw_problem((8, 3), loss)
    lam = np.array([1.0, 0])
    assert not fit_certified(Problem(0 * problem.X, problem.y, 8), lam, loss, penalty).any()
    if not loss.classes:
        assert not fit_certified(Problem(problem.X, 0 * problem.y, 8), lam, loss, penalty).any()


@pytest.mark.slow
@parametrize_loss
@parametrize_penalty
def test_solve_is_deterministic_and_allocates_no_square_matrix_for_wide_data(loss, penalty):
    problem, _ = draw_problem((10, 2000), loss)
    first_coef = fit_certified(problem, LAM[:2], loss, penalty)
    tracemalloc.start()
    second_coef = fit_certified(Problem(problem.X, problem.y, 10), LAM[:2], loss, penalty)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(first_coef, second_coef)
    assert peak_bytes < 2000**2


@pytest.mark.slow
@parametrize_piecewise_loss
@pytest.mark.parametrize("penalty", [*PENALTIES, GroupLasso(), AsymmetricL1()], ids=get_test_id)
@pytest.mark.parametrize(
    ("shape", "draw_design"),
    [((40, 8), None), ((16, 30), None), ((24, 18), draw_degenerate), ((24, 8), draw_sparse)],
)
def test_zero_lambda_selects_loss_minimiser_with_least_penalty(loss, penalty, shape, draw_design):
    outputs = (2,) if penalty == GroupLasso() else ()
    problem, _ = draw_problem(shape, loss, 1, draw_design, outputs)
    coef = fit_certified(problem, ZERO_LAM, loss, penalty)[0]
    loss_value, penalty_value = compute_objective_terms(problem, loss, penalty, coef)
    _, loss_term, penalty_term = build_cvxpy_terms(problem, loss, penalty)
    assert loss_value == pytest.approx(minimise_with_cvxpy(loss_term), abs=1e-6)
    minimise_with_cvxpy(loss_term + 1e-6 * penalty_term)
    assert penalty_value == pytest.approx(penalty_term.value, rel=1e-3)


@pytest.mark.slow
@parametrize_piecewise_loss
@parametrize_penalty
def test_solve_approaches_limit_at_tiny_lambda(loss, penalty):
    problem, _ = draw_problem((16, 30), loss)
    limit = fit_certified(problem, ZERO_LAM, loss, penalty)
    for lam in [1e-8, 1e-9, 1e-10, 1e-13, 1e-30]:
        coef = fit_certified(problem, np.array([lam]), loss, penalty)
        assert np.linalg.norm(coef - limit) < 1e-5 * np.linalg.norm(limit)


@parametrize_penalty
def test_logistic_at_zero_lambda_is_maximum_likelihood(penalty):
    problem, _ = draw_problem((120, 6), Logistic(), draw_design=draw_degenerate)
    coef = fit_certified(problem, ZERO_LAM, Logistic(), penalty)[0]
    gradient = problem.X.T @ (problem.y / (1 + np.exp(problem.y * (problem.X @ coef))))
    assert np.abs(gradient).max() < 1e-7
    assert coef[0] == coef[1]


@pytest.mark.parametrize("outputs", [(), (2,)])
@pytest.mark.parametrize("penalty", [Lasso(), GroupLasso()], ids=get_test_id)
def test_logistic_has_no_minimiser_for_separable_classes(penalty, outputs):
    problem, _ = draw_problem((40, 8), Logistic(), outputs=outputs, noise_scale=0)
    path = solve_path(problem, np.array([0.1, 0]), Logistic(), penalty)
    assert path.status == (Status.OK, Status.NO_MINIMISER)
    assert np.isfinite(path.coef[0]).all()
    assert np.isnan(path.coef[1]).all()


def test_logistic_has_no_minimiser_for_one_separable_row():
    problem, _ = draw_problem((120, 6), Logistic())
    X = np.column_stack([problem.X, np.arange(120) == 0])
    path = solve_path(Problem(X, problem.y, 120), ZERO_LAM, Logistic(), Ridge())
    assert path.status == (Status.NO_MINIMISER,)


def test_separation_matches_linear_programme_near_threshold():
    statuses = []
    for seed in range(40):
        problem, _ = draw_problem((30, 11), Logistic(), seed, [None, draw_rademacher][seed % 2])
        margins = (problem.X * problem.y[:, None]) @ cp.Variable(11)
        is_separable = minimise_with_cvxpy(-cp.sum(margins), [margins >= 0, margins <= 1]) < -0.5
        statuses.append(separation.compute_logistic_scores(problem.X, problem.y)[1])
        assert statuses[-1] is (Status.NO_MINIMISER if is_separable else Status.OK)
    assert len(set(statuses)) == 2


@parametrize_shape
@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        (QuantileLoss(), Lasso()),
        (QuantileLoss(), AsymmetricL1()),
        (Squared(), AsymmetricL1()),
        (Logistic(), AsymmetricL1()),
        (Huber(0.7), NonNegativeL1()),
    ],
    ids=get_test_id,
)
def test_solve_matches_cvxpy_for_user_defined_terms(loss, penalty, shape):
    assert_matches_cvxpy(*draw_problem(shape, loss), loss, penalty)


def test_fit_path_rejects_zero_lambda_for_user_loss_or_constraint():
    problem, _ = draw_problem((40, 12), Squared())
    with pytest.raises(InputError, match="built-in loss"):
        fit_path(problem.X, problem.y, 0, Lasso(), QuantileLoss())
    with pytest.raises(InputError, match="constraint"):
        fit_path(problem.X, problem.y, 0, NonNegativeL1(), Squared())


def test_certificate_rejects_fit_for_another_lambda(monkeypatch):
    loss, penalty = Absolute(), Lasso()
    problem, _ = draw_problem((40, 12), loss)
    expected = fit_certified(problem, LAM, loss, penalty)
    solve_simplex = simplex.solve_path
    monkeypatch.setattr(
        simplex, "solve_path", lambda problem, lam, form: solve_simplex(problem, 1.01 * lam, form)
    )
    _, is_certified = nonsmooth.solve_path(problem, LAM, get_loss_capabilities(loss), 1.0)
    assert not is_certified[1:].any()
    np.testing.assert_allclose(fit_certified(problem, LAM, loss, penalty), expected, atol=1e-6)
    monkeypatch.setattr(multipliers, "_MAX_ITERATIONS", 1)
    assert solve_path(problem, LAM, loss, penalty).status[-1] is Status.NOT_CONVERGED
