"""The figure of the gap against n, with its extrapolation to n = ∞."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raysweep.analysis.tables import Tables
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.report import formatting, sample_sizes
from raysweep.report.figures import canvas, curves, marks, selection, text, ticks
from raysweep.report.figures.canvas import FigureOptions
from raysweep.report.figures.marks import get_column
from raysweep.report.figures.partial_means import draw_partial_means
from raysweep.report.formatting import Row

MAX_EXTRAPOLATIONS = 8


def select_fits(tables: Tables, cells: Sequence[Row]) -> pd.DataFrame:
    """Return the rows of `finite_size` for the leading metrics of `cells`."""
    fits = formatting.select_leading(tables, tables.finite_size).dropna(subset=["lam"])
    return fits[fits["cell"].isin([cell["cell"] for cell in cells])]


def draw_finite_size(tables: Tables, options: FigureOptions, cells: Sequence[Row]) -> Figure:
    """Draw the extrapolations of `cells` that have the largest limits."""
    if (table := select_fits(tables, cells)).empty:
        raise InputError("no gap was extrapolated, which needs three or more values of n.")
    indices = table["limit"].abs().fillna(0).nlargest(MAX_EXTRAPOLATIONS).index.sort_values()
    fits = formatting.to_records(table.loc[indices])
    titles = []
    for fit in fits:
        family = tables.cells[tables.cells["cell"].isin(fit["cells"].split(","))]
        varying_keys = tuple(key for key in tables.swept if family[key].nunique() > 1)
        label = options.labels.format_cell(fit["cell"], varying_keys)
        titles.append(options.labels.append_lam(label, fit["lam"]))
    figure, axes = canvas.create_grid(titles)
    for ax, fit in zip(axes, fits, strict=True):
        _draw_extrapolation(ax, tables, fit)
        margin, is_absolute = selection.find_common_margin(
            tables, table[table["cell"] == fit["cell"]]
        )
        curves.format_gap_axis(ax, margin, not is_absolute)
        ax.set_xlabel(f"{options.labels.format_key('n')}, on the scale of 1/√n")
        ax.set_ylabel(f"gap to the {fit['reference']}")
    options = options.note_subset(len(fits), len(table), "extrapolations")
    return canvas.finish_figure(figure, marks.collect_handles(axes), options)


def _draw_extrapolation(ax: Axes, tables: Tables, fit: Row) -> None:
    gaps = tables.gaps[tables.gaps["cell"].isin(fit["cells"].split(","))]
    for key in ("metric", "reference", "lam"):
        gaps = gaps[gaps[key] == fit[key]]
    gaps = sample_sizes.add_gap_counts(tables, gaps).sort_values("n")
    n, gap, low, high = (get_column(gaps, name) for name in ("n", "gap", "low", "high"))
    # On this scale, n = ∞ is at 0, and successive doublings of n do not overlap.
    x, style = n**-0.5, marks.get_style("design", label="gap", ms=0.7)
    gap = draw_partial_means(ax, x, gap, gaps, style["color"])
    marks.draw_curve(ax, x, gap, style, (low, high), is_connected=False)
    if fit["limit"] is not None and len(x):
        grid = np.linspace(0, x.max(), 60)
        fitted = fit["limit"] + fit["slope"] * grid ** (2 * fit["exponent"])
        marks.draw_curve(ax, grid, fitted, marks.get_style("theory", label="fit"))
        limit, low, high = np.array([[fit[name]] for name in ("limit", "low", "high")], float)
        style = marks.get_style("twin", label="limit", marker="D", mfc="auto", ms=0.65)
        marks.draw_curve(ax, np.zeros(1), limit, style, (low, high), is_connected=False)
    style = marks.get_style("own_theory", label=curves.PREDICTED_GAP_LABEL)
    marks.draw_curve(ax, x, get_column(gaps, "predicted_gap"), style)
    ax.xaxis.set_major_locator(ticks.SpacedLocator(functools.partial(_list_ticks, x)))
    ax.xaxis.set_major_formatter(_format_sample_size)
    ax.set_xlim(np.array([1.06, -0.06]) * x.max(initial=1e-9))


def _list_ticks(positions: Array, low: float, high: float) -> list[Array]:
    return [np.r_[0, positions]]


def _format_sample_size(position: float, index: float) -> str:
    return text.convert_markup(f"{position**-2:.0f}" if position > 0 else "∞")
