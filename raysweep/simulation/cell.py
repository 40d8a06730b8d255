"""A cell: one point of the parameter grid, with its whole λ path."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.hashing.version import get_id_version
from raysweep.metrics import COLUMN_METRICS
from raysweep.metrics.base import CellMetric, Metric, PredictionLike, TheoryCurve
from raysweep.metrics.fit import FitSpec
from raysweep.metrics.margins import find_margin
from raysweep.solvers.estimator import Penalized

NUMERICS_VERSION = 1
"""Increment this with any change to a replicate's values, so that stored ones are not reused."""
THEORY_VERSION = 1
"""Increment this with any change to a prediction, so that stored ones are not reused."""


@dataclass(frozen=True, eq=False)
class Cell(FitSpec):
    """A model, an estimator and a λ grid, with the metrics to compute in each replicate.

    Attributes:
        option_names: The display names of the design, covariance, penalty and loss. They do not
            enter the id.
        optional_metrics: The metrics that the key `metrics` requests.
        use_controls: Whether to compute control variates.
        generations: For each `base_id`, how often the output of that cell's user code has changed
            (see study/staleness.py). A missing key means 0.
        user_theory: The curves of the key `theory` by metric, which replace the built-in ones.
        margins: The metrics' own margins, as the parameters that `find_margin` reads.
    """

    option_names: dict[str, str]
    optional_metrics: tuple[Metric, ...] = ()
    use_controls: bool = True
    generations: Mapping[str, int] = field(default_factory=dict)
    user_theory: Mapping[str, Array] = field(default_factory=dict)
    margins: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.estimator.check(self.model, self.lam)
        for metric in self.optional_metrics:
            metric.validate(self)
        if len(set(self.metric_names)) < len(self.metric_names):
            raise InputError(f"Each metric needs a name of its own; got {list(self.metric_names)}.")

    @cached_property
    def base_id(self) -> str:
        """A hash of the inputs that determine the cell's replicates."""
        metrics = sorted(self.optional_metrics, key=lambda metric: metric.name)
        parts = [NUMERICS_VERSION, self.model, self.estimator, self.lam, metrics, self.use_controls]
        revision = self.estimator.get_revision(self.model, self.lam)
        return compute_fingerprint(*parts, *_select_revision(revision))

    @property
    def generation(self) -> int:
        return self.generations.get(self.base_id, 0)

    @cached_property
    def id(self) -> str:
        """The key of the cell's stored replicates."""
        return (
            compute_fingerprint(self.base_id, self.generation) if self.generation else self.base_id
        )

    @cached_property
    def theory_id(self) -> str:
        """The key of the cell's stored prediction."""
        parts = [THEORY_VERSION, self.model, self.estimator, self.lam]
        parts += _select_revision(self.model.design.get_theory_revision(self.model))
        parts += ["constants"] * any(metric.needs_constants for metric in self.optional_metrics)
        return (
            compute_fingerprint(*parts, self.id) if self.generation else compute_fingerprint(*parts)
        )

    @property
    def user_reference_ids(self) -> list[str]:
        """The ids of the user's twin and theory. They change the analysis, but no replicate."""
        # Rounded, so that the id does not depend on the last bits of the platform's arithmetic.
        curves = {name: [f"{x:.9g}" for x in curve] for name, curve in self.user_theory.items()}
        twin_ids = [self.twin.id] if self.model.user_twin else []
        return [*twin_ids, compute_fingerprint(curves)] if curves else twin_ids

    @cached_property
    def twin(self) -> "Cell":
        """The cell with the Gaussian twin of this model; the cell itself if it is Gaussian."""
        model = self.model.twin
        if model.id == self.model.id:
            return self
        name = self.option_names.get("twin", model.design.name)
        return replace(self, model=model, option_names=self.option_names | {"design": name})

    @cached_property
    def metric_definitions(self) -> tuple[Metric, ...]:
        """The metrics that exist for this cell, followed by the optional ones."""
        defined = [
            metric for metric in COLUMN_METRICS if all(metric.get_requirements(self).values())
        ]
        return tuple(
            m.adapt_to_labels(self.model.has_class_labels)
            for m in (*defined, *self.optional_metrics)
            if m.is_applicable(self)
        )

    @cached_property
    def metric_names(self) -> tuple[str, ...]:
        """The names of `metric_definitions`."""
        return tuple(metric.name for metric in self.metric_definitions)

    @property
    def test_error_offset(self) -> float | None:
        """The constant test_error − prediction_risk, if the test rows are new and have noise."""
        model = self.model
        return (
            model.noise_variance if model.has_noise and not model.design.is_finite_table else None
        )

    def describe_metrics(
        self, prediction: PredictionLike | None, own_prediction: PredictionLike | None
    ) -> list[CellMetric]:
        """Evaluate the metrics' declarations, given the predictions for the twin and the design."""
        metrics = [
            CellMetric(
                metric.with_margin(find_margin(self.margins, metric.name)),
                floor=metric.get_floor(self),
                null_value=metric.compute_null_value(self),
                is_constant=metric.is_constant(self),
                is_mean_infinite=metric.is_mean_infinite(self),
                has_finite_variance=metric.has_finite_variance(self),
                theory=metric.predict(prediction, self) if prediction else None,
                own_theory=metric.predict_own(own_prediction, self) if own_prediction else None,
            )
            for metric in self.metric_definitions
        ]
        curves = {
            metric.name: np.full(len(self.lam), value)
            for metric in self.metric_definitions
            if (value := metric.get_nominal_value(self)) is not None
        } | dict(self.user_theory)
        # A design's own theory is relative to the built-in one, so a given curve removes it too.
        return [
            replace(metric, theory=TheoryCurve(curves[name]), own_theory=None)
            if name in curves
            else metric
            for name, metric in zip(self.metric_names, metrics, strict=True)
        ]

    @property
    def estimated_seconds(self) -> float:
        """A rough estimate of the time for one replicate, used until it has been measured."""
        rows, p, lam_count = self.model.row_count, self.model.p, len(self.lam)
        base_seconds = 2e-4 + rows * p * (6e-9 + 2e-10 * lam_count + 4e-11 * min(rows, p))
        if self.estimator.is_least_squares:
            return base_seconds
        seconds_per_lam = 2e-4 if isinstance(self.estimator, Penalized) else 2e-3
        return 10 * base_seconds + lam_count * seconds_per_lam

    @property
    def estimated_bytes(self) -> int:
        """An upper estimate of the memory that a task needs in addition to its process."""
        model, rows, p = self.model, self.model.row_count, self.model.p
        path_size = 5 * len(self.lam) * (rows + p) * model.outputs
        gram_size = (3 if self.estimator.is_least_squares else 5) * min(rows, p) ** 2
        float_count = 2 * rows * p + gram_size + path_size + 2000 * p * model.has_class_labels
        float_count += rows * p * max(m.workspace_factor for m in self.metric_definitions)
        return 8 * float_count + model.design.estimate_extra_bytes(model)


def _select_revision(revision: int) -> list[int]:
    """Return `[revision]` if it enters ids: if it is not 0, from id version 2 on."""
    return [revision] if revision and get_id_version() >= 2 else []
