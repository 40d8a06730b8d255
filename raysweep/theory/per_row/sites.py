"""The unknowns of the per-row equations.

A site is a row, with the vector a = x_i, or a column, with a = e_j. Every array has one entry per
site along its first axis. The second axis has one entry per placement of the signal in `gamma`,
`mu` and `mean`, and a single entry in the others, which all placements share.
"""

from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array


class Sites(NamedTuple):
    """Each site's precision d, field γ and field variance s."""

    d: Array
    gamma: Array
    s: Array


class Marginals(NamedTuple):
    """The response h = aᵀGa of each score a·β̂ to a field, and the score's mean and variance."""

    h: Array
    mean: Array
    variance: Array


class Cavities(NamedTuple):
    """Without its own site, a score is N(mu, v) and responds to a field by `chi`."""

    chi: Array
    mu: Array
    v: Array


def compute_cavities(marginals: Marginals, sites: Sites) -> Cavities:
    """Remove each site's own contribution from its marginal."""
    h, mean, variance = marginals
    h = np.maximum(h, 1e-30)  # A row at the column means has h = 0.
    retention = np.maximum(1 - sites.d * h, 1e-12)
    v = np.maximum(variance - h**2 * sites.s, 1e-12 * variance).clip(1e-60)
    return Cavities(h / retention, (mean - h * sites.gamma) / retention, v / retention**2)
