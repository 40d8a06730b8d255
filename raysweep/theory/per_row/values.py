"""The metrics of a solution of the per-row equations."""

import numpy as np

from raysweep.arrays import Array
from raysweep.theory.metrics import RISK_METRICS, compute_selection_metrics
from raysweep.theory.per_row.columns import integrate_penalty
from raysweep.theory.per_row.equations import Evaluation, TableEquations
from raysweep.theory.per_row.rows import get_noise_variance
from raysweep.theory.per_row.sites import Cavities


def list_metric_names(equations: TableEquations) -> list[str]:
    """Return the keys of the result of `compute_values`."""
    names = ["test_error", "train_error", "objective", "support"]
    if equations.signals is not None:
        names += [*RISK_METRICS, "false_discovery_rate"]
        names += ["true_discovery_rate"] if equations.signals.any() else []
    return names


def compute_values(equations: TableEquations, solution: Evaluation, lam: float) -> dict[str, Array]:
    """Return each metric for each placement of β0. A real target counts as one placement."""
    table, rows, weights = equations.table, equations.rows, equations.layout.weights
    row_cavities, column_cavities = equations.unpack_state(solution.state)
    factors = _compute_variance_factors(equations, row_cavities)
    row_cavities = row_cavities._replace(v=row_cavities.v * factors)
    column_variance = solution.columns.variance * factors
    l1, l2 = equations.get_penalty_weights(lam)
    penalty = l2 / 2 * (solution.columns.mean**2 + column_variance).sum(axis=0)
    support = np.ones_like(solution.columns.mean)
    if equations.l1_ratio:
        support, _, magnitude, _ = integrate_penalty(column_cavities, l1, l2)
        penalty += (l1 * magnitude).sum(axis=0)
    empty_probability = np.prod(1 - support.clip(0, 1), axis=0)
    support = support[equations.reduced.coordinates]
    loss, train_error = rows.compute_training_errors(row_cavities)
    values = {
        "test_error": weights @ rows.compute_test_errors(row_cavities.mu, row_cavities.v),
        "train_error": weights @ train_error,
        "objective": weights @ loss + penalty / table.n,
        "support": support.mean(axis=0),
    }
    if rows.has_classes and equations.l1_ratio and not table.intercept:
        values |= _compute_sparse_misclassification(equations, row_cavities, empty_probability)
    signals, reduced_signals = equations.signals, equations.reduced.signals
    if signals is None or reduced_signals is None:
        return values
    column_errors = (solution.columns.mean - reduced_signals) ** 2 + column_variance
    risk_outside_basis = (signals**2).sum(axis=0) - (reduced_signals**2).sum(axis=0)
    row_errors = (solution.rows.mean - rows.truth) ** 2 + solution.rows.variance * factors
    values["estimation_risk"] = column_errors.sum(axis=0) + risk_outside_basis.clip(0)
    values["prediction_risk"] = weights @ row_errors
    true_support = (support * (signals != 0)).mean(axis=0)
    return values | compute_selection_metrics(
        values["support"], true_support, empty_probability, float(np.mean(signals != 0))
    )


def _compute_variance_factors(equations: TableEquations, cavities: Cavities) -> Array | float:
    """Return each placement's variance of β̂, relative to the variance that they share.

    For linear labels it is about proportional to the rows' squared residuals. The
    factors have mean 1, so they affect the standard errors but not the mean of a squared error.
    """
    if equations.table.labels != "linear":
        return 1.0
    chi, layout = cavities.chi[:, 0], equations.layout
    squared_residuals = (layout.truth - cavities.mu) ** 2 + get_noise_variance(equations.table)
    sizes = (layout.weights * chi / (1 + chi) ** 2) @ squared_residuals
    return sizes / sizes.mean() if 0 < sizes.min() < np.inf else 1.0


def _compute_sparse_misclassification(
    equations: TableEquations, cavities: Cavities, empty_probability: Array
) -> dict[str, Array]:
    """Return the errors if β̂ is 0, which errs half of the time, with `empty_probability`."""
    chi, mu, v = cavities
    probability = np.maximum(1 - empty_probability, 1e-12)
    # These are the moments given β̂ ≠ 0. The events that columns are selected are not quite
    # independent, so the variance needs a lower bound.
    mean = mu / probability
    variance = np.maximum((mu**2 + v) / probability - mean**2, 0.1 * v)
    rows = equations.rows
    errors = {
        "test_error": rows.compute_test_errors(mean, variance),
        "train_error": rows.compute_misclassification(Cavities(chi / probability, mean, variance)),
    }
    weights = equations.layout.weights
    return {name: 0.5 + probability * (weights @ error - 0.5) for name, error in errors.items()}
