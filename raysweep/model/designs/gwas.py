"""Genotypes from a hidden Markov model: whitened, or with their linkage disequilibrium."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.fingerprint import extend_identity
from raysweep.model.covariances import MAX_DENSE_COLUMNS, Covariance
from raysweep.model.designs.base import CorrelatedPopulation
from raysweep.model.designs.blocks import BlockDesign, compute_block_sizes
from raysweep.model.haplotypes import HaplotypeChain, parse_chain
from raysweep.model.parameters import ModelParameters
from raysweep.model.population import Population
from raysweep.model.sigma import DenseSigma, DiagonalSigma
from raysweep.model.streams import RandomStreams

MIN_EIGENVALUE = 1e-9
"""A block whose covariance has a smaller eigenvalue cannot be whitened."""


@dataclass(frozen=True)
class Gwas(BlockDesign):
    """A block is the sum of two independent haplotypes, centred with its exact mean.

    `frequencies`, `emission` and `stay` may each be a list with one entry per locus, which repeats
    along the columns.

    Args:
        block_size: The number of loci in a block, or a list that the blocks cycle through.
        frequencies: The distribution from which a haplotype's hidden state is drawn.
        emission: For each state, the probability that the allele is 1.
        stay: The probability of keeping the previous locus's state. Otherwise the state is
            redrawn from `frequencies`.
        whiten: Whether to whiten each block with its exact covariance. Otherwise the loci keep
            their variances and their linkage disequilibrium.
    """

    name = "gwas"
    frequencies: tuple[Any, ...] = (0.2, 0.8)
    emission: tuple[Any, ...] = (0.4, 0.5)
    stay: float | tuple[float, ...] = 0.5
    whiten: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.validate_numbers("block_size", self.block_size, 1, MAX_DENSE_COLUMNS)
        validation.validate_bool("whiten", self.whiten)
        if self._has_equal_blocks:
            _compute_whitening(self.compute_moments(2)[1])

    def identity(self) -> object:
        chain = {"frequencies": self.frequencies, "emission": self.emission, "stay": self.stay}
        identity = self.name, {"block_size": self.block_size, **chain}
        return extend_identity(identity, whiten=(self.whiten, True))

    @cached_property
    def chain(self) -> HaplotypeChain:
        return parse_chain(self.frequencies, self.emission, self.stay)

    @property
    def _has_equal_blocks(self) -> bool:
        """Whether the blocks are whitened, and those of one size have the same distribution."""
        return len(self.chain.stay) == 1 and self.whiten

    @property
    def has_intrinsic_covariance(self) -> bool:  # type: ignore[override]
        return not self.whiten

    def validate_parameters(self, parameters: ModelParameters) -> None:
        if not self.whiten:
            name = "With design.gwas.whiten=false, p"
            validation.validate_integer(name, parameters.p, 1, MAX_DENSE_COLUMNS)
            if not _get_row_chain(self, parameters.p).variances.any():
                raise InputError("design.gwas.emission makes every genotype constant.")
        elif not self._has_equal_blocks:
            _get_row_whitening(self, parameters.p)

    def get_twin_covariance(self, parameters: ModelParameters) -> Covariance:
        return parameters.covariance if self.whiten else GenotypeCovariance(self)

    def create_population(self, parameters: ModelParameters) -> Population:
        if self.whiten:
            return super().create_population(parameters)
        return GenotypePopulation(parameters.replace_covariance(GenotypeCovariance(self)), self)

    def compute_moments(self, size: int) -> tuple[Array, Array]:
        """Return the mean and the covariance of the genotypes in a first block of `size` loci."""
        chain = self.chain.select_loci([size])
        return chain.means, chain.compute_covariance()

    def compute_block_covariances(self, p: int) -> list[Array]:
        """Return the covariance of the genotypes in each block of a row."""
        sizes = compute_block_sizes(self.block_size, p)
        starts = (np.cumsum(sizes) - sizes) % len(self.chain.stay)
        blocks = list(zip(sizes.tolist(), starts.tolist(), strict=True))
        chains = {(size, start): self.chain.select_loci([size], start) for size, start in {*blocks}}
        covariances = {block: chain.compute_covariance() for block, chain in chains.items()}
        return [covariances[block] for block in blocks]

    def draw_genotypes(self, rng: np.random.Generator, count: int, size: int) -> Array:
        """Draw `count` first blocks of allele counts (0, 1 or 2), before centring."""
        return _get_block_chain(self, size).draw_genotypes(rng, count)

    def draw_blocks(self, rng: np.random.Generator, count: int, size: int) -> Array:
        genotypes = self.draw_genotypes(rng, count, size)
        genotypes -= _get_block_chain(self, size).means
        return genotypes @ _get_block_whitening(self, size)

    def draw(self, rng: np.random.Generator, n: int, p: int) -> Array:
        if self._has_equal_blocks:
            return super().draw(rng, n, p)
        chain = _get_row_chain(self, p)
        X = chain.draw_genotypes(rng, n)
        X -= chain.means
        return _multiply_blocks(X, _get_row_whitening(self, p)) if self.whiten else X


class GenotypePopulation(CorrelatedPopulation):
    """The drawn genotypes already have the covariance `sigma`, so they are not transformed."""

    def draw_features(self, streams: RandomStreams, n: int) -> Array:
        return self.design.draw_rows(streams, n, self.parameters.p)


@dataclass(frozen=True)
class GenotypeCovariance(Covariance):
    """The block-diagonal covariance of the genotypes of `design`."""

    name = "gwas"
    design: Gwas

    def identity(self) -> object:
        return self.name, {"design": self.design}

    def get_variances(self, p: int, seed: int) -> Array:
        return _get_row_chain(self.design, p).variances

    def build_sigma(self, p: int, seed: int) -> DiagonalSigma | DenseSigma:
        from scipy.linalg import block_diag

        blocks, variances = self.design.compute_block_covariances(p), self.get_variances(p, seed)
        if sum(map(np.count_nonzero, blocks)) == np.count_nonzero(variances):
            return DiagonalSigma(variances)
        return BlockSigma(block_diag(*blocks), [DenseSigma(block).root for block in blocks])


@dataclass(frozen=True, eq=False)
class BlockSigma(DenseSigma):
    """A block-diagonal Σ, with the symmetric square root of each block."""

    block_roots: list[Array]

    def multiply_by_root(self, X: Array) -> Array:
        return _multiply_blocks(X, self.block_roots)


def _multiply_blocks(X: Array, blocks: list[Array]) -> Array:
    """Overwrite X with its product with the block-diagonal matrix of `blocks`, and return it."""
    start = 0
    for block in blocks:
        columns = slice(start, start := start + len(block))
        X[:, columns] = X[:, columns] @ block
    return X


def _compute_whitening(covariance: Array, min_eigenvalue: float = MIN_EIGENVALUE) -> Array:
    """Return the inverse square root of a block's covariance."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    if eigenvalues[0] < min_eigenvalue:
        raise InputError(
            "emission, frequencies and stay make the genotypes constant within a block, "
            "so they cannot be whitened."
        )
    return (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.T


@lru_cache(maxsize=16)
def _get_block_chain(design: Gwas, size: int) -> HaplotypeChain:
    return design.chain.select_loci([size])


@lru_cache(maxsize=16)
def _get_block_whitening(design: Gwas, size: int) -> Array:
    # The design has been validated on two loci, and a longer block has smaller eigenvalues.
    return _compute_whitening(design.compute_moments(size)[1], 0)


@lru_cache(maxsize=4)
def _get_row_chain(design: Gwas, p: int) -> HaplotypeChain:
    return design.chain.select_loci(compute_block_sizes(design.block_size, p))


@lru_cache(maxsize=4)
def _get_row_whitening(design: Gwas, p: int) -> list[Array]:
    return list(map(_compute_whitening, design.compute_block_covariances(p)))
