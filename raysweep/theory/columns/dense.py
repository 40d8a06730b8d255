"""Column sides for a full covariance: ridge in the eigenbasis, other elastic nets by Monte Carlo.

Letters follow docs/theory.md.
"""

from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammaincinv

from raysweep.arrays import Array
from raysweep.model.penalties import ElasticNet, Ridge
from raysweep.theory.columns import splitting
from raysweep.theory.columns.separable import (
    SeparableColumns,
    compute_empty_probability,
    sample_atoms_and_normals,
)
from raysweep.theory.interfaces import ColumnMoments, ColumnSide, EffectiveField
from raysweep.theory.system import SAMPLED

if TYPE_CHECKING:
    from raysweep.solvers.banded import BandedMatrix

SCREENING_THRESHOLD = 5.5
"""The ℓ1 weight, in standard deviations of a column's noise, above which it is screened out."""


def _compute_eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Return the eigenvalues, set to 0 below the rounding error, and the eigenvectors."""
    values, vectors = np.linalg.eigh(matrix)
    return np.where(values > max(1e-14 * values[-1], -2 * values[0]), values, 0), vectors


class CovarianceCache:
    """A covariance `matrix` with its factorisations, each of which is computed on first use."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    @cached_property
    def eigenpairs(self) -> tuple[Array, Array]:
        return _compute_eigenpairs(self.matrix)

    @cached_property
    def factorised(self) -> "FactorisedCovariance":
        return FactorisedCovariance(self.matrix)


class RidgeColumns(SeparableColumns):
    """Ridge is rotation invariant, so only the coordinate-wise metrics need the original basis.

    The rows of `b` are placements. The moments depend only on their mean squares in the eigenbasis.
    """

    def __init__(self, covariance: CovarianceCache, b: Array, n: int) -> None:
        self.eigenvalues, self.basis = covariance.eigenpairs
        p, is_nonzero, rotated = b.shape[1], np.diag(covariance.matrix) > 0, b @ self.basis
        self.first_signal, magnitudes = rotated[0], np.sqrt(np.mean(rotated**2, axis=0))
        table = np.column_stack([magnitudes, np.zeros(p), self.eigenvalues])
        super().__init__((table, np.full(p, 1 / p)), n, p, Ridge())
        self.signal_fraction = np.mean(b != 0)
        self.support, self.true_support = is_nonzero.mean(), np.mean(is_nonzero & (b != 0))

    def compute_moments(self, field: EffectiveField, lam: Array) -> ColumnMoments:
        support, true_support = (np.full(len(lam), x) for x in (self.support, self.true_support))
        moments = replace(super().compute_moments(field, lam), empty_probability=0 * support)
        return replace(moments, support=support, true_support=true_support)

    def sample_coordinates(self, field: EffectiveField, lam: Array) -> Array:
        D = field.c * self.eigenvalues + lam[:, None]
        mean = (field.d * self.eigenvalues * self.first_signal / D) @ self.basis.T
        variance = (field.s2 * self.eigenvalues / D**2) @ (self.basis**2).T
        indices, Z = sample_atoms_and_normals(self.weights)
        return mean[:, indices] + np.sqrt(variance[:, indices]) * Z


class FactorisedCovariance:
    """Σ = diag(scale)·H·diag(scale) on the non-zero columns, with the positive eigenpairs of H.

    `scale` is not exactly the standard deviation `sd`: a column of small variance is seldom in the
    support, and the splitting converges faster if its entry on the diagonal of H is below 1.
    """

    def __init__(self, covariance: Array) -> None:
        from raysweep.solvers.banded import BandedMatrix  # Loads Numba.

        self.is_nonzero = np.diag(covariance) > 0
        self.sd = np.sqrt(np.diag(covariance)[self.is_nonzero])
        relative_sd = np.clip(self.sd / np.exp(np.log(self.sd).mean()), 0.03, 30)
        self.scale = self.sd / relative_sd**0.35
        H = covariance[np.ix_(self.is_nonzero, self.is_nonzero)] / np.outer(self.scale, self.scale)
        values, basis = _compute_eigenpairs(H)
        self.H, self.min_eigenvalue = BandedMatrix(H), float(values[0])
        self.eigenvalues, self.basis = values[values > 0], basis[:, values > 0].astype(np.float32)
        self.typical_eigenvalue = float(np.exp(np.log(self.eigenvalues).mean()))
        self._dense_H, self.get_submatrix_resolvent = H, cache(self._compute_submatrix_resolvent)
        self.get_resolvent = cache(self._compute_resolvent)

    def _compute_resolvent(self, rho: float) -> "BandedMatrix":
        """Return ρ(H + ρ)⁻¹."""
        from raysweep.solvers.banded import BandedMatrix

        factor = self.basis * np.sqrt(self.eigenvalues / (self.eigenvalues + rho), dtype=np.float32)
        return BandedMatrix(np.eye(len(factor), dtype=np.float32) - factor @ factor.T)

    def _compute_submatrix_resolvent(self, rho: float, size: int) -> tuple[Array, "BandedMatrix"]:
        """Return the `size` columns of largest variance, and ρ(H + ρ)⁻¹ for H on those alone."""
        from raysweep.solvers.banded import BandedMatrix

        columns = np.sort(np.argsort(-self.sd, kind="stable")[:size])
        shifted = self._dense_H[np.ix_(columns, columns)] / rho + np.eye(size)
        return columns, BandedMatrix(np.linalg.inv(shifted))


def draw_orthogonal_normals(seed: int, dimension: int, count: int) -> Array:
    """Draw up to `count` standard normal vectors in orthogonal sets, with stratified lengths.

    Together with its negation, a complete set has exact moments up to the third, which removes
    most of the Monte Carlo error.
    """
    rng, set_size = np.random.default_rng(seed), min(dimension, count)
    Q, R = np.linalg.qr(rng.standard_normal((count // set_size, dimension, set_size)))
    directions = (Q * np.sign(np.diagonal(R, 0, 1, 2))[:, None]).mT.reshape(-1, dimension)
    levels = (rng.permutation(len(directions)) + rng.random(len(directions))) / len(directions)
    squares = gammaincinv(dimension / 2, levels)
    return (directions * np.sqrt(squares * dimension / squares.mean())[:, None]).astype(np.float32)


class SampledColumns(ColumnSide):
    """û = argmin c·u·Σu/2 − (d·Σb + s·Σ^½Z)·u + λ Σ r(u_j), averaged over the fixed draws ±Z.

    `b` has a single row, or one placement for each row of `Z`.
    """

    accuracy = SAMPLED
    workspace_size = 2**16

    def __init__(
        self, covariance: FactorisedCovariance, b: Array, n: int, l1_ratio: float, Z: Array
    ) -> None:
        self.covariance, self.n, self.p, self.Z = covariance, n, b.shape[1], Z
        b = np.vstack([b, b]) if len(b) > 1 else b
        self.b, self.penalty = b[:, covariance.is_nonzero].copy(), ElasticNet(l1_ratio)
        self.covariance_b = covariance.scale * covariance.H.multiply_rows(covariance.scale * self.b)
        divisor = len(b) * n
        self.rho = np.array([np.vdot(self.covariance_b, self.b) / divisor])
        self.mean_variance = np.array([np.sum(covariance.sd**2) / self.p])
        self.signal_fraction, self.signal_energy = np.mean(b != 0), np.vdot(b, b) / divisor
        self.zero_column_risk = np.sum(b[:, ~covariance.is_nonzero] ** 2) / divisor
        self.g = self._transform_draws(np.sqrt(covariance.eigenvalues))
        self._offsets: dict[float, Array] = {}

    def compute_moments(self, field: EffectiveField, lam: Array) -> ColumnMoments:
        table = np.array([self._compute_point_moments(*x) for x in _stack_points(field, lam)]).T
        return ColumnMoments(*table[:4, :, None], *table[4:])

    def sample_coordinates(self, field: EffectiveField, lam: Array) -> Array:
        coordinates = np.zeros((len(lam), 2 * len(self.Z), self.p))
        for out, point in zip(coordinates, _stack_points(field, lam), strict=True):
            out[:, : self.b.shape[1]] = self._solve_columns(*point)[0]
        return coordinates.reshape(len(lam), -1)

    def _transform_draws(self, gains: Array) -> Array:
        """Return the draws Z, multiplied by `gains` along the eigenvectors of H."""
        return (self.Z * gains.astype(np.float32)) @ self.covariance.basis.T

    def _solve_columns(
        self, c: float, s: float, d: float, lam: float
    ) -> tuple[Array, Array, Array]:
        """Return û, scale·(û − b) and their column sums. The rows are for Z, then for −Z."""
        from raysweep.theory.columns.splitting_kernels import summarize_fits  # Loads Numba.

        covariance, a = self.covariance, self.penalty.l1_ratio
        scale, eigenvalues = covariance.scale, covariance.eigenvalues
        t, mu = lam * a / (s * scale), lam * (1 - a) / (c * scale**2)
        rho = splitting.choose_step_size(
            t, mu, covariance.min_eigenvalue, covariance.typical_eigenvalue
        )
        b = d * scale * self.b / s
        fits = self._solve_screened(b, t, mu, rho)
        if fits is None:
            if rho not in self._offsets:
                offset = self._transform_draws(np.sqrt(eigenvalues) / (eigenvalues + rho))
                self._offsets[rho] = np.vstack([offset, -offset])
            multiply = covariance.get_resolvent(rho).multiply_rows
            fits = splitting.solve_elastic_nets(multiply, self._offsets[rho], b, t, mu, rho)
        return summarize_fits(*fits, self.b, self.covariance_b, self.g, scale, c, s, d)

    def _solve_screened(
        self, b: Array, t: Array, mu: Array, rho: float
    ) -> tuple[Array, Array] | None:
        """Solve as `solve_elastic_nets` does, with the columns of small variance fixed at 0.

        Returns:
            None if that saves little, or if a fixed column violates its optimality condition.
        """
        covariance = self.covariance
        kept_count = np.count_nonzero(t * covariance.scale < SCREENING_THRESHOLD * covariance.sd)
        size = 32 * (int(kept_count) // 32 + 1)
        # Dividing by a small ρ would magnify the resolvent's rounding error.
        if size > 0.9 * len(t) or rho < 0.05 or np.ptp(covariance.sd) < 0.1 * covariance.sd.max():
            return None
        columns, resolvent = covariance.get_submatrix_resolvent(rho, size)
        g, e = np.vstack([self.g, -self.g]), -b.astype(np.float32)
        e[:, columns] = 0
        offset = resolvent.multiply_rows(
            (g - covariance.H.multiply_rows(e))[:, columns]
        ) / np.float32(rho)
        e, is_active = np.broadcast_to(e, g.shape).copy(), np.zeros(g.shape, dtype=bool)
        e[:, columns], is_active[:, columns] = splitting.solve_elastic_nets(
            resolvent.multiply_rows, offset, b[:, columns], t[columns], mu[columns], rho
        )
        is_optimal = np.abs(g - covariance.H.multiply_rows(e)).max(axis=0) <= t
        is_optimal[columns] = True
        return (e, is_active) if is_optimal.all() else None

    def _compute_score_variance(self, x: Array) -> float:
        """Return E x·Hx/n over the rows of `x`."""
        squares = np.einsum("ij,ij->i", self.covariance.H.multiply_rows(x), x)
        return float(squares.sum(dtype=float)) / (len(x) * self.n)

    def _compute_point_moments(self, c: float, s: float, d: float, lam: float) -> list[float]:
        """Return the fields of `ColumnMoments` at one point, in order."""
        u, scaled_error, sums = self._solve_columns(c, s, d, lam)
        stein_sum, R, risk, l1_norm, squared_norm, support, true_support = sums.sum(1) / len(u)
        P, R, a = self._compute_score_variance(scaled_error), R / self.n, self.penalty.l1_ratio
        q = P + 2 * R - self.rho[0]
        if d != c:
            q = self._compute_score_variance(u * self.covariance.scale)
        return [
            *(stein_sum / (s * self.n), P, max(q, 0), R, 0),
            risk / self.n + self.zero_column_risk,
            (a * l1_norm + (1 - a) * squared_norm / 2) / self.n,
            *(support / self.p, true_support / self.p),
            float(compute_empty_probability(sums[5] / len(u), np.ones(u.shape[1]))),
        ]


def _stack_points(field: EffectiveField, lam: Array) -> Array:
    """Return one row (c, s, d, λ) per point."""
    return np.column_stack([field.c, np.sqrt(field.s2), field.d, lam])
