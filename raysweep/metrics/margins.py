"""The margin of one metric, and its form as a parameter of a cell."""

from collections.abc import Mapping
from typing import Any, NamedTuple

MARGIN_KINDS = ("relative", "absolute")


class Margin(NamedTuple):
    """The largest gap that counts as agreement; in the metric's units if `is_absolute`."""

    value: float
    is_absolute: bool


def get_margin_key(metric_name: str, is_absolute: bool) -> str:
    """Return the name of the parameter, which is also a column of `cells`."""
    return f"margin.{metric_name}.{MARGIN_KINDS[is_absolute]}"


def find_margin(parameters: Mapping[str, Any], metric_name: str) -> Margin | None:
    """Return the metric's margin among a cell's `parameters`, or None if it has the study's."""
    for is_absolute in (False, True):
        if (value := parameters.get(get_margin_key(metric_name, is_absolute))) is not None:
            return Margin(float(value), is_absolute)
    return None
