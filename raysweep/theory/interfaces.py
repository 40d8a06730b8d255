"""The two sides of the general fixed point, and the values that they exchange.

    EffectiveField ─► ColumnSide.compute_moments ─► ColumnMoments
          ▲                                               │
          └────────── RowSide.compute_response ◄──────────┘

A `ColumnSide` depends on the penalty, the signal and the covariance. A `RowSide` depends on the
loss and the labels. `CoupledSystem` combines any two, so a new side is one subclass.

Letters follow docs/theory.md. Arrays have one row per point at which the equations are evaluated.
Two-dimensional arrays have one column per *profile*: a covariance that several row types have in
common up to a factor. `RowTypes` converts between profiles and row types.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from raysweep.arrays import Array
from raysweep.theory.system import Accuracy, NamedArrays, NoiseLevel


@dataclass(frozen=True, eq=False)
class EffectiveField:
    """The input of a column side: the responses of the row types, summed within each profile."""

    c: Array
    """The curvature, −E df/do."""
    s2: Array
    """The variance, E f²."""
    d: Array
    """The coefficient of the signal b."""
    e: Array
    """The coefficient of the class mean m. It has a single column."""
    auxiliary: Array = field(default_factory=lambda: np.empty((1, 0)))
    """The additional unknowns of the column side."""


@dataclass(frozen=True, eq=False)
class ColumnMoments:
    """The output of a column side. V, P, q and R are per profile; the rest are per point."""

    V: Array
    """The change in a row's score per unit of f."""
    P: Array
    """The variance of the fitted score minus the true score."""
    q: Array
    """The variance of the fitted score."""
    R: Array
    """The covariance of the fitted score and the true score."""
    M: Array
    """The mean of the fitted score in the class +1 of a mixture."""
    estimation_risk: Array
    penalty: Array
    """κ E r(û)."""
    support: Array
    """Pr(û ≠ 0)."""
    true_support: Array
    """Pr(û ≠ 0, b ≠ 0)."""
    empty_probability: Array
    """The probability that no column is selected."""
    auxiliary: Array | None = None
    """The updated values of `EffectiveField.auxiliary`, if the column side has any."""


@dataclass(frozen=True, eq=False)
class InterceptMoments:
    """The intercept's part in every row's leave-one-out score. Arrays have a single column."""

    mean: Array | float = 0.0
    variance: Array | float = 0.0
    V: Array | float = 0.0
    """The change in the intercept per unit of a row's f."""


NO_INTERCEPT = InterceptMoments()


class ColumnSide(ABC):
    """A penalty with a signal and a covariance: maps an effective field to the moments of û."""

    accuracy: Accuracy
    workspace_size: int
    """The approximate size of the largest array needed to evaluate one point."""
    p: int
    rho: Array
    """The variance of the true score, per profile."""
    mean_variance: Array
    """The mean variance of a column, per profile."""
    signal_fraction: float
    """Pr(b ≠ 0)."""
    signal_energy: float
    """‖β0‖²."""
    mean_group_size: float = 1.0
    """The mean number of columns that the penalty selects together."""
    has_l1_term: bool = True
    """Whether the penalty is known to set small coefficients to 0."""

    @abstractmethod
    def compute_moments(self, field: EffectiveField, lam: Array) -> ColumnMoments:
        """Return the moments of û at each point."""

    @abstractmethod
    def sample_coordinates(self, field: EffectiveField, lam: Array) -> Array:
        """Return equally weighted values of a coordinate of û, with one row per point."""

    def get_initial_auxiliary(self) -> Array:
        """Return the initial guess for `EffectiveField.auxiliary`; empty by default."""
        return np.empty(0)


@dataclass(frozen=True, eq=False)
class RowTypes:
    """The row types, as arrays with one entry per type.

    A type is a `fraction` of the rows. Its covariance is `factor` times that of the profile whose
    index is `profile`.
    """

    fraction: Array
    factor: Array
    profile: Array

    def split_types(self, counts: list[int], weights: Array) -> "RowTypes":
        """Split type l into `counts[l]` types, whose relative `weights` sum to 1 within it."""
        fraction, factor, profile = (np.repeat(x, counts) for x in vars(self).values())
        return RowTypes(fraction * weights, factor, profile)

    def expand_profiles(self, moment: Array) -> Array:
        """Convert a moment per profile to a moment per row type."""
        return moment[..., self.profile] * self.factor

    def average(self, response: Array) -> Array:
        """Return Σ fraction·response over all row types, as a single column."""
        return response @ self.fraction[:, None]

    def sum_by_profile(self, response: Array) -> Array:
        """Return Σ fraction·factor·response over the row types of each profile."""
        membership = self.profile[:, None] == np.arange(self.profile.max() + 1)
        return response @ (membership * (self.fraction * self.factor)[:, None])


class RowSide(ABC):
    """A loss with a label distribution: maps the moments of û to each row type's response."""

    accuracy: Accuracy
    """`CoupledSystem` coarsens it to the accuracy of the column side."""
    workspace_size: int
    """The approximate size of the largest array needed to evaluate one point."""
    types: RowTypes
    unknowns: tuple[str, ...] = ("c", "s2")
    """The fields of `EffectiveField` to solve for. If they are absent, d = c and e = 0."""
    curvature_floor: float = 0.0
    """Added to c, relative to its initial guess, for a loss that may have no curvature at β = 0."""
    can_interpolate: bool = True
    """Whether the unpenalised fit of a square design has scores equal to the labels."""
    is_squared: bool = False
    """Whether it is the squared loss on linear labels, which cannot recover β0 at λ > 0."""
    has_fixed_labels: bool = False
    """Whether a row's type determines its label, so that the class counts are not random."""
    can_collapse: bool = False
    """Whether an intercept can put a whole class on a kink of the loss, so that β̂ is exactly 0."""

    @abstractmethod
    def compute_response(
        self, moments: ColumnMoments, rho: Array, intercept: InterceptMoments
    ) -> NamedArrays:
        """Return the means over the rows of each type, as arrays of shape (points, row types).

        The keys are the `unknowns`, "f", "loss", "train_error" and, for class labels,
        "test_error". Dependent rows add "intercept_variance", which replaces `intercept.variance`.
        `rho` is `ColumnSide.rho`, here and in the other methods.
        """

    @abstractmethod
    def estimate_scales(self, rho: Array) -> tuple[float, float]:
        """Return typical values of c and s², from which the solver starts."""

    def get_gain_scale(self, rho: Array) -> float | None:
        """Return a typical magnitude of d/c if the last unknown is a d of either sign, or None."""
        return None

    @abstractmethod
    def get_noise_level(self, rho: Array) -> NoiseLevel:
        """Return the noise level of the labels, which determines the limits λ → 0 and σ → 0."""
