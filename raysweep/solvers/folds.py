"""The fit to a training fold: a sample without some of its rows."""

import numpy as np

from raysweep.arrays import Array
from raysweep.model.streams import RandomStreams
from raysweep.solvers.estimator import Estimator, Penalized
from raysweep.solvers.path import Path
from raysweep.solvers.problem import Problem
from raysweep.solvers.user_estimator import UserEstimator

MIN_RETAINED_FRACTION = 0.05
"""If a column keeps less of its squared norm, downdating the Gram matrix loses too many digits."""


def fit_without_rows(
    estimator: Estimator, problem: Problem, lam: Array, rows: Array, streams: RandomStreams
) -> Path:
    """Fit all but the mask `rows` at the decreasing `lam`, at constant scikit-learn parameters.

    `Lasso` and `ElasticNet` add their penalty to the mean of the losses. `Ridge`,
    `LogisticRegression` and the other estimators add it to their sum. The fold keeps the n of
    `problem`, so that the penalty is the same function of β.
    """
    X, y = problem.X[~rows], problem.y[~rows]
    has_penalty = isinstance(estimator, Penalized | UserEstimator)
    fold = Problem(X, y, problem.n if has_penalty else problem.n * len(y) // len(problem.y))
    if isinstance(estimator, Penalized) and estimator.loss_capabilities.is_squared:
        lam = lam * (len(y) / len(problem.y)) if estimator.is_sparse else lam
        if not fold.is_wide:
            _downdate_gram(problem, fold, rows, estimator.intercept)
    return estimator.fit_replicate(fold, lam, streams)


def _downdate_gram(problem: Problem, fold: Problem, rows: Array, is_centered: bool) -> None:
    """Cache the Gram matrix of `fold`, as that of `problem` minus the terms of `rows`."""
    if is_centered:
        problem, fold = problem.centered, fold.centered
    removed = problem.X[rows]
    if is_centered:
        # The other rows sum to minus the sum of `rows`, so centring them removes one more term.
        removed = np.vstack([removed, removed.sum(axis=0) / np.sqrt(len(fold.y))])
    gram = removed.T @ removed
    np.subtract(problem.gram, gram, out=gram)
    if (gram.diagonal() >= MIN_RETAINED_FRACTION * problem.gram.diagonal()).all():
        vars(fold)["gram"] = gram
