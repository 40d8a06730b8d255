"""The unpenalised intercept in the general fixed point. Letters follow docs/theory.md."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import AsymptoticModel
from raysweep.theory.gaussian import MIN_POSITIVE
from raysweep.theory.interfaces import ColumnMoments, InterceptMoments, RowSide
from raysweep.theory.metrics import INTERCEPT
from raysweep.theory.prediction import Prediction, merge_predictions
from raysweep.theory.system import NamedArrays

MAX_ITERATIONS = 100
IMBALANCE_NODES = (0.1580, 0.4913, 0.8954, 1.6468)
"""The means of |Z| within its quartiles."""
IMBALANCE_VARIANCE = sum(node**2 for node in IMBALANCE_NODES) / len(IMBALANCE_NODES)
"""The fraction of the variance of Z that the nodes explain."""


def compute_intercept_terms(c: Array, s2: Array, n: int) -> InterceptMoments:
    """Return the terms of order 1/n of a column of ones, given c = Σ π c_l and s2 = Σ π s_l².

    They matter if p is small or λ is large.
    """
    return InterceptMoments(variance=s2 / (n * c**2), V=1 / (n * c))


def solve_score_mean(
    rows: RowSide,
    moments: ColumnMoments,
    rho: Array,
    terms: InterceptMoments,
    f_weight: Array | float = 1.0,
    mean_weight: Array | float = 0.0,
) -> tuple[Array, NamedArrays]:
    """Solve f_weight·Σ π E f = mean_weight·μ for the mean μ of the leave-one-out scores.

    The defaults are the optimality condition of an intercept. E f decreases in μ with the slope c,
    so Newton's method applies. Where a loss has little curvature, it is safeguarded by a growing
    step limit and then by bisection.

    Returns:
        μ, and the response of the rows, which is NaN where the iteration did not converge.
    """
    mean = np.zeros((len(moments.V), 1))
    low, high = mean - np.inf, mean + np.inf
    label_scale = rows.get_noise_level(rho).label_variance ** 0.5
    tolerance = 1e-3 * rows.accuracy.tolerance * np.abs(f_weight)
    for iteration in range(MAX_ITERATIONS):
        response = rows.compute_response(moments, rho, replace(terms, mean=mean))
        f, c, s2 = (rows.types.average(response[name]) for name in ("f", "c", "s2"))
        residual, slope = f_weight * f - mean_weight * mean, f_weight * c + mean_weight
        low, high = np.where(residual > 0, mean, low), np.where(residual < 0, mean, high)
        is_active = (abs(residual) > tolerance * np.sqrt(s2)) & (high - low > 1e-15 * abs(mean))
        if not is_active.any():
            return mean, response
        max_step = label_scale * 2.0**iteration
        step = np.clip(residual / np.maximum(slope, MIN_POSITIVE), -max_step, max_step)
        new_mean = np.where(abs(step) < (high - low) / 2, mean + step, (low + high) / 2)
        mean = np.where(is_active, new_mean, mean)
    return mean, {name: np.where(is_active, np.nan, x) for name, x in response.items()}


def average_label_imbalance(
    model: AsymptoticModel, solve: Callable[[AsymptoticModel], Prediction]
) -> Prediction:
    """Return the mean of `solve` over the mean Z/√n of n class labels from a link.

    The hinge loss has no curvature in the intercept if all margins are below 1. A slight imbalance
    then moves the intercept to nearly ±1, which a normal distribution does not describe.
    """
    imbalances = np.minimum(np.array(IMBALANCE_NODES) / model.n**0.5, 0.9)
    if not (is_symmetric := isinstance(model.labels, str)):
        imbalances = np.r_[imbalances, -imbalances]
    parts = [solve(replace(model, label_imbalance=imbalance)) for imbalance in imbalances]
    values = {name: np.mean([part.values[name] for part in parts], 0) for name in parts[0].values}
    errors = {name: np.mean([part.errors[name] for part in parts], 0) for name in parts[0].errors}
    if is_symmetric:  # The sign of the imbalance matters only to the sign of the intercept.
        values[INTERCEPT] = 0 * values[INTERCEPT]
    return merge_predictions(parts, values, errors)
