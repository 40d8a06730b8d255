"""Selection of the theory for an asymptotic model, from the capabilities of a loss and a penalty.

`get_unsupported_reason` is the one list of what each theory requires.
"""

from dataclasses import replace

import numpy as np

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import (
    AsymptoticModel,
    ConvolutionModel,
    CorrelatedModel,
    MultiOutputModel,
    NetworkModel,
    RandomFeatureModel,
    SeparableModel,
    SeveralCovariancesModel,
)
from raysweep.model.capabilities import get_loss_capabilities, get_penalty_capabilities
from raysweep.model.channel import Channel, is_class_valued
from raysweep.model.losses import Loss, requires_class_labels
from raysweep.model.penalties import Penalty
from raysweep.model.table_model import TableModel
from raysweep.theory import (
    convolution,
    multi_output,
    network,
    placements,
    single_output,
    table_twin,
)
from raysweep.theory.columns import vector
from raysweep.theory.columns.dense import CovarianceCache
from raysweep.theory.intercept import average_label_imbalance
from raysweep.theory.metrics import INTERCEPT
from raysweep.theory.path import solve_path
from raysweep.theory.per_row import dispatch as per_row
from raysweep.theory.prediction import NoTheory, Prediction

MAX_RIDGE_COLUMNS = 6000
MAX_SAMPLED_COLUMNS = 2000
MAX_INVERTED_COLUMNS = 2000
MAX_GROUPED_OUTPUTS = 16
MAX_LAG_COUNT = 64
_STRATA_COST = 4
"""The typical factor by which random placements multiply the time of a prediction."""

_MIXTURE_METRICS = ("train_error", "test_error", "objective", "support", INTERCEPT)
"""The metrics that are defined without true coefficients."""


def get_unsupported_reason(
    model: AsymptoticModel | TableModel, loss: Loss, penalty: Penalty, *, intercept: bool = False
) -> str | None:
    """Return the reason why no theory applies, as a sentence, or None if one applies."""
    if isinstance(model, TableModel):
        table = replace(model, intercept=intercept)
        if table_twin.is_supported(table, loss, penalty):
            return None
        return per_row.get_unsupported_reason(table, loss, penalty)
    if intercept and model.n < 2:
        return "The theory of an intercept needs n of at least 2."
    loss_form, penalty_form = get_loss_capabilities(loss), get_penalty_capabilities(penalty)
    l1_ratio, is_grouped = penalty_form.l1_ratio, _has_grouped_outputs(model, penalty)
    if not is_class_valued(model.labels) and requires_class_labels(loss):
        return "This loss needs class labels."
    if is_class_valued(model.labels) and loss_form.is_robust:
        return "The theory of the Huber and absolute losses needs real-valued labels."
    if penalty_form.couples_columns:
        if reason := vector.get_unsupported_reason(model, penalty_form):
            return reason
    elif (is_grouped and l1_ratio != 1) or (penalty_form.groups_outputs and l1_ratio is None):
        return "Of the penalties that group the outputs, only the group lasso has a theory."
    if model.row_spectrum and (model.labels != "linear" or not loss_form.is_squared or is_grouped):
        return (
            "The theory of dependent rows needs linear labels, the squared loss, and a penalty "
            "that does not group the outputs."
        )
    is_nonzero = _find_nonzero_columns(model)
    if not is_nonzero.any():
        return "Every column has variance 0."
    if model.labels == "sign" and not model.signals[:, is_nonzero].any(axis=1).all():
        return "With no signal, the sign of the true score is not defined."
    max_p = MAX_SAMPLED_COLUMNS if l1_ratio else MAX_RIDGE_COLUMNS
    match model:
        case SeparableModel() if model.mean is not None and (
            model.mean[~is_nonzero].any() or model.signals[:, ~is_nonzero].any()
        ):
            return "A column of variance 0 separates the classes exactly."
        case SeveralCovariancesModel() if l1_ratio != 0:
            return "The theory of groups of rows with full covariances needs ridge."
        case SeveralCovariancesModel() if len(model.b) > MAX_INVERTED_COLUMNS:
            return f"With several full covariances, the theory needs p ≤ {MAX_INVERTED_COLUMNS:,}."
        case MultiOutputModel() if model.covariance is not None and is_grouped:
            return "The theory of the group lasso on several outputs needs a diagonal covariance."
        case MultiOutputModel() if model.covariance is not None and (
            reason := get_unsupported_reason(multi_output.split_outputs(model)[0], loss, penalty)
        ):
            return reason
        case CorrelatedModel() | ConvolutionModel() if l1_ratio is None:
            return "With correlated columns, the theory needs ridge, the lasso or the elastic net."
        case CorrelatedModel() if len(model.b) > max_p:
            return f"With a full covariance, this penalty's theory is limited to p = {max_p:,}."
        case NetworkModel():
            return network.get_unsupported_reason(model, loss, penalty, intercept)
        case ConvolutionModel() if not loss_form.is_squared:
            return "The theory of a filter on several windows needs the squared loss."
        case ConvolutionModel() if len(np.unique(convolution.compute_lags(model))) > MAX_LAG_COUNT:
            return f"The theory is limited to {MAX_LAG_COUNT} distinct distances between windows."
        case MultiOutputModel() if model.has_mixed_noise and not loss_form.is_squared:
            return "With correlated outputs, the theory of this loss needs Gaussian noise laws."
        case MultiOutputModel() if is_grouped and not loss_form.is_squared:
            return "The theory of the group lasso on several outputs needs the squared loss."
        case MultiOutputModel() if is_grouped and model.b.shape[1] > MAX_GROUPED_OUTPUTS:
            return f"The theory of the group lasso is limited to {MAX_GROUPED_OUTPUTS} outputs."
    return None


def estimate_seconds(
    model: AsymptoticModel | TableModel,
    loss: Loss,
    penalty: Penalty,
    lam_count: int,
    *,
    intercept: bool = False,
) -> float:
    """Estimate the seconds that `compute_prediction` takes on one core for `lam_count` λ values."""
    if get_unsupported_reason(model, loss, penalty, intercept=intercept):
        return 0.0
    if isinstance(model, TableModel):
        table = replace(model, intercept=intercept)
        if not table_twin.is_supported(table, loss, penalty):
            return per_row.estimate_seconds(table, loss, penalty, lam_count)
        factor = 1 if table.signals is None or table.signals.shape[1] == 1 else _STRATA_COST
        seconds = _estimate_dense_seconds(table.X.shape[1], loss, penalty, lam_count, is_table=True)
        return 5e-11 * table.X.size * table.X.shape[1] + factor * seconds
    model = placements.drop_irrelevant_placements(model, penalty)
    factor = 1 if model.placements is None else _STRATA_COST
    return factor * _estimate_model_seconds(model, loss, penalty, lam_count)


def _estimate_seconds_per_lam(p: int, loss: Loss, penalty: Penalty) -> float:
    loss_form = get_loss_capabilities(loss)
    row_seconds = 0.0003 if loss_form.is_squared else 0.002 if loss_form.has_closed_form else 0.007
    if (penalty_form := get_penalty_capabilities(penalty)).couples_columns:
        return row_seconds + vector.estimate_seconds_per_lam(p, penalty_form)
    return row_seconds + (3e-7 * p if penalty_form.has_closed_form else 0.02)


def _estimate_dense_seconds(
    p: int, loss: Loss, penalty: Penalty, lam_count: int, is_table: bool = False
) -> float:
    is_sampled = get_penalty_capabilities(penalty).l1_ratio
    operations = (
        single_output.get_block_pair_count(p, is_table) * p * (p + 300) if is_sampled else 0
    )
    seconds_per_lam = _estimate_seconds_per_lam(p, loss, penalty) + 4e-9 * operations
    return 3e-10 * p**3 + lam_count * seconds_per_lam


def _estimate_model_seconds(
    model: AsymptoticModel, loss: Loss, penalty: Penalty, lam_count: int
) -> float:
    seconds_per_lam = _estimate_seconds_per_lam(len(model.b), loss, penalty)
    match model:
        case SeveralCovariancesModel():
            seconds_per_lam += 7e-11 * len(model.b) ** 3
            return lam_count * seconds_per_lam * len(model.row_types)
        case MultiOutputModel() if model.covariance is not None:
            return model.b.shape[1] * _estimate_dense_seconds(
                len(model.b), loss, penalty, lam_count
            )
        case SeparableModel():
            return 0.01 + lam_count * seconds_per_lam * len(model.row_types)
        case CorrelatedModel():
            return _estimate_dense_seconds(len(model.b), loss, penalty, lam_count)
        case NetworkModel() if not network.has_spectral_form(model):
            return 2e-9 * len(model.b) ** 3 + _estimate_dense_seconds(
                len(model.b), loss, penalty, lam_count
            )
        case RandomFeatureModel() | NetworkModel():
            return 0.3 + lam_count * seconds_per_lam
        case ConvolutionModel():
            is_sampled = _is_sampled(model, penalty)
            return lam_count * len(model.shifts) * (0.03 if is_sampled else 0.0002)
    k, is_grouped = model.b.shape[1], _has_grouped_outputs(model, penalty)
    return lam_count * (0.004 * k + 6e-5 * k**3 if is_grouped else k * seconds_per_lam)


def compute_prediction(
    model: AsymptoticModel | TableModel,
    loss: Loss,
    penalty: Penalty,
    lam: Array,
    *,
    intercept: bool = False,
) -> Prediction | NoTheory:
    """Return the prediction at each of `lam`, which is non-negative and strictly increasing."""
    if reason := get_unsupported_reason(model, loss, penalty, intercept=intercept):
        return NoTheory(reason)
    lam = np.asarray(lam, dtype=float)
    if not isinstance(model, TableModel):
        return _predict_model(model, loss, penalty, lam, intercept)
    table = replace(model, intercept=intercept)
    if table_twin.is_supported(table, loss, penalty):
        twin = table_twin.build_model(table)
        if table_twin.is_well_conditioned(twin) or per_row.get_unsupported_reason(
            table, loss, penalty
        ):
            prediction = _predict_model(twin, loss, penalty, lam, intercept)
            return table_twin.convert_prediction(twin, prediction)
    return per_row.compute_prediction(table, loss, penalty, lam)


def _predict_model(
    model: AsymptoticModel, loss: Loss, penalty: Penalty, lam: Array, intercept: bool
) -> Prediction:
    """Return the metrics that `model` has, averaged over its placements."""
    model = placements.drop_irrelevant_placements(model, penalty)
    matrix = model.covariance if isinstance(model, CorrelatedModel | MultiOutputModel) else None
    cache = None if matrix is None else CovarianceCache(matrix)

    has_imbalance = _needs_label_imbalance(model.labels, loss, intercept)

    def solve(stratum: AsymptoticModel, stratum_count: int) -> Prediction:
        def solve_pooled(pooled: AsymptoticModel) -> Prediction:
            return _solve_model(pooled, loss, penalty, lam, intercept, cache, stratum_count)

        prediction = (
            average_label_imbalance(stratum, solve_pooled)
            if has_imbalance
            else solve_pooled(stratum)
        )
        return _select_metrics(prediction, stratum, loss, intercept)

    if model.placements is None:
        return solve(model, 1)
    return placements.average_placements(model, solve, _is_sampled(model, penalty))


def _select_metrics(
    prediction: Prediction, model: AsymptoticModel, loss: Loss, intercept: bool
) -> Prediction:
    """Remove the metrics that a mixture lacks, or add those of the squared loss."""
    values, errors = dict(prediction.values), dict(prediction.errors)
    if model.labels == "mixture":
        values = {name: values[name] for name in _MIXTURE_METRICS if name in values}
    elif model.labels == "linear" and get_loss_capabilities(loss).is_squared:
        values["recovery"] = 1 - np.sign(values["estimation_risk"])
        if not intercept and (not isinstance(model, SeparableModel) or len(model.row_types) == 1):
            values["auxiliary_objective"] = values["objective"]
            if errors:
                errors["auxiliary_objective"] = errors["objective"]
    return replace(prediction, values=values, errors=errors)


def _solve_model(
    model: AsymptoticModel,
    loss: Loss,
    penalty: Penalty,
    lam: Array,
    intercept: bool,
    cache: CovarianceCache | None = None,
    stratum_count: int = 1,
) -> Prediction:
    l1_ratio = get_penalty_capabilities(penalty).l1_ratio
    match model:
        case SeparableModel() | CorrelatedModel() | RandomFeatureModel():
            problem = single_output.build_model_problem(model, loss, penalty, intercept, cache)
        case NetworkModel():
            return network.compute_prediction(model, loss, penalty, lam, intercept)
        case ConvolutionModel() if l1_ratio is not None:
            problem = convolution.build_convolution_problem(model, l1_ratio, intercept)
        case MultiOutputModel() if _has_grouped_outputs(model, penalty):
            problem = multi_output.build_group_lasso_problem(model, intercept)
        case MultiOutputModel():
            outputs = multi_output.split_outputs(model)
            predictions = [
                _solve_model(output, loss, penalty, lam, intercept, cache, stratum_count)
                for output in outputs
            ]
            return multi_output.combine_outputs(model, predictions)
    # A penalty without a closed form may include constraints, which prevent interpolation.
    is_square = problem.is_square and get_penalty_capabilities(penalty).is_even_and_finite
    max_blocks = problem.max_blocks
    return solve_path(
        replace(problem, is_square=is_square, max_blocks=max(3, max_blocks // stratum_count)), lam
    )


def _needs_label_imbalance(labels: str | Channel, loss: Loss, intercept: bool) -> bool:
    """Return whether the prediction must be averaged by `average_label_imbalance`."""
    return intercept and get_loss_capabilities(loss).is_hinge and labels != "mixture"


def _is_sampled(model: AsymptoticModel, penalty: Penalty) -> bool:
    """Return whether the column side of `model` is a Monte Carlo estimate, or as costly."""
    if isinstance(model, SeveralCovariancesModel):
        return True
    if isinstance(model, MultiOutputModel) and model.covariance is not None:
        model = multi_output.split_outputs(model)[0]
    if get_penalty_capabilities(penalty).couples_columns:
        return True
    l1_ratio = get_penalty_capabilities(penalty).l1_ratio
    if isinstance(model, ConvolutionModel):
        return bool(l1_ratio) or not model.is_circular
    return (
        bool(l1_ratio)
        if isinstance(model, CorrelatedModel)
        else _has_grouped_outputs(model, penalty)
    )


def _has_grouped_outputs(model: AsymptoticModel, penalty: Penalty) -> bool:
    """Return whether `model` has several outputs and `penalty` couples them."""
    return model.b.size > len(model.b) and get_penalty_capabilities(penalty).groups_outputs


def _find_nonzero_columns(model: AsymptoticModel) -> Array:
    """Return the mask of the columns with a positive variance."""
    match model:
        case SeparableModel():
            return np.any([row.fraction * row.variances > 0 for row in model.row_types], axis=0)
        case CorrelatedModel():
            return np.diag(model.covariance) > 0
        case MultiOutputModel():
            return model.variances > 0
    return np.ones(len(model.b), dtype=bool)
