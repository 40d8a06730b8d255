"""Phase transitions: of noiseless basis pursuit, and of the existence of the logistic MLE."""

from typing import Any

import numpy as np
from scipy.special import expit

from raysweep import validation
from raysweep.errors import InputError
from raysweep.theory.gaussian import build_panel_rule, compute_density, compute_partial_moments


def donoho_tanner(delta: Any) -> Any:
    """Compute the sparsity below which basis pursuit recovers a noiseless signal β0.

    Args:
        delta: The ratio n/p, as a positive number or an array.

    Returns:
        The threshold on k/n, with the shape of `delta`, where k is the number of non-zero
        coefficients of either sign. For n ≥ p every signal is recovered, so it is p/n.
    """
    delta = validation.validate_array("delta", delta, 0, 1, 2)
    if (delta <= 0).any():
        raise InputError(f"delta = n/p must be above 0; got {delta.min():g}.")
    # Parametrised by z, the curve is k/n = E(Z − z)₊/φ(z) and δ = 2φ(z)/(z + 2E(Z − z)₊).
    # δ decreases in z, so bisection finds z.
    z = np.full(delta.shape, 16.0)
    for step in 8.0 / 2 ** np.arange(55):
        density, excess = compute_density(z), compute_partial_moments(-z, np.ones(()))[1]
        z = z + np.where(2 * density > delta * (z + 2 * excess), step, -step)
    return np.where(delta < 1, excess / density, 1 / delta)[()]


def candes_sur(gamma: Any) -> Any:
    """Compute the ratio p/n below which the logistic MLE exists, on Gaussian rows.

    Args:
        gamma: The signal strength √(β0ᵀΣβ0) of logistic labels without a true intercept, as a
            non-negative number or an array.

    Returns:
        The threshold min_t E(Z − tV)₊², with the shape of `gamma`. Z is standard normal, and V is
        a row's label times its standardised true score.
    """
    gamma = validation.validate_array("gamma", gamma, 0, 1, 2)
    if (gamma < 0).any():
        raise InputError(f"gamma must be at least 0; got {gamma.min():g}.")
    # The panels shrink towards 0, where the density of V and the integrand vary on the scale 1/γ.
    edges = 9 / 1.5 ** np.arange(60)
    V, weights = build_panel_rule(np.r_[-edges, 0, edges[::-1]])
    mass = 2 * weights * compute_density(V) * expit(gamma[..., None] * V)
    # The objective is convex in t, and its minimiser is below 1 + γ, so bisection finds it.
    t = step = (1 + gamma[..., None]) / 2
    for _ in range(40):
        moments, step = compute_partial_moments(-t * V, np.ones(())), step / 2
        t = t + step * np.sign(np.sum(mass * V * moments[1], axis=-1, keepdims=True))
    return np.sum(mass * moments[2], axis=-1)[()]
