"""The choice of the placements of β0 over which the per-row equations average."""

import numpy as np

from raysweep.arrays import Array

CANDIDATES_PER_PLACEMENT = 16


def select_placements(X: Array, signals: Array, count: int) -> Array:
    """Return `count` columns of `signals`, at evenly spaced ranks of the signal strength ‖Xβ0‖.

    The strength explains much of a metric's variation, so this is more precise than a random
    choice. The columns are in order of increasing strength.
    """
    candidates = signals[:, : count * CANDIDATES_PER_PLACEMENT]
    blocks = np.array_split(candidates, CANDIDATES_PER_PLACEMENT, axis=1)
    strengths = np.concatenate([np.linalg.norm(X @ block, axis=0) for block in blocks])
    ranks = (np.arange(count) + 0.5) * len(strengths) / count
    return candidates[:, np.argsort(strengths, kind="stable")[ranks.astype(int)]]


def estimate_standard_error(samples: Array, signal_count: int) -> Array:
    """Return the standard error of the mean of each row of `samples`.

    The columns follow `select_placements`. Its candidates, of `signal_count` available, are a
    random sample. The selection is a systematic sample of them, whose variance is estimated from
    successive differences.
    """
    count = samples.shape[1]
    candidate_count = min(signal_count, count * CANDIDATES_PER_PLACEMENT)
    samples = np.where(np.isinf(samples), 0, samples)
    variance = np.mean(np.diff(samples) ** 2, axis=1) / 2 * (1 / count - 1 / candidate_count)
    return np.sqrt(variance + np.var(samples, axis=1, ddof=1) / candidate_count)
