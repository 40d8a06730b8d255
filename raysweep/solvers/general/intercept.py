"""An unpenalised intercept for a loss other than the squared loss.

The columns are centred, which changes only the intercept, and a constant column is appended. The
general solvers fit its coefficient without a penalty, and include it in their certificates.
"""

import numpy as np

from raysweep.arrays import Array
from raysweep.model.capabilities import get_loss_capabilities, get_penalty_capabilities
from raysweep.model.losses import Loss, requires_class_labels
from raysweep.model.penalties import Penalty
from raysweep.solvers.centering import center_columns
from raysweep.solvers.general import dispatch
from raysweep.solvers.general.piecewise_quadratic import compute_central_intercept
from raysweep.solvers.general.semismooth_newton import compute_rms
from raysweep.solvers.path import Path
from raysweep.solvers.problem import Problem
from raysweep.status import Status


def solve_path(problem: Problem, lam: Array, loss: Loss, penalty: Penalty) -> Path:
    """Return the path with an intercept over `lam`, which must be strictly decreasing."""
    y, form = problem.y, get_loss_capabilities(loss)
    coef = np.zeros((len(lam), problem.X.shape[1], *y.shape[1:]))
    is_constant = (y == y[0]).all(axis=0)
    if is_constant.any() and _has_unattained_infimum(loss, np.ravel(y[0])[np.ravel(is_constant)]):
        return Path(lam, coef + np.nan, (Status.NO_MINIMISER,) * len(lam), coef[:, 0] + np.nan)
    has_closed_form = form.has_closed_form and get_penalty_capabilities(penalty).is_even_and_finite
    if is_constant.all() and has_closed_form:  # The loss and the penalty are both 0.
        return Path(lam, coef, (Status.OK,) * len(lam), coef[:, 0] + y[0])

    # The tolerances are relative to the labels, so a loss of the residual gets centred ones.
    shift = 0.0 if form.threshold is None else np.partition(y, len(y) // 2, axis=0)[len(y) // 2]
    X, column_means = center_columns(problem.X, extra_column_count=1)
    # The constant has the magnitude of the other entries, and as a power of 2 it scales exactly.
    X[:, -1] = constant = np.exp2(np.round(np.log2(compute_rms(X) or 1.0)))
    augmented = Problem(X, y - shift, problem.n, has_intercept_column=True)
    path = dispatch.solve_path(augmented, lam, loss, penalty)

    coef, intercept = np.ascontiguousarray(path.coef[:, :-1]), constant * path.coef[:, -1]
    coef_rows = np.moveaxis(coef, 1, -1)
    if form.has_closed_form and not form.is_logistic and _may_have_flat_minimum(augmented, loss):
        scores = coef_rows @ X[:, :-1].T
        central = compute_central_intercept(form, augmented.y.T, scores)
        intercept = np.where(np.isnan(central), intercept, central)
    return Path(lam, coef, path.status, intercept + shift - coef_rows @ column_means)


def _may_have_flat_minimum(problem: Problem, loss: Loss) -> bool:
    """Return whether a piecewise quadratic loss can have several optimal intercepts for one β."""
    return get_loss_capabilities(loss).is_hinge or len(problem.y) % 2 == 0


def _has_unattained_infimum(loss: Loss, labels: Array) -> bool:
    """Return whether a classification loss decreases for ever with the margin of one of `labels`.

    In floating-point arithmetic such a loss becomes constant too, but only after decrements that
    tend to 0. The last decrement of a loss with a minimiser, such as the hinge loss, is large.
    """
    if not requires_class_labels(loss):
        return False
    margins = np.append(0, np.exp2(np.arange(-10.0, 60)))
    for label in np.unique(labels):
        with np.errstate(all="ignore"):
            decrements = -np.diff(loss.value(np.full_like(margins, label), label * margins))
        decrements = decrements[np.isfinite(decrements) & (decrements != 0)]
        if len(decrements) and 0 < decrements[-1] < 1e-9 * decrements.max():
            return True
    return False
