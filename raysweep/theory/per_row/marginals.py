"""The linear step of the per-row equations: from all sites to the marginal of every score.

The sites define G = (Σ d a aᵀ)⁻¹, the mean m = G Σ γ a of β̂ and its covariance C = G (Σ s a aᵀ) G.
"""

import numpy as np
from scipy.linalg import get_blas_funcs, lapack

from raysweep.arrays import Array
from raysweep.theory.per_row.sites import Marginals, Sites


def is_wide(row_count: int, column_count: int) -> bool:
    """Return whether row × row matrices cost less than column × column matrices."""
    return column_count > 1.5 * row_count


def compute_marginals(X: Array, rows: Sites, columns: Sites) -> tuple[Marginals, Marginals]:
    """Return the marginals of the rows and of the columns of X, in time N·p·min(N, p).

    Raises:
        numpy.linalg.LinAlgError: If G⁻¹ is not positive definite after rounding.
    """
    compute = _compute_wide_marginals if is_wide(*X.shape) else _compute_tall_marginals
    return compute(X, rows, columns)


def compute_conditional_marginals(
    X: Array, rows: Sites, columns: Sites, explained: float
) -> tuple[Marginals, Marginals]:
    """Return the marginals, given a fraction `explained` of the variance of the intercept's field.

    The intercept is the last column of X. Conditioning subtracts `explained`·uuᵀ from Σ s a aᵀ,
    where u is the normalised last column of that sum. The response of the scores to u is their
    mean under one more field.
    """
    field = rows.s * X[:, -1:]
    field /= np.sqrt(field[:, 0] @ X[:, -1] + 1e-300)
    row_marginals, column_marginals = (
        Marginals(h, mean[:, :-1], (variance - explained * mean[:, -1:] ** 2).clip(0))
        for h, mean, variance in compute_marginals(
            X,
            rows._replace(gamma=np.hstack([rows.gamma, field])),
            columns._replace(gamma=np.pad(columns.gamma, ((0, 0), (0, 1)))),
        )
    )
    return row_marginals, column_marginals


def _compute_tall_marginals(X: Array, rows: Sites, columns: Sites) -> tuple[Marginals, Marginals]:
    """Use p × p matrices. Products with X, which dominate the cost, have the dtype of X."""
    precision = _compute_weighted_gram(X, rows.d)
    precision[np.diag_indices_from(precision)] += columns.d[:, 0]
    # G = RᵀR, so in the basis b = Ra, G is the identity and C is Σ s b bᵀ.
    R = _invert_cholesky_factor(precision)
    row_vectors, column_vectors = _multiply_triangular(X, R), R.T
    field = row_vectors.T @ rows.gamma.astype(X.dtype) + R @ columns.gamma
    covariance = _compute_weighted_gram(row_vectors, rows.s)
    if columns.s.any():
        covariance += _compute_weighted_gram(column_vectors, columns.s)
    # A triangular matrix with the same quadratic form halves the cost of the product.
    triangle = 2 * np.tril(covariance, -1) + np.diag(np.diag(covariance))

    def project_vectors(B: Array) -> Marginals:
        h, variance = np.vecdot(B, B), np.vecdot(_multiply_triangular(B, triangle), B)
        moments = h[:, None], B @ field.astype(B.dtype), variance[:, None].clip(0)
        return Marginals(*(values.astype(float, copy=False) for values in moments))

    return project_vectors(row_vectors), project_vectors(column_vectors)


def _compute_wide_marginals(X: Array, rows: Sites, columns: Sites) -> tuple[Marginals, Marginals]:
    """Use N × N matrices: by Woodbury's identity G = D⁻¹ − FᵀF, where D holds the columns' d."""
    row_weights, d, s = np.sqrt(rows.d), columns.d, columns.s
    weighted = (row_weights * X).T
    R = _invert_cholesky_factor(_compute_weighted_gram(weighted, 1 / d) + np.eye(len(X)))
    Ft = _multiply_triangular(weighted / d, R)
    GXt = Ft @ (R / row_weights.T)
    hat = X @ GXt
    correction = np.vecdot(Ft, Ft)[:, None]
    mean = GXt @ rows.gamma + columns.gamma / d - Ft @ (Ft.T @ columns.gamma)
    np.square(GXt, out=GXt)
    variance = GXt @ rows.s + s / d * (1 / d - 2 * correction)
    variance += np.vecdot(Ft @ _compute_weighted_gram(Ft, s), Ft)[:, None]
    return (
        Marginals(np.diag(hat)[:, None], X @ mean, hat**2 @ rows.s + GXt.T @ s),
        Marginals(1 / d - correction, mean, variance.clip(0)),
    )


def _compute_weighted_gram(A: Array, weights: Array) -> Array:
    """Return Aᵀ diag(weights) A in double precision, for a column of non-negative weights."""
    # The lower bound prevents subnormal products, which are up to 100 times slower.
    scaled = A * np.sqrt(np.maximum(weights, 1e-12 * weights.mean())).astype(A.dtype)
    return (scaled.T @ scaled).astype(float, copy=False)


def _invert_cholesky_factor(matrix: Array) -> Array:
    """Return the lower triangular R for which RᵀR is the inverse of `matrix`."""
    return lapack.dtrtri(np.linalg.cholesky(matrix), lower=True)[0]


def _multiply_triangular(A: Array, lower: Array) -> Array:
    """Return A·lowerᵀ in the dtype of A."""
    return get_blas_funcs("trmm", (A,))(1.0, lower.astype(A.dtype), A.T, lower=True).T
