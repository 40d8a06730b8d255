"""Unpenalised logistic regression: its scores, or a proof that it has no minimiser.

By Stiemke's lemma, exactly one of the following exists:

- a β whose margins y_i x_i·β are non-negative and not all zero, along which the loss decreases
  without reaching a minimum;
- weights α > 0 with Σ α_i y_i x_i = 0, in which case a minimiser exists.

Newton's method usually finds one of them. A linear programme decides the remaining cases, such as
quasi-complete separation, where some rows lie on the separating hyperplane.
"""

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, orth
from scipy.optimize import linprog
from scipy.special import expit

from raysweep.arrays import Array
from raysweep.status import Status

_MAX_STEPS = 100
# On separable rows each step divides the curvature by e, so later steps cannot prove existence.
_MAX_PROOF_STEPS = 20


def compute_logistic_scores(X: Array, y: Array) -> tuple[Array, Status]:
    """Return Xβ, which is the same at all minimisers of the logistic loss, and the status."""
    is_nonzero = X.any(axis=1)
    signed_rows = X[is_nonzero] * y[is_nonzero, None]
    scores = np.zeros_like(y)
    if not is_nonzero.any():
        return scores, Status.OK
    signed_rows /= np.maximum(np.abs(signed_rows).max(axis=0), np.finfo(float).tiny)
    basis = orth(signed_rows)
    margins, status = _run_newton(basis, np.zeros(len(basis)), _MAX_PROOF_STEPS)
    if status is Status.NOT_CONVERGED:
        is_separable = _is_separable(signed_rows)
        if is_separable:
            status = Status.NO_MINIMISER
        elif is_separable is not None:
            margins, status = _run_newton(basis, margins, _MAX_STEPS)
    scores[is_nonzero] = y[is_nonzero] * margins
    return scores, status


def _run_newton(basis: Array, margins: Array, max_steps: int) -> tuple[Array, Status]:
    """Minimise Σ log(1 + exp(−margins)) over the span of the orthonormal `basis`."""
    for _ in range(max_steps):
        dual = expit(-margins)
        weighted = basis * np.sqrt(dual * expit(margins))[:, None]
        try:
            step = basis @ cho_solve(cho_factor(weighted.T @ weighted), basis.T @ dual)
        except LinAlgError:
            break
        # α = dual·(1 − (1 − dual)·step) solves the equation, and is positive if the step is small.
        if np.abs(step).max() <= 1e-7:
            return margins + step, Status.OK
        objective = np.logaddexp(0, -margins).sum()
        while np.logaddexp(0, -margins - step).sum() > objective * (1 + 1e-14):
            step /= 2
        margins = margins + step
        if margins.min() > 1e-9 * margins.max() > 0:
            return margins, Status.NO_MINIMISER
    return margins, Status.NOT_CONVERGED


def _is_separable(signed_rows: Array) -> bool | None:
    """Return whether no α ≥ 1 has signed_rowsᵀα = 0, or None if the linear programme fails."""
    row_count, p = signed_rows.shape
    result = linprog(np.zeros(row_count), A_eq=signed_rows.T, b_eq=np.zeros(p), bounds=(1, None))
    return {0: False, 2: True}.get(result.status)
