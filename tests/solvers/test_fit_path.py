"""Input handling and results of `raysweep.fit_path`."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Lasso

import raysweep

RNG = np.random.default_rng(0)
X, y = RNG.integers(-3, 4, (30, 12)), RNG.standard_normal(30)


def test_fit_path_returns_rows_in_requested_order():
    lam = [0.5, 2, 0.1, 0.5]
    path = raysweep.fit_path(pd.DataFrame(X), list(y), lam)
    assert path.lam.tolist() == lam and path.status == ("ok",) * 4
    for value, coef in zip(lam, path.coef, strict=True):
        expected = Lasso(value / np.sqrt(30), fit_intercept=False, tol=1e-12).fit(X, y)
        np.testing.assert_allclose(coef, expected.coef_, atol=1e-7)


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.coo_array, np.ma.masked_invalid])
def test_fit_path_accepts_sparse_and_unmasked_input(convert):
    expected = raysweep.fit_path(X, y, 0.5).coef
    np.testing.assert_array_equal(raysweep.fit_path(convert(X), y, 0.5).coef, expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": y[:5]}, "30 rows but y has 5"),
        ({"y": np.where(np.arange(30) == 4, np.nan, y)}, r"nan at index \[4\]"),
        ({"y": np.ma.masked_equal(y, y[4])}, r"y must have no missing values.*\[4\]"),
        ({"X": np.ma.masked_equal(X, 3)}, "X must have no missing values"),
        ({"X": sparse.coo_array((10**5, 10**5))}, "dense array of 80.0 GB"),
        ({"X": X[0]}, "X must be"),
        ({"X": [["a"]]}, "real numbers"),
        ({"lam": -1}, "lam"),
        ({"lam": []}, "lam"),
        ({"penalty": "laso"}, "Did you mean 'lasso'"),
        ({"loss": "logistic", "y": y > 0}, "−1 and \\+1"),
    ],
)
def test_fit_path_error_names_invalid_input(overrides, message):
    with pytest.raises(raysweep.InputError, match=message):
        raysweep.fit_path(**{"X": X, "y": y, "lam": 1} | overrides)


@pytest.mark.parametrize("loss", ["squared", "huber", "absolute"])
@pytest.mark.parametrize("p", [60, 120])
def test_fit_path_recovers_exact_support_without_noise(loss, p):
    X = np.random.default_rng(p).standard_normal((100, p))
    beta = np.where(np.arange(p) % 5, 0, 0.1)
    coef = raysweep.fit_path(X, X @ beta, 0, loss=loss).coef[0]
    assert np.array_equal(coef != 0, beta != 0)
    np.testing.assert_allclose(coef, beta, atol=1e-10)
