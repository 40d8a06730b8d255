"""The exact lasso path: pivoting on a working set of columns, certified on all of them."""

import math

import numpy as np

from raysweep.arrays import Array
from raysweep.solvers.gram import compute_gram, multiply_stacks
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.optimality import (
    KKT_TOLERANCE,
    compute_kkt_violation,
)
from raysweep.solvers.squared.pivoting import solve_by_pivoting
from raysweep.solvers.squared.products import compute_squared_norms
from raysweep.solvers.squared.ridge import solve_by_cholesky

MIN_WORKING_SET_SIZE = 128
"""Up to this number of columns, using all of them is faster than selecting a working set."""

MIN_RELATIVE_THRESHOLD = 1e-6
"""Below this fraction of ‖Xᵀy‖∞, t is too small for the optimality conditions to determine β."""


def solve_lasso_path(
    problem: Problem, y: Array, Xty: Array, t: Array, start: Array | None = None
) -> tuple[Array, Array]:
    """Minimise ‖y − Xβ‖²/2 + t‖β‖₁ for decreasing t. Return `coef` and which rows are certified.

    `start` is an approximate β at the first t.
    """
    max_threshold = float(np.abs(Xty).max())
    min_threshold = MIN_RELATIVE_THRESHOLD * max_threshold
    if start is not None and t[-1] >= min_threshold:
        return _follow_path(problem, y, Xty, t, start)[:2]
    if t[0] >= max_threshold / 4 and (t[1:] >= t[:-1] / 4).all() and t[-1] >= min_threshold:
        return _follow_path(problem, y, Xty, t)[:2]
    t, requested_rows = _insert_thresholds(t, max_threshold)
    coef, certified, correlations = _follow_path(problem, y, Xty, t)
    if (is_tiny := t < min_threshold).any():
        # By duality each row Xᵀr bounds ‖β‖₁ from below, among all β with the same fit.
        dual_norms = np.abs(correlations).max(axis=1) + 1e-300
        lower_bound = (coef[is_tiny] @ correlations.T / dual_norms).max(axis=1)
        has_min_norm = lower_bound >= (1 - 1e-6) * np.abs(coef[is_tiny]).sum(axis=1)
        # If least squares has a unique, stable solution, no other β has the same fit.
        if not has_min_norm.all() and (
            problem.is_wide or solve_by_cholesky(problem, y, 0.0) is None
        ):
            certified[is_tiny] &= has_min_norm
    return coef[requested_rows], certified[requested_rows]


def _insert_thresholds(t: Array, max_threshold: float) -> tuple[Array, Array]:
    """Return `t` with intermediate thresholds in its large gaps, and the indices of the originals.

    Short steps need fewer pivots, and reach the limit from above if t = 0 has many minimisers.
    """
    thresholds, requested_rows, previous = [], [], max_threshold
    for target in t.tolist():
        while previous > max(4 * target, 1e-15 * max_threshold):
            previous /= 2 if previous > 1e-3 * max_threshold else 4
            thresholds.append(previous)
        requested_rows.append(len(thresholds))
        thresholds.append(target)
        previous = min(target, previous)
    return np.array(thresholds), np.array(requested_rows)


def _follow_path(
    problem: Problem, y: Array, Xty: Array, t: Array, start: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return β, whether it is certified, and Xᵀ(y − Xβ), for each t.

    A β that fails the check is the starting point of the next attempt.
    """
    X, p, y_norm = problem.X, len(Xty), math.sqrt(y @ y)
    coef, correlations = np.zeros((len(t), p)), np.empty((len(t), p))
    certified, norms = np.ones(len(t), dtype=bool), None
    beta, correlation, row, failure_count = np.zeros(p), Xty, 0, 0
    margin = 0.3
    if start is not None:
        beta, correlation, margin = start, (y - X @ start) @ X, 0.12
    while row < len(t):
        remaining_t, remaining_coef = t[row:], coef[row:]
        working_size = _choose_working_size(len(X), beta, correlation, (1 - margin) * t[-1])
        if working_size == p:
            M = compute_gram(X) if problem.is_wide else problem.gram.copy()
            norms = np.sqrt(M.diagonal())
            count = solve_by_pivoting(
                M, beta, correlation, norms, y_norm, remaining_t, 2**62, remaining_coef
            )
            del M
            correlations[row:] = (
                (y - remaining_coef @ X.T) @ X
                if problem.is_wide
                else Xty - multiply_stacks(remaining_coef[None], problem.gram[None])[0]
            )
        else:
            norms = np.sqrt(compute_squared_norms(X)) if norms is None else norms
            slack = (remaining_t[0] - np.abs(correlation)) / (norms + 1e-300)
            slack[beta != 0] = -np.inf
            columns = np.sort(np.argsort(slack, kind="stable")[:working_size])
            working_X = X.take(columns, axis=1)
            working_coef = np.empty((len(remaining_t), working_size))
            # Once half of the inactive columns have entered, the working set is probably stale.
            max_entries = (working_size - np.count_nonzero(beta)) // 2
            point = beta[columns], correlation[columns], norms[columns]
            count = solve_by_pivoting(
                compute_gram(working_X), *point, y_norm, remaining_t, max_entries, working_coef
            )
            remaining_coef[:count] = 0
            remaining_coef[:count, columns] = working_coef[:count]
            correlations[row : row + count] = (y - working_coef[:count] @ working_X.T) @ X
            del working_X
        violations = compute_kkt_violation(
            remaining_coef[:count], correlations[row:], remaining_t, norms, y_norm
        )
        is_optimal = violations <= KKT_TOLERANCE
        optimal_count = count if is_optimal.all() else int(is_optimal.argmin())
        restart_row = row + min(optimal_count, count - 1)
        beta, correlation = coef[restart_row].copy(), correlations[restart_row].copy()
        row, failure_count = row + optimal_count, 0 if optimal_count else failure_count + 1
        if failure_count > (3 if working_size == p else 30):
            certified[row], row, failure_count = False, row + 1, 0
    return coef, certified, correlations


def _choose_working_size(n: int, beta: Array, correlation: Array, t: float) -> int:
    """Return the size of a working set for the correlations above t. No support exceeds n."""
    p = len(beta)
    if p <= MIN_WORKING_SET_SIZE:
        return p
    candidate_count = int(np.count_nonzero(np.abs(correlation) > t))
    support_size = int(np.count_nonzero(beta))
    # XᵀX would be faster up to p = 2.5n, but would more than double the memory of X and XXᵀ.
    if p <= 1.8 * n and candidate_count > p / 2:
        return p
    preferred_size = min(candidate_count + 32, max(2 * support_size, n // 2), n * 7 // 5)
    working_size = max(preferred_size, support_size + 32, MIN_WORKING_SET_SIZE)
    return working_size if working_size < 0.8 * p else p
