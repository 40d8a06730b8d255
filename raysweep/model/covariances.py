"""The options of `covariance`, which transforms an isotropic design X₀ into X₀Σ^½."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.model.sigma import DenseSigma, DiagonalSigma, validate_covariance
from raysweep.model.streams import RandomStreams

MAX_DENSE_COLUMNS = 10_000
"""The largest p for which a full covariance matrix is formed."""


class Covariance(ABC):
    """A family of covariance matrices Σ, indexed by p.

    A built-in subclass also defines `identity`; see `raysweep.hashing.fingerprint`.
    """

    name: ClassVar[str]
    column_count: int | None = None
    """The only valid p, or None if any p is valid."""

    @abstractmethod
    def build_sigma(self, p: int, seed: int) -> DiagonalSigma | DenseSigma: ...

    def get_variances(self, p: int, seed: int) -> Array:
        """Return the diagonal of Σ."""
        return get_sigma(self, p, seed).variances

    def is_full(self, p: int, seed: int) -> bool:
        """Return whether Σ is not diagonal."""
        return isinstance(get_sigma(self, p, seed), DenseSigma)

    def validate_column_count(self, p: int) -> None:  # noqa: B027
        """Raise InputError if Σ cannot be built for this `p`."""


@lru_cache(maxsize=4)
def get_sigma(covariance: Covariance, p: int, seed: int) -> DiagonalSigma | DenseSigma:
    """Return Σ, cached so that cells with equal arguments share one array."""
    return covariance.build_sigma(p, seed)


@dataclass(frozen=True)
class Identity(Covariance):
    """Σ = I."""

    name = "identity"

    def identity(self) -> object:
        return self.name, {}

    def build_sigma(self, p: int, seed: int) -> DiagonalSigma:
        return DiagonalSigma(np.ones(p))


@dataclass(frozen=True)
class UniformBlocks(Covariance):
    """A diagonal Σ that repeats one block of uniformly distributed standard deviations.

    Args:
        block_size: The number of standard deviations in the block.
        low: The lower bound of a standard deviation.
        high: The upper bound of a standard deviation.
    """

    name = "uniform_blocks"
    block_size: int = 10
    low: float = 1.0
    high: float = 2.0

    def __post_init__(self) -> None:
        validation.validate_integer("block_size", self.block_size)
        validation.validate_number(
            "high", self.high, validation.validate_number("low", self.low, 0, strict=True)
        )

    def identity(self) -> object:
        return self.name, {"block_size": self.block_size, "low": self.low, "high": self.high}

    def build_sigma(self, p: int, seed: int) -> DiagonalSigma:
        scales = RandomStreams(seed)(self.name).uniform(
            self.low, self.high, min(int(self.block_size), p)
        )
        return DiagonalSigma(np.resize(scales**2, p))


@dataclass(frozen=True)
class StrongWeak(Covariance):
    """A diagonal Σ with two levels of variance.

    Args:
        share: The fraction of the columns, counted from the first, that are strong.
        strong: The variance of a strong column.
        weak: The variance of the other columns.
    """

    name = "strong_weak"
    share: float = 0.2
    strong: float = 1.0
    weak: float = 0.1

    def __post_init__(self) -> None:
        validation.validate_number("share", self.share, 0, 1)
        validation.validate_number("strong", self.strong, 0, strict=True)
        validation.validate_number("weak", self.weak, 0)

    def identity(self) -> object:
        return self.name, {"share": self.share, "strong": self.strong, "weak": self.weak}

    def build_sigma(self, p: int, seed: int) -> DiagonalSigma:
        is_strong = np.arange(p) < round(self.share * p)
        return DiagonalSigma(np.where(is_strong, float(self.strong), float(self.weak)))


@dataclass(frozen=True)
class AR1(Covariance):
    """Σ_ij = correlation^|i−j|.

    Args:
        correlation: The correlation of adjacent columns, strictly between −1 and 1.
    """

    name = "ar1"
    correlation: float = 0.5

    def __post_init__(self) -> None:
        validation.validate_number("correlation", self.correlation, -1, 1, strict=True)

    def identity(self) -> object:
        return self.name, {"correlation": self.correlation}

    def get_variances(self, p: int, seed: int) -> Array:
        return np.ones(p)

    def validate_column_count(self, p: int) -> None:
        validation.validate_integer("With a full covariance matrix, p", p, 1, MAX_DENSE_COLUMNS)

    def build_sigma(self, p: int, seed: int) -> DiagonalSigma | DenseSigma:
        if self.correlation == 0:
            return DiagonalSigma(np.ones(p))
        index = np.arange(p)
        powers = float(self.correlation) ** index
        # Products with subnormal numbers are a hundred times slower.
        powers[np.abs(powers) < 1e-100] = 0
        return DenseSigma(powers[np.abs(index[:, None] - index)])


@dataclass(frozen=True)
class RepeatedVariances(Covariance):
    """A diagonal Σ that repeats `variances` along the columns."""

    name = "repeated"
    variances: tuple[float, ...]

    def identity(self) -> object:
        return self.name, {"variances": self.variances}

    def build_sigma(self, p: int, seed: int) -> DiagonalSigma:
        return DiagonalSigma(np.resize(np.array(self.variances, dtype=float), p))


class ExplicitCovariance(Covariance):
    """A covariance that the user supplies as an array.

    Args:
        values: p variances, or a p × p matrix.
        source: The name of `values` in error messages.
    """

    name = "file"

    def __init__(self, values: Array, source: str) -> None:
        self.values, self.source = values, source
        self.column_count = max(values.shape)
        self._digest = compute_fingerprint(values)

    def identity(self) -> object:
        return self._digest

    def validate_column_count(self, p: int) -> None:
        if min(self.values.shape) > 1 and self.values.ndim == 2:
            validation.validate_integer(
                "With a full covariance matrix, p", self.column_count, 1, MAX_DENSE_COLUMNS
            )
        get_sigma(self, p, 0)

    def build_sigma(self, p: int, seed: int) -> DiagonalSigma | DenseSigma:
        return validate_covariance(self.source, self.values, p)


def read_covariance(path: str | None) -> ExplicitCovariance:
    """Build the option `covariance=file`.

    Args:
        path: A file with p variances or a p × p matrix.

    Returns:
        The covariance, which is validated when p is known.
    """
    from raysweep.readers.reader import read_array

    if path is None:
        raise InputError("covariance=file needs covariance.file.path=FILE.")
    return ExplicitCovariance(read_array(path), f"The covariance in {path}")
