"""The leverages of the lasso with the squared loss, from one factorisation for the whole path.

They are the diagonal of the projection onto the active columns. A column is *permanent* from the λ
on after which it never leaves the active set. In that order, the permanent columns at each λ are a
prefix of one QR factorisation. The few other active columns are orthogonalised against that prefix.
"""

from contextlib import suppress

import numpy as np
from scipy.linalg import LinAlgError

from raysweep.arrays import Array
from raysweep.solvers.leverage.factor import take_submatrix, whiten_rows


def compute_projection_diagonals(columns: Array, gram: Array | None, is_active: Array) -> Array:
    """Return q for each λ and row; NaN where the active columns are nearly dependent.

    Args:
        columns: The transpose of X.
        gram: XᵀX, or None to compute only the entries that are needed.
        is_active: The mask (λ × column) of the active columns, with decreasing λ.
    """
    q = np.full((len(is_active), columns.shape[1]), np.nan)
    for count in range(len(q), 0, -1):
        try:
            _fill_diagonals(columns, gram, is_active[:count], q)
        except LinAlgError:
            continue
        break
    return q


def _fill_diagonals(columns: Array, gram: Array | None, is_active: Array, q: Array) -> None:
    is_permanent = np.logical_and.accumulate(is_active[::-1])[::-1]
    is_transient = is_active & ~is_permanent
    ends = is_permanent.sum(axis=1)
    order = np.argsort(-is_permanent.sum(axis=0), kind="stable")[: ends[-1]]
    basis = columns[order]
    whiten_rows(basis, None if gram is None else take_submatrix(gram, order))
    # In this order, the columns that are transient at the current or a later λ are a prefix.
    is_pending = np.logical_or.accumulate(is_transient[::-1])[::-1]
    order = np.argsort(-is_pending.sum(axis=0), kind="stable")[: is_pending[0].sum()]
    residuals, is_transient = columns[order], is_transient[:, order]
    prefix_q, start, squared_norms = np.zeros(q.shape[1]), 0, np.vecdot(residuals, residuals)
    for index, (end, pending_count) in enumerate(zip(ends, is_pending.sum(axis=1), strict=True)):
        added, residuals, start = basis[start:end], residuals[:pending_count], end
        if len(added):
            prefix_q += np.einsum("ji,ji->i", added, added)
            residuals -= (residuals @ added.T) @ added
        (selected,) = is_transient[index].nonzero()
        with suppress(LinAlgError):
            extra_q = whiten_rows(residuals[selected], reference=squared_norms[selected])
            q[index] = prefix_q + extra_q
