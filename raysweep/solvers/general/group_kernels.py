"""The proximal Newton iteration for Σ loss(y, Xβ) + Σ_g threshold_g·‖β_g‖, over groups of columns.

The columns within a group must be orthogonal. The loss, the Hessian, the k × p layout of β and
`pending` are those of `newton_kernels` and `newton_step`.
"""

from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, kernel
from raysweep.model.group_kernels import shrink_group
from raysweep.solvers.general.newton_kernels import SmoothLoss, evaluate_objective
from raysweep.solvers.general.newton_step import Hessian, compute_gradient_change
from raysweep.solvers.general.products import combine_rows

_MAX_STEPS = 60
_MAX_MODEL_ITERATIONS = 40
_MAX_CG_STEPS = 300
_MAX_PASSES = 5000


class Groups(NamedTuple):
    """Group g has the columns edges[g]:edges[g + 1]. `max_curvature` bounds the diagonal of H."""

    edges: Array
    thresholds: Array
    max_curvature: Array


@kernel(fastmath=FASTMATH_SUMS)
def compute_group_products(x: Array, y: Array, edges: Array) -> Array:
    """Return the inner product of x and y within each group."""
    products = np.zeros(len(edges) - 1)
    for c in range(len(x)):
        for g in range(len(products)):
            total = 0.0
            for j in range(np.uint64(edges[g]), np.uint64(edges[g + 1])):
                total += x[c, j] * y[c, j]
            products[g] += total
    return products


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def _compute_violations(groups: Groups, beta: Array, negative_gradient: Array) -> Array:
    """Return the squared norm of the objective's smallest subgradient in each group."""
    edges, thresholds, _ = groups
    violations = compute_group_products(beta, beta, edges)
    for g in range(len(thresholds)):
        weight = thresholds[g] / np.sqrt(violations[g]) if violations[g] > 0 else 0.0
        total = 0.0
        for c in range(len(beta)):
            for j in range(edges[g], edges[g + 1]):
                total += (negative_gradient[c, j] - weight * beta[c, j]) ** 2
        excess = np.sqrt(total) - (0.0 if violations[g] > 0 else thresholds[g])
        violations[g] = 0.0 if excess < 0 else excess**2
    return violations


@kernel(fastmath=FASTMATH_SUMS)
def run_group_newton(
    loss: SmoothLoss, H: Hessian, groups: Groups, tolerance: float, rounding: float, beta: Array
) -> bool:
    """Update `beta` in place, and return whether it is certified, as `run_newton` does."""
    (k, p), (edges, thresholds, _) = beta.shape, groups
    negative_gradient, previous_beta = np.empty((k, p)), np.empty((k, p))
    objective, damping, pass_count, step_count, halving_count = np.inf, 1e-2, 0, 0, 0
    while step_count < _MAX_STEPS and pass_count < _MAX_PASSES:
        new_objective = evaluate_objective(loss, H, 0.0, 0.0, damping, beta, negative_gradient)
        squared_norms = compute_group_products(beta, beta, edges)
        violations = _compute_violations(groups, beta, negative_gradient)
        error, scale, max_threshold, support_size, curved_row_count = 0.0, 0.0, 0.0, 0, 0
        for g in range(len(thresholds)):
            new_objective += thresholds[g] * np.sqrt(squared_norms[g])
            error += violations[g]
            scale += thresholds[g] ** 2 * (squared_norms[g] > 0)
            support_size += squared_norms[g] > 0
            max_threshold = max(max_threshold, thresholds[g])
        if (
            step_count
            and halving_count < 30
            and not (new_objective <= objective + 1e-14 * abs(objective))
        ):
            damping, halving_count = min(damping * 30, 1.0), halving_count + 1
            for c in range(k):
                for j in range(p):
                    beta[c, j] = (beta[c, j] + previous_beta[c, j]) / 2
            continue
        # Without a selected group, the loss's gradient at 0 bounds the scale of the intercept's.
        error, scale = (
            np.sqrt(error),
            np.sqrt(scale) if scale else min(max_threshold, 1e15 * rounding),
        )
        for i in range(len(loss.X)):
            curved_row_count += loss.is_logistic or H.weights[0, i] == 1
        is_saturated = curved_row_count <= support_size and not H.is_gram
        target_error = tolerance * (0.01 if is_saturated else 1.0) * scale + rounding
        if error <= target_error:
            # The rotation of the groups perturbs the gradient by up to about `rounding`.
            return error + rounding / 10 <= 2 * tolerance * scale
        if not error < np.inf:
            break
        for c in range(k):
            for j in range(p):
                previous_beta[c, j] = beta[c, j]
        # The model of the squared loss is exact, up to single precision.
        is_exact = loss.delta == np.inf and not loss.is_logistic
        forcing_term = 1e-4 if is_exact else min(0.1, max(np.sqrt(error / scale) / 5, 1e-3))
        model_tolerance = max(forcing_term * error, target_error / 2)
        pass_count += _minimise_model(H, groups, model_tolerance, beta, negative_gradient)
        objective, damping = new_objective, max(damping / 10, 1e-6)
        step_count, halving_count = step_count + 1, 0
    return False


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def _minimise_model(
    H: Hessian, groups: Groups, tolerance: float, beta: Array, negative_gradient: Array
) -> int:
    """Update β until the model's subgradient is within `tolerance`. Return the passes over X."""
    (k, p), (edges, thresholds, max_curvature) = beta.shape, groups
    squared_norms = compute_group_products(beta, beta, edges)
    violations = _compute_violations(groups, beta, negative_gradient)
    is_working, working_set = np.empty(len(thresholds), np.bool_), np.empty(p, np.int64)
    count, diagonal, change = np.int64(0), np.empty(p), np.empty((k, p))
    for g in range(len(thresholds)):
        is_working[g] = squared_norms[g] > 0 or violations[g] > 0
        for j in range(edges[g], edges[g + 1] if is_working[g] else 0):
            working_set[count] = j
            count += 1
    mean_weight = 0.0
    for i in range(H.weights.shape[1]):
        mean_weight += H.weights[0, i] / H.weights.shape[1]
    for j in range(p):  # The preconditioner needs the diagonal of H only up to a rough factor.
        diagonal[j] = mean_weight * max_curvature[j] + 1e-300

    pending, pass_count = np.empty(H.weights.shape, np.float32), 0
    for iteration in range(_MAX_MODEL_ITERATIONS):
        pending[:] = 0
        if iteration % 2 == 0:
            _run_group_pass(H, groups, is_working, beta, negative_gradient, pending)
        else:
            pass_count += _run_conjugate_gradients(
                H, groups, diagonal, tolerance, beta, negative_gradient, pending
            )
        pass_count += 1
        compute_gradient_change(H, working_set, count, pending, change)
        for c in range(k):
            for s in range(count):
                negative_gradient[c, working_set[s]] -= change[c, s]
        violations, error = _compute_violations(groups, beta, negative_gradient), 0.0
        for g in range(len(thresholds)):
            error += violations[g] * is_working[g]
        if not error > tolerance**2:
            break
    return pass_count


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def _run_group_pass(
    H: Hessian,
    groups: Groups,
    is_working: Array,
    beta: Array,
    negative_gradient: Array,
    pending: Array,
) -> None:
    """Minimise a majorant of the model over each working group in turn."""
    (k, row_count), (edges, thresholds, max_curvature) = pending.shape, groups
    columns, weights, is_gram, _ = H
    target = np.empty(beta.shape)
    for g in range(len(thresholds)):
        if not is_working[g]:
            continue
        for c in range(k):
            for j in range(edges[g], edges[g + 1]):
                total = pending[c, j] if is_gram else np.float32(0)
                for i in range(0 if is_gram else row_count):
                    total += columns[j, i] * pending[c, i]
                target[c, j] = max_curvature[j] * beta[c, j] + negative_gradient[c, j] - total
        shrink_group(target, max_curvature, edges[g], edges[g + 1], thresholds[g])
        for c in range(k):
            for j in range(edges[g], edges[g + 1]):
                change = np.float32(target[c, j] - beta[c, j])
                beta[c, j] = target[c, j]
                for i in range(row_count if change != 0 else 0):
                    pending[c, i] += change * weights[c, i] * columns[j, i]


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def _run_conjugate_gradients(
    H: Hessian,
    groups: Groups,
    diagonal: Array,
    tolerance: float,
    beta: Array,
    negative_gradient: Array,
    pending: Array,
) -> int:
    """Take a Newton step on the selected groups, and return the number of passes over X.

    Arrays are compacted to those groups. `unit` is the direction of each β_g. Across it, the norm
    has the curvature `bend`. The preconditioner is diag(diagonal + bend) − bend·unit·unitᵀ, which
    the Sherman–Morrison formula inverts with the weight `gain` on `scaled_unit`. The iteration
    stops where the model, with the exact penalty, would increase.
    """
    (k, p), row_count, (all_edges, all_thresholds, _) = beta.shape, pending.shape[1], groups
    squared_norms = compute_group_products(beta, beta, all_edges)
    support, edges = np.empty(p, np.int64), np.zeros(len(all_edges), np.int64)
    threshold, radius, gain = np.empty(len(edges)), np.empty(len(edges)), np.empty(len(edges))
    bend, inverse, scores = np.empty(p), np.empty(p), np.empty((k, row_count), np.float32)
    unit, scaled_unit, residual = np.empty((k, p)), np.empty((k, p)), np.empty((k, p))
    change, d, Hd = np.zeros((k, p)), np.zeros((k, p)), np.empty((k, p))
    m, count = np.int64(0), 0
    for g in range(len(all_thresholds)):
        if squared_norms[g] > 0:
            threshold[count], radius[count] = all_thresholds[g], np.sqrt(squared_norms[g])
            denominator = 0.0
            for j in range(all_edges[g], all_edges[g + 1]):
                support[m], bend[m] = j, threshold[count] / radius[count]
                inverse[m] = 1 / (diagonal[j] + bend[m])
                for c in range(k):
                    unit[c, m] = beta[c, j] / radius[count]
                    scaled_unit[c, m] = unit[c, m] * inverse[m]
                    residual[c, m] = negative_gradient[c, j] - threshold[count] * unit[c, m]
                    denominator += unit[c, m] * scaled_unit[c, m] * diagonal[j]
                m += 1
            gain[count] = bend[m - 1] / denominator
            count += 1
            edges[count] = m
    edges = edges[: count + 1]

    # rho is the squared norm of the residual in the preconditioner's metric. `along` and `across`
    # are the component of `change` along `unit`, and the square of the remainder.
    step_count, rho, model_error = 0, np.inf, 0.0
    along, across = np.zeros(count), np.zeros(count)
    while step_count < _MAX_CG_STEPS:
        error, previous_rho, rho = 0.0, rho, 0.0
        products = compute_group_products(scaled_unit, residual, edges)
        for c in range(k):
            for g in range(count):
                for s in range(edges[g], edges[g + 1]):
                    Hd[c, s] = (
                        inverse[s] * residual[c, s] + gain[g] * products[g] * scaled_unit[c, s]
                    )
                    error += residual[c, s] ** 2
                    rho += Hd[c, s] * residual[c, s]
        # Beyond the error of the penalty's expansion, more accuracy would be wasted.
        if not error > 0.5 * tolerance**2 or rho < 1e-2 * abs(model_error):
            break
        for c in range(k):
            for s in range(m):
                d[c, s] = Hd[c, s] + rho / previous_rho * d[c, s]
        combine_rows(H.columns, support, m, d, scores)
        for c in range(k):
            for i in range(row_count):
                scores[c, i] *= H.weights[c, i]
        compute_gradient_change(H, support, m, scores, Hd)
        d_along, dHd = compute_group_products(unit, d, edges), 0.0
        for c in range(k):
            for g in range(count):
                for s in range(edges[g], edges[g + 1]):
                    Hd[c, s] += bend[s] * (d[c, s] - d_along[g] * unit[c, s])
                    dHd += d[c, s] * Hd[c, s]
        full_t = t = rho / dHd
        if not 0 < t < np.inf:
            break
        dd, cd = compute_group_products(d, d, edges), compute_group_products(change, d, edges)
        previous_error = model_error
        for _ in range(30):
            model_error = 0.0
            for g in range(count):
                square = across[g] + t * (
                    2 * (cd[g] - along[g] * d_along[g]) + t * (dd[g] - d_along[g] ** 2)
                )
                model_error += threshold[g] * _compute_expansion_error(
                    radius[g], along[g] + t * d_along[g], max(square, 0.0)
                )
            if model_error - previous_error < 0.9 * t * (rho - t * dHd / 2):
                break
            t /= 2
        for g in range(count):
            across[g] += t * (2 * (cd[g] - along[g] * d_along[g]) + t * (dd[g] - d_along[g] ** 2))
            along[g] += t * d_along[g]
        for c in range(k):
            for s in range(m):
                beta[c, support[s]] += t * d[c, s]
                change[c, s] += t * d[c, s]
                residual[c, s] -= t * Hd[c, s]
            for i in range(row_count):
                pending[c, i] += np.float32(t) * scores[c, i]
        step_count += 1
        if t < full_t:
            break
    return step_count


@kernel(no_cpython_wrapper=True)
def _compute_expansion_error(radius: float, along: float, across: float) -> float:
    """Return √((radius + along)² + across) minus its second-order expansion about `radius`."""
    component = radius + along
    norm = np.sqrt(component**2 + across)
    excess = across / (norm + component) if component > 0 else norm - component
    return excess - across / (2 * radius)
