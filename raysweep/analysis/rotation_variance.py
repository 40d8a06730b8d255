"""The variance τ² of a metric's mean between Gaussian tables, from the rotations of a twin.

This is a one-way analysis of variance with random effects, on unweighted group means. Arrays have
a subset of the axes (rotation or quadrature node, λ, metric).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import chdtri, ndtr

from raysweep.analysis.bands import convert_to_t_quantile
from raysweep.analysis.means import Means, find_usable, pad_terms, sum_products
from raysweep.arrays import Array
from raysweep.model.designs.rotation import ROTATION_COUNT, get_rotation_indices
from raysweep.replicates import Replicates

BETWEEN_NODE_COUNT, WITHIN_NODE_COUNT = 24, 3
BISECTION_STEP_COUNT = 18
MAX_SLOPE = 2.0
"""A bound on the slope of the twin's terms on the table's, which a discrete metric needs."""


@dataclass(frozen=True, eq=False)
class RotationVariance:
    """An estimate of τ², and its uncertainty. It is NaN where there are too few replicates.

    A `loading` is the standard deviation of the rotations' part of an error, divided by τ.

    Attributes:
        unit: The unit of the values. The variances are in its square.
        deviations: Each rotation's mean, minus the average of these means.
        between: The variance of the rotations' means.
        within: The part of `between` that is due to the finite number of replicates.
        between_df: The degrees of freedom of `between`, with the shape (λ, 1).
        within_df: The degrees of freedom of `within`, with the shape (λ, 1).
        twin_loading: The loading of the error of the twin's mean, beyond the standard error that
            treats its replicates as independent.
    """

    unit: Array
    deviations: Array
    between: Array
    within: Array
    between_df: Array
    within_df: Array
    twin_loading: Array

    @cached_property
    def sd(self) -> Array:
        """The estimate of τ."""
        return self.unit * np.sqrt(np.maximum(self.between - self.within, 0))

    @cached_property
    def min_sd(self) -> Array:
        """`sd` after subtracting from τ² two standard deviations of its error due to `within`."""
        variance = np.maximum(self.between - self.within, 0)
        error_variance = 2 * self.within * (2 * variance + self.within) / self.between_df
        error_variance += 2 * self.within**2 / self.within_df
        return self.unit * np.sqrt(np.maximum(variance - 2 * np.sqrt(error_variance), 0))

    @cached_property
    def _pivot(self) -> tuple[Array, Array]:
        """Quadrature weights and nodes for the generalised pivotal quantity of τ² (Weerahandi)."""
        between_weights, between = _compute_variance_nodes(self.between_df, BETWEEN_NODE_COUNT)
        within_weights, within = _compute_variance_nodes(self.within_df, WITHIN_NODE_COUNT)
        nodes = np.maximum((between * self.between)[:, None] - within * self.within, 0)
        weights = np.outer(between_weights, within_weights).ravel()
        return weights, nodes.reshape(len(weights), *self.between.shape)

    def compute_error_terms(self, loading: Array) -> Array:
        """Return terms with the size, and the correlation across λ, of the rotations' error."""
        mean_variance = np.tensordot(*self._pivot, axes=1)
        squares = sum_products(self.deviations, self.deviations)
        factor = loading * self.unit * np.sqrt(mean_variance / np.where(squares > 0, squares, 1))
        return np.nan_to_num(self.deviations * factor)

    def compute_half_width(self, loading: Array, se: Array, critical_values: Array) -> Array:
        """Return the width to add, in quadrature, to the half-width `critical_values` × `se`.

        The total error is a mixture of Gaussians over the pivot of τ², and the total half-width is
        its quantile at the level of `critical_values`. Where τ dominates, that is Student's t.
        """
        weights, variances = self._pivot
        sds = np.hypot(se, loading * self.unit * np.sqrt(variances))
        max_sd = sds.max(axis=0)
        unit = np.where(max_sd == 0, 1.0, max_sd)
        inverse_sds, level = 1 / np.maximum(sds / unit, 1e-100), ndtr(-critical_values)
        log_width, step = np.log(critical_values) - np.full(unit.shape, 8.0), 4.0
        for _ in range(BISECTION_STEP_COUNT):
            tail = np.tensordot(weights, ndtr(-np.exp(log_width) * inverse_sds), axes=1)
            log_width += np.where(tail > level, step, -step)
            step /= 2
        excess = np.exp(2 * log_width) - (critical_values * se / unit) ** 2
        return max_sd * np.sqrt(np.maximum(excess, 0))

    def compute_limit_half_widths(self, loading: Array, critical_values: Array) -> Array:
        """Return the half-widths with infinitely many replicates, for `sd` and for `min_sd`."""
        t = convert_to_t_quantile(critical_values, np.array(ROTATION_COUNT - 1))
        return t * loading * np.stack([self.sd, self.min_sd])


class RotationSums:
    """Accumulates the error terms of the twin, and the paired ones of the table, by rotation."""

    def __init__(self, design: Means, twin: Means) -> None:
        self._design_unit, self._twin = design.unit, twin
        self._counts = np.zeros((ROTATION_COUNT, len(twin.mean), 1))
        self._twin_sums, self._design_sums = np.zeros((2, ROTATION_COUNT, *twin.mean.shape))
        self._twin_squares, self._products, self._design_squares = np.zeros((3, *twin.mean.shape))

    def add_terms(self, twin_chunk: Replicates, design_errors: Array, twin_errors: Array) -> None:
        """Add the error terms of `twin_chunk`, and those of the design's corresponding chunk."""
        is_usable = find_usable(twin_chunk)[..., None]
        twin = twin_errors / self._twin.unit
        design = pad_terms(design_errors, len(twin))[: len(twin)] / self._design_unit
        design = np.where(is_usable & np.isfinite(design), design, 0.0)
        rotations = get_rotation_indices(twin_chunk.indices)
        indicators = (rotations == np.arange(ROTATION_COUNT)[:, None]).astype(float)
        self._counts += np.tensordot(indicators, is_usable, axes=1)
        self._twin_sums += np.tensordot(indicators, twin, axes=1)
        self._design_sums += np.tensordot(indicators, design, axes=1)
        self._twin_squares += sum_products(twin, twin)
        self._products += sum_products(twin, design)
        self._design_squares += sum_products(design, design)

    def estimate_variance(self) -> RotationVariance:
        """Return the estimate of τ².

        The table's terms do not depend on the rotation. Regressing the twin's terms on them
        removes the shared noise and signal placement from `within`, and leaves τ² unchanged.
        """
        counts, total_count = self._counts, self._twin.usable_count
        inverse_counts = (counts > 0) / np.maximum(counts, 1)
        group_count = (counts > 0).sum(axis=0)
        is_estimable = (group_count > 1) & (total_count > group_count + 1)
        between_df = np.where(is_estimable, group_count - 1, np.nan)
        within_df = np.where(is_estimable, total_count - group_count - 1, np.nan)

        twin_means = self._twin_sums * inverse_counts
        design_means = self._design_sums * inverse_counts
        twin_squares = self._twin_squares - sum_products(twin_means, self._twin_sums)
        products = self._products - sum_products(twin_means, self._design_sums)
        design_squares = self._design_squares - sum_products(design_means, self._design_sums)
        slope = products / np.where(design_squares > 0, design_squares, np.inf)
        slope = np.clip(slope, 0, MAX_SLOPE * (self._design_unit / self._twin.unit))
        # An error term is a replicate's deviation divided by `total_count`.
        means = (twin_means - slope * design_means) * total_count
        within_squares = twin_squares - slope * (2 * products - slope * design_squares)
        within_squares = np.maximum(within_squares, 0) * total_count**2
        deviations = (counts > 0) * (means - means.sum(axis=0) / np.maximum(group_count, 1))
        # The number of other replicates that share a replicate's rotation, on average.
        shared_count = (counts * (counts - 1)).sum(axis=0) / np.maximum(total_count, 1)
        return RotationVariance(
            unit=self._twin.unit,
            deviations=deviations,
            between=sum_products(deviations, deviations) / between_df,
            within=within_squares / within_df * inverse_counts.sum(axis=0) / (between_df + 1),
            between_df=between_df,
            within_df=within_df,
            twin_loading=np.sqrt(shared_count / np.maximum(total_count - 1, 1)),
        )


def _compute_variance_nodes(df: Array, node_count: int) -> tuple[Array, Array]:
    """Return Gauss–Hermite weights and nodes for the distribution of `df` / χ²(`df`)."""
    scores, weights = hermegauss(node_count)
    tails = np.clip(ndtr(scores), 1e-12, 1 - 1e-12)[:, None, None]
    return weights / weights.sum(), df / chdtri(df, tails)
