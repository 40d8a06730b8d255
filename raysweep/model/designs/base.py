"""The interface of a design, and the base classes of isotropic and derived designs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.model.asymptotic_models import AsymptoticModel
from raysweep.model.covariances import Covariance, get_sigma
from raysweep.model.distributions import draw_normals
from raysweep.model.parameters import ModelParameters
from raysweep.model.population import NOT_GAUSSIAN_REASON, Population
from raysweep.model.sigma import DenseSigma, DiagonalSigma
from raysweep.model.streams import RandomStreams

_SHARED_ATTRIBUTES = (
    *("has_intrinsic_covariance", "has_beta", "has_target", "has_class_labels", "is_finite_table"),
    *("default_sample_count", "rows_per_sample", "column_count", "has_latent_teacher"),
    *("has_dependent_rows", "row_dependence"),
)


class Design(ABC):
    """A distribution of the rows of X.

    A built-in subclass also defines `identity`; see `raysweep.hashing.fingerprint`.
    """

    name: ClassVar[str]
    has_intrinsic_covariance = False
    """Whether the design determines Σ, so that the `covariance` option does not apply."""
    has_beta = True
    """Whether the labels are generated from the scores x·β0."""
    has_latent_teacher = False
    """Whether the labels are generated from scores that are not a linear function of x."""
    has_target = False
    """Whether the labels are real data."""
    has_class_labels = False
    """Whether the design itself generates labels ±1."""
    is_finite_table = False
    """Whether rows are drawn from a fixed table, which is itself one draw of a population."""
    has_dependent_rows = False
    """Whether all rows depend on each other, so that their norms do not predict a gap."""
    row_dependence: str | None = None
    """How rows depend on each other, as a plural noun phrase for the report's explanations."""
    has_interpolation_peak = True
    """Whether a square X is nearly singular, so that interpolation has an infinite mean risk."""
    default_sample_count = 500
    rows_per_sample = 1
    column_count: int | None = None
    """The p to use if neither `p` nor `ratio` is given."""

    @abstractmethod
    def create_population(self, parameters: ModelParameters) -> Population: ...

    @property
    @abstractmethod
    def twin_design(self) -> "Design":
        """The design with Gaussian rows of the same mean and covariance."""

    def copy_capabilities(self, source: "Design") -> None:
        """Adopt the attributes of a design whose labels and sizes this one shares."""
        for name in _SHARED_ATTRIBUTES:
            setattr(self, name, getattr(source, name))

    def has_unseen_rows(self, n: int) -> bool:
        """Return whether a sample of size `n` leaves rows on which to measure the test error."""
        return True

    def get_positive_fraction(self, n: int) -> float:
        """Return the probability of the class label +1, which is 1/2 for simulated labels."""
        return 0.5

    def compute_noise_variance(self, parameters: ModelParameters) -> float:
        """Return the mean variance of a row's noise, summed over the outputs."""
        row_count = parameters.n * self.rows_per_sample
        return parameters.outputs * parameters.noise.compute_variance(row_count)

    def get_twin_covariance(self, parameters: ModelParameters) -> Covariance:
        """Return the covariance option that `twin_design` needs to match this design's Σ."""
        return parameters.covariance

    def validate_parameters(self, parameters: ModelParameters) -> None:  # noqa: B027
        """Raise InputError if the design is incompatible with `parameters`."""

    def get_draw_digest(self, n: int, p: int) -> str | None:
        """Return a digest of test draws if `identity` does not determine the draws, else None."""
        return None

    def get_theory_revision(self, parameters: ModelParameters) -> int:
        """Return a number that is incremented when a correction invalidates stored predictions."""
        # Revision 0 had no theory for several outputs with a full covariance.
        if parameters.outputs == 1:
            return 0
        return int(self.get_twin_covariance(parameters).is_full(parameters.p, parameters.seed))

    def get_derived_parameters(self, p: int) -> dict[str, Any]:
        """Return the values that follow from the design's parameters, for the `cells` table."""
        return {}

    def get_notes(self) -> tuple[str, ...]:
        """Return the messages about the design that a run displays."""
        return ()

    def estimate_extra_bytes(self, parameters: ModelParameters) -> int:
        """Estimate the memory that a draw needs in addition to two copies of X."""
        return 0


class IsotropicDesign(Design):
    """Independent rows with mean 0 and covariance I."""

    has_exact_moments = True
    """Whether the mean and the covariance are exact by construction."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, n: int, p: int) -> Array:
        """Draw a new, C-ordered n × p array of float64."""

    def draw_rows(self, streams: RandomStreams, n: int, p: int) -> Array:
        """Call `draw` with the random stream of this design."""
        return self.draw(streams(self, n, p), n, p)

    def create_population(self, parameters: ModelParameters) -> Population:
        return CorrelatedPopulation(parameters, self)

    @property
    def twin_design(self) -> Design:
        return Gaussian()

    def build_asymptotic_model(self, population: Population) -> AsymptoticModel | str:
        """Describe a population of this design to the theory, or return why that is impossible."""
        return NOT_GAUSSIAN_REASON


@dataclass(frozen=True)
class Gaussian(IsotropicDesign):
    """Independent standard normal entries."""

    name = "gaussian"

    def identity(self) -> object:
        return self.name, {}

    def draw(self, rng: np.random.Generator, n: int, p: int) -> Array:
        return draw_normals(rng, (n, p))

    def build_asymptotic_model(self, population: Population) -> AsymptoticModel | str:
        return population.build_gaussian_asymptotic_model()


class CorrelatedPopulation(Population):
    """X = X₀Σ^½ for an isotropic X₀."""

    sigma: DiagonalSigma | DenseSigma

    def __init__(self, parameters: ModelParameters, design: IsotropicDesign) -> None:
        super().__init__(
            parameters, get_sigma(parameters.covariance, parameters.p, parameters.seed)
        )
        self.design = design
        self.has_exact_sigma = design.has_exact_moments

    def draw_features(self, streams: RandomStreams, n: int) -> Array:
        return self.sigma.multiply_by_root(self.design.draw_rows(streams, n, self.parameters.p))

    def get_asymptotic_model(self) -> AsymptoticModel | str:
        return self.design.build_asymptotic_model(self)


@dataclass(frozen=True)
class DerivedDesign(Design):
    """A design that transforms the rows of the isotropic design `base`, and determines Σ."""

    has_intrinsic_covariance = True
    base: IsotropicDesign = Gaussian()

    def __post_init__(self) -> None:
        if not isinstance(self.base, IsotropicDesign) or self.base.has_intrinsic_covariance:
            raise InputError(f"base must be an isotropic design, which {self.base.name} is not.")

    @property
    def twin_design(self) -> Design:
        return replace(self, base=Gaussian())

    def get_draw_digest(self, n: int, p: int) -> str | None:
        return self.base.get_draw_digest(n, p)
