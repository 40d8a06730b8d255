"""The seeds that NumPy's `SeedSequence` gives, computed for a block of replicates at once.

Two calls of `SeedSequence` would take a fifth of a small replicate's time. NumPy guarantees that
its algorithm does not change.
"""

import itertools
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from raysweep.arrays import Array
from raysweep.caching import cached_property

_BLOCK_SIZE, _POOL_SIZE, _SFC64_WORD_COUNT = 256, 4, 3


class ReplicateSeed(ISpawnableSeedSequence):
    """Behaves as `SeedSequence([*key, counter])`, for three 32-bit integers."""

    def __init__(self, key: tuple[int, int], counter: int) -> None:
        self._key, self._counter = key, counter

    @cached_property
    def _sequence(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(np.array([*self._key, self._counter], dtype=np.uint32))

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        if n_words != _SFC64_WORD_COUNT or dtype is not np.uint64:
            return self._sequence.generate_state(n_words, dtype)
        block, row = divmod(self._counter, _BLOCK_SIZE)
        return _compute_states(self._key, block)[row].copy()

    def spawn(self, n_children: int) -> Any:
        return self._sequence.spawn(n_children)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._sequence, name)


@lru_cache(maxsize=256)
def _compute_states(key: tuple[int, int], block: int) -> Array:
    """Return the words that seed SFC64, with a row for each counter of the block."""
    pool = np.zeros((_POOL_SIZE, _BLOCK_SIZE), dtype=np.uint32)
    pool[0], pool[1], pool[2] = *key, np.arange(_BLOCK_SIZE) + block * _BLOCK_SIZE
    hash_entropy = _create_hash(0x43B0D7E5, 0x931E8875)
    pool[:] = [hash_entropy(row) for row in pool]
    for source, target in itertools.permutations(range(_POOL_SIZE), 2):
        mixed = 0xCA01F9DD * pool[target] - 0x4973F715 * hash_entropy(pool[source])
        pool[target] = mixed ^ (mixed >> 16)
    hash_output = _create_hash(0x8B51F9DD, 0x58F38DED)
    halves = [hash_output(pool[k % _POOL_SIZE]) for k in range(2 * _SFC64_WORD_COUNT)]
    words = np.array(halves, dtype=np.uint64).T
    return words[:, ::2] | (words[:, 1::2] << np.uint64(32))


def _create_hash(constant: int, multiplier: int) -> Callable[[Array], Array]:
    """Return a hash of 32-bit values, whose constant advances with each call."""

    def hash_values(values: Array) -> Array:
        nonlocal constant
        values = values ^ constant
        constant = constant * multiplier % 2**32
        values *= constant
        return values ^ (values >> 16)

    return hash_values
