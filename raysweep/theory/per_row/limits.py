"""What the per-row equations require, and what they cost."""

import numpy as np

from raysweep.model.capabilities import (
    LossCapabilities,
    get_loss_capabilities,
    get_penalty_capabilities,
)
from raysweep.model.channel import Channel, is_class_valued
from raysweep.model.losses import Loss
from raysweep.model.penalties import Penalty
from raysweep.model.table_model import TableModel
from raysweep.theory.intercept import IMBALANCE_NODES
from raysweep.theory.per_row.layouts import select_score_rule
from raysweep.theory.per_row.marginals import is_wide
from raysweep.theory.per_row.rows import (
    get_noise_variance,
    list_label_components,
    list_multiplicities,
)

MAX_ENTRIES = 50_000_000
MAX_RIDGE_SIZE, MAX_L1_SIZE, MAX_WIDE_L1_SIZE = 20 * 10**9, 5 * 10**9, 10**9
"""The limits on N·p·min(N, p), to which the cost of an iteration is proportional."""
MAX_INTEGRALS = 500_000
"""The limit on the number of rows, times the label components and multiplicities of each."""
MAX_REPEATED_FRACTION = 0.025
"""The limit on n/N where copies of a row with different labels are treated approximately."""
MIN_PLACEMENTS = 8


def get_unsupported_reason(table: TableModel, loss: Loss, penalty: Penalty) -> str | None:
    """Return why the per-row equations do not apply, as a sentence, or None if they apply.

    Args:
        table: The table and its labels.
        loss: The estimator's loss.
        penalty: The estimator's penalty.
    """
    loss_form, penalty_form = get_loss_capabilities(loss), get_penalty_capabilities(penalty)
    (N, p), noise_variance = table.X.shape, get_noise_variance(table)
    if not loss_form.has_closed_form:
        return "The theory of a table needs a built-in loss."
    if not penalty_form.has_closed_form:
        return "The theory of a table needs ridge, the lasso or the elastic net."
    if loss_form.threshold is None and not is_class_valued(table.labels):
        return "This loss needs class labels."
    if loss_form.is_squared and np.isinf(noise_variance):
        return "The theory of the squared loss needs noise with a finite variance."
    if table.labels == "sign" and table.signals is not None and not table.signals.any():
        return "With no signal, the sign of the true score is not defined."
    if table.n >= N and not table.replace:
        return f"The theory of a table needs held-out rows, but n = {table.n:,} and N = {N:,}."
    has_unequal_copies = table.labels == "logistic" or (noise_variance and loss_form.is_robust)
    if isinstance(table.labels, Channel):
        has_unequal_copies = is_class_valued(table.labels) or not loss_form.is_squared
    if table.replace and has_unequal_copies and table.n > MAX_REPEATED_FRACTION * N:
        return (
            "With replacement, the theory of this loss and these random labels is limited to "
            f"n ≤ N/{1 / MAX_REPEATED_FRACTION:g} = {int(MAX_REPEATED_FRACTION * N):,}."
        )
    if N * p > MAX_ENTRIES:
        return f"The theory of a table is limited to {MAX_ENTRIES:,} entries; it has {N * p:,}."
    row_count, column_count = _get_matrix_shape(table, penalty_form.l1_ratio or 0.0)
    max_l1_size = MAX_WIDE_L1_SIZE if is_wide(row_count, column_count) else MAX_L1_SIZE
    max_size = max_l1_size if penalty_form.l1_ratio else MAX_RIDGE_SIZE
    max_size //= len(list_label_imbalances(table, loss_form))
    if row_count * column_count * min(row_count, column_count) > max_size:
        return (
            f"With this estimator, the theory of a table is limited to N·p·min(N, p) = "
            f"{max_size:.0e}; a table of {N:,} × {p:,} exceeds that."
        )
    if (integral_count := _count_integrals(table, loss_form)) > MAX_INTEGRALS:
        max_rows = MAX_INTEGRALS * N // integral_count
        return f"With these labels, the theory of a table is limited to {max_rows:,} rows."
    return None


def estimate_seconds(table: TableModel, loss: Loss, penalty: Penalty, lam_count: int) -> float:
    """Estimate the seconds that `compute_prediction` takes on one core.

    Args:
        table: The table and its labels.
        loss: The estimator's loss.
        penalty: The estimator's penalty.
        lam_count: The number of λ values.
    """
    if get_unsupported_reason(table, loss, penalty):
        return 0.0
    loss_form, l1_ratio = get_loss_capabilities(loss), get_l1_ratio(penalty)
    row_count, column_count = _get_matrix_shape(table, l1_ratio)
    size = row_count * column_count * min(row_count, column_count)
    linear_seconds = size * (3e-10 if is_wide(row_count, column_count) else 7e-11)
    placement_seconds = _estimate_placement_seconds(table, loss_form, l1_ratio)
    pass_seconds = 5e-4 + linear_seconds
    pass_seconds += placement_seconds * count_placements(table, loss_form, l1_ratio)
    solved_count = min(lam_count, 14) if is_smooth_in_lam(table, loss_form, l1_ratio) else lam_count
    pass_count = 10 + solved_count * (12 if l1_ratio else 3)
    pass_count *= len(list_label_imbalances(table, loss_form))
    return 1e-10 * table.X.size * min(table.X.shape) + pass_count * pass_seconds


def list_label_imbalances(table: TableModel, loss: LossCapabilities) -> list[float | None]:
    """Return the values of `label_imbalance` that a prediction averages over.

    Once all margins are below 1, the intercept of the hinge loss jumps towards the sample's
    majority class. It is therefore not Gaussian if that class varies between samples.
    """
    if not (table.intercept and loss.is_hinge):
        return [None]
    if (
        table.target is not None
        and abs(table.target.mean()) * table.n**0.5 > 2.5 * table.target.std()
    ):
        return [None]
    return [sign * node for node in IMBALANCE_NODES for sign in (-1, 1)]


def is_smooth_in_lam(table: TableModel, loss: LossCapabilities, l1_ratio: float) -> bool:
    """Return whether the metrics are smooth enough in log λ to be interpolated on a dense grid."""
    return loss.is_squared and not l1_ratio and not is_class_valued(table.labels)


def count_placements(table: TableModel, loss: LossCapabilities, l1_ratio: float) -> int:
    """Return the number of placements of β0 that a prediction averages over."""
    if table.signals is None:
        return 1
    seconds_per_pass = 0.015 if l1_ratio else 0.03
    count = int(seconds_per_pass / _estimate_placement_seconds(table, loss, l1_ratio))
    return min(max(count, MIN_PLACEMENTS), table.signals.shape[1])


def get_l1_ratio(penalty: Penalty) -> float:
    """Return the `l1_ratio` of a penalty for which there is no unsupported reason."""
    l1_ratio = get_penalty_capabilities(penalty).l1_ratio
    assert l1_ratio is not None
    return l1_ratio


def _get_matrix_shape(table: TableModel, l1_ratio: float) -> tuple[int, int]:
    """Return the approximate shape of the matrix of the linear step."""
    N, p = table.X.shape
    group_count = 2 if table.labels == "classes" else 1
    return min(N, group_count * (p + 2)) if table.is_gaussian else N, p if l1_ratio else min(N, p)


def _count_integrals(table: TableModel, loss: LossCapabilities) -> int:
    """Return the number of Gaussian integrals of the loss for one placement in one pass."""
    node_count = len(select_score_rule(table.labels)[0]) if table.is_gaussian else len(table.X)
    label_count = len(list_label_components(table, loss, np.zeros((1, 1))))
    return node_count * label_count * len(list_multiplicities(table))


def _estimate_placement_seconds(
    table: TableModel, loss: LossCapabilities, l1_ratio: float
) -> float:
    """Estimate the seconds that one placement adds to one pass."""
    row_count, column_count = _get_matrix_shape(table, l1_ratio)
    integral_seconds = 2e-8 if loss.is_squared else 5e-7 if loss.is_logistic else 1.2e-7
    vector_seconds = 6e-8 * row_count + (2e-7 if l1_ratio else 2e-8) * column_count
    return vector_seconds + integral_seconds * _count_integrals(table, loss)
