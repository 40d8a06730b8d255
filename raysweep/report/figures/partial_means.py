"""Draw means over a subset of the replicates as crosses, with their counts."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox

from raysweep.arrays import Array
from raysweep.report.figures import marks
from raysweep.report.sample_sizes import COUNT_COLUMNS, format_count

PARTIAL_LABEL = "mean over k/N replicates only"
# The directions from its point in which a label may lie, in order of preference.
_DIRECTIONS = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1))
_DISTANCES_EM = (0.6, 1.2, 1.8)


class _CountLabel(Annotation):
    """A label beside its point, inside the axes and clear of markers and of earlier labels.

    `extent` is its bounding box at the last draw, or None if it was skipped for lack of space.
    """

    extent: Bbox | None = None

    def draw(self, renderer: RendererBase) -> None:
        ax = self.axes
        assert isinstance(ax, Axes)
        labels = [text for text in ax.texts if isinstance(text, _CountLabel)]
        occupied = [label.extent for label in labels[: labels.index(self)] if label.extent]
        occupied += list_marker_boxes(ax)
        self.extent = None
        for distance in np.multiply(_DISTANCES_EM, self.get_fontsize()):
            for dx, dy in _DIRECTIONS:
                self.set(ha=("center", "left", "right")[dx], va=("center", "bottom", "top")[dy])
                self.set_position((dx * distance, dy * distance))
                box = self.get_window_extent(renderer)
                is_inside = ax.bbox.contains(*box.min) and ax.bbox.contains(*box.max)
                if is_inside and not box.count_overlaps(occupied):
                    self.extent = box
                    super().draw(renderer)
                    return


def list_marker_boxes(ax: Axes) -> list[Bbox]:
    """Return the bounding box of every marker in `ax`, in pixels."""
    boxes = []
    for line in ax.lines:
        if isinstance(line, marks.Curve) and line.get_marker() != "none":
            radius = (line.get_markersize() + line.get_markeredgewidth()) * ax.figure.dpi / 144
            centers = line.get_transform().transform(line.get_xydata())
            boxes += [Bbox([c - radius, c + radius]) for c in centers if np.isfinite(c).all()]
    return boxes


def draw_partial_means(
    ax: Axes,
    x: Array,
    y: Array,
    data: pd.DataFrame,
    color: Any,
    side: str = "design",
    slot_width: float | None = None,
) -> Array:
    """Draw the partial means in `y` as crosses with counts. Return `y` with NaN at their indices.

    Consecutive points with equal counts share a label, and where space is short the smallest count
    is shown. The label of a point without a value is at the bottom of the axes.
    """
    included, excluded = (marks.get_column(data, name) for name in COUNT_COLUMNS[side])
    is_partial = excluded != 0
    if not is_partial.any():
        return y
    has_marker = is_partial & np.isfinite(y)
    style = marks.get_style("twin", color, marker="x", ms=0.7, zorder=5, label=PARTIAL_LABEL)
    marks.draw_curve(ax, x[has_marker], y[has_marker], style, slot_width=slot_width)
    indices = np.flatnonzero(is_partial & (np.diff(excluded, prepend=0) != 0))
    for index in indices[np.argsort(included[indices], kind="stable")]:
        text = format_count(included[index], excluded[index], "/")
        height, y_units = (y[index], "data") if has_marker[index] else (0, "axes fraction")
        label = _CountLabel(text, (x[index], height), (0, 0), ("data", y_units), "offset points")
        label.set(size=marks.get_annotation_size(), color=color, zorder=6, clip_on=False)
        ax.add_artist(label)
    return np.where(is_partial, np.nan, y)
