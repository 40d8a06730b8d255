"""The matrix-valued row side of the squared loss on several outputs or windows."""

import numpy as np

from raysweep.arrays import Array


def compute_matrix_response(V: Array, T: Array) -> tuple[Array, Array]:
    """Return C = (I + V)⁻¹ and the residual covariance CTC, or NaN where det(I + V) ≤ 0."""
    identity = np.eye(V.shape[-1])
    is_valid = (np.linalg.slogdet(identity + np.nan_to_num(V))[0] > 0)[:, None, None]
    C = np.where(is_valid, np.linalg.inv(identity + np.where(is_valid, V, 0)), np.nan)
    return C, C @ T @ C


def compute_matrix_intercept_terms(V: Array, T: Array, basis: Array, n: int) -> tuple[Array, Array]:
    """Return the terms that unpenalised intercepts add to V and to the covariances P and T.

    Args:
        V: V without intercepts, one matrix per point.
        T: The covariance of a sample's leave-one-out residuals without intercepts.
        basis: One column per intercept, with a 1 for each score that includes it.
        n: The number of samples, at least 2.
    """
    C = compute_matrix_response(V, T)[0]
    V_term = basis @ np.linalg.inv(basis.T @ C @ basis) @ basis.T
    projection = V_term @ C
    return V_term / (n - 1), projection @ T @ projection.mT / (n - 1)
