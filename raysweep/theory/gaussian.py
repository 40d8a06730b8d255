"""Gaussian integrals: closed forms, quadrature rules and quasi-random points."""

import numpy as np
from scipy.special import ndtr, ndtri

from raysweep.arrays import Array

MIN_POSITIVE = 1e-150
"""Replaces 0 in a denominator or a logarithm. Its square does not underflow."""

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


def compute_density(x: Array) -> Array:
    """Return the standard normal density φ(x)."""
    return np.exp(-0.5 * x * x) * (2 * np.pi) ** -0.5


def compute_tail_terms(mean: Array, scale: Array) -> tuple[Array, Array]:
    """Return Φ(mean/scale) and scale·φ(mean/scale), which give the moments of (mean + scale·Z)₊."""
    ratio = np.clip(mean / scale, -37, 37)
    is_nonzero = ratio > -37
    return ndtr(ratio) * is_nonzero, scale * compute_density(ratio) * is_nonzero


def compute_partial_moments(mean: Array, scale: Array) -> tuple[Array, Array, Array]:
    """Return E[x^k; x > 0] for k = 0, 1, 2 and x ~ N(mean, scale²)."""
    mass, boundary_term = compute_tail_terms(mean, scale)
    first_moment = mean * mass + boundary_term
    return mass, first_moment, mean * first_moment + scale * scale * mass


def build_panel_rule(edges: Array) -> tuple[Array, Array]:
    """Return Gauss–Legendre nodes and weights between consecutive `edges`, along the last axis."""
    half_width = np.diff(edges)[..., None] / 2
    shape = (*edges.shape[:-1], -1)
    nodes = edges[..., :-1, None] + half_width * (1 + _NODES)
    return nodes.reshape(shape), (half_width * _WEIGHTS).reshape(shape)


def build_uniform_rule(node_count: int) -> tuple[Array, Array]:
    """Return equally spaced nodes and weights for E g(Z), suited to a g with unknown kinks."""
    nodes = np.linspace(-7, 7, node_count)
    return nodes, compute_density(nodes) / compute_density(nodes).sum()


def generate_quasi_normals(count: int, shift: Array) -> Array:
    """Return a Kronecker sequence of standard normal vectors, shifted in the unit cube."""
    dimension = len(shift)
    root = 2.0
    for _ in range(60):
        root = (1 + root) ** (1 / (dimension + 1))
    points = (shift + np.arange(count)[:, None] * root ** -np.arange(1.0, dimension + 1)) % 1
    return ndtri(np.clip(points, 1e-12, 1 - 1e-12))
