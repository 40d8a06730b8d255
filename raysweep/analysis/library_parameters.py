"""A value of λ as the parameters of scikit-learn and of glmnet that give the same objective.

Times n, the objective is Σ_i loss + l1·‖β‖₁ + l2·‖β‖²/2, summed over all rows of X.
"""

import math
from importlib import metadata
from typing import Any, NamedTuple

from raysweep.metrics.fit import FitSpec

LIBRARY_COLUMNS = ("sklearn_parameters", "glmnet_parameters")


class PenaltyWeights(NamedTuple):
    """The weights `l1` and `l2` in the summed objective, and the number of rows in the sum."""

    l1: float
    l2: float
    row_count: int

    @property
    def alpha(self) -> float:
        """The weight of the whole penalty, beside the mean loss."""
        return (self.l1 + self.l2) / self.row_count

    @property
    def l1_ratio(self) -> float:
        return self.l1 / (self.l1 + self.l2) if self.l1 else 0.0


def format_library_parameters(spec: FitSpec | None, lam: float) -> dict[str, str | None]:
    """Return the `LIBRARY_COLUMNS` for `spec` at `lam`, with None where a library has no match."""
    if spec is None or math.isnan(lam) or not _has_counterpart(spec, lam):
        return dict.fromkeys(LIBRARY_COLUMNS)
    n, a = spec.model.n, spec.estimator.penalty_capabilities.l1_ratio or 0.0
    weights = PenaltyWeights(lam * a * math.sqrt(n), lam * (1 - a) * n, spec.model.row_count)
    calls = _format_sklearn_call(spec, weights), _format_glmnet_call(spec, weights)
    return dict(zip(LIBRARY_COLUMNS, calls, strict=True))


def _has_counterpart(spec: FitSpec, lam: float) -> bool:
    model, loss = spec.model, spec.estimator.loss_capabilities
    l1_ratio = spec.estimator.penalty_capabilities.l1_ratio
    if l1_ratio is None or not loss.has_closed_form:
        return False
    if lam == 0 and model.p + spec.estimator.intercept > model.row_count:
        # Among many minimisers, only the least-squares solution of least norm has a counterpart.
        return loss.is_squared and l1_ratio == 0
    return loss.is_squared or model.outputs == 1


def _format_sklearn_call(spec: FitSpec, weights: PenaltyWeights) -> str:
    name, arguments = _select_sklearn_estimator(spec, weights)
    return _format_call(
        name, arguments | ({} if spec.estimator.intercept else {"fit_intercept": False})
    )


def _select_sklearn_estimator(spec: FitSpec, weights: PenaltyWeights) -> tuple[str, dict[str, Any]]:
    estimator, loss, (l1, l2, _) = spec.estimator, spec.estimator.loss_capabilities, weights
    elastic_net: dict[str, Any] = {"alpha": weights.alpha, "l1_ratio": weights.l1_ratio}
    if loss.is_squared:
        prefix = "MultiTask" if estimator.is_grouped and spec.model.outputs > 1 else ""
        if not l1:
            return ("Ridge", {"alpha": l2}) if l2 else ("LinearRegression", {})
        if l2:
            return prefix + "ElasticNet", elastic_net
        return prefix + "Lasso", {"alpha": weights.alpha}
    if loss.is_logistic:
        arguments: dict[str, Any] = {"C": 1 / (l1 + l2) if l1 + l2 else math.inf}
        if l1:
            arguments |= {"l1_ratio": weights.l1_ratio, "solver": "saga"}
            # Before version 1.8, l1_ratio is ignored unless the penalty is named.
            if tuple(map(int, metadata.version("scikit-learn").split(".")[:2])) < (1, 8):
                arguments["penalty"] = "elasticnet"
        return "LogisticRegression", arguments
    # LinearSVC and LinearSVR penalise their intercept, and SVC and SVR always fit one.
    is_ridge = l2 and not l1
    elastic_net = {"penalty": "elasticnet"} | elastic_net
    if loss.is_hinge:
        if not is_ridge:
            return "SGDClassifier", {"loss": "hinge"} | elastic_net
        if estimator.intercept:
            return "SVC", {"kernel": "linear", "C": 1 / l2}
        return "LinearSVC", {"loss": "hinge", "C": 1 / l2}
    if loss.is_smooth:  # HuberRegressor also estimates a scale, so its objective differs.
        return "SGDRegressor", {"loss": "huber", "epsilon": loss.threshold} | elastic_net
    if not l2:  # The pinball loss of the median is half the absolute loss.
        return "QuantileRegressor", {"alpha": weights.alpha / 2}
    if not is_ridge:
        return "SGDRegressor", {"loss": "epsilon_insensitive", "epsilon": 0} | elastic_net
    if estimator.intercept:
        return "SVR", {"kernel": "linear", "epsilon": 0, "C": 1 / l2}
    return "LinearSVR", {"C": 1 / l2}


def _format_glmnet_call(spec: FitSpec, weights: PenaltyWeights) -> str | None:
    estimator, model, loss = spec.estimator, spec.model, spec.estimator.loss_capabilities
    if not weights.alpha and model.p + estimator.intercept > model.row_count:
        return None
    if loss.is_logistic:
        family = '"binomial"'
    elif loss.is_squared and model.outputs == 1:
        # The string "gaussian" would rescale y, which divides l2 by the sample's sd of y.
        family = "gaussian()"
    elif loss.is_squared and (estimator.is_grouped or not weights.l1):
        family = '"mgaussian"'
    else:
        return None
    penalty = f"alpha={weights.l1_ratio:.4g}, lambda={weights.alpha:.4g}"
    intercept = "" if estimator.intercept else ", intercept=FALSE"
    return f"glmnet(x, y, family={family}, {penalty}, standardize=FALSE{intercept})"


def _format_call(name: str, arguments: dict[str, Any]) -> str:
    """Return a Python call, with numbers rounded to four digits."""
    texts = {
        key: f"{value:.4g}".replace("inf", "float('inf')")
        if isinstance(value, float)
        else repr(value)
        for key, value in arguments.items()
    }
    return f"{name}({', '.join(f'{key}={text}' for key, text in texts.items())})"
