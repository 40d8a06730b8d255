"""The proximal map of the sorted ℓ1 norm."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import kernel


@kernel
def shrink_sorted_magnitudes(x: Array, order: Array, weights: Array, step: float) -> None:
    """Overwrite `x` with its prox, by the pool adjacent violators algorithm.

    `order` sorts |x| in increasing order, and `weights` decreases.
    """
    p, pool_count = len(x), 0
    means, sizes = np.empty(p), np.empty(p, np.int64)
    for rank in range(p):
        mean, size = abs(x[order[p - 1 - rank]]) - step * weights[rank], 1
        while pool_count and means[pool_count - 1] <= mean:
            pool_count -= 1
            size += sizes[pool_count]
            mean += (means[pool_count] - mean) * sizes[pool_count] / size
        means[pool_count], sizes[pool_count] = mean, size
        pool_count += 1
    position = p
    for pool in range(pool_count):
        for _ in range(sizes[pool]):
            position -= 1
            index = order[position]
            x[index] = np.sign(x[index]) * max(means[pool], 0.0)
