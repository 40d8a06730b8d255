"""The inverse by the sweep operator."""

import numpy as np
import pytest

from raysweep.solvers.sweep import sweep_matrix


@pytest.mark.parametrize("size", [16, 48, 160])
def test_sweep_gives_negated_inverse(size):
    X = np.random.default_rng(0).standard_normal((2 * size, size))
    A = (X.T @ X / len(X)).astype(np.float32)
    expected = -np.linalg.inv(A.astype(float))
    sweep_matrix(A)
    np.testing.assert_allclose(A, expected, atol=1e-5 * np.abs(expected).max())
