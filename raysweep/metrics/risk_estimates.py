"""GCV and ALO: estimates of `test_error` from the training sample, as in docs/inference.md."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.metrics.base import Metric, PredictionLike, TheoryCurve
from raysweep.metrics.builtin import METRIC_GROUPS, TestError, register_metric
from raysweep.metrics.fit import Fit, FitSpec
from raysweep.metrics.sensitivity import (
    INTERPOLATION_CAUSE,
    cache_on_fit,
    compute_fit_sensitivity,
    get_sensitivity_requirements,
)
from raysweep.model.model import Model

OUTLYING_COMPLEMENT_RATIO = 0.1
"""A row whose 1 − w·q is below this fraction of the mean has its ALO score traced through kinks."""
MIN_RESOLVED_COMPLEMENT = 0.1
"""A traced score is used only if the row's 1 − w·q has risen to this value."""


@cache_on_fit
def compute_gcv_error(fit: Fit) -> Array:
    """Return GCV's estimate at each λ; inf where there is no fit or no residual curvature."""
    sensitivity = compute_fit_sensitivity(fit)
    factors = sensitivity.degrees_of_freedom / sensitivity.residual_curvature
    return _compute_mean_error(fit, fit.scores - sensitivity.psi * factors[:, None])


@cache_on_fit
def compute_alo_error(fit: Fit) -> Array:
    """Return ALO's estimate at each λ; inf where there is no fit or no residual curvature."""
    from raysweep.solvers.leverage.leave_one_out import trace_score_changes

    sensitivity, estimator = compute_fit_sensitivity(fit), fit.estimator
    psi, complements = sensitivity.psi, sensitivity.complements
    changes = -psi * sensitivity.q / np.where(complements > 0, complements, np.nan)
    if l1_ratio := estimator.penalty_capabilities.l1_ratio:
        # The mean is weighted by leverage, so that rows which do not affect the fit do not count.
        total_leverages = np.maximum(sensitivity.degrees_of_freedom, 1)
        typical = np.vecdot(1 - complements, complements) / total_leverages
        is_outlying = complements <= OUTLYING_COMPLEMENT_RATIO * typical[:, None]
        is_traced = is_outlying.any(axis=1) & (complements.mean(axis=1) > MIN_RESOLVED_COMPLEMENT)
        is_traced &= (fit.lam > 0) & (sensitivity.residual_curvature > 0)
        problem = fit.draw.problem
        for k in np.flatnonzero(is_traced):
            mu, rows = problem.n * (1 - l1_ratio) * fit.lam[k], np.flatnonzero(is_outlying[k])
            arguments = fit.coef[k], psi[k], sensitivity.weights[k], mu, estimator.intercept
            traced, final_complements = trace_score_changes(problem.X, *arguments, rows)
            # A row that stays outlying is part of a nearly interpolating fit. Other columns would
            # then enter, which the trace ignores, so that it would understate the error.
            is_resolved = final_complements >= MIN_RESOLVED_COMPLEMENT
            changes[k, rows[is_resolved]] = traced[is_resolved]
    return _compute_mean_error(fit, fit.scores + changes)


def _compute_mean_error(fit: Fit, scores: Array) -> Array:
    """Return the error of `scores` (λ × rows) on the training labels, as `test_error` counts it."""
    errors = compute_score_error(scores, fit.draw.sample.y, fit.draw.model.has_class_labels)
    return np.where(fit.is_ok & np.isfinite(scores).all(axis=1), errors, np.inf)


def compute_score_error(scores: Array, y: Array, has_class_labels: bool) -> Array:
    """Return the mean over the rows of the misclassification or squared error, at each λ."""
    errors = (1 - np.sign(scores) * y) / 2 if has_class_labels else (y - scores) ** 2
    return errors.reshape(len(scores), -1).sum(axis=1) / len(y)


def _get_test_error(model: Model) -> Metric:
    return TestError().adapt_to_labels(model.has_class_labels)


class RiskEstimate(Metric):
    """Base class of an estimate of `test_error`, whose theory and scale it has."""

    peak_fraction = TestError.peak_fraction
    undefined_cause = INTERPOLATION_CAUSE
    workspace_factor = 4
    estimate_error: Callable[[Fit], Array]

    def compute(self, fit: Fit) -> Array:
        errors = type(self).estimate_error(fit)
        return np.where(np.isfinite(errors), errors, np.nan)

    def predict(self, prediction: PredictionLike, spec: FitSpec) -> TheoryCurve | None:
        if spec.model.twin.design.has_dependent_rows:  # A row that is left out is not unseen.
            return None
        return _get_test_error(spec.model).predict(prediction, spec)

    def predict_own(self, prediction: PredictionLike, spec: FitSpec) -> TheoryCurve | None:
        has_iid_rows = spec.model.create_population().has_iid_rows
        return self.predict(prediction, spec) if has_iid_rows else None

    def get_requirements(self, spec: FitSpec) -> Mapping[str, Any]:
        return get_sensitivity_requirements(spec)

    def get_floor(self, spec: FitSpec) -> float:
        return _get_test_error(spec.model).get_floor(spec)

    def is_mean_infinite(self, spec: FitSpec) -> Array | bool:
        return _get_test_error(spec.model).is_mean_infinite(spec)

    def has_finite_variance(self, spec: FitSpec) -> bool:
        return spec.has_finite_noise_kurtosis


class RiskEstimateBias(RiskEstimate):
    """Base class of an estimate's excess over `test_error`. Gaps are relative to the latter."""

    scale_metric = TestError.name

    def compute(self, fit: Fit) -> Array:
        return super().compute(fit) - _compute_test_error(fit)

    def predict(self, prediction: PredictionLike, spec: FitSpec) -> TheoryCurve | None:
        test_error = super().predict(prediction, spec)
        return test_error and TheoryCurve(np.where(np.isfinite(test_error.mean), 0.0, np.nan))

    def get_requirements(self, spec: FitSpec) -> Mapping[str, Any]:
        return {**super().get_requirements(spec), **TestError().get_requirements(spec)}


@cache_on_fit
def _compute_test_error(fit: Fit) -> Array:
    return _get_test_error(fit.draw.model).compute(fit)


def _predict_own_gcv(prediction: PredictionLike, spec: FitSpec) -> TheoryCurve | None:
    """Return τ², the limit of GCV with the squared loss even if the rows' norms differ."""
    model = spec.model
    is_covered = spec.estimator.loss_capabilities.is_squared and model.has_noise
    if not is_covered or model.design.is_finite_table or "tau" not in prediction.values:
        return None
    has_iid_rows = model.create_population().has_iid_rows
    return TheoryCurve(prediction.values["tau"] ** 2) if has_iid_rows else None


@register_metric
class GcvError(RiskEstimate):
    """Generalised cross-validation, which gives every row the mean leverage."""

    name, label = "gcv_error", "GCV estimate of the test error"
    estimate_error = staticmethod(compute_gcv_error)
    needs_constants = True

    def predict_own(self, prediction: PredictionLike, spec: FitSpec) -> TheoryCurve | None:
        return _predict_own_gcv(prediction, spec)


@register_metric
class GcvBias(RiskEstimateBias):
    """`gcv_error` − `test_error`."""

    name, label = "gcv_bias", "bias of GCV"
    estimate_error = staticmethod(compute_gcv_error)
    needs_constants = True

    def predict_own(self, prediction: PredictionLike, spec: FitSpec) -> TheoryCurve | None:
        gcv_error = _predict_own_gcv(prediction, spec)
        test_error = TestError().predict(prediction, spec)
        return gcv_error and test_error and TheoryCurve(gcv_error.mean - test_error.mean)


@register_metric
class AloError(RiskEstimate):
    """Approximate leave-one-out cross-validation, which uses each row's own leverage."""

    name, label = "alo_error", "ALO estimate of the test error"
    estimate_error = staticmethod(compute_alo_error)


@register_metric
class AloBias(RiskEstimateBias):
    """`alo_error` − `test_error`."""

    name, label = "alo_bias", "bias of ALO"
    estimate_error = staticmethod(compute_alo_error)


METRIC_GROUPS["gcv"] = (GcvError.name, GcvBias.name)
METRIC_GROUPS["alo"] = (AloError.name, AloBias.name)
