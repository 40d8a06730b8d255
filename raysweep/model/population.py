"""A population stores the arrays that all replicates share, and draws each replicate's sample."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import (
    AsymptoticModel,
    CorrelatedModel,
    MultiOutputModel,
    RowType,
    SeparableModel,
)
from raysweep.model.channel import Channel
from raysweep.model.parameters import ModelParameters
from raysweep.model.sigma import DiagonalSigma, Sigma
from raysweep.model.streams import RandomStreams
from raysweep.model.table_model import TableModel

HOLDOUT_ROWS = 1000
MAX_PLACEMENT_COUNT, MAX_PLACEMENT_ENTRIES = 4096, 2**22
NOT_GAUSSIAN_REASON = "The rows are not Gaussian."


@dataclass(frozen=True, eq=False)
class Sample:
    """One draw of (X, y), with the properties of its distribution that are known exactly.

    Attributes:
        n: The normaliser of the loss: the number of rows, unless a sample contributes several.
        beta: β0, of shape (p,) or (p, outputs); None if the labels do not come from x·β0.
        noise: ξ = y − Xβ0, which has mean 0 given X; None unless the labels are linear.
        noise_variance: σ² if E[ξξᵀ | X] = σ²I for each output; otherwise None.
        has_gaussian_noise: Whether `noise_variance` is set and ξ is Gaussian given X.
        sigma: Σ = E[XᵀX]/len(X) if it is known exactly and E X = 0; otherwise None.
        has_iid_rows: Whether the rows are independent, each with mean 0 and covariance `sigma`.
    """

    X: Array
    y: Array
    n: int
    beta: Array | None = None
    noise: Array | None = None
    noise_variance: float | None = None
    has_gaussian_noise: bool = False
    sigma: Sigma | None = None
    has_iid_rows: bool = False


class Population(ABC):
    """Draws rows with `draw_features`, and labels from their scores x·β0."""

    has_exact_sigma = True
    """Whether the rows of every replicate have the covariance `sigma` by construction."""
    has_iid_rows = True
    has_sorted_rows = False
    """Whether the rows are sorted by their distribution, so that a range is not representative."""
    caches_last_replicate = False
    """Whether a replicate's metrics reuse work of its draw, unless another draw comes between."""

    def __init__(self, parameters: ModelParameters, sigma: Sigma) -> None:
        self.parameters = parameters
        self.sigma = sigma
        self.beta = parameters.signal.make_beta(
            parameters.n, parameters.outputs, sigma, parameters.noise.scale, parameters.seed
        )

    @abstractmethod
    def draw_features(self, streams: RandomStreams, n: int) -> Array:
        """Draw the rows of `n` samples, as a new C-ordered array."""

    def draw_scored_rows(self, streams: RandomStreams, n: int) -> tuple[Array, Array, Array | None]:
        """Draw the rows of `n` samples, and return them with their true scores and β0."""
        X, beta = self.draw_features(streams, n), self.get_beta(streams.replicate)
        return X, X @ beta, beta

    def get_asymptotic_model(self) -> AsymptoticModel | TableModel | str:
        """Return the theory's description of these rows, or the reason why there is none."""
        return NOT_GAUSSIAN_REASON

    @property
    def b(self) -> Array:
        return self.beta * math.sqrt(self.parameters.n)

    def get_beta(self, replicate: int | None) -> Array:
        """Return the replicate's β0, which is `beta` unless the placement is random."""
        if not self.parameters.signal.is_random:
            return self.beta
        return self._permute_beta(RandomStreams(self.parameters.seed, replicate)("placement"))

    def draw_signals(self, max_count: int = MAX_PLACEMENT_COUNT) -> Array:
        """Return equally likely values of β0 along the first axis, independent of any replicate."""
        if not self.parameters.signal.is_random:
            return self.beta[None]
        rng = RandomStreams(self.parameters.seed)("placement")
        count = min(max_count, max(16, MAX_PLACEMENT_ENTRIES // self.beta.size))
        return np.array([self._permute_beta(rng) for _ in range(count)])

    def _permute_beta(self, rng: np.random.Generator) -> Array:
        noise_scale = self.parameters.noise.scale
        return self.parameters.signal.permute_beta(self.beta, self.sigma, noise_scale, rng)

    def describe_to_theory(self) -> AsymptoticModel | TableModel | str:
        """Return `get_asymptotic_model()`, with the placements of a random signal."""
        model = self.get_asymptotic_model()
        if isinstance(model, TableModel | str) or not self.parameters.signal.is_random:
            return model
        return replace(model, placements=self.draw_signals() * math.sqrt(self.parameters.n))

    def draw_sample(self, replicate: int) -> Sample:
        """Draw the training sample of a replicate."""
        parameters, streams = self.parameters, RandomStreams(self.parameters.seed, replicate)
        (X, scores, beta), noise = self.draw_scored_rows(streams, parameters.n), parameters.noise
        moments = (self.sigma, self.has_iid_rows) if self.has_exact_sigma else (None, False)
        if parameters.labels != "linear":
            rng = streams("labels", len(X))
            if isinstance(parameters.labels, Channel):
                y = parameters.labels.draw_labels(rng, scores)
            else:
                y = np.where(rng.random(len(X)) < self.apply_link(scores), 1.0, -1.0)
            return Sample(X, y, parameters.n, beta, None, None, False, *moments)
        xi = noise.draw_values(streams, len(X), parameters.outputs)
        variance = noise.compute_variance(len(X))
        return Sample(X, scores + xi, parameters.n, beta, xi, variance, noise.is_gaussian, *moments)

    def draw_holdout(self, replicate: int) -> tuple[Array, Array]:
        """Draw test rows for a replicate, and return them with their `draw_test_targets`."""
        streams = RandomStreams(self.parameters.seed, replicate, is_holdout=True)
        X, scores, _ = self.draw_scored_rows(streams, HOLDOUT_ROWS)
        return X, self.draw_test_targets(scores, replicate)

    def draw_test_targets(self, scores: Array, replicate: int) -> Array:
        """Return P(y = +1) for class labels, else y less `noise`. A channel gives draws of them."""
        labels = self.parameters.labels
        if not isinstance(labels, Channel):
            return scores if labels == "linear" else self.apply_link(scores)
        rng = RandomStreams(self.parameters.seed, replicate, is_holdout=True)("labels", len(scores))
        y = labels.draw_labels(rng, scores)
        return (1 + y) / 2 if self.parameters.has_class_labels else y

    def compute_unseen_error(self, replicate: int, coef: Array, intercept: Array) -> Array:
        """Return each λ's mean squared error on a finite table's unseen rows, without noise."""
        raise NotImplementedError

    def get_replicate_sigma(self, replicate: int) -> Sigma:
        """Return the covariance of this replicate's rows, or an unbiased estimate of it."""
        return self.sigma

    def get_replicate_mean(self, replicate: int) -> Array | None:
        """Return the mean of this replicate's rows, or an estimate of it; None if it is 0."""
        return None

    def apply_link(self, scores: Array) -> Array:
        """Return P(y = +1) for each score."""
        mean_labels = (
            np.tanh(scores / 2) if self.parameters.labels == "logistic" else np.sign(scores)
        )
        return (1 + mean_labels) / 2

    def build_gaussian_asymptotic_model(self) -> AsymptoticModel | str:
        """Describe independent rows N(0, Σ) to the theory, or return the reason why it cannot."""
        sigma, noise = self.sigma, self.parameters.noise
        n, outputs = self.parameters.n, self.parameters.outputs
        labels: Any = self.parameters.labels
        mixture = noise.build_mixture(n)
        if outputs > 1:
            matrix = None if isinstance(sigma, DiagonalSigma) else sigma.matrix
            omega = mixture.variance * noise.build_correlation_matrix(outputs)
            is_blended = bool(noise.correlation) and any(
                d.kind != "gaussian" for d in noise.distributions
            )
            return MultiOutputModel(n, self.b, sigma.variances, omega, mixture, is_blended, matrix)
        if isinstance(sigma, DiagonalSigma):
            return SeparableModel(n, self.b, (RowType(1.0, sigma.variances, mixture),), labels)
        return CorrelatedModel(n, self.b, sigma.matrix, mixture, labels)
