"""The spectra of designs with dependent rows, in the form that the squared loss needs.

A spectrum enters the theory only through the curvature c(V), which is the R-transform of the
eigenvalues of X₀ᵀX₀/n at −V/κ. Letters follow docs/dependent_rows.md.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array

MAX_EIGENVALUE_COUNT = 600
"""Beyond this many, neighbouring eigenvalues of an autoregression share one node."""


class SpectralResponse(NamedTuple):
    """c(V), and the gains in s² = m1·σ² + m2·P and in train_error = m0·σ² + m1·P."""

    c: Array
    m0: Array
    m1: Array
    m2: Array


class RowSpectrum(ABC):
    """The singular values of an isotropic X₀ that is invariant under rotations from the right."""

    has_interpolation_peak = True
    """Whether the smallest singular value of a square X₀ tends to 0."""

    @abstractmethod
    def compute_response(self, V: Array, is_centered: bool) -> SpectralResponse:
        """Return the response at each V. If `is_centered`, the mean row has been subtracted."""

    @property
    def mean_row_variance(self) -> float:
        """n times the variance of the mean of a column of X₀."""
        return 1.0


@dataclass(frozen=True)
class AutoregressiveSpectrum(RowSpectrum):
    """`n` Gaussian rows, of which rows i and j have the correlation T_ij = correlation^|i−j|."""

    n: int
    correlation: float

    @property
    def mean_row_variance(self) -> float:
        rho, n = self.correlation, self.n
        return (1 + rho) / (1 - rho) - 2 * rho * (1 - rho**n) / (n * (1 - rho) ** 2)

    @cached_property
    def _eigenvalues(self) -> tuple[Array, Array]:
        """The eigenvalues of T in decreasing order, and their multiplicities."""
        n, rho = self.n, abs(self.correlation)
        edges = np.arange(1.0, n + 2) if n <= MAX_EIGENVALUE_COUNT else self._list_group_edges()
        index = (edges[:-1] + edges[1:] - 1) / 2
        # Eigenvalue k is the spectral density at the frequency where `phase` equals kπ.
        frequency = np.full(len(index), np.pi / 2)
        for step in np.pi / 2.0 ** np.arange(2, 56):
            shift = np.arctan2(rho * np.sin(frequency), 1 - rho * np.cos(frequency))
            phase = (n + 1) * frequency + 2 * shift
            frequency += np.where(phase < np.pi * index, step, -step)
        denominator = (1 - rho) ** 2 + 4 * rho * np.sin(frequency / 2) ** 2
        return (1 - rho**2) / denominator, np.diff(edges)

    def _list_group_edges(self) -> Array:
        """Return the first index of each group of eigenvalues. The largest are not grouped."""
        return np.unique(np.geomspace(1, self.n + 1, MAX_EIGENVALUE_COUNT).round())

    def get_row_variances(self, is_centered: bool) -> tuple[Array, Array]:
        """Return the variances of the rows in the eigenbasis of T, and their counts over n."""
        variances, counts = self._eigenvalues
        trace = float(self.n)
        if is_centered:
            # Centring removes the eigenvector that is nearest to the constant vector.
            counts = counts.copy()
            counts[0 if self.correlation >= 0 else -1] -= 1
            trace -= self.mean_row_variance
        return variances * trace / (variances @ counts), counts / self.n

    def compute_response(self, V: Array, is_centered: bool) -> SpectralResponse:
        t, fractions = self.get_row_variances(is_centered)
        k = 1 / (1 + V[..., None] * t)
        k2 = k * k
        return SpectralResponse(k @ (fractions * t), *(k2 @ (fractions * t**i) for i in range(3)))


@dataclass(frozen=True)
class OrthogonalSpectrum(RowSpectrum):
    """A block with `n` rows of a random orthogonal matrix of order `size`, times √size."""

    has_interpolation_peak = False
    n: int
    size: int

    def compute_response(self, V: Array, is_centered: bool) -> SpectralResponse:
        omega, scale = (self.n - is_centered) / self.size, self.size / self.n
        if omega == 1:  # X₀ᵀX₀ = nI. The general form is 0/0 at V = 1.
            return SpectralResponse(np.ones_like(V), 1 - 2 * V, np.ones_like(V), np.zeros_like(V))
        root = np.sqrt((1 - V) ** 2 + 4 * V * (1 - omega))
        r = 2 * omega / (1 + V + root)
        c, residual_fraction = scale * r, 1 - V * r
        m1 = c * residual_fraction / root
        return SpectralResponse(c, m1 * (1 - 2 * V * r), m1, c * (1 - r) / root)
