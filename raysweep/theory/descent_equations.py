"""The risks of gradient descent on the squared loss, as double contour integrals.

The iterate is a polynomial in S = XᵀX/n. By Cauchy's formula it is an average of ridge fits at the
complex values λ = −z, so each risk is a quadratic form in the products of two ridge errors.
Letters follow docs/gradient_descent.md.
"""

import math
from dataclasses import dataclass

import numpy as np

from raysweep.arrays import Array
from raysweep.theory.gaussian import build_panel_rule

APEX = 1 + 0.7j
"""The top vertex of the contour, a rhombus in the disc |1 − ηz| ≤ 1 + 1/t, in units of 1/η."""
PANEL_RATIO = 1.7
MAX_MISSING_FRACTION = 1e-6
"""The descent diverges if a larger fraction of the eigenvalues of S lies outside the contour."""


@dataclass(frozen=True, eq=False)
class DescentRows:
    """Row types with the covariances `factors`·Σ, and noise variances summed over the outputs."""

    fractions: Array
    factors: Array
    noise_variances: Array


@dataclass(frozen=True, eq=False)
class DescentColumns:
    """The eigenvalues `variances` of Σ, with sums over the eigenspace of each.

    Attributes:
        masses: The dimension over n. An intercept counts as a column of variance 1.
        coefficient_masses: The same without the intercept.
        energies: ‖β0‖², with one row for each group of placements.
    """

    variances: Array
    masses: Array
    coefficient_masses: Array
    energies: Array


def compute_descent_risks(
    rows: DescentRows, columns: DescentColumns, step_size: float, iterations: Array
) -> dict[str, Array] | None:
    """Return each metric with the shape (group, iteration), or None if the descent diverges."""
    z, dz = (x / step_size for x in _build_contour(iterations.max()))
    v, masses = columns.variances, columns.masses
    with np.errstate(all="ignore"):
        V = _solve_resolvents(rows, columns, z)
        k, R = _compute_gains(rows, v, V, z)
        enclosed_fraction = -(dz @ R @ masses).imag / np.pi / masses.sum()
    if not abs(enclosed_fraction - 1) < MAX_MISSING_FRACTION:
        return None
    weights = np.exp(np.outer(iterations, np.log(1 - step_size * z))) * dz / (2j * np.pi * z)

    def sum_pairs(gains: Array, factors: Array) -> Array:
        """Return Σ factors·gains(z)·gains(z′), for z on the upper half and z′ on both halves."""
        return (gains * factors) @ np.vstack([gains, gains.conj()]).T

    def integrate_pairs(products: Array) -> Array:
        return 2 * ((weights @ products) * np.hstack([weights, weights.conj()])).sum(axis=1).real

    t, noise = rows.factors, rows.noise_variances
    a0, a1, m1, m2 = (sum_pairs(k, rows.fractions * x) for x in (noise, t * noise, t, t * t))
    N1, N2 = sum_pairs(R, columns.coefficient_masses * v), sum_pairs(R, masses * v * v)
    bias, risks = z[:, None] * R, []
    for energies in columns.energies:
        P = (sum_pairs(bias, energies * v) + N2 * a1) / (1 - N2 * m2)
        estimation_risk = sum_pairs(bias, energies) + N1 * (a1 + m2 * P)
        risks.append([integrate_pairs(x) for x in (estimation_risk, P, a0 + m1 * P)])
    names = "estimation_risk", "prediction_risk", "train_error"
    return dict(zip(names, np.maximum(risks, 0).swapaxes(0, 1), strict=True))


def _build_contour(max_iteration: float) -> tuple[Array, Array]:
    """Return the nodes ηz of the upper half, from right to left, and their weights η·dz.

    The panels shrink geometrically towards the real axis, where the spectrum is near.
    """
    gap = 1 / max(max_iteration, 4)
    panel_count = math.ceil(math.log(2 / gap, PANEL_RATIO))
    s, ds = build_panel_rule(np.r_[0, np.geomspace(gap / 2, 1, panel_count + 1)])
    right, left = 2 + gap, -gap
    nodes = np.r_[right + (APEX - right) * s, left + (APEX - left) * s[::-1]]
    return nodes, np.r_[(APEX - right) * ds, (left - APEX) * ds[::-1]]


def _compute_gains(rows: DescentRows, v: Array, V: Array, z: Array) -> tuple[Array, Array]:
    """Return 1/(1 + tV) for each row type and 1/(cv − z) for each variance, at each z."""
    k = 1 / (1 + V[:, None] * rows.factors)
    c = k @ (rows.fractions * rows.factors)
    return k, 1 / (c[:, None] * v - z[:, None])


def _solve_resolvents(rows: DescentRows, columns: DescentColumns, z: Array) -> Array:
    """Solve V = κ E v/(cv − z) at each z, by continuation from the apex along both edges."""
    v, half_count = columns.variances, len(z) // 2
    column_weights, row_weights = columns.masses * v, rows.fractions * rows.factors**2
    solutions, V = np.empty_like(z), np.zeros(2, dtype=complex)
    for offset in range(half_count):
        indices = [half_count - 1 - offset, half_count + offset]
        # The plain iteration stays on the branch with Im V > 0, and so gives Newton's start.
        for _ in range(0 if offset else 50):
            V = (V + _compute_gains(rows, v, V, z[indices])[1] @ column_weights) / 2
        for _ in range(20):
            k, R = _compute_gains(rows, v, V, z[indices])
            slope = (R * R @ (column_weights * v)) * (k * k @ row_weights)
            step = (R @ column_weights - V) / (1 - slope)
            V = V + step
            if np.all(np.abs(step) <= 1e-8 * np.abs(V)):
                break
        solutions[indices] = V
    return solutions
