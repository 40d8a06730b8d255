"""The implementation of `study.plot`: validates the arguments, and selects the kind of figure."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raysweep.analysis.tables import Tables
from raysweep.errors import InputError
from raysweep.report import specs
from raysweep.report.figures import distributions, finite_size, grid, maps, overview, selection
from raysweep.report.figures.canvas import FigureOptions
from raysweep.report.figures.labels import Labels

# The kinds of figure whose only input is a list of cells.
_CELL_FIGURES = {
    "verdicts": overview.draw_verdicts,
    "worst_gaps": overview.draw_worst_gaps,
    "finite_size": finite_size.draw_finite_size,
    "distributions": distributions.draw_distributions,
    "tails": distributions.draw_tails,
    "qq": distributions.draw_z_scores,
}


def plot_metric(
    tables: Tables,
    metric: str | None = None,
    x: str | None = None,
    hue: str | None = None,
    col: str | None = None,
    *,
    ax: Any = None,
    **options: Any,
) -> Figure:
    """Draw a figure of a study, by default the leading metric against λ.

    Cells are never averaged: every key that varies and is not named is assigned to a free role
    (`hue`, `col` or `row`). An argument that is None has its default.

    Args:
        tables: The study's tables.
        metric: A metric of the summary. The default is the leading metric.
        x: "lam", a key that varies, or a quotient such as "p/n". The default is "lam", or a swept
            key if λ is fixed.
        hue: Like `x`, or "cell", mapped to color.
        col: Like `hue`, mapped to columns of panels.
        ax: An `Axes` to draw into, or one for each panel. The default is a new figure.
        **options: The other arguments in docs/report.md: `kind`, `row`, `lam`, `reference`,
            `where`, `xscale`, `yscale`, `title`, `labels`, `figsize`, `y` and `curve`.

    Returns:
        The Matplotlib figure.
    """
    arguments: dict[str, Any] = {"metric": metric, "x": x, "hue": hue, "col": col} | options
    arguments = {name: value for name, value in arguments.items() if value is not None}
    kind = specs.validate_arguments("plot", arguments)
    arguments.pop("kind", None)
    common = FigureOptions(
        Labels(tables, arguments.pop("labels", None)),
        str(arguments.pop("title", "")),
        specs.validate_figsize("figsize", arguments.pop("figsize", None)),
    )
    if kind in ("values", "gaps"):
        axes = None if ax is None else _validate_axes(ax, common)
        return grid.draw_curves(tables, common, kind, axes=axes, **arguments)
    if ax is not None:
        raise InputError(f"ax needs kind='values' or 'gaps'; kind={kind!r} creates its own panels.")
    if kind == "map":
        return maps.draw_heat_map(tables, common, **arguments)
    if kind == "spectrum":
        return distributions.draw_spectrum(tables, common, **arguments)
    return _CELL_FIGURES[kind](tables, common, selection.list_drawable_cells(tables, **arguments))


def _validate_axes(ax: Any, options: FigureOptions) -> list[Axes]:
    axes = list(np.ravel(ax))
    if not axes or not all(isinstance(item, Axes) for item in axes):
        raise InputError(f"ax must be a Matplotlib Axes, or one for each panel; got {ax!r}.")
    if options.figsize:
        raise InputError("figsize has no effect with ax. Set the size of the figure that holds ax.")
    return axes
