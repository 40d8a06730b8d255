"""Semismooth Newton minimisation of φ, the subproblem of `multipliers`, in the same letters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.blas import dnrm2

from raysweep.arrays import Array

_MAX_NEWTON_STEPS = 50


@dataclass(frozen=True)
class MoreauEnvelope:
    """The function x ↦ env_step F(x + step·multiplier), where `prox` is the proximal map of F.

    `scale` is the magnitude of x. A kink of F is smoothed over a width of `smoothing` × `scale`.
    """

    prox: Callable[..., Array]
    step: Array | float
    multiplier: Array
    scale: float
    smoothing: float

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """Return the proximal point and the gradient of the envelope at `x`."""
        shifted = x + self.step * self.multiplier
        point = self.prox(shifted, self.step)
        return point, (shifted - point) / self.step

    def estimate_curvature(self, x: Array, move_size: float, direction: Array | float) -> Array:
        """Return the derivative of the gradient along `direction`, by central differences."""
        # The spacing decreases with the last Newton step, `move_size`. Otherwise the difference
        # would span a kink to which x is converging.
        spacing = min(
            max(1e-2 * move_size, 1e-13 * self.scale / self.smoothing),
            1e-3 * self.smoothing * self.scale,
        )
        offset = spacing * direction
        difference = self.evaluate(x + offset)[1] - self.evaluate(x - offset)[1]
        rounding = 2e-15 * (np.abs(x) + self.step * np.abs(self.multiplier) + spacing) / self.step
        return np.where(np.abs(difference) > rounding, difference / (2 * spacing), 0)


def minimise_sum(
    A: Array,
    loss: MoreauEnvelope,
    penalty: MoreauEnvelope,
    centre: Array,
    damping: float,
    tolerance: Array,
    groups: list[Array],
) -> tuple[Array, bool]:
    """Minimise loss(Au) + penalty(u) + damping·‖u − centre‖²/2, starting from `centre`.

    The penalty is a sum over `groups` of columns, as `list_groups_by_size` returns them.

    Returns:
        The last iterate, and whether its gradient is small: within `tolerance`, which has one
        entry per column, or small relative to the distance from `centre`.
    """

    def compute_directional_derivative(t: float) -> float:
        point = u + t * du
        u_gradient = penalty.evaluate(point)[1] + damping * (point - centre)
        return float(np.vdot(loss.evaluate(z + t * dz)[1], dz) + np.vdot(u_gradient, du))

    u, u_move, z_move = centre, np.inf, np.inf
    for step_index in range(_MAX_NEWTON_STEPS):
        z = A @ u
        gradient = A.T @ loss.evaluate(z)[1] + penalty.evaluate(u)[1] + damping * (u - centre)
        allowed = np.maximum(tolerance, 0.3 * damping * compute_rms(u - centre))
        if step_index and not compute_rms(gradient / allowed) > 1:
            return u, True
        blocks = [_estimate_blocks(penalty, u, u_move, indices) for indices in groups]
        weights = np.maximum(loss.estimate_curvature(z, z_move, 1.0), 0)
        du = -_solve_newton_system(A, weights, groups, blocks, damping, gradient)
        dz = A @ du
        t = _search_step_length(compute_directional_derivative, float(np.vdot(gradient, du)))
        u, u_move, z_move = u + t * du, t * compute_rms(du), t * compute_rms(dz)
    return u, False


def _estimate_blocks(penalty: MoreauEnvelope, u: Array, move_size: float, indices: Array) -> Array:
    """Return the envelope's Hessian block for each group, whose columns are a row of `indices`.

    The groups are independent, so one difference gives a column of every block.
    """
    positions = np.arange(u.size).reshape(len(u), -1)[indices].reshape(len(indices), -1)
    columns = []
    for probed in positions.T:
        direction = np.zeros(u.shape)
        direction.flat[probed] = 1
        columns.append(penalty.estimate_curvature(u, move_size, direction).ravel()[positions])
    return np.stack(columns, axis=-1)


def _solve_newton_system(
    A: Array, weights: Array, groups: list[Array], blocks: list[Array], damping: float, b: Array
) -> Array:
    """Solve (Aᵀ diag(weights) A + blocks + damping) x = b, with one block for each group.

    With RRᵀ = (blocks + damping)⁻¹ and B = √weights A R, the matrix becomes I + BᵀB, which is
    inverted through the smaller of BᵀB and BBᵀ.
    """
    b_matrix, weights = b.reshape(len(b), -1), weights.reshape(len(A), -1)
    k, (rows, outputs) = b_matrix.shape[1], np.nonzero(weights)
    weighted = A[rows] * np.sqrt(weights[rows, outputs])[:, None]
    # The second term keeps the identity matrix above the rounding error of BᵀB.
    floor = np.maximum(damping, 1e-13 * np.einsum("ij,ij->j", weighted, weighted))
    factors = [
        _factor_inverse(x, floor[indices]) for x, indices in zip(blocks, groups, strict=True)
    ]
    B_parts, x_parts = [], []
    for R, indices in zip(factors, groups, strict=True):
        # The axes of R are the group, the column within it, the output and the new coordinate.
        part = np.empty((len(rows), len(R), R.shape[-1]))
        for c in range(k):
            columns = weighted[outputs == c][:, indices]
            if indices.shape[1] == 1:
                part[outputs == c] = columns * R[:, 0, c]
            else:
                part[outputs == c] = (columns.swapaxes(0, 1) @ R[:, :, c]).swapaxes(0, 1)
        B_parts.append(part.reshape(len(rows), indices.size * k))
        x_parts.append(np.einsum("gjcd,gjc->gd", R, b_matrix[indices]).ravel())
    B, x = np.hstack(B_parts), np.concatenate(x_parts)
    if len(rows) >= len(x):
        x = _solve_shifted_system(B.T @ B, x)
    elif len(rows):
        x = x - B.T @ _solve_shifted_system(B @ B.T, B @ x)
    solution = np.empty_like(b_matrix)
    for R, indices in zip(factors, groups, strict=True):
        part, x = x[: indices.size * k], x[indices.size * k :]
        solution[indices] = np.einsum("gjcd,gd->gjc", R, part.reshape(len(R), -1))
    return solution.reshape(b.shape)


def _factor_inverse(blocks: Array, floor: Array) -> Array:
    """Return R such that RRᵀ inverts each of `blocks` plus the diagonal `floor` of its columns."""
    (count, size), width = floor.shape, blocks.shape[-1]
    if size == 1:
        values, vectors = (
            np.linalg.eigh(blocks) if width > 1 else (blocks[:, 0], np.ones_like(blocks))
        )
        return (vectors / np.sqrt(np.maximum(values, 0) + floor)[:, None, :])[:, None]
    # A unit diagonal keeps the small eigenvalues accurate where the columns' scales differ.
    floor = np.repeat(floor, width // size, axis=1)
    scales = 1 / np.sqrt(np.abs(blocks.diagonal(0, 1, 2)) + floor)
    matrices = (blocks + blocks.mT) / 2 + floor[:, None] * np.eye(width)
    values, vectors = np.linalg.eigh(matrices * scales[:, None] * scales[..., None])
    # Finite differences can make an eigenvalue negative, but none is below the floor along it.
    values = np.maximum(values, np.einsum("gj,gjd->gd", floor * scales**2, vectors**2))
    return (scales[..., None] * vectors / np.sqrt(values)[:, None]).reshape(count, size, -1, width)


def _solve_shifted_system(gram: Array, b: Array) -> Array:
    """Return (I + gram)⁻¹ b. Overwrites `gram`."""
    np.fill_diagonal(gram, gram.diagonal() * (1 + 1e-15) + 1)
    factor = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
    return cho_solve(factor, b, check_finite=False)


def _search_step_length(derivative: Callable[[float], float], initial_slope: float) -> float:
    """Return a step in [0, 1] near the minimum of a convex function, given its `derivative`."""
    if not initial_slope < 0:
        return 0.0
    low, high, low_slope, high_slope = 0.0, 1.0, initial_slope, derivative(1.0)
    if high_slope <= -1e-3 * initial_slope:
        return 1.0
    for attempt in range(60):
        # Bisection finds the linear segment that contains the root, and a secant step the root.
        t = low + (high - low) * (0.5 if attempt % 2 else low_slope / (low_slope - high_slope))
        slope = derivative(t)
        if abs(slope) <= -1e-2 * initial_slope:
            return t
        if slope < 0:
            low, low_slope = t, slope
        else:
            high, high_slope = t, slope
    return low


def compute_rms(x: Array) -> float:
    """Return the root mean square of `x`. BLAS avoids the underflow of tiny multipliers."""
    return float(dnrm2(x.ravel()) / x.size**0.5)
