"""The metrics of Sur and Candès's theory of the logistic MLE, which apply to any estimator."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.metrics.base import Metric, PredictionLike, TheoryCurve
from raysweep.metrics.builtin import METRIC_GROUPS, register_metric
from raysweep.metrics.fit import Fit, FitSpec
from raysweep.metrics.sensitivity import cache_on_fit
from raysweep.status import Status


@cache_on_fit
def _decompose_estimate(fit: Fit) -> tuple[Array, Array]:
    """Return the a that minimises (β̂ − aβ0)ᵀΣ(β̂ − aβ0) at each λ, and that minimum."""
    beta, sigma = np.asarray(fit.draw.sample.beta), fit.draw.sigma
    weighted_beta = sigma.multiply_rows(beta)
    factors = fit.coef @ weighted_beta / (beta @ weighted_beta)
    remainders = fit.coef - np.outer(factors, beta)
    return factors, np.maximum(np.vecdot(sigma.multiply_rows(remainders), remainders), 0)


class SignalDecomposition(Metric):
    """Base class of a term of β̂ = bias_factor·β0 + a remainder that is Σ-orthogonal to β0."""

    needs_constants = True

    def get_requirements(self, spec: FitSpec) -> Mapping[str, Any]:
        model = spec.model
        return {
            "outputs=1": model.outputs == 1,
            "a non-zero β0": model.design.has_beta and spec.null_risks[1] > 0,
        }

    def is_mean_infinite(self, spec: FitSpec) -> Array | bool:
        return spec.is_at_interpolation_threshold

    def has_finite_variance(self, spec: FitSpec) -> bool:
        return spec.has_finite_loss_variance


@register_metric
class BiasFactor(SignalDecomposition):
    """β̂ᵀΣβ0/β0ᵀΣβ0, which is Sur and Candès's α for the logistic MLE."""

    name, label = "bias_factor", "bias factor"

    def compute(self, fit: Fit) -> Array:
        return _decompose_estimate(fit)[0]

    def get_floor(self, spec: FitSpec) -> float:
        return 1e-4


@register_metric
class Spread(SignalDecomposition):
    """√(n/p) times the Σ-norm of the remainder, which is Sur and Candès's σ for the MLE."""

    name = label = "spread"

    def compute(self, fit: Fit) -> Array:
        return np.sqrt(_decompose_estimate(fit)[1] * fit.draw.sample.n / fit.coef.shape[1])

    def get_floor(self, spec: FitSpec) -> float:
        return 1e-4 * spec.label_mean_square**0.5


@register_metric
class Exists(Metric):
    """1 if the estimator has a minimiser, else 0."""

    name, label = "exists", "probability that a minimiser exists"
    is_fraction = higher_is_better = indicates_minimiser = True

    def compute(self, fit: Fit) -> Array:
        return fit.is_ok.astype(float)

    def predict(self, prediction: PredictionLike, spec: FitSpec) -> TheoryCurve:
        values = {Status.OK: 1.0, Status.NO_MINIMISER: 0.0}
        return TheoryCurve(np.array([values.get(status, np.nan) for status in prediction.status]))


METRIC_GROUPS["mle"] = (BiasFactor.name, Spread.name, Exists.name)
