"""The Numba kernel that draws genotypes."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import kernel


@kernel
def add_haplotypes(random_bits: Array, thresholds: Array) -> Array:
    """Simulate two hidden Markov haplotypes per row of `random_bits`, and return their sum.

    Each uint64 in `random_bits` supplies 32 bits to each haplotype. The outcome at locus j,
    2·state + allele, is the number of entries of `thresholds[j, previous state]` that those bits
    reach. At locus 0, the previous state is taken to be 0.
    """
    row_count, locus_count = random_bits.shape
    genotypes = np.empty((row_count, locus_count))
    for i in range(row_count):
        first_state = second_state = 0
        for j in range(locus_count):
            high_bits = np.int64(random_bits[i, j] >> np.uint64(32))
            low_bits = np.int64(random_bits[i, j] & np.uint64(0xFFFFFFFF))
            first_outcome = second_outcome = 0
            for k in range(thresholds.shape[2]):
                first_outcome += high_bits >= thresholds[j, first_state, k]
                second_outcome += low_bits >= thresholds[j, second_state, k]
            genotypes[i, j] = (first_outcome & 1) + (second_outcome & 1)
            first_state, second_state = first_outcome >> 1, second_outcome >> 1
    return genotypes
