"""Rows made of independent blocks, whose entries are uncorrelated but dependent."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.model.designs.base import IsotropicDesign
from raysweep.model.distributions import draw_bits, draw_signs


@lru_cache(maxsize=64)
def compute_block_sizes(block_size: int | tuple[int, ...], p: int) -> Array:
    """Return the size of each block of a row. The last block is truncated at column `p`."""
    sizes = np.array(validation.to_tuple(block_size), dtype=int)
    ends = np.cumsum(np.tile(sizes, math.ceil(p / sizes.sum())))
    return np.diff(ends[ends < p], prepend=0, append=p)


def scale_block_size(key: str, block_size: Any, block_exponent: Any, n: int) -> Any:
    """Return round(block_size · n^block_exponent), at least 1, for a size or a list of sizes."""
    if not validation.validate_number(f"{key}.block_exponent", block_exponent, 0, 2):
        return block_size
    factors = validation.validate_numbers(f"{key}.block_size", block_size, 0, 1e9, strict=True)
    sizes = [max(1, math.floor(round(factor * n**block_exponent, 9) + 0.5)) for factor in factors]
    return sizes if isinstance(block_size, list) else sizes[0]


@dataclass(frozen=True)
class BlockDesign(IsotropicDesign):
    """A design whose rows consist of independent blocks.

    Args:
        block_size: The number of columns in a block, or a list that the blocks cycle through.
    """

    block_size: int | tuple[int, ...] = 10

    def __post_init__(self) -> None:
        for size in validation.validate_numbers("block_size", self.block_size):
            validation.validate_integer(
                "block_size", int(size) if size.is_integer() else size, 1, 10**9
            )

    def identity(self) -> object:
        return self.name, {"block_size": self.block_size}

    @abstractmethod
    def draw_blocks(self, rng: np.random.Generator, count: int, size: int) -> Array:
        """Draw `count` independent blocks, as an array of shape (count, size)."""

    def draw(self, rng: np.random.Generator, n: int, p: int) -> Array:
        sizes = compute_block_sizes(self.block_size, p)
        if sizes.min() == sizes.max():
            return self.draw_blocks(rng, n * len(sizes), int(sizes[0])).reshape(n, p)
        X = np.empty((n, p))
        size_by_column = np.repeat(sizes, sizes)
        for size, count in zip(*np.unique(sizes, return_counts=True), strict=True):
            blocks = self.draw_blocks(rng, n * count, int(size))
            columns = np.flatnonzero(size_by_column == size)
            is_contiguous = columns[-1] - columns[0] < len(columns)  # A slice is 20 times as fast.
            X[:, slice(columns[0], columns[-1] + 1) if is_contiguous else columns] = blocks.reshape(
                n, -1
            )
        return X


class Additive(BlockDesign):
    """A block is √2 (cos 2πt, sin 2πt, cos 4πt, sin 4πt, …) at one t, uniform on [0, 1].

    Args:
        block_size: The number of columns in a block, or a list that the blocks cycle through.
    """

    name = "additive"

    def draw_blocks(self, rng: np.random.Generator, count: int, size: int) -> Array:
        phases = np.exp(2j * np.pi * rng.random(count))
        harmonics = np.empty((count, (size + 1) // 2), dtype=complex)
        harmonics[:, 0] = math.sqrt(2) * phases
        for k in range(1, harmonics.shape[1]):
            np.multiply(harmonics[:, k - 1], phases, out=harmonics[:, k])
        return np.ascontiguousarray(harmonics.view(float)[:, :size])


class Functional(BlockDesign):
    """A block is independent signs times one common factor, 0 or √2 with equal probability.

    Args:
        block_size: The number of columns in a block, or a list that the blocks cycle through.
    """

    name = "functional"

    def draw_blocks(self, rng: np.random.Generator, count: int, size: int) -> Array:
        return math.sqrt(2) * (draw_signs(rng, (count, size)) * draw_bits(rng, (count, 1)))


@dataclass(frozen=True)
class SignedBasis(BlockDesign):
    """A block of size d is uniform on the 2d vectors ±√d e_k.

    Args:
        block_size: The number of columns in a block, or a list that the blocks cycle through.
    """

    name = "signed_basis"
    block_size: int | tuple[int, ...] = 3

    def draw_blocks(self, rng: np.random.Generator, count: int, size: int) -> Array:
        blocks = np.zeros(count * size)
        nonzero_indices = np.arange(0, count * size, size) + rng.integers(size, size=count)
        blocks[nonzero_indices] = math.sqrt(size) * draw_signs(rng, (count,))
        return blocks.reshape(count, size)
