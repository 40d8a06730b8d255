"""A design whose rows are consecutive values of a stationary process."""

from dataclasses import dataclass, replace

from raysweep import validation
from raysweep.arrays import Array
from raysweep.model.asymptotic_models import AsymptoticModel
from raysweep.model.designs.base import CorrelatedPopulation, DerivedDesign, Gaussian
from raysweep.model.parameters import ModelParameters
from raysweep.model.population import NOT_GAUSSIAN_REASON, Population
from raysweep.model.row_spectra import AutoregressiveSpectrum
from raysweep.model.streams import RandomStreams


@dataclass(frozen=True)
class TimeSeries(DerivedDesign):
    """x_t = ϱ·x_{t−1} + √(1 − ϱ²)·z_t and x_1 = z_1, for independent rows z_t.

    Args:
        base: The isotropic design that generates the innovations z_t.
        correlation: ϱ, the correlation of consecutive rows, strictly between −1 and 1.
    """

    name = "time_series"
    has_intrinsic_covariance, has_dependent_rows = False, True
    correlation: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.validate_number("correlation", self.correlation, -1, 1, strict=True)

    def identity(self) -> object:
        return self.name, {"base": self.base, "correlation": self.correlation}

    @property
    def row_dependence(self) -> str | None:  # type: ignore[override]
        return "the correlations between consecutive rows" if self.correlation else None

    def validate_parameters(self, parameters: ModelParameters) -> None:
        self.base.validate_parameters(parameters)

    def create_population(self, parameters: ModelParameters) -> Population:
        return TimeSeriesPopulation(parameters, self)


class TimeSeriesPopulation(CorrelatedPopulation):
    """`design` is the base. The test rows are a separate series."""

    has_iid_rows = False

    def __init__(self, parameters: ModelParameters, design: TimeSeries) -> None:
        super().__init__(parameters, design.base)
        self.correlation = float(design.correlation)

    def draw_features(self, streams: RandomStreams, n: int) -> Array:
        from raysweep.model.designs.row_kernels import filter_rows  # Loads Numba.

        X = super().draw_features(streams, n)
        filter_rows(X, self.correlation)
        return X

    def get_asymptotic_model(self) -> AsymptoticModel | str:
        if not isinstance(self.design, Gaussian):
            return NOT_GAUSSIAN_REASON
        model = self.build_gaussian_asymptotic_model()
        if isinstance(model, str) or not self.correlation:
            return model
        return replace(model, row_spectrum=AutoregressiveSpectrum(model.n, self.correlation))
