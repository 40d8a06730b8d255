"""The limiting spectrum of Σ_L, where Σ_0 = I and Σ_l = ρ1² W Σ_{l−1} Wᵀ + ρ2² I.

For an eigenvalue s, let m(t) = E 1/(s + t) and ψ(t) = 1 − t·m(t). The Stieltjes recursion is
explicit in the forward direction: a point t of Σ_{l−1} maps to the point t·(γ − ψ) of
W Σ_{l−1} Wᵀ, at which m = 1/(γt). Letters follow docs/theory.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError

Gains = Sequence[tuple[float, float]]
_Layers = list[tuple[float, float, float]]


@dataclass(frozen=True, eq=False)
class Density:
    """A spectrum: the `density` of its continuous part, and a point `mass` at eigenvalue `atom`."""

    density: Array
    atom: float
    mass: float


def density(sizes: Sequence[int], gains: Gains, x: Any) -> Density:
    """Compute the eigenvalue distribution of the covariance Σ_L of random features.

    Args:
        sizes: The input dimension, followed by the width of each layer.
        gains: The pair (ρ1, ρ2) of each layer.
        x: The points at which to evaluate the density: a number or a vector.

    Returns:
        The `density` at `x`, which integrates to 1 − `mass`, and the `mass` of the `atom` at ρ2².
    """
    validation.validate_numbers("sizes", sizes, 0, strict=True)
    if len(sizes) != len(gains) + 1 or not len(gains):
        raise InputError(f"sizes must have one entry more than gains; got {sizes} and {gains}.")
    points, layers = validation.validate_array("x", x, 0, 1), _build_layers(sizes, gains)
    atom, mass = layers[-1][2], 1 - _compute_linear_rank(sizes, gains) / sizes[-1]
    upper_bound = _compute_upper_bound(layers)
    # Far from the real axis, Newton's method finds the correct branch. Continuation keeps it.
    offsets = 1j * upper_bound * np.geomspace(30, 1e-11, 90)
    t0 = (offsets[0] - points) / np.prod([gamma * linear for gamma, linear, _ in layers])
    for offset in np.repeat(offsets, 4):
        t, slope, *_ = _apply_recursion(t0, layers)
        t0 = t0 - (t - (offset - points)) / slope
    t, _, m, _, _ = _apply_recursion(t0, layers)
    values = -(m - mass / (atom + t)).imag / np.pi
    return Density(np.where((points > atom) & (values > 1e-8 / upper_bound), values, 0), atom, mass)


def compute_rank(sizes: Sequence[int], gains: Gains) -> int:
    """Return the rank of Σ_L."""
    return sizes[-1] if gains[-1][1] else _compute_linear_rank(sizes, gains)


def build_quadrature_rule(sizes: Sequence[int], gains: Gains) -> tuple[Array, Array]:
    """Return a few eigenvalues and weights that reproduce m(t) and ψ(t) of Σ_L for all t > 0.

    That suffices because the fixed point averages only rational functions with poles at s = −t.
    """
    from scipy.optimize import nnls

    layers = _build_layers(sizes, gains)
    lower_bound, upper_bound = layers[-1][2], _compute_upper_bound(layers)
    min_scale = max(lower_bound, 1e-6 * upper_bound)
    t = np.geomspace(1e-3 * min_scale, 1e3 * upper_bound, 80)
    log_t0 = np.zeros_like(t)
    for step in 64.0 / 2 ** np.arange(60):
        with np.errstate(all="ignore"):
            output_t, _, m, psi, is_positive = _apply_recursion(np.exp(log_t0), layers)
        log_t0 += np.where(is_positive & (output_t > t), -step, step)
    nodes = lower_bound + np.r_[0, np.geomspace(1e-2 * min_scale, upper_bound, 400)]
    poles = 1 / (nodes + t[:, None])
    matrix = np.vstack([poles / m[:, None], nodes * poles / psi[:, None]])
    norms = np.linalg.norm(matrix, axis=0)
    weights = nnls(matrix / norms, np.ones(len(matrix)), maxiter=20_000)[0] / norms
    return nodes[weights > 0], weights[weights > 0] / weights.sum()


def _build_layers(sizes: Sequence[int], gains: Gains) -> _Layers:
    """Return γ, the linear gain ρ1² and the nonlinear gain ρ2² of each layer."""
    return [
        (sizes[i + 1] / sizes[i], max(rho1**2, 1e-14 * rho2**2), rho2**2)
        for i, (rho1, rho2) in enumerate(gains)
    ]


def _compute_linear_rank(sizes: Sequence[int], gains: Gains) -> int:
    """Return the rank of W Σ_{L−1} Wᵀ."""
    return min(sizes[-1], compute_rank(sizes[:-1], gains[:-1]) if len(gains) > 1 else sizes[0])


def _compute_upper_bound(layers: _Layers) -> float:
    """Return an upper bound on the eigenvalues of Σ_L."""
    bound = 1.0
    for gamma, linear, nonlinear in layers:
        bound = linear * bound * (1 + gamma**0.5) ** 2 + nonlinear
    return bound


def _apply_recursion(t: Any, layers: _Layers) -> tuple[Any, ...]:
    """Return the last layer's t, its derivative in `t`, m, ψ, and whether every t was positive."""
    psi = 1 / (1 + t)
    slope, psi_slope, is_positive = 1.0, -(psi**2), np.True_
    for gamma, linear, nonlinear in layers:
        m = 1 / (gamma * linear * t)
        t, slope, psi, psi_slope = (
            linear * t * (gamma - psi) - nonlinear,
            linear * (slope * (gamma - psi) - t * psi_slope),
            psi / gamma + nonlinear * m,
            psi_slope / gamma - nonlinear * m * slope / t,
        )
        is_positive = is_positive & (t.real > 0)
    return t, slope, m, psi, is_positive
