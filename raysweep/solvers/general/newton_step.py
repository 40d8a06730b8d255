"""One proximal Newton step: minimise a quadratic model of the loss plus l1 Σ‖β_j‖ + l2‖β‖²/2.

Coordinate descent identifies the support, and conjugate gradients solve on it. β is k × p, and
`negative_gradient` is that of the model at β. `pending` holds weights·(Δβ @ columns) for the
change Δβ that has not yet been applied to `negative_gradient`.
"""

from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, kernel
from raysweep.solvers.general.products import combine_rows, multiply_rows

_MAX_ITERATIONS = 60
_MAX_CG_STEPS = 300


class Hessian(NamedTuple):
    """columns · diag(weights[c]) · columnsᵀ for output c, or `columns` itself if `is_gram`.

    It is in single precision, because a step may be inexact. Its rows may be padded with zeros.
    If `has_intercept`, the last of `columns` has no penalty, and `is_gram` is false.
    """

    columns: Array
    weights: Array
    is_gram: bool
    has_intercept: bool


class _QuadraticModel(NamedTuple):
    """The model at the current β. `diagonal` is that of H, on the working set."""

    H: Hessian
    diagonal: Array
    l1: float
    l2: float
    beta: Array
    negative_gradient: Array
    pending: Array


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def compute_group_norm(values: Array, j: int) -> float:
    """Return the Euclidean norm of values[:, j]."""
    if len(values) == 1:
        return abs(values[0, j])
    total = 0.0
    for c in range(len(values)):
        total += values[c, j] ** 2
    return np.sqrt(total)


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def compute_violation(beta: Array, negative_gradient: Array, j: int, l1: float, l2: float) -> float:
    """Return the squared norm of the objective's smallest subgradient with respect to β_j."""
    norm = compute_group_norm(beta, j)
    if norm == 0:
        return max(compute_group_norm(negative_gradient, j) - l1, 0.0) ** 2
    total, penalty_weight = 0.0, l2 + l1 / norm
    for c in range(len(beta)):
        total += (negative_gradient[c, j] - penalty_weight * beta[c, j]) ** 2
    return total


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def minimise_model(
    H: Hessian, l1: float, l2: float, tolerance: float, beta: Array, negative_gradient: Array
) -> int:
    """Update β until the model's subgradient is within `tolerance`. Return the passes over X."""
    (k, p), (columns, weights, is_gram, has_intercept) = beta.shape, H
    penalized_count = p - has_intercept
    working_set, diagonal, change = np.empty(p, np.int64), np.empty(p), np.empty((k, p))
    pending, count = np.empty(weights.shape, np.float32), np.int64(0)
    for j in range(p):
        is_free = j == penalized_count
        if (
            is_free
            or compute_group_norm(beta, j) > 0
            or compute_group_norm(negative_gradient, j) > l1
        ):
            working_set[count], diagonal[j] = j, columns[j, j] if is_gram else 1e-30
            count += 1
            for c in range(k if (l1 > 0 or is_free) and not is_gram else 0):
                total = np.float32(0)
                for i in range(columns.shape[1]):
                    total += weights[c, i] * columns[j, i] * columns[j, i]
                diagonal[j] = max(diagonal[j], total)

    model, pass_count = _QuadraticModel(H, diagonal, l1, l2, beta, negative_gradient, pending), 0
    for iteration in range(_MAX_ITERATIONS):
        pending[:] = 0
        if iteration % 2 == 0 and l1 > 0:
            _run_coordinate_pass(model, working_set, count)
        else:
            pass_count += _run_conjugate_gradients(model, tolerance)
        pass_count += 1
        if l1 == 0:  # The support cannot change.
            break
        compute_gradient_change(H, working_set, count, pending, change)
        error = 0.0
        for s in range(count):
            for c in range(k):
                negative_gradient[c, working_set[s]] -= change[c, s]
            j = working_set[s]
            l1_j, l2_j = (l1, l2) if j < penalized_count else (0.0, 0.0)
            error += compute_violation(beta, negative_gradient, j, l1_j, l2_j)
        if not error > tolerance**2:
            break
    return pass_count


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def compute_gradient_change(
    H: Hessian, indices: Array, count: int, pending: Array, out: Array
) -> None:
    """Set out[:, :count] to the entries indices[:count] of HΔβ, for the Δβ in `pending`."""
    if H.is_gram:
        for c in range(len(pending)):
            for s in range(count):
                out[c, s] = pending[c, indices[s]]
    else:
        multiply_rows(H.columns, indices, count, pending, out)


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def _run_coordinate_pass(model: _QuadraticModel, indices: Array, count: int) -> None:
    """Run one pass of block coordinate descent over indices[:count]."""
    H, diagonal, _, _, beta, negative_gradient, pending = model
    columns, weights, is_gram, has_intercept = H
    k, row_count = pending.shape
    target = np.empty(k)
    for s in range(count):
        j, squared_norm = indices[s], 0.0
        l1, l2 = (model.l1, model.l2) if j < len(diagonal) - has_intercept else (0.0, 0.0)
        for c in range(k):
            total = pending[c, j] if is_gram else np.float32(0)
            for i in range(0 if is_gram else row_count):
                total += columns[j, i] * pending[c, i]
            target[c] = diagonal[j] * beta[c, j] + negative_gradient[c, j] - total
            squared_norm += target[c] ** 2
        is_nonzero = squared_norm > l1**2
        shrinkage = (1 - l1 / np.sqrt(squared_norm)) / (diagonal[j] + l2) if is_nonzero else 0.0
        for c in range(k):
            change = np.float32(shrinkage * target[c] - beta[c, j])
            beta[c, j] = shrinkage * target[c]
            if change != 0:
                for i in range(row_count):
                    pending[c, i] += change * weights[c, i] * columns[j, i]


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def _run_conjugate_gradients(model: _QuadraticModel, tolerance: float) -> int:
    """Run preconditioned conjugate gradients on the support, and return the number of steps.

    The penalty is smooth on the support. The iteration continues past zero crossings for as long
    as the model, including its kinks, decreases. `unit` is the initial direction of each β_j;
    `radius` and `d_radius` are the components of β_j and of the search direction d along it.
    `radial` and `tangential` are the preconditioner's weights along and across `unit`.
    """
    H, diagonal, l1, l2, beta, negative_gradient, pending = model
    (k, p), row_count = beta.shape, pending.shape[1]
    support, scores = np.empty(p, np.int64), np.empty((k, row_count), np.float32)
    curvature, radial, tangential = np.empty(p), np.empty(p), np.empty(p)
    radius, d_radius, correction = np.empty(p), np.empty(p), np.empty(p)
    unit, residual, change = np.empty((k, p)), np.empty((k, p)), np.empty((k, p))
    d, Hd = np.empty((k, p)), np.empty((k, p))
    m = np.int64(0)
    for j in range(p - H.has_intercept):
        norm = compute_group_norm(beta, j)
        if norm > 0 or l1 == 0:
            support[m], radius[m] = j, norm
            # A norm has curvature only orthogonally to β_j, so it has none for one output.
            curvature[m] = l1 / norm if k > 1 and l1 > 0 else 0.0
            # For wide ridge, a preconditioner would split the cluster of eigenvalues at l2.
            radial[m] = 1 / (diagonal[j] + l2) if l1 > 0 else 1.0
            tangential[m] = 1 / (1 / radial[m] + curvature[m])
            for c in range(k):
                unit[c, m] = beta[c, j] / norm if norm > 0 else 0.0
                residual[c, m] = negative_gradient[c, j] - l2 * beta[c, j] - l1 * unit[c, m]
                d[c, m] = change[c, m] = 0.0
            m += 1
    penalized_count = m
    if H.has_intercept:
        support[m], radius[m] = p - 1, 0.0
        # For ridge, this weight moves the intercept's eigenvalue to those of the other columns.
        radial[m] = tangential[m] = (1.0 if l1 > 0 else diagonal[p - 1] + l2) / diagonal[p - 1]
        for c in range(k):
            residual[c, m] = negative_gradient[c, p - 1]
            unit[c, m] = d[c, m] = change[c, m] = 0.0
        m += 1

    # rho is the squared norm of the residual in the preconditioner's metric.
    step_count, rho, crossing_cost, is_blocked = 0, np.inf, 0.0, False
    while step_count < _MAX_CG_STEPS and not is_blocked:
        error, previous_rho, rho = 0.0, rho, 0.0
        for s in range(m):
            correction[s] = d_radius[s] = 0.0
        for c in range(k if k > 1 else 0):
            for s in range(m):
                correction[s] += (radial[s] - tangential[s]) * unit[c, s] * residual[c, s]
        for c in range(k):
            for s in range(m):
                Hd[c, s] = tangential[s] * residual[c, s] + correction[s] * unit[c, s]
                error += residual[c, s] ** 2
                rho += Hd[c, s] * residual[c, s]
        if not error > 0.8 * tolerance**2:
            break
        for c in range(k):
            for s in range(m):
                d[c, s] = Hd[c, s] + rho / previous_rho * d[c, s]
                d_radius[s] += unit[c, s] * d[c, s]

        combine_rows(H.columns, support, m, d, scores)
        for c in range(k):
            for i in range(row_count):
                scores[c, i] *= H.weights[c, i]
        compute_gradient_change(H, support, m, scores, Hd)
        dHd = 0.0
        for c in range(k):
            for s in range(penalized_count):
                Hd[c, s] += l2 * d[c, s] + curvature[s] * (d[c, s] - d_radius[s] * unit[c, s])
                dHd += d[c, s] * Hd[c, s]
        for c in range(k if H.has_intercept else 0):
            dHd += d[c, m - 1] * Hd[c, m - 1]

        t, previous_cost, crossing_cost = rho / dHd, crossing_cost, 0.0
        for s in range(m):
            crossing_cost += 2 * l1 * max(-radius[s] - t * d_radius[s], 0.0)
        is_blocked = not crossing_cost - previous_cost < t * rho / 2
        for s in range(m if is_blocked else 0):
            if d_radius[s] < 0:
                t = min(t, max(radius[s], 0.0) / -d_radius[s])
        if not t < np.inf:
            break
        for s in range(m):
            radius[s] += t * d_radius[s]
        for c in range(k):
            for s in range(m):
                change[c, s] += t * d[c, s]
                residual[c, s] -= t * Hd[c, s]
            for i in range(row_count):
                pending[c, i] += np.float32(t) * scores[c, i]
        step_count += 1
    for c in range(k):
        for s in range(m):
            beta[c, support[s]] += change[c, s]
    return step_count
