"""The columns' side of the per-row equations, for the summed penalty l1·|β| + l2·β²/2."""

from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array
from raysweep.theory.gaussian import compute_partial_moments
from raysweep.theory.per_row.sites import Cavities, Sites

MIN_SLOPE, MAX_SLOPE = 1e-5, 1 - 1e-6
"""The bounds on α = E dz/do of a column, which keep its precision finite and positive."""


class CoefficientMoments(NamedTuple):
    """Pr(z ≠ 0), E z, E|z| and E z² of each coefficient z."""

    support: Array
    mean: Array
    magnitude: Array
    square: Array


def integrate_penalty(cavities: Cavities, l1: Array, l2: float) -> CoefficientMoments:
    """Return the moments of the proximal map of χ times the penalty, at o ~ N(μ, v)."""
    chi, mu, v = cavities
    upper, lower = (compute_partial_moments(x - chi * l1, np.sqrt(v)) for x in (mu, -mu))
    divisor = 1 + chi * l2
    return CoefficientMoments(
        upper[0] + lower[0],
        (upper[1] - lower[1]) / divisor,
        (upper[1] + lower[1]) / divisor,
        (upper[2] + lower[2]) / divisor**2,
    )


def compute_column_sites(cavities: Cavities, l1: Array, l2: float, label_scale: float) -> Sites:
    """Return the sites that reproduce the response, mean and variance of each coefficient."""
    chi, mu, v = cavities
    support, mean, _, square = integrate_penalty(cavities, l1, l2)
    # An unused column still responds by αχ, so the bound falls where the threshold χ·l1 is large.
    min_slope = MIN_SLOPE * np.clip(label_scale / (chi * l1), 1e-3, 1)
    alpha = np.clip(support.mean(axis=1, keepdims=True) / (1 + chi * l2), min_slope, MAX_SLOPE)
    s = ((square - mean**2).mean(axis=1, keepdims=True) / alpha**2 - v) / chi**2
    return Sites((1 / alpha - 1) / chi, (mean / alpha - mu) / chi, np.maximum(s, 0))
