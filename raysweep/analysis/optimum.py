"""The best λ, and its risk without the selection bias of the minimum of noisy means."""

import math
from typing import Any

import numpy as np

from raysweep.analysis.bands import POINTWISE_CRITICAL_VALUE
from raysweep.analysis.inputs import AnalysisInput
from raysweep.analysis.library_parameters import format_library_parameters
from raysweep.analysis.means import FOLD_COUNT, Means, iterate_folds
from raysweep.arrays import Array
from raysweep.replicates import Replicates

MIN_IMPROVEMENT = 0.02
MAX_EXCESS = 0.05  # Over the null risk, at the end of a grid that counts as complete.
"""The fraction by which the best risk must be below the null estimator's to count as learned."""


def find_best_index(inputs: AnalysisInput, values: Array) -> int | None:
    """Return the index of the λ with the leading metric's best finite value in `values`."""
    curve, metric = values[:, inputs.leading_index], inputs.metrics[inputs.leading_index]
    is_finite, cost = np.isfinite(curve), -curve if metric.definition.higher_is_better else curve
    return int(np.where(is_finite, cost, np.inf).argmin()) if is_finite.any() else None


class OptimumEstimator:
    """Estimates the risk at the best λ, by scoring each fold at the λ that the others select.

    The estimate is unbiased for the risk of a λ that is selected from such data.
    """

    def __init__(self, inputs: AnalysisInput, means: Means) -> None:
        self._means, self._metric_index = means, inputs.leading_index
        included = ~inputs.is_mean_infinite & means.has_minimiser
        mean = np.where(included, means.mean, np.nan)
        self.curve, self.index = mean[:, self._metric_index], find_best_index(inputs, mean)
        training_means = np.where(included, means.training_mean, np.nan)
        indices = (find_best_index(inputs, values) for values in training_means)
        self._fold_indices = [(self.index or 0) if index is None else index for index in indices]
        self._error_norm = 0.0

    def add_terms(self, chunk: Replicates, errors: Array) -> None:
        for fold, rows in iterate_folds(chunk):
            terms = errors[rows, self._fold_indices[fold], self._metric_index]
            self._error_norm = math.hypot(self._error_norm, *terms.tolist())

    def estimate_optimum(self, lam: Array) -> dict[str, float]:
        """Return the best `lam`, its `risk` and the standard error `se` of the risk."""
        if self.index is None:
            return dict.fromkeys(("lam", "risk", "se"), math.nan)
        selected = np.arange(FOLD_COUNT), self._fold_indices
        weights = self._means.get_fold_counts(self._metric_index)[selected]
        scores = self._means.held_out_mean[..., self._metric_index][selected]
        count = weights.sum()
        risk = np.average(scores[weights > 0], weights=weights[weights > 0])
        se = self._error_norm * math.sqrt(count / (count - 1)) if count > 1 else math.nan
        return {"lam": lam[self.index], "risk": risk, "se": se}


def build_optimum_row(
    inputs: AnalysisInput, design: OptimumEstimator, twin: OptimumEstimator, rotation_se: Array
) -> dict[str, Any]:
    """Return the cell's row of `optimum`. `rotation_se` is added to the twin's standard error.

    Without replicates, the theory determines `at_edge`, `learned` and the libraries' parameters.
    """
    lam, theory = inputs.lam, inputs.theory.mean[:, inputs.leading_index]
    theory_index = find_best_index(inputs, inputs.theory.mean)
    curve, index = (theory, theory_index) if design.index is None else (design.curve, design.index)
    end_values = curve[np.isfinite(curve)][[0, -1]] if index is not None and len(lam) > 1 else ()
    optimum, twin_optimum = design.estimate_optimum(lam), twin.estimate_optimum(lam)
    if twin.index is not None:
        added_se = rotation_se[twin.index, inputs.leading_index]
        twin_optimum["se"] = math.hypot(twin_optimum["se"], added_se)
    theory_lam = math.nan if theory_index is None else lam[theory_index]
    theory_risk = math.nan if theory_index is None else theory[theory_index]
    best = {"lam": theory_lam, "risk": theory_risk, "se": 0} if design.index is None else optimum
    null_risk = inputs.metrics[inputs.leading_index].null_value
    null_risk = math.nan if null_risk is None else null_risk
    at_edge = any(value == curve[index] for value in end_values)
    is_truncated = at_edge or len(lam) == 1
    return {
        "metric": inputs.leading_metric,
        **optimum,
        "at_edge": at_edge,
        **{f"twin_{name}": value for name, value in twin_optimum.items()},
        "theory_lam": theory_lam,
        "theory_risk": theory_risk,
        "null_risk": null_risk,
        "learned": _is_learned(best["risk"], best["se"], null_risk, is_truncated),
        **format_library_parameters(inputs.spec, float(best["lam"])),
    }


def _is_learned(risk: float, se: float, null_risk: float, is_truncated: bool) -> bool | None:
    """Return whether `risk` is meaningfully below `null_risk`, or None if that is undetermined.

    A large λ reaches about `null_risk`. So if the grid ends at its best λ (`is_truncated`) with
    a clearly higher risk, a λ outside the grid is better, and may be below `null_risk`.
    """
    if is_truncated and risk - POINTWISE_CRITICAL_VALUE * se > (1 + MAX_EXCESS) * null_risk:
        return None
    threshold = (1 - MIN_IMPROVEMENT) * null_risk
    if risk >= threshold:
        return False
    return True if risk + POINTWISE_CRITICAL_VALUE * se < threshold else None
