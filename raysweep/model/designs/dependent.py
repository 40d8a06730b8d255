"""Isotropic designs whose dependence has no block structure."""

import math
from dataclasses import dataclass, replace

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.model.asymptotic_models import AsymptoticModel, RowType, SeparableModel
from raysweep.model.designs.base import IsotropicDesign
from raysweep.model.distributions import draw_normals, draw_signs
from raysweep.model.population import Population


@dataclass(frozen=True)
class Elliptical(IsotropicDesign):
    """Each row is a standard Gaussian vector times a random scale.

    Args:
        scales: The possible scales, which are normalised to mean square 1.
        weights: The probability of each scale.
    """

    name = "elliptical"
    scales: tuple[float, ...] = (0.0, 1.0)
    weights: tuple[float, ...] = (0.5, 0.5)

    def __post_init__(self) -> None:
        scales = validation.validate_numbers("scales", self.scales, 0)
        if not np.dot(
            validation.validate_proportions("weights", self.weights, "scales", scales), scales
        ):
            raise InputError(f"scales must not all be 0; got {self.scales}.")

    def identity(self) -> object:
        return self.name, {"scales": self.scales, "weights": self.weights}

    def normalize_scales(self) -> tuple[Array, Array]:
        """Return the scales with mean square 1, and their probabilities with sum 1."""
        scales, weights = (np.array(x, float, ndmin=1) for x in (self.scales, self.weights))
        weights /= weights.sum()
        return scales / math.sqrt(weights @ scales**2), weights

    def draw(self, rng: np.random.Generator, n: int, p: int) -> Array:
        scales, weights = self.normalize_scales()
        X = draw_normals(rng, (n, p))
        X *= rng.choice(scales, size=(n, 1), p=weights)
        return X

    def build_asymptotic_model(self, population: Population) -> AsymptoticModel | str:
        gaussian_model = population.build_gaussian_asymptotic_model()
        if not isinstance(gaussian_model, SeparableModel):
            return "The theory of scaled rows needs one output and a diagonal covariance."
        (row_type,) = gaussian_model.row_types
        row_types = tuple(
            RowType(float(weight), scale**2 * row_type.variances, row_type.noise)
            for scale, weight in zip(*self.normalize_scales(), strict=True)
            if weight > 0
        )
        return replace(gaussian_model, row_types=row_types)


@dataclass(frozen=True)
class Banded(IsotropicDesign):
    """Uncorrelated entries that are dependent exactly if they are at most `bandwidth` apart.

    Entry j is an independent sign, times √2 if the sum of the latent variables j to j + bandwidth
    is positive and times 0 otherwise. This is `functional` with a sliding window instead of blocks.

    Args:
        bandwidth: The largest distance between two dependent columns.
    """

    name = "banded"
    bandwidth: int = 10

    def __post_init__(self) -> None:
        validation.validate_integer("bandwidth", self.bandwidth, 0, 100_000)

    def identity(self) -> object:
        return self.name, {"bandwidth": self.bandwidth}

    def draw(self, rng: np.random.Generator, n: int, p: int) -> Array:
        window_size = int(self.bandwidth) + 1
        sums = rng.random((n, p + window_size))
        sums -= 0.5
        np.cumsum(sums, axis=1, out=sums)
        return math.sqrt(2) * (draw_signs(rng, (n, p)) * (sums[:, window_size:] > sums[:, :p]))
