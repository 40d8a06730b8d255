"""The noise that is added to linear labels."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.model.asymptotic_models import NoiseMixture
from raysweep.model.distributions import ScalarDistribution
from raysweep.model.streams import RandomStreams


@dataclass(frozen=True)
class Noise:
    """The distribution of ξ = y − Xβ0.

    Args:
        law: The name of a distribution, or a list of names that the rows cycle through.
        scale: The standard deviation.
        df: The degrees of freedom of `student_t`.
        density: The probability that a `sparse` value is nonzero.
        outlier_rate: The fraction of the rows, chosen at random, that are outliers.
        outlier_scale: The standard deviation in those rows.
        correlation: The correlation between any two outputs of a row.
    """

    law: str | tuple[str, ...] = "gaussian"
    scale: float = 1.0
    df: float = 5.0
    density: float = 0.1
    outlier_rate: float = 0.0
    outlier_scale: float | None = None
    correlation: float = 0.0

    def __post_init__(self) -> None:
        validation.validate_integer("The number of entries in noise.law", len(self.distributions))
        validation.validate_number("scale", self.scale, 0, 1e20)
        validation.validate_number("correlation", self.correlation, -1, 1, strict=True)
        validation.validate_number("outlier_rate", self.outlier_rate, 0, 1)
        if self.outlier_scale is not None:
            validation.validate_number("outlier_scale", self.outlier_scale, 0, 1e20)
        elif self.outlier_rate:
            raise InputError("outlier_rate above 0 needs a value for noise.outlier_scale.")

    @cached_property
    def distributions(self) -> tuple[ScalarDistribution, ...]:
        kinds = validation.to_tuple(self.law)
        return tuple(ScalarDistribution(kind, self.df, self.density) for kind in kinds)

    def identity(self) -> object:
        outliers = (self.outlier_rate, self.outlier_scale) if self.outlier_rate else None
        return self.distributions, self.scale, outliers, self.correlation

    @cached_property
    def is_gaussian(self) -> bool:
        """Whether the noise of every row is N(0, scale²)."""
        return not self.outlier_rate and all(d.kind == "gaussian" for d in self.distributions)

    def compute_variance(self, row_count: int) -> float:
        """Return E ξ_i², which is equal for all rows."""
        if not self.outlier_rate:
            return float(self.scale) ** 2
        return sum(fraction * scale**2 for fraction, scale in self._list_scales(row_count))

    def build_correlation_matrix(self, outputs: int) -> Array:
        return self.correlation + (1 - self.correlation) * np.eye(outputs)

    def draw_values(self, streams: RandomStreams, row_count: int, outputs: int) -> Array:
        """Draw ξ, of shape (row_count,) for one output and (row_count, outputs) for several."""
        rng = streams("noise", self.distributions, row_count, outputs)
        if outputs == len(self.distributions) == 1 and not self.outlier_rate:
            return self.scale * self.distributions[0].draw_values(rng, (row_count,))
        xi = np.empty((row_count, outputs))
        for offset, distribution in enumerate(self.distributions):
            rows = xi[offset :: len(self.distributions)]
            rows[:] = distribution.draw_values(rng, rows.shape)
        scales = np.full((row_count, 1), float(self.scale))
        if outlier_count := self._count_outliers(row_count):
            scales[rng.permutation(row_count)[:outlier_count]] = self.outlier_scale
        xi *= scales
        if outputs == 1:
            return xi[:, 0]
        return xi @ np.linalg.cholesky(self.build_correlation_matrix(outputs)).T

    def build_mixture(self, row_count: int, factor: float = 1.0) -> NoiseMixture:
        """Return the distribution of `factor` · ξ_i for a uniformly random row i."""
        blocks = []
        for offset, distribution in enumerate(self.distributions):
            means, scales, weights = distribution.compute_mixture_components()
            row_fraction = math.ceil((row_count - offset) / len(self.distributions)) / row_count
            for fraction, scale in self._list_scales(row_count):
                std = factor * scale
                blocks.append([std * means, std * scales, row_fraction * fraction * weights])
        components = np.hstack(blocks)
        return NoiseMixture(
            factor**2 * self.compute_variance(row_count), *components[:, components[2] > 0]
        )

    def _count_outliers(self, row_count: int) -> int:
        return round(self.outlier_rate * row_count)

    def _list_scales(self, row_count: int) -> list[tuple[float, float]]:
        """Return (fraction of rows, standard deviation) for regular rows and for outliers."""
        fraction = self._count_outliers(row_count) / row_count
        return [(1 - fraction, self.scale), (fraction, self.outlier_scale or 0.0)]
