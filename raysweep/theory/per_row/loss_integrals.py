"""Gaussian averages of the built-in losses. A row's fitted score is z = o + χf for o ~ N(μ, v)."""

import math
from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import kernel
from raysweep.model.capabilities import LossCapabilities
from raysweep.theory.gaussian import compute_partial_moments
from raysweep.theory.per_row.sites import Cavities

KINK_WIDTH = 1e-3
"""The kink of the absolute and hinge losses is rounded over this fraction of the labels' scale.

Without it the equations are singular where many rows share a kink, as they do when β̂ = 0.
"""

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


class LossMoments(NamedTuple):
    """E f, E f², −E df/do, E loss(y, z) and, for the losses of a residual, E (y − z)²."""

    f: Array
    f2: Array
    slope: Array
    loss: Array
    squared_residual: Array | float = 0.0


def integrate_loss(
    loss: LossCapabilities,
    y: Array,
    cavities: Cavities,
    label_scale: float,
    rule: tuple[Array, Array] = (_NODES, _WEIGHTS),
) -> LossMoments:
    """Return the moments for the label y. It broadcasts to the shape of μ.

    `rule` holds the standard normal nodes and weights for the logistic loss.
    """
    chi, mu, v = cavities
    if loss.is_squared:
        f = (y - mu) / (1 + chi)
        f2 = f**2 + v / (1 + chi) ** 2
        return LossMoments(f, f2, 1 / (1 + chi), f2 / 2, f2)
    if loss.is_logistic:
        f, f2, slope, value = _integrate_logistic(y * mu, np.sqrt(v[:, 0]), chi[:, 0].copy(), *rule)
        return LossMoments(y * f, f2, slope, value)
    if loss.is_hinge:
        # y·f = clip((1 − yo)/width, 0, 1), which is a symmetric clip around 1/2.
        width = chi + KINK_WIDTH
        f, f2, mass, upper, _ = _integrate_clip((1 - y * mu) / width - 0.5, v**0.5 / width, 0.5)
        return LossMoments(y * (f + 0.5), f2 + f + 0.25, mass / width, width * upper[1])
    assert loss.threshold is not None
    delta, H = loss.threshold, 1.0 if loss.is_smooth else KINK_WIDTH * label_scale
    width = chi + H
    f, f2, mass, upper, lower = _integrate_clip((y - mu) / width, v**0.5 / width, delta)
    # The residual y − z is H·f plus the excess of y − o over ±δ·width.
    excess, squared_excess = width * (upper[1] + lower[1]), width**2 * (upper[2] + lower[2])
    squared_residual = H**2 * f2 + 2 * H * delta * excess + squared_excess
    return LossMoments(f, f2, mass / width, H * f2 / 2 + delta * excess, squared_residual)


def get_slope_at_zero(loss: LossCapabilities) -> float:
    """Return −loss′(1, 0): a fitted margin is positive if y·o exceeds −χ times this slope."""
    return 0.5 if loss.is_logistic else min(loss.threshold or 1.0, 1.0)


def _integrate_clip(
    mean: Array, scale: Array, bound: float
) -> tuple[Array, Array, Array, tuple[Array, ...], tuple[Array, ...]]:
    """Return E c, E c² and E dc/dx for c = clip(x, ±bound) and x ~ N(mean, scale²).

    The last two results are the partial moments of x − bound and of −x − bound.
    """
    upper, lower = (compute_partial_moments(x - bound, scale) for x in (mean, -mean))
    first = mean - upper[1] + lower[1]
    second = mean**2 + scale**2 - upper[2] - lower[2] - 2 * bound * (upper[1] + lower[1])
    # Far outside the bounds the subtraction loses all precision, and c is constant.
    is_constant = np.abs(mean) > bound + 8 * scale
    second = np.where(is_constant, bound**2, second)
    return first, second, np.maximum(1 - upper[0] - lower[0], 0), upper, lower


@kernel
def _integrate_logistic(
    margins: Array, scales: Array, chi: Array, nodes: Array, weights: Array
) -> Array:
    """Return E yf, E f², −E df/do and E loss for y·o ~ N(margins[i, k], scales[i]²)."""
    moments = np.zeros((4, *margins.shape))
    for i in range(margins.shape[0]):
        step = chi[i]
        for k in range(margins.shape[1]):
            root = tail = 0.0
            for q in range(len(nodes)):
                # The fitted margin m solves m − χ·sigmoid(−m) = x, and −m solves it for −x − χ.
                # For m ≥ 0 the left side is concave, so Newton's method converges from any start.
                x = margins[i, k] + scales[i] * nodes[q]
                is_negative = x < -step / 2
                target = -x - step if is_negative else x
                for _ in range(100):
                    root = max(root, target, 0.0)
                    odds = math.exp(-root)
                    tail = odds / (1 + odds)
                    change = (target + step * tail - root) / (1 + step * tail * (1 - tail))
                    root += change
                    if abs(change) < 1e-3:
                        tail -= change * tail * (1 - tail)
                        break
                f, curvature = 1 - tail if is_negative else tail, tail * (1 - tail)
                moments[0, i, k] += weights[q] * f
                moments[1, i, k] += weights[q] * f * f
                moments[2, i, k] += weights[q] * curvature / (1 + step * curvature)
                moments[3, i, k] += weights[q] * (root * is_negative - math.log1p(-tail))
    return moments
