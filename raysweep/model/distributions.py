"""Scalar distributions of mean 0 and variance 1, for the entries of a design and for the noise."""

import math
from dataclasses import dataclass

import numpy as np

from raysweep import validation
from raysweep.arrays import Array

DISTRIBUTION_NAMES = (
    "gaussian",
    "rademacher",
    "uniform",
    "sparse",
    "student_t",
    "laplace",
    "exponential",
)


def draw_normals(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Draw independent N(0, 1) values."""
    out = np.empty(shape)
    if not _should_use_kernel(rng, out.size):
        return rng.standard_normal(out=out)
    from raysweep.model import kernels

    kernels.fill_array(kernels.fill_normal, rng, out.reshape(-1))
    return out


def _draw_student_t(rng: np.random.Generator, df: float, shape: tuple[int, ...]) -> Array:
    values = draw_normals(rng, shape)
    if not _should_use_kernel(rng, values.size):
        return values * np.sqrt((df / 2 - 1) / rng.standard_gamma(df / 2, shape))
    from raysweep.model import kernels

    kernels.fill_array(kernels.scale_to_student_t, rng, df, values.reshape(-1))
    return values


def _should_use_kernel(rng: np.random.Generator, size: int) -> bool:
    """Return whether a kernel is faster than NumPy. Both give the same values."""
    return size >= 1000 and isinstance(rng.bit_generator, np.random.SFC64)


def draw_bits(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Draw independent Bernoulli(1/2) values as int8, using one random bit for each."""
    size = math.prod(shape)
    raw_bits = rng.bit_generator.random_raw(size // 64 + 1)
    return np.unpackbits(raw_bits.view(np.uint8), count=size).view(np.int8).reshape(shape)


def draw_signs(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Draw independent Rademacher (±1) values as int8."""
    return 2 * draw_bits(rng, shape) - 1


@dataclass(frozen=True)
class ScalarDistribution:
    """A distribution with mean 0 and variance 1.

    Args:
        kind: One of `DISTRIBUTION_NAMES`.
        df: The degrees of freedom of `student_t`.
        density: The probability that a `sparse` value is nonzero.
    """

    kind: str
    df: float
    density: float

    def __post_init__(self) -> None:
        validation.validate_choice("law", self.kind, DISTRIBUTION_NAMES)
        validation.validate_number("df", self.df, 2, strict=True)
        validation.validate_number("density", self.density, 1e-9, 1)

    def identity(self) -> object:
        return self.kind, {"student_t": self.df, "sparse": self.density}.get(self.kind)

    def draw_values(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        match self.kind:
            case "gaussian":
                return draw_normals(rng, shape)
            case "rademacher":
                return draw_signs(rng, shape).astype(float)
            case "uniform":
                return rng.uniform(-math.sqrt(3), math.sqrt(3), shape)
            case "sparse":
                is_nonzero = rng.random(shape) < self.density
                return is_nonzero * draw_signs(rng, shape) / self.density**0.5
            case "student_t":
                return _draw_student_t(rng, float(self.df), shape)
            case "laplace":
                return rng.standard_exponential(shape) * draw_signs(rng, shape) / math.sqrt(2)
        return rng.standard_exponential(shape) - 1

    def compute_mixture_components(self) -> tuple[Array, Array, Array]:
        """Return the means, scales and weights of an equal Gaussian mixture or quadrature rule."""
        match self.kind:
            case "gaussian":
                return np.zeros(1), np.ones(1), np.ones(1)
            case "rademacher":
                return np.array([-1.0, 1.0]), np.zeros(2), np.full(2, 0.5)
            case "uniform":
                nodes, weights = np.polynomial.legendre.leggauss(64)
                return math.sqrt(3) * nodes, 0 * nodes, weights / 2
            case "sparse":
                d = self.density
                return np.array([-1, 0, 1]) / d**0.5, np.zeros(3), np.array([d / 2, 1 - d, d / 2])
            case "student_t":
                g, weights = _build_gamma_quadrature(self.df / 2, 96)
                return 0 * g, np.sqrt((self.df / 2 - 1) / g), weights
            case "laplace":
                g, weights = _build_gamma_quadrature(1, 64)
                return 0 * g, np.sqrt(g), weights
        g, weights = _build_gamma_quadrature(1, 256)
        return g - 1, 0 * g, weights


def _build_gamma_quadrature(shape: float, node_count: int) -> tuple[Array, Array]:
    """Return the nodes and weights of the trapezoid rule in log g, for g ~ Gamma(shape).

    The left tail is long enough to integrate 1/g.
    """
    left_tail = 7 / math.sqrt(shape) + (14 if shape == 1 else min(14 / (shape - 1), 50))
    t = np.linspace(-left_tail, math.log1p(7 / math.sqrt(shape) + 20 / shape), node_count)
    weights = np.exp(shape * (t - np.expm1(t)))
    return shape * np.exp(t), weights / weights.sum()
