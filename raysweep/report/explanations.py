"""Sentences that say why a design differs, as far as the numbers support a cause."""

import re
from collections.abc import Mapping

import pandas as pd

from raysweep.analysis.tables import Tables
from raysweep.metrics.intervals import Coverage
from raysweep.report import formatting
from raysweep.report.formatting import Row, format_gap, format_number, to_single_line
from raysweep.report.names import get_path_name

EXPLAINED_TOLERANCE = 0.25
"""A prediction explains a gap if it misses its band by at most this fraction of the gap."""
PARTIAL_FRACTION = 0.25
"""A smaller prediction than this fraction of the gap does not count as a part of it."""


def explain_verdicts(cell: Row, verdicts: Mapping[str, Row]) -> dict[str, str]:
    """Return a sentence for each reference against which the cell differs in one metric."""
    return {
        reference: _explain_theory_gap(cell, row) or _explain_design(cell, row)
        for reference, row in verdicts.items()
        if row["verdict"] == "differs"
    }


def _explain_theory_gap(cell: Row, row: Row) -> str | None:
    """Return a sentence if the theory's assumptions fail, or Gaussian rows have most of the gap."""
    if row["reference"] != "theory":
        return None
    is_user_theory = cell.get(f"theory.{row['metric']}") is not None
    metric, dependence = formatting.get_cell_metric(cell, row["metric"]), cell.get("row_dependence")
    if dependence and isinstance(metric, Coverage) and not is_user_theory:
        return f"the intervals assume independent rows, and ignore {dependence}"
    cause = "finite-size bias" + " or an error in your formula" * is_user_theory
    if cell["twin_cell"] == cell["cell"]:
        premise = "the design is its own twin" if cell.get("twin") else "the rows are Gaussian"
        return f"{premise}, so this is {cause}, not non-universality"
    twin_gap = row["twin_gap"]
    if twin_gap is None or twin_gap / row["gap"] < 0.5 or not _excludes_zero(row, "twin_"):
        return None
    gaps = f"{format_gap(twin_gap, metric)} against the design's {format_gap(row['gap'], metric)}"
    amount = "this" if twin_gap / row["gap"] >= 1 - EXPLAINED_TOLERANCE else "most of this"
    conclusion = f"{amount} is {cause}, not non-universality"
    return f"the twin misses the theory too ({gaps}), so {conclusion}"


def _explain_design(cell: Row, row: Row) -> str:
    gap, predicted = row["gap"], row["predicted_gap"]
    if predicted is None:
        reason = to_single_line(cell.get("no_own_theory") or "").rstrip(".")
        return "the cause is unknown, since the design itself has no prediction" + (
            f" ({reason})" if reason else " for this metric"
        )
    metric = formatting.get_cell_metric(cell, row["metric"])
    measured, prediction = format_gap(gap, metric), format_gap(predicted, metric)
    cause = "the table's actual rows" if is_table(cell) else "unequal column and row norms"
    cause = cell.get("row_dependence") or cause
    slack, fraction = EXPLAINED_TOLERANCE * abs(gap), predicted / gap
    if fraction >= 0.5 and row["low"] - slack <= predicted <= row["high"] + slack:
        if fraction > 1 + EXPLAINED_TOLERANCE and not row["low"] <= predicted <= row["high"]:
            return f"{cause} predict {prediction}, more than the measured {measured}"
        return f"{cause} predict {prediction} of the {measured}"
    if PARTIAL_FRACTION <= fraction < 1:
        return f"{cause} predict only {prediction} of the {measured}; the rest is unexplained"
    return f"{cause} do not explain the {measured}: they predict {prediction}"


def is_table(cell: Row) -> bool:
    return cell.get("design.table.table_rows") is not None


def _excludes_zero(row: Row, prefix: str = "") -> bool:
    low, high = row[f"{prefix}low"], row[f"{prefix}high"]
    return low is not None and high is not None and (low > 0 or high < 0)


def describe_causes(tables: Tables) -> list[str]:
    """Return one line for each cell whose leading metric differs, with its explanations."""
    all_verdicts, lines = formatting.group_verdicts(tables), []
    for cell in formatting.list_requested(tables):
        verdicts = all_verdicts.get((cell["cell"], cell["metric"]), {})
        sentences = explain_verdicts(cell, verdicts)
        if (
            "twin" in sentences
            and "theory" in sentences
            and not _explain_theory_gap(cell, verdicts["theory"])
        ):
            del sentences["theory"]  # It would repeat the same cause.
        if sentences:
            lines.append(f"{to_single_line(cell['label'])}: {'; '.join(sentences.values())}.")
    return lines


def describe_small_gaps(tables: Tables) -> list[str]:
    """Return a sentence on the cells that agree with their twin, but whose gap is clearly not 0."""
    verdicts = formatting.select_leading(tables, tables.verdicts)
    agreeing = verdicts.query("reference == 'twin' and verdict == 'agrees'")["cell"]
    gaps = formatting.select_leading(tables, tables.gaps).query("reference == 'twin'")
    gaps = gaps[gaps["cell"].isin(agreeing) & ((gaps["low"] > 0) | (gaps["high"] < 0))]
    cells = formatting.index_cells(tables)
    largest = gaps.sort_values("gap", key=abs, ascending=False).drop_duplicates("cell")
    items = []
    for row in formatting.to_records(largest):
        cell = cells[row["cell"]]
        items.append(
            f"{cell['label']} ({format_gap(row['gap'], formatting.get_cell_metric(cell))})"
        )
    prefix = "The gap to the twin is inside the margin, but clearly not 0, for"
    return [f"{prefix} {formatting.format_values(items)}."] if items else []


def describe_null_results(tables: Tables) -> list[str]:
    """Return a sentence for each cell whose best fit is no better than ignoring X."""
    cells = formatting.index_cells(tables)
    return [
        f"{to_single_line(cells[row['cell']]['label'])}: nothing was learned. The best "
        f"{formatting.get_cell_metric(cells[row['cell']]).label} is "
        f"{format_number(row['theory_risk'] if row['risk'] is None else row['risk'])}, and an "
        f"estimator that ignores X has {format_number(row['null_risk'])}."
        for row in formatting.to_records(tables.optimum)
        if row["learned"] is not None and not row["learned"]
    ]


def describe_remedies(tables: Tables) -> list[str]:
    """Return, for each table cell that differs, a removal that is predicted to halve its gap."""
    if tables.diagnostics.empty:
        return []
    cells, verdicts = formatting.index_cells(tables), formatting.group_verdicts(tables)
    lines = []
    for cell_id, rows in tables.diagnostics.groupby("cell", sort=False):
        cell = cells[cell_id]
        verdict = verdicts[cell_id, cell["metric"]]["twin"]
        baseline = rows.query("kind == 'whole_table'")["predicted_gap"].iloc[0]
        is_predicted = verdict["verdict"] == "differs" and 0.5 <= baseline / verdict["gap"] <= 2
        metric = formatting.get_cell_metric(cell)
        # The diagnostics' gaps are relative, so an absolute margin does not apply to them.
        margin = tables.margin if metric.has_absolute_gaps else metric.get_margin(tables.margin)
        if is_predicted and (removal := _select_removal(rows, baseline, margin)):
            lines.append(f"{to_single_line(cell['label'])}: {_describe_removal(removal, baseline)}")
    return lines


def _select_removal(rows: pd.DataFrame, baseline: float, margin: float) -> Row | None:
    """Return the first removal of columns that closes the gap, or else the most effective one."""
    removals = rows[rows["predicted_gap"].abs() <= abs(baseline) / 2]
    closing = removals[(removals["predicted_gap"].abs() <= margin) & removals["override"].notna()]
    ranked = pd.concat([closing, removals.sort_values("predicted_gap", key=abs)])
    return next(iter(formatting.to_records(ranked)), None)


def _describe_removal(removal: Row, baseline: float) -> str:
    change = f"the predicted gap goes from about {baseline:+.0%} to {removal['predicted_gap']:+.0%}"
    if removal["override"]:
        columns = formatting.format_quantity(removal["removed"], "rarest column")
        return f"without the {columns}, {change}. Try {removal['override']}"
    rows = formatting.format_quantity(removal["removed"], "row")
    return f"without the {rows} of highest leverage, {change}. study.diagnostics lists the first."


def describe_exponents(tables: Tables) -> list[str]:
    """Return each fitted power law, and how fast its other key may grow with n."""
    if (fits := tables.exponents).empty:
        return []
    group_keys = list(fits.columns[: fits.columns.get_loc("metric")])
    label_keys = [k for k in group_keys if k in ("design", "penalty") or fits[k].nunique() > 1]
    groups = (
        formatting.to_records(x) for _, x in fits.groupby(group_keys, dropna=False, sort=False)
    )
    return [
        ", ".join(formatting.format_value(rows[0][key]) for key in label_keys)
        + f": {_describe_power_law(rows, get_path_name(tables.cells))}"
        for rows in groups
    ]


def _describe_power_law(rows: list[dict], path_name: str) -> str:
    if rows[0]["exponent"] is None:
        return "the gaps are too close to 0 to fit exponents."
    powers = {
        re.sub(r"^(\w+\.){2,}", "", row["key"]): "{exponent:.2f} [{low:.2f}, {high:.2f}]".format(
            **row
        )
        for row in rows
    }
    critical = powers.pop("critical", None)
    factors = [f"({key})^{x}" if " " in key else f"{key}^{x}" for key, x in powers.items()]
    law = " · ".join([format_number(rows[0]["constant"]), *factors])
    text = f"at {path_name} = {format_number(rows[0]['lam'])}, gap ≈ {law}."
    if critical:
        other_key = next(key for key in powers if key != "n").split()[0]
        text += f" So the gap closes if {other_key} grows more slowly than n^{critical}."
    return text
