"""The compiled matrix products and the curvature check against NumPy."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from raysweep.jit import as_readonly
from raysweep.solvers import gram
from raysweep.solvers.banded import BandedMatrix
from raysweep.solvers.squared.curvature import MIN_CURVATURE, has_min_curvature
from raysweep.solvers.squared.products import multiply_by_gram


@pytest.mark.parametrize("shape", [(1, 1), (3, 17), (129, 33), (300, 64), (1100, 401)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("order", ["C", "F"])
def test_gram_matrix_matches_numpy_and_is_symmetric(shape, dtype, order):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.standard_normal(shape), order=order)
    tolerance = 20 * len(X) * np.finfo(dtype).eps
    for columns in (None, np.flatnonzero(rng.random(shape[1]) < 0.9)):
        A = X if columns is None else X[:, columns]
        actual = gram.compute_gram(X, columns, dtype)
        assert actual.dtype == dtype
        np.testing.assert_allclose(actual, A.T @ A, rtol=0, atol=tolerance)
        np.testing.assert_array_equal(actual, actual.T)


def test_gram_matrix_matches_numpy_with_parallel_blas(monkeypatch):
    X, columns = np.random.default_rng(0).standard_normal((40, 30)), np.arange(0, 30, 2)
    monkeypatch.setattr(gram, "MIN_PARALLEL_WORK", 0)
    with threadpool_limits(2):
        actual = gram.compute_gram(X, columns, np.float32)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, X[:, columns].T @ X[:, columns], atol=1e-4)


@pytest.mark.parametrize("size", [1, 31, 64, 301])
@pytest.mark.parametrize("decay", [0, 0.5, 1])
def test_banded_product_matches_numpy(size, decay):
    rng, indices = np.random.default_rng(0), np.arange(size)
    matrix = rng.uniform(0.5, 1, (size, size)) * decay ** np.abs(indices[:, None] - indices)
    banded = BandedMatrix(matrix)
    for row_count in (1, 9, 200):
        rows = rng.standard_normal((row_count, size))
        np.testing.assert_allclose(banded.multiply_rows(rows), rows @ matrix, atol=1e-4)
    assert (np.diff(banded.row_ranges).max() < 100) == (decay < 1 or size < 100)


@pytest.mark.parametrize("size", [2, 9, 96, 203])
@pytest.mark.parametrize("factor", [0.95, 1.05])
def test_curvature_check_matches_smallest_eigenvalue(size, factor):
    X = np.random.default_rng(0).standard_normal((3 * size, size))
    A, identity = X.T @ X / len(X), np.eye(size)
    A += (factor * MIN_CURVATURE - np.linalg.eigvalsh(A)[0]) * identity
    passed = has_min_curvature(A.astype(np.float32), False, np.arange(size), np.ones(size))
    assert passed == (factor > 1)


@pytest.mark.parametrize("shape", [(1, 1), (4, 16), (7, 31), (50, 203)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("is_factored", [False, True])
def test_vector_product_matches_numpy_and_stays_within_output(shape, dtype, is_factored):
    rng = np.random.default_rng(0)
    A, v = (rng.standard_normal(size, dtype) for size in (shape, shape[is_factored]))
    buffer, expected = np.full(shape[1] + 16, np.nan, dtype), (A @ v if is_factored else v) @ A
    multiply_by_gram(as_readonly(A), is_factored, v, buffer[:-16])
    tolerance = 50 * np.finfo(dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(buffer[:-16], expected, rtol=0, atol=tolerance)
    assert np.isnan(buffer[-16:]).all()
