"""Statistical tests that rows have mean 0 and the stated covariance."""

from collections.abc import Iterable

import numpy as np

from raysweep.arrays import Array
from raysweep.model.sigma import DenseSigma, DiagonalSigma

Z_THRESHOLD = 6.5
"""The z-score above which a test rejects. Thousands of moments are tested, some heavy-tailed."""
MAX_PAIRED_COLUMNS = 1000
"""The number of leading columns whose pairwise correlations are tested."""
SPECTRUM_TOLERANCE = 0.1
"""The relative excess of variance along one direction that is too small to affect a verdict."""
_TAIL_COUNT = 30


def find_moment_mismatch(X: Array, sigma: DiagonalSigma | DenseSigma) -> str | None:
    """Describe how the rows of X differ from mean 0 and covariance `sigma`, or return None."""
    variances = sigma.variances
    if np.any(X[:, variances == 0]):
        return "a column that should have variance 0 is not 0"
    columns = np.flatnonzero(variances)
    scales = np.sqrt(variances[columns])
    X = X[:, columns] / scales
    if (j := _find_nonzero_mean(X)) is not None:
        return f"column {columns[j]} has mean {X[:, j].mean() * scales[j]:.3g}, not 0"
    if _find_nonzero_mean(X.mean(axis=1, keepdims=True)) is not None:
        return f"the entries have mean {(X * scales).mean():.3g}, not 0"
    squares = X**2 - 1
    if _find_wrong_variance(squares.mean(axis=1, keepdims=True), tolerance=0.005) is not None:
        return f"the entries have {squares.mean() + 1:.3g} times the variance they should have"
    if (j := _find_wrong_variance(squares, tolerance=0.02)) is not None:
        variance = (squares[:, j].mean() + 1) * scales[j] ** 2
        return f"column {columns[j]} has variance {variance:.3g}, not {scales[j] ** 2:.3g}"
    paired = X[:, :MAX_PAIRED_COLUMNS]
    correlation, expected = None, np.eye(paired.shape[1])
    if isinstance(sigma, DenseSigma):
        correlation = sigma.matrix[np.ix_(columns, columns)] / np.outer(scales, scales)
        expected = correlation[:MAX_PAIRED_COLUMNS, :MAX_PAIRED_COLUMNS]
    return (
        _find_pair_mismatch(paired, expected, columns)
        or _find_common_factor(X, correlation)
        or _find_diffuse_mismatch(paired, expected)
    )


def find_dependent_moment_mismatch(
    draws: Iterable[Array], sigma: DiagonalSigma | DenseSigma
) -> str | None:
    """Like `find_moment_mismatch`, for independent `draws` of X whose rows may be dependent.

    The standard errors come from the variation between draws, which supports only a few moments.
    """
    mean_variance = sigma.variances.mean()
    sum_variance = max(sigma.multiply_rows(np.ones(len(sigma.variances))).sum(), mean_variance)
    moments = []
    for X in draws:
        sums = X.sum(axis=1)
        moments.append([X.mean(), np.mean(X**2), sums @ sums / len(X)])
    ratios = np.array(moments) / [np.sqrt(mean_variance), mean_variance, sum_variance]
    mean, variance_ratio, sum_ratio = ratios.mean(axis=0)
    if _find_nonzero_mean(ratios[:, :1]) is not None:
        return f"the entries have mean {mean * np.sqrt(mean_variance):.3g}, not 0"
    if _find_nonzero_mean(ratios[:, 1:2] - 1, SPECTRUM_TOLERANCE) is not None:
        return f"the entries have {variance_ratio:.3g} times the variance they should have"
    if _has_positive_mean(ratios[:, 2] - 1, SPECTRUM_TOLERANCE):
        return f"the sum of the columns has {sum_ratio:.3g} times the variance it should have"
    return None


def _find_nonzero_mean(values: Array, tolerance: Array | float = 0.0) -> int | None:
    """Return the column whose absolute mean most significantly exceeds `tolerance`, if any."""
    variances = values.var(axis=0)
    # A sparse column may be constant in a sample, so the median variance is a lower bound.
    standard_errors = np.sqrt(np.maximum(variances, np.median(variances)) / len(values))
    excess = np.abs(values.mean(axis=0)) - Z_THRESHOLD * standard_errors - tolerance - 1e-9
    return int(excess.argmax()) if excess.max() > 0 else None


def _find_wrong_variance(squares: Array, tolerance: float) -> int | None:
    """Return a column of `squares`, the values x² − 1, whose mean is significantly nonzero.

    With heavy tails, a typical sample lacks the extremes that carry part of the variance, and
    underestimates its standard error too. So a deficit may also equal its largest values' share.
    """
    largest = np.sort(squares, axis=0)[-_TAIL_COUNT:]
    tail_mass = np.maximum(largest, 0).sum(axis=0) / len(squares)
    return _find_nonzero_mean(squares, tolerance + tail_mass * (squares.mean(axis=0) < 0))


def _has_positive_mean(values: Array, tolerance: float = 0.0) -> bool:
    return values.mean() > 0 and _find_nonzero_mean(values[:, None], tolerance) is not None


def _find_pair_mismatch(X: Array, expected: Array, columns: Array) -> str | None:
    """Detect one pair of standardised columns whose correlation differs from `expected`."""
    actual, squares = X.T @ X / len(X), X**2
    standard_errors = np.sqrt(np.maximum(squares.T @ squares / len(X), 1) / len(X))
    excess = np.triu(np.abs(actual - expected) - Z_THRESHOLD * standard_errors, 1)
    if excess.max() <= 0:
        return None
    i, j = np.unravel_index(excess.argmax(), excess.shape)
    return (
        f"columns {columns[i]} and {columns[j]} have correlation {actual[i, j]:.2f}, "
        f"not {expected[i, j]:.2f}"
    )


def _find_diffuse_mismatch(X: Array, expected: Array) -> str | None:
    """Detect many weak correlations: the residuals of one half of the rows recur in the other."""
    training, holdout = np.array_split(X, 2)
    residuals = np.triu(training.T @ training / len(training) - expected, 1)
    scores = np.einsum("ij,ij->i", holdout @ residuals, holdout) - np.sum(residuals * expected)
    if _has_positive_mean(scores):
        return "many pairs of columns are slightly more or less correlated than they should be"
    return None


def _find_common_factor(X: Array, correlation: Array | None) -> str | None:
    """Detect excess variance along one direction. A `correlation` of None is the identity.

    The sum of the columns is tested directly, since a signal with a nonzero mean is aligned with
    it. The leading principal component is estimated on half of the rows and tested on the rest.
    Unlike a bound on the top sample eigenvalue, that is valid for heavy tails and sparse rows.
    """
    if X.shape[1] == 1:
        return None
    training, holdout = np.array_split(X, 2)
    for name, rows, direction in (
        ("sum of the columns", X, np.ones(X.shape[1])),
        ("leading principal component", holdout, _estimate_top_direction(training, correlation)),
    ):
        expected = direction @ (direction if correlation is None else correlation @ direction)
        # The lower bound absorbs rounding errors in the null space of a singular covariance.
        ratios = (rows @ direction) ** 2 / max(expected, 1e-6 * direction @ direction)
        if _has_positive_mean(ratios - 1, SPECTRUM_TOLERANCE):
            return (
                f"a common factor correlates many pairs of columns: the {name} has "
                f"{ratios.mean():.3g} times the variance it should have"
            )
    return None


def _estimate_top_direction(X: Array, correlation: Array | None) -> Array:
    """Estimate the direction in which the variance of X most exceeds that under `correlation`."""
    from scipy.linalg import cholesky, solve_triangular
    from scipy.sparse.linalg import LinearOperator, eigsh

    p = X.shape[1]
    if correlation is not None:
        factor = cholesky(correlation + 0.01 * np.eye(p), lower=True)
        X = solve_triangular(factor, X.T, lower=True).T
    # Without this truncation, a few extreme rows or entries would determine the direction.
    X = np.clip(X, -10, 10)
    X /= np.sqrt(np.maximum(np.mean(X**2, axis=1, keepdims=True), 1))
    # The shift by the identity keeps the iteration defined if X is 0.
    operator = LinearOperator((p, p), lambda vector: vector + X.T @ (X @ vector), dtype=float)
    start = np.random.default_rng(0).standard_normal(p)
    direction = eigsh(operator, k=1, v0=start, tol=0.01)[1][:, 0]
    return direction if correlation is None else solve_triangular(factor.T, direction)
