"""Lindeberg's interpolation between a design and its twin, by replacing rows."""

from dataclasses import dataclass, replace

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.model.covariances import Covariance
from raysweep.model.designs.base import Design
from raysweep.model.designs.blocks import Functional
from raysweep.model.parameters import ModelParameters
from raysweep.model.population import Population, Sample
from raysweep.model.sigma import Sigma
from raysweep.model.streams import RandomStreams


@dataclass(unsafe_hash=True)
class Lindeberg(Design):
    """The rows of another design, some of which are replaced by those of its twin.

    Args:
        base: Any design except a time series.
        swapped: The fraction of the rows to replace. Within a replicate, the replaced rows for a
            larger fraction include those for a smaller one.
    """

    name = "lindeberg"
    base: Design = Functional()  # noqa: RUF009
    swapped: float = 0.5

    def __post_init__(self) -> None:
        validation.validate_number("swapped", self.swapped, 0, 1)
        if self.base.twin_design.has_dependent_rows:
            raise InputError(
                f"base cannot be {self.base.name}: replacing some of its rows would break the "
                "dependence that it shares with its twin."
            )
        self.copy_capabilities(self.base)
        self.has_interpolation_peak = self.base.has_interpolation_peak or self.swapped > 0

    def identity(self) -> object:
        return self.name, {"base": self.base, "swapped": self.swapped}

    @property
    def twin_design(self) -> Design:
        return self.base.twin_design

    def get_twin_covariance(self, parameters: ModelParameters) -> Covariance:
        return self.base.get_twin_covariance(parameters)

    def get_draw_digest(self, n: int, p: int) -> str | None:
        return self.base.get_draw_digest(n, p)

    def has_unseen_rows(self, n: int) -> bool:
        return self.base.has_unseen_rows(n)

    def get_positive_fraction(self, n: int) -> float:
        return self.base.get_positive_fraction(n)

    def compute_noise_variance(self, parameters: ModelParameters) -> float:
        return self.base.compute_noise_variance(parameters)

    def get_notes(self) -> tuple[str, ...]:
        return self.base.get_notes()

    def validate_parameters(self, parameters: ModelParameters) -> None:
        self.base.validate_parameters(parameters)

    def estimate_extra_bytes(self, parameters: ModelParameters) -> int:
        twin_bytes = 8 * parameters.n * self.rows_per_sample * parameters.p
        return self.base.estimate_extra_bytes(parameters) + twin_bytes

    def create_population(self, parameters: ModelParameters) -> Population:
        return LindebergPopulation(parameters, self)


class LindebergPopulation(Population):
    """Draws from both the base population and its twin, and combines their rows."""

    def __init__(self, parameters: ModelParameters, design: Lindeberg) -> None:
        twin_parameters = parameters.replace_covariance(design.get_twin_covariance(parameters))
        self.base = design.base.create_population(parameters)
        self.twin = design.twin_design.create_population(twin_parameters)
        self.swapped_fraction = design.swapped
        self.caches_last_replicate = self.base.caches_last_replicate
        super().__init__(parameters, self.base.sigma)

    def _swap_rows(self, streams: RandomStreams, base: Array, twin: Array) -> Array:
        """Overwrite the replicate's swapped rows of `base` with those of `twin`, and return it."""
        permutation = streams("swapped", len(base)).permutation(len(base))
        indices = permutation[: round(self.swapped_fraction * len(base))]
        base[indices] = twin[indices]
        return base

    def draw_features(self, streams: RandomStreams, n: int) -> Array:
        base, twin = self.base.draw_features(streams, n), self.twin.draw_features(streams, n)
        return self._swap_rows(streams, base, twin)

    def draw_sample(self, replicate: int) -> Sample:
        streams = RandomStreams(self.parameters.seed, replicate)
        base, twin = self.base.draw_sample(replicate), self.twin.draw_sample(replicate)
        X, y = self._swap_rows(streams, base.X, twin.X), self._swap_rows(streams, base.y, twin.y)
        return replace(base, X=X, y=y)

    def draw_holdout(self, replicate: int) -> tuple[Array, Array]:
        streams = RandomStreams(self.parameters.seed, replicate, is_holdout=True)
        pairs = zip(
            self.base.draw_holdout(replicate), self.twin.draw_holdout(replicate), strict=True
        )
        X, probabilities = (self._swap_rows(streams, base, twin) for base, twin in pairs)
        return X, probabilities

    def compute_unseen_error(self, replicate: int, coef: Array, intercept: Array) -> Array:
        base, twin = (
            x.compute_unseen_error(replicate, coef, intercept) for x in (self.base, self.twin)
        )
        return base + self.swapped_fraction * (twin - base)

    def get_replicate_sigma(self, replicate: int) -> Sigma:
        return self.base.get_replicate_sigma(replicate)

    def get_replicate_mean(self, replicate: int) -> Array | None:
        return self.base.get_replicate_mean(replicate)
