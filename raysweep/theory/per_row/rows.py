"""The rows' side of the per-row equations: averages over the draw of a row and over its label."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln, ndtr

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import NoiseMixture
from raysweep.model.capabilities import LossCapabilities
from raysweep.model.channel import Channel, is_class_valued
from raysweep.model.table_model import TableModel
from raysweep.theory.per_row.channel import list_channel_components
from raysweep.theory.per_row.loss_integrals import LossMoments, get_slope_at_zero, integrate_loss
from raysweep.theory.per_row.sites import Cavities

MAX_NOISE_COMPONENTS = 24


class LabelComponent(NamedTuple):
    """With probability `weight`, a row's label is N(y, variance). Arrays are row × placement."""

    weight: Array | float
    y: Array
    variance: Array | float = 0.0


class RowResponse(NamedTuple):
    """The mean F₁ and the variance of a row's negative loss derivative, and its stiffness K."""

    gradient_mean: Array
    gradient_variance: Array
    stiffness: Array


@dataclass(frozen=True, eq=False)
class SampledRows:
    """The rows of `table` under a loss.

    Attributes:
        table: The table, for its sampling scheme and its type of labels.
        loss: The closed form of the loss.
        truth: Each row's target, or its true score for each placement.
        weights: The fraction of the table that each row represents.
        label_scale: The typical magnitude of a label.
    """

    table: TableModel
    loss: LossCapabilities
    truth: Array
    weights: Array
    label_scale: float

    @property
    def has_classes(self) -> bool:
        """Whether the labels are ±1."""
        return is_class_valued(self.table.labels)

    @property
    def rho(self) -> float:
        """The expected number n/N of copies of a row in a sample."""
        return self.table.n / len(self.table.X)

    def compute_response(self, cavities: Cavities) -> RowResponse:
        """Return the response of each row, given its leave-out score."""
        F1, F2, K = np.zeros((3, *cavities.mu.shape))
        for count, weight, _, moments in self._iterate_moments(cavities):
            F1 += weight * moments.f
            F2 += weight * count * moments.f2
            K += weight * moments.slope
        variance = np.maximum(F2 - F1**2, 0).mean(axis=1, keepdims=True)
        return RowResponse(F1, variance, K.mean(axis=1, keepdims=True))

    def compute_training_errors(self, cavities: Cavities) -> tuple[Array, Array]:
        """Return each row's loss and training error, given that it is drawn."""
        loss, squared_error = np.zeros((2, *cavities.mu.shape))
        for count, weight, label, moments in self._iterate_moments(cavities):
            spread = label.variance * (1 - 1 / count)  # Of the copies' labels about their mean.
            loss += weight / self.rho * (moments.loss + spread / 2)
            squared_error += weight / self.rho * (moments.squared_residual + spread)
        return loss, self.compute_misclassification(cavities) if self.has_classes else squared_error

    def compute_misclassification(self, cavities: Cavities) -> Array:
        """Return the probability that each row is misclassified, given that it is drawn."""
        chi, mu, v = cavities
        error = np.zeros_like(mu)
        for count, weight, label in self._iterate_copies():
            margin = label.y * mu + count * chi * get_slope_at_zero(self.loss)
            error += weight / self.rho * ndtr(-margin / np.sqrt(v))
        return error

    def compute_test_errors(self, mu: Array, v: Array) -> Array:
        """Return each row's error, given that it is not drawn and that its score is N(mu, v)."""
        if self.table.labels in ("linear", "numeric"):
            return (self.truth - mu) ** 2 + v + get_noise_variance(self.table)
        labels = list_label_components(self.table, self.loss, self.truth)
        if not self.has_classes:
            return v + np.sum([w * ((y - mu) ** 2 + variance) for w, y, variance in labels], axis=0)
        errors = np.sum([w * ndtr(-y * mu / np.sqrt(v)) for w, y, _ in labels], axis=0)
        if self.table.label_imbalance is None or self.table.replace:
            return errors
        # The class that is drawn more often is rarer among the held-out rows.
        return errors * (1 - self.rho * sum(x.weight for x in self._drawn_labels)) / (1 - self.rho)

    @property
    def drawn_label_mean(self) -> Array:
        """The expected mean of the drawn labels, for each placement."""
        return self.weights @ np.sum([x.weight * x.y for x in self._drawn_labels], axis=0)

    @cached_property
    def _drawn_labels(self) -> list[LabelComponent]:
        """The labels, weighted by the relative rate at which `label_imbalance` draws them."""
        table = self.table
        labels = list_label_components(table, self.loss, self.truth)
        if table.label_imbalance is None:
            return labels
        row_means = np.sum([weight * y for weight, y, _ in labels], axis=0)
        mean = np.clip(self.weights @ row_means, -0.99, 0.99)
        # Drawing without replacement reduces the variance that is due to the choice of rows.
        variance = (
            1 - mean**2 - (not table.replace) * self.rho * self.weights @ (row_means - mean) ** 2
        )
        drawn_mean = np.clip(
            mean + table.label_imbalance * np.sqrt(variance / table.n), -0.99, 0.99
        )
        max_rate = np.inf if table.replace else 1 / self.rho
        return [
            LabelComponent(weight * np.minimum((1 + y * drawn_mean) / (1 + y * mean), max_rate), y)
            for weight, y, _ in labels
        ]

    def _iterate_copies(self) -> Iterator[tuple[int, Array | float, LabelComponent]]:
        """Yield each number of copies of a row, their expected number in a sample, and a label."""
        for label in self._drawn_labels:
            for count, probability in list_multiplicities(self.table):
                yield count, count * probability * label.weight, label

    def _iterate_moments(
        self, cavities: Cavities
    ) -> Iterator[tuple[int, Array | float, LabelComponent, LossMoments]]:
        chi, mu, v = cavities
        for count, weight, label in self._iterate_copies():
            # The copies of a row act as one row with their mean label and `count` times χ.
            cavity = Cavities(count * chi, mu, v + label.variance / count)
            yield count, weight, label, integrate_loss(self.loss, label.y, cavity, self.label_scale)


def get_noise_variance(table: TableModel) -> float:
    """Return the variance of the noise that is added to simulated linear labels, or else 0."""
    return table.noise.variance if table.labels == "linear" and table.noise else 0.0


def list_multiplicities(table: TableModel) -> list[tuple[int, float]]:
    """Return each positive number of times that a row can be drawn, with its probability."""
    rho = table.n / len(table.X)
    if not table.replace:
        return [(1, rho)]
    # The count is Poisson(ρ). For a large ρ, a stride of half its standard deviation is accurate.
    stride, radius = max(1, int(rho**0.5 / 2)), 6 * rho**0.5 + 6
    counts = np.arange(max(1, int(rho - radius)), int(rho + radius), stride)
    probabilities = stride * np.exp(counts * np.log(rho) - rho - gammaln(counts + 1))
    is_included = counts * probabilities > 1e-5 * rho
    probabilities *= rho / (counts * probabilities)[is_included].sum()
    return list(zip(counts[is_included].tolist(), probabilities[is_included].tolist(), strict=True))


def list_label_components(
    table: TableModel, loss: LossCapabilities, truth: Array
) -> list[LabelComponent]:
    """Return the distribution of the labels, given the targets or true scores `truth`."""
    if isinstance(table.labels, Channel):
        channel_components = list_channel_components(table.labels, truth, loss.is_squared)
        return [LabelComponent(*component) for component in channel_components]
    if table.labels == "logistic":
        return [LabelComponent(expit(y * truth), np.full((1, 1), y)) for y in (1.0, -1.0)]
    if table.labels == "sign":
        return [LabelComponent(1.0, np.where(truth < 0, -1.0, 1.0))]
    if table.labels != "linear" or table.noise is None or loss.is_squared:
        return [LabelComponent(1.0, truth, get_noise_variance(table))]
    components = zip(*_merge_noise_components(table.noise), strict=True)
    return [LabelComponent(weight, truth + mean, variance) for weight, mean, variance in components]


def _merge_noise_components(noise: NoiseMixture) -> tuple[Array, Array, Array]:
    """Return the weights, means and variances of at most `MAX_NOISE_COMPONENTS` components.

    Adjacent components are merged, which preserves the mean and the variance of the noise.
    """
    order = np.lexsort((noise.scales, noise.means))
    groups = np.argsort(order)
    if len(order) > MAX_NOISE_COMPONENTS:
        # The arcsine of the cumulative weight makes the groups smaller in the tails.
        levels = (np.cumsum(noise.weights[order]) - noise.weights[order] / 2)[groups]
        bins = np.arcsin(np.sqrt(levels.clip(0, 1 - 1e-9))) * 2 / np.pi * MAX_NOISE_COMPONENTS
        groups = np.unique(bins.astype(int), return_inverse=True)[1]
    weights = np.bincount(groups, noise.weights)
    means = np.bincount(groups, noise.weights * noise.means) / weights
    deviations = noise.scales**2 + (noise.means - means[groups]) ** 2
    return weights, means, np.bincount(groups, noise.weights * deviations) / weights
