"""Assembly of a study's tables from the results of its cells."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from raysweep.analysis.columns import SCHEMAS, TEXT, build_columns
from raysweep.analysis.finite_size import extrapolate_family
from raysweep.analysis.inputs import CellResult, Columns

PER_CELL_TABLE_NAMES = ("summary", "verdicts", "gaps", "optimum", "distributions")
_TEXT_DTYPE = pd.Series([""]).dtype
"""The default dtype of text, which depends on the pandas version and preserves missing values."""


def assemble_tables(
    keys: pd.DataFrame,
    results: Mapping[str, CellResult],
    twins: Mapping[str, str],
    families: Sequence[Sequence[str]],
    margin: float,
) -> dict[str, pd.DataFrame]:
    """Return every table except `cells`, by name.

    Args:
        keys: The key columns, with a row per cell, twins included. It sets the order of the rows.
        results: The result of each requested cell, by id.
        twins: The id of each requested cell's twin, by id.
        families: Lists of the ids of cells that differ only in n, in ascending order of n.
        margin: The margin of the metrics that have none of their own.
    """
    cell_indices = {cell: index for index, cell in enumerate(keys["cell"])}
    blocks = {
        name: [(cell, getattr(result, name)) for cell, result in results.items()]
        for name in PER_CELL_TABLE_NAMES
    }
    blocks["tuned"] = [(cell, result.tuned) for cell, result in results.items() if result.tuned]
    blocks["failures"] = list(_collect_failures(results, twins).items())
    blocks["finite_size"] = []
    for family in families:
        sizes = keys["n"].to_numpy(dtype=float)[[cell_indices[cell] for cell in family]]
        for cell, row in extrapolate_family(family, sizes, [results[c] for c in family], margin):
            blocks["finite_size"].append((cell, build_columns("finite_size", [row])))
    return {name: _build_frame(name, keys, cell_indices, blocks[name]) for name in blocks}


def add_missing_columns(table_name: str, table: pd.DataFrame) -> pd.DataFrame:
    """Return a table of an earlier release with the columns that were added since, as nulls."""
    dtypes = {TEXT: _TEXT_DTYPE, "int64": "Int64"}
    cell_schema = dict.fromkeys(("no_own_theory", "row_dependence"), "string")
    schema = cell_schema if table_name == "cells" else SCHEMAS.get(table_name, {})
    return table.assign(
        **{
            name: pd.Series(index=table.index, dtype=dtypes.get(dtype, dtype))
            for name, dtype in schema.items()
            if name not in table
        }
    )


def _collect_failures(
    results: Mapping[str, CellResult], twins: Mapping[str, str]
) -> dict[str, Columns]:
    """Return the failures by cell id. For a shared twin, use the result with the most failures."""
    failures: dict[str, Columns] = {}
    for cell, result in results.items():
        for key, rows in (cell, result.failures), (twins.get(cell, cell), result.twin_failures):
            if key not in failures or rows["count"].sum() > failures[key]["count"].sum():
                failures[key] = rows
    return failures


def _build_frame(
    table_name: str,
    keys: pd.DataFrame,
    cell_indices: Mapping[str, int],
    blocks: Sequence[tuple[str, Columns]],
) -> pd.DataFrame:
    blocks = sorted(blocks, key=lambda block: cell_indices[block[0]])
    columns = build_columns(table_name, (rows for _, rows in blocks))
    key_indices = np.array([cell_indices[cell] for cell, _ in blocks], dtype=int)
    row_counts = np.array([len(next(iter(rows.values()))) for _, rows in blocks], dtype=int)
    frame = keys.take(np.repeat(key_indices, row_counts)).reset_index(drop=True)
    for name, dtype in SCHEMAS[table_name].items():
        frame[name] = pd.Series(columns.pop(name), dtype=_TEXT_DTYPE if dtype == TEXT else dtype)
    return frame
