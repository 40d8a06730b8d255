"""The theory of gradient descent: which models it covers, and their form in its equations."""

import numpy as np

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import (
    AsymptoticModel,
    CorrelatedModel,
    MultiOutputModel,
    SeparableModel,
)
from raysweep.model.row_norm_laws import RowNormLaw
from raysweep.model.row_norms import RowNormModel
from raysweep.model.row_spectra import AutoregressiveSpectrum
from raysweep.model.table_model import TableModel
from raysweep.solvers.gradient_descent import GradientDescent
from raysweep.status import Status
from raysweep.theory.descent_equations import DescentColumns, DescentRows, compute_descent_risks
from raysweep.theory.dispatch import MAX_RIDGE_COLUMNS
from raysweep.theory.metrics import compute_selection_metrics
from raysweep.theory.prediction import NoTheory, Prediction
from raysweep.theory.row_norms import RowNormEffect

MAX_VARIANCE_COUNT = 500
"""Beyond this many distinct variances, each is split between the two nearest points of a grid."""
PLACEMENT_GROUP_COUNT = 8
"""Random placements are pooled in this many groups, whose variation gives the standard error."""


def get_unsupported_reason(
    model: AsymptoticModel | TableModel, estimator: GradientDescent
) -> str | None:
    """Return the reason why gradient descent on `model` has no theory, or None."""
    subject = "The theory of gradient descent"
    if isinstance(model, TableModel) or not _has_proportional_covariances(model):
        return f"{subject} needs an isotropic design with a covariance, or a time series."
    if not estimator.loss_capabilities.is_squared or model.labels != "linear":
        return f"{subject} needs the squared loss and linear labels."
    is_time_series = isinstance(model.row_spectrum, AutoregressiveSpectrum)
    if model.row_spectrum and (estimator.intercept or not is_time_series):
        return f"{subject} covers dependent rows only in a time series without an intercept."
    if _get_covariance(model).ndim == 2 and len(model.b) > MAX_RIDGE_COLUMNS:
        return f"{subject} with a full covariance is limited to p = {MAX_RIDGE_COLUMNS:,}."
    return None


def estimate_seconds(model: AsymptoticModel) -> float:
    """Estimate the seconds that `compute_prediction` takes on one core."""
    return 0.1 + 3e-10 * len(model.b) ** 3 * (_get_covariance(model).ndim == 2)


def compute_prediction(
    model: AsymptoticModel | TableModel | RowNormModel,
    estimator: GradientDescent,
    iterations: Array,
) -> Prediction | NoTheory | RowNormEffect:
    """Return the prediction at each of `iterations`, or the effect of a design's row norms."""
    gaussian_model = model.gaussian_model if isinstance(model, RowNormModel) else model
    assert not isinstance(gaussian_model, TableModel)
    rows = _describe_rows(gaussian_model)
    columns = _describe_columns(gaussian_model, estimator.intercept)
    row_sides = [rows]
    if isinstance(model, RowNormModel):
        row_sides = [_scale_rows(rows, law) for law in (model.laws.design, model.laws.twin)]
    predictions = []
    for side in row_sides:
        risks = compute_descent_risks(side, columns, estimator.step_size, iterations)
        if risks is None:
            return NoTheory(
                f"Gradient descent diverges with step_size={estimator.step_size:g} as n and p grow."
            )
        predictions.append(_build_prediction(gaussian_model, iterations, risks))
    return RowNormEffect(*predictions) if isinstance(model, RowNormModel) else predictions[0]


def _build_prediction(
    model: AsymptoticModel, iterations: Array, risks: dict[str, Array]
) -> Prediction:
    """Average `risks` over the groups of placements, and add the selection metrics."""
    values = {name: x.mean(axis=0) for name, x in risks.items()}
    errors = {
        name: x.std(axis=0, ddof=1) / len(x) ** 0.5 for name, x in risks.items() if len(x) > 1
    }
    covariance, ones = _get_covariance(model), np.ones(len(iterations))
    is_selected = (np.diag(covariance) if covariance.ndim == 2 else covariance) > 0
    has_signal = np.moveaxis(model.signals, 1, -1) != 0
    support, true_support = is_selected.mean(), (has_signal & is_selected).mean()
    values |= compute_selection_metrics(
        support * ones, true_support * ones, 0 * ones, has_signal.mean()
    )
    return Prediction(iterations, values, (Status.OK,) * len(iterations), errors)


def _get_covariance(model: AsymptoticModel) -> Array:
    """Return the mean covariance of the rows: its diagonal, or the matrix if it is full."""
    if isinstance(model, SeparableModel):
        return np.sum([row.fraction * row.variances for row in model.row_types], axis=0)
    if isinstance(model, MultiOutputModel):
        return model.variances if model.covariance is None else model.covariance
    assert isinstance(model, CorrelatedModel)
    return model.covariance


def _has_proportional_covariances(model: AsymptoticModel) -> bool:
    """Return whether every row's covariance is a multiple of `_get_covariance(model)`."""
    if type(model) is not SeparableModel:
        return type(model) in (CorrelatedModel, MultiOutputModel)
    mean = _get_covariance(model)
    return bool(mean.any()) and all(
        np.allclose(row.variances * mean.sum(), mean * row.variances.sum(), 1e-12, 0)
        for row in model.row_types
    )


def _describe_rows(model: AsymptoticModel) -> DescentRows:
    if isinstance(model, SeparableModel):
        trace = _get_covariance(model).sum()
        table = [(x.fraction, x.variances.sum() / trace, x.noise.variance) for x in model.row_types]
    elif isinstance(model, MultiOutputModel):
        table = [(1.0, 1.0, np.trace(model.noise_covariance))]
    else:
        table = [(1.0, 1.0, model.noise.variance)]
    rows = DescentRows(*np.array(table).T)
    if isinstance(model.row_spectrum, AutoregressiveSpectrum):
        return _scale_rows(rows, RowNormLaw(*model.row_spectrum.get_row_variances(False)))
    return rows


def _scale_rows(rows: DescentRows, law: RowNormLaw) -> DescentRows:
    """Split each row type into one type for each squared scale of `law`."""
    return DescentRows(
        np.kron(law.weights, rows.fractions),
        np.kron(law.nodes, rows.factors),
        np.tile(rows.noise_variances, len(law.nodes)),
    )


def _describe_columns(model: AsymptoticModel, intercept: bool) -> DescentColumns:
    variances, n, p = _get_covariance(model), model.n, len(model.b)
    signals = model.signals.reshape(len(model.signals), p, -1).mT
    if variances.ndim == 2:  # The descent commutes with rotations.
        variances, basis = np.linalg.eigh(variances)
        variances[variances < 1e-14 * variances[-1]] = 0
        signals = (signals.reshape(-1, p) @ basis).reshape(signals.shape)
    groups = np.array_split((signals**2).sum(axis=1), min(len(signals), PLACEMENT_GROUP_COUNT))
    weights = np.array([np.ones(p), *(group.mean(axis=0) for group in groups)]) / n
    nodes = np.unique(variances)
    if len(nodes) > MAX_VARIANCE_COUNT:
        grid = np.geomspace(nodes[nodes > 0][0], nodes[-1], MAX_VARIANCE_COUNT)
        nodes = np.r_[nodes[nodes == 0], grid]
    position = np.interp(variances, nodes, np.arange(len(nodes)))
    lower, excess = position.astype(int), position % 1
    # The additional last entry, which stays 0, is the intercept's.
    table = np.zeros((len(weights), len(nodes) + 1))
    for sums, values in zip(table, weights, strict=True):
        sums += np.bincount(lower, (1 - excess) * values, len(sums))
        sums += np.bincount(lower + 1, excess * values, len(sums))
    masses = np.r_[table[0, :-1], intercept / n]
    return DescentColumns(np.r_[nodes, 1.0], masses, table[0], table[1:])
