"""Render report.html, a single file with no scripts and no external resources."""

import base64
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raysweep.analysis.tables import Tables
from raysweep.metrics import get_metric
from raysweep.report import explanations, findings, formatting, names, subject, tuning
from raysweep.report.formatting import MAX_DETAILED_CELLS, VERDICTS, Row, format_quantity
from raysweep.report.specs import REFERENCES
from raysweep.report.templating import load_template

TEMPLATE_PATH = Path(__file__).parent / "templates" / "report.html"
_REMOVAL_LABELS = {
    "whole_table": "Predicted gap",
    "without_rows": "without the {removed} rows of highest leverage",
    "without_columns": "without the {removed} rarest columns ({override})",
}
_LISTING_LABELS = {
    "row": ("Rows of highest leverage (multiple of the mean)", "{name} ({score:.1f}×)"),
    "column": ("Rarest columns (rows that differ from the mode)", "{name} ({score:.1%})"),
}


@dataclass(frozen=True)
class RenderedFigure:
    """A figure to embed in the report. `width` is in CSS pixels."""

    name: str
    caption: str
    section: str
    png: bytes
    width: int

    @property
    def data_uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


def render_report(tables: Tables, figures: list[RenderedFigure], figure_errors: list[str]) -> str:
    """Return the report's HTML. `figure_errors` has a sentence for each omitted figure."""
    cells, verdicts = formatting.list_requested(tables), formatting.group_verdicts(tables)
    figure_names = {figure.name for figure in figures}
    for cell in cells:
        name = formatting.get_figure_name(cell)
        cell["figure"] = name if name in figure_names else None
    metric_tables = []
    for metric in tables.verdicts["metric"].unique():
        rows = [_build_row(cell, metric, verdicts) for cell in cells]
        rows = [row for row in rows if row["verdicts"]]
        metrics = (formatting.get_cell_metric(row["cell"], metric) for row in rows)
        margin = formatting.format_margin(tables, metrics)
        metric_tables.append((get_metric(metric).label, margin, _count_verdicts(rows), rows))
    optima = findings.describe_optima(tables)
    return load_template(TEMPLATE_PATH).render(
        tables=tables,
        path_name=names.get_path_name(tables.cells),
        has_user_twin=names.has_user_twin(tables.cells),
        title=subject.format_title(tables.name, tables.cells),
        data=subject.describe_data(tables.cells),
        null_results=explanations.describe_null_results(tables),
        remedies=explanations.describe_remedies(tables),
        diagnostics=_list_diagnostics(tables),
        exponents=explanations.describe_exponents(tables),
        conversions=findings.describe_conversions(tables),
        size=_describe_size(tables),
        margin=formatting.format_margin(tables),
        is_simulated=formatting.is_simulated(tables),
        is_detailed=len(cells) <= MAX_DETAILED_CELLS,
        headlines=findings.describe_verdicts(tables),
        notes=explanations.describe_small_gaps(tables)
        + findings.describe_other_metrics(tables)
        + findings.describe_precision(tables),
        partial_means=findings.describe_partial_means(tables),
        no_theory=findings.describe_missing_theory(tables),
        verdict_groups=_group_rows([_build_row(cell, cell["metric"], verdicts) for cell in cells]),
        metric_label=get_metric(tables.metric).label,
        metric_tables=metric_tables,
        optima=[(cell, optima[cell["cell"]]) for cell in cells if optima.get(cell["cell"])],
        tuned=_build_tuned_rows(tables),
        tuning_notes=tuning.describe_tuning(tables),
        finite_size=findings.describe_finite_size(tables),
        failures=findings.describe_failures(tables),
        figures=figures,
        figure_errors=figure_errors,
        parameters=_format_parameters(tables),
    )


def _describe_size(tables: Tables) -> str:
    counts = formatting.select_requested(tables)["replicates"]
    lam_count = tables.summary["lam"].nunique()
    grid = f"{format_quantity(len(counts), 'cell')}, {format_quantity(lam_count, 'value')}"
    grid += f" of {names.get_path_name(tables.cells)}"
    if not formatting.is_simulated(tables):
        return f"{grid}, the theory alone"
    return f"{grid}, {formatting.format_range(counts.min(), counts.max())} replicates per cell"


def _build_row(cell: Row, metric: str, verdicts: dict[tuple[str, str], dict]) -> dict[str, Any]:
    """Build the row of `cell` in the table of verdicts on `metric`."""
    rows = verdicts.get((cell["cell"], metric), {})
    causes = explanations.explain_verdicts(cell, rows)
    formatted = {
        reference: {
            "verdict": row["verdict"],
            "band": formatting.format_band(row, formatting.get_cell_metric(cell, metric)),
            "position": ""
            if row["lam"] is None
            else names.format_position(cell, formatting.format_number(row["lam"])).strip(),
            "reason": "; ".join(
                filter(None, [causes.get(reference), *formatting.list_reasons(row)])
            ),
        }
        for reference, row in rows.items()
    }
    return {"cell": cell, "verdicts": formatted}


def _build_tuned_rows(tables: Tables) -> list[dict[str, Any]]:
    """Build a row for the leading metric and one for the regret of each cell and rule."""
    return [
        {
            "result": result,
            "cell": result.cell,
            "margin": formatting.format_margin(tables, [result.metric]),
            "verdicts": {
                reference: {
                    "verdict": row["verdict"],
                    "band": formatting.format_band(row, result.metric),
                    "position": "",
                    "reason": "; ".join(formatting.list_reasons(row)),
                }
                for reference, row in result.verdicts.items()
            },
        }
        for result in tuning.iterate_tuned_results(tables)
    ]


def _list_diagnostics(tables: Tables) -> list[tuple[str, list[tuple[str, str]]]]:
    """Return the label of each diagnosed cell, with its findings as pairs of texts."""
    if tables.diagnostics.empty:
        return []
    cells, sections = formatting.index_cells(tables), []
    for cell_id, frame in tables.diagnostics.groupby("cell", sort=False):
        rows, pairs = formatting.to_records(frame), []
        for row in (row for row in rows if row["predicted_gap"] is not None):
            label = _REMOVAL_LABELS[row["kind"]].format(**row)
            pairs.append((label, f"{row['predicted_gap']:+.1%}"))
        for kind, (label, template) in _LISTING_LABELS.items():
            if items := [template.format(**row) for row in rows if row["kind"] == kind]:
                pairs.append((label, ", ".join(items)))
        lam = formatting.format_number(rows[0]["lam"])
        sections.append((f"{cells[cell_id]['label']}, at λ = {lam}", pairs))
    return sections


def _group_rows(rows: list[dict]) -> list[tuple[str, list[dict]]]:
    """Group the rows of a large study by their worst verdict, starting with the worst."""
    if len(rows) <= MAX_DETAILED_CELLS:
        return [("", rows)]
    groups: dict[str, list[dict]] = {verdict: [] for verdict in (*VERDICTS, "no verdict")}
    for row in rows:
        verdicts = {result["verdict"] for result in row["verdicts"].values()}
        groups[formatting.find_worst_verdict(verdicts)].append(row)
    return [(verdict, group) for verdict, group in groups.items() if group]


def _count_verdicts(rows: list[dict]) -> dict[str, list[tuple[str, int]]]:
    """Return, for each reference, the number of cells with each verdict."""
    results = [item for row in rows for item in row["verdicts"].items()]
    counts = Counter((reference, result["verdict"]) for reference, result in results)
    return {
        reference: [(name, count) for name in VERDICTS if (count := counts[reference, name])]
        for reference in REFERENCES
    }


def _format_parameters(tables: Tables) -> dict[str, str]:
    """Return the value of each parameter, or its values if it is swept."""
    cells = formatting.select_requested(tables)
    excluded = {*formatting.NON_PARAMETER_COLUMNS, "cell", "twin_cell", "classes", "metric"}
    return {
        key: formatting.format_values(values, 12)
        for key in cells.columns
        if key not in excluded and len(values := cells[key].dropna().unique())
    }
