"""Proximal conjugate gradients on ‖y − Xβ‖²/2 + t‖β‖₁ + μ‖β‖²/2, for tall X.

With H = XᵀX + μ and g = Xᵀy − Hx, a step computes w = soft(x + hg, ht), with h_j = 1/2H_jj.
It then moves x by the combination of d = w − x and the previous move s that best solves the
linearised equation w = x. Once the support is constant, that is conjugate gradients. The error of w
is at most its distance from the optimality conditions, divided by the least curvature.
"""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, as_readonly, kernel
from raysweep.solvers.gram import compute_gram
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.curvature import MIN_CURVATURE, has_min_curvature
from raysweep.solvers.squared.descent import (
    CERTIFIED,
    FAILED,
    MU,
    PENDING,
    TARGET_ERROR_FRACTION,
    TOLERANCE,
    T,
)
from raysweep.solvers.squared.optimality import (
    compute_error_tolerance,
    compute_subgradient_distance,
)
from raysweep.solvers.squared.products import (
    compute_squared_norms,
    estimate_gram_cost,
    multiply_by_gram,
    multiply_rows,
    to_single_precision,
)


class PrimalMethod:
    """A `DescentMethod` whose points are β, for `count` values of λ.

    Both the steps and the checks multiply by XᵀX. They do so through X if they are too few to
    amortise the Gram matrix, which costs half as much in the single precision of the steps.

    The error bound uses the curvature μ. After `assume_min_curvature` it uses a larger one, and is
    valid only if `has_min_curvature` holds for all columns or for those in `is_near_support`.
    """

    def __init__(
        self, problem: Problem, y: Array, Xty: Array, count: int, is_gram_shared: bool
    ) -> None:
        """`is_gram_shared` states that the caller needs the Gram matrix in any case."""
        self.point_size, self.y, self.Xty = len(Xty), y, Xty
        steps_use_X = not is_gram_shared and estimate_gram_cost(problem.X) >= 15 * count
        checks_use_X = steps_use_X or (not is_gram_shared and len(Xty) >= 16 * count)
        A = as_readonly(problem.X if checks_use_X else problem.gram)
        if checks_use_X and not steps_use_X:
            A_single, squared_norms = compute_gram(A, dtype=np.float32), compute_squared_norms(A)
        else:
            A_single, squared_norms = to_single_precision(A)
        self.double_operator = A, checks_use_X
        self.single_operator = as_readonly(A_single), steps_use_X
        self.squared_norms = squared_norms if checks_use_X else A.diagonal().copy()
        self.assumed_curvature, self.is_near_support = 0.0, np.zeros(len(Xty), dtype=bool)

    def assume_min_curvature(self) -> None:
        smallest = self.squared_norms.min(where=self.squared_norms > 0, initial=np.inf)
        self.assumed_curvature = MIN_CURVATURE * smallest

    def has_min_curvature(self, column_mask: Array | bool = True) -> bool:
        columns = np.flatnonzero(column_mask & (self.squared_norms > 0))
        operator = self.double_operator if self.single_operator[1] else self.single_operator
        return has_min_curvature(*operator, columns, self.squared_norms[columns])

    def run_round(self, points: Array, parameters: Array, max_steps: int) -> tuple[Array, Array]:
        A, is_factored = self.double_operator
        beta, product = points.copy(), np.zeros(points.shape)
        if len(points) == 1 and np.count_nonzero(points):
            multiply_by_gram(A, is_factored, points[0], product[0])
        elif np.count_nonzero(points):
            np.matmul((A @ points.T).T if is_factored else points, A, out=product)
        data = *self.single_operator, self.Xty, self.y, self.squared_norms
        bound = self.assumed_curvature, self.is_near_support
        return beta, _run_round(*data, *bound, product, points, parameters, max_steps)


W, X, G, S, HS = range(5)
"""The vectors w, x, g, s and Hs in the `state` of one λ."""


@kernel
def _run_round(
    A_single: Array,
    is_factored: bool,
    Xty: Array,
    y: Array,
    squared_norms: Array,
    assumed_curvature: float,
    is_near_support: Array,
    product: Array,
    points: Array,
    parameters: Array,
    max_steps: int,
) -> Array:
    """Return the states of the fits. `product` is `points` times XᵀX, in double precision."""
    count, p = points.shape
    state = np.zeros((count, 5, p))
    active_rows, states = np.empty(count, np.int64), np.empty(count, np.int64)
    for row in range(count):
        active_rows[row] = row
        for j in range(p):
            state[row, W, j] = state[row, X, j] = points[row, j]
            state[row, G, j] = Xty[j] - product[row, j] - parameters[row, MU] * points[row, j]
    d, Gd = np.empty((count, p), np.float32), np.zeros((count, p), np.float32)
    for step in range(max_steps + 1):
        if step:
            multiply_rows(A_single, is_factored, d[:count], Gd)
        previous_count, count = count, np.int64(0)
        for index in range(previous_count):
            row = active_rows[index]
            curvature = parameters[row, MU] + assumed_curvature
            curvature *= TARGET_ERROR_FRACTION if step else 1.0
            if _take_step(
                Xty, y, squared_norms, state, parameters, row, curvature, Gd, index, d, count
            ):
                states[row], active_rows[count], count = FAILED, row, count + 1
            else:
                states[row] = PENDING if step else CERTIFIED
        if not count:
            break
    for row in range(len(points)):
        for j in range(p):
            points[row, j] = state[row, W, j]
        if assumed_curvature and states[row] == CERTIFIED:
            # Within the error tolerance, no other column's correlation can reach t.
            for j in range(p):
                change = parameters[row, TOLERANCE] * np.sqrt(assumed_curvature * squared_norms[j])
                is_near_support[j] |= abs(state[row, G, j]) + change >= parameters[row, T]
    return states


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True, _nrt=False)
def _take_step(
    Xty: Array,
    y: Array,
    squared_norms: Array,
    state: Array,
    parameters: Array,
    row: int,
    curvature: float,
    Gd: Array,
    index: int,
    out: Array,
    out_index: int,
) -> bool:
    """Take one step at the λ `row`, given `Gd[index]` = XᵀXd, and write the next d to `out`.

    Returns:
        False, and takes no step, if the error bound for `curvature` is within the tolerance.
    """
    w, x, g, s, Hs = state[row, W], state[row, X], state[row, G], state[row, S], state[row, HS]
    t, mu, tolerance = parameters[row, T], parameters[row, MU], parameters[row, TOLERANCE]
    # The equation is v = d/h = 0. Its Jacobian −J has the rows of −H where w ≠ 0, else −1/h.
    total = dJd = dJs = sJd = sJs = dv = sv = 0.0
    for j in range(len(w)):
        d, inverse_step = w[j] - x[j], 2 * (squared_norms[j] + mu)
        Hd, v = Gd[index, j] + mu * d, inverse_step * d
        total += compute_subgradient_distance(w[j], g[j] - Hd, t) ** 2
        Jd, Js = v if w[j] == 0 else Hd, inverse_step * s[j] if w[j] == 0 else Hs[j]
        dJd, dJs, sJd, sJs = dJd + d * Jd, dJs + d * Js, sJd + s[j] * Jd, sJs + s[j] * Js
        dv, sv = dv + d * v, sv + s[j] * v
    error = np.sqrt(total) / curvature
    if error <= tolerance or tolerance == 0:
        squared_residual = 0.0
        for i in range(len(y)):
            squared_residual += y[i] * y[i]
        for j in range(len(w)):
            squared_residual -= w[j] * (Xty[j] + g[j] - Gd[index, j] + mu * x[j])
        tolerance = compute_error_tolerance(w, squared_residual, squared_norms, mu, len(y))
        parameters[row, TOLERANCE] = tolerance
        if error <= tolerance:
            return False
    determinant, a, b = dJd * sJs - dJs * sJd, dv / dJd if dJd else 0.0, 0.0
    if abs(determinant) > 1e-10 * abs(dJd * sJs):
        a, b = (dv * sJs - sv * dJs) / determinant, (sv * dJd - dv * sJd) / determinant
    for j in range(len(w)):
        d, inverse_step = w[j] - x[j], 2 * (squared_norms[j] + mu)
        s[j], Hs[j] = a * d + b * s[j], a * (Gd[index, j] + mu * d) + b * Hs[j]
        x[j], g[j] = x[j] + s[j], g[j] - Hs[j]
        u = inverse_step * x[j] + g[j]
        w[j] = (u - t if u > 0 else u + t) / inverse_step if abs(u) > t else 0.0
        out[out_index, j] = w[j] - x[j]
    return True
