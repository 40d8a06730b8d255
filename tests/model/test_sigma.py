"""Validation of a covariance that a user supplies."""

import numpy as np
import pytest

from raysweep.errors import InputError
from raysweep.model.sigma import DenseSigma, DiagonalSigma, validate_covariance


@pytest.mark.parametrize(
    ("values", "expected_class", "expected"),
    [
        ([2, 0], DiagonalSigma, [[2, 0], [0, 0]]),
        ([[2], [3]], DiagonalSigma, [[2, 0], [0, 3]]),
        ([[2, 0], [0, 3]], DiagonalSigma, [[2, 0], [0, 3]]),
        ([[1, 1], [1, 1]], DenseSigma, [[1, 1], [1, 1]]),
    ],
)
def test_validate_covariance_valid(values, expected_class, expected):
    sigma = validate_covariance("covariance", np.array(values, float), 2)
    assert isinstance(sigma, expected_class) and sigma.matrix.tolist() == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2, 3], "2 variances or a 2 × 2 matrix"),
        ([1, -1], "variance -1 at index 1"),
        ([0, 0], "variance 0"),
        ([[1, 0.5], [0, 1]], r"symmetric; got 0.5 at \[0, 1\] and 0 at \[1, 0\]"),
        ([[1, 2], [2, 1]], "eigenvalue -1"),
    ],
)
def test_validate_covariance_invalid(values, message):
    with pytest.raises(InputError, match=message):
        validate_covariance("covariance", np.array(values, float), 2)


@pytest.mark.parametrize("scale", [1, 1e8])
def test_dense_sigma_banded_product_matches_full_product(scale):
    scales = np.geomspace(1, scale, 300)
    sigma = DenseSigma(
        0.4 ** np.abs(np.subtract.outer(*[np.arange(300)] * 2)) * np.outer(scales, scales)
    )
    X = np.random.default_rng(0).standard_normal((20, 300))
    expected = X @ sigma.root
    assert (np.abs(sigma.multiply_by_root(X) - expected) <= 1e-11 * expected.std(axis=0)).all()
