"""Table accessors and text formatting shared by the terminal, the figures and the report."""

import math
import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

import pandas as pd

from raysweep.analysis.tables import Tables
from raysweep.metrics import Metric, get_metric
from raysweep.metrics.margins import find_margin
from raysweep.metrics.names import BUILTIN_KEY, is_builtin_shadowed
from raysweep.metrics.user import UserMetric

Row = Mapping[str, Any]
VERDICTS = ("differs", "inconclusive", "agrees")  # From worst to best.
MAX_DETAILED_CELLS = 24  # Larger studies are summarised instead of shown cell by cell.
NON_PARAMETER_COLUMNS = (
    "label",
    "path_name",
    "requested",
    "replicates",
    "failed",
    "stopped",
    "no_theory",
    "no_own_theory",
    BUILTIN_KEY,
    "row_dependence",
)


def to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows of `table` as dicts, with None for every kind of missing value."""
    values, columns = table.to_numpy(dtype=object, copy=True), list(table.columns)
    values[pd.isna(values)] = None
    return [dict(zip(columns, row, strict=True)) for row in values.tolist()]


def select_requested(tables: Tables) -> pd.DataFrame:
    """Return the requested cells, without the twins that were added automatically."""
    return tables.cells[tables.cells["requested"].astype(bool)]


def list_requested(tables: Tables) -> list[dict[str, Any]]:
    """Return the rows of the requested cells."""
    return to_records(select_requested(tables))


def index_cells(tables: Tables) -> dict[str, Row]:
    """Return the row of every cell, twins included, by cell id."""
    return {cell["cell"]: cell for cell in to_records(tables.cells)}


def select_leading(tables: Tables, table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `table` whose metric is the leading metric of their cell."""
    metrics = tables.cells.set_index("cell")["metric"]
    return table[table["metric"].to_numpy(object) == table["cell"].map(metrics).to_numpy(object)]


def group_verdicts(tables: Tables) -> dict[tuple[str, str], dict[str, Row]]:
    """Return the verdict rows by (cell id, metric), and then by reference."""
    verdicts: dict[tuple[str, str], dict[str, Row]] = {}
    for row in to_records(tables.verdicts):
        verdicts.setdefault((row["cell"], row["metric"]), {})[row["reference"]] = row
    return verdicts


def find_worst_verdict(verdicts: Container[str]) -> str:
    """Return the worst of `verdicts`, or "no verdict" if it is empty."""
    return next((verdict for verdict in VERDICTS if verdict in verdicts), "no verdict")


def has_lam_paths(summary: pd.DataFrame) -> bool:
    """Return whether any cell of `summary` has more than one λ."""
    return bool((summary.groupby("cell")["lam"].nunique() > 1).any())


def is_simulated(tables: Tables) -> bool:
    """Return whether any replicate of a requested cell was run."""
    return bool(select_requested(tables)[["replicates", "failed"]].to_numpy().any())


def get_cell_metric(cell: Row, name: str | None = None) -> Metric:
    """Return the metric `name` as it applies to `cell`; by default, its leading metric."""
    name = name or cell["metric"]
    is_shadowed = is_builtin_shadowed(cell, name)
    metric = UserMetric(name) if is_shadowed else get_metric(name, bool(cell["classes"]))
    return metric.with_margin(find_margin(cell, name))


def to_single_line(text: Any) -> str:
    """Replace the line breaks and terminal control characters in `text` by spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(text)).strip()


def format_number(value: Any, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits, or as a dash if it is missing."""
    if pd.isna(value):
        return "–"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e6 else f"{value:.{digits}g}"


def format_estimate(value: float, se: float | None) -> str:
    """Format `value` with its standard error `se`, which determines the number of decimals."""
    if not se or not math.isfinite(se):
        return format_number(value, 4)
    if not 1e-6 < se < 1e6:
        return f"{format_number(value, 4)} (se {format_number(se, 2)})"
    decimals = max(0, -math.floor(math.log10(se / 3)))
    return f"{value:.{decimals}f} (se {se:.{decimals}f})"


def format_value(value: Any) -> str:
    """Format the value of a config key."""
    is_number = isinstance(value, float) or pd.isna(value)
    return format_number(value, 6) if is_number else to_single_line(value)


def format_values(values: Iterable[Any], max_count: int = 4) -> str:
    """Join the first `max_count` of `values`, and append the number of omitted ones."""
    texts = list(map(format_value, values))
    suffix = f"; and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return "; ".join(texts[:max_count]) + suffix


def format_quantity(count: int, noun: str) -> str:
    """Format `count` with a singular or plural `noun`: "1 cell", "2 cells"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_range(low: int, high: int) -> str:
    """Format a range of counts as "32 to 64", or as "32" if `low` equals `high`."""
    return f"{low:,.0f}" if low == high else f"{low:,.0f} to {high:,.0f}"


def format_gap(gap: Any, metric: Metric) -> str:
    """Format `gap` as a percentage, or as a difference if `metric` has absolute gaps."""
    if pd.isna(gap) or math.isinf(gap):
        return format_number(gap)
    if metric.has_absolute_gaps:
        return f"{gap:+.3f}" if metric.is_fraction else f"{gap:+.3g}"
    return f"{gap:+.1%}" if abs(gap) < 100 else f"{100 * gap:+.2g}%"


def format_band(verdict: Row, metric: Metric) -> str:
    """Format the worst gap of `verdict` with its band. Return "" if it has no gap."""
    if verdict["gap"] is None:
        return ""
    gap, low, high = (format_gap(verdict[name], metric) for name in ("gap", "low", "high"))
    return gap if verdict["low"] is None else f"{gap} [{low}, {high}]"


def format_margin(tables: Tables, metrics: Iterable[Metric] = ()) -> str:
    """Format the margins of `metrics`, by default the leading ones: "±5%", or "±0.01"."""
    metrics = list(metrics) or map(get_cell_metric, list_requested(tables))
    margins = ((metric.get_margin(tables.margin), metric.has_absolute_gaps) for metric in metrics)
    texts = (
        f"±{value:g}" if is_absolute else f"±{100 * value:g}%" for value, is_absolute in margins
    )
    return " or ".join(dict.fromkeys(texts))


def list_reasons(verdict: Row) -> list[str]:
    """Return the reasons for `verdict`, and the replicate count that would make it conclusive."""
    reasons = to_single_line(verdict["reason"]).split("; ") if verdict["reason"] else []
    if verdict["replicates_needed"] is not None and "too few" not in str(reasons):
        reasons.append(f"needs about {int(verdict['replicates_needed']):,} replicates")
    return reasons


def to_file_stem(text: str) -> str:
    """Convert `text` to a short file name that is valid on every file system."""
    return re.sub(r"[^a-z0-9_]+", "-", text.lower())[:60].strip("-") or "figure"


def get_figure_name(cell: Row) -> str:
    """Return the file stem of the figure of `cell`."""
    return f"{to_file_stem(cell['label'])[:48].strip('-')}-{cell['cell'][:8]}"
