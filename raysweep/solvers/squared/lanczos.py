"""(A + μ)⁻¹b for many μ at the cost of one, since all shifts of A have the same Krylov space."""

import math

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, as_readonly, kernel
from raysweep.solvers.squared.optimality import RELATIVE_TOLERANCE, compute_relative_tolerance
from raysweep.solvers.squared.products import multiply_by_gram
from raysweep.solvers.tile import multiply_into


def estimate_lanczos_steps(X: Array, mu: float) -> float:
    """Estimate the steps for independent entries of variance 1, from the Marchenko-Pastur law."""
    (n, p), mu = X.shape, float(mu)
    low, high = (
        (math.sqrt(n) - math.sqrt(p)) ** 2,
        (math.sqrt(n) + math.sqrt(p)) ** 2,
    )
    log_reduction = -math.log(RELATIVE_TOLERANCE) + 2 * math.log1p((n + p) / mu)
    return log_reduction / 2 * math.sqrt((high + mu) / (low + mu))


def solve_by_lanczos(
    A: Array, is_factored: bool, b: Array, mu: Array, max_steps: int
) -> Array | None:
    """Return (A + μ)⁻¹b in one row per decreasing μ > 0, or None if `max_steps` is reached.

    If `is_factored`, the matrix is AᵀA instead of A.
    """
    x = np.empty((len(mu), len(b)))
    return x if _solve_in_krylov_space(as_readonly(A), is_factored, b, mu, max_steps, x) else None


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def _compute_dot(u: Array, v: Array) -> float:
    total = 0.0
    for j in range(len(u)):
        total += u[j] * v[j]
    return total


@kernel(fastmath={"contract"})
def _solve_in_krylov_space(
    A: Array, is_factored: bool, b: Array, mu: Array, max_steps: int, out: Array
) -> bool:
    """Write the solutions to `out`, and return whether the iteration converged.

    It extends a basis V from b. T receives the diagonal and off-diagonal of VAVᵀ, and Vb. The error
    is at most ‖residual‖/μ. It must be small relative to the shrinkage, about ‖x‖μ/(α + μ), where
    α = bᵀAb/bᵀb and ‖x‖ ≥ ‖b‖/(α + μ).
    """
    V, T, min_mu = np.empty((max_steps + 1, len(b))), np.empty((3, max_steps)), mu[-1]
    for j in range(len(b)):
        V[0, j] = b[j]
    norm, pivot, residual = np.sqrt(_compute_dot(V[0], V[0])), np.inf, 1.0
    for k in range(T.shape[1]):
        v, next_v, previous_v = V[k], V[k + 1], V[max(k - 1, 0)]
        inverse, coupling = 1 / norm if norm else 0.0, norm if k else 0.0
        for j in range(len(v)):
            v[j] *= inverse
        multiply_by_gram(A, is_factored, v, next_v)
        alpha = _compute_dot(v, next_v)
        for j in range(len(v)):
            next_v[j] -= alpha * v[j] + coupling * previous_v[j]
        T[0, k], T[2, k] = alpha, norm - coupling
        T[1, k] = norm = np.sqrt(_compute_dot(next_v, next_v))
        pivot = alpha + min_mu - coupling * coupling / pivot
        residual *= norm / pivot
        shrinkage = min_mu / (T[0, 0] + min_mu)
        if abs(residual) <= compute_relative_tolerance(float(len(v))) * shrinkage**2:
            weights = solve_shifted_tridiagonal(T[0][: k + 1], T[1][: k + 1], T[2][: k + 1], mu)
            multiply_into(out, weights.T, V[: k + 1], 1, False)
            return True
    return False


@kernel
def solve_shifted_tridiagonal(diagonal: Array, off_diagonal: Array, b: Array, mu: Array) -> Array:
    """Return (T + μ)⁻¹b for a tridiagonal T ⪰ 0, with one column for each μ > 0."""
    m, count = len(diagonal), len(mu)
    x, pivot = np.empty((m, count)), np.empty((m, count))
    for shift in range(count):
        x[0, shift], pivot[0, shift] = b[0], diagonal[0] + mu[shift]
    for i in range(1, m):
        for shift in range(count):
            ratio = off_diagonal[i - 1] / pivot[i - 1, shift]
            pivot[i, shift] = diagonal[i] + mu[shift] - ratio * off_diagonal[i - 1]
            x[i, shift] = b[i] - ratio * x[i - 1, shift]
    for shift in range(count):
        x[m - 1, shift] /= pivot[m - 1, shift]
    for i in range(m - 2, -1, -1):
        for shift in range(count):
            x[i, shift] = (x[i, shift] - off_diagonal[i] * x[i + 1, shift]) / pivot[i, shift]
    return x
