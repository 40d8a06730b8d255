"""One Douglas–Rachford step for each row, with Anderson acceleration. See `splitting`."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, kernel

RELAXATION = 1.7
REGULARISATION = 1e-5
"""The relative ridge term of the least-squares problem, above single precision's rounding error."""
MAX_RESIDUAL_GROWTH = 4.0
"""The growth of the squared residual at which an extrapolated point is rejected."""


@kernel(fastmath=FASTMATH_SUMS)
def take_step(
    product: Array,
    offset: Array,
    prox: Array,
    state: Array,
    history: Array,
    inner_products: Array,
    history_lengths: Array,
    iteration: int,
    is_accelerated: bool,
) -> tuple[float, float, float]:
    """Update `state`, which holds z, e = prox(z) and 2e − z, from the `product` with the resolvent.

    `prox[i]` holds the slope, both shifts and −b for row i, or for all rows. `history[i]` is a ring
    buffer of residuals and of plain steps' results, with `inner_products[i]` between the residuals.

    Returns:
        The squared norms of the residual, of the change in z, and of e.
    """
    size, width = history.shape[2], np.uint64(history.shape[3])
    slot, previous = iteration % size, (iteration - 1) % size
    system, slots = np.empty((size, size + 1)), np.empty(size, np.int64)
    for k in range(size):
        slots[k] = (iteration - 1 - k) % size
    new_z = np.empty(history.shape[3], np.float32)
    residual_sum = change_sum = size_sum = 0.0
    for i in range(len(product)):
        for j in range(width):
            history[i, 0, slot, j] = residual = product[i, j] + offset[i, j] - state[1, i, j]
            history[i, 1, slot, j] = new_z[j] = state[0, i, j] + np.float32(RELAXATION) * residual
        count = history_lengths[i] if is_accelerated else 0
        for k in range(count + 1):
            other, total = slots[k] if k < count else slot, np.float32(0)
            for j in range(width):
                total += history[i, 0, slot, j] * history[i, 0, other, j]
            inner_products[i, slot, other] = inner_products[i, other, slot] = total
        square = inner_products[i, slot, slot]
        history_lengths[i] = min(count + 1, size - 1)
        if count > 1 and square > MAX_RESIDUAL_GROWTH * inner_products[i, previous, previous]:
            count = history_lengths[i] = 0
            for j in range(width):
                new_z[j] = history[i, 1, previous, j]
        _fit_weights(inner_products, i, slot, slots, count, system)
        for k in range(count):
            weight, other = np.float32(system[k, count]), slots[k]
            for j in range(width):
                new_z[j] += weight * (history[i, 1, other, j] - history[i, 1, slot, j])
        row, change, e_size = i if len(prox) > 1 else 0, np.float32(0), np.float32(0)
        for j in range(width):
            z, scaled = new_z[j], new_z[j] * prox[row, 0, j]
            e = min(max(scaled + prox[row, 1, j], prox[row, 3, j]), scaled + prox[row, 2, j])
            change, e_size = change + (z - state[0, i, j]) * (z - state[0, i, j]), e_size + e * e
            state[0, i, j], state[1, i, j], state[2, i, j] = z, e, e - z + e
        residual_sum, change_sum = residual_sum + square, change_sum + np.float64(change)
        size_sum += np.float64(e_size)
    return residual_sum, change_sum, size_sum


@kernel(no_cpython_wrapper=True, _nrt=False)
def _fit_weights(
    inner_products: Array, i: int, slot: int, slots: Array, count: int, system: Array
) -> None:
    """Write to `system[:, count]` the w that minimises ‖f + Σ_k w_k (f_k − f)‖, for f in `slot`."""
    square = inner_products[i, slot, slot]
    for k in range(count):
        system[k, count] = square - inner_products[i, slot, slots[k]]
        for m in range(k, count):
            difference = inner_products[i, slots[k], slots[m]] - inner_products[i, slot, slots[m]]
            system[k, m] = difference + system[k, count]
        system[k, k] += REGULARISATION * (inner_products[i, slots[k], slots[k]] + square) + 1e-36
    for k in range(count):
        system[k, k] = 1 / system[k, k]
        for row in range(k + 1, count):
            factor = system[k, row] * system[k, k]
            for m in range(row, count + 1):
                system[row, m] -= factor * system[k, m]
    for k in range(count - 1, -1, -1):
        for m in range(k + 1, count):
            system[k, count] -= system[k, m] * system[m, count]
        system[k, count] *= system[k, k]


@kernel(fastmath={"contract"})
def summarize_fits(
    e: Array,
    is_active: Array,
    b: Array,
    covariance_b: Array,
    g: Array,
    scale: Array,
    c: float,
    s: float,
    d: float,
) -> tuple[Array, Array, Array]:
    """Return û and scale·(û − b) and their sums, from the solutions `e` for `g` and then −`g`.

    The sums over the draws have one column per coordinate. Their rows are scale·(û − b)·g for
    Stein's identity, û·Σb, (û − b)², |û|, û², the count of û ≠ 0, and that count where b ≠ 0.
    """
    u, scaled_error = np.empty(e.shape), np.empty(e.shape, np.float32)
    sums, error, unit = np.zeros((7, len(scale))), np.empty(len(scale)), np.empty(len(scale))
    for j in range(len(scale)):
        unit[j] = s / (c * scale[j])
    for i in range(len(e)):
        row, pair, sign = i if len(b) > 1 else 0, i % len(g), 1.0 if i < len(g) else -1.0
        for j in range(len(scale)):
            value, signal = unit[j] * e[i, j], b[row, j]
            u[i, j] = value + d / c * signal if is_active[i, j] else 0.0
            error[j] = value + (d - c) / c * signal if is_active[i, j] else -signal
        for j in range(len(scale)):
            scaled_error[i, j] = scale[j] * error[j]
            sums[0, j] += sign * scale[j] * error[j] * g[pair, j]
            sums[2, j] += error[j] * error[j]
        for j in range(len(scale)):
            sums[1, j] += u[i, j] * covariance_b[row, j]
            sums[3, j] += abs(u[i, j])
            sums[4, j] += u[i, j] * u[i, j]
        for j in range(len(scale)):
            sums[5, j] += u[i, j] != 0
            sums[6, j] += (u[i, j] != 0) & (b[row, j] != 0)
    return u, scaled_error, sums
