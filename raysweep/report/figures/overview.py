"""Figures of verdicts: cells' curves with their gaps, and the worst gap of every cell."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raysweep.analysis.tables import Tables
from raysweep.errors import InputError
from raysweep.report import formatting, names, sample_sizes
from raysweep.report.figures import canvas, curves, marks, selection, ticks
from raysweep.report.figures.canvas import FigureOptions, PanelFigure
from raysweep.report.figures.partial_means import draw_partial_means
from raysweep.report.figures.text import escape_text
from raysweep.report.formatting import VERDICTS, Row
from raysweep.report.specs import REFERENCES

MAX_HIGHLIGHTED_CELLS = 4
_VERDICT_MARKERS = {"differs": "X", "inconclusive": "^", "agrees": "o"}


def select_worst_cells(tables: Tables, cells: Sequence[Row]) -> list[Row]:
    """Return the cells with the worst verdicts, then the largest gaps, in their original order."""
    verdicts = formatting.select_leading(tables, tables.verdicts)
    verdicts = verdicts.assign(
        severity=verdicts["verdict"].map(VERDICTS.index), size=verdicts["gap"].astype(float).abs()
    ).sort_values(["severity", "size"], ascending=[True, False])
    ranks = {cell_id: rank for rank, cell_id in enumerate(verdicts["cell"].unique())}
    order = sorted(range(len(cells)), key=lambda i: ranks.get(cells[i]["cell"], len(ranks)))
    return [cells[index] for index in sorted(order[:MAX_HIGHLIGHTED_CELLS])]


def draw_verdicts(tables: Tables, options: FigureOptions, cells: Sequence[Row]) -> Figure:
    """Draw each cell's leading metric against λ, and its gaps under a title in its verdict's color.

    Of many cells the worst are drawn, with a further column for the worst gaps of all.
    """
    if not cells:
        raise InputError("no cell has values of its leading metric.")
    shown, verdicts = select_worst_cells(tables, cells), _select_verdicts(tables, cells)
    has_gaps, has_summary = len(verdicts) > 0, len(verdicts) > 0 and len(cells) > len(shown)
    column_count = len(shown) + has_summary
    titles = [""] * column_count * (1 + has_gaps)
    if column_count == 1:
        figure, axes = canvas.create_grid(titles)
    else:
        figure, axes = canvas.create_grid(titles, column_count, (max(56 / column_count, 16), 12))
    for index, cell in enumerate(shown):
        data = selection.select_metric(tables, cell["metric"], cell["cell"])
        metric, x = (
            formatting.get_cell_metric(cell),
            curves.XAxis.from_column(data, "lam", options.labels),
        )
        figure.set_panel_title(axes[index], options.labels.format_cell(cell["cell"]))
        curves.draw_value_panel(
            axes[index], [(data, None)], x, options.labels.format_metric(metric)
        )
        if has_gaps:
            ax, gaps = axes[column_count + index], selection.select_gaps(tables, data, REFERENCES)
            label = f"gap to {' and '.join(gaps['reference'].unique())}"
            label = label if len(gaps) and column_count == 1 else "gap"
            # In a column, both panels have the same x axis.
            axes[index].tick_params(labelbottom=column_count == 1)
            margin, is_absolute = selection.find_common_margin(tables, data)
            curves.draw_gap_panel(ax, [(gaps, None)], x, label, margin, not is_absolute)
            _mark_verdicts(figure, ax, cell, verdicts[verdicts["cell"] == cell["cell"]])
    if has_summary:
        summary_axes = axes[column_count - 1 :: column_count]
        for ax, reference in zip(summary_axes, REFERENCES, strict=True):
            figure.set_panel_title(ax, f"all cells against the {reference}")
            _draw_worst_gap_panel(ax, tables, verdicts[verdicts["reference"] == reference])
    if len(cells) > len(shown):
        parts = [options.title.rstrip("."), _describe_selection(verdicts, len(shown), len(cells))]
        options = replace(options, title=". ".join(filter(None, parts)))
    # A gap has the style of its reference, so it needs no legend entry of its own.
    handles = [item for item in marks.collect_handles(axes) if "gap" not in str(item.get_label())]
    return canvas.finish_figure(figure, handles, options)


def draw_worst_gaps(tables: Tables, options: FigureOptions, cells: Sequence[Row]) -> Figure:
    """Draw every cell's worst gap with its band, in ascending order, for each reference."""
    verdicts = _select_verdicts(tables, cells)
    if not (references := [name for name in REFERENCES if name in set(verdicts["reference"])]):
        raise InputError("no cell has a verdict: a verdict needs replicates and a reference.")
    figure, axes = canvas.create_grid([f"against the {name}" for name in references])
    for ax, reference in zip(axes, references, strict=True):
        _draw_worst_gap_panel(ax, tables, verdicts[verdicts["reference"] == reference])
    return canvas.finish_figure(figure, marks.collect_handles(axes), options)


def _select_verdicts(tables: Tables, cells: Sequence[Row]) -> pd.DataFrame:
    verdicts = formatting.select_leading(tables, tables.verdicts)
    return verdicts[verdicts["cell"].isin([cell["cell"] for cell in cells])]


def _mark_verdicts(figure: PanelFigure, ax: Axes, cell: Row, verdicts: pd.DataFrame) -> None:
    """Title the gap panel `ax` with the cell's verdicts, and color it by the worst of them."""
    if verdicts.empty:
        figure.set_panel_title(ax, "no verdict")
        return
    metric = formatting.get_cell_metric(cell)
    lines = [
        f"{reference}: {verdict} {formatting.format_gap(gap, metric).replace('-', '−')}"
        for reference, verdict, gap in verdicts[["reference", "verdict", "gap"]].to_numpy()
    ]
    color = marks.VERDICT_COLORS[formatting.find_worst_verdict(set(verdicts["verdict"]))]
    box = {"boxstyle": "round,pad=0.25", "facecolor": color, "linewidth": 0}
    figure.set_panel_title(
        ax, "\n".join(lines), color="white", weight="bold", size="small", bbox=box
    )
    for spine in ax.spines.values():
        spine.set(visible=True, color=color, linewidth=2 * spine.get_linewidth())


def _describe_selection(verdicts: pd.DataFrame, shown_count: int, total: int) -> str:
    if verdicts.empty:
        return f"The first {shown_count} of {total:,} cells"
    worst = verdicts["verdict"].map(VERDICTS.index).groupby(verdicts["cell"]).min()
    counts = Counter(VERDICTS[index] for index in worst)
    summary = ", ".join(f"{name} in {counts[name]:,}" for name in VERDICTS if counts[name])
    return f"Of {total:,} cells: {summary}. Curves of the {shown_count} worst"


def _draw_worst_gap_panel(ax: Axes, tables: Tables, verdicts: pd.DataFrame) -> None:
    data = sample_sizes.add_gap_counts(tables, verdicts)
    data = data[np.isfinite(marks.get_column(data, "gap"))].sort_values("gap")
    ranks = np.arange(1.0, len(data) + 1)
    for name, color in marks.VERDICT_COLORS.items():
        mask = (data["verdict"] == name).to_numpy(bool)
        gap, low, high = (marks.get_column(data, key)[mask] for key in ("gap", "low", "high"))
        gap = draw_partial_means(ax, ranks[mask], gap, data[mask], color)
        changes: marks.Style = {
            "marker": _VERDICT_MARKERS[name],
            "ms": 0.9,
            "lw": 0.3,
            "label": name,
        }
        style = marks.get_style("design", color, **changes)
        marks.draw_curve(ax, ranks[mask], gap, style, (low, high), is_connected=False)
    margin, is_absolute = selection.find_common_margin(tables, data)
    ticks.set_scale(ax, "x", values=ranks)
    curves.format_gap_axis(ax, margin, not is_absolute)
    path_name = escape_text(names.get_path_name(tables.cells))
    ax.set(xlabel="cells in order of gap", ylabel=f"worst gap over {path_name}")
