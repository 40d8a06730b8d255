"""Examples of `draw_labels(rng, scores)`, for the key `labels`."""

import numpy as np

from raysweep.arrays import Array


def draw_rectified_labels(rng: np.random.Generator, scores: Array) -> Array:
    """Return max(score, 0) plus Gaussian noise of standard deviation 0.3."""
    return np.maximum(scores, 0) + 0.3 * rng.standard_normal(len(scores))


def draw_count_labels(rng: np.random.Generator, scores: Array) -> Array:
    """Return Poisson counts with the mean log(1 + exp(2·score))."""
    return rng.poisson(np.logaddexp(0, 2 * scores)).astype(float)


def draw_probit_labels(rng: np.random.Generator, scores: Array) -> Array:
    """Return the class +1 with the probability Φ(2·score + 0.5), and otherwise −1."""
    return np.where(2 * scores + 0.5 > rng.standard_normal(len(scores)), 1.0, -1.0)


EXAMPLE_FUNCTIONS = {
    f"{__name__}.{function.__name__}": function
    for function in (draw_rectified_labels, draw_count_labels, draw_probit_labels)
}
"""These are not a user's code, so a stored study may name them without `trust_code`."""
