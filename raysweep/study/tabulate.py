"""Builds a study's tables from the scheduler's result."""

import platform
from importlib import metadata
from typing import Any

import pandas as pd

from raysweep.analysis.assemble import assemble_tables
from raysweep.analysis.tables import Tables
from raysweep.config.spec import StudySpec
from raysweep.execution.scheduler import SchedulerResult
from raysweep.study.cell_analysis import CellAnalysis
from raysweep.study.cells import get_swept_columns, select_key_columns
from raysweep.theory.prediction import NoTheory, Prediction
from raysweep.version import __version__

PACKAGES = ("numpy", "scipy", "numba", "scikit-learn", "pyarrow", "pandas", "ray", "hydra-core")


def build_tables(
    spec: StudySpec, parameters: pd.DataFrame, outcome: SchedulerResult[CellAnalysis], command: str
) -> Tables:
    """Build the tables. A cell without an analysis, as in a dry run, has only a row in `cells`."""
    plan, swept_keys = spec.plan, get_swept_columns(spec)
    analyses = {
        c.id: outcome.analyses[c.id] for c in plan.requested_cells if c.id in outcome.analyses
    }
    results = {cell_id: analysis.result for cell_id, analysis in analyses.items()}
    twin_ids = {cell_id: plan.cells[cell_id].twin.id for cell_id in analyses}
    families = spec.size_families if results else []
    tables = assemble_tables(
        select_key_columns(parameters, swept_keys), results, twin_ids, families, plan.margin
    )
    failure_counts = tables["failures"].groupby("cell")["count"].sum()
    stop_reasons: dict[str, str | None] = dict.fromkeys(outcome.aborted_cell_ids, "failures")
    stop_reasons |= {cell_id: analysis.stop_reason for cell_id, analysis in analyses.items()}
    cell_ids = list(parameters["cell"])
    cell_list = [plan.cells[cell_id] for cell_id in cell_ids]
    twin_predictions = [
        None if metric in cell.user_theory else outcome.predictions.get(cell.twin.theory_id)
        for cell, metric in zip(cell_list, parameters["metric"], strict=True)
    ]
    own_predictions = [
        None if cell.twin is cell else outcome.predictions.get(cell.theory_id) for cell in cell_list
    ]
    columns: dict[str, Any] = {
        "replicates": [outcome.replicate_counts[cell_id] for cell_id in cell_ids],
        "failed": [int(failure_counts.get(cell_id, 0)) for cell_id in cell_ids],
        "stopped": pd.array([stop_reasons.get(cell_id) for cell_id in cell_ids], "string"),
        "no_theory": _list_reasons(twin_predictions),
        "no_own_theory": _list_reasons(own_predictions),
        "row_dependence": pd.array([x.model.design.row_dependence for x in cell_list], "string"),
    }
    cells = parameters.copy()
    for index, (name, values) in enumerate(columns.items(), cells.columns.get_loc("metric") + 1):
        cells.insert(index, name, values)
    versions = {"raysweep": __version__, "python": platform.python_version()}
    return Tables(
        name=spec.name,
        command=command,
        metric=plan.leading_metrics[plan.requested_cells[0].id],
        margin=plan.margin,
        precision=plan.precision,
        swept=swept_keys,
        figures=spec.figures,
        versions=versions | {name: metadata.version(name) for name in PACKAGES},
        cells=cells,
        **tables,
    )


def _list_reasons(predictions: list[Prediction | NoTheory | None]) -> Any:
    """Return a column with the reason of each `NoTheory`, and nulls elsewhere."""
    return pd.array([p.reason if isinstance(p, NoTheory) else None for p in predictions], "string")
