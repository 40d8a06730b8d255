"""A singular value decomposition whose accuracy does not depend on the units of the columns."""

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from raysweep.arrays import Array
from raysweep.solvers.squared.limits import MAX_NORM_RATIO
from raysweep.solvers.squared.optimality import compute_column_norms


def compute_truncated_svd(X: Array) -> tuple[Array, Array, Array]:
    """Return U, S and Vᵀ of X, without the singular values that are rounding error."""
    norms = compute_column_norms(X)
    if norms.max(initial=0) <= MAX_NORM_RATIO * norms.min(where=norms > 0, initial=np.inf):
        return _compute_standard_svd(X)
    # The rank is that of the normalised columns. LAPACK's Jacobi method with row and column
    # pivoting (joba=2) then has high relative accuracy on the remaining factor, of full rank.
    basis, S, Vt = _compute_standard_svd(X / np.where(norms > 0, norms, 1))
    S, V, U, scaling, _, info = lapack.dgejsv((S[:, None] * Vt * norms).T, joba=2, jobp=0)
    if info:
        raise linalg.LinAlgError(f"The Jacobi SVD of X did not converge (info = {info}).")
    return basis @ U, S * (scaling[0] / scaling[1]), V.T


def _compute_standard_svd(X: Array) -> tuple[Array, Array, Array]:
    U, S, Vt = linalg.svd(X, full_matrices=False, check_finite=False)
    rank = np.count_nonzero(S.max(initial=0) * max(X.shape) * np.finfo(float).eps < S)
    return U[:, :rank], S[:rank], Vt[:rank]
