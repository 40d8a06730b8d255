"""A metric's values or gaps against a key, with other keys mapped to colors and panels."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from raysweep import validation
from raysweep.analysis.tables import Tables
from raysweep.errors import InputError
from raysweep.metrics import get_metric
from raysweep.report import formatting, specs
from raysweep.report.figures import canvas, curves, marks, selection
from raysweep.report.figures.canvas import FigureOptions
from raysweep.report.figures.labels import Labels

_MAX_COLORS, _MAX_PANELS = 24, 36
_MAX_OVERLAID_SERIES = 12
_SINGLE_PANEL_SIZE_EM = (31, 21.5)
# The keys that are mapped to each of the roles "x", "hue", "col" and "row".
Roles = dict[str, list[str]]


def draw_curves(
    tables: Tables,
    options: FigureOptions,
    kind: str = "values",
    metric: str | None = None,
    lam: float | str | None = None,
    reference: str | Sequence[str] = specs.REFERENCES,
    where: Mapping[str, Any] | None = None,
    xscale: str | None = None,
    yscale: str | None = None,
    axes: list[Axes] | None = None,
    **keys_by_role: str,
) -> Figure:
    """Draw a figure of the kind "values" or "gaps". `plot_metric` describes the arguments."""
    labels, references = options.labels, validation.to_tuple(reference)
    roles = _validate_roles(tables, keys_by_role)
    metric = tables.metric if metric is None else metric
    data = selection.select_metric(tables, metric)
    if kind == "gaps" and (data := selection.select_gaps(tables, data, references)).empty:
        raise InputError(
            f"The study has no gaps of {metric} for reference={list(references)}: "
            "a gap needs replicates and a reference."
        )
    data = selection.filter_rows(tables, data, where)
    data = selection.add_key_columns(tables, data, keys_by_role.values())
    data, lam_suffix = _resolve_x_and_lam(tables, data, lam, roles, labels)
    if data.empty:
        raise InputError(f"No cell has values of {metric} to draw against {roles['x'][0]}.")
    _assign_roles(tables, data, roles, is_single_panel=axes is not None and len(axes) == 1)

    x_axis = curves.XAxis.from_column(data, roles["x"][0], labels, xscale)
    hue_labels, hue_indices = selection.group_rows(data, roles["hue"], labels)
    titles, panel_indices, column_count = _assign_panels(data, roles, labels)
    _check_limit(len(hue_labels), _MAX_COLORS, "colours", roles["hue"])
    _check_limit(len(titles), _MAX_PANELS, "panels", roles["col"] + roles["row"])
    figure = None
    if axes is None:
        size = _SINGLE_PANEL_SIZE_EM if len(titles) == 1 else canvas.PANEL_SIZE_EM
        figure, axes = canvas.create_grid(titles, column_count, size)
    elif len(axes) != len(titles):
        raise InputError(f"ax has {len(axes)} Axes, but the figure has {len(titles)} panels.")

    colors = marks.get_colors(len(hue_labels)) if roles["hue"] else [None]
    has_classes = tables.cells["classes"][tables.cells["cell"].isin(data["cell"])].all()
    definition = get_metric(metric, bool(has_classes))
    label = ("gap in " if kind == "gaps" else "") + labels.format_metric(definition) + lam_suffix
    hidden_sources = [name for name in specs.REFERENCES if name not in references]
    margin, is_absolute = selection.find_common_margin(tables, data)
    for index, ax in enumerate(axes):
        masks = [(panel_indices == index) & (hue_indices == i) for i in range(len(colors))]
        series = [(data[mask], c) for mask, c in zip(masks, colors, strict=True) if mask.any()]
        if kind == "values":
            curves.draw_value_panel(ax, series, x_axis, label, hidden_sources, yscale)
        else:
            curves.draw_gap_panel(ax, series, x_axis, label, margin, not is_absolute, yscale)

    handles = marks.collect_handles(axes, has_hue=bool(roles["hue"]))
    if roles["hue"]:
        handles += [Patch(color=c, label=name) for name, c in zip(hue_labels, colors, strict=True)]
    if figure is not None:
        return canvas.finish_figure(figure, handles, options)
    canvas.finish_user_axes(axes, titles, handles, options)
    return axes[0].figure.figure


def _validate_roles(tables: Tables, keys_by_role: Mapping[str, str]) -> Roles:
    roles: Roles = {role: [] for role in ("x", "hue", "col", "row")}
    for role, key in keys_by_role.items():
        if not selection.is_quotient(tables, key):
            validation.validate_choice(role, key, selection.list_keys(tables))
        roles[role] = [key]
    return roles


def _resolve_x_and_lam(
    tables: Tables, data: pd.DataFrame, lam: float | str | None, roles: Roles, labels: Labels
) -> tuple[pd.DataFrame, str]:
    """Set `roles["x"]` if it is empty. Return the rows at `lam`, and the y label's suffix."""
    assigned = [key for keys in roles.values() for key in keys]
    has_paths = formatting.has_lam_paths(data)
    if not roles["x"] and (lam is not None or not has_paths or "lam" in assigned):
        roles["x"] = [selection.choose_x_key(tables, data, assigned) or "lam"]
    roles["x"] = roles["x"] or ["lam"]
    if lam is None and has_paths and "lam" not in assigned + roles["x"]:
        lam = "best"
    if lam is not None:
        study_names = set(data.get("study", ()))
        data = selection.select_lam(tables, data, lam)
        if lam != "best" and (missing := study_names - set(data.get("study", ()))):
            raise InputError(
                f"lam={lam} is not on the grid of {formatting.format_values(sorted(missing))}. "
                "Pass lam='best', or select studies with where={'study': ...}."
            )
    # A cell to which the x key does not apply has no position on the axis.
    data = data[data[roles["x"][0]].notna()]
    if lam == "best" and has_paths:
        return data, f" at the best {labels.format_key('lam')}"
    is_lam_fixed = data["lam"].nunique() == 1 and roles["x"] != ["lam"]
    assignment = labels.format_assignment("lam", data["lam"].iloc[0]) if is_lam_fixed else ""
    return data, assignment and f" at {assignment}"


def _assign_roles(tables: Tables, data: pd.DataFrame, roles: Roles, is_single_panel: bool) -> None:
    """Assign each remaining key that varies to a free role, or to "hue" if none is free."""
    assigned = [key for keys in roles.values() for key in keys]
    remaining = selection.find_varying_keys(tables, data, assigned, roles["x"][0])
    free_roles = [role for role in ("hue", "col", "row") if not roles[role] and not is_single_panel]
    if "penalty" in remaining and "col" in free_roles:
        remaining.remove("penalty")
        free_roles.remove("col")
        roles["col"] = ["penalty"]
    if remaining and "study" in remaining + roles["hue"] + roles["x"]:
        # Studies are compared in one panel, as long as their colors can be told apart.
        overlaid = data.drop_duplicates([*remaining, *roles["hue"]])
        if len(overlaid) <= _MAX_OVERLAID_SERIES:
            roles["hue"] += remaining
            return
    for key in sorted(remaining, key=lambda key: -data[key].nunique()):
        roles[free_roles.pop(0) if free_roles else "hue"].append(key)


def _assign_panels(
    data: pd.DataFrame, roles: Roles, labels: Labels
) -> tuple[list[str], np.ndarray, int]:
    """Return the panel titles, the panel index of each row of `data`, and the column count."""
    column_labels, column_indices = selection.group_rows(data, roles["col"], labels)
    row_labels, row_indices = selection.group_rows(data, roles["row"], labels)
    titles = [
        ", ".join(filter(None, pair)) for pair in itertools.product(row_labels, column_labels)
    ]
    column_count = len(column_labels) if roles["row"] or len(column_labels) <= 4 else 3
    return titles, row_indices * len(column_labels) + column_indices, column_count


def _check_limit(count: int, max_count: int, noun: str, keys: list[str]) -> None:
    if count > max_count:
        raise InputError(
            f"The figure would need {count} {noun} for {', '.join(keys)}; the maximum is "
            f"{max_count}. Select cells with where={{...}}, or pass one of these keys as x."
        )
