"""The gaps between a design and one reference, with their simultaneous confidence band."""

from dataclasses import dataclass

import numpy as np

from raysweep.analysis.bands import ErrorMoments, GapScale
from raysweep.analysis.inputs import AnalysisInput
from raysweep.analysis.means import Means, pad_terms
from raysweep.analysis.rotation_variance import RotationVariance
from raysweep.arrays import Array

CONTEXT_COLUMNS = ("predicted_gap", "twin_gap", "twin_low", "twin_high")


@dataclass(frozen=True, eq=False)
class Gaps:
    """Gaps and their band from `low` to `high` (λ × metric), which are valid where `included`.

    More replicates do not reduce two components of the half-width: `theory_error`, from the
    theory's own error, and `table_error`, from the variance between tables. `min_table_error` is
    a low estimate of the latter. `critical_values` holds each metric's half-width in standard
    errors.
    """

    included: Array
    gap: Array
    low: Array
    high: Array
    theory_error: Array
    table_error: Array
    min_table_error: Array
    critical_values: Array


class _RotationError:
    """The part of a band that is `loading` × τ in size. It is 0 if `variance` is None.

    It also determines the `critical_values`, since its correlation across λ is its own.
    """

    def __init__(
        self,
        moments: ErrorMoments,
        variance: RotationVariance | None,
        loading: Array,
        included: Array,
        seed: int,
    ) -> None:
        terms = variance.compute_error_terms(loading) if variance else None
        self.critical_values = critical = moments.compute_critical_values(included, seed, terms)
        self.half_width, self.limits = np.zeros(included.shape), np.zeros((2, *included.shape))
        if variance:
            self.half_width = variance.compute_half_width(loading, moments.se, critical)
            self.limits = variance.compute_limit_half_widths(loading, critical)


class TwinComparison:
    """Accumulates the errors of the gaps to the twin from the differences of paired replicates."""

    def __init__(
        self, inputs: AnalysisInput, design: Means, twin: Means, is_sequential: bool
    ) -> None:
        self._included = find_comparable(inputs, design) & find_comparable(inputs, twin)
        self._scale = GapScale(twin.mean, self._included, inputs.metrics, design)
        self._gap = (design.mean - twin.mean) / self._scale.value
        self._value_range = np.maximum(design.value_range, twin.value_range)
        count = np.minimum(design.usable_count, twin.usable_count)
        self._moments = ErrorMoments(count, np.ones_like(self._gap), is_sequential)

    def add_terms(self, design_errors: Array, twin_errors: Array) -> None:
        """Add one chunk's error terms. Those of a side that stopped early are padded with 0."""
        design_errors = pad_terms(design_errors, len(twin_errors))
        twin_errors = pad_terms(twin_errors, len(design_errors))
        scale_errors = self._scale.propagate_errors(twin_errors)
        errors = design_errors - twin_errors
        errors *= 1 / self._scale.value
        errors -= self._gap * scale_errors
        self._moments.add_terms(errors, scale_errors)

    def compute_gaps(
        self, design_se: Array, twin_se: Array, seed: int, variance: RotationVariance | None
    ) -> Gaps:
        """Return the gaps. For a table, `variance` counts for the twin's mean and for the table."""
        moments, scale, gap, included = self._moments, self._scale.value, self._gap, self._included
        loading = 1 / scale
        if variance:
            sensitivity = 1 + gap * scale * self._scale.propagate_errors(np.ones((1, *gap.shape)))
            loading *= np.hypot(1, variance.twin_loading * sensitivity[0])
        rotation = _RotationError(moments, variance, loading, included, seed)
        min_se = np.minimum(np.minimum(design_se, twin_se) / scale, moments.se)
        value_range = np.where(included, self._value_range / scale, 0.0)
        rare_event_width = moments.compute_rare_event_half_width(min_se, value_range)
        half_widths = moments.compute_half_widths(rotation.critical_values)
        lower, upper = np.hypot(half_widths, np.hypot(rare_event_width, rotation.half_width))
        errors = np.zeros_like(gap), rotation.limits[0], rotation.limits[1]
        return Gaps(included, gap, gap - lower, gap + upper, *errors, rotation.critical_values)


def find_comparable(inputs: AnalysisInput, means: Means) -> Array:
    """Return the mask (λ × metric) of the finite means for which no replicate lacks a minimiser."""
    return ~inputs.is_mean_infinite & means.has_minimiser & np.isfinite(means.mean)


def compute_theory_gaps(
    inputs: AnalysisInput,
    means: Means,
    moments: ErrorMoments,
    variance: RotationVariance | None,
    is_twin: bool = False,
) -> Gaps:
    """Return the gaps of `means` to the theory, given the `moments` of their errors.

    The `variance` between rotations counts in full for a table, and in part if `is_twin`.
    """
    included = find_comparable(inputs, means) & np.isfinite(inputs.theory.mean)
    theory = np.where(included, inputs.theory.mean, np.nan)
    scale = GapScale(theory, included, inputs.metrics, means)
    gap = (means.mean - theory) / scale.value
    loading = variance.twin_loading if variance and is_twin else np.ones(())
    rotation = _RotationError(moments, variance, loading, included, inputs.seed)
    critical_values = rotation.critical_values
    theory_se = np.where(included & np.isfinite(inputs.theory.se), inputs.theory.se, 0.0)
    gap_se = theory_se / scale.value + gap * scale.propagate_errors(theory_se[None])[0]
    theory_error = critical_values * np.abs(gap_se)
    half_widths = compute_mean_half_widths(means, moments, critical_values, scale.value, included)
    lower, upper = np.hypot(half_widths, np.hypot(theory_error, rotation.half_width / scale.value))
    errors = theory_error, rotation.limits[0] / scale.value, rotation.limits[1] / scale.value
    return Gaps(included, gap, gap - lower, gap + upper, *errors, critical_values)


def compute_gap_context(
    inputs: AnalysisInput, twin: Means, moments: ErrorMoments, variance: RotationVariance | None
) -> dict[str, Array]:
    """Return the gap that the design's own theory predicts, and the twin's gap to the theory."""
    gaps = compute_theory_gaps(inputs, twin, moments, variance, is_twin=True)
    theory = np.where(gaps.included, inputs.theory.mean, np.nan)
    scale = GapScale(theory, gaps.included, inputs.metrics, twin).value
    predicted_gap = np.where(np.isfinite(inputs.own_theory), inputs.own_theory - theory, np.nan)
    values = predicted_gap / scale, gaps.gap, gaps.low, gaps.high
    return dict(zip(CONTEXT_COLUMNS, values, strict=True))


def compute_mean_half_widths(
    means: Means, moments: ErrorMoments, critical: Array | float, scale: Array, included: Array
) -> Array:
    """Return the lower and upper half-widths of the interval of `means`, divided by `scale`."""
    value_range = np.where(included, means.value_range / scale, 0.0)
    rare_event_width = moments.compute_rare_event_half_width(moments.se / scale, value_range)
    return np.hypot(moments.compute_half_widths(critical) / scale, rare_event_width)
