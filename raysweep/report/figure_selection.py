"""Select the figures of a study's report. Their number is bounded for any number of cells."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from raysweep import validation
from raysweep.analysis.tables import Tables
from raysweep.errors import InputError
from raysweep.report import formatting, names, specs
from raysweep.report.figures import finite_size, overview, selection, text
from raysweep.report.figures.canvas import FigureOptions
from raysweep.report.figures.labels import Labels
from raysweep.report.formatting import MAX_DETAILED_CELLS, format_value, select_leading
from raysweep.report.plot import plot_metric

_MAX_OVERVIEW_PANELS, _MAX_OVERVIEW_COLORS = 6, 10


@dataclass(frozen=True)
class FigureSpec:
    """A figure to draw. `draw` raises InputError if the study lacks the data for it."""

    name: str
    caption: str
    draw: Callable[[], Figure]
    section: str = "curves"


def select_figures(tables: Tables) -> Iterator[FigureSpec]:
    """Yield the learning curve if n is swept, the named figures, and the standard figures."""
    cells = selection.list_drawable_cells(tables)
    has_learning_curve = "n" in tables.swept and len({cell["n"] for cell in cells}) > 1
    if has_learning_curve:
        caption, draw = _plan_overview(tables, "n")
        yield FigureSpec("learning-curve", f"The learning curve. {caption}", draw)
    for name, config in tables.figures.items():
        caption = str(config.get("title") or name)
        yield FigureSpec(str(name), caption, partial(_draw_named_figure, tables, config))
    if not cells:
        return
    is_detailed = len(cells) <= MAX_DETAILED_CELLS
    has_paths = formatting.has_lam_paths(tables.summary)
    if len(cells) > 1 and not (is_detailed and has_paths):
        yield from _select_overview_figures(tables, has_learning_curve)
    if has_paths or len(cells) == 1:
        for cell in cells if is_detailed else overview.select_worst_cells(tables, cells):
            draw = partial(overview.draw_verdicts, tables, FigureOptions(Labels(tables)), [cell])
            yield FigureSpec(formatting.get_figure_name(cell), cell["label"], draw)
    if fit_count := len(finite_size.select_fits(tables, cells)):
        subset = _describe_subset(finite_size.MAX_EXTRAPOLATIONS, fit_count, "largest limits")
        caption = f"The gap against n, and its limit with a 95% interval{subset}."
        draw = partial(plot_metric, tables, kind="finite_size")
        yield FigureSpec("finite-size", caption, draw, "size")
    if cell_count := tables.distributions["cell"].nunique():
        subset = _describe_subset(overview.MAX_HIGHLIGHTED_CELLS, cell_count, "worst verdicts")
        caption = f"Distributions at the best {names.get_path_name(tables.cells)}{subset}."
        if tables.distributions["source"].isin(["twin"]).any():
            caption += " Design and twin should share a centre, but not always a spread."
        draw = partial(plot_metric, tables, kind="distributions")
        yield FigureSpec("distributions", caption, draw, "distributions")
        if tables.distributions["quantity"].isin(["z_score"]).any():
            caption = (
                f"QQ plot of the z-scores at the λ of the worst coverage{subset}. "
                "The intervals have their nominal level if the points follow the diagonal."
            )
            draw = partial(plot_metric, tables, kind="qq")
            yield FigureSpec("z-scores", caption, draw, "distributions")


def _describe_subset(max_count: int, total: int, criterion: str) -> str:
    return "" if total <= max_count else f", for the {max_count} of {total:,} with the {criterion}"


def _draw_named_figure(tables: Tables, config: Mapping[str, Any]) -> Figure:
    """Draw an entry of `figures`, ignoring the keys that the command line has fixed."""
    arguments = {name: value for name, value in config.items() if value is not None}
    kind = arguments.pop("kind", "values")
    valid_keys = selection.list_keys(tables)
    where = arguments["where"] = specs.join_nested_keys(arguments.get("where", {}))
    for key in set(where) - set(valid_keys):
        actual = tables.cells[key].dropna() if key in tables.cells else ()
        requested = validation.to_tuple(where.pop(key))
        if set(map(format_value, actual)).isdisjoint(map(format_value, requested)):
            raise InputError(f"no cell has {key} = {formatting.format_values(requested)}.")
    if kind not in ("values", "gaps"):
        return plot_metric(tables, kind=kind, **arguments)
    for role in ("x", "hue", "col", "row"):
        key = arguments.get(role, "lam")
        is_used = key in valid_keys or selection.is_quotient(tables, key)
        if is_used and role == "x":
            is_used = selection.add_key_columns(tables, tables.summary, [key])[key].nunique() > 1
        if not is_used:
            arguments.pop(role, None)
            if role == "x":
                arguments.pop("xscale", None)
    if tables.summary["lam"].nunique() == 1 or ("x" in config and "x" not in arguments):
        arguments.pop("lam", None)
    return plot_metric(tables, kind=kind, **arguments)


def _select_overview_figures(tables: Tables, has_learning_curve: bool) -> Iterator[FigureSpec]:
    caption, draw = _plan_overview(tables)
    if not (has_learning_curve and selection.choose_x_key(tables, tables.summary) == "n"):
        yield FigureSpec("overview", caption, draw)
    verdicts = select_leading(tables, tables.verdicts)
    verdicts = verdicts[np.isfinite(verdicts["gap"].astype(float))]
    if len(verdicts) and not formatting.has_lam_paths(tables.summary):
        yield FigureSpec("overview-gaps", caption, partial(draw, kind="gaps"))
    if verdicts["cell"].nunique() > MAX_DETAILED_CELLS:
        draw = partial(plot_metric, tables, kind="worst_gaps")
        yield FigureSpec("worst-gaps", "Every cell's worst gap.", draw)


def _plan_overview(tables: Tables, x: str | None = None) -> tuple[str, Callable[..., Figure]]:
    """Return the caption and the function of a figure of the leading metric at the best λ."""
    where, labels = _choose_overview_slice(tables, x), Labels(tables)
    title = text.unescape_text(", ".join(labels.format_assignment(*item) for item in where.items()))
    caption = f"The cells with {title}; study.plot draws the others." if where else "All cells."
    return caption, partial(plot_metric, tables, x=x, lam="best", where=where, title=title)


def _choose_overview_slice(tables: Tables, x_key: str | None) -> dict[str, Any]:
    """Fix swept keys at their middle values until the colors and panels are within the limits."""
    cells = selection.select_lam(tables, selection.select_metric(tables, tables.metric), "best")
    where: dict[str, Any] = {}
    while x := x_key or selection.choose_x_key(tables, cells):
        keys = [key for key in selection.find_varying_keys(tables, cells, [x], x) if key != "cell"]
        keys.sort(key=lambda key: (key == "penalty", -cells[key].nunique()))
        color_count, *grid_shape = [cells[key].nunique(dropna=False) for key in keys] or [1]
        if color_count <= _MAX_OVERVIEW_COLORS and np.prod(grid_shape) <= _MAX_OVERVIEW_PANELS:
            break
        values = cells[keys[0]].dropna().unique()
        where[keys[0]] = values[len(values) // 2]
        cells = cells[cells[keys[0]].isin([where[keys[0]]])]
    return where
