"""The Monte Carlo theory's elastic nets against their exact solutions."""

import numpy as np
import pytest
from scipy.linalg import toeplitz
from sklearn.linear_model import Lasso

from raysweep.theory.columns import dense


@pytest.mark.parametrize("threshold", [np.inf, dense.SCREENING_THRESHOLD, 1.0])
@pytest.mark.parametrize("has_placements", [False, True])
def test_sampled_lasso_matches_scikit_learn_with_any_screening(
    monkeypatch, threshold, has_placements
):
    monkeypatch.setattr(dense, "SCREENING_THRESHOLD", threshold)
    rng, p, lam = np.random.default_rng(0), 150, 0.5
    sd = rng.permutation(np.geomspace(0.003, 2, p))
    matrix = toeplitz(0.8 ** np.arange(p)) * np.outer(sd, sd)
    covariance, Z = dense.FactorisedCovariance(matrix), dense.draw_orthogonal_normals(0, p, 4)
    b = rng.standard_normal((len(Z) if has_placements else 1, p))
    columns = dense.SampledColumns(covariance, b, 200, 1.0, Z)
    actual = columns._solve_columns(1.0, 1.0, 1.0, lam)[0]
    noise, factor = (
        covariance.scale * np.vstack([columns.g, -columns.g]),
        np.linalg.cholesky(matrix),
    )
    Y = np.linalg.solve(factor, (columns.b @ matrix + noise).T)
    expected = Lasso(lam / p, fit_intercept=False, tol=1e-12, max_iter=10**5).fit(factor.T, Y).coef_
    assert np.linalg.norm((actual - expected) * sd) < 1e-3 * np.linalg.norm(expected * sd)
    assert np.mean((actual != 0) != (expected != 0)) < 0.003
