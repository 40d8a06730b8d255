"""Kernels that advance the path from one event to the next, in the letters of `homotopy`."""

from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, kernel
from raysweep.solvers.general import cholesky
from raysweep.solvers.general.piecewise_quadratic import DualForm
from raysweep.solvers.general.products import combine_rows, multiply_rows

_MAX_STEPS_PER_VARIABLE = 30
# An event for a row or column this close to the span of the others is caused by rounding.
_DEPENDENCE_TOLERANCE = 1e-11


class HomotopyData(NamedTuple):
    """The constants of a path. If `is_gram`, X holds XXᵀ. `t_grid` has the t of each λ."""

    X: Array
    is_gram: bool
    y: Array
    loss: DualForm
    kappa: float
    t_grid: Array
    has_intercept: bool


class HomotopyState(NamedTuple):
    """A point on the path.

    Attributes:
        residual_signs: The sign of each inactive row's residual.
        coef_signs: The sign of each coefficient; always 1 for ridge.
        rhs: y + κX·coef_signs. On the active rows, RᵀR·df = rhs, where df is the derivative of f.
        order: The row indices, with the active rows first.
    """

    f: Array
    v: Array
    w: Array
    residual_signs: Array
    coef_signs: Array
    rhs: Array
    order: Array
    R: Array


@kernel(fastmath=FASTMATH_SUMS)
def follow_path(
    data: HomotopyData,
    state: HomotopyState,
    m: int,
    candidate_count: int,
    t: float,
    t_end: float,
    dual: Array,
) -> int:
    """Advance `state` from t down to `t_end`, and store f in `dual` at each grid point passed.

    Only the rows order[:candidate_count] may change state. df, dv and dw are derivatives in t.

    Returns:
        The new number of active rows, or −1 if the step limit was reached.
    """
    X, is_gram, y, (low, high, _), kappa, t_grid, has_intercept = data
    (row_count, p), (f, v, w, residual_signs, coef_signs, rhs, order, R) = X.shape, state
    df, dv, dw = np.empty(row_count), np.empty(p), np.empty(row_count)
    forward_solution, row_buffer = np.empty(row_count), np.empty(row_count + 1)
    column_buffer, is_rejected = np.empty(p), np.zeros(row_count + p, np.bool_)
    forward_ones, grid_index, solved_count = np.ones(row_count), 0, -1
    # With an intercept, `forward_ones` is R⁻ᵀ·1. As an extra column of R, it is updated with R.
    extra_count = np.int64(has_intercept)
    cholesky.solve_lower(R, m * extra_count, forward_ones)
    while t_grid[grid_index] > t:
        grid_index += 1
    for _ in range(_MAX_STEPS_PER_VARIABLE * (row_count + p)):
        # A new active row leaves the earlier entries of `forward_solution` = R⁻ᵀ·rhs unchanged.
        if solved_count == m - 1 >= 0:
            forward_solution[m - 1] = rhs[order[m - 1]]
            for s in range(m - 1):
                forward_solution[m - 1] -= R[s, m - 1] * forward_solution[s]
            forward_solution[m - 1] /= R[m - 1, m - 1]
        elif solved_count != m:
            for s in range(m):
                forward_solution[s] = rhs[order[s]]
            cholesky.solve_lower(R, m, forward_solution)
        for s in range(m):
            df[s] = forward_solution[s]
        d_intercept = 0.0
        if has_intercept:
            d_intercept = _remove_component(df, forward_ones, m)
        solved_count = m
        cholesky.solve_upper(R, m, df)
        if is_gram:
            for s in range(row_count):
                dv[order[s]] = df[s] if s < m else 0.0
        else:
            combine_rows(X, order, m, df[None], dv[None])
        for j in range(p):
            column_buffer[j] = abs(coef_signs[j]) * dv[j] - kappa * coef_signs[j]
        if has_intercept and not is_gram:
            column_buffer[p - 1] = 0.0
        multiply_rows(X, order[m:], candidate_count - m, column_buffer[None], dw[None])
        for s in range(candidate_count - m if has_intercept else 0):
            dw[s] += d_intercept

        t_next, event = _find_next_event(
            data, state, (df, dv, dw), is_rejected, m, candidate_count, t, t_end
        )

        while grid_index < len(t_grid) and t_grid[grid_index] >= t_next:
            for i in range(row_count):
                dual[grid_index, i] = f[i]
            for s in range(m):
                dual[grid_index, order[s]] += (t_grid[grid_index] - t) * df[s]
            grid_index += 1
        for s in range(m):
            f[order[s]] += (t_next - t) * df[s]
            w[order[s]] = t_next * y[order[s]]
        for s in range(m, candidate_count):
            w[order[s]] += (t_next - t) * dw[s - m]
        for j in range(p):
            v[j] += (t_next - t) * dv[j]
        t = t_next

        if event < 0:
            return m
        if event < m:
            i = order[event]
            f[i], residual_signs[i] = (low[i], -1.0) if df[event] > 0 else (high[i], 1.0)
            if has_intercept:
                _append_column(R, m, forward_ones)
            cholesky.delete_row(R, event, m + extra_count, row_buffer)
            m, solved_count = m - 1, -1
            for s in range(m * extra_count):
                forward_ones[s] = R[s, m]
            for s in range(event, m):
                order[s] = order[s + 1]
            order[m] = i
        elif event < row_count:
            i = order[event]
            if not _activate_row(X, is_gram, state, i, m, row_buffer, column_buffer):
                is_rejected[i] = True
                continue
            if has_intercept:
                total = 1.0
                for s in range(m):
                    total -= row_buffer[s] * forward_ones[s]
                forward_ones[m] = total / R[m, m]
            order[event], order[m] = order[m], i
            m += 1
        else:
            j = event - row_count
            if has_intercept:
                _append_column(R, m, forward_ones)
            sign = -1.0 if coef_signs[j] else 1.0
            if not _toggle_column(X, j, sign, order, m, extra_count, R, row_buffer):
                is_rejected[event] = True
                continue
            for s in range(m * extra_count):
                forward_ones[s] = R[s, m]
            sign_change = -coef_signs[j] if coef_signs[j] else np.sign(v[j])
            coef_signs[j], solved_count = coef_signs[j] + sign_change, -1
            for i in range(row_count):
                rhs[i] += kappa * sign_change * X[i, j]
        is_rejected[:] = False
    return -1


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def _append_column(R: Array, m: int, column: Array) -> None:
    """Set R[:m, m] to column[:m]. The diagonal entry is a placeholder that affects no other."""
    for s in range(m):
        R[s, m] = column[s]
    R[m, m] = 1.0


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def _remove_component(x: Array, direction: Array, m: int) -> float:
    """Make x[:m] orthogonal to direction[:m], and return the multiple that was subtracted."""
    product = squared_norm = 0.0
    for s in range(m):
        product += x[s] * direction[s]
        squared_norm += direction[s] ** 2
    multiple = product / squared_norm
    for s in range(m):
        # Rounding error must not make the only active row leave.
        x[s] = x[s] - multiple * direction[s] if m > 1 else 0.0
    return multiple


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def _find_next_event(
    data: HomotopyData,
    state: HomotopyState,
    derivatives: tuple[Array, Array, Array],
    is_rejected: Array,
    m: int,
    candidate_count: int,
    t: float,
    t_end: float,
) -> tuple[float, int]:
    """Return the t at which a row or a column next changes state, and the event.

    The event is an index into `order`, or row_count + j for column j, or −1 if `t_end` is first.
    """
    (_, _, y, (low, high, _), kappa, _, has_intercept), (df, dv, dw) = data, derivatives
    f, v, w, residual_signs, coef_signs, _, order, _ = state
    row_count, p = len(y), len(v)
    t_next, event = t_end, -1
    for s in range(m):  # The dual variable of an active row reaches a bound.
        i = order[s]
        t_event = t - (f[i] - (low[i] if df[s] > 0 else high[i])) / df[s]
        if df[s] != 0 and t_event > t_next:
            t_next, event = t_event, s
    for s in range(m, candidate_count):  # The residual of an inactive row reaches zero.
        i, slope = order[s], dw[s - m]
        t_event = (w[i] - t * slope) / (y[i] - slope)
        is_approaching = residual_signs[i] * (y[i] - slope) > 1e-9 * abs(y[i])
        if (t_event > t_next) & is_approaching & (not is_rejected[i]):
            t_next, event = t_event, s
    for j in range(p - has_intercept if kappa else 0):  # |v_j| reaches the ℓ1 weight.
        v_at_zero = v[j] - t * dv[j]
        bound_sign = coef_signs[j] if coef_signs[j] else np.sign(v_at_zero)
        rate = kappa - bound_sign * dv[j]
        t_event = bound_sign * v_at_zero / rate
        is_approaching = (-rate if coef_signs[j] else rate) > 1e-9 * kappa
        if (t_event > t_next) & is_approaching & (not is_rejected[row_count + j]):
            t_next, event = t_event, row_count + j
    return min(t_next, t), event


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def _activate_row(
    X: Array, is_gram: bool, state: HomotopyState, i: int, m: int, products: Array, row: Array
) -> bool:
    """Append row i to R, or return False if the active rows span it on the support.

    `row` is a buffer, and `products` receives the new column of R.
    """
    coef_signs, order, R = state.coef_signs, state.order, state.R
    if is_gram:
        squared_norm = X[i, i]
        for s in range(m):
            products[s] = X[i, order[s]]
    else:
        squared_norm = 0.0
        for j in range(len(row)):
            row[j] = X[i, j] * abs(coef_signs[j])
            squared_norm += row[j] ** 2
        multiply_rows(X, order, m, row[None], products[None])
    schur_complement = squared_norm - cholesky.solve_lower(R, m, products)
    if not schur_complement > _DEPENDENCE_TOLERANCE * squared_norm or m + 1 == len(R):
        return False
    for s in range(m):
        R[s, m] = products[s]
    R[m, m] = np.sqrt(schur_complement)
    return True


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def _toggle_column(
    X: Array, j: int, sign: float, order: Array, m: int, extra_count: int, R: Array, column: Array
) -> bool:
    """Update R for the addition (`sign` 1) or removal (−1) of column j. `column` is a buffer.

    `extra_count` is 1 if `_append_column` has extended R, and 0 otherwise.

    Returns:
        False, with R unchanged, if the removal would make the active rows linearly dependent.
    """
    if sign < 0:
        for s in range(m):
            column[s] = X[order[s], j]
        if not cholesky.solve_lower(R, m, column) < 1 - _DEPENDENCE_TOLERANCE:
            return False
    for s in range(m):
        column[s] = X[order[s], j]
    column[m] = 0.0
    cholesky.update_rank_one(R, np.int64(0), m + extra_count, column, sign)
    return True
