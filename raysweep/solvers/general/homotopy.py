"""The absolute or hinge loss with ridge or an elastic net, by following the exact path in λ.

Let t = λ(1 − a)n for the ℓ1 ratio a, and let κt be the ℓ1 weight. With the dual variables f of the
rows and v = Xᵀf,

    tβ = γ = soft_threshold(v, κt),    t·residual = ty − w,    w = Xγ.

A row is either active (its residual is zero), or its f is at the bound on the side of its residual.
So f, v and w are linear in t until a row or a column changes state. Their derivatives require one
solve with the Gram matrix of the active rows on the support, whose Cholesky factor R is updated at
each change. The code uses these letters, and m for the number of active rows.

An intercept b adds tb to w, and the constraint Σf = 0, which determines the derivative of tb. Its
column always belongs to the support, where it keeps the Gram matrix nonsingular. At least one row
is then active.
"""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import as_readonly
from raysweep.solvers.general.homotopy_kernels import HomotopyData, HomotopyState, follow_path
from raysweep.solvers.general.piecewise_quadratic import DualForm, perturb_labels
from raysweep.solvers.problem import Problem

# For a matrix with more entries than this, the path is split into segments over which t decreases
# by a fixed ratio. In each segment, only the rows with a small residual are checked for events.
_MIN_SCREENING_SIZE = 200_000
_SEGMENT_RATIO = 1.15
_TIED_SEGMENT_RATIO = 30.0


def solve_path(
    problem: Problem, lam: Array, loss: DualForm, l1_ratio: float
) -> tuple[Array, Array]:
    """Return the coefficients and the dual variables at each λ > 0, without a certificate."""
    X, y = problem.X, perturb_labels(problem.y)
    t_grid = lam * ((1 - l1_ratio) * problem.n)
    kappa = l1_ratio / ((1 - l1_ratio) * np.sqrt(problem.n))
    # For ridge w = XXᵀf, so XXᵀ can replace X if f replaces v.
    is_gram = bool(kappa == 0 and len(X) <= 2 * X.shape[1])
    A = as_readonly(problem.kernel if is_gram else X)
    has_intercept = problem.has_intercept_column
    if has_intercept:
        f, first_row = _balance_dual_variables(y, loss)
        y = y - y[first_row]
    else:
        f = np.where(y > 0, loss.high, loss.low)
    data = HomotopyData(A, is_gram, y, loss, kappa, t_grid, has_intercept)

    v = f.copy() if is_gram else f @ X
    w = np.zeros_like(y) if kappa else A @ v
    if has_intercept:
        w -= w[first_row]
    t = max(t_grid[0], np.abs(v).max() / kappa if kappa else (w[y != 0] / y[y != 0]).max())
    coef_signs, R = np.full_like(v, kappa == 0), np.zeros((min(X.shape) + 1,) * 2)
    state, m = HomotopyState(f, v, w, np.sign(y), coef_signs, y.copy(), np.arange(len(y)), R), 0
    if has_intercept:
        m, state.order[[0, first_row]] = 1, (first_row, 0)
        R[0, 0] = X[0, -1] if kappa else np.linalg.norm(X[first_row])
        coef_signs[-1] = 1
    trial = HomotopyState(*(array.copy() for array in state))
    dual, threshold = np.zeros((len(lam), len(y))), np.inf
    while True:
        t_end = max(t / _SEGMENT_RATIO, t_grid[-1]) if A.size > _MIN_SCREENING_SIZE else t_grid[-1]
        if has_intercept and A.size > _MIN_SCREENING_SIZE and t > t_grid[0] and threshold < 1e-6:
            # Only the perturbation separates tied labels, so their rows change state at a huge t.
            t_end, threshold = max(t / _TIED_SEGMENT_RATIO, t_grid[0]), 1e-6
        distances = state.residual_signs * (y - state.w / t)
        candidate_count = _prepare_trial(state, trial, m, distances <= threshold)
        new_m = follow_path(data, trial, m, candidate_count, t, t_end, dual)
        trial.w[:] = A @ _apply_soft_threshold(trial.v, kappa * t_end)
        if has_intercept:
            trial.w[:] += t_end * y[trial.order[0]] - trial.w[trial.order[0]]
        new_distances = state.residual_signs * (y - trial.w / t_end)
        threshold = np.abs(new_distances - distances).max()
        if new_m >= 0 and (new_distances[trial.order[candidate_count:]] < 0).any():
            threshold *= 2  # The residual of an unchecked row changed sign: repeat the segment.
        elif new_m < 0 or t_end == t_grid[-1]:
            return _apply_soft_threshold(dual @ X / t_grid[:, None], kappa), dual
        else:
            state, trial, m, t = trial, state, new_m, t_end


def _balance_dual_variables(y: Array, loss: DualForm) -> tuple[Array, int]:
    """Return the optimal f for β = 0 with an intercept, and the row whose label is that intercept.

    f is at its upper bound for the larger labels and at its lower bound for the smaller ones. The
    row in between takes the value that makes Σf = 0.
    """
    order = np.argsort(-y)
    count = min(int(-loss.low.sum() / (loss.high[0] - loss.low[0])), len(y) - 1)
    f = loss.low.copy()
    f[order[:count]] = loss.high[order[:count]]
    f[order[count]] -= f.sum()
    return f, int(order[count])


def _prepare_trial(state: HomotopyState, trial: HomotopyState, m: int, is_candidate: Array) -> int:
    """Copy `state` to `trial`, ordering the candidate rows directly after the m active rows.

    Returns:
        The number of rows that are active or candidates.
    """
    for source, target in zip(state, trial, strict=True):
        region = np.s_[:m, :m] if target is trial.R else np.s_[:]
        target[region] = source[region]
    inactive = state.order[m:]
    mask = is_candidate[inactive]
    trial.order[m:] = np.concatenate([inactive[mask], inactive[~mask]])
    return m + int(np.count_nonzero(mask))


def _apply_soft_threshold(x: Array, threshold: float) -> Array:
    return x - np.clip(x, -threshold, threshold)
