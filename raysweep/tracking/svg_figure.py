"""The coordinates of the overview's figure, which the browser draws as SVG.

Matplotlib would take about a second of CPU time for it. Within the budget of live updates, that
would allow one figure a minute on two cores.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysweep.analysis.inputs import Columns
from raysweep.arrays import Array
from raysweep.report.formatting import format_number

WIDTH, HEIGHT = 300, 130
"""The size of a panel's data area, in SVG units."""
_MIN_LOG_RATIO = 20
"""An axis is logarithmic if its values are positive and span at least this ratio."""
_PADDING = 0.06
# For each curve, its column in `summary` and the column that counts replicates without a fit.
_SOURCES = {
    "theory": ("theory", None),
    "own_theory": ("own_theory", None),
    "twin": ("twin_mean", "twin_excluded"),
    "design": ("mean", "excluded"),
}

Coordinates = list[tuple[float, float]]


@dataclass(frozen=True)
class Panel:
    """One pair of axes, in SVG units.

    Attributes:
        x_ticks: The position and the label of each tick.
        y_ticks: The same for the y axis.
        curves: The points of each curve, by name.
        bands: The outline of each band, by name.
    """

    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    curves: dict[str, Coordinates]
    bands: dict[str, Coordinates]


class AxisScale:
    """Maps the range of the finite `values` to the SVG coordinates from `start` to `stop`."""

    def __init__(self, values: Sequence[Array], start: float, stop: float) -> None:
        finite = np.concatenate([np.empty(0), *(array[np.isfinite(array)] for array in values)])
        low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
        self._is_log = low > 0 and high >= _MIN_LOG_RATIO * low
        low, high = self._transform(np.array([low, high]))
        # A range at the level of rounding errors is drawn as a constant.
        padding = _PADDING * (high - low) if high - low > 1e-9 * abs(high) else abs(high) / 2 or 1.0
        self._limits, self._extent = (low - padding, high + padding), (start, stop)

    def _transform(self, values: Array) -> Array:
        return np.log10(values) if self._is_log else values

    def locate_values(self, values: Array) -> list[float]:
        """Return the SVG coordinates of `values`."""
        return np.interp(self._transform(values), self._limits, self._extent).round(1).tolist()

    def list_ticks(self, is_percent: bool = False) -> list[tuple[float, str]]:
        """Return the positions and labels of at most six round values."""
        low, high = self._limits
        min_step = (high - low) / 5
        unit = 10.0 ** math.floor(math.log10(min_step))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= min_step)
        step = max(step, 1.0) if self._is_log else step
        values = step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
        values = 10.0**values if self._is_log else values
        labels = [f"{100 * v:.4g}%" if is_percent else format_number(v, 4) for v in values]
        return list(zip(self.locate_values(values), labels, strict=True))


def build_value_panel(summary: Columns, has_twin: bool) -> Panel:
    """Lay out design, twin and theory from one metric's `summary`, without partial means."""
    lam, curves = summary["lam"], {}
    for name, (column, excluded) in _SOURCES.items():
        if name != "twin" or has_twin:
            is_partial = summary[excluded] > 0 if excluded else False
            curves[name] = lam, np.where(is_partial, np.nan, summary[column])
    return _build_panel(lam, curves, {})


def build_gap_panel(lam: Array, gaps: Columns, margin: float, is_percent: bool) -> Panel:
    """Lay out one metric's `gaps` with their bands, over the margin."""
    span = np.array([lam.min(), lam.max()])
    curves, bands = {}, {"margin": (span, np.full(2, -margin), np.full(2, margin))}
    for reference in dict.fromkeys(gaps["reference"]):
        rows = {key: column[gaps["reference"] == reference] for key, column in gaps.items()}
        curves[reference] = rows["lam"], rows["gap"]
        bands[reference] = rows["lam"], rows["low"], rows["high"]
    return _build_panel(lam, curves, bands, is_percent)


def _build_panel(
    lam: Array, curves: Mapping[str, Any], bands: Mapping[str, Any], is_percent: bool = False
) -> Panel:
    """`curves` maps a name to (x, y), and `bands` maps a name to (x, low, high)."""
    x_scale = AxisScale([lam], 0, WIDTH)
    y_values = [y for arrays in (*curves.values(), *bands.values()) for y in arrays[1:]]
    y_scale = AxisScale(y_values, HEIGHT, 0)

    def locate_points(x: Array, y: Array, is_valid: Array | bool = True) -> Coordinates:
        mask = np.isfinite(y) & is_valid
        xs, ys = x_scale.locate_values(x[mask]), y_scale.locate_values(y[mask])
        return list(zip(xs, ys, strict=True))

    outlines = {
        name: locate_points(x, low, np.isfinite(high))
        + locate_points(x, high, np.isfinite(low))[::-1]
        for name, (x, low, high) in bands.items()
    }
    points = {name: locate_points(x, y) for name, (x, y) in curves.items()}
    points = {name: coordinates for name, coordinates in points.items() if coordinates}
    return Panel(x_scale.list_ticks(), y_scale.list_ticks(is_percent), points, outlines)
