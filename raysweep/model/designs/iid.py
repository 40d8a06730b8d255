"""A design with independent, identically distributed entries."""

from dataclasses import dataclass

import numpy as np

from raysweep.arrays import Array
from raysweep.model.designs.base import IsotropicDesign
from raysweep.model.distributions import ScalarDistribution


@dataclass(frozen=True)
class IID(IsotropicDesign):
    """Independent entries with mean 0 and variance 1.

    Args:
        law: `gaussian`, `rademacher`, `uniform`, `sparse`, `student_t`, `laplace` or `exponential`.
        df: The degrees of freedom of `student_t`.
        density: The probability that a `sparse` entry is nonzero.
    """

    name = "iid"
    law: str = "rademacher"
    df: float = 5.0
    density: float = 0.1

    def __post_init__(self) -> None:
        self._build_distribution()  # Validates the parameters.

    def _build_distribution(self) -> ScalarDistribution:
        return ScalarDistribution(self.law, self.df, self.density)

    def identity(self) -> object:
        return self.name, self._build_distribution()

    def draw(self, rng: np.random.Generator, n: int, p: int) -> Array:
        return self._build_distribution().draw_values(rng, (n, p))
