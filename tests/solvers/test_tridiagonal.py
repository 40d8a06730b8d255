"""The tridiagonal form of the Gram matrix."""

import numpy as np
import pytest

from raysweep.solvers.problem import Problem


@pytest.mark.parametrize("shape", [(3, 1), (2, 5), (9, 8), (9, 30), (70, 37), (130, 200)])
@pytest.mark.parametrize("kind", ["full", "repeated", "diagonal", "zero"])
def test_tridiagonal_form_is_orthogonal_change_of_basis(shape, kind):
    rng = np.random.default_rng(0)
    Z = rng.standard_normal(shape)
    repeated = Z[np.ix_(*(np.arange(size) // 3 for size in shape))]
    X = {"full": Z, "repeated": repeated, "diagonal": Z * np.eye(*shape), "zero": 0 * Z}[kind]
    problem = Problem(X, np.zeros(len(X)), len(X))
    form, m = problem.tridiagonal, min(shape)
    T = np.diag(form.diagonal) + np.diag(form.off_diagonal, 1) + np.diag(form.off_diagonal, -1)
    Q, v = form.apply_q(np.eye(m)).T, rng.standard_normal(m)
    np.testing.assert_allclose(Q.T @ Q, np.eye(m), atol=1e-13)
    np.testing.assert_allclose(Q @ T @ Q.T, X @ X.T if form.is_wide else X.T @ X, atol=1e-11)
    np.testing.assert_allclose(form.apply_q_transpose(v), Q.T @ v, atol=1e-13)
