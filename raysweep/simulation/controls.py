"""Control variates: functions of a replicate whose mean is exactly 0.

Each relies only on the moments that the `Sample` states, never on the theory. The controls of the
noise have mean 0 given X, so they hold for every design. The letters are those of
docs/statistics.md: G = XᵀX, and ξ is the noise, of variance σ².
"""

import numpy as np

from raysweep.arrays import Array
from raysweep.metrics.fit_stack import FitStack
from raysweep.model.sigma import DiagonalSigma
from raysweep.simulation.sample_statistics import OutputStatistics
from raysweep.solvers.estimator import Estimator

SECOND_SHIFT_FACTOR = 3
"""A second ridge, with this multiple of the shift, improves the fit to other estimators."""

CONTROL_NAMES = (
    "ridge_variance",
    "ridge_cross",
    "threshold_risk",
    "stein",
    "weighted_signal_energy",
    "noise_energy",
    "signal_energy",
    "signal_pairs",
    "signal_noise",
    "support_noise",
    "ridge_shift",
    "ridge_fit",
    "design_energy",
    "shrunk_ridge_variance",
    "column_noise",
)
"""In order of priority: with few replicates, the analysis uses only the first few."""


def needs_spectrum(estimator: Estimator) -> bool:
    """Return whether the estimator should share `Problem.tridiagonal` with the controls."""
    return estimator.is_least_squares


def compute_control_variates(fits: FitStack) -> tuple[tuple[str, ...], Array]:
    """Return the names of the controls and their values, with the shape (replicate, λ, control).

    The names are the same in every replicate of a cell. Each control is summed over the outputs.
    """
    draws, has_intercept = fits.draws, fits.estimator.intercept
    if (beta := draws.first.sample.beta) is None:
        return (), np.empty((*fits.is_ok.shape, 0))
    if (key := f"controls, intercept={has_intercept}") not in draws.cache:
        indices = [...] if beta.ndim == 1 else [(..., k) for k in range(beta.shape[1])]
        draws.cache[key] = [OutputStatistics(draws, index, has_intercept) for index in indices]
    by_output = [_compute_output_controls(fits, statistics) for statistics in draws.cache[key]]
    names = tuple([name for name in CONTROL_NAMES if name in by_output[0]])
    values = np.zeros((len(names), *fits.is_ok.shape))
    for controls in by_output:
        for rows, name in zip(values, names, strict=True):
            rows += controls[name]
    return names, values.transpose(1, 2, 0)


def _compute_output_controls(fits: FitStack, statistics: OutputStatistics) -> dict[str, Array]:
    """Return the controls of one output, each of which broadcasts to (replicate, λ)."""
    sample, estimator, values = fits.draws.first.sample, fits.estimator, dict(statistics.controls)
    if sample.noise is None or not (variance := sample.noise_variance):
        return values
    if sample.has_gaussian_noise and estimator.is_least_squares and _get_l1_ratio(estimator) == 1:
        coef = fits.coef[statistics.output_index]
        terms = (coef - statistics.beta[:, None]) * statistics.noise_products[:, None]
        values["stein"] = terms.sum(axis=2) - variance * _count_degrees_of_freedom(coef)
    # On a large X, the tridiagonal form costs more than a short path, and only ridge gains enough.
    if not _is_ridge(estimator) and min(sample.X.shape) > 400 + 50 * len(fits.lam):
        return values | {"column_noise": statistics.column_noise}
    if _has_threshold_control(fits):
        from raysweep.simulation.threshold_control import compute_threshold_control

        l1_ratio = _get_l1_ratio(estimator)
        values["threshold_risk"] = compute_threshold_control(fits, statistics, l1_ratio)
    return values | _compute_ridge_controls(fits, statistics, variance)


def _has_threshold_control(fits: FitStack) -> bool:
    """Return whether `threshold_risk` has mean 0, and gains more than its inverse costs."""
    sample, estimator = fits.draws.first.sample, fits.estimator
    rows, p = sample.X.shape
    return (
        estimator.is_least_squares
        and estimator.is_sparse
        and sample.has_gaussian_noise
        and sample.y.ndim == 1
        and p <= rows
        and isinstance(sample.sigma, DiagonalSigma)
        and bool(sample.sigma.variances.all())
        and not fits.draws.first.model.signal.is_random
    )


def _compute_ridge_controls(
    fits: FitStack, statistics: OutputStatistics, variance: float
) -> dict[str, Array]:
    from raysweep.simulation.control_kernels import compute_ridge_terms  # Loads Numba.

    T, is_ridge = statistics.problems.tridiagonal, _is_ridge(fits.estimator)
    shifts = _compute_shifts(fits, statistics, variance)
    if not is_ridge:
        shifts = np.hstack([shifts, SECOND_SHIFT_FACTOR * shifts])
    V = statistics.rotated_vectors
    terms = compute_ridge_terms(T.bands, V, shifts, float(variance), T.is_wide)
    names, count = ("ridge_variance", "ridge_cross", "ridge_fit", "ridge_shift"), len(fits.lam)
    values = dict(zip(names, terms[:, :, :count], strict=True))
    return values if is_ridge else values | {"shrunk_ridge_variance": terms[0, :, count:]}


def _compute_shifts(fits: FitStack, statistics: OutputStatistics, variance: float) -> Array:
    """Return at each λ the shift of a ridge with about the shrinkage of the estimator."""
    sample, a = fits.draws.first.sample, _get_l1_ratio(fits.estimator)
    eigenvalue, mean_square = statistics.mean_eigenvalue, statistics.beta_mean_square
    # |u| has the slope of u²/(2·typical_u) at a typical coefficient u = √n β̂_j.
    typical_u = np.sqrt(sample.n * (mean_square + variance / eigenvalue))
    shifts = fits.estimator.get_equivalent_lam(fits.lam) * (sample.n * (1 - a + a / typical_u))
    # Outside these bounds, rounding errors would dominate the centred forms.
    return np.minimum(np.maximum(shifts, 1e-5 * eigenvalue), 1e4 * eigenvalue)


def _is_ridge(estimator: Estimator) -> bool:
    return estimator.is_least_squares and not estimator.is_sparse


def _get_l1_ratio(estimator: Estimator) -> float:
    """Return the ℓ1 ratio of an elastic net. Any other estimator is approximated by ridge."""
    penalty = estimator.penalty_capabilities
    return (penalty.l1_ratio or 0.0) if penalty.is_elastic_net else 0.0


def _count_degrees_of_freedom(coef: Array) -> Array:
    """Return the rank of the columns that the lasso selects, at each λ.

    They are linearly independent, except that duplicate columns get equal coefficients. Under
    Gaussian noise, no other two coefficients have the same magnitude.
    """
    magnitudes = np.abs(coef)
    magnitudes.sort(axis=-1)
    return (magnitudes[..., 1:] > magnitudes[..., :-1]).sum(axis=-1) + (magnitudes[..., 0] > 0)
