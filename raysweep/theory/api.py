"""The public function `predict`, which evaluates the theory without a simulation."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.code_digest import is_built_in
from raysweep.model.asymptotic_models import (
    AsymptoticModel,
    CorrelatedModel,
    MultiOutputModel,
    NoiseMixture,
    RowType,
    SeparableModel,
)
from raysweep.model.capabilities import get_loss_capabilities
from raysweep.model.lam import parse_lam_grid
from raysweep.model.losses import requires_class_labels, resolve_loss
from raysweep.model.penalties import resolve_penalty, validate_lam_for_penalty
from raysweep.model.sigma import DenseSigma, validate_covariance
from raysweep.plugins.functions import resolve_labels
from raysweep.plugins.proximal import check_coupled_penalty, check_penalty
from raysweep.theory import dispatch
from raysweep.theory.metrics import HELD_OUT_RISK, INTERCEPT
from raysweep.theory.prediction import NoTheory

if TYPE_CHECKING:
    import pandas as pd


def predict(
    beta: Any,
    n: int,
    lam: Any = 0,
    penalty: Any = "lasso",
    loss: Any = "squared",
    covariance: Any = None,
    noise: float = 1.0,
    *,
    labels: Any = None,
    intercept: bool = False,
    true_intercept: float = 0.0,
) -> "pd.DataFrame":
    """Predict the metrics of argmin (1/n) Σ loss(y_i, x_i·β) + (λ/n) Σ r(√n β_j) on Gaussian rows.

    Args:
        beta: The true coefficients β0: p entries, or p × k for k outputs.
        n: The number of rows.
        lam: The penalty strengths λ: a number, a list, `log:LOW:HIGH:COUNT` or
            `lin:LOW:HIGH:COUNT`.
        penalty: The function r: a name, or an object with the methods `value` and `prox`.
        loss: A name, or an object with the methods `value` and `prox`.
        covariance: The covariance of a row: None for the identity, p variances, or a p × p matrix.
        noise: The standard deviation σ of the Gaussian noise in linear labels.
        labels: `linear`, `sign`, `logistic`, or a function `draw_labels(rng, scores)`, which
            replaces `noise`. The default is `sign` if the loss requires class labels, and `linear`
            otherwise.
        intercept: Whether the estimator adds an unpenalised constant to the scores.
            `prediction_risk` includes its squared error.
        true_intercept: The constant that is added to the true scores of class labels.

    Returns:
        A table with one row per λ, in the order given, and the columns `lam`, one per metric, one
        per constant of the fixed point, and `status`. A Monte Carlo estimate has its standard error
        in `<name>_se`.

    Raises:
        InputError: If an argument is invalid, or no theory applies to the combination.
    """
    import pandas as pd

    loss, penalty, grid = resolve_loss(loss), resolve_penalty(penalty), parse_lam_grid(lam)
    if labels is None:
        labels = "sign" if requires_class_labels(loss) else "linear"
    model = _build_model(
        validation.validate_array("beta", beta, 1, 2),
        validation.validate_integer("n", n),
        covariance,
        validation.validate_number("noise", noise, 0),
        resolve_labels(labels),
    )
    intercept = validation.validate_bool("intercept", intercept)
    if not is_built_in(penalty):
        check_penalty(penalty)
    check_coupled_penalty(penalty, len(model.b))
    validate_lam_for_penalty(penalty, grid)
    if offset := validation.validate_number("true_intercept", true_intercept, -10, 10):
        if labels not in ("sign", "logistic") or get_loss_capabilities(loss).is_hinge:
            raise InputError(
                "true_intercept needs class labels from labels=sign or labels=logistic, and a loss "
                "other than the hinge."
            )
        model = replace(model, true_intercept=offset)
    unique_lam, indices = np.unique(grid, return_inverse=True)
    result = dispatch.compute_prediction(model, loss, penalty, unique_lam, intercept=intercept)
    if isinstance(result, NoTheory):
        raise InputError(f"No theory applies. {result.reason}")
    columns = result.values | {f"{name}_se": error for name, error in result.errors.items()}
    columns = {name.replace(HELD_OUT_RISK, "test_error"): x for name, x in columns.items()}
    if offset:
        columns["prediction_risk"] += offset * (offset - 2 * columns.get(INTERCEPT, 0))
    table = {name: column[indices] for name, column in columns.items()}
    return pd.DataFrame({"lam": grid, **table, "status": [str(result.status[i]) for i in indices]})


def _build_model(
    beta: Array, n: int, covariance: Any, noise_scale: float, labels: Any
) -> AsymptoticModel:
    b = n**0.5 * (beta[:, 0] if beta.shape[1:] == (1,) else beta)
    covariance = np.ones(len(b)) if covariance is None else covariance
    sigma = validate_covariance(
        "covariance", validation.validate_array("covariance", covariance, 1, 2), len(b)
    )
    if b.ndim == 2:
        if labels != "linear" or isinstance(sigma, DenseSigma):
            raise InputError(
                f"No theory applies. beta has {b.shape[1]} outputs, which need linear labels "
                "and a diagonal covariance."
            )
        return MultiOutputModel(n, b, sigma.variances, noise_scale**2 * np.eye(b.shape[1]))
    noise = NoiseMixture.create_gaussian(noise_scale)
    if isinstance(sigma, DenseSigma):
        return CorrelatedModel(n, b, sigma.matrix, noise, labels)
    return SeparableModel(n, b, (RowType(1.0, sigma.variances, noise),), labels)
