"""Damped Newton iteration on a batch of λ values, with continuation where it fails."""

import numpy as np

from raysweep.arrays import Array
from raysweep.theory.system import FixedPointSystem, NamedArrays

MAX_STEP_NORM = 3.0
_FALLBACK_LAM = np.geomspace(1e-3, 1e3, 7)
"""The λ values, relative to `lam_scale`, from which to continue if no requested λ converges."""


def linearise_system(
    system: FixedPointSystem, x: Array, lam: Array, residual: Array | None = None
) -> tuple[Array, NamedArrays]:
    """Return the negated inverse Jacobian at each point, and the gradients of the metrics.

    If the `residual` at `x` is given, it is not recomputed and no gradients are returned.
    """
    count, size = x.shape
    h = system.accuracy.difference_step
    residual, values = system.compute_residual(x, lam) if residual is None else (residual, {})
    points = (x[:, None] + h * np.eye(size)).reshape(-1, size)
    shifted_residual, shifted_values = system.compute_residual(points, np.repeat(lam, size))
    jacobian = (shifted_residual.reshape(count, size, size) - residual[:, None]).swapaxes(1, 2) / h
    is_invertible = np.isfinite(jacobian).all(axis=(1, 2))
    is_invertible[is_invertible] = np.linalg.slogdet(jacobian[is_invertible])[0] != 0
    inverse = np.full_like(jacobian, np.nan)
    inverse[is_invertible] = -np.linalg.inv(jacobian[is_invertible])
    gradients = {
        name: (shifted_values[name].reshape(count, size) - value[:, None]) / h
        for name, value in values.items()
    }
    return inverse, gradients


def apply_matrices(matrices: Array, vectors: Array) -> Array:
    """Return the product of each matrix with the vector of the same index."""
    return np.einsum("bij,bj->bi", matrices, vectors)


def compute_max_norm(steps: Array) -> Array:
    """Return the maximum norm of each row, or inf for a row that contains NaN."""
    return np.nan_to_num(np.abs(steps).max(axis=1), nan=np.inf, posinf=np.inf)


def solve_system(system: FixedPointSystem, lam: Array) -> tuple[Array, Array]:
    """Return the solution at each λ > 0, and the mask of the λ values that converged."""
    scale = system.lam_scale
    for start_lam in (np.unique(np.maximum(lam, 1e-3 * scale)), scale * _FALLBACK_LAM):
        x = np.tile(system.initial_x, (len(start_lam), 1))
        x, converged = _run_relaxation(system, x, start_lam, 3)
        if converged.any():
            x, converged = _run_continuation(system, x[converged], start_lam[converged], lam)
            break
    else:
        x, converged = np.tile(system.initial_x, (len(lam), 1)), np.zeros(len(lam), dtype=bool)
    # Continuation cannot cross a phase transition, such as that of the absolute loss into exact
    # recovery. The fixed-point iteration can, but is slow.
    for _ in range(system.max_failures - 2):
        k = np.flatnonzero(~converged)
        if not len(k):
            break
        x[k], converged[k] = _run_relaxation(system, x[k], lam[k], 40)
        if converged[k].any():
            k = np.flatnonzero(~converged)
            x[k], converged[k] = _run_continuation(system, x[converged], lam[converged], lam[k])
    return x, converged


def _run_newton(
    system: FixedPointSystem, x: Array, lam: Array, max_steps: int
) -> tuple[Array, Array]:
    """Take up to `max_steps` Newton steps. Return the new `x` and the convergence mask.

    A step is accepted if the next step, computed with the same Jacobian, is shorter. Unlike a test
    on the residual norm, this is robust to the nearly singular equations at p ≈ n.
    """
    x, converged = x.copy(), np.zeros(len(x), dtype=bool)
    residual = system.compute_residual(x, lam)[0]
    active = np.arange(len(x))
    for _ in range(max_steps):
        if not len(active):
            break
        inverse = linearise_system(system, x[active], lam[active], residual[active])[0]
        step = apply_matrices(inverse, residual[active])
        step_norm = compute_max_norm(step)
        damping = MAX_STEP_NORM / np.maximum(step_norm, MAX_STEP_NORM)
        accepted = np.zeros(len(active), dtype=bool)
        for _ in range(5):
            k = np.flatnonzero(~accepted & np.isfinite(step_norm))
            if not len(k):
                break
            trial = x[active[k]] + damping[k, None] * step[k]
            trial_residual = system.compute_residual(trial, lam[active[k]])[0]
            next_step = apply_matrices(inverse[k], trial_residual)
            next_norm = compute_max_norm(next_step)
            is_final = next_norm < system.accuracy.tolerance
            is_valid = is_final | (next_norm < (1 - damping[k] / 4) * step_norm[k])
            trial[is_final] += next_step[is_final]
            rows = active[k[is_valid]]
            x[rows], residual[rows] = trial[is_valid], trial_residual[is_valid]
            converged[rows], accepted[k[is_valid]] = is_final[is_valid], True
            damping /= 3
        active = active[accepted & ~converged[active]]
    return x, converged


def _run_relaxation(
    system: FixedPointSystem, x: Array, lam: Array, step_count: int
) -> tuple[Array, Array]:
    """Take `step_count` damped fixed-point steps, then run Newton's method.

    The step of an unknown grows geometrically while the sign of its residual stays the same.
    """
    repeats = last_sign = np.zeros_like(x)
    for _ in range(step_count):
        residual = np.nan_to_num(system.compute_residual(x, lam)[0])
        sign = np.sign(residual)
        repeats, last_sign = np.where(sign == last_sign, repeats + 1, 0), sign
        x = x + np.clip(0.7 * 1.3 ** np.maximum(repeats - 8, 0) * residual.clip(-9, 9), -2, 2)
    return _run_newton(system, x, lam, 15)


def _run_continuation(
    system: FixedPointSystem, solved_x: Array, solved_lam: Array, lam: Array
) -> tuple[Array, Array]:
    """Continue the solution in log λ, from the nearest of `solved_lam` to each of `lam`.

    The unknowns are asymptotically linear in log λ, so the step size can grow geometrically.
    """
    target = np.log(lam)
    nearest = np.abs(target[:, None] - np.log(solved_lam)).argmin(axis=1)
    x, current = solved_x[nearest], np.log(solved_lam)[nearest]
    slope, max_step, failures = np.zeros_like(x), np.ones(len(x)), np.zeros(len(x))
    for _ in range(60):
        k = np.flatnonzero(
            (current != target) & (max_step > 1e-3) & (failures < system.max_failures)
        )
        if not len(k):
            break
        trial = np.clip(target[k], current[k] - max_step[k], current[k] + max_step[k])
        step = (trial - current[k])[:, None]
        new_x, converged = _run_newton(system, x[k] + slope[k] * step, np.exp(trial), 8)
        max_step[k] = np.where(converged, 2.5 * max_step[k], np.abs(step[:, 0]) / 3)
        failures[k] += ~converged
        k = k[converged]
        slope[k] = (new_x[converged] - x[k]) / step[converged]
        x[k], current[k] = new_x[converged], trial[converged]
    return x, current == target
