"""K-fold cross-validation along the whole path, as in docs/tuning.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.metrics.base import Metric, PredictionLike
from raysweep.metrics.builtin import METRIC_GROUPS, TestError, register_metric
from raysweep.metrics.fit import Fit, FitSpec
from raysweep.metrics.risk_estimates import compute_score_error
from raysweep.model.streams import RandomStreams
from raysweep.solvers.folds import fit_without_rows
from raysweep.status import Status

DEFAULT_FOLD_COUNT = 5


def assign_folds(n: int, row_count: int, fold_count: int, is_interleaved: bool) -> Array:
    """Return the fold of each row. Row i belongs to observation i mod `n`.

    The observations are split as by scikit-learn's `KFold(fold_count)`, unless `is_interleaved`.
    """
    folds = np.arange(n) % fold_count
    return np.resize(folds if is_interleaved else np.sort(folds), row_count)


@register_metric
@dataclass(frozen=True)
class CvError(Metric):
    """The mean over the folds of the error on a fold of the fit to the other folds."""

    fold_count: int = DEFAULT_FOLD_COUNT

    name, label = "cv_error", "cross-validation error"
    peak_fraction = TestError.peak_fraction
    undefined_cause = "the fit to some training folds has no minimiser"

    def compute(self, fit: Fit) -> Array:
        draw, total = fit.draw, np.zeros(len(fit.lam))
        problem, lam = draw.problem, fit.lam[::-1].copy()
        streams = RandomStreams(draw.model.seed, draw.replicate)
        is_sorted = draw.population.has_sorted_rows
        folds = assign_folds(problem.n, len(problem.y), self.fold_count, is_interleaved=is_sorted)
        for rows in (folds == fold for fold in range(self.fold_count)):
            path = fit_without_rows(fit.estimator, problem, lam, rows, streams)
            if Status.NOT_CONVERGED in path.status:
                raise ArithmeticError(f"{fit.estimator.non_convergence_message} in a training fold")
            X, y = problem.X[rows], problem.y[rows]
            scores = path.coef @ X.T if y.ndim == 1 else X @ path.coef
            scores += path.intercept[:, None]
            total += compute_score_error(scores, y, draw.model.has_class_labels)
        return total[::-1] / self.fold_count

    def predict(self, prediction: PredictionLike, spec: FitSpec) -> None:
        """Return None, since the prediction is for n observations and a fold has fewer."""

    def get_requirements(self, spec: FitSpec) -> Mapping[str, Any]:
        n, fold_count = spec.model.n, self.fold_count
        return {f"n of at least folds={fold_count}; got n={n}": n >= fold_count}

    def get_floor(self, spec: FitSpec) -> float:
        return TestError().adapt_to_labels(spec.model.has_class_labels).get_floor(spec)

    def has_finite_variance(self, spec: FitSpec) -> bool:
        return spec.has_finite_noise_kurtosis

    def identity(self) -> Any:
        return [self.name, {"name": self.name, "folds": self.fold_count}]


METRIC_GROUPS["cv"] = (CvError.name,)
