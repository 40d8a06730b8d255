"""The distribution of a whitened row's mean square, as a quadrature rule."""

import math
from dataclasses import dataclass

import numpy as np

from raysweep.arrays import Array

MAX_NODE_COUNT = 6


@dataclass(frozen=True, eq=False)
class RowNormLaw:
    """The values `nodes` of ‖Σ^−½x‖²/p, normalised to mean 1, and their probabilities `weights`."""

    nodes: Array
    weights: Array

    @property
    def variance(self) -> float:
        return float(self.weights @ (self.nodes - 1) ** 2)

    def mix_with(self, other: "RowNormLaw", fraction: float) -> "RowNormLaw":
        """Return the law of a row that is from `other` with probability `fraction`."""
        weights = np.r_[(1 - fraction) * self.weights, fraction * other.weights]
        return build_law(np.r_[self.nodes, other.nodes], weights)


def build_law(values: Array, weights: Array) -> RowNormLaw:
    """Return the Gauss rule in t = log(1 + value/mean) for non-negative `values` with `weights`.

    The rule is exact for at most `MAX_NODE_COUNT` distinct values. Unlike the means of quantile
    bins it keeps the variance, and the logarithm keeps a heavy tail from taking all nodes.
    """
    weights = weights / weights.sum()
    t = np.log1p(values / (weights @ values or 1))
    basis = np.sqrt(weights)[None]
    while len(basis) < MAX_NODE_COUNT:  # The Lanczos recurrence.
        vector = t * basis[-1]
        for _ in range(2):  # The second pass removes the rounding error of the first.
            vector = vector - (basis @ vector) @ basis
        if (norm := np.linalg.norm(vector)) < 1e-9:
            break
        basis = np.vstack([basis, vector / norm])
    t_nodes, vectors = np.linalg.eigh((basis * t) @ basis.T)
    nodes, masses = np.expm1(np.where(t_nodes > 1e-12, t_nodes, 0)), vectors[0] ** 2
    return RowNormLaw(nodes / (masses @ nodes) if nodes.any() else np.ones(1), masses)


def build_chi_square_law(variance: float) -> RowNormLaw:
    """Return χ²_k/k for k = 2/`variance`, by the midpoint rule in its square root."""
    if variance < 1e-9:
        return RowNormLaw(np.ones(1), np.ones(1))
    k = 2 / variance
    edges = np.linspace(max(math.sqrt(k) - 7, 0), math.sqrt(k) + 7, 257)
    radii = (edges[1:] + edges[:-1]) / 2
    log_density = (k - 1) * np.log(radii) - radii**2 / 2
    return build_law(radii**2, np.exp(log_density - log_density.max()))
