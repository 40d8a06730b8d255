"""Curves, bands and their legend handles. Sources differ in shape as well as in color.

A source is a key of `SOURCE_LABELS`. Widths and sizes are multiples of the user's rcParams. Unless
the user sets `axes.prop_cycle`, the colors are Okabe and Ito's colorblind-safe palette.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from raysweep.arrays import Array
from raysweep.report.figures import canvas, text
from raysweep.report.figures.labels import SOURCE_LABELS

Style = dict[str, Any]

GREY = "#777777"
VERDICT_COLORS = {"differs": "#C42B0A", "inconclusive": "#6B6B6B", "agrees": "#00795A"}
_PALETTE = ["#0072B2", "#E69F00", "#CC79A7", "#009E73", "#D55E00", "#56B4E9", "#332288"]
_MARGIN_STYLE: Style = {"color": GREY, "alpha": 0.18, "lw": 0, "label": "margin"}
_SOURCE_STYLES: dict[str, Style] = {
    "design": {"marker": "o", "ms": 0.55, "mew": 0, "ls": "none", "zorder": 4},
    "twin": {"marker": "s", "ms": 0.75, "mfc": "none", "ls": "none"},
    "theory": {"ls": "-"},
    "own_theory": {"ls": "-.", "lw": 1, "zorder": 3},
    "null_estimator": {"ls": ":", "color": GREY, "zorder": 1},
}
# The markers that replace lines where points must not be connected.
_POINT_MARKERS = {"theory": "_", "own_theory": "d", "null_estimator": "1"}
_MIN_MARKER_SCALE = 0.6
_ARROW_HEIGHT = 0.98  # As a fraction of the axes.


class Curve(Line2D):
    """A line whose markers shrink to the space that they have when it is drawn.

    `slot_width` is that space on a categorical axis, in data units.
    """

    def __init__(self, x: Any, y: Any, slot_width: float | None = None, **style: Any) -> None:
        super().__init__(x, y, **style)
        self._slot_width, self._full_size = slot_width, self.get_markersize()

    def draw(self, renderer: RendererBase) -> None:
        if self.get_marker() != "none" and isinstance(self.axes, Axes):
            self.set_markersize(self._compute_marker_size(self.axes, renderer))
        super().draw(renderer)

    def _compute_marker_size(self, ax: Axes, renderer: RendererBase) -> float:
        x = np.array([0, self._slot_width]) if self._slot_width else np.unique(self.get_xdata())
        pixels = ax.get_xaxis_transform().transform(np.c_[x, np.zeros(len(x))])[:, 0]
        if len(pixels) < 2:
            return self._full_size
        spacing = np.median(np.abs(np.diff(pixels))) / np.asarray(renderer.points_to_pixels(1))
        if self._slot_width:
            return min(self._full_size, max(spacing - self.get_markeredgewidth(), 1))
        scale = spacing / rcParams["lines.markersize"]
        return self._full_size * float(np.clip(scale, _MIN_MARKER_SCALE, 1))


def get_colors(count: int) -> list[Any]:
    """Return `count` categorical colors, or a sequential scale if the palette is too small."""
    cycle = canvas.get_setting("axes.prop_cycle", None)
    palette = cycle.by_key().get("color", _PALETTE) if cycle else _PALETTE
    if count <= len(palette):
        return palette[:count]
    return [tuple(color) for color in colormaps[rcParams["image.cmap"]](np.linspace(0, 0.9, count))]


def get_style(source: str, color: Any = None, is_connected: bool = True, **changes: Any) -> Style:
    """Return the line properties of `source`. `changes` gives `lw` and `ms` as multiples."""
    colors = dict(zip(("design", "twin", "own_theory"), get_colors(3), strict=True))
    style: Style = {"color": colors.get(source, rcParams["text.color"]), "marker": "none"}
    style |= {"lw": 0.75, "ms": 1.2, "mew": 0.8, "label": SOURCE_LABELS[source]}
    style |= _SOURCE_STYLES[source] | ({} if color is None else {"color": color})
    if not is_connected and source in _POINT_MARKERS:
        style |= {"ls": "none", "marker": _POINT_MARKERS[source]}
        style |= {"mew": 1.3} if source == "theory" else {"ms": 0.8, "mfc": "none"}
    style |= changes
    for name, key in (("lw", "linewidth"), ("ms", "markersize"), ("mew", "markeredgewidth")):
        setting: Any = f"lines.{key}"
        style[name] *= rcParams[setting]
    return style


def get_annotation_size() -> float:
    """Return the font size of text inside a panel, in points."""
    return 0.8 * rcParams["font.size"]


def get_column(data: pd.DataFrame, name: str) -> Array:
    """Return `data[name]` as floats, with NaN for missing values and for a missing column."""
    if name not in data:
        return np.full(len(data), np.nan)
    return data[name].to_numpy(float, na_value=np.nan)


def draw_curve(
    ax: Axes,
    x: Array,
    y: Array,
    style: Style,
    interval: tuple[Array, Array] | None = None,
    is_connected: bool = True,
    slot_width: float | None = None,
) -> None:
    """Draw a curve with its band, or points with error bars. Infinity is an arrow at the top."""
    color, is_finite = style["color"], np.isfinite(y)
    if is_finite.any():
        ax.add_line(Curve(x, np.where(is_finite, y, np.nan), slot_width, **style))
    if interval is not None:
        low, high = interval
        has_band = is_finite & np.isfinite(low) & np.isfinite(high) & (high > low)
        if is_connected and has_band.sum() > 1:
            ax.fill_between(x, low, high, where=has_band, color=color, alpha=0.2, lw=0)
        elif has_band.any():
            ax.vlines(x[has_band], low[has_band], high[has_band], color=color, lw=style["lw"])
    arrow: Style = {"ha": "center", "va": "top", "size": get_annotation_size(), "color": color}
    for position in x[np.isposinf(y)]:
        if all(other.get_position() != (position, _ARROW_HEIGHT) for other in ax.texts):
            markup = text.convert_markup("↑∞")
            ax.text(position, _ARROW_HEIGHT, markup, transform=ax.get_xaxis_transform(), **arrow)


def draw_margin(ax: Axes, margin: float) -> None:
    """Shade the interval of gaps that count as agreement, without changing the y limits."""
    span = Rectangle((0, -margin), 1, 2 * margin, zorder=0, **_MARGIN_STYLE)
    ax.add_artist(span).set_transform(ax.get_yaxis_transform())
    # Dotted edges keep the margin visible under the bands.
    for level, line_style in ((-margin, ":"), (0, "-"), (margin, ":")):
        edge = Line2D([0, 1], [level] * 2, color=GREY, ls=line_style, lw=0.5, marker="none")
        ax.add_artist(edge).set(transform=ax.get_yaxis_transform(), zorder=0.5)


def collect_handles(axes: Sequence[Axes], has_hue: bool = False) -> list[Artist]:
    """Return a legend handle for each kind of curve in `axes`, and for the margin.

    A handle is grey if its curves differ in color, or if their color stands for a key's value.
    """
    handles: dict[str, Line2D] = {}
    for curve in (line for ax in axes for line in ax.lines if isinstance(line, Curve)):
        if (label := str(curve.get_label())) not in handles:
            handles[label] = Line2D([], [])
            handles[label].update_from(curve)
        handle = handles[label]
        color = curve.get_color()
        if handle.get_color() != color or (has_hue and color != rcParams["text.color"]):
            handle.set_color(GREY)
        if handle.get_linestyle() == "None":
            handle.set_linestyle(curve.get_linestyle())
        if handle.get_marker() == "none":
            handle.set_marker(curve.get_marker())
    has_margin = any(patch.get_label() == "margin" for ax in axes for patch in ax.patches)
    return [*handles.values(), *([Patch(**_MARGIN_STYLE)] if has_margin else [])]
