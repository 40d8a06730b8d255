"""Heat maps of a metric over two swept keys, including the phase diagrams."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from raysweep.analysis.tables import Tables
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.metrics import get_metric
from raysweep.report.figures import canvas, marks, selection, ticks
from raysweep.report.figures.canvas import FigureOptions
from raysweep.report.figures.labels import Labels
from raysweep.report.figures.partial_means import draw_partial_means

_MAX_PANELS = 12
_OUTLINE = patheffects.withStroke(linewidth=3, foreground="white")
_OVERLAY_COLOR = "#D55E00"


def draw_heat_map(
    tables: Tables,
    options: FigureOptions,
    metric: str | None = None,
    x: str | None = None,
    y: str | None = None,
    lam: float | str | None = None,
    curve: str | None = None,
    where: Mapping[str, Any] | None = None,
) -> Figure:
    """Draw the mean over the keys `x` and `y`, with a panel for each value of the other keys.

    With `curve`, the axes are the coordinates of that phase boundary, which is overlaid.
    """
    boundary = _BOUNDARIES[curve] if curve else None
    definition = get_metric(metric or (boundary.metric if boundary else tables.metric))
    data = selection.filter_rows(tables, selection.select_metric(tables, definition.name), where)
    if "lam" not in (x, y):
        data = selection.select_lam(tables, data, "best" if lam is None else lam)
    elif lam is not None:
        raise InputError(f"lam={lam!r} has no effect, because λ is an axis of the map.")
    valid_keys = selection.list_keys(tables)
    data = selection.add_key_columns(tables, data, [key for key in valid_keys if key in (x, y)])
    tile_keys = [str(x), str(y)]
    if boundary:
        coordinates = boundary.compute_coordinates(data, tables.cells.set_index("cell"))
        data = data.assign(**coordinates)
        # Two sparsity levels can round to the same k, so `x` and `y` also distinguish the tiles.
        tile_keys = [key for key in tile_keys if key in data] + list(coordinates)
    x, y = tile_keys[-2:]
    for key in (x, y):
        if key not in data or data[key].nunique() < 2:
            raise InputError(f"{key} does not vary in this study.")
    data = data.dropna(subset=[x, y])
    is_simulated = data["mean"].notna().any()
    data = data.assign(value=marks.get_column(data, "mean" if is_simulated else "theory"))
    finite = data["value"][np.isfinite(data["value"])]
    if finite.empty:
        raise InputError(f"there are no values of {definition.name}.")
    panel_keys = selection.find_varying_keys(tables, data, tile_keys)
    titles, panel_indices = selection.group_rows(data, panel_keys, options.labels)
    if len(titles) > _MAX_PANELS:
        raise InputError(f"it would need {len(titles)} panels; select cells with where.")

    figure, axes = canvas.create_grid(titles, 2, (24, 23))
    # A partial mean can be far from the others, and would leave them all with the same color.
    complete = finite[data["excluded"][finite.index] == 0]
    complete = complete if len(complete) else finite
    low, high = (0, 1) if definition.is_fraction else (complete.min(), complete.max())
    extensions = {(0, 0): "neither", (1, 0): "min", (0, 1): "max", (1, 1): "both"}
    extension = extensions[finite.min() < low, finite.max() > high]
    label = options.labels.format_metric(definition) + ("" if is_simulated else " (theory)")
    norm = Normalize(low, high)
    for index, ax in enumerate(axes):
        tiles = _draw_tiles(ax, data[panel_indices == index], x, y, norm, options.labels)
        if index % 2 or len(axes) == 1:
            colorbar = figure.colorbar(tiles, ax.inset_axes((1.04, 0, 0.05, 1)), extend=extension)
            colorbar.set_label(label)
            ticks.set_scale(colorbar.ax, "y")
        if boundary:
            boundary.draw(ax)
    return canvas.finish_figure(figure, marks.collect_handles(axes), options)


def _draw_tiles(
    ax: Axes, data: pd.DataFrame, x: str, y: str, norm: Normalize, labels: Labels
) -> PolyCollection:
    """Draw a tile per row. Each column has its own y edges, since k/n need not form a grid."""
    x_centers, x_scale = _set_up_axis(ax, "x", data[x], labels)
    y_centers, y_scale = _set_up_axis(ax, "y", data[y], labels)
    centers = pd.DataFrame({"x": x_centers, "y": y_centers, "value": data["value"].to_numpy()})
    columns = centers.sort_values("y").groupby("x")
    x_bounds = itertools.pairwise(_compute_edges(np.unique(x_centers), x_scale))
    corners, values = [], []
    for (x0, x1), (_, column) in zip(x_bounds, columns, strict=True):
        y_bounds = itertools.pairwise(_compute_edges(column["y"].to_numpy(), y_scale))
        corners += [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)] for y0, y1 in y_bounds]
        values += list(column["value"])
    colormap = canvas.get_setting("image.cmap", "cividis")
    tiles = PolyCollection(corners, array=values, cmap=colormap, norm=norm, ec="face", lw=0.2)
    ax.add_collection(tiles)
    # One call per tile, so that tiles with equal counts do not share a label.
    for i in np.argwhere(data["excluded"].to_numpy() != 0):
        draw_partial_means(ax, x_centers[i], y_centers[i], data.iloc[i], _OVERLAY_COLOR)
    low, high = np.min(corners, axis=(0, 1)), np.max(corners, axis=(0, 1))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set(xlabel=labels.format_axis(x), ylabel=labels.format_axis(y))
    ax.grid(False)
    return tiles


def _set_up_axis(ax: Axes, name: str, column: pd.Series, labels: Labels) -> tuple[Array, str]:
    """Set the ticks of the axis `name` for `column`. Return each row's position and the scale."""
    if selection.is_numeric(column):
        values = column.to_numpy(float)
        is_linear = values.min() <= 0 or column.name in ("n/p", "k/n", "p/n", "signal.strength")
        scale = "linear" if is_linear else ticks.infer_scale(values)
        ticks.set_scale(ax, name, scale, values)
        return values, scale
    codes, categories = pd.factorize(column)
    ticks.set_categories(ax, name, [labels.format_value(str(column.name), c) for c in categories])
    return codes.astype(float), "linear"


def _compute_edges(centers: Array, scale: str) -> Array:
    """Return the midpoints of the sorted `centers`, extended by half a step at both ends."""
    if scale == "log":
        return np.exp(_compute_edges(np.log(centers), "linear"))
    if len(centers) == 1:
        return centers + np.array([-0.05, 0.05]) * (abs(centers[0]) or 1)
    padded = np.pad(centers, 1, mode="reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


def _draw_boundary(ax: Axes, x: Array, y: Array, label: str) -> None:
    changes: marks.Style = {"lw": 1.1, "path_effects": [_OUTLINE], "label": label}
    marks.draw_curve(ax, x, y, marks.get_style("theory", _OVERLAY_COLOR, **changes))


def _compute_sparsity_coordinates(data: pd.DataFrame, cells: pd.DataFrame) -> dict[str, pd.Series]:
    k = data["cell"].map(cells["signal.nonzeros"]).astype(float)
    return {"k": k, "n/p": data["n"] / data["p"], "k/n": k / data["n"]}


def _draw_donoho_tanner(ax: Axes) -> None:
    from raysweep.theory.phase import donoho_tanner

    delta = np.linspace(0.002, 1, 200)
    _draw_boundary(ax, delta, donoho_tanner(delta), "Donoho–Tanner curve")
    ax.set_ylim(max(ax.get_ylim()[0], 0), min(ax.get_ylim()[1], 1))


def _compute_strength_coordinates(data: pd.DataFrame, cells: pd.DataFrame) -> dict[str, pd.Series]:
    if "signal.strength" not in cells or (data["cell"].map(cells["labels"]) != "logistic").any():
        raise InputError("curve='candes_sur' needs metrics=[exists] and labels=logistic.")
    gamma = data["cell"].map(cells["signal.strength"]).astype(float)
    return {"p/n": data["p"] / data["n"], "signal.strength": gamma}


def _draw_candes_sur(ax: Axes) -> None:
    from raysweep.theory.phase import candes_sur

    ax.set_ylim(bottom=max(ax.get_ylim()[0], 0))
    gamma = np.linspace(*ax.get_ylim(), 80)
    _draw_boundary(ax, candes_sur(gamma), gamma, "Candès–Sur boundary")


class _Boundary(NamedTuple):
    """A phase boundary: its default metric, the x and y of each row of a summary, and its curve."""

    metric: str
    compute_coordinates: Callable[[pd.DataFrame, pd.DataFrame], dict[str, pd.Series]]
    draw: Callable[[Axes], None]


_BOUNDARIES = {
    "donoho_tanner": _Boundary("recovery", _compute_sparsity_coordinates, _draw_donoho_tanner),
    "candes_sur": _Boundary("exists", _compute_strength_coordinates, _draw_candes_sur),
}
