"""A network with random weights, and the moments of its Gaussian equivalent model.

The symbols W, ρ0, ρ1, ρ2 and α are those of docs/random_features.md.
"""

import math
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.model.activations import ODD_ACTIVATIONS, Activation, apply_activation
from raysweep.model.distributions import draw_normals
from raysweep.model.sigma import DiagonalSigma, LayerSigma, Sigma

Gains = tuple[tuple[float, float], ...]
NODE_COUNT, OFFSET_COUNT = 8000, 129
RELATIVE_ZERO = 1e-12
"""A squared mean or a residual variance below this fraction of the variance is rounding error."""


class Layer(NamedTuple):
    """ρ0, ρ1 and ρ2 of a unit, tabulated at `offsets`: values of the mean of the unit's input.

    `variance` and `squared_mean` are averages over the units.
    """

    offsets: Array
    rho0: Array
    rho1: Array
    rho2: Array
    variance: float
    squared_mean: float


@dataclass(frozen=True, eq=False)
class EquivalentNetwork:
    """Layers u ↦ u·factor + noise_scale·g with standard normal g. The last one adds `mean`."""

    factors: list[Array]
    noise_scales: list[Array]
    mean: Array

    def build_sigmas(self) -> list[Sigma]:
        """Return the covariance Σ_l of each layer."""
        sigmas: list[Sigma] = [DiagonalSigma(np.ones(len(self.factors[0])))]
        for factor, noise_scale in zip(self.factors, self.noise_scales, strict=True):
            sigmas.append(LayerSigma(sigmas[-1], factor, noise_scale**2))
        return sigmas[1:]

    def apply_linear_part(self, inputs: Array) -> Array:
        """Return the covariance of the features with θ·z₀, for each row θ of `inputs`."""
        return reduce(np.matmul, self.factors, inputs)

    def draw_features(self, rng: np.random.Generator, z: Array) -> Array:
        """Draw the last layer for the inputs `z`."""
        for factor, noise_scale in zip(self.factors, self.noise_scales, strict=True):
            z = z @ factor
            noise = draw_normals(rng, z.shape)
            noise *= noise_scale
            z += noise
        return np.add(z, self.mean, out=z) if self.mean.any() else z


@dataclass(frozen=True, eq=False)
class Network:
    """The dimensions `sizes`, from the input to the features, and the moments of the `layers`."""

    sizes: tuple[int, ...]
    layers: tuple[Layer, ...]

    @property
    def has_mean(self) -> bool:
        """Whether any layer has a non-zero mean."""
        return any(layer.squared_mean for layer in self.layers)

    @property
    def gains(self) -> Gains:
        """(ρ1, ρ2) for each layer, if they are equal for all of its units."""
        if any(len(layer.offsets) > 1 for layer in self.layers):
            raise InputError("the spectrum of several layers needs an activation with mean 0.")
        return tuple((float(layer.rho1[0]), float(layer.rho2[0])) for layer in self.layers)

    def build_equivalent(self, weights: list[Array]) -> EquivalentNetwork:
        """Return the Gaussian equivalent model for the matrices Wᵀ in `weights`."""
        mean, factors, noise_scales = np.zeros(self.sizes[0]), [], []
        for W, layer in zip(weights, self.layers, strict=True):
            offsets = mean @ W
            mean, rho1, rho2 = (
                np.interp(offsets, layer.offsets, x) for x in (layer.rho0, layer.rho1, layer.rho2)
            )
            factors.append(rho1 * W)
            noise_scales.append(rho2)
        return EquivalentNetwork(factors, noise_scales, mean)


@lru_cache(maxsize=64)
def compute_layers(activation: Activation, depth: int) -> tuple[Layer, ...]:
    """Return the moments of each of `depth` layers, whose first has standard normal inputs."""
    layers, variance, squared_mean = [], 1.0, 0.0
    for index in range(depth):
        alpha = math.sqrt(variance)
        if activation in ODD_ACTIVATIONS:
            layer = _integrate_odd_layer(activation, alpha)
        else:
            layer = _integrate_layer(activation, alpha, math.sqrt(squared_mean))
        variance, squared_mean = layer.variance, layer.squared_mean
        if not 1e-20 * squared_mean < variance < 1e20:
            raise InputError(
                f"activation must give features that vary, with a variance below 1e20; in layer "
                f"{index + 1} they have the variance {variance:.3g}."
            )
        layers.append(layer)
    return tuple(layers)


def _integrate_odd_layer(activation: Activation, alpha: float) -> Layer:
    # Both integrands are even, and on (0, 10) they are smooth even for `sign`.
    nodes, weights = np.polynomial.legendre.leggauss(200)
    z = 5 * (nodes + 1)
    weights = 10 * weights * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    values = apply_activation(activation, alpha * z)
    covariance, variance = float(weights @ (z * values)), float(weights @ values**2)
    table = np.array([[0], [0], [covariance / alpha], [math.sqrt(variance - covariance**2)]])
    return Layer(table[0], table[1], table[2], table[3], variance, 0.0)


def _integrate_layer(activation: Activation, alpha: float, offset_scale: float) -> Layer:
    """Return the layer whose units have the inputs N(offset, α²), for offsets N(0, scale²)."""
    # A uniform rule does not depend on where the activation has kinks.
    z = (np.arange(NODE_COUNT) + 0.5 - NODE_COUNT / 2) * (20 / NODE_COUNT)
    grid = np.linspace(-6, 6, OFFSET_COUNT) if offset_scale else np.zeros(1)
    weights, masses = (np.exp(-(x**2) / 2) / np.exp(-(x**2) / 2).sum() for x in (z, grid))
    values = apply_activation(activation, offset_scale * grid[:, None] + alpha * z)
    mean, covariance = values @ weights, values @ (weights * z)
    variance = (values - mean[:, None]) ** 2 @ weights
    mean[mean**2 <= RELATIVE_ZERO * variance] = 0
    residual = variance - covariance**2
    rho2 = np.sqrt(np.where(residual > RELATIVE_ZERO * variance, residual, 0))
    averages = float(masses @ variance), float(masses @ mean**2)
    return Layer(offset_scale * grid, mean, covariance / alpha, rho2, *averages)


def build_network(activation: Activation, sizes: tuple[int, ...]) -> Network:
    return Network(sizes, compute_layers(activation, len(sizes) - 1))


def draw_weights(sizes: tuple[int, ...], rng: np.random.Generator) -> list[Array]:
    """Draw Wᵀ for each layer."""
    weights = [draw_normals(rng, shape) for shape in pairwise(sizes)]
    for W in weights:
        W *= 1 / math.sqrt(len(W))
    return weights
