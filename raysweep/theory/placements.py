"""The average of a prediction over the random placements of a signal.

Given several placements, the equations pool them: all share one set of unknowns. Except for ridge
with the squared loss, that differs from the average of their predictions if the signal strength
bᵀΣb varies, as it does if Σ has dominant eigenvalues. So only placements of similar strength, which
form a *stratum*, are pooled, and the predictions of the strata are averaged.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import matmul_toeplitz

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import (
    AsymptoticModel,
    ConvolutionModel,
    CorrelatedModel,
    MultiOutputModel,
    SeparableModel,
    SeveralCovariancesModel,
)
from raysweep.model.capabilities import get_penalty_capabilities
from raysweep.model.penalties import Penalty
from raysweep.theory.prediction import Prediction, merge_predictions

STRATUM_COUNTS, SAMPLED_STRATUM_COUNTS = (8, 24), (4, 8)
"""For real-valued and for class labels, whose metrics are far from linear in the strength."""
MAX_POOLED_VARIATION = 0.15
"""Up to this coefficient of variation of the strength, pooling has a negligible bias."""
MAX_STACKED_ENTRIES = 2**20
"""With diagonal covariances, placements are sorted into atoms, which limits their number."""


def drop_irrelevant_placements(model: AsymptoticModel, penalty: Penalty) -> AsymptoticModel:
    """Return `model`, without its placements if there is only one or columns are exchangeable."""
    if model.placements is None:
        return model
    if (model.placements == model.placements[0]).all():
        return replace(_select_placements(model, model.placements), placements=None)
    if get_penalty_capabilities(penalty).couples_columns:  # It may depend on the columns' order.
        return model
    match model:
        case SeveralCovariancesModel():
            is_relevant = True
        case SeparableModel():
            is_relevant = any(np.ptp(row.variances) for row in model.row_types)
        case MultiOutputModel():
            is_relevant = model.covariance is not None or bool(np.ptp(model.variances))
        case CorrelatedModel():
            off_diagonal = model.covariance[~np.eye(len(model.b), dtype=bool)]
            is_relevant = bool(np.ptp(np.diag(model.covariance)) or np.ptp(off_diagonal))
        case _:
            is_relevant = isinstance(model, ConvolutionModel)
    return model if is_relevant else replace(model, placements=None)


def average_placements(
    model: AsymptoticModel, solve: Callable[[AsymptoticModel, int], Prediction], is_sampled: bool
) -> Prediction:
    """Return the mean prediction over `model.placements`, with its standard error.

    Args:
        model: A model with at least two placements.
        solve: Called with a model and a number of strata. Returns the prediction that pools the
            model's placements. A Monte Carlo method divides its effort by the number of strata.
        is_sampled: Whether `solve` samples placements, so that its errors cover their variation.
            Otherwise each stratum is solved in two halves, whose difference gives the error.
    """
    signals = model.signals
    if isinstance(model, SeparableModel | MultiOutputModel):
        signals = signals[: max(16, MAX_STACKED_ENTRIES // model.b.size)]
    strengths, half_count = _compute_strengths(model, signals), 1 if is_sampled else 2
    count = (SAMPLED_STRATUM_COUNTS if is_sampled else STRATUM_COUNTS)[model.labels != "linear"]
    if strengths.std() <= MAX_POOLED_VARIATION * strengths.mean():
        count = 1 if is_sampled else 4
    count = min(count, len(signals) // half_count)
    strata = np.array_split(np.argsort(strengths, kind="stable"), count)
    groups = [np.sort(stratum)[i::half_count] for stratum in strata for i in range(half_count)]
    parts = [solve(_select_placements(model, signals[group]), count) for group in groups]
    weights = np.array([len(group) for group in groups]) / len(signals)
    values, errors = {}, {}
    for name in (name for name in parts[0].values if all(name in p.values for p in parts)):
        samples = np.array([part.values[name] for part in parts])
        values[name] = weights @ samples
        finite = np.where(np.isinf(samples), 0, samples)
        # The placements are a sample too, so the sizes of the strata are estimates.
        variance = weights @ (finite - weights @ finite) ** 2 / len(signals)
        if is_sampled:
            variance += sum(
                (w * p.errors.get(name, 0)) ** 2 for w, p in zip(weights, parts, strict=True)
            )
        else:
            variance += weights[::2] ** 2 @ (finite[::2] - finite[1::2]) ** 2
        errors[name] = np.sqrt(variance)
    return merge_predictions(parts, values, errors)


def _select_placements(model: AsymptoticModel, signals: Array) -> AsymptoticModel:
    if isinstance(model, SeparableModel) and model.mean is not None:
        return replace(model, mean=signals[0], placements=signals)
    return replace(model, b=signals[0], placements=signals)


def _compute_strengths(model: AsymptoticModel, signals: Array) -> Array:
    """Return bᵀΣb for each of `signals`, summed over the outputs, or mᵀΣ⁻¹m for a mixture."""
    match model:
        case SeveralCovariancesModel():
            covariance = model.mean_covariance
            form = covariance if model.mean is None else np.linalg.pinv(covariance, hermitian=True)
            return np.vecdot(signals @ form, signals)
        case MultiOutputModel() if model.covariance is not None:
            return (signals * (model.covariance @ signals)).sum(axis=(1, 2))
        case SeparableModel():
            variances = np.sum([row.fraction * row.variances for row in model.row_types], axis=0)
            if model.mean is None:
                return signals**2 @ variances
            return signals[:, variances > 0] ** 2 @ (1 / variances[variances > 0])
        case MultiOutputModel():
            return (signals**2).sum(axis=2) @ model.variances
        case CorrelatedModel():
            return np.vecdot(signals @ model.covariance, signals)
    assert isinstance(model, ConvolutionModel)
    first_row = float(model.correlation) ** np.arange(len(model.b))
    return np.vecdot(matmul_toeplitz(first_row, signals.T).T, signals)
