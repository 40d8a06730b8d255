"""Statistical tests that the rows of a design are independent.

Each test compares rows of the same draw with rows of two different draws, which are independent by
construction. If the rows are independent, exchanging row i between two draws does not change the
distribution. The tests rely on that symmetry alone, so they hold for heavy tails, discrete entries
and any mean or covariance.
"""

import math

import numpy as np

from raysweep.arrays import Array

Z_THRESHOLD = 7.0
"""The z-score above which a test rejects. Its tail probability is at most about 2·10⁻¹¹."""
CORRELATION_TOLERANCE = 0.02
"""The correlation between rows at one lag that is too small to affect a verdict."""
SQUARED_CORRELATION_TOLERANCE = 0.1
"""The same, for the sum of a row's squared correlations with all other rows."""

_MAX_ROWS = 100_000
_MAX_ENTRIES = 500_000
_MIN_COLUMNS = 16
_CANDIDATE_LAG_COUNT = 8
_BLOCK_ROWS = 256


def subsample_columns(X: Array) -> Array:
    """Return a copy of evenly spaced columns of one draw, small enough to test quickly."""
    X = X[:_MAX_ROWS]
    column_count = max(_MIN_COLUMNS, _MAX_ENTRIES // len(X))
    return X[:, :: math.ceil(X.shape[1] / column_count)].copy()


def find_row_dependence(draws: Array) -> str | None:
    """Describe the dependence between the rows of a draw, or return None if none is detected.

    `draws` has the shape (draw count, n, column count).
    """
    draws = draws[: len(draws) // 2 * 2]
    if len(draws) == 0 or draws.shape[1] == 1:
        return None
    if message := _find_duplicates(draws):
        return message
    scales = draws.std(axis=(0, 1))
    draws = ((draws - draws.mean(axis=(0, 1))) / np.where(scales > 0, scales, 1)).astype(np.float32)
    differences = draws[::2] - draws[1::2]
    return (
        _find_serial_correlation(differences)
        or _find_shared_offset(differences)
        or _find_unordered_dependence(draws)
    )


def _is_significant(terms: Array, tolerance: float) -> bool:
    """Return whether the absolute sum of symmetric `terms` significantly exceeds `tolerance`."""
    terms = terms.astype(float)
    return bool(abs(terms.sum()) - tolerance > Z_THRESHOLD * math.sqrt(np.sum(terms**2)))


def _find_duplicates(draws: Array) -> str | None:
    """Detect rows that repeat within a draw more often than between draws."""
    weights = np.random.default_rng(0).standard_normal(draws.shape[2])
    # Unlike a BLAS product, this sum is rounded identically in every row.
    keys = (draws * weights).sum(axis=2)
    within_count = between_count = 0
    for pair in keys.reshape(-1, 2, keys.shape[1]):
        values, counts = zip(*(np.unique(key, return_counts=True) for key in pair), strict=True)
        within_count += int(np.count_nonzero(np.concatenate(counts) > 1))
        between_count += len(np.intersect1d(values[0], values[1], assume_unique=True))
    # For independent rows, P(a value occurs twice in a draw) ≤ P(it occurs in both draws).
    if within_count - 2 * between_count > Z_THRESHOLD * math.sqrt(within_count + 4 * between_count):
        fraction = np.mean(np.diff(np.sort(keys)) == 0)
        return f"{fraction:.0%} of the rows of a draw are duplicates of other rows"
    return None


def _find_serial_correlation(differences: Array) -> str | None:
    """Detect a correlation between rows i and i + lag. An FFT selects the lags to test."""
    from scipy import fft

    n = differences.shape[1]
    length = fft.next_fast_len(2 * n, real=True)
    power = (np.abs(fft.rfft(differences, length, axis=1)) ** 2).sum(axis=(0, 2), dtype=float)
    sums = fft.irfft(power, length)[:n]
    scores = np.abs(sums[1:]) / np.sqrt(np.arange(n - 1, 0, -1))
    for lag in 1 + np.argsort(-scores)[:_CANDIDATE_LAG_COUNT]:
        products = np.einsum("dij,dij->di", differences[:, lag:], differences[:, :-lag])
        perfect_sum = sums[0] * (n - lag) / n
        # Centring each column of a draw gives the harmless correlation −1/(n − 1).
        tolerance = CORRELATION_TOLERANCE + (sums[lag] < 0) / (n - 1)
        if _is_significant(products, tolerance * perfect_sum):
            return f"rows at lag {lag} have correlation {sums[lag] / perfect_sum:.2f}"
    return None


def _find_shared_offset(differences: Array) -> str | None:
    """Detect a weak positive correlation between all rows, which inflates column means."""
    previous_sums = np.cumsum(differences[:, :-1], axis=1)
    products = np.einsum("dij,dij->di", differences[:, 1:], previous_sums)
    sum_of_squares = float(np.sum(differences**2, dtype=float))
    # The tolerance corresponds to 1.5 times the variance of a column mean.
    if products.sum() > 0 and _is_significant(products, sum_of_squares / 4):
        correlation = 2 * products.sum() / (sum_of_squares * (differences.shape[1] - 1))
        return f"the rows of a draw have an average correlation of {correlation:.2g}"
    return None


def _find_unordered_dependence(draws: Array) -> str | None:
    """Compare the squared inner products of rows within draws and between draws.

    This detects dependence at no fixed lag: shuffled clusters, near duplicates, a covariance that
    changes between draws, or orthogonalised draws.
    """
    _, n, column_count = draws.shape
    block_count = math.ceil(n / _BLOCK_ROWS)
    size = n // block_count
    indices = np.random.default_rng(0).permutation(n)[: block_count * size]
    terms = []
    for block in indices.reshape(block_count, size):
        rows = draws[:, block].reshape(-1, 2 * size, column_count)
        squares = (rows @ rows.transpose(0, 2, 1)).reshape(-1, 2, size, 2, size) ** 2
        contrast = squares[:, 0, :, 0] + squares[:, 1, :, 1]
        contrast -= squares[:, 0, :, 1] + squares[:, 1, :, 0]
        terms.append(np.tril(contrast, -1).sum(axis=2))
    # The sum of the terms if each row's squared correlations with all others added up to 1.
    unit_sum = len(draws) * len(indices) * (size - 1) / 2 * column_count**2 / (n - 1)
    # Standardising each column of a draw contributes the harmless terms in 1/n and 1/p.
    tolerance = SQUARED_CORRELATION_TOLERANCE + 2 / n + 3 / column_count
    if _is_significant(np.array(terms), tolerance * unit_sum):
        direction = "more" if np.sum(terms) > 0 else "less"
        return f"rows of the same draw are {direction} collinear than rows of different draws"
    return None
