"""The conversion of a table's twin to the model of the finite-table equations, where they apply."""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import pinvh

from raysweep.model.asymptotic_models import NoiseMixture, RotatedTableModel
from raysweep.model.capabilities import get_loss_capabilities, get_penalty_capabilities
from raysweep.model.channel import is_class_valued
from raysweep.model.losses import Loss, requires_class_labels
from raysweep.model.penalties import Penalty
from raysweep.model.table_model import TableModel
from raysweep.theory.metrics import HELD_OUT_RISK
from raysweep.theory.prediction import Prediction

MAX_RIDGE_COLUMNS, MAX_SAMPLED_COLUMNS = 1000, 300
"""Beyond these, the per-row equations are much faster. For ridge they give the same values."""
MAX_MEAN_LEVERAGE = 0.85
"""The limit on df/N, since the equations multiply Monte Carlo errors by (1 − df/N)⁻²."""
MAX_SQUARED_NORM = 100
"""The limit on ‖β0‖² for a target. Beyond it, single precision cannot resolve û beside b."""

_TARGET_METRICS = ("test_error", "train_error", "objective", "support")


def is_supported(table: TableModel, loss: Loss, penalty: Penalty) -> bool:
    """Return whether the finite-table equations cover `table`, judging by its shape and labels."""
    loss_form, l1_ratio = get_loss_capabilities(loss), get_penalty_capabilities(penalty).l1_ratio
    if not table.is_gaussian or table.labels == "classes" or l1_ratio is None:
        return False
    (N, p), is_linear = table.X.shape, table.labels in ("linear", "numeric")
    if loss_form.is_robust if is_class_valued(table.labels) else requires_class_labels(loss):
        return False
    if table.labels == "numeric" and not loss_form.has_closed_form:
        return False
    if table.replace and not (is_linear and loss_form.is_squared):
        return False
    if table.labels == "sign" and table.signals is not None and not table.signals.any():
        return False
    distinct_count = -N * math.expm1(-table.n / N) if table.replace else table.n
    return (
        p <= (MAX_SAMPLED_COLUMNS if l1_ratio else MAX_RIDGE_COLUMNS)
        and min(p + table.intercept, distinct_count) <= MAX_MEAN_LEVERAGE * N
        and (table.replace or table.n < N)
        and table.n >= 2
    )


def build_model(table: TableModel) -> RotatedTableModel:
    """Return the model of a supported `table`. It is the same for every rotation."""
    X, N, target = table.X, len(table.X), table.target
    covariance, noise = X.T @ X / N, table.noise or NoiseMixture.create_gaussian(0)
    if target is None:
        assert table.signals is not None
        signals = table.signals.T
    else:
        signals = (pinvh(covariance, rtol=1e-13) @ (target @ X / N))[None]
        residual_scale = float(np.std(target - X @ signals[0]))
        noise = NoiseMixture.create_gaussian(residual_scale if residual_scale > 1e-8 else 0)
    b = np.ascontiguousarray(signals * math.sqrt(table.n))
    labels = "linear" if table.labels in ("numeric", "classes") else table.labels
    return RotatedTableModel(
        table.n,
        b[0],
        covariance,
        noise,
        labels,
        placements=b if len(b) > 1 else None,
        row_count=N,
        replace=table.replace,
        has_target=target is not None,
    )


def is_well_conditioned(model: RotatedTableModel) -> bool:
    """Return False if a target's least-squares coefficients are too large to serve as β0."""
    return not model.has_target or bool(model.b @ model.b <= MAX_SQUARED_NORM * model.n)


def convert_prediction(model: RotatedTableModel, prediction: Prediction) -> Prediction:
    """Add `test_error` for real-valued labels, and remove the metrics that a target lacks."""
    values, errors = dict(prediction.values), dict(prediction.errors)
    if model.labels == "linear":
        # The prediction for labels that are all 0 has only `prediction_risk`, which is 0.
        risk = values.pop(HELD_OUT_RISK, values["prediction_risk"])
        values["test_error"] = risk + model.noise.variance
        if HELD_OUT_RISK in errors:
            errors["test_error"] = errors.pop(HELD_OUT_RISK)
    values.pop("auxiliary_objective", None)
    names = _TARGET_METRICS if model.has_target else tuple(values)
    values, errors = ({name: x[name] for name in names if name in x} for x in (values, errors))
    return replace(prediction, values=values, errors=errors)
