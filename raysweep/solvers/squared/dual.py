"""Conjugate gradients on the elastic net's dual, for wide X, where it is far better conditioned.

The minimiser is β = soft(Xᵀr, t)/μ at the residual r that minimises the smooth function

    ‖r‖²/2 − yᵀr + ‖soft(Xᵀr, t)‖²/2μ,

whose gradient is −g, with g = y − r − Xβ. The duality gap is ‖g‖²/2, and the error of β is at
most ‖g‖/2√μ.
"""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, kernel
from raysweep.solvers.squared.descent import (
    CERTIFIED,
    FAILED,
    MU,
    PENDING,
    STEP,
    TARGET_ERROR_FRACTION,
    TOLERANCE,
    T,
)
from raysweep.solvers.squared.optimality import compute_error_tolerance
from raysweep.solvers.squared.products import (
    multiply_by_transpose,
    multiply_rows,
    to_single_precision,
)

R, G, D = range(3)
"""The vectors r, g and the search direction d in the `state` of one λ."""


class DualMethod:
    """A `DescentMethod` whose points are residuals r."""

    def __init__(self, X: Array, y: Array) -> None:
        self.point_size, self.X, self.y = len(y), X, y
        self.X_single, self.squared_norms = to_single_precision(X)

    def run_round(self, points: Array, parameters: Array, max_steps: int) -> tuple[Array, Array]:
        state = np.zeros((len(points), 3, self.point_size))
        state[:, R], state[:, G] = points, self.y - points
        if np.count_nonzero(points):
            u, t = points @ self.X, parameters[:, T, None]
            beta = (u - u.clip(-t, t)) / parameters[:, MU, None]
            state[:, G] -= (self.X @ beta.T).T
        else:
            u, beta = np.zeros((2, len(points), len(self.squared_norms)))
        data = self.X_single, self.squared_norms
        states = _run_round(*data, state, u, beta.copy(), parameters, max_steps)
        points[:] = state[:, R]
        return beta, states


@kernel
def _run_round(
    X_single: Array,
    squared_norms: Array,
    state: Array,
    u: Array,
    beta: Array,
    parameters: Array,
    max_steps: int,
) -> Array:
    """Return the states of the fits. `u` holds Xᵀr for each λ."""
    count, (n, p) = len(state), X_single.shape
    states, active_rows = np.empty(count, np.int64), np.empty(count, np.int64)
    for row in range(count):
        active_rows[row] = row
    d, change = np.empty((count, n), np.float32), np.empty((count, p), np.float32)
    fit_change, error_fraction, step = np.zeros((n, count), np.float32)[:, :count].T, 1.0, 0
    while True:
        kept_count = 0
        for index in range(count):
            row = active_rows[index]
            states[row] = PENDING if step else CERTIFIED
            arguments = fit_change[index], error_fraction, d[kept_count]
            if _update_direction(state[row], beta[row], parameters[row], squared_norms, *arguments):
                states[row], active_rows[kept_count] = FAILED, row
                kept_count += 1
        count, error_fraction, step = kept_count, TARGET_ERROR_FRACTION, step + 1
        if not count or step > max_steps:
            break
        multiply_rows(X_single, np.False_, d[:count], change)
        for index in range(count):
            row = active_rows[index]
            _search_line(state[row], u[row], beta[row], parameters[row], change[index])
        fit_change = multiply_by_transpose(X_single, change[:count])
    return states


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True, _nrt=False)
def _search_line(state: Array, u: Array, beta: Array, parameters: Array, du: Array) -> None:
    """Find the best step along d. `du` holds Xᵀd on entry, and the change in β on return."""
    t, inverse_mu = parameters[T], 1 / parameters[MU]
    gd = dd = 0.0
    for i in range(state.shape[1]):
        gd, dd = gd + state[G, i] * state[D, i], dd + state[D, i] * state[D, i]
    # Newton's method on the increasing, piecewise linear derivative, inside a bracket.
    step, low, high = 0.0, -abs(gd) / dd, abs(gd) / dd
    for _ in range(30):
        slope = curvature = 0.0
        for j in range(len(u)):
            new_u = u[j] + step * du[j]
            slope += du[j] * ((new_u - min(max(new_u, -t), t)) * inverse_mu - beta[j])
            curvature += np.float64(du[j]) ** 2 if abs(new_u) > t else 0.0
        slope += step * dd - gd
        low, high = (low, step) if slope > 0 else (step, high)
        step -= slope / (dd + curvature * inverse_mu)
        if not low <= step <= high:
            step = (low + high) / 2
        elif abs(slope) < 0.05 * abs(gd):
            break
    parameters[STEP] = step
    for j in range(len(u)):
        u[j] = new_u = u[j] + step * du[j]
        new_beta = (new_u - min(max(new_u, -t), t)) * inverse_mu
        du[j], beta[j] = new_beta - beta[j], new_beta


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True, _nrt=False)
def _update_direction(
    state: Array,
    beta: Array,
    parameters: Array,
    squared_norms: Array,
    fit_change: Array,
    error_fraction: float,
    out: Array,
) -> bool:
    """Take the step, given the change in Xβ, and write the next direction d to `out`.

    Returns:
        Whether the error still exceeds `error_fraction` of the tolerance.
    """
    r, g, d, mu, step = state[R], state[G], state[D], parameters[MU], parameters[STEP]
    for i in range(len(r)):
        out[i] = fit_change[i]
    old_square = new_square = inner_product = squared_residual = 0.0
    for i in range(len(r)):
        old_g = g[i]
        r[i], g[i] = r[i] + step * d[i], old_g - step * d[i] - out[i]
        old_square += old_g * old_g
        new_square += g[i] * g[i]
        inner_product += old_g * g[i]
        squared_residual += r[i] * r[i]
    error = np.sqrt(new_square / (4 * mu)) / error_fraction
    if error <= parameters[TOLERANCE] or parameters[TOLERANCE] == 0:
        tolerance = compute_error_tolerance(beta, squared_residual, squared_norms, mu, len(r))
        parameters[TOLERANCE] = tolerance
        if error <= tolerance:
            return False
    momentum = max((new_square - inner_product) / old_square, 0.0)  # Polak and Ribière's rule.
    for i in range(len(r)):
        out[i] = d[i] = g[i] + momentum * d[i]
    return True
