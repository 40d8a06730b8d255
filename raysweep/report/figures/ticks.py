"""Scales, and ticks whose labels do not overlap at any size of the axes. Lengths are in points."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import rcParams, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.font_manager import FontProperties
from numpy.typing import ArrayLike

from raysweep.arrays import Array
from raysweep.report.figures import text
from raysweep.report.formatting import format_number

_MAX_TICK_COUNT = 7
_MIN_LENGTH_EM = 4
_MIN_SLOT_WIDTH = 3.0  # For one marker on a categorical axis.
_MAX_CATEGORY_WIDTH_EM = 11


def get_length(axis: Axis) -> float:
    """Return the length of `axis`."""
    box = axis.axes.bbox
    return (box.width if isinstance(axis, XAxis) else box.height) * 72 / axis.axes.figure.dpi


def get_min_length(axis: Axis) -> float:
    """Return the smallest length at which the ticks and markers of `axis` are legible."""
    em, formatter = _get_font(axis).get_size_in_points(), axis.get_major_formatter()
    if not isinstance(formatter, CategoryFormatter):
        return _MIN_LENGTH_EM * em
    category_width = max(1.3 * em, _MIN_SLOT_WIDTH * formatter.slot_count)
    return max(_MIN_LENGTH_EM * em, len(formatter.categories) * category_width)


def _get_font(axis: Axis) -> FontProperties:
    return axis.majorTicks[0].label1.get_fontproperties()


class SpacedLocator(ticker.Locator):
    """Selects the first candidate set of ticks that fits, or else thins out the last one.

    `list_candidates` takes the limits of the view, and yields sets from dense to sparse.
    """

    def __init__(self, list_candidates: Callable[[float, float], Iterable[ArrayLike]]) -> None:
        self._list_candidates = list_candidates
        self._cache: dict[tuple[float, ...], list[float]] = {}

    def __call__(self) -> list[float]:
        axis = self.axis
        assert isinstance(axis, Axis)
        low, high = sorted(axis.get_view_interval())
        key = (low, high, round(get_length(axis), 1), _get_font(axis).get_size_in_points())
        if key not in self._cache:
            self._cache = {key: self._select_ticks(axis, low, high)}
        return self._cache[key]

    def _select_ticks(self, axis: Axis, low: float, high: float) -> list[float]:
        selected: list[float] = []
        tolerance = 1e-9 * min(abs(low), abs(high))
        for candidate in map(np.unique, self._list_candidates(low, high)):
            ticks = candidate[(candidate >= low - tolerance) & (candidate <= high + tolerance)]
            if len(ticks) > 1 or (len(ticks) and not selected):
                selected = _drop_overlapping_ticks(axis, ticks, low, high)
                if 1 < len(selected) == len(ticks) <= _MAX_TICK_COUNT:
                    break
        return selected


def _drop_overlapping_ticks(axis: Axis, ticks: Array, low: float, high: float) -> list[float]:
    start, stop, *scaled = np.ravel(axis.get_transform().transform(np.r_[low, high, ticks]))
    positions = (np.array(scaled) - start) / (stop - start) * get_length(axis)
    font = _get_font(axis)
    em = font.get_size_in_points()
    selected, previous_end = [], -math.inf
    labels = axis.get_major_formatter().format_ticks(list(ticks))
    for tick, position, label in zip(ticks, positions, labels, strict=True):
        extent = text.measure_width(label, font) + 0.6 * em if isinstance(axis, XAxis) else 1.5 * em
        if position - extent / 2 >= previous_end:
            selected.append(float(tick))
            previous_end = position + extent / 2
    return selected


class NumberFormatter(ticker.Formatter):
    """Formats ticks with as few digits as distinguish them, optionally as percentages."""

    def __init__(self, is_percent: bool) -> None:
        self._factor, self._suffix = (100, "%") if is_percent else (1, "")

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        numbers = self._factor * np.array(values, float)
        step = np.abs(np.diff(numbers)).min() if len(numbers) > 1 else np.abs(numbers).sum()
        numbers[np.abs(numbers) <= 1e-9 * step] = 0
        for digits in range(3, 16):
            labels = [format_number(number, digits) for number in numbers]
            if np.allclose(np.array(labels, float), numbers, 1e-14, 0.01 * step):
                break
        is_uniform = len(numbers) > 2 and np.allclose(np.abs(np.diff(numbers)), step, 1e-6, 0)
        if is_uniform and "e" not in "".join(labels):
            decimals = max(len(label.partition(".")[2]) for label in labels)
            labels = [f"{number:.{decimals}f}" for number in numbers]
        labels = [re.sub(r"e\+?(-?)0*", r"e\1", label) + self._suffix for label in labels]
        return [text.convert_markup(self.fix_minus(label)) for label in labels]


class CategoryFormatter(ticker.Formatter):
    """Labels the integer positions of `categories`, each of which holds `slot_count` markers."""

    def __init__(self, categories: Sequence[str], slot_count: int) -> None:
        self.categories, self.slot_count = categories, slot_count
        self._labels = list(categories)

    def __call__(self, x: float, pos: int | None = None) -> str:
        is_valid = 0 <= round(x) < len(self._labels)
        return text.convert_markup(self._labels[round(x)]) if is_valid else ""

    def fit_labels(self, axis: Axis) -> None:
        """Wrap the labels to the length of `axis`, and rotate them if a word is too wide."""
        font, spacing = _get_font(axis), get_length(axis) / len(self.categories)
        em = font.get_size_in_points()

        def wrap_labels(width: float) -> int:
            self._labels = [text.wrap_text(label, font, width) for label in self.categories]
            return max(label.count("\n") + 1 for label in self._labels)

        words = [word for label in self.categories for word in text.split_words(label)]
        word_width = max((text.measure_width(word, font) for word in words), default=0)
        is_x, width = isinstance(axis, XAxis), spacing - 0.5 * em
        style: dict[str, Any] = {"rotation": 0, "ha": "center", "va": "top"} if is_x else {}
        if not (is_x and word_width <= width and wrap_labels(width) <= 3):
            height = 1.3 * em * wrap_labels(_MAX_CATEGORY_WIDTH_EM * em)
            if height > spacing:
                self._labels, height = list(self.categories), 1.3 * em
            if is_x:
                angle = 40 if height <= spacing * math.sin(math.radians(40)) else 90
                style = {"rotation": angle, "ha": "right", "va": "center"}
        for tick in axis.get_major_ticks():
            tick.label1.set(rotation_mode="anchor", parse_math=True, **style)


def set_categories(ax: Axes, name: str, categories: Sequence[str], slot_count: int = 1) -> None:
    """Make the axis `name`, which is "x" or "y", categorical. `categories` are markup."""
    axis = getattr(ax, f"{name}axis")
    axis.set_major_locator(ticker.FixedLocator(range(len(categories))))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(CategoryFormatter(categories, slot_count))
    ax.set(**{f"{name}lim": (-0.5, len(categories) - 0.5)})


def infer_scale(values: Array) -> str:
    """Return "log" if the spacing of `values` is closer to geometric than to uniform."""
    values = np.unique(values)
    positive = values[values > 0]
    if len(positive) < 3 or values[0] < 0 or positive[-1] < 4 * positive[0]:
        return "linear"
    steps, ratios = np.diff(positive), np.diff(np.log(positive))
    return "log" if ratios.std() / ratios.mean() < steps.std() / steps.mean() else "linear"


def set_scale(
    ax: Axes, name: str, scale: str = "linear", values: ArrayLike = (), is_percent: bool = False
) -> None:
    """Set the scale and the ticks of the axis `name`, which is "x" or "y".

    A logarithmic axis is linear around 0 if some of `values` are not positive, to show them all.
    """
    axis = getattr(ax, f"{name}axis")
    finite = np.unique(np.extract(np.isfinite(values), values))
    threshold = None
    if scale == "log" and (finite > 0).all():
        threshold = 0.0
        ax.set(**{f"{name}scale": "log"})
    elif scale == "log":
        magnitudes = np.abs(finite[finite != 0]) if finite.any() else np.ones(1)
        low, high = magnitudes.min(), magnitudes.max()
        threshold = low if name == "x" else 10 ** math.floor(math.log10(max(low, high / 30)))
        linear_decades = max(math.log10(high / threshold), 1) / (5 if name == "x" else 2.5)
        getattr(ax, f"set_{name}scale")("symlog", linthresh=threshold, linscale=linear_decades)
    preferred = (
        finite if name == "x" and len(finite) <= (6 if scale == "log" else 3) else finite[:0]
    )
    axis.set_major_locator(SpacedLocator(functools.partial(_list_ticks, preferred, threshold)))
    axis.set_major_formatter(NumberFormatter(is_percent))
    axis.set_minor_formatter(ticker.NullFormatter())
    if not rcParams["xtick.minor.visible" if name == "x" else "ytick.minor.visible"]:
        axis.set_minor_locator(ticker.NullLocator())


def _list_ticks(
    preferred: ArrayLike, threshold: float | None, low: float, high: float
) -> Iterator[ArrayLike]:
    """Yield sets of round ticks. `threshold` is None on a linear axis, and 0 on a logarithmic."""
    yield preferred
    if threshold is None or (low > 0 and high < 3 * low):
        for bin_count in range(6, 1, -1):
            yield ticker.MaxNLocator(bin_count, steps=[1, 2, 5, 10]).tick_values(low, high)
        return
    smallest, largest = threshold or low, max(high, -low)
    exponents = np.arange(math.floor(math.log10(smallest)), math.ceil(math.log10(largest)) + 1)
    candidates = [np.outer(10.0**exponents, steps).ravel() for steps in ((1, 2, 5), (1, 3))]
    candidates += [10.0 ** exponents[exponents % k == 0] for k in range(1, len(exponents) + 1)]
    for ticks in candidates:
        ticks = ticks[ticks >= 0.999 * smallest]
        yield np.r_[-ticks, 0, ticks] if threshold else ticks
