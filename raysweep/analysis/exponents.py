"""The power law gap ≈ C · Π x_k^a_k across cells, with a bootstrap that keeps their dependence.

Cells share their twin and their noise, replicate by replicate. Every bootstrap sample therefore
reweights the same replicate indices in all cells.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from raysweep.analysis.bands import ALPHA
from raysweep.analysis.inputs import AnalysisInput, ReplicateSource
from raysweep.analysis.means import estimate_means
from raysweep.arrays import Array

BOOTSTRAP_COUNT = 1000
BUCKET_COUNT = 512
"""Replicates are resampled in buckets of equal index modulo this count, to bound the memory."""
MIN_SIGNIFICANCE = 3.0
"""A power law needs gaps that are, together, at least this many standard errors from 0."""
MIN_SPARE_CELLS = 3
"""The second-order term is fitted if the cells outnumber the other parameters by this many."""


class PowerLaw(NamedTuple):
    """`parameters` holds log|C| and the exponents: the estimate, then each bootstrap sample's."""

    sign: float
    parameters: Array
    fit_p_value: float
    inflation: float

    def compute_interval(self, values: Array) -> tuple[float, float, float]:
        """Return the estimate of a function of `parameters`, and its 95% percentile interval."""
        ends = np.quantile(values[1:], [ALPHA / 2, 1 - ALPHA / 2]) - np.median(values[1:])
        return values[0], *(values[0] + self.inflation * ends)


def draw_bootstrap_weights() -> Array:
    """Return how often each bucket is drawn, minus 1. The first row is the data themselves."""
    probabilities = np.full(BUCKET_COUNT, 1 / BUCKET_COUNT)
    counts = np.random.default_rng(0).multinomial(BUCKET_COUNT, probabilities, BOOTSTRAP_COUNT)
    return np.vstack([np.zeros(BUCKET_COUNT), counts - 1.0])


def resample_means(source: ReplicateSource, inputs: AnalysisInput, weights: Array) -> Array:
    """Return the mean of the one metric of `inputs` at each λ, for each row of `weights`."""
    means, sums = estimate_means(source, inputs), np.zeros((BUCKET_COUNT, len(inputs.lam)))
    for chunk in source():
        np.add.at(sums, chunk.indices % BUCKET_COUNT, means.compute_error_terms(chunk)[..., 0])
    return means.mean[:, 0] + weights @ sums


def fit_power_law(factors: Array, gaps: Array) -> PowerLaw | None:
    """Fit `gaps` (sample × cell) to the positive `factors` (cell × key), or return None.

    This is weighted least squares on the gaps themselves, since their logarithms are undefined or
    biased where a gap is near 0. The exponents describe the limit of small gaps: given enough
    cells, the law L is multiplied by exp(kL), so that the second-order term does not bias them. If
    the law fits badly, the intervals are widened accordingly.
    """
    se = gaps[1:].std(axis=0, ddof=1)
    weights, total = se**-2.0, gaps @ se**-2.0
    if not abs(total[0]) > MIN_SIGNIFICANCE * total[1:].std():
        return None
    sign, A = float(np.sign(total[0])), np.column_stack([np.ones(len(se)), np.log(factors)])
    y = sign * gaps
    start = np.maximum(y[0], se)
    start_weights = (start / se)[:, None]
    initial = np.linalg.lstsq(A * start_weights, np.log(start) * start_weights[:, 0])[0]
    parameters, parameter_count = _solve_least_squares(A, y, weights, initial), A.shape[1]
    if len(se) >= parameter_count + MIN_SPARE_CELLS:
        first_order = np.exp(A @ parameters[0])
        A = np.column_stack([A, first_order / first_order.max()])
        parameters = _solve_least_squares(A, y, weights, np.append(parameters[0], 0))
    # The residuals of dependent cells are compared with their own bootstrap covariance.
    residuals = (y - np.exp(parameters @ A.T)) / se
    degrees_of_freedom = len(se) - A.shape[1]
    if degrees_of_freedom == 0:
        return PowerLaw(sign, parameters, np.nan, 1.0)
    variances, directions = np.linalg.eigh(np.cov(residuals[1:].T))
    leading = slice(-degrees_of_freedom, None)
    chi2 = float(np.sum((residuals[0] @ directions[:, leading]) ** 2 / variances[leading]))
    inflation = max(chi2 / degrees_of_freedom, 1) ** 0.5
    p_value = float(chdtrc(degrees_of_freedom, chi2))
    return PowerLaw(sign, parameters[:, :parameter_count], p_value, inflation)


def _solve_least_squares(A: Array, y: Array, weights: Array, initial: Array) -> Array:
    """Fit each row of y by exp(Aθ), with the Gauss–Newton method, and return θ for each."""
    parameters = np.tile(initial, (len(y), 1))
    for _ in range(100):
        fitted = np.exp(parameters @ A.T)
        information = np.einsum("sc,ci,cj->sij", weights * fitted**2, A, A)
        gradient = (weights * fitted * (y - fitted)) @ A
        step = (np.linalg.pinv(information, hermitian=True) @ gradient[..., None])[..., 0]
        largest_change = np.abs(step @ A.T).max(axis=1, keepdims=True)
        parameters += step / np.maximum(largest_change, 1)
        if largest_change.max() < 1e-8:
            break
    return parameters


def select_lam_index(gap_samples: Iterable[Array]) -> int:
    """Return the λ with the largest mean gap. Each item is sample × λ."""
    magnitudes = np.abs(np.mean([gaps[0] for gaps in gap_samples], axis=0))
    return int(np.nan_to_num(magnitudes, nan=-1).argmax())
