"""A user's labels: the function that draws them, and the joint law of a score and its label."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError

LABEL_NAMES = ("linear", "sign", "logistic")
SAMPLE_COUNT = 3 * 2**18
STRATUM_COUNT, GROUP_COUNT = 32, 32
"""The intervals of the score, and the ranges of real-valued labels within each."""
OVERDISPERSION = 1.4
"""Scores are drawn this much wider and reweighted, for links that grow fast in the tails."""
MAX_RELATIVE_ERROR = 0.04
"""If the standard error of E y² exceeds this fraction of it, the labels count as heavy-tailed."""


class LabelMoments(NamedTuple):
    """E y, E y², and whether a few draws dominate the latter."""

    mean: float
    mean_square: float
    is_heavy_tailed: bool


class LabelMixture(NamedTuple):
    """The joint law of a score t and its label y, as normal components along the last axis.

    A component has the means `t` and `y`, and the (co)variances `tt`, `ty` and `yy`.
    """

    weight: Array
    t: Array
    y: Array
    tt: Array
    ty: Array
    yy: Array

    def compute_label_moments(self) -> tuple[Array, Array, Array]:
        """Return E y, E ty and E y²."""
        mean, product = np.vecdot(self.weight, self.y), self.t * self.y + self.ty
        return mean, np.vecdot(self.weight, product), np.vecdot(self.weight, self.y**2 + self.yy)


@dataclass(frozen=True, eq=False)
class Channel:
    """The distribution of a label given its score, defined by `function(rng, scores)`.

    Attributes:
        function: The user's function.
        name: Its name in messages.
        digest: A hash of its code, and of its labels for fixed scores.
        negative_class: The value, 0 or −1, that it returns for the class −1; None if the labels
            are real-valued.
    """

    function: Callable[..., Any]
    name: str
    digest: str = ""
    negative_class: int | None = None
    _moments: dict[float, LabelMoments] = field(default_factory=dict, init=False, repr=False)

    def identity(self) -> object:
        return "channel", self.digest

    def draw_labels(self, rng: np.random.Generator, scores: Array) -> Array:
        """Return one label for each of `scores`. Class labels are ±1."""
        subject = f"The result of {self.name}(rng, scores)"
        y = validation.validate_array(subject, self.function(rng, scores.copy()), 1)
        if y.shape != scores.shape:
            raise InputError(f"{subject} must have the shape {scores.shape}; got {y.shape}.")
        if self.negative_class is None:
            return y.copy()  # The user code may retain its array.
        if not (is_valid := (y == 1) | (y == 0) | (y == self.negative_class)).all():
            raise InputError(
                f"{subject} must be the classes {self.negative_class} and 1, as in its trial "
                f"draws; got {y[~is_valid][0]:g}."
            )
        labels = np.where(y == 1, 1.0, -1.0)
        if self.negative_class and (is_tied := y == 0).any():  # np.sign of a score of exactly 0.
            labels[is_tied] = rng.choice([-1.0, 1.0], is_tied.sum())
        return labels

    def build_mixture(self, variance: float, sample_count: int = SAMPLE_COUNT) -> LabelMixture:
        """Estimate the joint law for scores N(0, `variance`), from draws with a fixed seed.

        Each component has the first two moments of a group of draws, so the mixture has those of
        all draws.
        """
        weights, t, y = self._draw_strata(variance, sample_count)
        if self.negative_class is not None:
            group_count, groups = 2, (y > 0).astype(int)
        else:
            group_count, order = GROUP_COUNT, y.argsort(axis=1)
            weights, t, y = (np.take_along_axis(x, order, 1) for x in (weights, t, y))
            groups = assign_label_groups(y, group_count)
        index = (groups + group_count * np.arange(STRATUM_COUNT)[:, None]).ravel()
        weights, t, y = weights.ravel(), t.ravel(), y.ravel()
        masses = np.bincount(index, weights, STRATUM_COUNT * group_count)

        def average_groups(values: Array) -> Array:
            return np.bincount(index, weights * values, len(masses)) / np.maximum(masses, 1e-300)

        t_means, y_means = average_groups(t), average_groups(y)
        t, y = t - t_means[index], y - y_means[index]
        # An empty group has the weight 0, but its label must be in the domain of the loss.
        y_means[masses == 0] = 1
        return LabelMixture(masses, t_means, y_means, *map(average_groups, (t * t, t * y, y * y)))

    def estimate_moments(self, variance: float) -> LabelMoments:
        """Estimate the moments of the labels for scores N(0, `variance`)."""
        if variance not in self._moments:
            weights, _, y = self._draw_strata(variance, SAMPLE_COUNT // 4)
            terms = weights * y**2
            error = (terms.var(axis=1).sum() * terms.shape[1]) ** 0.5
            self._moments[variance] = LabelMoments(
                float(np.vdot(weights, y)),
                float(terms.sum()),
                bool(error > MAX_RELATIVE_ERROR * terms.sum()),
            )
        return self._moments[variance]

    def _draw_strata(self, variance: float, sample_count: int) -> tuple[Array, Array, Array]:
        """Return the weights, the scores and the labels, with one row per interval of scores."""
        from scipy.special import ndtri

        z = OVERDISPERSION * ndtri((np.arange(sample_count) + 0.5) / sample_count)
        z = z.reshape(STRATUM_COUNT, -1)
        weights, t = np.exp(z**2 * (OVERDISPERSION**-2 - 1) / 2), z * variance**0.5
        # The function gets the intervals interleaved, in case it treats rows by their index.
        y = self.draw_labels(np.random.default_rng(0), t.T.ravel())
        return weights / weights.sum(), t, y.reshape(-1, STRATUM_COUNT).T.copy()


def assign_label_groups(labels: Array, group_count: int) -> Array:
    """Split each row of `labels`, which is sorted, into up to `group_count` ranges.

    A range is narrow both in probability and in its distance from the median on a logarithmic
    scale. Otherwise a normal component would merge outliers with regular labels.
    """
    count = labels.shape[1]
    levels = np.arcsin(np.sqrt((np.arange(count) + 0.5) / count)) * 2 / np.pi
    deviations = labels - labels[:, count // 2, None]
    scales = (labels[:, 3 * count // 4] - labels[:, count // 4]) / 2
    scales = np.where(scales > 0, scales, np.abs(deviations).mean(axis=1) + 1e-300)
    positions = np.arcsinh(deviations / scales[:, None]).clip(-8, 8)
    positions = (positions - positions[:, :1]) / (np.ptp(positions, axis=1, keepdims=True) + 1e-300)
    return ((0.3 * levels + 0.7 * positions) * group_count).astype(int)


def is_class_valued(labels: str | Channel) -> bool:
    """Return whether `labels`, the name of a kind of labels or a channel, gives the classes ±1."""
    if isinstance(labels, Channel):
        return labels.negative_class is not None
    return labels not in ("linear", "numeric")
