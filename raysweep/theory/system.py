"""The interface between a model's fixed-point equations and the code that solves them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from raysweep.arrays import Array

NamedArrays = dict[str, Array]


@dataclass(frozen=True)
class Accuracy:
    """The numerical resolution of a system. In every field, a larger number is coarser."""

    tolerance: float
    """The step size at which Newton's method stops."""
    difference_step: float
    """The step of the finite differences."""
    min_lam: float
    """The λ that replaces λ = 0, relative to the scale of the problem."""
    min_noise: float
    """The noise level that replaces zero noise, relative to the scale of the labels."""

    def __or__(self, other: "Accuracy") -> "Accuracy":
        """Return the coarser value of each field."""
        return Accuracy(*map(max, vars(self).values(), vars(other).values()))


CLOSED_FORM = Accuracy(1e-9, 1e-6, 1e-18, 1e-12)
QUADRATURE = Accuracy(1e-8, 1e-5, 1e-11, 1e-9)
NUMERICAL = Accuracy(1e-5, 1e-3, 1e-7, 1e-6)
SAMPLED = Accuracy(5e-3, 3e-2, 1e-6, 1e-6)


@dataclass(frozen=True)
class NoiseLevel:
    """The noise in the labels. The defaults describe class labels, which are never noiseless."""

    variance: float = 1.0
    """The mean square of the noise."""
    label_variance: float = 1.0
    """E y², or 1 if every label is 0."""
    has_noiseless_rows: bool = False


class FixedPointSystem(ABC):
    """Equations x = F(x, λ), evaluated at a batch of points: one row of `x` per entry of `lam`.

    The unknowns are logarithms or ratios, so that a change of 0.01 is small in each of them.
    """

    accuracy: Accuracy
    noise_level: NoiseLevel
    initial_x: Array
    """The initial guess, suitable where λ is near `lam_scale`."""
    lam_scale: float
    """A λ at which the penalty and the loss are of comparable size."""
    workspace_size: int
    """The approximate size of the largest array needed to evaluate one point."""

    @property
    def max_failures(self) -> int:
        """The number of failed solver attempts allowed per λ; lower for Monte Carlo systems."""
        return 3 if self.accuracy.tolerance >= SAMPLED.tolerance else 12

    @abstractmethod
    def apply_map(self, x: Array, lam: Array) -> tuple[Array, NamedArrays]:
        """Return F(x, λ) and the metrics, including `SOLUTION_SIZE`, at each point."""

    @abstractmethod
    def sample_coordinates(self, x: Array, lam: Array) -> Array:
        """Return equally weighted values of a coordinate √n β̂_j, with one row per point."""

    def compute_residual(self, x: Array, lam: Array) -> tuple[Array, NamedArrays]:
        """Return F(x, λ) − x and the metrics, computed in chunks that fit the CPU cache."""
        size = max(1, 2**16 // self.workspace_size)
        # A trial point may overflow. The solver rejects results that are not finite.
        with np.errstate(all="ignore"):
            chunks = [
                self.apply_map(x[i : i + size], lam[i : i + size]) for i in range(0, len(x), size)
            ]
        new_x, metrics = zip(*chunks, strict=True)
        values = {name: np.concatenate([chunk[name] for chunk in metrics]) for name in metrics[0]}
        return np.concatenate(new_x) - x, values
