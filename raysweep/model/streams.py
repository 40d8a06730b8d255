"""Random streams, keyed by the seed, the replicate and the distribution that they sample."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.model.seeds import ReplicateSeed


@dataclass(frozen=True)
class RandomStreams:
    """A factory of random generators.

    Args:
        seed: The seed of the study.
        replicate: The replicate's index, or None for the values that all replicates share.
        is_holdout: Whether the generators draw test rows instead of the training sample.
    """

    seed: int
    replicate: int | None = None
    is_holdout: bool = False

    def __call__(self, *key: object) -> np.random.Generator:
        """Return a new generator. Equal keys give equal streams, and other keys independent ones.

        Changing the `key` at a call site changes users' draws.
        """
        counter = 0 if self.replicate is None else self.replicate + 1
        seed: Any = ReplicateSeed(_compute_entropy(self.seed, self.is_holdout, *key), counter)
        return np.random.Generator(np.random.SFC64(seed))


@lru_cache(maxsize=256)
def _compute_entropy(*key: object) -> tuple[int, int]:
    return divmod(int(compute_fingerprint(*key), 16), 2**32)
