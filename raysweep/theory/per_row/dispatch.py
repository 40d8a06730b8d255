"""The entry points of the per-row theory."""

from dataclasses import replace

import numpy as np

from raysweep.arrays import Array
from raysweep.model.capabilities import (
    get_loss_capabilities,
)
from raysweep.model.losses import Loss
from raysweep.model.penalties import Penalty
from raysweep.model.table_model import TableModel
from raysweep.status import Status
from raysweep.theory.per_row.equations import TableEquations
from raysweep.theory.per_row.iteration import iterate_solutions
from raysweep.theory.per_row.limits import (
    count_placements,
    estimate_seconds,
    get_l1_ratio,
    get_unsupported_reason,
    is_smooth_in_lam,
    list_label_imbalances,
)
from raysweep.theory.per_row.placements import estimate_standard_error, select_placements
from raysweep.theory.per_row.values import compute_values, list_metric_names
from raysweep.theory.prediction import Prediction

__all__ = ["build_equations", "compute_prediction", "estimate_seconds", "get_unsupported_reason"]

ZERO_LAM = (1e-7, 1e-6)
"""λ = 0 is the limit from above. It counts as reached if the values at these two agree."""
KNOTS_PER_DECADE = 2.5
RIDGE_TOLERANCES, L1_TOLERANCES = (5e-5, 1e-3), (1e-3, 4e-3)
"""The relative change of the sites at a solution, for a small and for a large table."""


def compute_prediction(table: TableModel, loss: Loss, penalty: Penalty, lam: Array) -> Prediction:
    """Return the prediction for a table for which `get_unsupported_reason` returns None.

    Args:
        table: The table and its labels. If `is_gaussian`, the result is the average over all
            rotations, and is the same whichever rotation `table` holds.
        loss: The estimator's loss.
        penalty: The estimator's penalty.
        lam: The λ values, non-negative and strictly increasing.
    """
    lam = np.asarray(lam, dtype=float)
    positive_lam = np.union1d(lam[lam > 0], ZERO_LAM if lam[0] == 0 else [])
    conditional_samples = []
    for imbalance in list_label_imbalances(table, get_loss_capabilities(loss)):
        equations = build_equations(replace(table, label_imbalance=imbalance), loss, penalty)
        conditional_samples.append(_compute_path_samples(equations, positive_lam))
    samples = {
        name: np.mean([part[name] for part in conditional_samples], axis=0)
        for name in conditional_samples[0]
    }
    indices = np.searchsorted(positive_lam, np.where(lam > 0, lam, ZERO_LAM[0]))
    is_solved = ~np.isnan(samples["objective"][:, 0])
    status = [Status.OK if is_solved[index] else Status.NOT_CONVERGED for index in indices]
    if lam[0] == 0 and status[0] == Status.OK:
        limit_indices = np.searchsorted(positive_lam, ZERO_LAM)
        status[0] = _check_zero_limit(samples, limit_indices, equations)
        for x in samples.values():
            # A value that falls in proportion to λ, or faster, has the limit 0.
            x[indices[0], x[limit_indices[0]] < 0.2 * x[limit_indices[1]]] = 0
    is_ok = np.array(status) == Status.OK
    samples = {name: np.where(is_ok[:, None], x[indices], np.nan) for name, x in samples.items()}
    values = {name: x.mean(axis=1) for name, x in samples.items()}
    errors = {}
    if table.signals is not None and equations.placement_count > 1:
        for name, x in samples.items():
            errors[name] = estimate_standard_error(x, table.signals.shape[1])
    return Prediction(lam, values, tuple(status), errors)


def build_equations(table: TableModel, loss: Loss, penalty: Penalty) -> TableEquations:
    """Return the equations of `table`, with as many of its placements as the cost allows."""
    loss_form, l1_ratio = get_loss_capabilities(loss), get_l1_ratio(penalty)
    signals = table.signals
    if signals is not None:
        signals = select_placements(table.X, signals, count_placements(table, loss_form, l1_ratio))
    return TableEquations(table, loss_form, l1_ratio, signals)


def _compute_path_samples(equations: TableEquations, lam: Array) -> dict[str, Array]:
    """Return each metric as a λ × placement array, which is NaN where there is no convergence."""
    knot_count = max(6, int(np.ceil(KNOTS_PER_DECADE * np.log10(lam[-1] / lam[0]))) + 1)
    if is_smooth_in_lam(
        equations.table, equations.rows.loss, equations.l1_ratio
    ) and knot_count < len(lam):
        levels = np.linspace(0, 1, knot_count)
        levels -= 0.05 * np.sin(2 * np.pi * levels)  # A spline is least accurate at its ends.
        knots = lam[0] * (lam[-1] / lam[0]) ** levels
        samples = _solve_path(equations, knots)
        if not np.isnan(samples["objective"]).any():
            return {name: _interpolate_samples(knots, x, lam) for name, x in samples.items()}
    return _solve_path(equations, lam)


def _solve_path(equations: TableEquations, lam: Array) -> dict[str, Array]:
    shape = len(lam), equations.placement_count
    samples = {name: np.full(shape, np.nan) for name in list_metric_names(equations)}
    tolerances = L1_TOLERANCES if equations.l1_ratio else RIDGE_TOLERANCES
    solutions = iterate_solutions(equations, lam[::-1], tolerances[equations.is_single_precision])
    for index, solution in enumerate(solutions, start=1):
        if solution is not None:
            for name, values in compute_values(equations, solution, lam[-index]).items():
                samples[name][-index] = values
    return samples


def _interpolate_samples(knots: Array, samples: Array, lam: Array) -> Array:
    """Interpolate the logarithm of non-negative `samples` by a quintic spline in log λ."""
    if (samples == samples[0]).all():
        return np.repeat(samples[:1], len(lam), axis=0)
    from scipy.interpolate import make_interp_spline  # Slow to import, and few studies need it.

    offset = 1e-6 * samples.max()
    spline = make_interp_spline(np.log(knots), np.log(samples + offset), k=5)
    return np.maximum(np.exp(spline(np.log(lam))) - offset, 0)


def _check_zero_limit(
    samples: dict[str, Array], indices: Array, equations: TableEquations
) -> Status:
    """Return the status at λ = 0, given the `indices` of the two values of `ZERO_LAM`."""
    floor = 1e-4 * equations.rows.label_scale**2
    values = np.array([x[indices].mean(axis=1) for x in samples.values()])
    # On separable rows the logistic loss approaches its infimum of 0 only as ‖β̂‖ diverges.
    if equations.rows.loss.is_logistic and samples["objective"][indices[0]].mean() < 1e-3:
        return Status.NO_MINIMISER
    is_converged = np.allclose(values[:, 0], values[:, 1], rtol=0.01, atol=floor)
    return Status.OK if is_converged else Status.NOT_CONVERGED
