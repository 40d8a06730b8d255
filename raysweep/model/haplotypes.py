"""The hidden Markov chain of a haplotype: its parameters, exact moments and draws.

In formulas, `alpha` is the distribution from which the hidden state is redrawn, and `theta` holds
the emission probabilities.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError


@dataclass(frozen=True, eq=False)
class HaplotypeChain:
    """`alpha` and `theta` have the shape (loci, states), and `stay` one entry per locus."""

    alpha: Array
    theta: Array
    stay: Array

    def select_loci(self, block_sizes: Array | list[int], start: int = 0) -> "HaplotypeChain":
        """Return the chain of consecutive, independent blocks that begin at the locus `start`.

        The parameters repeat after the last locus.
        """
        loci = (start + np.arange(np.sum(block_sizes))) % len(self.stay)
        stay = self.stay[loci]
        stay[np.cumsum(block_sizes) - block_sizes] = 0
        return HaplotypeChain(self.alpha[loci], self.theta[loci], stay)

    @cached_property
    def _marginals(self) -> Array:
        """The distribution of the hidden state at each locus."""
        marginals = self.alpha.copy()
        for j in np.flatnonzero(self.stay):
            marginals[j] += self.stay[j] * (marginals[j - 1] - marginals[j])
        return marginals

    @cached_property
    def means(self) -> Array:
        """The mean genotype at each locus."""
        return 2 * np.vecdot(self._marginals, self.theta)

    @property
    def variances(self) -> Array:
        return np.maximum(self.means * (1 - self.means / 2), 0)

    def compute_covariance(self) -> Array:
        """Return the covariance matrix of the genotypes."""
        # A redrawn state is independent of the past, so only the event that the state is kept from
        # locus i to locus j contributes to their covariance.
        deviations = self._marginals * (self.theta - self.means[:, None] / 2)
        upper = np.triu(2 * deviations @ self.theta.T, 1)
        for i in range(len(upper)):
            upper[i, i + 1 :] *= np.cumprod(self.stay[i + 1 :])
        upper[np.abs(upper) < 1e-100] = 0  # Products with subnormal numbers are slow.
        return upper + upper.T + np.diag(self.variances)

    @cached_property
    def _thresholds(self) -> Array:
        stay = self.stay[:, None, None]
        transitions = stay * np.eye(self.alpha.shape[1]) + (1 - stay) * self.alpha[:, None]
        emissions = np.stack([1 - self.theta, self.theta], axis=-1)
        probabilities = transitions[..., None] * emissions[:, None]
        cumulative = np.cumsum(probabilities.reshape(*transitions.shape[:2], -1), axis=-1)
        return np.round(cumulative[..., :-1] * 2.0**32).astype(np.int64)

    def draw_genotypes(self, rng: np.random.Generator, count: int) -> Array:
        """Draw `count` rows of allele counts (0, 1 or 2)."""
        from raysweep.model.genotype_kernels import add_haplotypes

        random_bits = rng.bit_generator.random_raw((count, len(self.stay)))
        return add_haplotypes(random_bits, self._thresholds)


def parse_chain(frequencies: Any, emission: Any, stay: Any) -> HaplotypeChain:
    """Validate the parameters of `design.gwas`, each of which is common or given per locus."""
    alpha, theta = _parse_loci("frequencies", frequencies), _parse_loci("emission", emission)
    for row in alpha.tolist():
        validation.validate_proportions("frequencies", row, "emission", theta[0].tolist())
    stay = np.array(validation.validate_numbers("stay", stay, 0, 1))
    counts = {"frequencies": len(alpha), "emission": len(theta), "stay": len(stay)}
    if len(set(counts.values()) - {1}) > 1:
        lengths = " and ".join(f"{n} for {name}" for name, n in counts.items() if n > 1)
        raise InputError(
            f"The per-locus lists of design.gwas must have equal lengths; got {lengths}."
        )
    shape = max(counts.values()), alpha.shape[1]
    alpha = np.broadcast_to(alpha / alpha.sum(axis=1, keepdims=True), shape)
    return HaplotypeChain(alpha, np.broadcast_to(theta, shape), np.broadcast_to(stay, shape[0]))


def _parse_loci(name: str, values: Any) -> Array:
    """Return a list of probabilities as one row, or a list of such lists as one row per locus."""
    items = validation.to_tuple(values)
    is_per_locus = any(isinstance(item, list | tuple) for item in items)
    rows = [
        validation.validate_numbers(name, x, 0, 1) for x in (items if is_per_locus else [items])
    ]
    if len(lengths := {len(row) for row in rows}) > 1:
        raise InputError(
            f"{name} must have the same number of states at every locus; got {sorted(lengths)}."
        )
    return np.array(rows)
