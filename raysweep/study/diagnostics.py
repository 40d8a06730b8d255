"""The table `diagnostics`: the rows and columns of a real table that cause its gap."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from raysweep.analysis.tables import Tables
from raysweep.model.designs.table import Table
from raysweep.model.table_model import TableModel
from raysweep.simulation.cell import Cell
from raysweep.simulation.plan import Plan
from raysweep.solvers.estimator import Penalized
from raysweep.study.cells import select_key_columns

MAX_CELL_COUNT = 8
MAX_ROUTINE_OPERATIONS = 10**8
"""If N·p·min(N, p) exceeds this, only the cells that differ from their twin are diagnosed."""

_KIND_NAMES = {
    "nothing": "whole_table",
    "top_rows": "without_rows",
    "min_frequency": "without_columns",
}
_DTYPES = {
    **{"cell": "str", "metric": "str", "lam": "float64", "kind": "str", "name": "string"},
    **{"score": "float64", "removed": "Int64", "predicted_gap": "float64", "override": "string"},
}


def build_diagnostics(plan: Plan, tables: Tables) -> pd.DataFrame:
    """Diagnose the table cells with the largest gaps, each at the λ of its worst gap."""
    verdicts = tables.verdicts.query("reference == 'twin'").dropna(subset="gap")
    verdicts = verdicts[verdicts["metric"] == verdicts["cell"].map(plan.leading_metrics)]
    candidates = [
        row
        for row in verdicts.sort_values("gap", key=abs, ascending=False).to_dict("records")
        if _is_diagnosed(plan.cells[row["cell"]], row["verdict"])
    ]
    rows = [
        {key: verdict[key] for key in ("cell", "metric", "lam")} | row
        for verdict in candidates[:MAX_CELL_COUNT]
        for row in _diagnose_cell(plan.cells[verdict["cell"]], verdict["metric"], verdict["lam"])
    ]
    frame = pd.DataFrame(rows, columns=list(_DTYPES)).astype(_DTYPES)
    return select_key_columns(tables.cells, tables.swept).merge(frame, on="cell")


def _is_diagnosed(cell: Cell, verdict: str) -> bool:
    if not isinstance(design := cell.model.design, Table) or cell.model.user_twin:
        return False
    N, p = design.table_row_count, cell.model.p
    return verdict == "differs" or N * p * min(N, p) <= MAX_ROUTINE_OPERATIONS


def _diagnose_cell(cell: Cell, metric: str, lam: float) -> Iterator[dict[str, Any]]:
    from raysweep.theory.per_row.diagnostics import compute_diagnostics

    design, estimator = cell.model.design, cell.estimator
    table = cell.model.create_population().get_asymptotic_model()
    if not (isinstance(table, TableModel) and isinstance(estimator, Penalized)):
        return
    assert isinstance(design, Table)
    contents, table = design.contents, replace(table, intercept=estimator.intercept)
    names = {"row": contents.row_names, "column": contents.column_names}
    frequencies = contents.frequencies[: cell.model.p]
    for item in compute_diagnostics(
        table, estimator.loss, estimator.penalty, lam, metric, frequencies
    ):
        override = None
        if item.kind == "min_frequency":
            override = f"design.table.min_frequency={item.score:g}"
            if cell.model.p < len(contents.frequencies):
                # Otherwise later columns would replace the removed ones.
                override += f" p={cell.model.p - (item.removed_count or 0)}"
        yield {
            "kind": _KIND_NAMES.get(item.kind, item.kind),
            "name": None if item.position is None else names[item.kind][item.position],
            "score": item.score,
            "removed": item.removed_count,
            "predicted_gap": item.predicted_gap,
            "override": override,
        }
