"""Figures of distributions: distribution functions, QQ plots, tails and layer spectra."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.special import ndtri

from raysweep.analysis.tables import Tables
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.report import formatting, sample_sizes
from raysweep.report.figures import canvas, marks, selection, text, ticks
from raysweep.report.figures.canvas import FigureOptions
from raysweep.report.figures.labels import Labels
from raysweep.report.figures.marks import Style, get_column
from raysweep.report.figures.overview import select_worst_cells
from raysweep.report.formatting import Row

_MAX_TAIL_CELLS, _MAX_NETWORKS = 6, 3
_SIZES_KEY, _ACTIVATION_KEY = "design.random_features.sizes", "design.random_features.activation"
_CDF_LABELS = {"objective": "optimal value", "coordinate": "coordinate of the estimate, times √n"}
_CDF_SOURCES = ("design", "twin", "theory")
# For each quantity of a tails figure, the source whose style it has, and its label.
_TAIL_CURVES = {"objective": ("design", "primary"), "auxiliary_objective": ("twin", "auxiliary")}
_HISTOGRAM_COLOR = "#56B4E9"


def draw_distributions(tables: Tables, options: FigureOptions, cells: Sequence[Row]) -> Figure:
    """Draw the distribution functions of the optimal value and of the coordinates.

    Of many cells, those with the worst verdicts are drawn.
    """
    cell_ids = set(tables.distributions["cell"])
    if not (cells := [cell for cell in cells if cell["cell"] in cell_ids]):
        raise InputError("no cell has distributions, which need replicates.")
    shown = select_worst_cells(tables, cells)
    data = tables.distributions
    panels = [
        (_format_panel_title(tables, cell, rows, options.labels), label, rows)
        for cell in shown
        for name, label in _CDF_LABELS.items()
        if len(rows := data[(data["cell"] == cell["cell"]) & (data["quantity"] == name)])
    ]
    figure, axes = canvas.create_grid([title for title, *_ in panels], 2, (22, 13))
    for ax, (_, label, rows) in zip(axes, panels, strict=True):
        for source in _CDF_SOURCES:
            cdf = rows[rows["source"] == source].sort_values("level")
            value, level = get_column(cdf, "value"), get_column(cdf, "level")
            marks.draw_curve(ax, value, level, _get_line_style(source))
        _format_axes(ax, label, "cumulative probability")
    options = options.note_subset(len(shown), len(cells), "cells")
    return canvas.finish_figure(figure, marks.collect_handles(axes), options)


def draw_z_scores(tables: Tables, options: FigureOptions, cells: Sequence[Row]) -> Figure:
    """Draw the quantiles of the debiased estimates' z-scores against standard normal ones."""
    data = tables.distributions[tables.distributions["quantity"] == "z_score"]
    cell_ids = set(data["cell"])
    if not (cells := [cell for cell in cells if cell["cell"] in cell_ids]):
        raise InputError("no cell has z-scores, which need replicates and metrics=[coverage].")
    shown = select_worst_cells(tables, cells)
    panels = [data[data["cell"] == cell["cell"]] for cell in shown]
    titles = [
        _format_panel_title(tables, cell, rows, options.labels)
        for cell, rows in zip(shown, panels, strict=True)
    ]
    figure, axes = canvas.create_grid(titles, 2, (22, 16))
    for ax, rows in zip(axes, panels, strict=True):
        ends = ndtri(get_column(rows, "level").min()) * np.array([1.05, -1.05])
        marks.draw_curve(ax, ends, ends, _get_line_style("theory"))
        for source in ("twin", "design"):
            quantiles = rows[rows["source"] == source]
            x, y = ndtri(get_column(quantiles, "level")), get_column(quantiles, "value")
            marks.draw_curve(ax, x, y, marks.get_style(source, ls="none"))
        _format_axes(ax, "standard normal quantile", "quantile of the z-scores")
    options = options.note_subset(len(shown), len(cells), "cells")
    return canvas.finish_figure(figure, marks.collect_handles(axes), options)


def draw_tails(tables: Tables, options: FigureOptions, cells: Sequence[Row]) -> Figure:
    """Draw the densities of both optimal values, and P(|value − theory| > ε) with its bound."""
    data = tables.distributions[tables.distributions["source"] == "design"]
    predictions = selection.select_metric(tables, "objective").set_index(["cell", "lam"])["theory"]
    entries = []
    for cell in cells:
        rows = data[data["cell"] == cell["cell"]]
        if set(_TAIL_CURVES) <= set(rows["quantity"]):
            prediction = predictions[cell["cell"], rows["lam"].iloc[0]]
            entries += [(cell, rows, prediction)] if np.isfinite(prediction) else []
    if not entries:
        raise InputError("no cell has replicates of auxiliary_objective and a theory.")
    options = options.note_subset(_MAX_TAIL_CELLS, len(entries), "cells")
    del entries[_MAX_TAIL_CELLS:]
    titles = [_format_panel_title(tables, cell, rows, options.labels) for cell, rows, _ in entries]
    figure, axes = canvas.create_grid([part for title in titles for part in (title, "")])
    for index, (_, rows, prediction) in enumerate(entries):
        _draw_tail_panels(axes[2 * index], axes[2 * index + 1], rows, prediction)
    return canvas.finish_figure(figure, marks.collect_handles(axes[::-1]), options)


def _draw_tail_panels(density_ax: Axes, tail_ax: Axes, rows: pd.DataFrame, center: float) -> None:
    # Quantiles at evenly spaced levels represent a sample with equal weights.
    samples = {name: get_column(rows[rows["quantity"] == name], "value") for name in _TAIL_CURVES}
    pooled = np.concatenate(list(samples.values()))
    bins = np.histogram_bin_edges(pooled, 21)
    epsilon = np.linspace(0, np.abs(pooled - center).max(), 120)
    tails = {}
    for name, values in samples.items():
        cdf = np.interp(bins, np.sort(values), (np.arange(len(values)) + 0.5) / len(values))
        source, label = _TAIL_CURVES[name]
        style, density = _get_line_style(source, label=label), np.diff(cdf) / np.diff(bins)
        marks.draw_curve(density_ax, np.repeat(bins, 2), np.pad(np.repeat(density, 2), 1), style)
        tails[name] = (np.abs(values - center) > epsilon[:, None]).mean(axis=1)
        marks.draw_curve(tail_ax, epsilon, tails[name], style)
    heights = np.array([0, density_ax.dataLim.y1])
    marks.draw_curve(density_ax, np.full(2, center), heights, marks.get_style("theory"))
    style = marks.get_style("null_estimator", lw=0.9, label="bound: 2 × auxiliary")
    marks.draw_curve(tail_ax, epsilon, np.minimum(2 * tails["auxiliary_objective"], 1), style)
    _format_axes(density_ax, "optimal value", "density")
    _format_axes(tail_ax, "ε", "P(|value − theory| > ε)")


def draw_spectrum(
    tables: Tables, options: FigureOptions, where: Mapping[str, Any] | None = None
) -> Figure:
    """Draw one sample's eigenvalues and their limiting density, per layer of random features."""
    from raysweep.model.designs.random_features import compute_layer_gains, draw_layer_eigenvalues

    cells = selection.filter_rows(tables, formatting.select_requested(tables), where)
    if _SIZES_KEY not in cells or cells[_SIZES_KEY].isna().all():
        raise InputError("no cell has the design random_features.")
    cells = cells.dropna(subset=[_SIZES_KEY]).drop_duplicates([_SIZES_KEY, _ACTIVATION_KEY])
    networks = sorted(
        formatting.to_records(cells), key=lambda cell: -len(json.loads(cell[_SIZES_KEY]))
    )
    titles, layers = [], []
    for network in networks[:_MAX_NETWORKS]:
        sizes, activation = json.loads(network[_SIZES_KEY]), network[_ACTIVATION_KEY]
        gains = compute_layer_gains(activation, len(sizes) - 1)
        spectra = draw_layer_eigenvalues(sizes, gains, np.random.default_rng(int(network["seed"])))
        for depth, eigenvalues in enumerate(spectra, 1):
            titles.append(
                text.escape_text(f"{activation}, layer {depth} of {' → '.join(map(str, sizes))}")
            )
            layers.append((sizes[: depth + 1], gains[:depth], eigenvalues))
    figure, axes = canvas.create_grid(titles, 3)
    for ax, layer in zip(axes, layers, strict=True):
        _draw_layer_spectrum(ax, *layer)
    handles = [Patch(color=_HISTOGRAM_COLOR, label="eigenvalues"), *marks.collect_handles(axes)]
    options = options.note_subset(_MAX_NETWORKS, len(networks), "networks")
    return canvas.finish_figure(figure, handles, options)


def _draw_layer_spectrum(ax: Axes, sizes: list[int], gains: Any, eigenvalues: Array) -> None:
    """Draw the density of log10(eigenvalues). A point mass is a line with a text label."""
    from raysweep.theory.spectrum import density

    logs = np.log10(np.sort(eigenvalues))
    is_tied = np.diff(logs) < 1e-9
    is_atom = np.r_[is_tied, False] | np.r_[False, is_tied]
    if len(bulk := logs[~is_atom]) > 1:
        counts, bins = np.histogram(bulk, int(np.clip(2 * math.sqrt(len(bulk)), 5, 60)))
        ax.stairs(counts / len(logs) / np.diff(bins), 10**bins, color=_HISTOGRAM_COLOR, fill=True)
        x = np.logspace(bins[0] - 0.04, bins[-1] + 0.04, 300)
        limit = math.log(10) * x * density(sizes, gains, x).density
        marks.draw_curve(ax, x, limit, marks.get_style("theory"))
        ax.set_ylim(0, 1.4 * counts.max() / len(logs) / (bins[1] - bins[0]))
    if is_atom.any():
        atom = 10 ** logs[is_atom][0]
        ax.axvline(atom, color=_HISTOGRAM_COLOR, lw=2.5)
        label = f"{is_atom.mean():.0%} at {formatting.format_number(atom)}"
        style: Style = {"transform": ax.transAxes, "va": "top", "size": marks.get_annotation_size()}
        ax.text(0.09, 0.99, text.convert_markup(label), **style)
    _format_axes(ax, "eigenvalue of the covariance", "density per decade")
    ticks.set_scale(ax, "x", "log", eigenvalues)


def _format_panel_title(tables: Tables, cell: Row, quantiles: pd.DataFrame, labels: Labels) -> str:
    """Return the label of `cell` and the λ of `quantiles`, with the counts of partial samples."""
    lam = quantiles["lam"].iloc[0]
    summary = selection.select_metric(tables, cell["metric"], cell["cell"])
    counts = sample_sizes.describe_counts(summary[summary["lam"] == lam])
    title = labels.append_lam(labels.format_cell(cell["cell"]), lam)
    return f"{title} ({counts})" if counts else title


def _get_line_style(source: str, **changes: Any) -> Style:
    line_style, width = {"design": ("-", 1.1), "twin": ("--", 0.9), "theory": ("-", 0.6)}[source]
    return marks.get_style(source, marker="none", ls=line_style, lw=width, zorder=2, **changes)


def _format_axes(ax: Axes, x_label: str, y_label: str) -> None:
    ticks.set_scale(ax, "x")
    ticks.set_scale(ax, "y")
    ax.autoscale_view()
    ax.set(xlabel=x_label, ylabel=y_label)
