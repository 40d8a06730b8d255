"""The Numba kernels of the built-in metrics. The first axis of each array is the replicate."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, as_readonly, kernel
from raysweep.simd import LANE_COUNT, create_zero_vector, load_vector, store_vector
from raysweep.solvers.gram import allocate_aligned_zeros
from raysweep.solvers.tile import multiply_into


@kernel(fastmath=FASTMATH_SUMS)
def sum_coefficients(coef: Array, beta: Array, variances: Array) -> Array:
    """Return the fields of `CoefficientSums` along the first axis, in one pass over `coef`."""
    sums = np.empty((7, coef.shape[0], coef.shape[1]))
    for r in range(coef.shape[0]):
        for l in range(coef.shape[1]):
            squared_error = weighted_error = l1_norm = squared_norm = 0.0
            selected = true_positives = max_bits = 0
            for j in range(coef.shape[2]):
                value = coef[r, l, j]
                error = np.float64(abs(value - beta[r, j]))
                squared_error += error * error
                weighted_error += variances[r, j] * (error * error)
                # Unlike a maximum of floats, that of their bits is vectorised.
                max_bits = max(max_bits, int(error.view(np.int64)))
                l1_norm += abs(value)
                squared_norm += value * value
                selected += value != 0
                true_positives += (value != 0) & (beta[r, j] != 0)
            sums[0, r, l], sums[1, r, l] = squared_error, weighted_error
            sums[2, r, l] = np.int64(max_bits).view(np.float64)
            sums[3, r, l], sums[4, r, l] = l1_norm, squared_norm
            sums[5, r, l], sums[6, r, l] = selected, true_positives
    return sums


def sum_squared_residuals(X: Array, y: Array, coef: Array, intercept: Array) -> Array:
    """Return ‖y − b − Xβ‖² at each λ, summed over the outputs if there are several."""
    count, lam_count, p = coef.shape[:3]
    y, coef = y.reshape(count, X.shape[1], -1), coef.reshape(count, lam_count, p, -1)
    arrays = X, y, coef, intercept.reshape(count, lam_count, -1)
    return _sum_squared_residuals(*map(as_readonly, arrays))[:, :lam_count]


@kernel
def _sum_squared_residuals(X: Array, y: Array, coef: Array, intercept: Array) -> Array:
    count, lam_count, p, output_count = coef.shape
    width, row_count = -(-lam_count // LANE_COUNT) * LANE_COUNT, X.shape[1]
    sums = np.zeros((count, width))
    buffer = allocate_aligned_zeros(p + 1 + row_count, width, sums)
    columns, intercepts, scores = buffer[:p], buffer[p], buffer[p + 1 :]
    for r in range(count):
        for k in range(output_count):
            for l in range(lam_count):
                intercepts[l] = intercept[r, l, k]
                for j in range(p):
                    columns[j, l] = coef[r, l, j, k]
            multiply_into(scores, X[r], columns, 1, False)
            for l in range(0, width, LANE_COUNT):
                total, b = create_zero_vector(sums), load_vector(intercepts, l)
                for i in range(row_count):
                    residual = load_vector(scores, i * width + l) + b - y[r, i, k]
                    total = total + residual * residual
                store_vector(sums, r * width + l, load_vector(sums, r * width + l) + total)
    return sums
