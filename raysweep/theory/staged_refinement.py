"""Refinement along a λ path, for exact equations whose evaluation dominates the time."""

import numpy as np

from raysweep.arrays import Array
from raysweep.theory.refine import FixedPointSolution, refine_solution
from raysweep.theory.system import FixedPointSystem

NODE_STRIDE = 4
MIN_LAM_COUNT = 12


def refine_in_stages(
    surrogate: FixedPointSystem, system: FixedPointSystem, x: Array, lam: Array, tolerance: float
) -> FixedPointSolution:
    """Return the result of `refine_solution`, with about half as many evaluations of `system`.

    The correction to the surrogate's solution `x` is smooth in log λ. It is solved at every
    `NODE_STRIDE`-th λ, and interpolated to give the starting points at the others.
    """
    from scipy.interpolate import CubicSpline

    log_lam = np.log(lam)
    # A small λ that replaces 0 may exceed the next one.
    if len(lam) < MIN_LAM_COUNT or not np.all(np.diff(log_lam) > 0):
        return refine_solution(surrogate, system, x, lam, tolerance)
    is_node = np.zeros(len(lam), dtype=bool)
    is_node[np.linspace(0, len(lam) - 1, len(lam) // NODE_STRIDE + 1).round().astype(int)] = True
    nodes = refine_solution(surrogate, system, x[is_node], lam[is_node], tolerance)
    start = x[~is_node]
    if nodes.converged.all():
        corrections = nodes.x - x[is_node]
        interpolated = CubicSpline(log_lam[is_node], corrections)(log_lam[~is_node])
        # On an irregular grid, the spline can overshoot.
        max_correction = 1.5 * np.abs(corrections).max(axis=0)
        start = start + interpolated.clip(-max_correction, max_correction)
    others = refine_solution(surrogate, system, start, lam[~is_node], tolerance)
    order = np.argsort(np.r_[np.flatnonzero(is_node), np.flatnonzero(~is_node)])

    def merge_stages(first: Array, second: Array) -> Array:
        return np.concatenate([first, second])[order]

    return FixedPointSolution(
        merge_stages(nodes.x, others.x),
        merge_stages(nodes.converged, others.converged),
        {name: merge_stages(value, others.values[name]) for name, value in nodes.values.items()},
    )
