"""The public function that fits a path to a user's X and y."""

import math
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.errors import InputError
from raysweep.model.lam import parse_lam_grid
from raysweep.model.losses import requires_class_labels, resolve_loss
from raysweep.model.penalties import resolve_penalty
from raysweep.solvers.estimator import Penalized
from raysweep.solvers.path import Path
from raysweep.solvers.problem import Problem

MAX_DENSIFIED_ENTRIES = 250_000_000


def fit_path(
    X: Any, y: Any, lam: Any, penalty: Any = "lasso", loss: Any = "squared", intercept: bool = False
) -> Path:
    """Minimise (1/n) Σ loss(y_i, b + x_i·β) + λ(a‖β‖₁/√n + (1 − a)‖β‖²/2) at each λ.

    a is 1 for the lasso and 0 for ridge. λ = 0 is the limit from above.

    Args:
        X: The n × p design matrix, without missing values. A SciPy sparse matrix of up to 250
            million entries, zeros included, is converted to a dense array.
        y: n labels (±1 for the logistic and hinge losses), or an n × k array for k outputs.
        lam: A number, a list in any order, "log:LOW:HIGH:COUNT" or "lin:LOW:HIGH:COUNT".
        penalty: "lasso", "ridge", "elastic_net", "group_lasso", or an object with the methods
            `value` and `prox`, such as `ElasticNet(0.9)` or `GroupLasso(group_size=5)`.
        loss: "squared", "huber", "absolute", "logistic", "hinge", or an object with the methods
            `value` and `prox`, such as `Huber(2.0)`.
        intercept: Whether to fit an unpenalised b for each output. Otherwise b is 0.

    Returns:
        A path with the attributes `lam`, `coef`, `intercept` and `status`, each with one entry per
        λ in the order given.
    """
    if hasattr(X, "toarray"):
        if math.prod(X.shape) > MAX_DENSIFIED_ENTRIES:
            raise InputError(
                f"X is sparse with shape {X.shape}, and the solvers need a dense array of "
                f"{8 * math.prod(X.shape) / 1e9:,.1f} GB. fit_path converts up to "
                f"{8 * MAX_DENSIFIED_ENTRIES / 1e9:g} GB; pass X.toarray() if it fits in memory."
            )
        X = X.toarray()
    X, y = validation.validate_array("X", X, 2), validation.validate_array("y", y, 1, 2)
    if len(X) != len(y):
        raise InputError(f"X has {len(X)} rows but y has {len(y)}.")
    intercept = validation.validate_bool("intercept", intercept)
    estimator = Penalized(resolve_loss(loss), resolve_penalty(penalty), intercept)
    if requires_class_labels(estimator.loss) and np.any(is_invalid := np.abs(y) != 1):
        raise InputError(f"This loss needs the labels −1 and +1; y contains {y[is_invalid][0]:g}.")
    requested_lam = parse_lam_grid(lam)
    estimator.check_path(requested_lam, X.shape[1])
    problem = Problem(X, y, len(X))
    if (requested_lam[1:] < requested_lam[:-1]).all():
        return estimator.fit(problem, requested_lam)
    negated_lam, indices = np.unique(-requested_lam, return_inverse=True)
    path = estimator.fit(problem, -negated_lam)
    return Path(
        requested_lam,
        path.coef[indices],
        tuple([path.status[i] for i in indices.tolist()]),
        path.intercept[indices],
    )
