"""The absolute or hinge loss with the lasso: a linear programme, solved by the simplex method.

The variables are the residuals y − Xβ and the scaled coefficients β_j‖x_j‖. The objective has the
slope `high` in a positive variable and `low` in a negative one. There is one basic variable per
row, equal to b − T·(the nonbasic variables), and the nonbasic variables are zero. Each λ starts
from the optimal basis of the previous one.

A pivot is a rank-one update of the tableau T. Updates are accumulated in U and V, so that the
current tableau is T − UᵀV, until BLAS applies a block of them at once.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dgemm

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, kernel
from raysweep.solvers.general.piecewise_quadratic import DualForm, perturb_labels
from raysweep.solvers.general.products import combine_rows
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.optimality import compute_column_norms

_BLOCK_SIZE = 32
_MAX_PIVOTS_PER_VARIABLE = 20
_MIN_PIVOT = 1e-9


class _Basis(NamedTuple):
    """The state of the simplex method, apart from the tableau.

    Attributes:
        b: The values of the basic variables: row 0 for the perturbed labels, which select the
            pivots, and row 1 for the true labels.
        basic: The indices of the basic variables.
        nonbasic: The indices of the nonbasic variables.
        signs: The sign of each basic variable.
        edge_weights: The squared length of the edge along each nonbasic variable.
    """

    b: Array
    basic: Array
    nonbasic: Array
    signs: Array
    edge_weights: Array


def solve_path(problem: Problem, lam: Array, loss: DualForm) -> tuple[Array, Array]:
    """Return the coefficients and the dual variables at each λ > 0, without a certificate."""
    row_count, p = problem.X.shape
    norms = compute_column_norms(problem.X)
    norms[norms == 0] = 1
    T, b = problem.X / norms, np.stack([perturb_labels(problem.y), problem.y])
    basic, nonbasic = np.arange(row_count), np.arange(row_count, row_count + p)
    basis = _Basis(b, basic, nonbasic, np.where(b[0] > 0, 1.0, -1.0), np.full(p, 2.0))
    U, V = np.empty((_BLOCK_SIZE, row_count)), np.empty((_BLOCK_SIZE, p))
    coef, dual = np.zeros((len(lam), p)), np.zeros((len(lam), row_count))
    for i, value in enumerate(lam):
        l1 = value * np.sqrt(problem.n) / norms
        l1[problem.penalized_count :] = 0
        low, high = np.concatenate([loss.low, -l1]), np.concatenate([loss.high, l1])
        prices = np.where(basis.signs > 0, high[basic], low[basic]) @ T
        for _ in range(1 + _MAX_PIVOTS_PER_VARIABLE * (row_count + p) // _BLOCK_SIZE):
            count = _run_pivots(T, U, V, basis, prices, low, high)
            if count:
                dgemm(-1.0, V[:count].T, U[:count].T, 1.0, T.T, trans_b=True, overwrite_c=True)
                basis.edge_weights[:] = 1 + np.einsum("ij,ij->j", T, T)
            if count < _BLOCK_SIZE:
                break
        values, slopes = np.zeros(row_count + p), np.empty(row_count + p)
        values[basic] = b[1]
        slopes[basic], slopes[nonbasic] = np.where(basis.signs > 0, high[basic], low[basic]), prices
        coef[i], dual[i] = values[row_count:] / norms, slopes[:row_count]
    return coef, dual


@kernel(fastmath=FASTMATH_SUMS)
def _run_pivots(
    T: Array, U: Array, V: Array, basis: _Basis, prices: Array, low: Array, high: Array
) -> int:
    """Pivot until `basis` is optimal or U and V are full, and return the number of pivots.

    `prices` is the decrease in the cost of the basic variables per unit of each nonbasic one.
    q is the index of the entering variable and r that of the leaving one.
    """
    (row_count, p), (b, basic, nonbasic, signs, edge_weights) = T.shape, basis
    column, row, distances = np.empty(row_count), np.empty(p), np.empty(row_count)
    crossed_rows, slope_changes = np.empty(row_count, np.int64), np.empty(row_count)
    for count in range(len(U)):
        q, steepest = -1, 0.0
        for j in range(p):
            lower, upper = low[nonbasic[j]], high[nonbasic[j]]
            gain = max(prices[j] - upper, lower - prices[j])
            if gain > 1e-10 * (upper - lower) and gain**2 > steepest * edge_weights[j]:
                q, steepest = j, gain**2 / edge_weights[j]
        if q < 0:
            return count
        lower, upper = low[nonbasic[q]], high[nonbasic[q]]
        sign, cost = (1.0, upper) if prices[q] > upper else (-1.0, lower)
        for i in range(row_count):
            column[i] = T[i, q]
        for s in range(count):
            for i in range(row_count):
                column[i] -= V[s, q] * U[s, i]

        # Long-step ratio test: basic variables change sign for as long as the objective decreases.
        for i in range(row_count):
            rate = sign * signs[i] * column[i]
            distances[i] = signs[i] * b[0, i] / rate if rate > _MIN_PIVOT else np.inf
        gain, crossed_count, r = sign * (prices[q] - cost), np.int64(0), 0
        while True:
            min_distance = np.inf
            for i in range(row_count):
                if distances[i] < min_distance:
                    r, min_distance = i, distances[i]
            if min_distance == np.inf:
                return count
            slope_range = high[basic[r]] - low[basic[r]]
            gain -= slope_range * abs(column[r]) * (1 + 1e-9)
            if gain <= 0:
                break
            crossed_rows[crossed_count], slope_changes[crossed_count] = r, -signs[r] * slope_range
            signs[r], distances[r] = -signs[r], np.inf
            crossed_count += 1

        combine_rows(T, crossed_rows, crossed_count, slope_changes[None], row[None])
        for j in range(p):
            prices[j] += row[j]
            row[j] = T[r, j]
        for s in range(count):
            total = 0.0
            for m in range(crossed_count):
                total += slope_changes[m] * U[s, crossed_rows[m]]
            for j in range(p):
                prices[j] -= total * V[s, j]
                row[j] -= U[s, r] * V[s, j]

        pivot, reduced_cost, entering_weight = column[r], cost - prices[q], edge_weights[q]
        for j in range(p):
            V[count, j] = row[j] / pivot
            prices[j] += reduced_cost * V[count, j]
            edge_weights[j] = max(edge_weights[j], entering_weight * V[count, j] ** 2)
        V[count, q] += 1 / pivot
        prices[q] = (high[basic[r]] if signs[r] > 0 else low[basic[r]]) + reduced_cost / pivot
        edge_weights[q] = max(entering_weight / pivot**2, 1.0)
        column[r] -= 1
        perturbed_step, true_step = b[0, r] / pivot, b[1, r] / pivot
        for i in range(row_count):
            U[count, i] = column[i]
            b[0, i] -= perturbed_step * column[i]
            b[1, i] -= true_step * column[i]
        basic[r], nonbasic[q], signs[r] = nonbasic[q], basic[r], sign
    return len(U)
