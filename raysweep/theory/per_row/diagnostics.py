"""The rows and columns that cause a table's gap, and the gap that is predicted without them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from raysweep.arrays import Array
from raysweep.model.losses import Loss
from raysweep.model.penalties import Penalty
from raysweep.model.table_model import TableModel
from raysweep.theory.per_row.dispatch import ZERO_LAM, build_equations, get_unsupported_reason
from raysweep.theory.per_row.iteration import iterate_solutions
from raysweep.theory.per_row.placements import select_placements
from raysweep.theory.per_row.values import compute_values

LISTED_COUNT = 10
"""The largest number of rows, and of columns, that are listed."""
REMOVED_ROW_FRACTION = 0.01
MIN_FREQUENCIES = (0.01, 0.05, 0.1)
"""The candidate values of `design.table.min_frequency`."""
MAX_PLACEMENTS = 48
TOLERANCE = 1e-2
"""The tolerance of the equations, which gives a gap to about half a percentage point."""


class Diagnostic(NamedTuple):
    """One row of a table's diagnostics. Fields that do not apply to its `kind` are None.

    Attributes:
        kind: "row" or "column" for a listed one. Otherwise what is removed before the gap is
            predicted: "nothing", "top_rows" or the columns below a "min_frequency".
        position: The index of the listed row or column in the table.
        score: A row's leverage as a multiple of the mean leverage, or a column's frequency. For a
            removal, the least leverage of the removed rows, or the value of `min_frequency`.
        removed_count: The number of rows or columns that are removed.
        predicted_gap: The per-row prediction over the Gaussian one, minus 1, after the removal.
    """

    kind: Literal["row", "column", "nothing", "top_rows", "min_frequency"]
    position: int | None = None
    score: float | None = None
    removed_count: int | None = None
    predicted_gap: float | None = None


class _Gap(NamedTuple):
    value: float
    leverages: Array


def compute_diagnostics(
    table: TableModel, loss: Loss, penalty: Penalty, lam: float, metric: str, frequencies: Array
) -> list[Diagnostic]:
    """Return the rows of highest leverage, the rarest columns, and the gaps without them.

    Anything that the per-row equations cannot predict is left out, so the list can be empty.

    Args:
        table: The real table.
        loss: The estimator's loss.
        penalty: The estimator's penalty.
        lam: The λ at which the leverages and the gaps are computed.
        metric: The name of the metric whose gap is predicted.
        frequencies: For each column, the fraction of rows that differ from its most common value.
    """
    if table.signals is not None and table.signals.shape[1] > MAX_PLACEMENTS:
        table = replace(table, signals=select_placements(table.X, table.signals, MAX_PLACEMENTS))
    lam = max(lam, ZERO_LAM[1])
    baseline = _predict_gap(table, loss, penalty, lam, metric)
    if baseline is None:
        return []
    leverages = baseline.leverages
    rows, columns = np.argsort(-leverages, kind="stable"), np.argsort(frequencies, kind="stable")
    rare_columns = columns[frequencies[columns] < MIN_FREQUENCIES[-1]]
    diagnostics = [Diagnostic("nothing", removed_count=0, predicted_gap=baseline.value)]
    for removal, remainder in _iterate_removals(table, leverages, frequencies):
        if remainder and (gap := _predict_gap(remainder, loss, penalty, lam, metric)):
            diagnostics.append(removal._replace(predicted_gap=gap.value))
    diagnostics += [Diagnostic("row", int(i), float(leverages[i])) for i in rows[:LISTED_COUNT]]
    return diagnostics + [
        Diagnostic("column", int(j), float(frequencies[j])) for j in rare_columns[:LISTED_COUNT]
    ]


def _iterate_removals(
    table: TableModel, leverages: Array, frequencies: Array
) -> Iterator[tuple[Diagnostic, TableModel | None]]:
    """Yield each candidate removal with the table that remains."""
    N, p = table.X.shape
    row_count = int(np.ceil(REMOVED_ROW_FRACTION * N))
    removed, included = np.split(np.argsort(-leverages, kind="stable"), [row_count])
    removal = Diagnostic("top_rows", None, float(leverages[removed[-1]]), row_count)
    yield removal, _select_entries(table, np.sort(included), np.arange(p))
    previous_count = p
    for threshold in MIN_FREQUENCIES:
        included = np.flatnonzero(frequencies >= threshold)
        if len(included) < previous_count:
            removal = Diagnostic("min_frequency", None, threshold, p - len(included))
            yield removal, _select_entries(table, np.arange(N), included)
        previous_count = len(included)


def _select_entries(table: TableModel, rows: Array, columns: Array) -> TableModel | None:
    """Return the table as a study would load it with only these entries, or None if it is void."""
    X = table.X[np.ix_(rows, columns)]
    is_varying = np.ptp(X, axis=0) > 0
    target, signals = table.target, table.signals
    if not is_varying.any() or (target is not None and np.ptp(target[rows]) == 0):
        return None
    if target is not None:
        target = _standardize_values(target[rows]) if table.labels == "numeric" else target[rows]
    if signals is not None:
        # A study on fewer columns spreads a signal of the same norm over them.
        kept_signals = signals[columns[is_varying]]
        if signals.any() and not kept_signals.any():
            return None
        signals = kept_signals * np.linalg.norm(signals) / (np.linalg.norm(kept_signals) or 1)
    return replace(table, X=_standardize_values(X[:, is_varying]), target=target, signals=signals)


def _standardize_values(values: Array) -> Array:
    return (values - values.mean(axis=0)) / values.std(axis=0)


def _predict_gap(
    table: TableModel, loss: Loss, penalty: Penalty, lam: float, metric: str
) -> _Gap | None:
    """Return the relative gap and each row's relative χ, or None if there is no prediction."""
    if get_unsupported_reason(table, loss, penalty):
        return None
    equations = build_equations(table, loss, penalty)
    # The Gaussian prediction does not depend on the rotation, so the table stands for its twin.
    twin = replace(table, is_gaussian=True, signals=equations.signals)
    solutions, means = [], []
    for system in equations, build_equations(twin, loss, penalty):
        (solution,) = iterate_solutions(system, np.array([lam]), TOLERANCE)
        if solution is None or metric not in (values := compute_values(system, solution, lam)):
            return None
        solutions.append(solution)
        means.append(float(values[metric].mean()))
    chi = equations.unpack_state(solutions[0].state)[0].chi[:, 0]
    return _Gap(means[0] / means[1] - 1, chi / chi.mean()) if 0 < means[1] < np.inf else None
