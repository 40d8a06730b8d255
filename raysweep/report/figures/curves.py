"""Draw one panel of values or gaps against λ or another key."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.report.figures import marks, selection, ticks
from raysweep.report.figures.labels import SOURCE_LABELS, Labels
from raysweep.report.figures.marks import get_column
from raysweep.report.figures.partial_means import draw_partial_means
from raysweep.report.sample_sizes import COUNT_COLUMNS

# The rows and the color of each series. The color None selects each source's default color.
Series = Sequence[tuple[pd.DataFrame, Any]]

PREDICTED_GAP_LABEL = "predicted gap"
_Z_95 = 1.96
_CATEGORY_WIDTH = 0.76  # The fraction of the distance between categories that markers occupy.
# The summary columns with each source's value and standard error.
_VALUE_COLUMNS = {
    "design": ("mean", "se"),
    "twin": ("twin_mean", "twin_se"),
    "theory": ("theory", "theory_se"),
    "own_theory": ("own_theory", ""),
    "null_estimator": ("null_value", ""),
}
# For the sources that cells can share, the column whose equal values identify a shared point.
_IDENTITY_COLUMNS = {"twin": "twin_point", "theory": "theory_point", "null_estimator": "null_value"}


@dataclass(frozen=True)
class XAxis:
    """The x axis that all panels of a figure share. It is categorical if it has `categories`."""

    key: str
    label: str
    values: pd.Index
    scale: str
    categories: tuple[str, ...] = ()

    @classmethod
    def from_column(
        cls, data: pd.DataFrame, key: str, labels: Labels, scale: str | None = None
    ) -> Self:
        """Create the axis for `data[key]`. By default a single value is categorical."""
        label, values = labels.format_axis(key), pd.Index(data[key].unique())
        if selection.is_numeric(data[key]) and (scale or len(values) > 1):
            return cls(key, label, values, scale or ticks.infer_scale(values.to_numpy(float)))
        if scale:
            raise InputError(f"xscale={scale!r} has no effect, because x={key!r} is categorical.")
        return cls(key, label, values, "linear", tuple(labels.format_value(key, v) for v in values))

    @property
    def is_connected(self) -> bool:
        """Whether points are joined. Neighbours along a quotient can be unrelated cells."""
        return not self.categories and "/" not in self.key

    def locate_rows(self, data: pd.DataFrame) -> tuple[Array, pd.DataFrame]:
        """Return the ascending x positions of `data`, and its rows in that order."""
        is_categorical = bool(self.categories)
        x = self.values.get_indexer(data[self.key]) if is_categorical else data[self.key]
        order = np.argsort(x := np.asarray(x, float), kind="stable")
        return x[order], data.iloc[order]

    def format_axis(self, ax: Axes, slot_count: int) -> None:
        """Set the scale, the ticks and the label of the x axis of `ax`."""
        if self.categories:
            ticks.set_categories(ax, "x", self.categories, slot_count)
        else:
            # Every panel spans the full range, even where its values are missing or infinite.
            ax.update_datalim([(x, 1) for x in self.values], updatey=False)
            ticks.set_scale(ax, "x", self.scale, self.values.to_numpy(float))
        ax.autoscale_view()
        ax.set_xlabel(self.label)


@dataclass(frozen=True)
class _Trace:
    """The points of one source or gap in one series. `side` selects the replicate counts."""

    x: Array
    y: Array
    low: Array
    high: Array
    rows: pd.DataFrame
    style: marks.Style
    side: str | None
    is_constant: bool = False


def draw_value_panel(
    ax: Axes,
    series: Series,
    x: XAxis,
    label: str,
    hidden_sources: Sequence[str] = (),
    scale: str | None = None,
) -> None:
    """Draw every source that has values, with pointwise 95% intervals."""
    located = [(*x.locate_rows(data), color) for data, color in series]
    traces: list[_Trace] = []
    for source in SOURCE_LABELS:
        if source not in hidden_sources:
            new = _build_value_traces(source, located, x)
            traces += new if source != "null_estimator" or _is_in_range(new, traces) else []
    y = np.concatenate([[], *(trace.y for trace in traces)])
    has_infinity, y = np.isposinf(y).any(), y[np.isfinite(y)]
    # A high peak needs a log scale, unless the minimum is zero up to rounding error.
    has_wide_range = len(y) > 0 and 0 < 40 * y.min() < y.max() and y.min() > 1e-4 * np.median(y)
    scale = scale or ("log" if has_wide_range else "linear")
    slot_count = _draw_traces(ax, traces, x)
    ticks.set_scale(ax, "y", scale, y)
    if ax.get_yscale() == "log" and len(y):
        low, high = y.min() / 1.3, y.max() * 1.3
        ax.set_ylim(low, high * (high / low) ** (0.1 * has_infinity))
    elif has_infinity:
        ax.margins(y=0.14)
    x.format_axis(ax, slot_count)
    ax.set_ylabel(label)


def draw_gap_panel(
    ax: Axes,
    series: Series,
    x: XAxis,
    label: str,
    margin: float,
    is_percent: bool,
    scale: str | None = None,
) -> None:
    """Draw gaps with their simultaneous 95% bands and the predicted gap, over the margin."""
    traces, predictions = [], []
    for data, color in series:
        for reference in data["reference"].unique():
            positions, rows = x.locate_rows(data[data["reference"] == reference])
            changes: marks.Style = {"label": f"gap to the {reference}"}
            if reference == "twin" and x.is_connected:
                changes |= {"ls": "--", "lw": 0.55, "ms": 0.55}
            style = marks.get_style(reference, color, x.is_connected, **changes)
            gap, low, high = (get_column(rows, name) for name in ("gap", "low", "high"))
            traces.append(_Trace(positions, gap, low, high, rows, style, "design"))
        rows = data[np.isfinite(get_column(data, "predicted_gap"))]
        if len(rows):
            positions, rows = x.locate_rows(rows.drop_duplicates(["cell", "lam"]))
            style = marks.get_style("own_theory", color, x.is_connected, label=PREDICTED_GAP_LABEL)
            gap = get_column(rows, "predicted_gap")
            predictions.append(_Trace(positions, gap, gap, gap, rows, style, None))
    slot_count = _draw_traces(ax, traces + predictions, x)
    gaps = np.concatenate([[], *(trace.y for trace in traces + predictions)])
    format_gap_axis(ax, margin, is_percent, scale, gaps)
    x.format_axis(ax, slot_count)
    ax.set_ylabel(label)


def format_gap_axis(
    ax: Axes, margin: float, is_percent: bool, scale: str | None = None, gaps: Any = ()
) -> None:
    """Draw the margin, and set the scale and the ticks of a y axis that shows `gaps`."""
    marks.draw_margin(ax, margin)
    ticks.set_scale(ax, "y", scale or "linear", gaps, is_percent)
    gaps = np.extract(np.isfinite(gaps), gaps)
    if ax.get_yscale() == "log":
        # A band that reaches 0 has no lower end on this scale.
        ax.set_ylim(gaps.min(initial=margin) / 2, gaps.max(initial=margin) * 2)
    else:
        lower = 0 if scale == "log" else -1.15 * margin
        ax.update_datalim([(0, lower), (0, 1.15 * margin)], updatex=False)
        ax.autoscale_view()


def _build_value_traces(
    source: str, located: Sequence[tuple[Array, pd.DataFrame, Any]], x: XAxis
) -> list[_Trace]:
    """Return the traces of `source`. One that several series share is neutral and occurs once."""
    cell_ids = {cell for _, rows, _ in located for cell in rows["twin_id"][rows["own_twin"]]}
    traces = []
    for positions, rows, color in located:
        if source == "twin":
            # A twin that is also a requested cell is already drawn as a design.
            is_included = ~rows["twin_id"].isin(cell_ids).to_numpy(bool)
            positions, rows = positions[is_included], rows[is_included]
        y, se = (get_column(rows, name) for name in _VALUE_COLUMNS[source])
        theory, side = get_column(rows, "theory"), source if source in COUNT_COLUMNS else None
        if side:
            # If the expectation is infinite, the sample mean only reflects the largest replicate.
            y = np.where(np.isposinf(theory), np.nan, y)
        elif source == "own_theory":
            y = np.where(rows["own_twin"].to_numpy(bool) & (y == theory), np.nan, y)
        has_counts = side is not None and get_column(rows, COUNT_COLUMNS[side][1]).any()
        if np.isnan(y).all() and not has_counts:
            continue
        identities = rows[_IDENTITY_COLUMNS.get(source, "cell")]
        is_constant = source in _IDENTITY_COLUMNS and not has_counts and bool(np.isfinite(y).all())
        is_constant = is_constant and len(rows) > 1 and identities.nunique() == 1
        changes: marks.Style = {}
        if source == "twin" and is_constant:
            changes = {"ls": "--", "marker": "none"}
        elif source == "design" and x.is_connected and np.isnan(theory).all():
            changes = {"ls": ":", "lw": 0.55}
        style = marks.get_style(source, color, x.is_connected or is_constant, **changes)
        low, high = y - _Z_95 * se, y + _Z_95 * se
        traces.append(_Trace(positions, y, low, high, rows, style, side, is_constant))
    return _merge_shared_traces(source, traces) if source in _IDENTITY_COLUMNS else traces


def _merge_shared_traces(source: str, traces: list[_Trace]) -> list[_Trace]:
    """Drop each trace whose points another one has, which keeps the one with most replicates."""
    merged: list[tuple[set[Any], _Trace]] = []
    for trace in sorted(traces, key=lambda t: (-len(t.x), -t.rows["twin_replicates"].sum())):
        identities = trace.rows[_IDENTITY_COLUMNS[source]]
        points = set(zip(trace.x, identities, strict=True))
        index = next((i for i, (other, _) in enumerate(merged) if points <= other), None)
        if index is None:
            merged.append((points, trace))
        else:
            points, trace = merged[index]
            color = marks.get_style(source)["color"] if source == "theory" else marks.GREY
            merged[index] = points, replace(trace, style=trace.style | {"color": color})
    return [trace for _, trace in merged]


def _is_in_range(candidates: list[_Trace], traces: list[_Trace]) -> bool:
    """Return whether `candidates` can be added to `traces` without flattening them."""
    y, added = (np.concatenate([[], *(t.y for t in group)]) for group in (traces, candidates))
    if not len(y := y[np.isfinite(y)]):
        return False
    tolerance = max(np.ptp(y), 0.1 * np.abs(y).max())
    return not ((added < y.min() - tolerance) | (added > y.max() + tolerance)).any()


def _draw_traces(ax: Axes, traces: list[_Trace], x: XAxis) -> int:
    """Draw `traces`, side by side on a categorical axis. Return their number in one category."""
    points = [trace for trace in traces if not trace.is_constant]
    slots = _assign_slots(points) if x.categories else [np.zeros(1)] * len(points)
    slot_count = int(2 * np.concatenate([[0], *slots]).max() + 1)
    slot_width = _CATEGORY_WIDTH / slot_count if x.categories else None
    offsets = (slot * (slot_width or 0) for slot in slots)
    for trace in traces:
        if trace.is_constant:
            ends = trace.x[[0, -1]] + np.array([-0.5, 0.5]) * bool(x.categories)
            best = [int(np.argmin(np.nan_to_num(trace.high - trace.low)))] * 2
            marks.draw_curve(
                ax, ends, trace.y[best], trace.style, (trace.low[best], trace.high[best])
            )
            continue
        positions, y, color = trace.x + next(offsets), trace.y, trace.style["color"]
        if trace.side:
            y = draw_partial_means(ax, positions, y, trace.rows, color, trace.side, slot_width)
        interval = trace.low, trace.high
        marks.draw_curve(ax, positions, y, trace.style, interval, x.is_connected, slot_width)
    return slot_count


def _assign_slots(traces: list[_Trace]) -> list[Array]:
    """Return each point's slot, counted from the center of its category. A color's are adjacent."""
    colors = [str(trace.style["color"]) for trace in traces]
    members: dict[float, list[int]] = {}
    for index in sorted(range(len(traces)), key=lambda index: colors.index(colors[index])):
        for category in traces[index].x:
            members.setdefault(category, []).append(index)
    return [
        np.array([members[x].index(index) - (len(members[x]) - 1) / 2 for x in trace.x])
        for index, trace in enumerate(traces)
    ]
