"""The column side for a rotation-invariant covariance, which reduces to a scalar problem.

û solves a scalar problem with curvature g and a field of variance S². These are the auxiliary
unknowns, stored as log(g/c) and log(S²/s²). In the eigenbasis, at the eigenvalue σ, the same û is

    (α·d·σ·b + α·s·√σ·Z + W)/D,   with α = g·E dû/dh,  W = g·û − α·h,  D = α·c·σ + (1 − α)·g.

This form is finite from an empty support (α = 0) to a full one (α = 1).
Letters follow docs/theory.md.
"""

from dataclasses import replace

import numpy as np

from raysweep.arrays import Array
from raysweep.model.penalties import Penalty
from raysweep.theory.atoms import Atoms
from raysweep.theory.columns.separable import SeparableColumns
from raysweep.theory.interfaces import ColumnMoments, EffectiveField
from raysweep.theory.system import NUMERICAL, QUADRATURE


class InvariantColumns(SeparableColumns):
    """The `atoms` have variance 1, and `spectrum` holds eigenvalues and their masses."""

    def __init__(self, atoms: Atoms, n: int, p: int, penalty: Penalty, spectrum: Atoms) -> None:
        super().__init__(atoms, n, p, penalty)
        self.eigenvalues, self.masses = spectrum
        self.mean_variance = np.array([self.eigenvalues @ self.masses])
        self.rho = self.signal_energy * self.mean_variance
        # At the eigenvalue 0, D is proportional to 1 − α, which loses precision as λ → 0.
        self.accuracy |= QUADRATURE if self.eigenvalues.min() > 0 else NUMERICAL

    def get_initial_auxiliary(self) -> Array:
        return np.log(np.repeat(self.mean_variance / 2, 2))

    def compute_moments(self, field: EffectiveField, lam: Array) -> ColumnMoments:
        scalar_field = _build_scalar_field(field)
        moments = super().compute_moments(scalar_field, lam)
        c, s2, d, g, S2 = field.c, field.s2, field.d, scalar_field.c, scalar_field.s2
        sigma, kappa, energy = self.eigenvalues, self.kappa, self.signal_energy
        alpha = np.minimum(g * moments.V / kappa, 1)
        D = alpha * c * sigma + (1 - alpha) * g

        def compute_mean(terms: Array) -> Array:
            """Return the mean of `terms` over the spectrum."""
            return terms @ self.masses[:, None]

        def compute_Wb(gain: Array, ub: Array) -> Array:
            """Return κ E W·b, from `ub` = κ E û·b."""
            return g * (ub - alpha * gain / c * energy)

        def compute_score_variance(gain: Array, uu: Array, ub: Array) -> Array:
            """Return κ E σ·û² from κ E û² and κ E û·b. `gain` is d for û, and d − c for û − b."""
            bias, signal = alpha * gain / c, alpha * gain * sigma
            W2 = g**2 * (uu - 2 * bias * ub + bias**2 * energy) - kappa * alpha**2 * S2
            signal_terms = signal**2 * energy + 2 * signal * compute_Wb(gain, ub)
            terms = signal_terms + kappa * alpha**2 * s2 * sigma
            return np.maximum(compute_mean(sigma * (terms + W2) / D**2), 0)

        # The extrinsic variance of the scalar problem, about the signal (d/c)·b.
        shift = (d - c) / c
        shifted_error = moments.P - 2 * shift * (moments.R - energy) + shift**2 * energy
        extrinsic_variance = g**2 * shifted_error / kappa - alpha**2 * S2
        deviation = c * (self.mean_variance - sigma) / (D * compute_mean(D))
        dispersion = compute_mean((deviation - compute_mean(deviation)) ** 2)
        variance = compute_mean(sigma / D**2) + extrinsic_variance / s2 * dispersion
        m, m_sigma = compute_mean(1 / D), compute_mean(sigma / D)
        return replace(
            moments,
            V=kappa * alpha * m_sigma,
            P=compute_score_variance(d - c, moments.P, moments.R - energy),
            q=compute_score_variance(d, moments.q, moments.R),
            R=compute_mean(sigma * (alpha * d * sigma * energy + compute_Wb(d, moments.R)) / D),
            auxiliary=np.log(np.hstack([m_sigma / m, variance / m**2])),
        )

    def sample_coordinates(self, field: EffectiveField, lam: Array) -> Array:
        return super().sample_coordinates(_build_scalar_field(field), lam)


def _build_scalar_field(field: EffectiveField) -> EffectiveField:
    """Return the field of the scalar problem, in which c is g and s² is S²."""
    c_ratio, s2_ratio = np.hsplit(np.exp(field.auxiliary), 2)
    return EffectiveField(field.c * c_ratio, field.s2 * s2_ratio, field.d * c_ratio, field.e)
