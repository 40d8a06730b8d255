"""Squared-loss fits on badly scaled columns, against the minimiser in 200-digit arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import PolynomialFeatures

import raysweep

LAM = [100, 1, 0.01, 1e-4, 1e-8, 0]
to_decimal = np.vectorize(Decimal, otypes=[object])


def solve_linear_system(A, b):
    augmented = np.column_stack([A, b])
    for index in range(len(b)):
        pivot_row = augmented[index] / augmented[index, index]
        augmented -= np.outer(augmented[:, index], pivot_row)
        augmented[index] = pivot_row
    return augmented[:, -1]


def compute_exact_minimiser(X, y, lam, l1_ratio, sign):
    """Solve on the support with the given signs, and assert that the result is optimal."""
    with localcontext(prec=200):
        X, y, n = to_decimal(X), to_decimal(y), Decimal(len(X))
        lam, l1_ratio = Decimal(lam or 1e-60), Decimal(l1_ratio)
        t, mu = lam * l1_ratio * n.sqrt(), lam * (1 - l1_ratio) * n
        is_active = (sign != 0) | (t == 0)
        A, beta = X[:, is_active], to_decimal(np.zeros(len(sign)))
        hessian = A.T @ A + mu * np.eye(A.shape[1], dtype=object)
        beta[is_active] = solve_linear_system(hessian, y @ A - t * to_decimal(sign)[is_active])
        if t > 0:
            assert np.array_equal(np.sign(beta.astype(float)), sign)
            assert (np.abs((y - X @ beta) @ X)[~is_active] <= t * Decimal(1 + 1e-6)).all()
        return beta.astype(float)


def assert_path_is_exact(X, y, lam, l1_ratio):
    path = raysweep.fit_path(X, y, lam, penalty=raysweep.ElasticNet(l1_ratio))
    assert path.status == ("ok",) * len(lam)
    for value, coef in zip(lam, path.coef, strict=True):
        expected = compute_exact_minimiser(X, y, value, l1_ratio, np.sign(coef))
        assert np.linalg.norm(coef - expected) <= 5e-5 * np.linalg.norm(expected), value
        assert np.linalg.norm(X @ (coef - expected)) <= 5e-5 * np.linalg.norm(y), value


@pytest.mark.parametrize("row_count", [pytest.param(442, marks=pytest.mark.slow), 40])
def test_lasso_on_unscaled_polynomial_features_is_exact(row_count):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X = PolynomialFeatures(2).fit_transform(X)
    assert_path_is_exact(X[:row_count], y[:row_count], [0.01], 1)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(("n", "p", "rank"), [(30, 8, 8), (12, 12, 12), (8, 20, 8), (30, 10, 6)])
@pytest.mark.parametrize("scaling", ["log_uniform", "extremes", "one_large"])
@pytest.mark.slow
def test_path_with_column_scales_over_ten_decades_is_exact(l1_ratio, n, p, rank, scaling):
    for seed in range(3):
        rng = np.random.default_rng([seed, n, p])
        # Integer factors and scales that are powers of 2 keep the rank exact in float64.
        Z = rng.integers(-999, 1000, (n, rank)) @ rng.integers(-999, 1000, (rank, p)) / 2**20
        y = Z[:, :5].sum(axis=1) + rng.standard_normal(n)
        exponents = {
            "log_uniform": rng.integers(-14, 21, p),
            "extremes": rng.choice([-14, 20], p, p=[0.8, 0.2]),
            "one_large": 20 * (np.arange(p) == 0),
        }
        assert_path_is_exact(Z * 2.0 ** exponents[scaling], y, LAM, l1_ratio)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_least_squares_keeps_small_columns_of_rank_deficient_design(l1_ratio):
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((5000, 4)) + 100
    y = Z @ [1, -1, 2, -2] + rng.standard_normal(5000)
    scales = np.array([1e6, 1e-4, 1, 1e-4])
    expected = np.linalg.lstsq(Z, y)[0] / scales * [0.5, 1, 1, 1]
    columns = [0, 1, 2, 3, 0]
    path = raysweep.fit_path((Z * scales)[:, columns], y, 0, penalty=raysweep.ElasticNet(l1_ratio))
    assert path.status == ("ok",)
    np.testing.assert_allclose(path.coef[0], expected[columns], rtol=1e-6)
