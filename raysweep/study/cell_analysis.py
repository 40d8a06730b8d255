"""The scheduler's analysis callback: from a cell's stored replicates to its rows of the tables."""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from raysweep.analysis.cell import compute_cell_result
from raysweep.analysis.inputs import AnalysisInput, CellResult, ReplicateSource
from raysweep.analysis.stopping import is_precise, list_checkpoints
from raysweep.analysis.tuning import compute_tuned_rows
from raysweep.analysis.tuning_metrics import REGRET_NAME
from raysweep.execution.analysis_dispatcher import AnalysisRequest
from raysweep.execution.tasks import build_header
from raysweep.metrics.margins import find_margin
from raysweep.model.designs.table import GaussianTable
from raysweep.simulation.cell import Cell
from raysweep.simulation.plan import Plan
from raysweep.store.replicate_store import ReplicateStore
from raysweep.theory.prediction import Prediction

MAX_CACHED_ROWS = 131_072
"""A larger cell is read from the store again for each pass of the analysis."""


class CellAnalysis(NamedTuple):
    """`stop_reason` is "failures", "precision", "cap", or None for a fixed replicate count."""

    result: CellResult
    stop_reason: str | None


def list_plan_checkpoints(plan: Plan) -> list[int]:
    """Return the replicate counts at which a requested cell is analysed."""
    return list_checkpoints(plan.replicate_count) if plan.precision else [plan.replicate_count]


def analyse_checkpoint(
    plan: Plan, store: ReplicateStore, request: AnalysisRequest
) -> CellAnalysis | None:
    """Analyse a cell, or return None if `plan.precision` requires more replicates."""
    inputs = build_analysis_input(request, plan.leading_metrics[request.cell.id], store)
    stop_reason = "failures" if request.is_aborted else None
    if plan.precision and plan.replicate_count and not stop_reason:
        stop_reason = "precision" if is_precise(inputs, plan.precision) else "cap"
        if stop_reason == "cap" and not request.is_last_checkpoint:
            return None
    result = compute_cell_result(inputs, plan.margin, plan.precision)
    if rules := plan.tuning_rules:
        regret_margin = find_margin(request.cell.margins, REGRET_NAME)
        tuned = compute_tuned_rows(inputs, rules, plan.margin, plan.precision, regret_margin)
        result = replace(result, tuned=tuned)
    return CellAnalysis(result, stop_reason)


def build_analysis_input(
    request: AnalysisRequest, metric: str, store: ReplicateStore
) -> AnalysisInput:
    """Return the input for analysing `request`, with `metric` as the leading metric."""
    cell, twin = request.cell, request.cell.twin.model.design
    theory = request.predictions[0]
    return AnalysisInput(
        lam=cell.lam,
        metrics=request.describe_metrics(),
        leading_metric=metric,
        design=_open_replicates(store, cell, request.design_count),
        twin=None if cell.twin is cell else _open_replicates(store, cell.twin, request.twin_count),
        theory_coordinates=theory.coordinates if isinstance(theory, Prediction) else None,
        seed=cell.model.seed,
        # The twin of a table in release 0.1.0 has a single rotation.
        has_rotated_twin=isinstance(twin, GaussianTable) and not twin.table.is_from_first_release,
        spec=cell,
    )


def _open_replicates(store: ReplicateStore, cell: Cell, count: int) -> ReplicateSource:
    """Return a function that iterates over the first `count` replicates of `cell`, in chunks."""
    read_chunks = partial(store.iter_chunks, build_header(cell), count)
    if count * len(cell.lam) > MAX_CACHED_ROWS:
        return read_chunks
    get_chunks = cache(lambda: list(read_chunks()))
    return lambda: iter(get_chunks())
