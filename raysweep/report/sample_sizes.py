"""Replicate counts behind each mean, used to identify partial means.

A partial mean excludes replicates that failed or have no minimiser at its λ. It is conditional on
the fit existing, so it does not estimate the quantity that the theory predicts.
"""

import numpy as np
import pandas as pd

from raysweep.analysis.tables import Tables
from raysweep.report.formatting import format_range

# For each side, the summary columns that count the included and the excluded replicates.
COUNT_COLUMNS = {"design": ("replicates", "excluded"), "twin": ("twin_replicates", "twin_excluded")}


def get_summary(tables: Tables) -> pd.DataFrame:
    """Return the summary with `COUNT_COLUMNS` and `own_twin` (whether a cell is its own twin).

    Release 0.1.0 did not store the twin's counts. For its studies they are NaN (partial, count
    unknown) wherever the design's mean is partial or the twin has failures.
    """
    cells = tables.cells.set_index("cell")
    own_twins = cells.index[cells.index == cells["twin_cell"]]
    summary = tables.summary.assign(own_twin=tables.summary["cell"].isin(own_twins))
    if "excluded" in summary and summary["excluded"].notna().all():
        return summary
    has_failures = cells["failed"] > 0
    missing_count = summary["cell"].map(cells["replicates"]) - summary["replicates"]
    excluded = missing_count.where(summary["cell"].map(has_failures), summary["no_minimiser"])
    twin_has_failures = summary["cell"].map(cells["twin_cell"].isin(cells.index[has_failures]))
    twin_excluded = np.where((excluded > 0) | twin_has_failures, np.nan, 0)
    return summary.assign(excluded=excluded, twin_replicates=np.nan, twin_excluded=twin_excluded)


def format_count(included: float, excluded: float, separator: str = " of ") -> str:
    """Format the count of a partial mean as "3 of 32". Return "" if no replicate is excluded."""
    if excluded == 0:
        return ""
    return "?" if pd.isna(excluded) else f"{included:,.0f}{separator}{included + excluded:,.0f}"


def add_gap_counts(tables: Tables, gaps: pd.DataFrame) -> pd.DataFrame:
    """Add `replicates` and `excluded` to rows with `cell`, `metric`, `reference` and `lam`.

    A gap to the twin gets the counts of the side that excludes more replicates.
    """
    keys = ["cell", "metric", "lam"]
    counts = get_summary(tables)[[*keys, *COUNT_COLUMNS["design"], *COUNT_COLUMNS["twin"]]]
    gaps = gaps.merge(counts[counts["cell"].isin(gaps["cell"])], on=keys, how="left")
    uses_twin = (gaps["reference"] == "twin") & ~(gaps["twin_excluded"] <= gaps["excluded"])
    for design_column, twin_column in zip(*COUNT_COLUMNS.values(), strict=True):
        gaps[design_column] = np.where(uses_twin, gaps.pop(twin_column), gaps[design_column])
    return gaps


def describe_counts(rows: pd.DataFrame) -> str:
    """Describe the partial means in summary rows of one cell, or return "" if there are none.

    An example is "design 3 of 32, twin 2 to 5 of 32 replicates".
    """
    descriptions = []
    for side, (included_column, excluded_column) in COUNT_COLUMNS.items():
        partial = rows[rows[excluded_column] > 0]
        if len(partial) and (side == "design" or not rows["own_twin"].all()):
            included = partial[included_column]
            total = (included + partial[excluded_column]).max()
            descriptions.append(
                f"{side} {format_range(included.min(), included.max())} of {total:,}"
            )
    return f"{', '.join(descriptions)} replicates" if descriptions else ""
