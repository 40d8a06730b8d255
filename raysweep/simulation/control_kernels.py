"""Numba kernels of the control variates. G = XᵀX, ξ is the noise, and z = Xβ0."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import as_readonly, kernel
from raysweep.simd import LANE_COUNT, create_zero_vector, load_tail, load_vector, store_tail


def compute_column_sums(X: Array, z: Array, xi: Array) -> Array:
    """Return the sums over rows of xξ, xz, x² and (xz)², for each replicate and column x."""
    sums = np.zeros((4, len(X), X.shape[2]))
    _add_column_sums(as_readonly(X), z, xi, sums)
    return sums


@kernel(_nrt=False)
def _add_column_sums(X: Array, z: Array, xi: Array, sums: Array) -> None:
    count, row_count, p = X.shape
    for r in range(count):
        for low in range(0, row_count, 32):  # These rows stay in the CPU cache.
            for j in range(0, p, LANE_COUNT):
                a, b = load_tail(sums[0, r], j), load_tail(sums[1, r], j)
                c, d = load_tail(sums[2, r], j), load_tail(sums[3, r], j)
                for i in range(low, min(low + 32, row_count)):
                    x = load_vector(X[r, i], j) if j + LANE_COUNT <= p else load_tail(X[r, i], j)
                    xz = x * z[r, i]
                    a, b, c, d = a + x * xi[r, i], b + xz, c + x * x, d + xz * xz
                store_tail(sums[0, r], j, a)
                store_tail(sums[1, r], j, b)
                store_tail(sums[2, r], j, c)
                store_tail(sums[3, r], j, d)


@kernel
def compute_resolvent_forms(diagonal: Array, off_diagonal: Array, V: Array, shifts: Array) -> Array:
    """Return aᵀRa, aᵀR²a, tr R, tr R², bᵀR²a and cᵀRa as rows, at each shift s > 0.

    R = (T + s)⁻¹ for a tridiagonal T ⪰ 0, and a, b, c are the rows of V. With T + s = LDLᵀ,
    bᵀRa = Σ (L⁻¹b)(L⁻¹a)/D and tr R = Σ D′/D, where ′ is d/ds; and R² = −R′. So one forward pass
    that propagates the derivatives computes all six forms.
    """
    forms = np.empty((6, len(shifts)))
    for l in range(0, len(shifts), LANE_COUNT):
        s = load_tail(shifts, l)
        aa = aa2 = trace = trace2 = ba2 = ca = create_zero_vector(forms)
        inverse = a = b = c = d1 = d2 = a1 = b1 = aa  # d1 is D′, d2 is D″, and a1 is a′.
        for i in range(len(diagonal)):
            e = off_diagonal[i - 1] if i else 0.0
            r = e * inverse
            r1 = -1.0 * r * d1 * inverse
            d1, d2 = 1.0 + r * r * d1, r * r * d2 + 2.0 * r * r1 * d1
            a, a1 = V[0, i] - r * a, -1.0 * r * a1 - r1 * a
            b, b1 = V[1, i] - r * b, -1.0 * r * b1 - r1 * b
            c = V[2, i] - r * c
            inverse = 1.0 / (diagonal[i] + s - r * e)
            log_d1 = d1 * inverse
            aa = aa + a * a * inverse
            aa2 = aa2 + a * (a * log_d1 - 2.0 * a1) * inverse
            trace = trace + log_d1
            trace2 = trace2 + (log_d1 * log_d1 - d2 * inverse)
            ba2 = ba2 + (a * b * log_d1 - a1 * b - a * b1) * inverse
            ca = ca + a * c * inverse
        for row, vector in enumerate((aa, aa2, trace, trace2, ba2, ca)):
            store_tail(forms[row], l, vector)
    return forms


@kernel
def compute_ridge_terms(
    bands: Array, V: Array, shifts: Array, variance: float, is_wide: bool
) -> Array:
    """Return the noise terms in the errors of ridge, minus their means given X.

    With R = (G + s)⁻¹, ridge's error is RXᵀξ − sRβ0. Its squared norm depends on ξ only through
    ‖RXᵀξ‖² and β0ᵀR²Xᵀξ; its training error and its objective also through ξᵀXRXᵀξ. The last term
    is (Wβ0)ᵀRXᵀξ. The axes of the result are the term, the replicate and the shift s.
    """
    terms, size = np.empty((4, shifts.shape[0], shifts.shape[1])), bands.shape[2]
    for r in range(len(shifts)):
        forms = compute_resolvent_forms(bands[r, 0], bands[r, 1], V[r], shifts[r])
        noise_energy = 0.0
        for value in V[r, 0]:
            noise_energy += value * value
        for i, s in enumerate(shifts[r]):
            aa, aa2, trace, trace2 = forms[0, i], forms[1, i], forms[2, i], forms[3, i]
            if is_wide:  # The forms are in ξ and (XXᵀ + s)⁻¹, and XRXᵀ = 1 − s(XXᵀ + s)⁻¹.
                aa, aa2 = noise_energy - s * aa, aa - s * aa2
            terms[0, r, i] = aa2 - variance * (trace - s * trace2)
            terms[1, r, i], terms[3, r, i] = forms[4, i], forms[5, i]
            terms[2, r, i] = aa - variance * (size - s * trace)
    return terms
