"""The scalar problem û = argmin A·u²/2 − h·u + λ·r(u), with h = A·b + offset + S·Z.

Letters follow docs/theory.md.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from raysweep.arrays import Array
from raysweep.model.capabilities import get_penalty_capabilities
from raysweep.model.penalties import ElasticNet, Penalty
from raysweep.theory.gaussian import MIN_POSITIVE, build_uniform_rule, compute_tail_terms
from raysweep.theory.system import CLOSED_FORM, NUMERICAL


@dataclass(frozen=True, eq=False)
class ScalarMoments:
    """The means over Z of dû/dh, û, û², (û − b)², r(û) and [û ≠ 0], in this order.

    `error` is computed directly, because it may be many orders smaller than û² and b².
    """

    slope: Array
    mean: Array
    square: Array
    error: Array
    penalty: Array
    support: Array


class ScalarProblem:
    """The distribution of û: in closed form for an elastic net, and otherwise by quadrature."""

    def __init__(self, penalty: Penalty) -> None:
        self.l1_ratio = get_penalty_capabilities(penalty).l1_ratio
        # On a single output, a grouped penalty with an l1 ratio is that elastic net.
        self.penalty = penalty if self.l1_ratio is None else ElasticNet(self.l1_ratio)
        self.accuracy = NUMERICAL if self.l1_ratio is None else CLOSED_FORM
        self.workspace_size = 401 if self.l1_ratio is None else 4

    def compute_minimiser(self, A: Array, h: Array, lam: Array) -> Array:
        """Return û. Where A = 0 the column has no data, and û minimises the penalty."""
        A = np.where(A > 0, A, 1e-12 * lam)
        return self.penalty.prox(h / A, lam / A)

    def compute_moments(
        self, A: Array, b: Array, offset: Array, S: Array, lam: Array
    ) -> ScalarMoments:
        """Return the moments of û. The arguments broadcast to the shape of `A` and `S`."""
        a, h0, S = self.l1_ratio, A * b + offset, np.maximum(S, MIN_POSITIVE)
        if a is None:
            return self._integrate_moments(A, h0, b, S, lam)
        D, threshold = A + lam * (1 - a), lam * a
        if not (A > 0).all():
            D, threshold = np.where(A > 0, D, 1), np.where(A > 0, threshold, 1)
        bias = offset - lam * (1 - a) * b
        support = mean = l1_norm = square = error = np.zeros(())
        masses = []
        for sign in (1, -1):
            # Beyond this threshold, D·sign·û = x + S·Z and D·sign·(û − b) = shift + S·Z.
            x, shift = sign * h0 - threshold, sign * bias - threshold
            mass, boundary_term = compute_tail_terms(x, S)
            moment, variance_term = x * mass + boundary_term, S * S * mass
            support, mean, l1_norm = support + mass, mean + sign * moment, l1_norm + moment
            square = square + x * moment + variance_term
            error = error + shift * shift * mass + (2 * shift - x) * boundary_term + variance_term
            masses.append(mass)
        zero_mass = 1 - support
        # Multiplied by b², the rounding error of 1 − support could exceed the true squared error.
        is_small = (zero_mass < 1e-4) & (threshold > 0)
        if is_small.any():
            lower_tail = ndtr(((threshold - abs(h0)) / S)[is_small])
            zero_mass[is_small] = lower_tail - np.minimum(*masses)[is_small]
        zero_mass = np.where(threshold > 0, np.maximum(zero_mass, 0), 0)
        square, error = square / D**2, error / D**2 + b * b * zero_mass
        penalty = a * l1_norm / D + (1 - a) / 2 * square
        return ScalarMoments(support / D, mean / D, square, error, penalty, support)

    def _integrate_moments(
        self, A: Array, h0: Array, b: Array, S: Array, lam: Array
    ) -> ScalarMoments:
        Z, weights = build_uniform_rule(self.workspace_size)
        u = self.compute_minimiser(A[..., None], h0[..., None] + S[..., None] * Z, lam[..., None])
        # Stein's identity, with Z paired with −Z so that every term is positive.
        slope = (u - u[..., ::-1]) @ (weights * Z / 2) / S
        integrands = u, u * u, (u - b[..., None]) ** 2, self.penalty.value(u)
        mean, square, error, penalty = (x @ weights for x in integrands)
        return ScalarMoments(slope, mean, square, error, penalty, self._find_support(A, h0, S, lam))

    def _find_support(self, A: Array, h0: Array, S: Array, lam: Array) -> Array:
        """Return Pr(û ≠ 0). û increases with Z, so bisection finds both ends of its zero set."""
        sign = np.array([1.0, -1.0]).reshape(2, *[1] * h0.ndim)
        Z = np.zeros((2, *h0.shape))
        for step in 5.0 / 2 ** np.arange(24):
            is_nonzero = sign * self.compute_minimiser(A, h0 + sign * S * Z, lam) > 0
            Z += np.where(is_nonzero, -step, step)
        return np.minimum(ndtr(-Z).sum(axis=0), 1)
