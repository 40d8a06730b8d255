"""Refinement of a cheap surrogate system's solution on exact or Monte Carlo equations."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from raysweep.arrays import Array
from raysweep.theory.metrics import CONSTANTS, INTERCEPT, RISK_METRICS
from raysweep.theory.newton import apply_matrices, compute_max_norm, linearise_system
from raysweep.theory.system import FixedPointSystem, NamedArrays

TARGET_RELATIVE_ERROR = 0.003
"""Blocks of draws are added until the relative standard errors of both risks are below this."""
MIN_BLOCK_COUNT = 6

BlockFactory = Callable[[int], FixedPointSystem]
"""Creates the Monte Carlo system whose draws are the independent block with the given index."""


@dataclass(frozen=True, eq=False)
class FixedPointSolution:
    """The unknowns and the metrics at each λ, with the standard errors of Monte Carlo estimates."""

    x: Array
    converged: Array
    values: NamedArrays
    errors: NamedArrays = field(default_factory=dict)


def refine_solution(
    surrogate: FixedPointSystem, system: FixedPointSystem, x: Array, lam: Array, tolerance: float
) -> FixedPointSolution:
    """Solve `system` from `x` by Broyden's method, starting with the Jacobian of `surrogate`."""
    x = x.copy()
    inverse, gradients = linearise_system(surrogate, x, lam)
    residual, values = system.compute_residual(x, lam)
    step = apply_matrices(inverse, residual)
    for _ in range(20):
        step_norm = compute_max_norm(step)
        k = np.flatnonzero((step_norm >= tolerance) & np.isfinite(step_norm))
        if not len(k):
            break
        dx = step[k] / np.maximum(step_norm[k, None], 1)
        x[k] += dx
        new_residual, new_values = system.compute_residual(x[k], lam[k])
        implied_dx = apply_matrices(inverse[k], residual[k] - new_residual)
        row = np.einsum("bi,bij->bj", dx, inverse[k]) / (dx * implied_dx).sum(axis=1)[:, None]
        inverse[k] += (dx - implied_dx)[:, :, None] * row[:, None]
        residual[k], step[k] = new_residual, apply_matrices(inverse[k], new_residual)
        for name in values:
            values[name][k] = new_values[name]
    values = {name: value + (gradients[name] * step).sum(axis=1) for name, value in values.items()}
    return FixedPointSolution(x + step, compute_max_norm(step) < tolerance, values)


def average_blocks(
    surrogate: FixedPointSystem, create_block: BlockFactory, max_blocks: int, x: Array, lam: Array
) -> FixedPointSolution:
    """Average the solutions of up to `max_blocks` independent Monte Carlo blocks at each λ.

    The first block is solved iteratively. Each later block is solved by one Newton step from the
    running mean, so the variance between blocks includes the error of the fixed point.
    """
    first = refine_solution(surrogate, create_block(0), x, lam, 0.03)
    converged = first.converged.copy()
    points = np.full((max_blocks, *x.shape), np.nan)
    points[0] = np.where(converged[:, None], first.x, x)
    values = {name: np.full((max_blocks, len(lam)), np.nan) for name in first.values}
    for name, value in first.values.items():
        values[name][0] = value
    inverse, gradients = linearise_system(surrogate, points[0], lam)
    k = np.flatnonzero(converged)
    for index in range(1, max_blocks):
        if not len(k):
            break
        mean_x = points[:index, k].mean(axis=0)
        residual, block_values = create_block(index).compute_residual(mean_x, lam[k])
        step = apply_matrices(inverse[k], residual)
        points[index, k] = mean_x + step
        for name, value in block_values.items():
            values[name][index, k] = value + (gradients[name][k] * step).sum(axis=1)
        # The linearisation is unreliable for longer steps.
        converged[k] = compute_max_norm(step) < 1
        k = k[converged[k]]
        if index + 1 >= MIN_BLOCK_COUNT:
            risks = [_estimate_mean(values[name][:, k]) for name in RISK_METRICS]
            k = k[np.any([error > TARGET_RELATIVE_ERROR * mean for mean, error in risks], axis=0)]
    estimates = {name: _estimate_mean(value) for name, value in values.items()}
    means = {
        name: mean if name in (INTERCEPT, *CONSTANTS) else np.maximum(mean, 0)
        for name, (mean, _) in estimates.items()
    }
    errors = {name: error for name, (_, error) in estimates.items()}
    return FixedPointSolution(np.nanmean(points, axis=0), converged, means, errors)


def _estimate_mean(blocks: Array) -> tuple[Array, Array]:
    """Return the mean of the finite entries in each column, and its standard error."""
    count = np.maximum(np.isfinite(blocks).sum(axis=0), 2)
    mean = np.nansum(blocks, axis=0) / count
    return mean, np.sqrt(np.nansum((blocks - mean) ** 2, axis=0) / (count * (count - 1)))
