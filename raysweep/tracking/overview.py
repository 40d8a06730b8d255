"""The content of a study's overview: what was run, its status, its verdicts and its figure."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from raysweep.analysis.inputs import Columns
from raysweep.analysis.tables import Tables
from raysweep.report import explanations, findings, formatting, names, subject, tuning
from raysweep.report.formatting import MAX_DETAILED_CELLS, Row, format_quantity
from raysweep.report.progress import format_progress
from raysweep.report.specs import REFERENCES
from raysweep.tracking import records, svg_figure

MAX_FIGURE_CELLS = 3
_MAX_NOTES_PER_KIND = 4
_STOPPED_STATUSES = {
    "interrupted": "Interrupted at {progress}. Run the same command again to resume.",
    "failed": "Failed at {progress}. The error is in the output of the command.",
}


class CellSnapshot(NamedTuple):
    """A cell's latest rows for its leading metric, as columns of NumPy arrays."""

    summary: Columns
    gaps: Columns
    verdicts: list[dict]
    is_final: bool

    @classmethod
    def from_tables(cls, cell: Row, tables: Mapping[str, Columns], is_final: bool) -> Self:
        """Select the leading metric from the cell's `summary`, `gaps` and `verdicts`."""
        leading = {}
        for name, columns in tables.items():
            mask = np.asarray(columns["metric"], dtype=object) == cell["metric"]
            leading[name] = {key: np.asarray(columns[key])[mask] for key in columns}
        verdicts = [row | {"cell": cell["cell"]} for row in records.list_rows(leading["verdicts"])]
        return cls(leading["summary"], leading["gaps"], verdicts, is_final)


@dataclass(frozen=True)
class Overview:
    """The content of the overview page and of the run's description. All text is unescaped.

    Attributes:
        title: The estimators, the design or file, n and p.
        setup: Sentences on the data, the labels and the size of the study.
        state: "running", "interrupted", "failed" or "finished".
        status: The state as a sentence.
        headlines: Sentences that count the verdicts.
        caption: What the numbers in `rows` are.
        rows: The table of verdicts, with a row per cell.
        notes: Sentences that explain or qualify the verdicts.
        panels: The figure, with an entry per cell.
        path_name: The label of the figure's x axis.
        twin_label: The twin's entry in the figure's legend.
    """

    title: str
    setup: list[str]
    state: str = "running"
    status: str = ""
    headlines: list[str] = field(default_factory=list)
    caption: str = ""
    rows: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    panels: list[dict[str, Any]] = field(default_factory=list)
    path_name: str = names.DEFAULT_PATH_NAME
    twin_label: str = "twin"


def build_header(tables: Tables) -> Overview:
    """Build the part of the overview that is known before the study runs."""
    cells = formatting.select_requested(tables)
    setup = _truncate_notes(subject.describe_data(tables.cells))
    size = format_quantity(len(cells), "cell")
    if not setup and "labels" in cells:
        size += f", simulated labels ({formatting.format_values(cells['labels'].unique())})"
    return Overview(
        subject.format_title(tables.name, tables.cells),
        [*setup, f"{size}."],
        path_name=names.get_path_name(cells),
        twin_label=names.get_twin_label(cells),
    )


def build_live_overview(
    header: Overview,
    tables: Tables,
    cells: Mapping[str, Row],
    snapshots: Mapping[str, CellSnapshot],
    progress: tuple[int, int, float | None],
    state: str,
) -> Overview:
    """Build the overview of a study that has no final tables.

    Args:
        header: The result of `build_header`.
        tables: The study's tables, without results.
        cells: The rows of the requested cells, by id.
        snapshots: The latest results, by cell id.
        progress: The completed and total replicate counts, and the seconds left.
        state: "running", "interrupted" or "failed".
    """
    verdicts = {key: snapshots[key].verdicts for key in cells if key in snapshots}
    if state == "running":
        status = f"Running: {format_progress(*progress)}." if progress[1] else "Starting."
    else:
        status = _STOPPED_STATUSES[state].format(progress=format_progress(*progress[:2], None))
    status += f" Provisional, as of {time.strftime('%H:%M:%S %Z')}."
    provisional_ids = [key for key in verdicts if not snapshots[key].is_final]
    rows = {
        key: _build_row(cells[key], verdicts[key], snapshots[key].summary["replicates"].max())
        | {"is_provisional": not snapshots[key].is_final}
        for key in _select_listed_cells(verdicts, provisional_ids)
    }
    shown = sorted(rows, key=lambda k: (snapshots[k].is_final, records.rank_verdicts(verdicts[k])))
    panels = [
        _build_panels(cells[key], snapshots[key], tables.margin)
        for key in rows
        if key in shown[:MAX_FIGURE_CELLS]
    ]
    verdict_rows = [row for cell_rows in verdicts.values() for row in cell_rows]
    tables = replace(tables, verdicts=pd.DataFrame(verdict_rows, columns=tables.verdicts.columns))
    headlines = findings.describe_verdicts(tables) if verdict_rows else []
    if 0 < len(verdicts) < len(cells):
        headlines.insert(0, f"{len(verdicts):,} of {len(cells):,} cells have results so far.")
    return replace(
        header,
        state=state,
        status=status,
        headlines=headlines,
        caption=_format_caption(tables, [cells[key] for key in rows], len(verdicts)),
        rows=list(rows.values()),
        panels=panels,
    )


def build_final_overview(tables: Tables) -> Overview:
    """Build the overview of a finished study."""
    cells = {cell["cell"]: cell for cell in formatting.list_requested(tables)}
    groups = formatting.group_verdicts(tables)
    verdicts = {k: list(groups.get((k, cell["metric"]), {}).values()) for k, cell in cells.items()}
    is_simulated = formatting.is_simulated(tables)
    listed = [cells[key] for key in _select_listed_cells(verdicts)] if is_simulated else []
    shown = sorted(cells, key=lambda key: records.rank_verdicts(verdicts[key]))[:MAX_FIGURE_CELLS]
    note_groups = [
        findings.describe_failures(tables),
        explanations.describe_null_results(tables),
        explanations.describe_causes(tables),
        explanations.describe_remedies(tables),
        findings.describe_other_metrics(tables),
        tuning.describe_tuning(tables),
        findings.describe_missing_theory(tables),
        findings.describe_partial_means(tables),
        findings.describe_precision(tables),
    ]
    panels = []
    try:
        panels = [_build_final_panels(tables, cell) for key, cell in cells.items() if key in shown]
    except Exception as error:  # An error in the figure must not prevent logging the verdicts.
        note_groups.append([f"The figure could not be drawn: {error!r}"])
    if 0 < len(panels) < len(cells):
        note_groups.insert(0, [f"The figure has the {len(panels)} worst of {len(cells):,} cells."])
    failed_count = int(tables.cells["failed"].sum())
    failures = f", with {format_quantity(failed_count, 'failed replicate')}" * bool(failed_count)
    return replace(
        build_header(tables),
        state="finished",
        status=f"Final results{failures if is_simulated else ', of the theory alone'}.",
        headlines=findings.describe_verdicts(tables),
        caption=_format_caption(tables, listed, len(cells)),
        rows=[_build_row(cell, verdicts[cell["cell"]], cell["replicates"]) for cell in listed],
        notes=[note for notes in note_groups for note in _truncate_notes(notes)],
        panels=panels,
    )


def _build_final_panels(tables: Tables, cell: Row) -> dict[str, Any]:
    frames: dict[str, Any] = {name: getattr(tables, name) for name in records.CellRows._fields}
    frames = {name: frame[frame["cell"] == cell["cell"]] for name, frame in frames.items()}
    return _build_panels(cell, CellSnapshot.from_tables(cell, frames, True), tables.margin)


def _select_listed_cells(
    verdicts: Mapping[str, Sequence[Row]], first_ids: Iterable[str] = ()
) -> list[str]:
    """Return all cell ids, or of a large study `first_ids` and then those of the worst cells."""
    if len(verdicts) <= MAX_DETAILED_CELLS:
        return list(verdicts)
    ranked = sorted(verdicts, key=lambda key: records.rank_verdicts(verdicts[key]))
    return list(dict.fromkeys([*first_ids, *ranked]))[:MAX_DETAILED_CELLS]


def _build_row(cell: Row, verdicts: Sequence[Row], replicate_count: int) -> dict[str, Any]:
    """Build a row of the table. `results` has a verdict and its gap for each reference."""
    metric = formatting.get_cell_metric(cell)
    results = dict.fromkeys(REFERENCES, ("none", ""))
    if cell["twin_cell"] == cell["cell"]:
        results["twin"] = "itself", ""
    for row in verdicts:
        results[row["reference"]] = row["verdict"], formatting.format_band(row, metric)
    # The references' reasons are nearly the same, so only the first's are shown.
    reasons: list[str] = next(filter(None, map(formatting.list_reasons, verdicts)), [])
    return {
        "label": formatting.to_single_line(cell["label"]),
        "results": results,
        "replicates": format_quantity(int(replicate_count), "replicate"),
        "reasons": "; ".join(reasons),
        "is_provisional": False,
    }


def _build_panels(cell: Row, snapshot: CellSnapshot, margin: float) -> dict[str, Any]:
    metric, summary = formatting.get_cell_metric(cell), snapshot.summary
    margin, is_percent = metric.get_margin(margin), not metric.has_absolute_gaps
    return {
        "label": formatting.to_single_line(cell["label"]),
        "is_provisional": not snapshot.is_final,
        "metric": metric.label,
        "verdict": formatting.find_worst_verdict({row["verdict"] for row in snapshot.verdicts}),
        "value_panel": svg_figure.build_value_panel(summary, cell["twin_cell"] != cell["cell"]),
        "gap_panel": svg_figure.build_gap_panel(summary["lam"], snapshot.gaps, margin, is_percent)
        if snapshot.verdicts
        else None,
    }


def _format_caption(tables: Tables, cells: Sequence[Row], total_count: int) -> str:
    metrics = " or ".join(dict.fromkeys(formatting.get_cell_metric(cell).label for cell in cells))
    extent = f", for {len(cells)} of {total_count:,} cells" * (len(cells) < total_count)
    margin = formatting.format_margin(tables)
    path_name = names.get_path_name(tables.cells)
    return f"Worst gap over {path_name} in {metrics} [95% band], margin {margin}{extent}"


def _truncate_notes(notes: list[str]) -> list[str]:
    if len(notes) <= _MAX_NOTES_PER_KIND + 1:
        return notes
    omitted_count = len(notes) - _MAX_NOTES_PER_KIND
    return [*notes[:_MAX_NOTES_PER_KIND], f"report.html has {omitted_count:,} more of these."]
