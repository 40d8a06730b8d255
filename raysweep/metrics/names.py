"""Names that a built-in metric and a user's metric may both have, such as `coverage`."""

from collections.abc import Mapping
from typing import Any

from raysweep.metrics.builtin import OPTIONAL_METRICS

BUILTIN_KEY = "builtin_metrics"
"""The column of `cells` with a cell's built-in optional metrics, if one has an ambiguous name."""
RESERVED_OPTIONAL_NAMES = ("recovery", "auxiliary_objective")
"""A user's metric may have the name of any other optional metric, as in existing programs."""


def is_ambiguous_name(name: str) -> bool:
    """Return whether `name` is that of a built-in metric, and is also allowed for a user's."""
    return name in OPTIONAL_METRICS and name not in RESERVED_OPTIONAL_NAMES


def is_builtin_shadowed(cell: Mapping[str, Any], name: str) -> bool:
    """Return whether the row `cell` of `cells` has a user's metric under a built-in `name`."""
    return is_ambiguous_name(name) and name not in str(cell.get(BUILTIN_KEY)).split()
