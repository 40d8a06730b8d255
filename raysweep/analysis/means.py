"""The first pass over a cell's replicates: means, adjusted by cross-fitted control variates.

Replicate i, in fold f = i mod FOLD_COUNT, contributes y_i − c_i·b_f, where y is the metric, the
controls c have mean 0, and the coefficients b_f are fitted on the other folds. Since b_f is
independent of c_i, the mean is unbiased for any choice of b_f. The axes of an array are a subset
of (fold, λ, control, metric), in that order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from raysweep.analysis.inputs import AnalysisInput, ReplicateSource
from raysweep.arrays import Array
from raysweep.replicates import NO_MINIMISER, OK, Replicates

FOLD_COUNT = 8
RESERVED_REPLICATES, REPLICATES_PER_CONTROL = 30, 10
"""A fit uses one control per REPLICATES_PER_CONTROL training replicates after the reserved ones."""
MAX_VARIANCE_INFLATION = 1.25
"""The plain mean is used where the controls multiply the variance by more than this.

That requires an outlier in a heavy-tailed control, far outside the range of the other folds. This
is the only choice that depends on all folds: it accepts a small bias to avoid a large error.
"""
MIN_USABLE_FRACTION = 0.99
"""With a smaller fraction of usable replicates, selection biases the mean of the controls."""


@dataclass(frozen=True, eq=False)
class Means:
    """The means of a design or a twin, and the intermediate results that later steps need.

    Attributes:
        metric_names: The metrics, in the order of the last axis.
        replicate_count: The number of replicates read, including failed ones.
        failures: The count and the first replicate index of each cause of failure.
        no_minimiser_count: The number of replicates without a minimiser, at each λ.
        fold_counts: The number of usable replicates (fold × λ).
        mean: The mean, adjusted by the control variates.
        plain_mean: The sample mean.
        plain_se: The standard error of the sample mean.
        value_range: The maximum minus the minimum of the values.
        unit: A power of 2 near `value_range`. Sums of powers of the values are accumulated in
            this unit, so that they neither overflow nor underflow.
        control_names: The controls of the first chunk with a usable replicate.
        coefficients: The regression coefficients b.
        held_out_mean: Each fold's adjusted mean.
        training_mean: For each fold, the adjusted mean of the others, which is independent of it.
        is_indicator: The mask of the metrics that are 0 for a replicate without a minimiser.
        fold_no_minimiser_counts: The number of replicates without a minimiser (fold × λ).
    """

    metric_names: Sequence[str]
    replicate_count: int
    failures: dict[str, tuple[int, int]]
    no_minimiser_count: Array
    fold_counts: Array
    mean: Array
    plain_mean: Array
    plain_se: Array
    value_range: Array
    unit: Array
    control_names: tuple[str, ...]
    coefficients: Array
    held_out_mean: Array
    training_mean: Array
    is_indicator: Array
    fold_no_minimiser_counts: Array

    @property
    def usable_count(self) -> Array:
        """The number of usable replicates, which broadcasts to (λ × metric)."""
        count = self.fold_counts.sum(axis=0)[:, None]
        if self.is_indicator.any():
            return count + np.outer(self.no_minimiser_count, self.is_indicator)
        return count

    def get_fold_counts(self, metric_index: int) -> Array:
        """Return the number of replicates in one metric's mean (fold × λ)."""
        return self.fold_counts + self.is_indicator[metric_index] * self.fold_no_minimiser_counts

    @property
    def failed_count(self) -> int:
        return sum(count for count, _ in self.failures.values())

    @property
    def has_minimiser(self) -> Array:
        """Whether every replicate has a minimiser, or the metric needs none (λ × metric)."""
        return (self.no_minimiser_count == 0)[:, None] | self.is_indicator

    def compute_error_terms(self, chunk: Replicates) -> Array:
        """Return each replicate's term in the error of `mean`; 0 if the replicate is unusable."""
        is_usable = find_usable(chunk)
        if not is_usable.any() and not self.is_indicator.any():
            return np.zeros((len(is_usable), *self.mean.shape))
        errors = _stack_values(chunk, self.metric_names)
        errors -= self.mean
        if self.coefficients.any():
            controls = _get_finite_controls(chunk, self.control_names, is_usable)
            for fold, rows in iterate_folds(chunk):
                fitted = controls[rows].transpose(1, 0, 2) @ self.coefficients[fold]
                errors[rows] -= fitted.transpose(1, 0, 2)
        errors *= np.broadcast_to(1 / np.maximum(self.usable_count, 1), self.mean.shape).copy()
        errors[~is_usable] = 0
        for k in np.flatnonzero(self.is_indicator):
            terms = -self.mean[:, k] / np.maximum(self.usable_count[:, k], 1)
            errors[..., k] += np.where(chunk.status == NO_MINIMISER, terms, 0)
        return errors


def estimate_means(source: ReplicateSource, inputs: AnalysisInput) -> Means:
    """Stream `source` once, and return the means of the metrics of `inputs`."""
    names = inputs.metric_names
    sums = _FoldSums(len(inputs.lam), len(names))
    replicate_count, no_minimiser_counts = 0, np.zeros_like(sums.n)
    failures: dict[str, tuple[int, int]] = {}
    for chunk in source():
        replicate_count += len(chunk.indices)
        for fold, rows in iterate_folds(chunk):
            no_minimiser_counts[fold] += (chunk.status[rows] == NO_MINIMISER).sum(axis=0)
        for index in chunk.indices[chunk.is_failed].tolist():
            cause = chunk.causes.get(index, "no cause was recorded")
            failed_count, first_index = failures.get(cause, (0, index))
            failures[cause] = failed_count + 1, first_index
        sums.add_chunk(chunk, names)

    count, origin, unit = sums.n.sum(axis=0)[:, None], sums.origin, sums.unit
    n, c, y, cc, cy, yy = map(_sum_other_folds, (sums.n, sums.c, sums.y, sums.cc, sums.cy, sums.yy))
    with np.errstate(divide="ignore", invalid="ignore"):
        b = _fit_coefficients(n, c, y, cc, cy, yy)
        plain_mean = sums.y.sum(axis=0) / count
        squares = np.maximum(sums.yy.sum(axis=0) - count * plain_mean**2, 0)
        use_plain = sums.compute_adjusted_squares(b) > MAX_VARIANCE_INFLATION * squares
        use_plain |= inputs.is_mean_infinite | (count < MIN_USABLE_FRACTION * replicate_count)
        b = np.where(use_plain[:, None], 0.0, b)
        held_out_sum = _subtract_controls(sums.y, sums.c, b)
        means = Means(
            metric_names=names,
            replicate_count=replicate_count,
            failures=failures,
            no_minimiser_count=no_minimiser_counts.sum(axis=0),
            fold_counts=sums.n,
            mean=origin + unit * held_out_sum.sum(axis=0) / count,
            plain_mean=origin + unit * plain_mean,
            plain_se=unit * np.sqrt(squares * compute_bessel_factor(count) / count**2),
            value_range=sums.maximum - sums.minimum,
            unit=unit,
            control_names=sums.control_names,
            coefficients=unit[:, None] * b,
            held_out_mean=origin + unit * held_out_sum / sums.n[..., None],
            training_mean=origin + unit * _subtract_controls(y, c, b) / n[..., None],
            is_indicator=np.array([m.definition.indicates_minimiser for m in inputs.metrics]),
            fold_no_minimiser_counts=no_minimiser_counts,
        )
        return _set_indicator_means(means) if means.is_indicator.any() else means


def _set_indicator_means(means: Means) -> Means:
    """Return `means`, with the fraction of replicates that have a minimiser for each indicator."""
    ones = means.fold_counts[..., None]
    counts = ones + means.fold_no_minimiser_counts[..., None]
    count = counts.sum(axis=0)
    mean = ones.sum(axis=0) / count
    values = {
        "mean": mean,
        "plain_mean": mean,
        "plain_se": np.sqrt(mean * (1 - mean) * compute_bessel_factor(count) / count),
        "value_range": np.sign(mean * (1 - mean)),
        "held_out_mean": ones / counts,
        "training_mean": _sum_other_folds(ones) / _sum_other_folds(counts),
    }
    merged = {k: np.where(means.is_indicator, v, getattr(means, k)) for k, v in values.items()}
    return replace(means, **merged)


def compute_bessel_factor(count: Array) -> Array:
    """Return count / (count − 1), or NaN where `count` is below 2."""
    return np.where(count > 1, count / np.maximum(count - 1, 1), np.nan)


def iterate_folds(chunk: Replicates) -> Iterator[tuple[int, slice]]:
    """Yield each fold and its rows in `chunk`, whose indices must be consecutive."""
    for row, index in enumerate(chunk.indices[:FOLD_COUNT].tolist()):
        yield index % FOLD_COUNT, slice(row, None, FOLD_COUNT)


class _FoldSums:
    """Per fold and λ, the sums of 1, y, c, y², cy and ccᵀ, where y is (value − origin) / unit."""

    def __init__(self, lam_count: int, metric_count: int) -> None:
        self.n = np.zeros((FOLD_COUNT, lam_count), dtype=np.int64)
        self.y, self.yy = np.zeros((2, FOLD_COUNT, lam_count, metric_count))
        self.origin, self.minimum, self.maximum = np.full((3, lam_count, metric_count), np.nan)
        self.unit = np.ones((lam_count, metric_count))
        self.control_names: tuple[str, ...] = ()
        self._allocate_control_sums(control_count=0)

    def _allocate_control_sums(self, control_count: int) -> None:
        self.c = np.zeros((*self.n.shape, control_count))
        self.cc = np.zeros((*self.c.shape, control_count))
        self.cy = np.zeros((*self.c.shape, self.y.shape[-1]))

    def add_chunk(self, chunk: Replicates, metric_names: Sequence[str]) -> None:
        is_usable = find_usable(chunk)
        if not is_usable.any():
            return
        if not self.n.any():
            self.control_names = chunk.control_names
            self._allocate_control_sums(chunk.controls.shape[2])
        y = _stack_values(chunk, metric_names)
        c = _get_finite_controls(chunk, self.control_names, is_usable)
        y[~is_usable] = np.nan
        self.minimum = np.fmin(self.minimum, np.fmin.reduce(y))
        self.maximum = np.fmax(self.maximum, np.fmax.reduce(y))
        # With one of its values as the origin, a constant metric has a variance of exactly 0.
        first_values = y[is_usable.argmax(axis=0), np.arange(y.shape[1])]
        self.origin = np.where(np.isnan(self.origin), first_values, self.origin)
        self._update_unit()
        y -= self.origin
        y /= self.unit
        y[~is_usable] = 0
        for fold, rows in iterate_folds(chunk):
            transposed = c[rows].transpose(1, 2, 0)
            self.n[fold] += is_usable[rows].sum(axis=0)
            self.y[fold] += y[rows].sum(axis=0)
            self.c[fold] += c[rows].sum(axis=0)
            self.yy[fold] += sum_products(y[rows], y[rows])
            self.cy[fold] += transposed @ y[rows].transpose(1, 0, 2)
            self.cc[fold] += transposed @ c[rows].transpose(1, 0, 2)

    def _update_unit(self) -> None:
        """Set `unit` to the power of 2 above the range of the values, and rescale the sums."""
        unit = np.ldexp(1.0, np.frexp(np.nan_to_num(self.maximum - self.minimum))[1])
        # The unit decreases only from its initial 1, while the sums of y are still 0.
        factor, self.unit = np.minimum(self.unit, unit) / unit, unit
        self.y *= factor
        self.yy *= factor**2
        self.cy *= factor[:, None]

    def compute_adjusted_squares(self, b: Array) -> Array:
        """Return the sum of squares of y − c·b about its mean, over all folds."""
        total = _subtract_controls(self.y, self.c, b).sum(axis=0)
        squares = (self.yy + np.einsum("flkm,flkm->flm", b, self.cc @ b - 2 * self.cy)).sum(axis=0)
        return squares - total**2 / self.n.sum(axis=0)[:, None]


def sum_products(left: Array, right: Array) -> Array:
    """Return the sum over replicates of the product of two arrays (replicate × λ × metric)."""
    return np.einsum("ilm,ilm->lm", left, right)


def _subtract_controls(y: Array, c: Array, b: Array) -> Array:
    return y - np.einsum("flk,flkm->flm", c, b)


def pad_terms(errors: Array, row_count: int) -> Array:
    """Return `errors` with at least `row_count` replicates, of which the added ones are 0."""
    shortfall = row_count - len(errors)
    return np.pad(errors, [(0, shortfall), (0, 0), (0, 0)]) if shortfall > 0 else errors


def find_usable(chunk: Replicates) -> Array:
    """Return the mask (replicate × λ) of the values that enter the means."""
    return (chunk.status == OK) & ~chunk.is_failed[:, None]


def _stack_values(chunk: Replicates, metric_names: Sequence[str]) -> Array:
    missing = np.broadcast_to(np.nan, chunk.status.shape)
    return np.stack([chunk.values.get(name, missing) for name in metric_names], -1, dtype=float)


def _get_finite_controls(chunk: Replicates, names: tuple[str, ...], is_usable: Array) -> Array:
    """Return the controls `names`, with 0 for those that are unusable, missing or not finite."""
    controls = np.ascontiguousarray(chunk.select_controls(names), dtype=float)
    if is_usable.all() and np.isfinite(controls).all():
        return controls
    return np.where(is_usable[..., None] & np.isfinite(controls), controls, 0.0)


def _sum_other_folds(per_fold: Array) -> Array:
    """Return for each fold the sum of the others. Subtraction would cancel badly on an outlier."""
    weights = 1 - np.eye(FOLD_COUNT, dtype=per_fold.dtype)
    return (weights @ per_fold.reshape(FOLD_COUNT, -1)).reshape(per_fold.shape)


def _fit_coefficients(n: Array, c: Array, y: Array, cc: Array, cy: Array, yy: Array) -> Array:
    """Return the regression coefficients of y on c, from the sums of `_FoldSums`.

    Gram–Schmidt processes the controls in order. It skips one that is collinear with earlier
    ones, or whose mean differs significantly from 0, as that of rounding errors can. Each
    direction's coefficient is shrunk by (1 − 2/t²)₊, where t is its t statistic, so that
    uninformative controls add almost no variance.
    """
    n = n[..., None]
    max_rank = (n - RESERVED_REPLICATES) // REPLICATES_PER_CONTROL
    mean = c / n
    covariance = cc - mean[..., None] * c[..., None, :]
    cross_covariance = cy - mean[..., None] * y[..., None, :]
    basis = np.zeros_like(cc)  # Row j is the j-th orthonormal combination of the controls.
    rank = np.zeros_like(n)
    for j in range(c.shape[-1]):
        overlap = basis[..., :j, :] @ covariance[..., j, :, None]
        direction = -(overlap.swapaxes(-1, -2) @ basis[..., :j, :])[..., 0, :]
        direction[..., j] = 1
        squares = covariance[..., j, j, None] - (overlap**2).sum(axis=-2)
        offset = n * (direction * mean).sum(axis=-1, keepdims=True)
        is_accepted = (squares > 1e-9 * cc[..., j, j, None]) & (offset**2 < 36 * squares)
        is_accepted &= rank < max_rank
        rank += is_accepted
        basis[..., j, :] = np.where(is_accepted, direction / np.sqrt(squares), 0.0)
    projection = basis @ cross_covariance
    variance = np.maximum(yy - y**2 / n - (projection**2).sum(axis=-2), 0) / (n - 1 - rank)
    shrunk = projection * np.maximum(1 - 2 * variance[..., None, :] / projection**2, 0)
    return basis.swapaxes(-1, -2) @ np.where(np.isfinite(shrunk), shrunk, 0.0)
