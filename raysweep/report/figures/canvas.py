"""Grids of panels, and their layout. Lengths are in points, and an em is `font.size`.

A figure is drawn in three steps: `create_grid`, drawing into its axes, and `finish_figure`. The
layout wraps text, which Matplotlib's layout engines do not, and it runs once instead of at every
`savefig`.
"""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from matplotlib import rcParams, rcParamsDefault
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, ScaledTranslation, Transform

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.report.figures import text, ticks
from raysweep.report.figures.labels import Labels

PANEL_SIZE_EM = (22.0, 16.5)
_PADDING_EM = 0.45
_MAX_LAYOUT_ITERATIONS = 10
_COMPACT_LEGEND = {"handlelength": 1.6, "handletextpad": 0.5, "columnspacing": 1.1}
_COMPACT_LEGEND |= {"labelspacing": 0.3, "borderpad": 0.3}


@dataclass(frozen=True)
class FigureOptions:
    """The arguments that every kind of figure takes. `title` is plain text."""

    labels: Labels
    title: str = ""
    figsize: tuple[float, float] | None = None

    def note_subset(self, count: int, total: int, noun: str) -> Self:
        """Return a copy whose title says that only `count` of `total` are shown, if so."""
        title = f"{self.title} ({count} of {total:,} {noun})".strip()
        return self if count >= total else replace(self, title=title)


class PanelFigure(Figure):
    """A grid of panels that Jupyter displays without pyplot."""

    panels: list[Axes]
    panel_titles: dict[Axes, Text]
    column_count: int
    panel_size_em: tuple[float, float]

    def set_panel_title(self, ax: Axes, markup: str, **style: Any) -> None:
        # With a fixed position, Matplotlib does not measure every tick label again.
        self.panel_titles[ax] = ax.set_title(markup, y=rcParams["axes.titley"] or 1, **style)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def get_setting(name: str, fallback: Any) -> Any:
    """Return the rcParam `name` if it differs from Matplotlib's default, otherwise `fallback`."""
    key: Any = name
    return fallback if rcParams[key] == rcParamsDefault[key] else rcParams[key]


def create_grid(
    titles: Sequence[str],
    max_columns: int = 2,
    panel_size_em: tuple[float, float] = PANEL_SIZE_EM,
) -> tuple[PanelFigure, list[Axes]]:
    """Create a figure with a panel for each of the markup `titles`, in row-major order."""
    figure = PanelFigure()
    figure.set_layout_engine("none")
    figure.column_count, figure.panel_size_em = min(max_columns, len(titles)), panel_size_em
    grid = figure.add_gridspec(math.ceil(len(titles) / figure.column_count), figure.column_count)
    figure.panels = [figure.add_subplot(grid[index]) for index in range(len(titles))]
    figure.panel_titles = {}
    for ax, title in zip(figure.panels, titles, strict=True):
        figure.set_panel_title(ax, title)
    return figure, figure.panels


def finish_figure(figure: PanelFigure, handles: Sequence[Artist], options: FigureOptions) -> Figure:
    """Add the title and the legend, apply the user's labels, and set the size and the margins."""
    texts = _replace_labels(figure.panels, handles, options.labels)
    for title in figure.panel_titles.values():
        texts[title] = options.labels.replace_text(title.get_text())
    options.labels.validate_usage()
    _hide_repeated_labels(figure)
    layout = _Layout(figure, texts, handles, text.escape_text(options.title))
    size = options.figsize or get_setting("figure.figsize", None)
    if size is None or not layout.fit_size(72 * np.array(size, float)):
        if options.figsize:
            raise InputError(
                f"figsize={options.figsize} is too small for {len(figure.panels)} panel(s) and "
                f"{len(handles)} legend entries at font.size={rcParams['font.size']:g}. Increase "
                "figsize, reduce the font size, or select fewer cells with where."
            )
        layout.fit_contents()
    return figure


def finish_user_axes(
    axes: Sequence[Axes], titles: Sequence[str], handles: Sequence[Artist], options: FigureOptions
) -> None:
    """Add titles and a legend to the user's `axes`, and apply the labels. No axes are moved."""
    texts = _replace_labels(axes, handles, options.labels)
    for ax, title in zip(axes, titles, strict=True):
        parts = [text.escape_text(options.title), options.labels.replace_text(title)]
        artist = ax.set_title(markup) if (markup := ", ".join(filter(None, parts))) else None
        _fit_panel_text(ax, artist, texts | ({artist: markup} if artist else {}))
    options.labels.validate_usage()
    _add_legend(axes[0], handles, ticks.get_length(axes[0].xaxis))


def _replace_labels(
    axes: Sequence[Axes], handles: Sequence[Artist], labels: Labels
) -> dict[Text, str]:
    """Relabel `handles`, and return the markup of every axis label."""
    for handle in handles:
        handle.set_label(labels.replace_text(str(handle.get_label())))
    texts = {}
    for ax in axes:
        for name, axis in (("x", ax.xaxis), ("y", ax.yaxis)):
            texts[axis.label] = labels.get_label(name, labels.replace_text(axis.label.get_text()))
        for colorbar in ax.child_axes:
            texts[colorbar.yaxis.label] = labels.replace_text(colorbar.get_ylabel())
    return texts


def _hide_repeated_labels(figure: PanelFigure) -> None:
    """Hide an axis label that the panel to the left, or the panel below, also has."""
    panels, column_count = figure.panels, figure.column_count
    for index, ax in enumerate(panels):
        if index % column_count and panels[index - 1].get_ylabel() == ax.get_ylabel():
            ax.yaxis.label.set_visible(False)
        below = panels[index + column_count : index + column_count + 1]
        if below and below[0].get_xlabel() == ax.get_xlabel():
            ax.xaxis.label.set_visible(False)


def _fit_panel_text(ax: Axes, title: Text | None, texts: dict[Text, str]) -> None:
    """Wrap the title and the labels of `ax` to its size. They may overhang it a little."""
    overhang = 2 * rcParams["font.size"]
    if title:
        text.set_wrapped_text(title, texts[title], ticks.get_length(ax.xaxis) + overhang)
    for axis in (ax.xaxis, ax.yaxis, *(colorbar.yaxis for colorbar in ax.child_axes)):
        text.set_wrapped_text(axis.label, texts[axis.label], ticks.get_length(axis) + overhang)
        if isinstance(formatter := axis.get_major_formatter(), ticks.CategoryFormatter):
            formatter.fit_labels(axis)


def _add_legend(
    parent: Figure | Axes, handles: Sequence[Artist], width: float, **position: Any
) -> Legend:
    """Add a legend of at most `width`. A figure's legend has as few rows as possible."""
    spacing = {name: get_setting(f"legend.{name}", x) for name, x in _COMPACT_LEGEND.items()}
    font = FontProperties(size=rcParams["legend.fontsize"])
    em = font.get_size_in_points()
    labels = [str(handle.get_label()) for handle in handles]
    handle_width = em * (spacing["handlelength"] + spacing["handletextpad"])
    gap, width = em * spacing["columnspacing"], width - 2 * em * spacing["borderpad"]
    widths = np.array([handle_width + text.measure_width(label, font) for label in labels])
    column_count = 1
    for row_count in range(1, len(labels) if isinstance(parent, Figure) else 0):
        columns = np.array_split(widths, math.ceil(len(labels) / row_count))
        if sum(column.max() + gap for column in columns) - gap <= width:
            column_count = len(columns)
            break
    # Matplotlib would drop an entry whose label starts with an underscore.
    legend = parent.legend(handles, [" "] * len(labels), ncols=column_count, **spacing, **position)
    for artist, label in zip(legend.get_texts(), labels, strict=True):
        text.set_wrapped_text(artist, label, width - handle_width)
    return legend


class _Layout:
    """Positions equally sized panels below the title and the legend.

    Its margins have a row for x and one for y, and the columns: left or bottom, between panels,
    and right or top.
    """

    def __init__(
        self, figure: PanelFigure, texts: dict[Text, str], handles: Sequence[Artist], title: str
    ) -> None:
        self._figure, self._texts, self._handles, self._title = figure, texts, handles, title
        row_count = math.ceil(len(figure.panels) / figure.column_count)
        self._counts = np.array([figure.column_count, row_count])
        self._renderer = RendererAgg(1, 1, figure.dpi)
        self._padding = _PADDING_EM * rcParams["font.size"]
        lengths = [[ticks.get_min_length(a) for a in (ax.xaxis, ax.yaxis)] for ax in figure.panels]
        self._min_panel_size = np.max(lengths, axis=0)

    def fit_contents(self) -> None:
        """Give the panels their default size, and the figure whatever size that needs."""
        default_size = rcParams["font.size"] * np.array(self._figure.panel_size_em)
        panel_size = np.maximum(default_size, 2 * self._min_panel_size)
        margins = self._measure_margins(panel_size)
        margins[1, 2] += self._add_header(self._get_total_size(panel_size, margins)[0])
        self._position_panels(panel_size, margins)

    def fit_size(self, size: Array) -> bool:
        """Shrink the panels until the figure has `size`. Return whether they remain legible."""
        header_height = self._add_header(size[0])
        panel_size = (size - [0, header_height]) / self._counts
        for _ in range(_MAX_LAYOUT_ITERATIONS):
            if (panel_size < self._min_panel_size).any():
                break
            margins = self._measure_margins(panel_size)
            margins[1, 2] += header_height
            slack = size - self._get_total_size(panel_size, margins)
            if (slack >= 0).all():
                # Larger panels could get other ticks, so the slack goes to the margins.
                margins += (slack / (self._counts + 1))[:, None]
                self._position_panels(panel_size, margins)
                return True
            panel_size = panel_size + np.where(slack < 0, slack / self._counts - 0.5, 0)
        return False

    def _get_total_size(self, panel_size: Array, margins: Array) -> Array:
        return self._counts * (panel_size + margins[:, 1]) + margins @ [1, -1, 1]

    def _position_panels(self, panel_size: Array, margins: Array) -> None:
        figure, size = self._figure, self._get_total_size(panel_size, margins)
        figure.set_size_inches(*np.round(size / 72, 9))
        lower, upper = margins[:, 0] / size, 1 - margins[:, 2] / size
        figure.subplots_adjust(*lower, *upper, *(margins[:, 1] / panel_size))

    def _measure_margins(self, panel_size: Array) -> Array:
        """Fit all text to panels of `panel_size`, and return the margins that it needs."""
        self._position_panels(panel_size, np.zeros((2, 3)))
        overhangs = np.zeros((self._counts.prod(), 2, 2))
        for index, ax in enumerate(self._figure.panels):
            _fit_panel_text(ax, self._figure.panel_titles[ax], self._texts)
            box = ax.get_tightbbox(self._renderer, bbox_extra_artists=ax.child_axes)
            assert box is not None
            overhangs[index] = np.subtract([ax.bbox.min, box.max], [box.min, ax.bbox.max])
        # The indices are: column, row from the bottom, lower or upper side, and x or y.
        grid = overhangs.reshape(*self._counts[::-1], 2, 2)[::-1].swapaxes(0, 1)
        margins = []
        for lower, upper in (grid[..., 0].max(axis=1).T, grid[..., 1].max(axis=0).T):
            margins.append([lower[0], (upper[:-1] + lower[1:]).max(initial=0), upper[-1]])
        return np.array(margins) * 72 / self._figure.dpi + self._padding * np.array([1, 1.5, 1])

    def _add_header(self, width: float) -> float:
        """Add the title and the legend, replacing earlier ones. Return their height."""
        figure, height, width = self._figure, 0.0, width - 2 * self._padding
        figure.legends.clear()
        if self._title:
            title = figure.suptitle("", x=0, y=0, transform=self._anchor_at(self._padding))
            text.set_wrapped_text(title, self._title, width)
            height += self._padding + self._measure_height(title)
        if self._handles:
            anchor = {"bbox_to_anchor": (0, 0), "loc": "upper center", "borderaxespad": 0}
            transform = self._anchor_at(height + self._padding)
            legend = _add_legend(figure, self._handles, width, bbox_transform=transform, **anchor)
            height += self._padding + self._measure_height(legend)
        return height

    def _anchor_at(self, depth: float) -> Transform:
        """Return a transform whose origin is `depth` below the middle of the figure's top edge."""
        figure = self._figure
        offset = ScaledTranslation(0, -depth / 72, figure.dpi_scale_trans)
        return Affine2D().translate(0.5, 1) + figure.transFigure + offset

    def _measure_height(self, artist: Artist) -> float:
        return artist.get_window_extent(self._renderer).height * 72 / self._figure.dpi
