"""Whether a gap closes as n grows: the fit gap ≈ limit + slope · n^−exponent, at every λ.

Arrays have a subset of the axes (exponent, size, λ). x is n^−exponent relative to the smallest n,
w the inverse variance of a gap, and q the critical value of the bands.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from scipy.special import chdtrc

from raysweep.analysis.bands import POINTWISE_CRITICAL_VALUE
from raysweep.analysis.inputs import CellResult
from raysweep.arrays import Array

MIN_SIZE_COUNT = 3
EXPONENTS = np.arange(10, 41) / 20
"""From the rate of a central limit theorem, 1/2, to twice the usual rate of a bias."""
DEFAULT_EXPONENT_INDEX = int(np.flatnonzero(EXPONENTS == 1)[0])
DECAY_EXPONENTS = np.arange(201) / 100
MIN_DECAY_EXPONENT = 0.1
"""A gap is still shrinking if it fits c · n^−a with at least this a: 7% per doubling of n."""
MIN_FIT_P_VALUE = 0.001
NEGLIGIBLE_MARGIN_FRACTION = 0.1
"""A limit below this fraction of the margin counts as 0, since no form is exact at finite n."""


def extrapolate_gaps(
    sizes: Array, gap: Array, se: Array, q: float, margin: float, can_persist: bool = True
) -> dict[str, Any]:
    """Fit `gap` (size × λ), and return the row of `finite_size` for the λ at `lam_index`.

    The interval contains every limit that fits, with some exponent, within q² of the minimum χ².
    It also contains those that fit the series limit + a/n + b/n², which a single power only
    approximates. With the bands' q it holds at all λ simultaneously, so `closes` applies to the
    whole path. An interval that excludes 0 is extended to 0 if the gap is still shrinking, or
    if `can_persist` is false.
    """
    x, w = _compute_powers(sizes, EXPONENTS), se**-2.0
    total_weight = w.sum(axis=0)
    x_mean, gap_mean = (w * x).sum(axis=1) / total_weight, (w * gap).sum(axis=0) / total_weight
    x_centred = x - x_mean[:, None]
    x_squares = (w * x_centred**2).sum(axis=1)
    slope = (w * x_centred * gap).sum(axis=1) / x_squares
    limit = gap_mean - slope * x_mean
    chi2 = (w * (gap - limit[:, None] - slope[:, None] * x) ** 2).sum(axis=1)

    min_chi2, degrees_of_freedom = chi2.min(axis=0), len(sizes) - 2
    # Residuals beyond the standard errors indicate a wrong form, and widen the interval.
    slack = q**2 * np.maximum(min_chi2 / degrees_of_freedom, 1) - (chi2 - min_chi2)
    half_width = np.sqrt(np.maximum(slack, 0) * (1 / total_weight + x_mean**2 / x_squares))
    default_x = x[DEFAULT_EXPONENT_INDEX]
    series_limit, series_se = _fit_series_limit(default_x[:, 0], gap, se)
    low = np.where(slack >= 0, limit - half_width, np.inf).min(axis=0)
    high = np.where(slack >= 0, limit + half_width, -np.inf).max(axis=0)
    low = np.minimum(low, series_limit - q * series_se)
    high = np.maximum(high, series_limit + q * series_se)
    may_close = _is_shrinking(sizes, gap, w, min_chi2 + q**2) | (not can_persist)
    negligible = NEGLIGIBLE_MARGIN_FRACTION * margin
    was_extended = may_close & (np.maximum(low, -high) > negligible)
    low = np.where(may_close & (low > negligible), 0, low)
    high = np.where(may_close & (high < -negligible), 0, high)

    is_good_fit = chdtrc(degrees_of_freedom, min_chi2) > MIN_FIT_P_VALUE / len(min_chi2)
    is_near_zero = np.maximum(low, -high) <= negligible
    persists = is_good_fit & ~is_near_zero
    vanishes = is_good_fit & is_near_zero & ~was_extended & (-margin <= low) & (high <= margin)
    # Σ w x gap is large where the gap is, but is uncorrelated with the fitted limit.
    magnitude = np.abs((w * default_x * gap).sum(axis=0)) / (w * default_x**2).sum(axis=0)
    j = int(np.where(persists | ~persists.any(), magnitude, -1).argmax())
    rejects_default = chi2[DEFAULT_EXPONENT_INDEX, j] - min_chi2[j] > POINTWISE_CRITICAL_VALUE**2
    k = int(chi2[:, j].argmin()) if rejects_default else DEFAULT_EXPONENT_INDEX
    return {
        "lam_index": j,
        "limit": limit[k, j],
        "low": low[j],
        "high": high[j],
        "slope": slope[k, j] * float(sizes.min()) ** EXPONENTS[k],
        "exponent": EXPONENTS[k],
        "fit_p_value": chdtrc(degrees_of_freedom, chi2[k, j]),
        "closes": "no" if persists.any() else "yes" if vanishes.all() else "unclear",
    }


def _compute_powers(sizes: Array, exponents: Array) -> Array:
    return (sizes / sizes.min())[None, :, None] ** -exponents[:, None, None]


def _is_shrinking(sizes: Array, gap: Array, w: Array, max_chi2: Array) -> Array:
    """Return the mask of the λ at which a decay gap ≈ c · n^−a fits within `max_chi2`."""
    x = _compute_powers(sizes, DECAY_EXPONENTS)
    c = (w * x * gap).sum(axis=1) / (w * x**2).sum(axis=1)
    chi2 = (w * (gap - c[:, None] * x) ** 2).sum(axis=1)
    best_exponent = DECAY_EXPONENTS[chi2.argmin(axis=0)]
    return (best_exponent >= MIN_DECAY_EXPONENT) & (chi2.min(axis=0) <= max_chi2)


def _fit_series_limit(x: Array, gap: Array, se: Array) -> tuple[Array, Array]:
    """Return the intercept of a weighted fit of `gap` on x and x², and its standard error."""
    weights = np.linalg.pinv(np.vander(x, 3) / se.T[..., None])[:, -1]
    return (weights * (gap / se).T).sum(axis=1), np.linalg.norm(weights, axis=1)


def extrapolate_family(
    cell_ids: Sequence[str], sizes: Array, results: Sequence[CellResult], margin: float
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the largest cell's id and a row, for each comparison with enough valid bands."""
    metrics = dict.fromkeys(metric for result in results for metric, _ in result.critical_values)
    persistent_metrics = set()
    for key in product(metrics, ("twin", "theory")):
        metric, reference = key
        valid = [i for i, result in enumerate(results) if key in result.critical_values]
        if len(set(sizes[valid])) < MIN_SIZE_COUNT:
            continue
        curves = [_get_gap_curve(results[i], metric, reference) for i in valid]
        lam = reduce(np.intersect1d, (curve[0] for curve in curves))
        if not len(lam):
            continue
        _, gap, se = np.stack([curve[:, np.isin(curve[0], lam)] for curve in curves], axis=1)
        q = max(results[i].critical_values[key] for i in valid)
        # The theory is the twin's limit, so a gap to it persists only if the gap to the twin does.
        can_persist = reference == "twin" or metric in persistent_metrics
        metric_margin = results[valid[-1]].margins.get(metric, margin)
        row = extrapolate_gaps(sizes[valid], gap, se, q, metric_margin, can_persist)
        if row["closes"] == "no":
            persistent_metrics.add(metric)
        row |= {"metric": metric, "reference": reference, "lam": lam[row.pop("lam_index")]}
        yield cell_ids[valid[-1]], row | {"cells": ",".join(cell_ids[i] for i in valid)}


def _get_gap_curve(result: CellResult, metric: str, reference: str) -> Array:
    """Return λ, the gap, and the standard error that the band's width implies, stacked."""
    gaps = result.gaps
    mask = (gaps["metric"] == metric) & (gaps["reference"] == reference)
    se = (gaps["high"][mask] - gaps["low"][mask]) / (2 * result.critical_values[metric, reference])
    return np.stack([gaps["lam"][mask], gaps["gap"][mask], se])
