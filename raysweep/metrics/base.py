"""The interface of a metric, and its evaluated description for one cell."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.metrics.fit import Fit, FitSpec
from raysweep.metrics.fit_stack import FitStack
from raysweep.metrics.margins import Margin
from raysweep.status import Status


class PredictionLike(Protocol):
    """The attributes of `theory.prediction.Prediction`, which lies in a higher import layer."""

    @property
    def values(self) -> Mapping[str, Array]: ...
    @property
    def errors(self) -> Mapping[str, Array]: ...
    @property
    def status(self) -> Sequence[Status]: ...


class TheoryCurve(NamedTuple):
    """A metric's predicted mean at each λ, and its Monte Carlo standard error, if any.

    The mean is NaN where the theory has no value, and inf where the mean is infinite.
    """

    mean: Array
    se: Array | float = np.nan


class Metric(ABC):
    """Base class of a number that is computed from a fit at each λ and averaged over replicates.

    A gap is divided by a scale. The scale of a fraction is 1. Any other scale is the largest of
    |reference|, `peak_fraction` times the maximum of |reference| over λ, and `get_floor`.

    Attributes:
        name: The name in configs and tables.
        label: The name in figures and reports.
        is_fraction: Whether the values lie in [0, 1], so that gaps are absolute.
        peak_fraction: Keeps a reference that tends to 0 at one end of the path from deciding the
            verdict.
        higher_is_better: Whether the best λ maximises the metric instead of minimising it.
        has_best_lam: Whether a run prints the metric at its best λ.
        default_margin: The margin of its verdicts, if that is not the study's default.
        margin: The margin of its verdicts in one cell, which `with_margin` sets.
        scale_metric: The name of the metric whose scale it has, if that is not its own.
        undefined_cause: If a replicate's value may be NaN, the clause that states why. The mean at
            that λ is then NaN too. Otherwise a NaN fails the replicate.
        indicates_minimiser: Whether it is 1 for a fit, and counts as 0 where there is no minimiser.
        needs_constants: Whether its theory uses the fixed point's constants, which older stored
            predictions lack.
        sketch_name: The quantity of `compute_sketch` in the table `distributions`, if any.
        workspace_factor: The memory that `compute` needs, as a multiple of the size of X.
    """

    name: str
    label: str
    is_fraction = False
    peak_fraction = 0.1
    higher_is_better = False
    has_best_lam = True
    default_margin: float | None = None
    margin: Margin | None = None
    scale_metric: str | None = None
    undefined_cause: str | None = None
    indicates_minimiser = False
    needs_constants = False
    sketch_name: str | None = None
    workspace_factor = 0

    @property
    def has_absolute_gaps(self) -> bool:
        """Whether gaps and the margin are in the metric's units, instead of relative to a scale."""
        return self.margin.is_absolute if self.margin else self.is_fraction

    def with_margin(self, margin: Margin | None) -> "Metric":
        """Return a copy that is judged with `margin`, or with the study's if it is None."""
        metric = copy.copy(self)
        vars(metric)["margin"] = margin  # A subclass may be a frozen dataclass.
        return metric

    def get_margin(self, study_margin: float) -> float:
        """Return the largest gap that counts as agreement."""
        return self.margin.value if self.margin else self.default_margin or study_margin

    @abstractmethod
    def compute(self, fit: Fit) -> Array:
        """Return the value at each λ. Cache on `fit` what several metrics have in common."""

    def compute_stack(self, fits: FitStack) -> Array:
        """Return `compute` of each fit, as rows."""
        return np.array([self.compute(fit) for fit in fits.members])

    def compute_sketch(self, fit: Fit) -> Array:
        """Return quantiles of `sketch_name`, with the shape of `fit.sketch_coordinates()`."""
        raise NotImplementedError

    def get_nominal_value(self, spec: FitSpec) -> float | None:
        """Return the value that is the metric's theory for every model, if there is one."""
        return None

    def is_applicable(self, spec: FitSpec) -> bool:
        """Return False to omit a requested metric from a cell, without an error."""
        return True

    def predict(self, prediction: PredictionLike, spec: FitSpec) -> TheoryCurve | None:
        """Return the metric's theory, by default the entry `name` of `prediction`, or None."""
        if self.name not in prediction.values:
            return None
        return TheoryCurve(prediction.values[self.name], prediction.errors.get(self.name, np.nan))

    def predict_own(self, prediction: PredictionLike, spec: FitSpec) -> TheoryCurve | None:
        """Return the metric's theory from the `prediction` for the design itself, or None."""
        return self.predict(prediction, spec)

    def get_requirements(self, spec: FitSpec) -> Mapping[str, Any]:
        """Return the conditions under which the metric exists, mapped to whether each holds."""
        return {}

    def get_floor(self, spec: FitSpec) -> float:
        """Return the value, in the metric's units, below which it is numerically 0."""
        return 1e-8 * spec.label_mean_square

    def compute_null_value(self, spec: FitSpec) -> float | None:
        """Return the mean for an estimator that ignores X, if that is a meaningful baseline."""
        return None

    def is_constant(self, spec: FitSpec) -> bool:
        """Return whether all replicates have the same value by construction."""
        return False

    def is_mean_infinite(self, spec: FitSpec) -> Array | bool:
        """Return whether the mean is infinite, for all λ or as a mask over λ."""
        return False

    def has_finite_variance(self, spec: FitSpec) -> bool:
        """Return whether the variance is finite, which a confidence band requires."""
        return True

    def adapt_to_labels(self, has_class_labels: bool) -> "Metric":
        """Return the variant of this metric for class labels or for real-valued labels."""
        return self

    def identity(self) -> Any:
        """Return the data that identifies an optional metric in cell ids."""
        return [self.name, {"name": self.name}]

    def validate(self, spec: FitSpec) -> None:
        """Raise InputError if the metric does not exist for `spec`."""
        for requirement, is_met in self.get_requirements(spec).items():
            if not is_met:
                raise InputError(f"The metric {self.name} needs {requirement}.")


class StackMetric(Metric):
    """Base class of a metric that is computed for several replicates at once, which is faster."""

    @abstractmethod
    def compute_stack(self, fits: FitStack) -> Array:
        """Return the value of each replicate at each λ."""

    def compute(self, fit: Fit) -> Array:
        return self.compute_stack(FitStack.from_fit(fit))[0]


@dataclass(frozen=True, eq=False)
class CellMetric:
    """A metric's declarations, evaluated for one cell: all that the analysis needs of it.

    `theory` is the prediction for the cell's twin, and `own_theory` that for the design itself.
    The other attributes are the results of the corresponding methods of `definition`.
    """

    definition: Metric
    floor: float = 0.0
    null_value: float | None = None
    is_constant: bool = False
    is_mean_infinite: Array | bool = False
    has_finite_variance: bool = True
    theory: TheoryCurve | None = None
    own_theory: TheoryCurve | None = None
