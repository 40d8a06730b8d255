"""The column side of ridge for row types with separate, full covariances Σ_l.

With G = (Σ_l c_l Σ_l + λ)⁻¹, û is normal with the mean G·(Σ_l d_l Σ_l b + e·m) and the covariance
G·(Σ_l s_l² Σ_l)·G. Everything is computed in the eigenbasis of a weighted sum of the Σ_l. If they
commute, they are all diagonal there. Letters follow docs/theory.md.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, lapack

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import SeveralCovariancesModel
from raysweep.model.penalties import Ridge
from raysweep.theory.columns.dense import CovarianceCache
from raysweep.theory.columns.separable import SeparableColumns
from raysweep.theory.interfaces import ColumnMoments, EffectiveField

COORDINATE_SAMPLE_SIZE = 16_384
MAX_CANCELLATION = 1e5
"""The largest accepted ratio of a sum's terms to its value."""


class _Traces(NamedTuple):
    """tr GΣ_l, tr GΣ_lGΣ_m and tr GΣ_lG."""

    linear: Array
    quadratic: Array
    mixed: Array


class RotatedCovariances:
    """The `matrices` Σ_l in the eigenbasis of Σ_l `weights[l]`·Σ_l."""

    def __init__(self, matrices: Sequence[Array]) -> None:
        # Irrational weights separate the eigenspaces of commuting matrices.
        weights = np.array(
            [(0.5 + i * 0.618034 % 1) / (np.trace(x) or 1) for i, x in enumerate(matrices)]
        )
        self.weights = weights
        self.eigenvalues, self.basis = CovarianceCache(
            np.tensordot(weights, matrices, 1)
        ).eigenpairs
        in_range = self.basis * (self.eigenvalues > 0)
        self.matrices = np.array([in_range.T @ matrix @ in_range for matrix in matrices])
        self.variances = np.maximum(np.diagonal(self.matrices, 0, 1, 2), 0)
        self.is_nonzero = np.any([np.diag(matrix) > 0 for matrix in matrices], axis=0)
        # Each entry is judged on the scale of its own directions, down to the rounding error.
        scales = np.sqrt(self.eigenvalues)
        tolerance = 1e-9 * np.outer(scales, scales) + 1e-14 * self.eigenvalues[-1]
        self.is_diagonal = all(
            np.all(weight * np.abs(np.triu(matrix, 1)) <= tolerance)
            for weight, matrix in zip(self.weights, self.matrices, strict=True)
        )

    @cached_property
    def draws(self) -> Array:
        """Fixed draws from N(0, Σ_l), with the shape (l, draw, p)."""
        count, p = self.variances.shape
        Z = np.random.default_rng(0).standard_normal(
            (count, COORDINATE_SAMPLE_SIZE // p // 2 + 1, p)
        )
        if self.is_diagonal:
            return Z * np.sqrt(self.variances)[:, None]
        jitter = 1e-12 * self.matrices.trace(0, 1, 2)[:, None, None] + 1e-300
        return Z @ np.linalg.cholesky(self.matrices + jitter * np.eye(p)).mT


class RotatedDiagonalColumns(SeparableColumns):
    """Uses only the diagonals of the rotated Σ_l: exact if they commute, and else a surrogate.

    `signals` holds b, or the class mean m if `is_mean`, with one row per placement. The moments are
    quadratic in it, so they depend only on its mean squares.
    """

    def __init__(
        self, covariances: RotatedCovariances, signals: Array, is_mean: bool, n: int
    ) -> None:
        self.covariances, self.n, self.is_mean = covariances, n, is_mean
        self.signals, p = signals @ covariances.basis, signals.shape[1]
        magnitudes = np.sqrt(np.mean(self.signals**2, axis=0))
        b_and_m = magnitudes * (not is_mean), magnitudes * is_mean
        table = np.column_stack([*b_and_m, *covariances.variances])
        super().__init__((table, np.full(p, 1 / p)), n, p, Ridge())
        has_signal, is_nonzero = (signals != 0) & (not is_mean), covariances.is_nonzero
        self.signal_fraction = float(has_signal.mean())
        self.selection = is_nonzero.mean(), (has_signal & is_nonzero).mean(), 0.0

    def compute_moments(self, field: EffectiveField, lam: Array) -> ColumnMoments:
        names = "support", "true_support", "empty_probability"
        selection = {
            name: np.full(len(lam), x) for name, x in zip(names, self.selection, strict=True)
        }
        return replace(super().compute_moments(field, lam), **selection)

    def sample_coordinates(self, field: EffectiveField, lam: Array) -> Array:
        covariances, signal, samples = self.covariances, self.signals[0], []
        means = field.e * signal if self.is_mean else field.d @ (covariances.matrices @ signal)
        for c, s2, mean, point_lam in zip(field.c, field.s2, means, lam, strict=True):
            noise = np.tensordot(np.sqrt(s2), covariances.draws, 1)
            u = self._solve_fields(c, point_lam, np.vstack([mean + noise, mean - noise]))
            samples.append((u @ covariances.basis.T).ravel())
        return np.array(samples)

    def _solve_fields(self, c: Array, lam: float, h: Array) -> Array:
        """Return G·h for each row of `h`."""
        return h / (c @ self.v + lam)


class RotatedDenseColumns(RotatedDiagonalColumns):
    """The exact moments, from one inverse per point."""

    def __init__(
        self, covariances: RotatedCovariances, signals: Array, is_mean: bool, n: int
    ) -> None:
        super().__init__(covariances, signals, is_mean, n)
        # Each further digit costs about one inverse per λ.
        self.accuracy = replace(self.accuracy, tolerance=1e-4)
        self.workspace_size = 2**16
        self.factor = self.signals / np.sqrt(len(signals) * n)
        if len(signals) > self.p:  # This triangular factor has the same second moments.
            self.factor = np.linalg.qr(self.factor, mode="r")
        self.products = self.factor @ covariances.matrices
        self.rho = np.einsum("lij,ij->l", self.products, self.factor) * (not is_mean)

    def compute_moments(self, field: EffectiveField, lam: Array) -> ColumnMoments:
        points = zip(field.c, field.s2, field.d, field.e[:, 0], lam, strict=True)
        moments = [self._compute_point_moments(*point) for point in points]
        return ColumnMoments(*map(np.array, zip(*moments, strict=True)))

    def _compute_cholesky_factor(self, c: Array, lam: float) -> Array:
        """Return the lower Cholesky factor of G⁻¹, or NaN at a trial point where there is none."""
        A = np.tensordot(c, self.covariances.matrices, 1)
        A.flat[:: self.p + 1] += lam
        factor, info = lapack.dpotrf(A.T, lower=True, overwrite_a=True)
        return factor * np.nan if info else factor

    def _solve_fields(self, c: Array, lam: float, h: Array) -> Array:
        return cho_solve((self._compute_cholesky_factor(c, lam), True), h.T, check_finite=False).T

    def _compute_traces(self, G: Array) -> _Traces:
        covariances, weights = self.covariances, self.covariances.weights
        # The weighted sum of the Σ_l is diagonal, which gives the last G·Σ_l without a product.
        gains = list(G @ covariances.matrices[:-1])
        last_gain = G * (covariances.eigenvalues / weights[-1])
        for gain, weight in zip(gains, weights[:-1], strict=True):
            last_gain -= weight / weights[-1] * gain
        gains.append(last_gain)
        transposes = map(np.ascontiguousarray, map(np.transpose, gains))
        return _Traces(
            np.array([gain.trace() for gain in gains]),
            np.array([[np.vdot(transpose, gain) for gain in gains] for transpose in transposes]),
            np.array([np.vdot(gain, G) for gain in gains]),
        )

    def _compute_pair_traces(self, G: Array, c: Array, lam: float) -> _Traces | None:
        """Return the traces of two Σ_l in O(p²), or None if cancellation makes that inaccurate.

        Σ_l c_l·G·Σ_l = I − λG and Σ_l w_l·G·Σ_l = G·diag(eigenvalues) are two linear equations.
        Their solution is G·Σ_l = a_l·I + G·diag(D_l).
        """
        if len(c) != 2:
            return None
        weights, p = self.covariances.weights, self.p
        if not (determinant := c[0] * weights[1] - c[1] * weights[0]):
            return None
        a = np.array([weights[1], -weights[0]]) / determinant
        D = np.outer([-c[1], c[0]], self.covariances.eigenvalues) / determinant - lam * a[:, None]
        diagonal_terms, products = D @ G.diagonal(), D @ (G * G)
        cross_terms = np.outer(a, diagonal_terms)
        large_terms = p * np.outer(a, a) + products @ D.T
        quadratic = large_terms + cross_terms + cross_terms.T
        if not np.all(MAX_CANCELLATION * quadratic.diagonal() > large_terms.diagonal()):
            return None
        large_mixed_terms = a * G.trace()
        mixed = large_mixed_terms + products.sum(axis=1)
        if not np.all(MAX_CANCELLATION * mixed > np.abs(large_mixed_terms)):
            return None
        return _Traces(p * a + diagonal_terms, quadratic, mixed)

    def _compute_point_moments(
        self, c: Array, s2: Array, d: Array, e: float, lam: float
    ) -> list[Array | float]:
        """Return the fields of `ColumnMoments` at one point, in order."""
        covariances, n, factor = self.covariances, self.n, self.factor
        cholesky_factor = self._compute_cholesky_factor(c, lam)
        lower = lapack.dpotri(cholesky_factor, lower=True, overwrite_c=True)[0]
        G = lower + lower.T
        G.flat[:: self.p + 1] /= 2
        traces = self._compute_pair_traces(G, c, lam) or self._compute_traces(G)
        noise_terms, noise_norm = traces.quadratic @ s2 / n, traces.mixed @ s2 / n
        if self.is_mean:
            mean = error = e * factor @ G
        else:
            mean = np.tensordot(d, self.products, 1) @ G
            # This form of mean − b does not cancel when the error is small.
            error = (np.tensordot(d - c, self.products, 1) - lam * factor) @ G
        P = np.einsum("lij,ij->l", error @ covariances.matrices, error)
        R = np.einsum("lij,ij->l", self.products, mean) * (not self.is_mean)
        q = P if self.is_mean else np.einsum("lij,ij->l", mean @ covariances.matrices, mean)
        return [
            traces.linear / n,
            *(P + noise_terms, q + noise_terms, R),
            np.vdot(factor, mean) * self.is_mean,
            np.vdot(error, error) + noise_norm,
            (np.vdot(mean, mean) + noise_norm) / 2,
            *self.selection,
        ]


def build_column_sides(
    model: SeveralCovariancesModel, profiles: Sequence[Array]
) -> tuple[RotatedDiagonalColumns, RotatedDenseColumns | None]:
    """Return the side of the diagonals, and the exact side unless the `profiles` commute."""
    signals = (
        model.signals if model.mean is None or model.placements is not None else model.mean[None]
    )
    arguments = RotatedCovariances(profiles), signals, model.mean is not None, model.n
    exact = None if arguments[0].is_diagonal else RotatedDenseColumns(*arguments)
    return RotatedDiagonalColumns(*arguments), exact
