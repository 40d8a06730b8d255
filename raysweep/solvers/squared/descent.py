"""Conjugate gradients for many λ at once, so that each step is one matrix product.

The products act only on increments, so single precision gives six digits of each increment. Every
round restarts in double precision, and only the check at a restart certifies a fit.
"""

from typing import Protocol

import numpy as np

from raysweep.arrays import Array

MAX_ROUNDS = 4
BATCH_SIZE = 32
"""The number of λ per matrix product. Further λ start by interpolating their neighbours."""

TARGET_ERROR_FRACTION = 0.8
"""The fraction of the error tolerance that a round targets, to allow for single-precision drift."""

PENDING, CERTIFIED, FAILED = range(3)
"""The states of a fit. It is pending if it awaits a check, and failed if it ran out of steps."""

T, MU, TOLERANCE, STEP = range(4)
"""The columns of a batch's `parameters`: t, μ, the error tolerance and the last step length."""


class DescentMethod(Protocol):
    """Conjugate gradients on the primal or the dual problem, for points of `point_size` entries."""

    point_size: int

    def run_round(self, points: Array, parameters: Array, max_steps: int) -> tuple[Array, Array]:
        """Check `points`, and improve the inaccurate ones in place by up to `max_steps` steps.

        Returns:
            The β of each point as it was checked, and each fit's state.
        """


def create_parameters(t: Array, mu: Array) -> Array:
    """Return the `parameters` with which a round starts."""
    parameters = np.zeros((len(t), 4))
    parameters[:, T], parameters[:, MU], parameters[:, TOLERANCE] = t, mu, np.inf
    return parameters


def solve_by_descent(
    method: DescentMethod, t: Array, mu: Array, p: int, max_steps: int
) -> tuple[Array, Array]:
    """Return β at each decreasing (t, μ), and which are certified with `max_steps` per round."""
    count, stride = len(t), 1
    points, coef = np.zeros((count, method.point_size)), np.zeros((count, p))
    states, parameters = np.full(count, PENDING), create_parameters(t, mu)

    def solve_rows(rows: Array) -> None:
        for step_limit in [max_steps] * MAX_ROUNDS + [0]:
            batch = points[rows]
            coef[rows], new_states = method.run_round(batch, parameters[rows], step_limit)
            points[rows], states[rows] = batch, new_states
            if not len(rows := rows[new_states == PENDING]):
                return

    while count > BATCH_SIZE * stride:
        stride *= 2
    with np.errstate(all="ignore"):  # Data beyond single precision's range end uncertified.
        solve_rows(np.arange((count - 1) % stride, count, stride))
        while stride := stride // 2:
            points[states == FAILED] = 0
            rows = np.arange(count - 1 - stride, -1, -2 * stride)[::-1]
            after = rows + stride
            before = np.where(rows < stride, after, rows - stride)
            gap = t[before] - t[after]
            fraction = np.where(gap > 0, (t[rows] - t[after]) / gap, 0)
            points[rows] = points[after] + fraction[:, None] * (points[before] - points[after])
            for start in range(0, len(rows), BATCH_SIZE):
                solve_rows(rows[start : start + BATCH_SIZE])
    return coef, states == CERTIFIED
