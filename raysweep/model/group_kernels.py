"""The proximal map of a group's norm in a diagonal metric, for the penalty, solver and theory."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, kernel


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def shrink_group(h: Array, curvature: Array, start: int, end: int, threshold: float) -> None:
    """Replace h[:, start:end] by argmin_u Σ (curvature_j·u²/2 − h·u) + threshold·‖u‖.

    The minimiser is h·t/(curvature·t + threshold), where its norm t solves
    Σ h²/(curvature·t + threshold)² = 1. From below, Newton's method on the −½ power of that sum
    is monotone, and takes no step if the curvatures are equal.
    """
    squared_norm, max_curvature = 0.0, 0.0
    for j in range(start, end):
        max_curvature = max(max_curvature, curvature[j])
        for c in range(len(h)):
            squared_norm += h[c, j] ** 2
    excess = np.sqrt(squared_norm) - threshold
    t = 0.0 if excess <= 0 else excess / max_curvature
    for _ in range(100 if t > 0 else 0):
        total, slope = 0.0, 0.0
        for c in range(len(h)):
            for j in range(start, end):
                inverse = 1 / (curvature[j] * t + threshold)
                term = (h[c, j] * inverse) ** 2
                total += term
                slope += term * curvature[j] * inverse
        excess = np.sqrt(total) - 1
        if not excess > 0:
            break
        increment = total * excess / slope
        t += increment
        if increment < 1e-9 * t or excess < 1e-15:  # The convergence is quadratic.
            break
    for c in range(len(h)):
        for j in range(start, end):
            h[c, j] = 0.0 if t == 0 else h[c, j] * t / (curvature[j] * t + threshold)


@kernel(fastmath=FASTMATH_SUMS)
def shrink_groups(h: Array, curvature: Array, edges: Array, lam: float) -> None:
    """Apply `shrink_group` with the threshold lam·√size to each group of each matrix h[i]."""
    for i in range(len(h)):
        matrix = h[i]
        for g in range(len(edges) - 1):
            threshold = lam * np.sqrt(edges[g + 1] - edges[g])
            shrink_group(matrix, curvature, edges[g], edges[g + 1], threshold)
