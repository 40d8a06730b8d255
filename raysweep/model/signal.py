"""The true coefficients β0 = b/√n, or b/√p."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.fingerprint import extend_identity
from raysweep.model.column_groups import (
    GroupSize,
    check_group_size,
    compute_group_edges,
    validate_group_size,
)
from raysweep.model.sigma import Sigma, compute_quadratic_form
from raysweep.model.streams import RandomStreams

PLACEMENTS = ("shuffled", "random", "strongest", "weakest")


def apportion_counts(fractions: float | tuple[float, ...], total: int) -> Array:
    """Split `total` into integers proportional to `fractions`, by the largest remainder method."""
    fractions = validation.to_tuple(fractions)
    exact_counts = np.round(np.array(fractions) / sum(fractions) * total, 9)
    counts = np.floor(exact_counts).astype(int)
    counts[np.argsort(counts - exact_counts, kind="stable")[: total - counts.sum()]] += 1
    return counts


@dataclass(frozen=True)
class Signal:
    """The true coefficients: a discrete distribution for the entries of b, or β0 from a file.

    Args:
        values: The distinct entries of b. With several outputs, each is one number for all outputs
            or a list with one number per output.
        weights: The fraction of the columns that has each of `values`.
        placement: The columns that get the largest entries: `shuffled` (random columns, fixed by
            the seed), `random` (other columns in each replicate), `strongest` (those of largest
            variance) or `weakest`.
        snr: If set, β0 is rescaled so that β0ᵀΣβ0 = snr · noise.scale².
        path: A file with β0, which replaces `values`, `weights` and `placement`.
        normalizer: `n` for β0 = b/√n, or `p` for β0 = b/√p.
        group_size: The number of adjacent columns that share a value, or a list that the groups
            cycle through. `weights` and `placement` then refer to groups instead of columns.
    """

    values: tuple[Any, ...] = (0.0, 1.0)
    weights: tuple[float, ...] = (0.5, 0.5)
    placement: str = "shuffled"
    snr: float | None = None
    path: str | None = None
    normalizer: str = "n"
    group_size: GroupSize = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "group_size", validate_group_size(self.group_size))
        if self.path is not None and self.group_size != 1:
            raise InputError("group_size has no effect on a signal from signal.path.")
        validation.validate_choice("placement", self.placement, PLACEMENTS)
        validation.validate_choice("normalizer", self.normalizer, ("n", "p"))
        if self.snr is not None:
            validation.validate_number("snr", self.snr, 0)
        if self._file_beta is None:
            validation.validate_proportions("weights", self.weights, "signal.values", self._atoms)

    @cached_property
    def _file_beta(self) -> Array | None:
        """The matrix in `path`, which has one column per output or is a single row."""
        if self.path is None:
            return None
        from raysweep.readers.reader import read_array

        return read_array(self.path)

    @cached_property
    def _atoms(self) -> list[tuple[float, ...]]:
        values = validation.to_tuple(self.values)
        return [validation.validate_numbers("values", value, -1e20, 1e20) for value in values]

    def identity(self) -> object:
        if self._file_beta is not None:
            return self._file_beta, self.snr
        identity = self._atoms, validation.to_tuple(self.weights), self.placement, self.snr
        return extend_identity(
            identity, normalizer=(self._effective_normalizer, "n"), group_size=(self.group_size, 1)
        )

    @property
    def _effective_normalizer(self) -> str:
        """`snr` determines the scale of β0, so that the normalizer then has no effect."""
        return self.normalizer if self.snr is None else "n"

    def _select_normalizer(self, n: int, p: int) -> int:
        return p if self._effective_normalizer == "p" else n

    @property
    def is_random(self) -> bool:
        """Whether each replicate has its own β0."""
        return self.placement == "random" and self.path is None

    def get_column_count(self, outputs: int) -> int | None:
        """Return the only valid p, or None if any p is valid."""
        return None if self._file_beta is None else self._file_beta.size // outputs

    def validate_shape(self, p: int, outputs: int) -> None:
        """Raise InputError unless the signal defines a usable β0 of shape (p, outputs)."""
        check_group_size("signal.group_size", self.group_size, p)
        if self.is_random and self.group_size != 1 and np.ptp(self._compute_group_sizes(p)):
            raise InputError(
                f"signal.placement=random needs groups of one size, but signal.group_size="
                f"{self.group_size} does not divide p = {p} equally. Use signal.placement=shuffled."
            )
        if self._file_beta is None:
            if any(len(atom) not in (1, outputs) for atom in self._atoms):
                raise InputError(
                    f"Each of signal.values must be a number or a list of outputs = {outputs} "
                    f"numbers; got {self.values}."
                )
        elif (shape := self._file_beta.shape) != (p, outputs) and (shape, outputs) != ((1, p), 1):
            raise InputError(
                f"{self.path} must hold p = {p} coefficients for each of {outputs} output(s); "
                f"got shape {shape}."
            )
        if self.snr and not self.count_nonzeros(p):
            raise InputError(f"signal.snr cannot rescale the signal: it is all 0 at p = {p}.")

    def _compute_group_sizes(self, p: int) -> Array:
        return np.diff(compute_group_edges(self.group_size, p))

    def count_nonzeros(self, p: int) -> int:
        """Return the number of columns with a nonzero coefficient for at least one output.

        For groups of unequal sizes, it is the mean over the placements, rounded down.
        """
        if self._file_beta is not None:
            return int(self._file_beta.reshape(p, -1).any(axis=1).sum())
        group_count = len(compute_group_edges(self.group_size, p)) - 1
        counts = apportion_counts(self.weights, group_count)
        return int(counts @ [any(atom) for atom in self._atoms]) * p // group_count

    def estimate_squared_norm(self, n: int, p: int, noise_scale: float) -> float:
        """Approximate ‖β0‖² without building Σ."""
        if self.snr is not None:
            return self.snr * noise_scale**2
        if self._file_beta is not None:
            return float(np.sum(self._file_beta**2))
        squares = [np.mean(np.square(atom)) for atom in self._atoms]
        return (
            float(np.dot(validation.to_tuple(self.weights), squares))
            * p
            / self._select_normalizer(n, p)
        )

    def make_beta(self, n: int, outputs: int, sigma: Sigma, noise_scale: float, seed: int) -> Array:
        """Return β0, of shape (p,) for one output and (p, outputs) for several."""
        if self._file_beta is None:
            sizes = self._compute_group_sizes(len(sigma.variances))
            variances = np.add.reduceat(sigma.variances, np.cumsum(sizes) - sizes) / sizes
            b = np.repeat(self._build_b(outputs, variances, seed), sizes, axis=0)
            beta = b / math.sqrt(self._select_normalizer(n, len(b)))
        else:
            beta = self._file_beta.reshape(-1, outputs)
        return self._apply_snr(beta[:, 0] if outputs == 1 else beta, sigma, noise_scale)

    def permute_beta(
        self, beta: Array, sigma: Sigma, noise_scale: float, rng: np.random.Generator
    ) -> Array:
        """Return `beta` with its groups in a random order, and with the same `snr`, if set."""
        groups = beta.reshape(len(compute_group_edges(self.group_size, len(beta))) - 1, -1)
        permuted = groups[rng.permutation(len(groups))].reshape(beta.shape)
        return self._apply_snr(permuted, sigma, noise_scale)

    def _apply_snr(self, beta: Array, sigma: Sigma, noise_scale: float) -> Array:
        if self.snr is None or not beta.any():
            return beta
        score_variance = compute_quadratic_form(sigma, beta.reshape(len(beta), -1).T).mean()
        if score_variance <= 0:
            raise InputError("signal.snr cannot rescale a signal on columns of variance 0.")
        return beta * (noise_scale * math.sqrt(self.snr / score_variance))

    def _build_b(self, outputs: int, variances: Array, seed: int) -> Array:
        p = len(variances)
        atoms = np.array([np.broadcast_to(atom, outputs) for atom in self._atoms])
        entries = np.repeat(atoms, apportion_counts(self.weights, p), axis=0)
        # Sorted by decreasing norm, so that b does not depend on the order of `values`.
        entries = entries[np.lexsort((*entries.T, -np.linalg.norm(entries, axis=1)))]
        columns = RandomStreams(seed)("signal", p).permutation(p)
        if self.placement in ("strongest", "weakest"):
            # Variances that differ only by rounding error must tie and keep their random order.
            relative_variances = np.round(variances[columns] / variances.max(), 12)
            sort_keys = -relative_variances if self.placement == "strongest" else relative_variances
            columns = columns[np.argsort(sort_keys, kind="stable")]
        b = np.empty((p, outputs))
        b[columns] = entries
        return b
