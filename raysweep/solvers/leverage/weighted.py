"""The leverages at one λ, for any weights and shift."""

from contextlib import suppress

import numpy as np
from scipy.linalg import LinAlgError, get_blas_funcs

from raysweep.arrays import Array
from raysweep.caching import cached_property
from raysweep.solvers.gram import compute_gram
from raysweep.solvers.leverage.factor import invert_cholesky, take_submatrix, whiten_rows
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.svd import compute_truncated_svd

MIN_SINGLE_COMPLEMENT = 0.02
"""Single precision suffices if every 1 − w·q exceeds this, which bounds their relative error."""
_MIN_DUAL_LEVERAGE = 1e-7


class WeightedLeverage:
    """Computes q at decreasing λ. The columns of `problem` are centred if `intercept` is true."""

    def __init__(self, problem: Problem, intercept: bool, use_single: bool = True) -> None:
        self.problem, self.intercept, self._use_single = problem, intercept, use_single
        self._gram = np.empty(0)
        self._gram_weights = np.ones(len(problem.X))
        self._kernel = np.empty(0)
        self._is_in_kernel = np.zeros(problem.X.shape[1], dtype=bool)

    @cached_property
    def columns(self) -> Array:
        """The transpose of X, in C order."""
        return np.ascontiguousarray(self.problem.X.T)

    @cached_property
    def _scales(self) -> Array:
        norms = np.sqrt(np.vecdot(self.columns, self.columns))
        return np.where(norms > 0, norms, 1)

    @cached_property
    def _single_columns(self) -> Array:
        """The columns with norm 1, which keeps their products in the range of single precision."""
        out = np.empty(self.columns.shape, np.float32)
        return np.divide(self.columns, self._scales[:, None], out=out, casting="same_kind")

    def _update_gram(self, source: Array, weights: Array) -> Array:
        """Return source·W·sourceᵀ for weights of 0 and 1, from the rows whose weight changed."""
        if self._gram.dtype != source.dtype or not self._gram.size:
            self._gram, self._gram_weights = self.problem.gram.copy(), np.ones(len(weights))
            if source is not self.columns:
                self._gram /= np.outer(self._scales, self._scales)
                self._gram = self._gram.astype(source.dtype)
        if (rows := np.flatnonzero(weights != self._gram_weights)).size:
            changed = source.take(rows, axis=1)
            signed = changed * (weights - self._gram_weights)[rows].astype(source.dtype)
            (gemm,) = get_blas_funcs(("gemm",), (source,))
            gemm(1.0, changed.T, signed.T, 1.0, self._gram.T, trans_a=1, overwrite_c=1)
            self._gram_weights = weights
        return self._gram

    def compute_q(self, is_active: Array, weights: Array, mu: float) -> Array:
        """Return q for each row; infinite if an intercept has no curvature."""
        if self.intercept and not weights.any():
            return np.full(len(weights), np.inf)
        active = np.flatnonzero(is_active)
        with suppress(LinAlgError):
            if mu and len(active) > len(weights):
                return self._solve_dual(is_active, weights, mu)
            return self._solve_primal(active, weights, mu)
        rows, intercept_q = self._center_rows(self.columns[active], weights)
        _, S, Vt = compute_truncated_svd((rows * np.sqrt(weights)).T)
        projections = Vt @ rows
        q = intercept_q + (1 / (S**2 + mu)) @ projections**2
        if mu and len(S) < len(active):
            q += np.sum((rows - Vt.T @ projections) ** 2, axis=0) / mu
        return q

    def _center_rows(self, rows: Array, weights: Array) -> tuple[Array, float]:
        """Eliminate the intercept from `rows` in place, and return them with its term of q."""
        if not self.intercept:
            return rows, 0.0
        rows -= (rows @ (weights / weights.sum()).astype(rows.dtype))[:, None]
        return rows, float(1 / weights.sum())

    def _solve_primal(self, active: Array, weights: Array, mu: float) -> Array:
        if self._use_single:
            with suppress(LinAlgError):
                q = self._solve_in_precision(active, weights, mu, is_single=True)
                if (weights * q).max() < 1 - MIN_SINGLE_COMPLEMENT:
                    return q
            self._use_single = False  # The conditioning worsens as λ decreases.
        return self._solve_in_precision(active, weights, mu, is_single=False)

    def _solve_in_precision(
        self, active: Array, weights: Array, mu: float, is_single: bool
    ) -> Array:
        source = self._single_columns if is_single else self.columns
        rows, intercept_q = self._center_rows(source[active], weights)
        H = None
        if not self.problem.is_wide and np.array_equal(weights, weights > 0):
            H = self._update_gram(source, weights)
            H = H.copy() if len(active) == len(H) else take_submatrix(H, active)
            if self.intercept and not weights.all():
                sums = (source @ weights.astype(source.dtype))[active]
                H -= np.outer(sums, sums * intercept_q)
            # Subtraction cancels if the rows of weight 0 held nearly all of a column's norm.
            squared_norms = 1 if is_single else self._scales[active] ** 2
            if not weights.all() and (H.diagonal() < 1e-2 * squared_norms).any():
                H = None
        if H is None:
            weighted = rows * np.sqrt(weights).astype(rows.dtype)
            H = compute_gram(weighted.T, dtype=weighted.dtype)
        shifts = np.minimum(mu / self._scales[active] ** 2, 1e30) if is_single else mu
        H.ravel()[:: len(H) + 1] += shifts
        return intercept_q + whiten_rows(rows, H)

    def _solve_dual(self, is_active: Array, weights: Array, mu: float) -> Array:
        """Use 1 − w·q = diag (I + W^½KW^½/μ)⁻¹, where K = X_AX_Aᵀ is the smaller matrix."""
        K = self._update_kernel(is_active)
        # q is a leverage divided by its weight, so a weight of 0 becomes a negligible one.
        min_weights = _MIN_DUAL_LEVERAGE * mu / np.maximum(K.diagonal(), mu * _MIN_DUAL_LEVERAGE)
        weights = np.maximum(weights, np.minimum(min_weights, _MIN_DUAL_LEVERAGE))
        roots = np.sqrt(weights / mu)
        H = K * roots
        H *= roots[:, None]
        H.ravel()[:: len(H) + 1] += 1
        M = invert_cholesky(H)
        complements = np.einsum("kj,kj->j", M, M)
        if self.intercept:
            whitened = M @ roots
            complements -= (whitened @ M) ** 2 / (whitened @ whitened)
        return (1 - complements) / weights

    def _update_kernel(self, is_active: Array) -> Array:
        if is_active.all():
            return self.problem.kernel
        added = self.columns[is_active & ~self._is_in_kernel]
        removed = self.columns[self._is_in_kernel & ~is_active]
        change = added.T @ added - removed.T @ removed
        self._kernel = self._kernel + change if self._kernel.size else change
        self._is_in_kernel = is_active
        return self._kernel
