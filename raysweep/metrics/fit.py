"""The inputs of a metric: what is fitted, one replicate's sample, and the fitted path."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.caching import cached_property
from raysweep.model.channel import Channel
from raysweep.model.covariances import get_sigma
from raysweep.model.model import Model
from raysweep.model.population import Population, Sample
from raysweep.model.sigma import Sigma, compute_quadratic_form
from raysweep.solvers.estimator import Estimator, Penalized
from raysweep.solvers.problem import Problem

SKETCH_SIZE = 64


@dataclass(frozen=True, eq=False)
class FitSpec:
    """`estimator`, fitted to samples of `model` at the ascending values `lam`.

    The properties are those known before any draw on which metrics base their declarations.
    """

    model: Model
    estimator: Estimator
    lam: Array

    @cached_property
    def _mean_column_variance(self) -> float:
        model = self.model
        # This is the covariance of a custom design that states its own.
        covariance = model.design.get_twin_covariance(model)
        return float(get_sigma(covariance, model.p, model.seed).variances.mean()) or 1.0

    @cached_property
    def label_mean_square(self) -> float:
        """Approximately E y², or 1 if that is 0."""
        model = self.model
        if model.has_class_labels or not model.has_simulated_labels:
            return 1.0
        if not model.has_noise:
            return self.label_moments[1] or 1.0
        signal = model.signal.estimate_squared_norm(model.n, model.p, model.noise.scale)
        signal *= self._mean_column_variance if model.signal.snr is None else 1
        return signal + model.noise.compute_variance(model.row_count) or 1.0

    @cached_property
    def _score_variance(self) -> float:
        return self.null_risks[1] if self.model.design.has_beta else 1.0

    @cached_property
    def label_moments(self) -> tuple[float, float]:
        """E y and E y² of linear labels, or of a channel on normal scores."""
        if not isinstance(labels := self.model.labels, Channel):
            return 0.0, self._score_variance + self.model.noise_variance
        return labels.estimate_moments(self._score_variance)[:2]

    @property
    def coefficient_squared_norm(self) -> float:
        """Approximately ‖β‖² for coefficients whose scores are as large as the labels."""
        return self.label_mean_square / self._mean_column_variance

    @cached_property
    def is_at_interpolation_threshold(self) -> Array | bool:
        """The mask of the λ at which noisy labels are interpolated by a nearly square X."""
        model = self.model
        if not model.design.has_interpolation_peak:
            return False
        is_noisy = not model.has_noise or model.noise_variance > 0
        if not is_noisy or self.lam.all() or not isinstance(self.estimator, Penalized):
            return False
        column_count = np.count_nonzero(get_sigma(model.covariance, model.p, model.seed).variances)
        return np.equal(self.lam, 0) & (
            abs(model.row_count - self.estimator.intercept - column_count) <= 1
        )

    @cached_property
    def null_risks(self) -> tuple[float, float]:
        """‖β0‖² and β0ᵀΣβ0, which are the estimation and prediction risks of β̂ = 0."""
        population = self.model.create_population()
        signals = np.moveaxis(population.draw_signals(max_count=512), 1, -1)
        power = compute_quadratic_form(population.sigma, signals).sum()
        return float(np.sum(signals**2)) / len(signals), float(power) / len(signals)

    @property
    def has_finite_noise_kurtosis(self) -> bool:
        """Whether the noise in the labels has a fourth moment."""
        model = self.model
        if isinstance(model.labels, Channel) and not model.design.has_target:
            return not model.labels.estimate_moments(self._score_variance).is_heavy_tailed
        is_heavy_tailed = any(
            law.kind == "student_t" and law.df <= 4 for law in model.noise.distributions
        )
        return not is_heavy_tailed or not model.noise_variance

    @property
    def has_finite_loss_variance(self) -> bool:
        """False for the squared loss under noise without a fourth moment."""
        return self.has_finite_noise_kurtosis or not self.estimator.loss_capabilities.is_squared


@dataclass(frozen=True, eq=False)
class Draw:
    """One replicate's sample, with a `cache` that the cells of one model share."""

    model: Model
    population: Population
    replicate: int
    sample: Sample
    problem: Problem
    cache: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def holdout(self) -> tuple[Array, Array]:
        """New rows, and for each its label or the probability of the class label +1."""
        return self.population.draw_holdout(self.replicate)

    @cached_property
    def sigma(self) -> Sigma:
        """The covariance of the rows."""
        return self.population.get_replicate_sigma(self.replicate)


@dataclass(frozen=True, eq=False)
class Fit:
    """One estimator's path on one sample.

    `coef` has the shape (λ, p) or (λ, p, outputs), and `intercept` (λ,) or (λ, outputs). Both are
    0 at the λ where `is_ok` is false. `cache` holds what several optional metrics have in common.
    """

    draw: Draw
    estimator: Estimator
    lam: Array
    coef: Array
    intercept: Array
    is_ok: Array
    cache: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def scores(self) -> Array:
        """The training rows' scores, with the shape (λ, rows) or (λ, rows, outputs)."""
        return self.compute_scores(self.draw.sample.X)

    def compute_scores(self, X: Array) -> Array:
        """Return Xβ̂ plus the intercept, at each λ."""
        scores = self.coef @ X.T if self.coef.ndim == 2 else X @ self.coef
        return scores + self.intercept[:, None] if self.estimator.intercept else scores

    @cached_property
    def error(self) -> Array:
        """β̂ − β0."""
        return self.coef - self.draw.sample.beta

    @cached_property
    def prediction_risk(self) -> Array:
        """The mean squared error of a row's score."""
        errors = np.moveaxis(self.error, 1, -1)
        mean = self.draw.population.get_replicate_mean(self.draw.replicate)
        bias = self.intercept if mean is None else self.intercept + errors @ mean
        risks = compute_quadratic_form(self.draw.sigma, errors)
        return (risks + bias**2).reshape(len(self.lam), -1).sum(axis=1)

    def sketch_coordinates(self) -> Array:
        """Return up to `SKETCH_SIZE` evenly spaced order statistics of √n β̂ at each λ."""
        ordered = np.sort(self.coef.reshape(len(self.lam), -1), axis=1)
        count = min(SKETCH_SIZE, ordered.shape[1])
        ranks = ((np.arange(count) + 0.5) * ordered.shape[1] / count).astype(int)
        return (ordered[:, ranks] * np.sqrt(self.draw.sample.n)).astype(np.float32)
