"""The built-in metrics. With several outputs, errors are summed over the outputs."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.metrics.base import Metric, PredictionLike, StackMetric, TheoryCurve
from raysweep.metrics.fit import Fit, FitSpec
from raysweep.metrics.fit_stack import FitStack
from raysweep.model.covariances import get_sigma
from raysweep.model.designs.base import IsotropicDesign
from raysweep.model.sigma import DiagonalSigma
from raysweep.solvers.estimator import Penalized

OPTIONAL_METRICS: dict[str, Metric] = {}
"""The metrics that the key `metrics` can request by name. They are stored in the map `extra`."""
METRIC_GROUPS: dict[str, tuple[str, ...]] = {}
"""The entries of the key `metrics` that request several of `OPTIONAL_METRICS`, with their names."""


def register_metric(metric_class: type[Metric]) -> type[Metric]:
    """Add an optional built-in metric. Use it as a class decorator."""
    OPTIONAL_METRICS[metric_class.name] = metric_class()
    return metric_class


class CoefficientError(StackMetric):
    """Base class of a norm of β̂ − β0."""

    # An error matters most at its minimum, which can be a hundredth of its value at a large λ.
    peak_fraction = 1e-3

    def get_requirements(self, spec: FitSpec) -> Mapping[str, Any]:
        return {"a design with coefficients β0": spec.model.design.has_beta}

    def is_mean_infinite(self, spec: FitSpec) -> Array | bool:
        return spec.is_at_interpolation_threshold


class EstimationRisk(CoefficientError):
    """‖β̂ − β0‖²."""

    name, label = "estimation_risk", "estimation risk"

    def compute_stack(self, fits: FitStack) -> Array:
        return fits.sums.squared_error

    def compute_null_value(self, spec: FitSpec) -> float:
        return spec.null_risks[0]

    def get_floor(self, spec: FitSpec) -> float:
        return 1e-8 * spec.coefficient_squared_norm

    def has_finite_variance(self, spec: FitSpec) -> bool:
        return spec.has_finite_loss_variance


class PredictionRisk(CoefficientError):
    """(β̂ − β0)ᵀΣ(β̂ − β0), plus the square of the intercept."""

    name, label = "prediction_risk", "prediction risk"

    def compute_stack(self, fits: FitStack) -> Array:
        return fits.prediction_risk

    def compute_null_value(self, spec: FitSpec) -> float:
        return spec.null_risks[1]

    def has_finite_variance(self, spec: FitSpec) -> bool:
        return spec.has_finite_loss_variance


class MaxError(CoefficientError):
    """max_j |β̂_j − β0_j|."""

    name, label = "max_error", "largest coordinate error"

    def compute_stack(self, fits: FitStack) -> Array:
        return fits.sums.max_error

    def get_floor(self, spec: FitSpec) -> float:
        return 1e-4 * math.sqrt(spec.coefficient_squared_norm)


class TrainError(StackMetric):
    """The mean squared residual."""

    name, label = "train_error", "training error"

    def compute_stack(self, fits: FitStack) -> Array:
        return fits.residual_squares / len(fits.draws.first.sample.y)

    def has_finite_variance(self, spec: FitSpec) -> bool:
        return spec.has_finite_noise_kurtosis

    def adapt_to_labels(self, has_class_labels: bool) -> Metric:
        return TrainMisclassification() if has_class_labels else self


class TrainMisclassification(TrainError):
    """The fraction of the training rows that are misclassified."""

    is_fraction = True

    def compute_stack(self, fits: FitStack) -> Array:
        pairs = zip(fits.members, (1 + fits.draws.problems.y) / 2, strict=True)
        return np.array([_compute_misclassification(fit.scores, labels) for fit, labels in pairs])


class TestError(PredictionRisk):
    """The mean squared error on unseen rows: new ones, or those of a table that were not drawn."""

    name, label = "test_error", "test error"

    def compute_stack(self, fits: FitStack) -> Array:
        model = fits.draws.first.model
        if (model.has_noise or model.design.has_target) and not model.design.is_finite_table:
            return fits.prediction_risk + model.noise_variance
        return np.array([*map(_compute_unseen_error, fits.members)]) + model.noise_variance

    def predict(self, prediction: PredictionLike, spec: FitSpec) -> TheoryCurve | None:
        if self.name in prediction.values:
            return super().predict(prediction, spec)
        is_linear = spec.model.has_noise and not spec.model.design.is_finite_table
        if (name := "prediction_risk" if is_linear else "held_out_risk") not in prediction.values:
            return None
        mean = prediction.values[name] + spec.model.noise_variance
        return TheoryCurve(mean, prediction.errors.get(name, np.nan))

    def get_requirements(self, spec: FitSpec) -> Mapping[str, Any]:
        return {"rows that are not drawn": spec.model.design.has_unseen_rows(spec.model.n)}

    def compute_null_value(self, spec: FitSpec) -> float:
        mean, mean_square = (0.0, 1.0) if spec.model.design.has_target else spec.label_moments
        return mean_square - mean**2

    def has_finite_variance(self, spec: FitSpec) -> bool:
        # The test labels of a channel are drawn, so their tails matter under any loss.
        is_drawn = not isinstance(spec.model.labels, str)
        return spec.has_finite_noise_kurtosis if is_drawn else super().has_finite_variance(spec)

    def adapt_to_labels(self, has_class_labels: bool) -> Metric:
        return TestMisclassification() if has_class_labels else self


class TestMisclassification(Metric):
    """The probability of misclassifying an unseen row, estimated on a holdout sample."""

    name, label = TestError.name, TestError.label

    def compute(self, fit: Fit) -> Array:
        X, positive_probability = fit.draw.holdout
        return _compute_misclassification(fit.compute_scores(X), positive_probability)

    def get_floor(self, spec: FitSpec) -> float:
        return 0.01

    def compute_null_value(self, spec: FitSpec) -> float:
        """Return the error of always predicting the more frequent class."""
        positive_fraction = spec.model.design.get_positive_fraction(spec.model.n)
        if spec.model.has_simulated_labels and not isinstance(spec.model.labels, str):
            positive_fraction = (1 + spec.label_moments[0]) / 2
        return min(positive_fraction, 1 - positive_fraction)


class Objective(StackMetric):
    """The optimal value of the penalised loss."""

    name, label = "objective", "optimal value"

    def compute_stack(self, fits: FitStack) -> Array:
        estimator = fits.estimator
        assert isinstance(estimator, Penalized)
        a, n = estimator.penalty_capabilities.l1_ratio, fits.draws.first.sample.n
        if a is None or not estimator.is_least_squares:
            arguments = ((f.draw.problem, f.lam, f.coef, f.scores) for f in fits.members)
            return np.array([estimator.compute_objective(*values) for values in arguments])
        penalty = a / math.sqrt(n) * fits.sums.l1_norm + (1 - a) / 2 * fits.sums.squared_norm
        return fits.residual_squares / (2 * n) + fits.lam * penalty

    def get_requirements(self, spec: FitSpec) -> Mapping[str, Any]:
        return {"a loss and a penalty": isinstance(spec.estimator, Penalized)}

    def get_floor(self, spec: FitSpec) -> float:
        assert isinstance(spec.estimator, Penalized)
        typical_loss = spec.estimator.loss.value(np.sqrt([spec.label_mean_square]), np.zeros(1))
        return 2e-8 * abs(float(typical_loss[0]))

    def has_finite_variance(self, spec: FitSpec) -> bool:
        return spec.has_finite_loss_variance


class SelectionRate(StackMetric):
    """Base class of a fraction that depends on which coefficients are not 0."""

    is_fraction = True

    def is_constant(self, spec: FitSpec) -> bool:
        return not spec.estimator.is_sparse


class Support(SelectionRate):
    """The fraction of the coefficients that are selected."""

    name = label = "support"

    def compute_stack(self, fits: FitStack) -> Array:
        return fits.selection.selected_count / fits.selection.is_true.shape[1]


class TrueDiscoveryRate(SelectionRate):
    """The fraction of the non-zero entries of β0 that are selected."""

    name, label = "true_discovery_rate", "true discovery rate"
    higher_is_better = True

    def compute_stack(self, fits: FitStack) -> Array:
        _, true_positive_count, is_true = fits.selection
        return true_positive_count / np.maximum(is_true.sum(axis=1, keepdims=True), 1)

    def get_requirements(self, spec: FitSpec) -> Mapping[str, Any]:
        model = spec.model
        return {"a non-zero β0": model.design.has_beta and model.signal.count_nonzeros(model.p)}


class FalseDiscoveryRate(SelectionRate):
    """The fraction of the selected coefficients at which β0 is 0; 0 if none is selected."""

    name, label = "false_discovery_rate", "false discovery rate"

    def compute_stack(self, fits: FitStack) -> Array:
        selected_count, true_positive_count, _ = fits.selection
        return (selected_count - true_positive_count) / np.maximum(selected_count, 1)

    def get_requirements(self, spec: FitSpec) -> Mapping[str, Any]:
        return {"a design with coefficients β0": spec.model.design.has_beta}

    def is_constant(self, spec: FitSpec) -> bool:
        model = spec.model
        is_dense = model.signal.count_nonzeros(model.p) == model.p and model.outputs == 1
        return is_dense or super().is_constant(spec)


COLUMN_METRICS: tuple[Metric, ...] = (
    *(EstimationRisk(), PredictionRisk(), TrainError(), TestError(), Objective()),
    *(Support(), TrueDiscoveryRate(), FalseDiscoveryRate(), MaxError()),
)
"""The metrics that are computed wherever they exist, in the order of the Parquet schema."""


@register_metric
class Recovery(Metric):
    """1 if ‖β̂ − β0‖ ≤ 10⁻⁴‖β0‖, else 0."""

    name, label = "recovery", "probability of exact recovery"
    is_fraction = True
    higher_is_better = True

    def compute(self, fit: Fit) -> Array:
        error_norms = np.linalg.norm(fit.error.reshape(len(fit.lam), -1), axis=1)
        return (error_norms <= 1e-4 * np.linalg.norm(np.asarray(fit.draw.sample.beta))).astype(
            float
        )

    def get_requirements(self, spec: FitSpec) -> Mapping[str, Any]:
        return {"simulated labels=linear": spec.model.has_noise}


@register_metric
class AuxiliaryObjective(Metric):
    """The optimal value of the auxiliary problem of the convex Gaussian min-max theorem."""

    name, label = "auxiliary_objective", "optimal value of the auxiliary problem"

    def compute(self, fit: Fit) -> Array:
        from raysweep.metrics.auxiliary import compute_auxiliary_objective  # Loads scipy.optimize.

        return compute_auxiliary_objective(fit)

    def get_requirements(self, spec: FitSpec) -> Mapping[str, Any]:
        model = spec.model
        is_isotropic = (
            isinstance(model.design, IsotropicDesign) and not model.design.has_intrinsic_covariance
        )
        is_diagonal = isinstance(get_sigma(model.covariance, model.p, model.seed), DiagonalSigma)
        return {
            "the squared loss with lasso, ridge or elastic net": spec.estimator.is_least_squares,
            "an isotropic design with a diagonal covariance": is_isotropic and is_diagonal,
            "linear labels with one output": not model.has_class_labels and model.outputs == 1,
            "Gaussian noise of a scale above 0": model.noise.is_gaussian and model.noise.scale > 0,
            "intercept=false": not spec.estimator.intercept,
            "λ above 0": spec.lam.all(),
        }


def _compute_misclassification(scores: Array, positive_probability: Array) -> Array:
    """Return the mean probability of a wrong label, which is 1/2 for a score of exactly 0."""
    return 0.5 + np.sign(scores) @ (0.5 - positive_probability) / len(positive_probability)


def _compute_unseen_error(fit: Fit) -> Array:
    """Return the mean squared error, without noise, on a table's other rows or on a holdout."""
    draw = fit.draw
    if draw.model.has_noise or draw.model.design.has_target:
        return draw.population.compute_unseen_error(draw.replicate, fit.coef, fit.intercept)
    X, targets = draw.holdout
    return np.mean((fit.compute_scores(X) - targets) ** 2, axis=1)
