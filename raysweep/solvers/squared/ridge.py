"""The ridge path, β = (XᵀX + μ)⁻¹Xᵀy = Xᵀ(XXᵀ + μ)⁻¹y, through the smaller Gram matrix A."""

import numpy as np
from scipy.linalg import lapack

from raysweep.arrays import Array
from raysweep.jit import kernel
from raysweep.solvers.gram import multiply_stacks
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.duplicates import average_duplicate_coefficients
from raysweep.solvers.squared.lanczos import (
    estimate_lanczos_steps,
    solve_by_lanczos,
    solve_shifted_tridiagonal,
)
from raysweep.solvers.squared.limits import MAX_CONDITION_NUMBER
from raysweep.solvers.squared.products import estimate_gram_cost
from raysweep.solvers.squared.svd import compute_truncated_svd
from raysweep.solvers.stack import ProblemStack


def solve_ridge_path(problem: Problem, y: Array, mu: Array) -> Array:
    """Return the minimisers of ‖y − Xβ‖²/2 + μ‖β‖²/2 at decreasing μ ≥ 0, one per row."""
    X = problem.X
    if (
        not problem.needs_spectrum
        and estimate_gram_cost(X)
        and mu[-1] > 0
        and estimate_lanczos_steps(X, mu[-1]) < estimate_gram_cost(X)
    ):
        # A few passes over X cost less than forming A.
        coef = solve_by_lanczos(X, True, y @ X, mu, 2 * estimate_gram_cost(X))
        if coef is not None:
            return coef
    solutions: list[Array] = []
    well_conditioned_count = _count_well_conditioned(problem.smaller_gram[None], mu)
    if well_conditioned_count:
        coef = _solve_well_conditioned(problem, y, mu[:well_conditioned_count])
        if well_conditioned_count == len(mu):
            return coef
        solutions.extend(coef)
    while (
        len(solutions) < len(mu)
        and (beta := solve_by_cholesky(problem, y, mu[len(solutions)])) is not None
    ):
        solutions.append(beta)
    if len(solutions) < len(mu):
        U, S, Vt = compute_truncated_svd(X)
        coef = (S * (y @ U) / (S**2 + mu[len(solutions) :, None])) @ Vt
        average_duplicate_coefficients(
            X, y @ X, coef
        )  # Rounding error splits large duplicates unevenly.
        solutions.extend(coef)
    return np.array(solutions)


def solve_ridge_stack(problems: ProblemStack, mu: Array) -> Array | None:
    """Return `solve_ridge_path` of each problem, or None unless all use the tridiagonal form."""
    if not problems.members[0].needs_spectrum or problems.y.ndim > 2:
        return None
    if _count_well_conditioned(problems.smaller_grams, mu) < len(mu):
        return None
    return _solve_by_tridiagonal(problems, problems.y, mu)


@kernel(_nrt=False)
def _count_well_conditioned(matrices: Array, mu: Array) -> int:
    """Return the number of μ for which its trace proves that each A + μ is well conditioned."""
    count = len(mu)
    for A in matrices:
        trace = 0.0
        for i in range(len(A)):
            trace += A[i, i]
        while count and not mu[count - 1] > trace / MAX_CONDITION_NUMBER:
            count -= 1
    return count


def _solve_well_conditioned(problem: Problem, y: Array, mu: Array) -> Array:
    """Return β at each μ by the fastest of Lanczos, Cholesky and the tridiagonal form."""
    A, X, x = problem.smaller_gram, problem.X, None
    if not problem.needs_spectrum:
        b = y if problem.is_wide else y @ X
        direct_cost = len(A) // 8 + 20 if len(mu) == 1 else len(A) // 2 + 30  # In Lanczos steps.
        if len(A) + 5 < direct_cost or estimate_lanczos_steps(X, mu[-1]) < direct_cost:
            x = solve_by_lanczos(A, False, b, mu, 2 * direct_cost)
        if x is None and len(mu) == 1:
            shifted = A.copy()
            shifted.ravel()[:: len(A) + 1] += mu[0]
            x = lapack.dposv(shifted.T, b, lower=1, overwrite_a=1)[1][None]
    if x is None:
        return _solve_by_tridiagonal(ProblemStack([problem]), y[None], mu)[0]
    return x @ X if problem.is_wide else x


def _solve_by_tridiagonal(problems: ProblemStack, y: Array, mu: Array) -> Array:
    T = problems.tridiagonal
    b = y if T.is_wide else multiply_stacks(y[:, None], problems.X)[:, 0]
    x = T.apply_q(_solve_shifted_stack(T.bands, T.apply_q_transpose(b), mu).swapaxes(1, 2))
    return multiply_stacks(x, problems.X) if T.is_wide else x


@kernel
def _solve_shifted_stack(bands: Array, b: Array, mu: Array) -> Array:
    solutions = np.empty((*b.shape, len(mu)))
    for index in range(len(b)):
        x = solve_shifted_tridiagonal(bands[index, 0], bands[index, 1], b[index], mu)
        for i in range(len(x)):
            for shift in range(len(mu)):
                solutions[index, i, shift] = x[i, shift]
    return solutions


def solve_by_cholesky(problem: Problem, y: Array, mu: float) -> Array | None:
    """Return β at one μ, or None if A + μ is ill conditioned even when scaled to unit diagonal."""
    X, A = problem.X, problem.smaller_gram
    scales = np.sqrt(A.diagonal() + mu)
    if not scales.all():
        return None
    scaled = A / scales
    scaled /= scales[:, None]
    np.fill_diagonal(scaled, 1)
    norm = lapack.dlange("1", scaled.T)
    factor, failed = lapack.dpotrf(scaled.T, lower=1, clean=0, overwrite_a=1)
    if failed or not lapack.dpocon(factor, norm, "L")[0] * MAX_CONDITION_NUMBER > 1:
        return None
    x = np.zeros(len(A))
    for _ in range(2):  # The second round, through X, removes the rounding in A.
        residual = y - X @ (x @ X) if problem.is_wide else (y - X @ x) @ X
        x += lapack.dpotrs(factor, (residual - mu * x) / scales, lower=1)[0] / scales
    return x @ X if problem.is_wide else x
