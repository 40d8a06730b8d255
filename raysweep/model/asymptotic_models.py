"""The descriptions of a population that the theory takes as input."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np

from raysweep.arrays import Array
from raysweep.model.channel import Channel
from raysweep.model.network import Network
from raysweep.model.row_spectra import RowSpectrum


@dataclass(frozen=True, eq=False)
class NoiseMixture:
    """A noise distribution as a mixture of N(mean, scale²) components, where a scale may be 0.

    `variance` is exact, whereas the mixture may be a quadrature rule for the distribution.
    """

    variance: float
    means: Array
    scales: Array
    weights: Array

    @classmethod
    def create_gaussian(cls, scale: float) -> "NoiseMixture":
        """Return the mixture with the single component N(0, scale²)."""
        return cls(scale**2, np.zeros(1), np.full(1, float(scale)), np.ones(1))


@dataclass(frozen=True, eq=False)
class RowType:
    """A fraction of the rows, each x = sign·mean/√n + √variances·g with g standard normal."""

    fraction: float
    variances: Array
    noise: NoiseMixture
    sign: int = 0


@dataclass(frozen=True, eq=False)
class _BaseModel:
    """The sample count `n` and the rescaled true coefficients b = √n β0.

    If the signal is placed at random, `placements` holds equally likely values of b, or of a
    mixture's `mean`, along its first axis. The theory sets `label_imbalance` to condition on the
    mean of the drawn class labels. `row_spectrum` is set if the rows depend on each other.
    `true_intercept` is added to the true scores of class labels.
    """

    n: int
    b: Array
    placements: Array | None = field(default=None, kw_only=True)
    label_imbalance: float = field(default=0.0, kw_only=True)
    true_intercept: float = field(default=0.0, kw_only=True)
    row_spectrum: RowSpectrum | None = field(default=None, kw_only=True)

    @property
    def signals(self) -> Array:
        """`placements`, or `b` as the only placement."""
        return self.b[None] if self.placements is None else self.placements


@dataclass(frozen=True, eq=False)
class SeparableModel(_BaseModel):
    """Rows of one or more types, each with a diagonal covariance.

    If `labels` is "mixture", a row's label is the `sign` of its type, b is 0 and `mean` is set.
    """

    row_types: tuple[RowType, ...]
    labels: Literal["linear", "sign", "logistic", "mixture"] | Channel = "linear"
    mean: Array | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class SeveralCovariancesModel(SeparableModel):
    """Row type l has the full matrix `covariances[l]`, whose diagonal is its `variances`."""

    covariances: tuple[Array, ...]

    @property
    def mean_covariance(self) -> Array:
        return np.tensordot([row.fraction for row in self.row_types], self.covariances, 1)


@dataclass(frozen=True, eq=False)
class CorrelatedModel(_BaseModel):
    """Rows N(0, covariance), for a p × p matrix `covariance`."""

    covariance: Array
    noise: NoiseMixture
    labels: Literal["linear", "sign", "logistic"] | Channel = "linear"


@dataclass(frozen=True, eq=False, kw_only=True)
class RotatedTableModel(CorrelatedModel):
    """n of the `row_count` rows of a randomly rotated table whose sample covariance is exact.

    If `has_target`, b is the least-squares fit to the whole table and `noise` describes its
    residual, which is a column of the table and is not redrawn.
    """

    row_count: int
    replace: bool
    has_target: bool


@dataclass(frozen=True, eq=False)
class RandomFeatureModel(_BaseModel):
    """Rows N(0, Σ_L), where Σ_l = ρ1² W Σ_{l−1} Wᵀ + ρ2² I with new weights W in each sample.

    `sizes` runs from the input dimension to p, and `gains` holds (ρ1, ρ2) for each layer.
    """

    sizes: tuple[int, ...]
    gains: tuple[tuple[float, float], ...]
    noise: NoiseMixture
    labels: Literal["linear", "sign", "logistic"] | Channel = "linear"


@dataclass(frozen=True, eq=False)
class NetworkModel(_BaseModel):
    """The Gaussian equivalent of `network`, with its mean and with new weights in each sample.

    If `has_input_teacher`, the true score is θ·z₀ with ‖θ‖ = 1, and b is p ones.
    """

    network: Network
    noise: NoiseMixture
    labels: Literal["linear", "sign", "logistic"] | Channel
    has_input_teacher: bool


@dataclass(frozen=True, eq=False)
class MultiOutputModel(_BaseModel):
    """Rows with k outputs: b is p × k and `noise_covariance` is k × k.

    `covariance` is the p × p covariance of the rows, or None if that is diag(`variances`).
    `noise` is the distribution of each output's noise, or None for Gaussian noise. It is not valid
    if `has_mixed_noise`: correlated outputs are then sums of several non-Gaussian draws.
    """

    variances: Array
    noise_covariance: Array
    noise: NoiseMixture | None = None
    has_mixed_noise: bool = False
    covariance: Array | None = None
    labels: ClassVar[str] = "linear"


@dataclass(frozen=True, eq=False)
class ConvolutionModel(_BaseModel):
    """n stationary signals with covariance correlation^|i−j|, each with a window at every shift.

    Unless `is_shared`, each window comes from a separate signal.

    `is_circular` lets the theory treat the two ends of the filter as adjacent. That is accurate
    only if b is in random order and the lags between windows are small compared with p.
    """

    shifts: tuple[int, ...]
    correlation: float
    noise: NoiseMixture
    is_shared: bool = True
    is_circular: bool = True
    labels: ClassVar[str] = "linear"


AsymptoticModel = (
    SeparableModel
    | CorrelatedModel
    | RandomFeatureModel
    | NetworkModel
    | MultiOutputModel
    | ConvolutionModel
)
