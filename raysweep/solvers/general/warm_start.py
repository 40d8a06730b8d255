"""Warm starts along a path: refinement of the λ grid, and extrapolation from the previous fits."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import kernel

_MAX_GRID_RATIO = 2.5


def refine_grid(lam: Array, max_lam: float) -> tuple[Array, Array]:
    """Return `lam` with its large gaps below `max_lam` filled, and the mask of the given values."""
    grid, previous = [], max_lam
    for value in lam.tolist():
        # Below this bound, another intermediate fit would equal the previous one.
        lower_bound = max(value, 1e-6 * previous)
        while previous > _MAX_GRID_RATIO * lower_bound:
            previous /= min(_MAX_GRID_RATIO, np.sqrt(previous / value))
            grid.append((previous, False))
        grid.append((value, True))
        previous = min(previous, value)
    values, is_requested = zip(*grid, strict=True)
    return np.array(values), np.array(is_requested)


@kernel
def extrapolate_coef(coef: Array, x: Array, i: int, order: int, is_sparse: bool) -> None:
    """Add to coef[i] the value at x[i] of the polynomial through up to `order` previous rows.

    If `is_sparse`, a coefficient that was zero or would change sign is set to zero.
    """
    (_, k, p), weights, count = coef.shape, np.empty(order), min(order, i)
    while count:
        total = 0.0
        for a in range(count):
            weights[a] = 1.0
            for b in range(count):
                if b != a:
                    weights[a] *= (x[i] - x[i - 1 - b]) / (x[i - 1 - a] - x[i - 1 - b])
            total += abs(weights[a])
        # An uneven grid gives large weights, which would amplify the errors of the previous fits.
        if total <= 2 << count:
            break
        count -= 1
    for a in range(count):
        for c in range(k):
            for j in range(p):
                coef[i, c, j] += weights[a] * coef[i - 1 - a, c, j]
    for j in range(p if is_sparse and i else 0):
        inner_product = 0.0
        for c in range(k):
            inner_product += coef[i, c, j] * coef[i - 1, c, j]
        for c in range(k if inner_product <= 0 else 0):
            coef[i, c, j] = 0.0
