"""The proximal method of multipliers, for any convex loss and penalty with proximal maps.

The objective times n is L(Au) + R(u), where A is X with its columns scaled to about unit norm, u is
β in the inverse scaling, and R includes λ. Each outer iteration minimises

    φ(u) = env_τ L(Au + τm) + env_s R(u + sg) + ‖u − u_previous‖²/(2σ)

by semismooth Newton steps, where env is the Moreau envelope, and then sets the multipliers m and g
to the gradients of the envelopes. φ is smooth and strongly convex for every design, so ties and
dependent rows or columns need no special handling.

The proximal maps give points z and w with m ∈ ∂L(z) and g ∈ ∂R(w). The certificate bounds the
residuals of the remaining optimality conditions, Aw = z (primal) and Aᵀm + g = 0 (dual). The code
uses these letters.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from raysweep.arrays import Array
from raysweep.model.capabilities import get_penalty_capabilities
from raysweep.model.column_groups import compute_group_edges, list_groups_by_size
from raysweep.model.penalties import Penalty
from raysweep.solvers.general.piecewise_quadratic import compute_label_scale
from raysweep.solvers.general.semismooth_newton import MoreauEnvelope, compute_rms, minimise_sum
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.optimality import compute_column_norms

_MAX_ITERATIONS = 100
# The upper bound on τ, s and 1/σ, relative to their natural scales. Smaller values need fewer outer
# iterations but more Newton steps, and leave fewer correct digits in the multipliers.
_MAX_SMOOTHING = 0.1

LossProx: TypeAlias = Callable[[Array, Array, float], Array]


class MultiplierSolution(NamedTuple):
    """A result of the method, or a starting point for it.

    Attributes:
        coef: The coefficients β.
        loss_derivative: The multiplier m, a subgradient of the loss at Xβ.
        is_certified: Whether the certificate holds.
        is_penalty_negligible: Whether the penalty's gradient is so small relative to m that the
            certificate cannot distinguish between the minimisers of the loss.
    """

    coef: Array
    loss_derivative: Array
    is_certified: bool = False
    is_penalty_negligible: bool = False


def make_cold_start(problem: Problem) -> MultiplierSolution:
    """Return the starting point with zero coefficients and zero multipliers."""
    coef = np.zeros(problem.X.shape[1:] + problem.y.shape[1:])
    return MultiplierSolution(coef, np.zeros_like(problem.y))


def compute_column_scales(X: Array) -> Array:
    """Return the power of 2 nearest to each column's norm, so that dividing by it is exact."""
    norms = compute_column_norms(X)
    return np.exp2(np.round(np.log2(np.where(norms > 0, norms, 1))))


def solve_at_lambda(
    problem: Problem, lam: float, loss_prox: LossProx, penalty: Penalty, start: MultiplierSolution
) -> MultiplierSolution:
    """Minimise the objective at `lam`. At 0, return any minimiser of the loss, not the limit."""
    y, sqrt_n = problem.y, np.sqrt(problem.n)
    scales = compute_column_scales(problem.X / sqrt_n)
    capabilities, count = get_penalty_capabilities(penalty), problem.penalized_count
    has_single_step = capabilities.couples_columns and not capabilities.groups_columns
    edges = compute_group_edges(count if has_single_step else capabilities.group_size, count)
    groups = list_groups_by_size(np.union1d(edges, len(scales)))
    A = problem.X / (sqrt_n * scales)
    scales = scales.reshape(-1, *[1] * (y.ndim - 1))

    # With these factors on s, the step in β is the same for all columns.
    step_factors = (scales / np.median(scales[:count])) ** 2 if has_single_step else 1.0
    prox = (
        partial(_apply_prox_except_last, penalty) if problem.has_intercept_column else penalty.prox
    )

    def apply_penalty_prox(x: Array, step: Array | float) -> Array:
        steps = step * lam / scales**2
        return prox(x / scales, float(steps[0]) if has_single_step else steps) * scales

    row_norm = compute_rms(A) * np.sqrt(A.shape[1]) or 1.0
    label_scale = compute_label_scale(y)
    probe_step = min(label_scale, 1.0)
    initial_m_scale = compute_rms(loss_prox(y, np.zeros_like(y), probe_step)) / probe_step or 1.0

    def estimate_scales(z: Array, m: Array, w: Array) -> tuple[float, float, float]:
        """Return the magnitudes of z and m, and the magnitude of m that the penalty requires."""
        z_scale = max(compute_rms(z), label_scale, compute_rms(w) * row_norm)
        # At the optimum ⟨g, w⟩ = −⟨m, z⟩. A proximal step gives a lower bound on |g|.
        point = w / scales
        step = max(1e-10, 1e-6 * np.abs(point).max())
        product = np.abs(point * (point - prox(point.copy(), step))).sum() / step
        min_m_scale = lam * float(product) / (y.size * z_scale)
        # If w minimises the penalty, m may tend to 0, so it cannot set the tolerance.
        return z_scale, max(compute_rms(m), min_m_scale or initial_m_scale), min_m_scale

    u, m = start.coef * sqrt_n * scales, start.loss_derivative
    g = -A.T @ m if lam > 0 else np.zeros_like(u)
    z_scale, m_scale, min_m_scale = estimate_scales(A @ u, m, u)
    smoothing, errors = np.full(2, _MAX_SMOOTHING), np.full(2, np.inf)
    for _ in range(_MAX_ITERATIONS):
        # Steps and tolerances are relative to these magnitudes, so they do not depend on units.
        u_scale = max(compute_rms(u), 0.1 * z_scale / row_norm)
        g_scale = max(compute_rms(g), 1e-6 * m_scale) if g.any() else m_scale
        width, damping = smoothing.tolist()
        loss_step, penalty_step = width * z_scale / m_scale, width * u_scale / g_scale
        loss_term = MoreauEnvelope(partial(loss_prox, y), loss_step, m, z_scale, width)
        penalty_term = MoreauEnvelope(
            apply_penalty_prox, penalty_step * step_factors, g, u_scale, width
        )
        tolerance = _compute_dual_tolerance(g, m_scale, min_m_scale).clip(1e-15 * m_scale / width)
        u, is_minimised = minimise_sum(
            A, loss_term, penalty_term, u, damping * g_scale / u_scale, tolerance / 4, groups
        )
        (z, m), (w, g) = loss_term.evaluate(A @ u), penalty_term.evaluate(u)

        previous_errors, previous_m_scale = errors, m_scale
        z_scale, m_scale, min_m_scale = estimate_scales(z, m, w)
        primal_tolerance = 1e-9 * max(compute_rms(z), label_scale, 1e-3 * z_scale)
        primal_error = compute_rms(A @ w - z) / primal_tolerance
        dual_error = compute_rms((A.T @ m + g) / _compute_dual_tolerance(g, m_scale, min_m_scale))
        errors = np.array([primal_error, dual_error])
        # The rounding errors of m and g are proportional to the previous magnitude of m.
        is_certified = bool(errors.max() <= 1 and previous_m_scale <= 2 * m_scale)
        if is_certified or np.isnan(errors).any():
            break
        # τ and s determine how fast the primal error decreases, and σ the dual error.
        is_slow = errors > np.maximum(previous_errors / 30, 1)
        smoothing *= np.where(is_slow, 0.2, 1) if is_minimised else 5
        # Below a width of 1e-5, the rounding error of m can exceed the dual tolerance.
        min_width = 1e-8 if primal_error > 1 else 1e-5
        smoothing = np.clip(smoothing, (min_width, 1e-7), _MAX_SMOOTHING)

    # At a tie, a coefficient can converge to zero without reaching it.
    is_zero = (np.abs(w) < 1e-8 * u_scale) & (apply_penalty_prox(w, penalty_term.step) == 0)
    coef = np.where(is_zero, 0, w) / scales / sqrt_n
    return MultiplierSolution(coef, m, is_certified, 0 < min_m_scale < 1e-6 * m_scale)


def _apply_prox_except_last(penalty: Penalty, x: Array, step: Array | float) -> Array:
    """Return the proximal map of `penalty` on all rows of `x` but the last, the intercept's."""
    penalized_step = step[:-1] if isinstance(step, np.ndarray) else step
    return np.concatenate([penalty.prox(x[:-1], penalized_step), x[-1:]])


def _compute_dual_tolerance(g: Array, m_scale: float, min_m_scale: float) -> Array:
    """Return each column's tolerance, which a large entry of g in another column cannot inflate."""
    return 1e-7 * (np.abs(g) + min_m_scale) + 1e-10 * m_scale
