"""Squared-loss paths against their optimality conditions, scikit-learn, cvxpy and HiGHS."""

import tracemalloc

import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn.linear_model import enet_path

from raysweep.solvers.problem import Problem
from raysweep.solvers.squared import active_set, elastic_net, lasso, newton
from raysweep.solvers.squared.elastic_net import solve_path
from raysweep.status import Status

LAM = np.geomspace(5, 0.05, 12)
ZERO = np.zeros(1)
SHAPES = [(1, 1), (1, 5), (5, 1), (4, 6), (30, 30), (40, 80), (10, 1000), (300, 3), (160, 140)]


def make_signed_basis(Z, rng):
    n, p = Z.shape
    X = np.zeros((n, p))
    for low in range(0, p, 10):
        d = min(10, p - low)
        X[np.arange(n), low + rng.integers(d, size=n)] = rng.choice([-1, 1], n) * np.sqrt(d)
    return X


def make_repeated_columns(Z, rng):
    p = Z.shape[1]
    return Z[:, rng.integers(p, size=p)] * rng.choice([-1, 0, 1], p, p=[0.45, 0.1, 0.45])


def make_autoregressive(Z, _):
    for j in range(1, Z.shape[1]):
        Z[:, j] = 0.999 * Z[:, j - 1] + np.sqrt(1 - 0.999**2) * Z[:, j]
    return Z


def make_low_rank(Z, rng):
    k = max(1, min(Z.shape) // 3)
    return Z[:, :k] @ rng.standard_normal((k, Z.shape[1])) / np.sqrt(k)


DESIGNS = {
    "gaussian": lambda Z, _: Z,
    "rademacher": lambda Z, _: np.sign(Z),
    "sparse": lambda Z, rng: 4 * np.sign(Z) * (rng.random(Z.shape) < 0.05),
    "signed basis": make_signed_basis,
    "repeated columns": make_repeated_columns,
    "repeated rows": lambda Z, rng: Z[rng.integers(len(Z), size=len(Z))],
    "badly scaled": lambda Z, rng: Z * 10 ** rng.uniform(-2, 2, Z.shape[1]),
    "autoregressive": make_autoregressive,
    "one factor": lambda Z, rng: 0.1 * Z + rng.standard_normal((len(Z), 1)),
    "low rank": make_low_rank,
}
DESIGN_CASES = [
    pytest.param(name, marks=() if name == "gaussian" else pytest.mark.slow) for name in DESIGNS
]


def draw_sample(n, p, design="gaussian", noise=1.0, density=0.5):
    rng = np.random.default_rng([n, p])
    X = np.ascontiguousarray(DESIGNS[design](rng.standard_normal((n, p)), rng))
    beta = (rng.random(p) < density) / np.sqrt(n)
    return X, X @ beta + noise * rng.standard_normal(n), beta


def fit_certified_path(X, y, lam, l1_ratio, needs_spectrum=False):
    path = solve_path(Problem(X, y, len(X), needs_spectrum), lam, l1_ratio)
    assert path.status == (Status.OK,) * len(lam)
    return path.coef


def compute_kkt_violation(X, y, lam, l1_ratio, coef):
    n = len(X)
    t = lam[:, None] * l1_ratio * np.sqrt(n)
    negative_gradient = (y - coef @ X.T) @ X - lam[:, None] * (1 - l1_ratio) * n * coef
    gap = np.where(
        coef == 0, np.abs(negative_gradient) - t, np.abs(negative_gradient - t * np.sign(coef))
    )
    return (gap / (np.linalg.norm(X, axis=0) * np.linalg.norm(y) + 1e-300)).max()


def solve_ridge_by_svd(X, y, lam):
    U, S, Vt = np.linalg.svd(X, full_matrices=False)
    mask = 1e-13 * S[0] < S
    U, S, Vt = U[:, mask], S[mask], Vt[mask]
    return (S * (y @ U) / (S**2 + len(X) * lam[:, None])) @ Vt


def solve_exact_elastic_net(X, y, lam, l1_ratio):
    """Return the solution of Newton's method, after asserting its optimality conditions."""
    n = len(X)
    if not (y @ X).any():
        return np.zeros((len(lam), X.shape[1]))
    coef, _ = newton.solve_newton_path(
        X, y, l1_ratio / (1 - l1_ratio) / np.sqrt(n), lam * (1 - l1_ratio) * n
    )
    assert compute_kkt_violation(X, y, lam, l1_ratio, coef) < 1e-10
    return coef


def assert_same_risk(coef, exact, beta):
    risks = [((x - beta) ** 2).sum(axis=1) for x in (coef, exact)]
    np.testing.assert_allclose(*risks, rtol=1e-4, atol=1e-16 * (beta @ beta))


@pytest.mark.parametrize("design", DESIGN_CASES)
@pytest.mark.parametrize("noise", [0, 1])
def test_lasso_satisfies_kkt_conditions(design, noise):
    lam = np.r_[LAM, 1e-3, 0]
    for shape in SHAPES:
        X, y, _ = draw_sample(*shape, design, noise)
        assert compute_kkt_violation(X, y, lam, 1, fit_certified_path(X, y, lam, 1)) < 1e-9, shape


@pytest.mark.parametrize("design", ["rademacher", "sparse", "signed basis"])
def test_lasso_satisfies_kkt_conditions_with_tied_labels(design):
    lam = np.r_[LAM, 0]
    for shape in SHAPES:
        X, y, _ = draw_sample(*shape, design)
        assert (
            compute_kkt_violation(X, np.sign(y), lam, 1, fit_certified_path(X, np.sign(y), lam, 1))
            < 1e-9
        ), shape


@pytest.mark.parametrize("design", DESIGN_CASES)
@pytest.mark.parametrize(("l1_ratio", "noise"), [(0.1, 0), (0.5, 1), (0.95, 0.01)])
def test_elastic_net_risk_is_exact(design, l1_ratio, noise):
    lam = np.r_[LAM, 1e-3, 1e-5]
    for shape in SHAPES:
        X, y, beta = draw_sample(*shape, design, noise)
        assert_same_risk(
            fit_certified_path(X, y, lam, l1_ratio),
            solve_exact_elastic_net(X, y, lam, l1_ratio),
            beta,
        )


@pytest.mark.parametrize("design", DESIGN_CASES)
@pytest.mark.parametrize("needs_spectrum", [False, True])
def test_ridge_risk_is_exact(design, needs_spectrum):
    for shape in [*SHAPES, (700, 300), (300, 900)]:
        X, y, beta = draw_sample(*shape, design)
        for lam in (LAM, np.array([3.0]), np.array([0.01]), np.r_[LAM, 1e-6, 1e-12, 0]):
            assert_same_risk(
                fit_certified_path(X, y, lam, 0, needs_spectrum),
                solve_ridge_by_svd(X, y, lam),
                beta,
            )


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize(
    ("n", "p", "count"),
    [(80, 50, 12), (50, 80, 12), (60, 400, 1), (200, 60, 100), (40, 90, 70), (600, 400, 1)],
)
def test_path_matches_scikit_learn_with_documented_conversion(l1_ratio, n, p, count):
    X, y, beta = draw_sample(n, p)
    lam = np.geomspace(0.5, 4, count)[::-1]
    weight = l1_ratio / np.sqrt(n) + (1 - l1_ratio)
    options = {"alphas": lam * weight, "l1_ratio": l1_ratio / np.sqrt(n) / weight}
    expected = enet_path(X, y, tol=1e-13, max_iter=10**6, **options)[1].T
    actual = fit_certified_path(X, y, lam, l1_ratio)
    assert_same_risk(actual, expected, beta)
    np.testing.assert_allclose(actual, expected, atol=1e-4 / np.sqrt(n))
    assert np.mean((actual == 0) != (expected == 0)) < 0.002


@pytest.mark.parametrize("design", DESIGN_CASES)
@pytest.mark.parametrize("noise", [0, 1])
def test_wide_lasso_satisfies_kkt_conditions_from_warm_start(design, noise):
    (X, y, _), lam = draw_sample(300, 700, design, noise), np.array([0.5])
    assert compute_kkt_violation(X, y, lam, 1, fit_certified_path(X, y, lam, 1)) < 1e-9


@pytest.mark.parametrize("design", DESIGN_CASES)
@pytest.mark.parametrize("noise", [0, 1])
def test_large_lasso_risk_is_exact_at_single_lambda(design, noise):
    X, y, beta = draw_sample(480, 300, design, noise)
    exact = fit_certified_path(X, y, np.array([0.6, 0.5]), 1)[1:]
    coef = fit_certified_path(X, y, np.array([0.5]), 1)
    if np.linalg.matrix_rank(X) == 300:
        assert_same_risk(coef, exact, beta)
    np.testing.assert_allclose(coef @ X.T, exact @ X.T, atol=1e-4)


@pytest.mark.parametrize(
    ("perturbation", "scale"), [(None, 1), (1e-3, 1), (0, 1), (0, 1e4)], ids=str
)
@pytest.mark.slow
def test_lasso_risk_is_exact_with_1500_columns(perturbation, scale):
    X, y, beta = draw_sample(2200, 1500)
    if perturbation is not None:  # One column lies in the span of two others, or nearly so.
        X[:, 0] = 0.7 * (X[:, 1] + X[:, 2]) + perturbation * X[:, 0]
        y = y + X[:, 0]
    y, lam = scale * y, LAM[::3]
    exact, certified = lasso.solve_lasso_path(
        Problem(X, y, len(X)), y, y @ X, lam * np.sqrt(len(X))
    )
    assert certified.all() and compute_kkt_violation(X, y, lam, 1, exact) < 1e-9
    assert_same_risk(fit_certified_path(X, y, lam, 1), exact, scale * beta)


@pytest.mark.parametrize("decimals", [2, 3, 4, 6])
@pytest.mark.parametrize(
    ("n", "p", "count"), [(500, 300, 1), pytest.param(2200, 1500, 5, marks=pytest.mark.slow)]
)
def test_lasso_selects_one_of_two_nearly_equal_columns(n, p, count, decimals):
    rng, lam = np.random.default_rng(decimals), np.geomspace(0.5, 2, count)[::-1]
    X, beta = rng.standard_normal((n, p)), (np.arange(p) < p // 10) * 3 / np.sqrt(n)
    X[:, -1] = X[:, 0].round(decimals)
    y = X @ beta + rng.standard_normal(n)
    coef = fit_certified_path(X, y, lam, 1)
    exact, certified = lasso.solve_lasso_path(Problem(X, y, n), y, y @ X, lam * np.sqrt(n))
    assert certified.all() and compute_kkt_violation(X, y, lam, 1, exact) < 1e-9
    assert_same_risk(coef, exact, beta)
    assert coef[-1, 0] * coef[-1, -1] == 0 < coef[-1, 0] + coef[-1, -1]


@pytest.mark.parametrize("has_near_duplicate", [False, True])
@pytest.mark.parametrize(("scale", "lam"), [(1, [1e-6]), (1, [1, 1e-2, 1e-5]), (1e3, [0.5])])
def test_tall_elastic_net_risk_is_exact_with_small_ridge_term(scale, lam, has_near_duplicate):
    X, _, beta = draw_sample(400, 120)
    X, lam = scale * X, np.array(lam, dtype=float)
    if has_near_duplicate:
        X[:, -1] = X[:, 0] + 1e-3 * X[:, -1]
    y = X @ beta + np.random.default_rng(0).standard_normal(400)
    coef = fit_certified_path(X, y, lam, 0.5)
    for actual, t, mu in zip(coef, lam * 10, lam * 200, strict=True):
        # The lasso on rows extended by √μ I is the elastic net, and pivoting is exact.
        A, b = np.vstack([X, np.sqrt(mu) * np.eye(120)]), np.concatenate([y, np.zeros(120)])
        exact, certified = lasso.solve_lasso_path(Problem(A, b, len(A)), b, b @ A, np.array([t]))
        assert certified.all()
        assert_same_risk(actual[None], exact, beta)


@pytest.mark.parametrize("design", DESIGN_CASES)
def test_elastic_net_risk_is_exact_with_single_precision_gram_matrix(design):
    X, y, beta = draw_sample(400, 240, design)
    assert_same_risk(
        fit_certified_path(X, y, LAM, 0.5), solve_exact_elastic_net(X, y, LAM, 0.5), beta
    )


@pytest.mark.parametrize("design", DESIGN_CASES)
def test_basis_pursuit_matches_linear_program(design):
    for n, p in [(4, 6), (40, 80), (15, 400), (30, 30)]:
        X, y, _ = draw_sample(n, p, design)
        U, S, Vt = np.linalg.svd(X, full_matrices=False)
        k = np.count_nonzero(1e-12 * S[0] < S)
        if k:
            A, b = Vt[:k], y @ U[:, :k] / S[:k]
            program = linprog(np.ones(2 * p), A_eq=np.hstack([A, -A]), b_eq=b)
            beta = fit_certified_path(X, y, ZERO, 1)[0]
            assert np.abs(beta).sum() == pytest.approx(program.fun, rel=1e-7)
            np.testing.assert_allclose(A @ beta, b, atol=1e-8 * np.abs(b).max())


@pytest.mark.parametrize(("n", "p", "l1_ratio"), [(100, 200, 1), (100, 200, 0.9), (100, 99, 1)])
def test_noiseless_recovery_has_exact_support(n, p, l1_ratio):
    X, y, beta = draw_sample(n, p, noise=0, density=0.08)
    coef = fit_certified_path(X, y, ZERO, l1_ratio)[0]
    np.testing.assert_array_equal(coef != 0, beta != 0)
    np.testing.assert_allclose(coef, beta, atol=1e-10)


@pytest.mark.parametrize("design", ["gaussian", "signed basis", "repeated rows", "low rank"])
def test_elastic_net_at_zero_lambda_is_minimum_penalty_solution(design):
    cp = pytest.importorskip("cvxpy")
    X, y, _ = draw_sample(30, 70, design)
    beta = cp.Variable(70)
    penalty = cp.norm1(beta) / np.sqrt(30) + cp.sum_squares(beta) / 2
    fitted = X @ np.linalg.lstsq(X, y)[0]
    cp.Problem(cp.Minimize(penalty), [X @ beta == fitted]).solve("CLARABEL")
    for lam in (0, 1e-13, 1e-8):
        np.testing.assert_allclose(
            fit_certified_path(X, y, np.array([lam]), 0.5)[0], beta.value, atol=2e-5
        )


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_zero_lambda_solves_nearly_singular_system(l1_ratio):
    X, y, _ = draw_sample(60, 60)
    X[-1] = X[0] + 1e-6 * X[-1]
    np.testing.assert_allclose(
        fit_certified_path(X, y, ZERO, l1_ratio)[0], np.linalg.solve(X, y), rtol=1e-5
    )


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("n", [15, 60])
def test_coefficients_are_equal_for_duplicate_and_zero_for_zero_columns(l1_ratio, n):
    X, y, _ = draw_sample(n, 20)
    X[:, 0] = y
    X = np.column_stack([X, X[:, 0], -X[:, 0], np.zeros(n)])
    coef = fit_certified_path(X, y, np.r_[LAM, 0], l1_ratio)
    assert coef[-1, 0] > 0
    np.testing.assert_allclose(coef[:, 20], coef[:, 0], rtol=1e-9)
    np.testing.assert_allclose(coef[:, 21], -coef[:, 0], rtol=1e-9)
    np.testing.assert_allclose(coef[:, 22], 0, atol=1e-14 if l1_ratio == 0 else 0)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(8, 5), (5, 8), (400, 200)])
def test_coefficients_are_zero_for_zero_data(l1_ratio, shape):
    X, y, _ = draw_sample(*shape)
    for lam in (np.r_[LAM, 0], LAM[:1]):
        assert not fit_certified_path(X, 0 * y, lam, l1_ratio).any()
        assert not fit_certified_path(0 * X, y, lam, l1_ratio).any()


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(40, 25), (25, 40)])
@pytest.mark.parametrize("y_scale", [1e-30, 1e30])
def test_path_is_equivariant_to_scale_of_y(l1_ratio, shape, y_scale):
    X, y, beta = draw_sample(*shape)
    l1, l2 = l1_ratio * y_scale, 1 - l1_ratio
    if l1_ratio == 0.5 and y_scale > 1:  # The ℓ1 ratio would round to 1.
        l1, y_scale = l1_ratio * 1e6, 1e6
    coef = fit_certified_path(X, y * y_scale, LAM * (l1 + l2), l1 / (l1 + l2))
    assert_same_risk(coef / y_scale, fit_certified_path(X, y, LAM, l1_ratio), beta)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_outputs_are_fitted_separately_and_scaled_by_n(l1_ratio):
    X, y, _ = draw_sample(40, 25)
    Y = np.column_stack([y, X[:, 0] - y])
    coef = solve_path(Problem(X, Y, 10), LAM, l1_ratio).coef
    l1, l2 = l1_ratio * np.sqrt(10 / 40), (1 - l1_ratio) * 10 / 40
    for k in range(2):
        separate_fit = fit_certified_path(X, Y[:, k], LAM * (l1 + l2), l1 / (l1 + l2))
        np.testing.assert_allclose(coef[..., k], separate_fit, atol=1e-5)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(21, 13), (13, 21), (301, 203), (61, 403)])
def test_path_is_bitwise_independent_of_cache_alignment_and_writability(l1_ratio, shape):
    X, y, _ = draw_sample(*shape)
    for lam in (np.r_[LAM, 0], np.array([2.0])):
        first = fit_certified_path(X, y, lam, l1_ratio)
        for offset in (1, 2, 5):
            shifted_X = np.empty(X.size + offset)[offset:].reshape(shape)
            shifted_X[:] = X
            shifted_X.flags.writeable = False
            problem = Problem(shifted_X, y, len(X))
            assert problem.tridiagonal.is_wide == (shape[1] > shape[0])
            for other in (0, 0.3, 1):
                solve_path(problem, LAM, other)
            np.testing.assert_array_equal(solve_path(problem, lam, l1_ratio).coef, first)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(900, 600), (500, 950), (300, 3000)])
@pytest.mark.slow
def test_peak_memory_is_below_twice_x_and_gram_matrix(l1_ratio, shape):
    X, y, _ = draw_sample(*shape)
    fit_certified_path(X, y, LAM, l1_ratio)
    tracemalloc.start()
    fit_certified_path(X, y, LAM, l1_ratio)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert X.nbytes + peak < 2 * (X.nbytes + 8 * min(shape) ** 2)


@pytest.mark.parametrize("l1_ratio", [0, 0.3, 1])
@pytest.mark.parametrize("start", [0.7, 7e-6])
def test_path_is_constant_over_adjacent_floats_of_lambda(l1_ratio, start):
    X, y, _ = draw_sample(40, 25)
    coef = fit_certified_path(X, y, start - np.arange(40) * np.spacing(start), l1_ratio)
    np.testing.assert_allclose(coef - coef[0], 0, atol=1e-5)


def test_inexact_lasso_is_refined_or_not_converged(monkeypatch):
    original = lasso.solve_by_pivoting

    def solve_inexactly(*arguments):
        count = original(*arguments)
        arguments[-1][:] *= 1 + 1e-6
        return count

    monkeypatch.setattr(lasso, "solve_by_pivoting", solve_inexactly)
    X, y, _ = draw_sample(40, 25)
    lam = np.array([50, 1, 0.5])
    assert compute_kkt_violation(X, y, lam, 1, fit_certified_path(X, y, lam, 1)) < 1e-10
    monkeypatch.setattr(active_set, "MAX_STEPS", 0)
    path = solve_path(Problem(X, y, 40), lam, 1)
    assert path.status == (Status.OK, Status.NOT_CONVERGED, Status.NOT_CONVERGED)


@pytest.mark.parametrize("shape", [(40, 25), (25, 40)])
def test_elastic_net_at_step_limit_is_refined_or_not_converged(monkeypatch, shape):
    X, y, _ = draw_sample(*shape)
    monkeypatch.setattr(elastic_net, "MAX_ELASTIC_NET_STEPS", 2)
    assert compute_kkt_violation(X, y, LAM, 0.5, fit_certified_path(X, y, LAM, 0.5)) < 1e-10
    monkeypatch.setattr(newton, "MAX_STEPS", 1)
    assert compute_kkt_violation(X, y, LAM, 0.5, fit_certified_path(X, y, LAM, 0.5)) < 1e-10
    monkeypatch.setattr(active_set, "MAX_STEPS", 0)
    assert Status.NOT_CONVERGED in solve_path(Problem(X, y, len(X)), LAM, 0.5).status
