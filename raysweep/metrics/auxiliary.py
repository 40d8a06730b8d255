"""The convex Gaussian min-max theorem's auxiliary problem, in the letters of docs/models.md."""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from raysweep.arrays import Array
from raysweep.metrics.fit import Fit
from raysweep.model.penalties import Penalty
from raysweep.model.streams import RandomStreams
from raysweep.solvers.estimator import Penalized

MIN_NU = 1e-8


def compute_auxiliary_objective(fit: Fit) -> Array:
    """Return the optimal value at each λ, for one draw of the problem's Gaussian vectors."""
    assert isinstance(fit.estimator, Penalized)
    population, model = fit.draw.population, fit.draw.population.parameters
    rng = RandomStreams(model.seed, fit.draw.replicate)("auxiliary", model.n, model.p)
    gamma = math.sqrt(rng.chisquare(model.n) / model.n)
    h, h0 = rng.standard_normal(model.p), rng.standard_normal()
    v = population.sigma.variances
    b = population.get_beta(fit.draw.replicate)[v > 0] * math.sqrt(model.n)
    v, h = v[v > 0], h[v > 0]
    penalty, scalars = fit.estimator.penalty, (model.n, model.noise.scale, gamma, h0)
    return np.array([solve_auxiliary_problem(penalty, lam, b, v, h, *scalars) for lam in fit.lam])


def solve_auxiliary_problem(
    penalty: Penalty,
    lam: float,
    b: Array,
    v: Array,
    h: Array,
    n: int,
    sigma: float,
    gamma: float,
    h0: float,
) -> float:
    """Return min_u max(ν(u), 0)²/2 + λ Σ r(u_j)/n, by solving for the scalars ν and τ."""
    shift, step, linear_term = h / (gamma * np.sqrt(v)), lam / (gamma * v), h * np.sqrt(v) / n

    def compute_u(nu: float, tau: float) -> Array:
        return penalty.prox(b + tau * shift, tau / nu * step)

    def solve_tau(nu: float) -> float:
        def compute_tau_residual(tau: float) -> float:
            return tau - math.sqrt(sigma**2 + v @ (compute_u(nu, tau) - b) ** 2 / n)

        return _find_root(compute_tau_residual, sigma)

    def compute_nu_residual(nu: float) -> float:
        tau = solve_tau(nu)
        error = compute_u(nu, tau) - b
        return nu - (gamma * tau - linear_term @ error - sigma * h0 / math.sqrt(n))

    nu = _find_root(compute_nu_residual, MIN_NU)
    return nu**2 / 2 + lam * float(penalty.value(compute_u(nu, solve_tau(nu))).sum()) / n


def _find_root(function: Callable[[float], float], low: float) -> float:
    """Return a root of `function` above `low`, or `low` if `function(low)` is not negative."""
    if function(low) >= 0:
        return low
    high = max(2 * low, 0.5)
    while function(high) < 0:
        if high > 1e12:  # The equation for τ has no root, because ν is too large.
            return high
        low, high = high, 2 * high
    return brentq(function, low, high, xtol=1e-11)
