"""The coverage and length of the debiased confidence intervals, as in docs/inference.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.metrics.base import Metric, PredictionLike, TheoryCurve
from raysweep.metrics.builtin import METRIC_GROUPS, register_metric
from raysweep.metrics.fit import SKETCH_SIZE, Fit, FitSpec
from raysweep.metrics.sensitivity import (
    INTERPOLATION_CAUSE,
    cache_on_fit,
    compute_fit_sensitivity,
    get_sensitivity_requirements,
)
from raysweep.model.model import Model
from raysweep.model.sigma import DenseSigma, DiagonalSigma, EmpiricalSigma, Sigma
from raysweep.solvers.estimator import Estimator

MIN_CONDITIONAL_VARIANCE = 1e-10
"""Σ counts as singular if the other columns leave less than this fraction of a variance."""

_PRECISIONS: WeakKeyDictionary[Sigma, Sigma | None] = WeakKeyDictionary()


class AlphaTheory(Protocol):
    """The module `theory.debiasing`, which lies in a higher import layer."""

    def find_unsupported_reason(self, model: Model, estimator: Estimator) -> str | None: ...
    def predict_alpha(self, model: Model, estimator: Estimator, lam: Array) -> Array: ...


class DebiasedEstimates(NamedTuple):
    """Estimates of α·β0 and their standard errors (λ × p); NaN where they are undefined."""

    values: Array
    standard_errors: Array


def get_precision(sigma: Sigma) -> Sigma | None:
    """Return the cached Σ⁻¹, or None if Σ is singular."""
    if sigma not in _PRECISIONS:
        _PRECISIONS[sigma] = _invert_sigma(sigma) if sigma.variances.all() else None
    return _PRECISIONS[sigma]


def _invert_sigma(sigma: Sigma) -> Sigma | None:
    if isinstance(sigma, DiagonalSigma):
        return DiagonalSigma(1 / sigma.variances)
    if isinstance(sigma, EmpiricalSigma) and len(sigma.rows) < len(sigma.variances):
        return None
    from scipy.linalg import lapack

    factor, is_singular = lapack.dpotrf(sigma.matrix)
    if is_singular:
        return None
    upper = lapack.dpotri(factor, overwrite_c=1)[0]
    if not (upper.diagonal() * sigma.variances * MIN_CONDITIONAL_VARIANCE < 1).all():
        return None
    return DenseSigma(upper + np.triu(upper, 1).T)


@cache_on_fit
def compute_debiased_estimates(fit: Fit) -> DebiasedEstimates:
    """Return β̂ + Σ⁻¹Xᵀψ/T and √((Σ⁻¹)_jj)·‖ψ‖/T. Without an intercept, Σ is E xxᵀ."""
    sensitivity, precision = compute_fit_sensitivity(fit), get_precision(fit.draw.sigma)
    if precision is None:
        raise FloatingPointError("The covariance of this replicate is singular.")
    scaled_psi = sensitivity.psi / sensitivity.residual_curvature[:, None]
    gradients, variances = scaled_psi @ fit.draw.sample.X, precision.variances
    corrections = precision.multiply_rows(gradients)
    mean = fit.draw.population.get_replicate_mean(fit.draw.replicate)
    if mean is not None and not fit.estimator.intercept:  # The Sherman–Morrison formula.
        direction = precision.multiply_rows(mean)
        direction = direction / np.sqrt(1 + mean @ direction)
        corrections = corrections - np.outer(gradients @ direction, direction)
        variances = variances - direction**2
    standard_errors = np.outer(np.linalg.norm(scaled_psi, axis=1), np.sqrt(variances))
    return DebiasedEstimates(fit.coef + corrections, standard_errors)


@dataclass(frozen=True, eq=False)
class IntervalMetric(Metric):
    """Base class of a property of the intervals for all coefficients.

    Attributes:
        confidence: The nominal level of each interval.
        alpha_theory: Predicts the factor α by which class labels scale the debiased estimates.
    """

    confidence: float = 0.95
    alpha_theory: AlphaTheory | None = None
    undefined_cause = f"{INTERPOLATION_CAUSE}, or the theory has no factor α"
    workspace_factor = 4

    @property
    def critical_value(self) -> float:
        """The half-length of an interval, in standard errors."""
        return NormalDist().inv_cdf((1 + self.confidence) / 2)

    def identity(self) -> Any:
        return [self.name, {"confidence": self.confidence}]

    def get_requirements(self, spec: FitSpec) -> Mapping[str, Any]:
        model = spec.model
        return get_sensitivity_requirements(spec) | {
            "a design with coefficients β0": model.design.has_beta,
            "noise.scale above 0": not model.has_noise or model.noise_variance > 0,
            "labels=linear or class labels": model.has_noise or model.has_class_labels,
        }

    def validate(self, spec: FitSpec) -> None:
        super().validate(spec)
        population = spec.model.create_population()
        sigma = population.get_replicate_sigma(0)
        if isinstance(sigma, EmpiricalSigma) and sigma is not population.sigma:
            name = spec.model.design.name
            raise InputError(
                f"The metric {self.name} needs a known covariance; design={name} only estimates it."
            )
        if get_precision(sigma) is None:
            raise InputError(
                f"The metric {self.name} needs an invertible covariance; this one is singular."
            )
        theory = self.alpha_theory if spec.model.has_class_labels else None
        if theory and (reason := theory.find_unsupported_reason(spec.model, spec.estimator)):
            raise InputError(f"With class labels, the metric {self.name} needs a theory. {reason}")

    def _get_alpha(self, fit: Fit) -> Array:
        if "alpha" not in fit.cache:
            model, alpha = fit.draw.model, np.ones(len(fit.lam))
            if model.has_class_labels:
                assert self.alpha_theory is not None
                alpha = self.alpha_theory.predict_alpha(model, fit.estimator, fit.lam)
            fit.cache["alpha"] = alpha
        return fit.cache["alpha"]

    def _compute_z_scores(self, fit: Fit) -> Array:
        if "z_scores" not in fit.cache:
            values, standard_errors = compute_debiased_estimates(fit)
            errors = values - np.outer(self._get_alpha(fit), np.asarray(fit.draw.sample.beta))
            fit.cache["z_scores"] = errors / np.where(standard_errors > 0, standard_errors, np.nan)
        return fit.cache["z_scores"]


@register_metric
class Coverage(IntervalMetric):
    """The fraction of the intervals that contain their entry of β0."""

    name, label = "coverage", "coverage"
    is_fraction = higher_is_better = True
    has_best_lam = False  # The highest coverage on the path would hide undercoverage elsewhere.
    default_margin = 0.01
    sketch_name: str | None = "z_score"

    def compute(self, fit: Fit) -> Array:
        return self._compute_covered_fraction(self._compute_z_scores(fit))

    def _compute_covered_fraction(self, z_scores: Array) -> Array:
        fractions = (np.abs(z_scores) <= self.critical_value).mean(axis=1)
        return np.where(np.isnan(z_scores[:, 0]), np.nan, fractions)

    def compute_sketch(self, fit: Fit) -> Array:
        z_scores = self._compute_z_scores(fit)
        count = min(SKETCH_SIZE, z_scores.shape[1])
        quantiles = np.quantile(z_scores, (np.arange(count) + 0.5) / count, axis=1, method="hazen")
        return np.where(fit.is_ok, quantiles, np.nan).T

    def get_nominal_value(self, spec: FitSpec) -> float:
        return self.confidence


@register_metric
class NonzeroCoverage(Coverage):
    """The coverage of the non-zero entries of β0, on which the penalty's bias acts."""

    name, label = "coverage_nonzero", "coverage of the non-zero coefficients"
    sketch_name = None

    def compute(self, fit: Fit) -> Array:
        is_nonzero = np.asarray(fit.draw.sample.beta) != 0
        return self._compute_covered_fraction(self._compute_z_scores(fit)[:, is_nonzero])

    def is_applicable(self, spec: FitSpec) -> bool:
        model = spec.model
        return model.signal.count_nonzeros(model.p) > 0 and model.signal.snr != 0


@register_metric
class IntervalLength(IntervalMetric):
    """The mean length of the intervals, in the units of β0."""

    name, label = "interval_length", "mean length of the intervals"
    peak_fraction = 1e-3
    needs_constants = True

    def compute(self, fit: Fit) -> Array:
        standard_errors = compute_debiased_estimates(fit).standard_errors.mean(axis=1)
        return 2 * self.critical_value * standard_errors / np.abs(self._get_alpha(fit))

    def predict(self, prediction: PredictionLike, spec: FitSpec) -> TheoryCurve | None:
        return self._predict_length(prediction, spec.model.twin)

    def predict_own(self, prediction: PredictionLike, spec: FitSpec) -> TheoryCurve | None:
        return self._predict_length(prediction, spec.model)

    def _predict_length(self, prediction: PredictionLike, model: Model) -> TheoryCurve | None:
        population, values = model.create_population(), prediction.values
        sigma = population.get_replicate_sigma(0)
        is_covered = population.has_iid_rows and not model.design.is_finite_table
        if "tau" not in values or not is_covered or (precision := get_precision(sigma)) is None:
            return None
        factor = 2 * self.critical_value * np.sqrt(precision.variances / model.n).mean()
        scale = factor / np.abs(values["alpha"])
        return TheoryCurve(scale * values["tau"], scale * prediction.errors.get("tau", np.nan))

    def get_floor(self, spec: FitSpec) -> float:
        return 1e-8 * spec.coefficient_squared_norm**0.5

    def is_mean_infinite(self, spec: FitSpec) -> Array | bool:
        return spec.is_at_interpolation_threshold


METRIC_GROUPS["coverage"] = (Coverage.name, NonzeroCoverage.name, IntervalLength.name)
