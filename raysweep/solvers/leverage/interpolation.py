"""The leverages of ridge with the logistic loss, which are analytic functions of log λ.

No factorisation can be shared, since all weights change with λ. So a few λ are solved, and a
polynomial in log λ gives the others. It interpolates the logarithm of q/(1 − w·q), which is the
row's q in the fit without it, and so does not depend on its own weight.
"""

from collections.abc import Callable

import numpy as np

from raysweep.arrays import Array

TOLERANCE = 2e-4
"""Nodes are added until the last changes no row's value by more than this fraction."""
MIN_NODE_COUNT = 5


def interpolate_leverages(solve: Callable[[int], Array], lam: Array, weights: Array) -> Array:
    """Return q (λ × row) at the positive `lam`, given `solve`, which returns it at an index.

    The nodes are Leja points, so that Newton's form of the polynomial is stable. At worst, every
    λ becomes a node.
    """
    t, q = np.log(lam), np.full(weights.shape, np.nan)
    polynomial, basis = np.zeros(weights.shape), np.ones(len(t))
    is_node, index = np.zeros(len(t), dtype=bool), len(t) - 1
    for count in range(1, len(t) + 1):
        q[index], is_node[index] = solve(index), True
        # The floors keep the logarithm finite for a row of zeros and for an interpolated row.
        complements = np.maximum(1 - weights[index] * q[index], 1e-300)
        residuals = np.log(np.maximum(q[index], 1e-300)) - np.log(complements) - polynomial[index]
        polynomial += np.outer(basis / basis[index], residuals)
        if count >= MIN_NODE_COUNT and np.abs(residuals).max() <= TOLERANCE:
            q[~is_node] = 1 / (np.exp(-polynomial[~is_node]) + weights[~is_node])
            break
        basis *= (t - t[index]) / abs(basis[index]) / (np.ptp(t) or 1)
        index = int(np.abs(basis).argmax())
    return q
