"""Triangular solves and updates for the factor R of K = RᵀR, the upper triangle of R[:m, :m]."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, kernel

# Numba vectorises loops over unsigned indices, because they need no negative-index check.
_UnsignedIndex = np.uint64


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def solve_lower(R: Array, m: int, x: Array) -> float:
    """Set x to R⁻ᵀx by forward substitution, and return its squared norm."""
    squared_norm = 0.0
    for k in range(m):
        x[k] = value = x[k] / R[k, k]
        squared_norm += value**2
        for j in range(_UnsignedIndex(k + 1), _UnsignedIndex(m)):
            x[j] -= value * R[k, j]
    return squared_norm


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def solve_upper(R: Array, m: int, x: Array) -> None:
    """Set x to R⁻¹x by back substitution."""
    for k in range(m - 1, -1, -1):
        total = 0.0
        for j in range(_UnsignedIndex(k + 1), _UnsignedIndex(m)):
            total += R[k, j] * x[j]
        x[k] = (x[k] - total) / R[k, k]


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def update_rank_one(R: Array, start: int, m: int, x: Array, sign: float) -> None:
    """Update R for K + sign·xxᵀ, where x[:start] is treated as zero. Overwrites x."""
    for k in range(start, m):
        s = x[k] / R[k, k]
        c = np.sqrt(1 + sign * s**2)
        R[k, k] *= c
        for j in range(_UnsignedIndex(k + 1), _UnsignedIndex(m)):
            R[k, j] = (R[k, j] + sign * s * x[j]) * (1 / c)
            x[j] = c * x[j] - s * R[k, j]


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True)
def delete_row(R: Array, index: int, m: int, buffer: Array) -> None:
    """Update R for the removal of row and column `index` from K. Overwrites `buffer`."""
    for j in range(index, m - 1):
        buffer[j] = R[index, j + 1]
    for k in range(m - 1):
        source, target = R[k + (k >= index), max(k, index) + 1 : m], R[k, max(k, index) : m - 1]
        for j in range(len(target)):
            target[j] = source[j]
    update_rank_one(R, index, m - 1, buffer, 1.0)
