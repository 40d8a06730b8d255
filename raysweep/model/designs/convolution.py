"""A convolutional design: one filter β0 applied to overlapping windows of each sample."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.model.asymptotic_models import AsymptoticModel, ConvolutionModel
from raysweep.model.covariances import AR1, MAX_DENSE_COLUMNS, get_sigma
from raysweep.model.designs.base import DerivedDesign, Gaussian
from raysweep.model.parameters import ModelParameters
from raysweep.model.population import NOT_GAUSSIAN_REASON, Population
from raysweep.model.streams import RandomStreams


@dataclass(frozen=True)
class Convolution(DerivedDesign):
    """Each sample is a stationary sequence, and each of its rows is a window of length p.

    Args:
        base: The isotropic design that generates the sequences.
        shifts: The start index of each window.
        correlation: Entries i and j of a sequence have the covariance correlation^|i−j|.
        shared: If false, each window comes from a separate sequence, so that the rows are
            independent and keep their covariance.
    """

    name = "convolution"
    shifts: tuple[int, ...] = (0, 1, 2)
    correlation: float = 0.8
    shared: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        AR1(self.correlation)
        validation.validate_bool("shared", self.shared)
        if len(set(self.offsets)) < len(self.offsets):
            raise InputError(f"shifts must differ from each other; got {list(self.offsets)}.")

    def identity(self) -> object:
        windows = {"shifts": self.shifts, "shared": self.shared}
        return self.name, {"base": self.base, "correlation": self.correlation, **windows}

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """`shifts` as a validated tuple of integers."""
        shifts = validation.validate_numbers("shifts", self.shifts)
        return tuple(
            validation.validate_integer("shifts", shift, 0, MAX_DENSE_COLUMNS) for shift in shifts
        )

    @property
    def rows_per_sample(self) -> int:  # type: ignore[override]
        return len(self.offsets)

    @property
    def row_dependence(self) -> str | None:  # type: ignore[override]
        is_dependent = self.shared and self.rows_per_sample > 1
        return "the overlaps between the windows of a sample" if is_dependent else None

    def validate_parameters(self, parameters: ModelParameters) -> None:
        self.base.validate_parameters(parameters)
        AR1(self.correlation).validate_column_count(parameters.p + max(self.offsets))

    def is_circular(self, parameters: ModelParameters) -> bool:
        """Return whether the theory may treat the two ends of the filter as adjacent."""
        max_lag = max(self.offsets) - min(self.offsets) if self.shared else 0
        return parameters.signal.path is None and 4 * max_lag <= parameters.p

    def get_theory_revision(self, parameters: ModelParameters) -> int:
        return 0 if self.is_circular(parameters) else 1

    def create_population(self, parameters: ModelParameters) -> Population:
        return ConvolutionPopulation(parameters, self)


class ConvolutionPopulation(Population):
    """The rows are ordered by shift, and within a shift by sample."""

    has_iid_rows = False

    def __init__(self, parameters: ModelParameters, design: Convolution) -> None:
        covariance = AR1(design.correlation)
        super().__init__(parameters, get_sigma(covariance, parameters.p, parameters.seed))
        self.design = design
        self.has_exact_sigma = design.base.has_exact_moments
        self.offsets = design.offsets if design.shared else (0,)
        self.sequence_length = parameters.p + max(self.offsets)
        self.sequence_sigma = get_sigma(covariance, self.sequence_length, parameters.seed)

    def draw_features(self, streams: RandomStreams, n: int) -> Array:
        sequence_count = n * self.design.rows_per_sample // len(self.offsets)
        innovations = self.design.base.draw_rows(streams, sequence_count, self.sequence_length)
        sequences = self.sequence_sigma.multiply_by_root(innovations)
        return np.concatenate([sequences[:, i : i + self.parameters.p] for i in self.offsets])

    def get_asymptotic_model(self) -> AsymptoticModel | str:
        parameters, design, n = self.parameters, self.design, self.parameters.n
        if not isinstance(design.base, Gaussian):
            return NOT_GAUSSIAN_REASON
        if parameters.labels != "linear" or parameters.outputs > 1:
            return "The theory of convolution needs linear labels and one output."
        noise = parameters.noise.build_mixture(n * design.rows_per_sample)
        flags = design.shared, design.is_circular(parameters)
        return ConvolutionModel(n, self.b, design.offsets, design.correlation, noise, *flags)
