"""One cell's rows of the study's tables, from two passes over its replicates.

The first pass computes the means. The second computes each replicate's term in their errors, from
which the standard errors and the bands follow. Neither holds more than one chunk in memory.
"""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from raysweep.analysis.bands import ErrorMoments
from raysweep.analysis.columns import build_columns
from raysweep.analysis.distributions import (
    QuantileCollector,
    compute_midpoint_levels,
    find_sketch_indices,
)
from raysweep.analysis.gaps import (
    CONTEXT_COLUMNS,
    TwinComparison,
    compute_gap_context,
    compute_theory_gaps,
)
from raysweep.analysis.inputs import AnalysisInput, CellResult, Columns
from raysweep.analysis.means import Means, estimate_means
from raysweep.analysis.optimum import OptimumEstimator, build_optimum_row, find_best_index
from raysweep.analysis.rotation_variance import RotationSums
from raysweep.analysis.verdicts import compute_verdicts
from raysweep.arrays import Array
from raysweep.replicates import Replicates


def compute_cell_result(
    inputs: AnalysisInput, margin: float, precision: float | None = None
) -> CellResult:
    """Summarise a cell and compare it with its twin and its theory.

    Pass `precision` if the stopping rule chose the number of replicates, which widens the bands.
    """
    is_sequential = precision is not None
    design = twin = _Accumulator(inputs, estimate_means(inputs.design, inputs), is_sequential)
    design.quantiles.lam_index = design.optimum.index
    design.quantiles.sketch_indices = find_sketch_indices(inputs.metrics, design.means.mean)
    if not design.means.replicate_count:
        design.quantiles.lam_index = find_best_index(inputs, inputs.theory.mean)
    gaps, variance = {}, None
    if inputs.twin is None:
        for chunk in inputs.design():
            design.add_chunk(chunk)
    else:
        twin = _Accumulator(inputs, estimate_means(inputs.twin, inputs), is_sequential)
        twin.quantiles.lam_index = design.quantiles.lam_index
        twin.quantiles.sketch_indices = design.quantiles.sketch_indices
        comparison = TwinComparison(inputs, design.means, twin.means, is_sequential)
        rotations = RotationSums(design.means, twin.means) if inputs.has_rotated_twin else None
        for chunk, twin_chunk in zip_longest(inputs.design(), inputs.twin()):
            errors = design.add_chunk(chunk), twin.add_chunk(twin_chunk)
            comparison.add_terms(*errors)
            if rotations and twin_chunk is not None:
                rotations.add_terms(twin_chunk, *errors)
        if rotations:
            variance = rotations.estimate_variance()
            twin.rotation_se = variance.twin_loading * variance.sd
        ses = design.moments.se, twin.moments.se
        gaps["twin"] = comparison.compute_gaps(*ses, inputs.seed, variance)
    context = dict.fromkeys(CONTEXT_COLUMNS, np.full_like(design.means.mean, np.nan))
    if any(metric.theory for metric in inputs.metrics):
        gaps["theory"] = compute_theory_gaps(inputs, design.means, design.moments, variance)
        if twin is not design:
            context = compute_gap_context(inputs, twin.means, twin.moments, variance)

    optimum = build_optimum_row(inputs, design.optimum, twin.optimum, twin.rotation_se)
    return CellResult(
        summary=_build_summary(inputs, design, twin),
        optimum=build_columns("optimum", [optimum]),
        distributions=build_columns("distributions", _iterate_quantiles(inputs, design, twin)),
        failures=_build_failures(design.means.failures),
        twin_failures=_build_failures({} if twin is design else twin.means.failures),
        **compute_verdicts(inputs, margin, design.means, twin.means, gaps, context),
    )


class _Accumulator:
    """The state of the second pass over the replicates of the design or of its twin.

    `rotation_se` is the standard error that the rotations of a table's twin add to its mean.
    """

    def __init__(self, inputs: AnalysisInput, means: Means, is_sequential: bool) -> None:
        self.means = means
        self.moments = ErrorMoments(means.usable_count, means.unit, is_sequential)
        self.optimum = OptimumEstimator(inputs, means)
        self.quantiles = QuantileCollector(inputs.metrics)
        self.rotation_se = np.zeros_like(means.mean)

    def add_chunk(self, chunk: Replicates | None) -> Array:
        """Add the next chunk, or None after the last one, and return its error terms."""
        if chunk is None or not len(chunk.indices):
            return np.zeros((0, *self.means.mean.shape))
        errors = self.means.compute_error_terms(chunk)
        self.moments.add_terms(errors)
        self.optimum.add_terms(chunk, errors)
        self.quantiles.add_chunk(chunk)
        return errors


def _build_summary(inputs: AnalysisInput, design: _Accumulator, twin: _Accumulator) -> Columns:
    arrays = {
        "lam": inputs.lam[:, None],
        "metric": np.array(inputs.metric_names, dtype=object),
        "no_minimiser": design.means.no_minimiser_count[:, None],
        "theory": inputs.theory.mean,
        "theory_se": inputs.theory.se,
        "own_theory": inputs.own_theory,
    }
    for prefix, side in ("", design), ("twin_", twin):
        arrays[prefix + "mean"] = side.means.mean
        arrays[prefix + "se"] = np.hypot(side.moments.se, side.rotation_se)
        arrays[prefix + "plain_mean"] = side.means.plain_mean
        arrays[prefix + "plain_se"] = np.hypot(side.means.plain_se, side.rotation_se)
        arrays[prefix + "replicates"] = side.means.usable_count
        arrays[prefix + "excluded"] = side.means.replicate_count - side.means.usable_count
    shape = design.means.mean.shape
    block = {name: np.broadcast_to(array, shape).T.ravel() for name, array in arrays.items()}
    return build_columns("summary", [block])


def _iterate_quantiles(
    inputs: AnalysisInput, design: _Accumulator, twin: _Accumulator
) -> Iterator[dict[str, Any]]:
    """Yield the blocks of rows of `distributions`."""
    if (index := design.quantiles.lam_index) is None:
        return
    by_source = {"design": design.quantiles.compute_quantiles()}
    if twin is not design:
        by_source["twin"] = twin.quantiles.compute_quantiles()
    predicted = inputs.theory_coordinates
    if predicted is not None and np.isfinite(predicted[index]).all():
        by_source["theory"] = {"coordinate": predicted[index]}
    for source, quantiles in by_source.items():
        for quantity, values in quantiles.items():
            lam = inputs.lam[design.quantiles.sketch_indices.get(quantity, index)]
            key = {"quantity": quantity, "source": source, "lam": lam}
            yield key | {"level": compute_midpoint_levels(len(values)), "value": values}


def _build_failures(failures: dict[str, tuple[int, int]]) -> Columns:
    rows = (
        {"cause": cause, "count": count, "first_replicate": first_index}
        for cause, (count, first_index) in failures.items()
    )
    return build_columns("failures", rows)
