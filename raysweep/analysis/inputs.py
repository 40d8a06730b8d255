"""The input and the result of the analysis of one cell."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.metrics.base import CellMetric, TheoryCurve
from raysweep.metrics.fit import FitSpec
from raysweep.replicates import Replicates

ReplicateSource = Callable[[], Iterator[Replicates]]
"""Each call streams the replicates 0 to N − 1 in order, in chunks. N is 0 for the theory alone."""

Columns = dict[str, Any]
"""Rows of a table, as one sequence per column."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AnalysisInput:
    """One cell's replicates, those of its twin, and its metrics with their theory.

    Attributes:
        lam: The ascending values of λ.
        metrics: The metrics, in the order of the result's rows.
        leading_metric: The name of the metric that selects the best λ and stops the cell.
        design: The design's replicates.
        twin: The twin's replicates, in chunks that start at the same indices as the design's.
            None for a design that is its own twin.
        theory_coordinates: The predicted quantiles of √n β̂_j at midpoint levels, a row per λ.
        seed: The seed of the Gaussian draws for the bands' critical values.
        has_rotated_twin: Whether the design is a finite table, and the twin's replicates are
            grouped by `get_rotation_indices`.
        spec: The model and the estimator, for the conversion of the best λ to other libraries.
    """

    lam: Array
    metrics: Sequence[CellMetric]
    leading_metric: str
    design: ReplicateSource
    twin: ReplicateSource | None = None
    theory_coordinates: Array | None = None
    seed: int = 0
    has_rotated_twin: bool = False
    spec: FitSpec | None = None

    @property
    def metric_names(self) -> list[str]:
        return [metric.definition.name for metric in self.metrics]

    @property
    def leading_index(self) -> int:
        return self.metric_names.index(self.leading_metric)

    @cached_property
    def theory(self) -> TheoryCurve:
        """The theory of all metrics (λ × metric), with NaN for a metric that has none."""
        curves = [metric.theory or (np.nan, np.nan) for metric in self.metrics]
        return TheoryCurve(*map(self.stack_curves, zip(*curves, strict=True)))

    @cached_property
    def own_theory(self) -> Array:
        """The prediction for the design itself (λ × metric), with NaN where there is none."""
        return self.stack_curves(
            m.own_theory.mean if m.own_theory else np.nan for m in self.metrics
        )

    @cached_property
    def is_mean_infinite(self) -> Array:
        """The mask (λ × metric) of the means that the metric or its theory declares infinite."""
        is_declared = self.stack_curves(metric.is_mean_infinite for metric in self.metrics)
        return is_declared | np.isinf(self.theory.mean)

    def stack_curves(self, curves: Iterable[Any]) -> Array:
        """Return an array (λ × metric) from one scalar or one array over λ per metric."""
        return np.stack([np.broadcast_to(curve, len(self.lam)) for curve in curves], axis=1)


@dataclass(frozen=True, eq=False)
class CellResult:
    """One cell's rows of the study's tables, without the key columns.

    `critical_values` maps (metric, reference) to the half-width of the band in standard errors.
    It has only the bands that are valid. `margins` has each metric's margin, by name. `tuned` is
    None unless the study has tuning rules.
    """

    summary: Columns
    verdicts: Columns
    gaps: Columns
    optimum: Columns
    distributions: Columns
    failures: Columns
    twin_failures: Columns
    critical_values: Mapping[tuple[str, str], float]
    margins: Mapping[str, float] = field(default_factory=dict)
    tuned: Columns | None = None
