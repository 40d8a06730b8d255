"""Confidence bands around gaps, from the term that each replicate contributes to their error.

Arrays have the axes (λ, metric), after an axis of replicates where they have one.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from raysweep.analysis.means import Means, compute_bessel_factor, sum_products
from raysweep.arrays import Array
from raysweep.metrics.base import CellMetric

ALPHA = 0.05
POINTWISE_CRITICAL_VALUE = float(ndtri(1 - ALPHA / 2))
MIN_REPLICATES = 30
"""A band from fewer replicates is not valid."""
ROUNDING_TOLERANCE = 1e-9
BUCKET_COUNT = 256
GAUSSIAN_DRAW_COUNT = 4096
ZERO_EVENT_BOUND = -np.log(ALPHA / 2)
"""Divided by N, the upper confidence bound on the probability of an event seen 0 times in N."""


class GapScale:
    """The denominator `value` of the gaps to `reference`, as `Metric` defines it."""

    def __init__(
        self, reference: Array, included: Array, metrics: Sequence[CellMetric], design: Means
    ) -> None:
        reference = np.where(included, reference, 0.0)
        magnitude = np.abs(reference)
        is_absolute = np.array([metric.definition.has_absolute_gaps for metric in metrics])
        peak_fraction = np.array([metric.definition.peak_fraction for metric in metrics])
        peak_floor = peak_fraction * magnitude.max(axis=0)
        floor = np.array([metric.floor for metric in metrics])
        # Without a floor, a reference that is 0 at every λ takes the design's magnitude instead.
        for candidate in np.abs(design.mean), design.value_range:
            peak = np.where(included, candidate, 0.0).max(axis=0)
            floor = np.where((peak_floor == 0) & (floor == 0), peak, floor)
        value = np.maximum(np.maximum(magnitude, peak_floor), floor)
        self.value = np.where(value == 0, 1.0, value)
        # The scale is constant, or `_slope` times the reference at the λ with index `_lam_index`.
        is_local = magnitude >= peak_floor
        lam_indices = np.arange(len(reference))[:, None]
        self._lam_index = np.where(is_local, lam_indices, magnitude.argmax(axis=0))
        sign = np.take_along_axis(np.sign(reference), self._lam_index, axis=0)
        slope = sign * np.where(is_local, 1, peak_fraction)
        self._slope = np.where(value == floor, 0.0, slope)
        names = [metric.definition.name for metric in metrics]
        sources = [metric.definition.scale_metric for metric in metrics]
        self._source = [names.index(name) if name in names else k for k, name in enumerate(sources)]
        self.value, self._lam_index, self._slope = (
            array[:, self._source] for array in (self.value, self._lam_index, self._slope)
        )
        self.value[:, is_absolute], self._slope[:, is_absolute] = 1.0, 0.0

    def propagate_errors(self, errors: Array) -> Array:
        """Return the relative errors of the scale that `errors` of the reference cause."""
        metric_count = self.value.shape[1]
        flat_indices = (self._lam_index * metric_count + self._source).ravel()
        result = errors.reshape(len(errors), -1).take(flat_indices, axis=1).reshape(errors.shape)
        result *= self._slope / self.value
        return result


class ErrorMoments:
    """Running sums of powers of independent error terms, measured in `unit`.

    A sample whose mean is far off usually lacks tail values, and so underestimates its skewness
    and kurtosis. A run that stops when its variance is small selects such samples.
    `correction_factor` multiplies the corrections for both; benchmarks/calibration.py checks it.

    Args:
        count: The number of usable replicates, with the shape (λ, 1).
        unit: The order of magnitude of the values (λ × metric).
        is_sequential: Whether the stopping rule chose the number of replicates.
    """

    def __init__(self, count: Array, unit: Array, is_sequential: bool) -> None:
        self.count, self.unit = count, unit
        self.correction_factor = 2.5 if is_sequential else 1.5
        self.squares, self.cubes, self.fourth_powers = np.zeros((3, *unit.shape))
        self.scale_products, self.scale_squares = np.zeros((2, *unit.shape))
        # Sums over buckets of replicates have the terms' correlation across λ, in bounded memory.
        self._buckets = np.zeros((BUCKET_COUNT, *unit.shape))
        self._term_count = 0

    def add_terms(self, errors: Array, scale_errors: Array | None = None) -> None:
        """Add the next replicates' error terms, and those of the scale's relative error."""
        errors = errors / self.unit
        squares = errors * errors
        self.squares += squares.sum(axis=0)
        self.cubes += sum_products(squares, errors)
        self.fourth_powers += sum_products(squares, squares)
        if scale_errors is not None:
            self.scale_products += sum_products(errors, scale_errors)
            self.scale_squares += sum_products(scale_errors, scale_errors)
        while len(errors):
            start = self._term_count % BUCKET_COUNT
            head, errors = errors[: BUCKET_COUNT - start], errors[BUCKET_COUNT - start :]
            self._buckets[start : start + len(head)] += head
            self._term_count += len(head)

    @property
    def se(self) -> Array:
        return self.unit * np.sqrt(self.squares * compute_bessel_factor(self.count))

    def compute_critical_values(
        self, included: Array, seed: int, other_terms: Array | None = None
    ) -> Array:
        """Return per metric the 95% quantile of max |Z| over the `included` λ, for Gaussian Z.

        Z has the correlation of the error, to which the independent `other_terms` are added.
        """
        buckets = self._buckets[: max(self._term_count, 1)]
        if other_terms is not None:
            buckets = np.concatenate([buckets, other_terms / self.unit])
        sums = np.where(included, buckets, 0.0).transpose(2, 1, 0).copy()
        norms = np.sqrt(np.einsum("mlb,mlb->ml", sums, sums))[..., None]
        factors: Array = sums / np.where(norms > 0, norms, 1.0)
        lam_count, bucket_count = factors.shape[1:]
        if lam_count < bucket_count:
            correlation = factors @ factors.swapaxes(1, 2)
            factors = np.linalg.cholesky(correlation + 1e-10 * np.eye(lam_count))
        draws = _draw_normals(seed, factors.shape[2])
        maxima = np.empty((len(factors), GAUSSIAN_DRAW_COUNT), dtype=np.float32)
        for factor, out in zip(factors.astype(np.float32), maxima, strict=True):
            paths = factor @ draws
            np.abs(paths, out=paths).max(axis=0, out=out)
        rank = round((1 - ALPHA) * GAUSSIAN_DRAW_COUNT)
        quantiles = np.partition(maxima, rank, axis=1)[:, rank].astype(float)
        return np.maximum(quantiles, POINTWISE_CRITICAL_VALUE)

    def compute_half_widths(self, critical_values: Array | float) -> Array:
        """Return the distances from the estimate to the lower and upper bound, stacked.

        The interval contains the errors δ with δ² ≤ q² × the variance that would hold at δ, which
        depends on δ for two reasons. A noisy scale adds Fieller's terms for a ratio. A skewed
        metric has a larger variance where its mean is larger: `shift` is Edgeworth's correction
        for a studentised mean, in a form that approximates the Poisson interval for a rare event.
        It only widens a side, because one outlier can reverse its sign. It is at least the average
        over λ, because a sample that lacks tail values at one λ has them at others. Excess
        kurtosis reduces the degrees of freedom.
        """
        count, se, factor = self.count, self.se / self.unit, self.correction_factor
        squares = np.where(self.squares > 0, self.squares, 1.0)
        kurtosis = np.maximum(self.fourth_powers / squares / squares - 3 / np.maximum(count, 1), 0)
        q = convert_to_t_quantile(critical_values, np.where(count > 1, count - 1, np.nan))
        # The caps 0.3 and 1 apply to a few rare events, and keep their interval near Poisson's.
        q = q * (1 + (q**2 + 1) / 12 * np.minimum(factor * kurtosis, 0.3))
        side = np.array([-1, 1])[:, None, None]
        skewness = side * np.nan_to_num(self.cubes / squares**1.5)
        skewness = np.maximum(np.maximum(skewness, skewness.mean(axis=1, keepdims=True)), 0)
        shift = (2 * q**2 + 1) / 6 * np.minimum(factor * skewness * (1 + 2 * skewness), 1) * se
        shift -= side * q**2 * self.scale_products
        # If the scale is not significantly above 0, one side is unbounded; it is capped instead.
        curvature = np.maximum(1 - q**2 * self.scale_squares, 0.01)
        return self.unit * (shift + np.sqrt(shift**2 + curvature * (q * se) ** 2)) / curvature

    def compute_rare_event_half_width(self, se: Array, value_range: Array) -> Array:
        """Return how far events too rare to have occurred could move the mean (the rule of three).

        It applies where the replicates are all equal up to rounding, or all but one or two. The
        event is assumed to be as large as the largest `value_range` over λ, or as the scale if the
        metric is constant. `se`, `value_range` and the result are in units of the scale.
        """
        is_degenerate = se * np.sqrt(self.count) < ROUNDING_TOLERANCE
        is_degenerate |= self.fourth_powers > 0.4 * self.squares**2
        max_range = value_range.max(axis=0)
        event_size = np.where(max_range > ROUNDING_TOLERANCE, np.minimum(max_range, 1.0), 1.0)
        return is_degenerate * (event_size * ZERO_EVENT_BOUND / np.maximum(self.count, 1))


def convert_to_t_quantile(critical_values: Array | float, df: Array) -> Array:
    """Return the quantiles of Student's t at the levels of the Gaussian `critical_values`."""
    return -stdtrit(df, ndtr(-np.asarray(critical_values)))


@lru_cache(maxsize=4)
def _draw_normals(seed: int, size: int) -> Array:
    rng = np.random.default_rng([seed, size])
    return rng.standard_normal((size, GAUSSIAN_DRAW_COUNT), dtype=np.float32)
