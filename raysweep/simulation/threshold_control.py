"""The control variate `threshold_risk`: the risk of a soft-thresholded, debiased ridge fit.

Given X and Gaussian noise ξ, each coordinate z_j of a debiased ridge fit is normal with a known
mean and variance, so Σ_j (prox(z_j) − β0_j)² has an exact conditional mean. That holds for any
thresholds and ridge weights that do not depend on ξ. They are chosen by a rough state evolution,
so that z resembles the debiased lasso, and one inverse serves the whole path.

Inside this module, column j is divided by its expected norm √(rows · Σ_jj), and ξ by σ.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from raysweep.arrays import Array
from raysweep.jit import FASTMATH_SUMS, kernel
from raysweep.metrics.fit_stack import FitStack
from raysweep.model.population import Population
from raysweep.simulation.sample_statistics import OutputStatistics
from raysweep.solvers.gram import allocate_aligned_zeros
from raysweep.solvers.sweep import SIZE_MULTIPLE, sweep_matrix
from raysweep.solvers.tile import multiply_into

_MAX_DEVIATE = 7.0
_EXP_COEFFICIENTS = np.array([1 / math.factorial(k) for k in range(12, -1, -1)])
_MAX_VARIANCE_INFLATION = 200.0
"""The limit on H_jj (H⁻¹)_jj, which multiplies the rounding errors of the inverse."""
_STATE_EVOLUTION_STEPS = 40
_MIN_DEBIASING_FACTOR = 1e-2
"""A column that is nearly 0 in the sample is left out, since rounding would dominate its term."""


def _fit_mills_ratio() -> Array:
    """Return Φ(−x)/φ(x) up to `_MAX_DEVIATE` as a polynomial in 4/(4 + x), highest power first."""

    def compute_ratio(t: Array) -> Array:
        return math.sqrt(math.pi / 2) * erfcx((4 / t - 4) / math.sqrt(2))

    series = Chebyshev.interpolate(compute_ratio, 12, [4 / (4 + _MAX_DEVIATE), 1])
    return series.convert(kind=Polynomial).coef[::-1].copy()


_MILLS_COEFFICIENTS = _fit_mills_ratio()


class _Surrogate(NamedTuple):
    """The parameters of z. The last three have the shape (λ, p)."""

    column_norms: Array
    beta: Array
    ridge_weights: Array
    thresholds: Array
    shrinkage: Array
    prior_fields: Array


_SURROGATES: WeakKeyDictionary[Population, dict[tuple[float, bytes], _Surrogate]]
_SURROGATES = WeakKeyDictionary()


def compute_threshold_control(
    fits: FitStack, statistics: OutputStatistics, l1_ratio: float
) -> Array:
    """Return the control of each replicate at each λ, for one output with Gaussian noise."""
    draw = fits.draws.first
    cached = _SURROGATES.setdefault(draw.population, {})
    if (key := (l1_ratio, fits.lam.tobytes())) not in cached:
        cached[key] = _build_surrogate(fits, l1_ratio)
    assert draw.sample.noise_variance
    scales = math.sqrt(draw.sample.noise_variance) * cached[key].column_norms
    noise_products = statistics.fitted_noise_products / scales
    return _compute_controls(statistics.problems.smaller_grams, noise_products, cached[key])


def _build_surrogate(fits: FitStack, l1_ratio: float) -> _Surrogate:
    sample, population = fits.draws.first.sample, fits.draws.first.population
    sigma, rows = math.sqrt(sample.noise_variance or 1.0), len(sample.X)
    norms = np.sqrt(rows * population.sigma.variances)
    beta = population.beta * norms / sigma
    l1_weights = np.outer(fits.lam * l1_ratio * math.sqrt(sample.n) / sigma, 1 / norms)
    l2_weights = np.outer(fits.lam * (1 - l1_ratio) * sample.n, norms**-2.0)
    g, probabilities, means = _run_state_evolution(beta, l1_weights, l2_weights, rows)
    shrinkage = 1 / (1 + l2_weights / g[:, None])
    # The inverse is matched to a λ with a large, uncertain support, where other controls are weak.
    uncertainty = (probabilities * (1 - probabilities)).sum(axis=1)
    index = (uncertainty * probabilities.sum(axis=1)).argmax()
    slopes = np.clip(probabilities[index] * shrinkage[index], 0.05, 0.9)
    curvature = max(g[index], 0.2)
    prior_fields = ((means - beta) * curvature / slopes).astype(np.float32)
    weights = curvature * (1 / slopes - 1)
    return _Surrogate(norms, beta, weights, l1_weights / g[:, None], shrinkage, prior_fields)


@kernel(no_cpython_wrapper=True, inline="always")
def _compute_ramp_moments(x: float) -> tuple[float, float, float]:
    """Return P(u > 0), E u and E u² for u = max(z, 0) and z ~ N(x, 1), within 1e-9.

    It uses polynomials alone, so that a loop over it is vectorised.
    """
    x = x if x > -_MAX_DEVIATE else -_MAX_DEVIATE
    magnitude = abs(x) if x < _MAX_DEVIATE else _MAX_DEVIATE
    t, exponent, ratio, pdf = 4 / (4 + magnitude), -magnitude * magnitude / 64, 0.0, 0.0
    for k in range(len(_MILLS_COEFFICIENTS)):
        ratio, pdf = ratio * t + _MILLS_COEFFICIENTS[k], pdf * exponent + _EXP_COEFFICIENTS[k]
    for _ in range(5):
        pdf *= pdf
    pdf *= 1 / math.sqrt(2 * math.pi)
    cdf = 1 - ratio * pdf if x > 0 else ratio * pdf
    return cdf, x * cdf + pdf, (x * x + 1) * cdf + x * pdf


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True, forceinline=True)
def _compute_soft_threshold_moments(mean: float, sd: float, t: float) -> tuple[float, float, float]:
    """Return P(u ≠ 0), E u and E u² for u = soft(z, t) and z ~ N(mean, sd²)."""
    inverse = 1 / sd
    up = _compute_ramp_moments((mean - t) * inverse)
    down = _compute_ramp_moments((-mean - t) * inverse)
    return up[0] + down[0], sd * (up[1] - down[1]), sd * sd * (up[2] + down[2])


@kernel(fastmath=FASTMATH_SUMS)
def _run_state_evolution(
    beta: Array, l1_weights: Array, l2_weights: Array, rows: int
) -> tuple[Array, Array, Array]:
    """Return g = 1 − df/rows at each λ, and each coefficient's P(β̂_j ≠ 0) and E β̂_j."""
    g = np.ones(len(l1_weights))
    probabilities, means = np.empty_like(l1_weights), np.empty_like(l1_weights)
    for row in range(len(g) - 1, -1, -1):
        curvature = sd = 1.0
        for _ in range(_STATE_EVOLUTION_STEPS):
            df = risk = 0.0
            for j in range(len(beta)):
                t, c = l1_weights[row, j] / curvature, 1 / (1 + l2_weights[row, j] / curvature)
                probability, first, second = _compute_soft_threshold_moments(beta[j], sd, t)
                probabilities[row, j], means[row, j] = probability, c * first
                df += c * probability
                risk += c * c * second - 2 * c * first * beta[j] + beta[j] ** 2
            g[row], next_sd = curvature, math.sqrt(1 + max(risk, 0.0) / rows)
            step = max(1 - df / rows, 0.01) - curvature
            if abs(step) + abs(next_sd / sd - 1) < 0.01:
                break
            curvature, sd = curvature + 0.4 * step, next_sd
    return g, probabilities, means


@kernel(fastmath=FASTMATH_SUMS)
def _compute_controls(grams: Array, noise_products: Array, surrogate: _Surrogate) -> Array:
    (count, p), (lam_count, _) = noise_products.shape, surrogate.thresholds.shape
    size, d = -(-p // SIZE_MULTIPLE) * SIZE_MULTIPLE, surrogate.ridge_weights
    # Single precision halves the time. The ridge weights keep H = G + diag d well conditioned.
    buffer = allocate_aligned_zeros(size + lam_count, size, surrogate.prior_fields)
    A, field_products = buffer[:size], buffer[size:]
    controls, moments, scales = np.zeros((count, lam_count)), np.empty((5, p)), np.empty(p)
    for j in range(p):
        scales[j] = 1 / surrogate.column_norms[j]
    for r in range(count):
        A.fill(0)
        for i in range(p):
            for j in range(p):
                A[i, j] = grams[r, i, j] * scales[i] * scales[j]
        for i in range(size):
            A[i, i] += d[i] if i < p else 1
        for i in range(p):
            moments[0, i] = A[i, i]
        sweep_matrix(A)
        # Whether it is well conditioned depends on X alone, so the mean stays 0.
        if _fill_noise_moments(A, d, noise_products[r], scales, moments):
            multiply_into(field_products, surrogate.prior_fields, A[:p], -1, False)
            _sum_centered_errors(field_products, moments, surrogate, controls[r])
    return controls


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True, _nrt=False)
def _fill_noise_moments(
    A: Array, d: Array, noise_products: Array, scales: Array, moments: Array
) -> bool:
    """Describe each z_j given X, where A is −R = −H⁻¹. Return whether H is well conditioned.

    On entry, the first row of `moments` is diag H. On exit, its rows are diag R, the factor that
    debiases z_j, the noise in z_j, its standard deviation, and the column's weight in the risk.
    """
    for i in range(len(d)):
        product = weighted_squares = 0.0
        for j in range(len(d)):
            product -= A[i, j] * noise_products[j]
            weighted_squares += d[j] * A[i, j] * A[i, j]
        diagonal = -np.float64(A[i, i])
        if not 0 < diagonal * moments[0, i] < _MAX_VARIANCE_INFLATION:
            return False
        bias, variance = 1 - d[i] * diagonal, diagonal - weighted_squares
        is_used = bias > _MIN_DEBIASING_FACTOR and variance > 0
        factor = 1 / bias if is_used else 0.0
        moments[0, i], moments[1, i], moments[2, i] = diagonal, factor, product * factor
        moments[3, i] = math.sqrt(variance) * factor if is_used else 1.0
        moments[4, i] = scales[i] ** 2 if is_used else 0.0
    return True


@kernel(fastmath=FASTMATH_SUMS, no_cpython_wrapper=True, _nrt=False)
def _sum_centered_errors(
    field_products: Array, moments: Array, surrogate: _Surrogate, totals: Array
) -> None:
    diagonal, factors, noise = moments[0], moments[1], moments[2]
    beta, prior_fields = surrogate.beta, surrogate.prior_fields
    for row in range(len(totals)):
        total = 0.0
        for j in range(len(beta)):
            field = field_products[row, j] - prior_fields[row, j] * diagonal[j]
            mean = beta[j] + field * factors[j]
            t, c = surrogate.thresholds[row, j], surrogate.shrinkage[row, j]
            _, first, second = _compute_soft_threshold_moments(mean, moments[3, j], t)
            z = mean + noise[j]
            u = z - t if z > t else z + t if z < -t else 0.0
            total += moments[4, j] * c * (c * (u * u - second) - 2 * beta[j] * (u - first))
        totals[row] = total
