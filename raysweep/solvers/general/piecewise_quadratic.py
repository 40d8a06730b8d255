"""The dual form of the piecewise quadratic losses: the maximum of f(y − z) − hf²/2 over f.

The dual variable f of a row lies in [low, high]. At the maximum, it is the negative derivative of
the loss with respect to the score z.
"""

from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array
from raysweep.model.capabilities import LossCapabilities


class DualForm(NamedTuple):
    """The bounds on each row's dual variable, and h: 1 for a smooth loss and 0 otherwise."""

    low: Array
    high: Array
    h: float


def make_dual_form(loss: LossCapabilities, y: Array) -> DualForm:
    """Return the dual form of the hinge, absolute, Huber or squared loss for the labels `y`."""
    if loss.is_hinge:
        return DualForm(np.minimum(y, 0), np.maximum(y, 0), 0.0)
    bound = np.full_like(y, loss.threshold)
    return DualForm(-bound, bound, float(loss.is_smooth))


def perturb_labels(y: Array) -> Array:
    """Return `y` plus a tiny, deterministic perturbation, so that no two rows change state at once.

    Without it, a pivoting method can cycle on a discrete design.
    """
    return y + 1e-10 * compute_label_scale(y) * make_generic_vector(len(y))


def make_generic_vector(length: int) -> Array:
    """Return deterministic pseudorandom numbers in [1, 2), which satisfy no simple relation."""
    return np.random.default_rng(0).uniform(1, 2, length)


def compute_label_scale(y: Array) -> float:
    """Return the median magnitude of the nonzero labels, or 1 if all labels are zero."""
    magnitudes = np.sort(np.abs(y[y != 0]))
    return float(magnitudes[len(magnitudes) // 2]) if len(magnitudes) else 1.0


def compute_central_intercept(loss: LossCapabilities, y: Array, scores: Array) -> Array:
    """Return the midpoint of the b that minimise Σ loss(y, b + scores) over the last axis.

    The minimisers lie between two consecutive order statistics of the residuals. The result is NaN
    where Huber's loss has curvature at their midpoint, since its minimiser is then elsewhere.
    """
    residuals, row_count = np.sort(y - scores, axis=-1), y.shape[-1]
    if loss.is_hinge:  # With one class, the interval has one finite end.
        positive_count = np.count_nonzero(y > 0, axis=-1, keepdims=True)
        indices = np.clip(positive_count + np.array([-1, 0]), 0, row_count - 1)
    else:
        indices = np.array([(row_count - 1) // 2, row_count // 2])
    indices = np.broadcast_to(indices, (*residuals.shape[:-1], 2))
    low, high = np.moveaxis(np.take_along_axis(residuals, indices, axis=-1), -1, 0)
    min_width = 2 * (loss.threshold or 0) if loss.is_smooth else 0
    return np.where(high - low >= min_width, (low + high) / 2, np.nan)
