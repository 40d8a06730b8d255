"""Phrases that say what a study ran: its title, and the data behind a table."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

import pandas as pd

from raysweep.report import formatting
from raysweep.report.formatting import Row, to_single_line
from raysweep.report.names import IMPLICIT_LOSS_NAMES

_MAX_LISTED_VALUES = 4


def format_title(name: str, cells: pd.DataFrame) -> str:
    """Return a title such as "Lasso and ridge on the functional design, n = 500, p = 300"."""
    rows = formatting.to_records(cells[cells["requested"].astype(bool)])
    estimators = _join_values(map(_name_estimator, rows), "estimators")
    sizes = (f"{key} = {_format_sizes(row[key] for row in rows)}" for key in ("n", "p"))
    title = ", ".join([f"{estimators} on {_name_designs(rows)}", *sizes])
    is_name_informative = name != "study" and name.replace("_", " ") not in title.replace("_", " ")
    return to_single_line(
        f"{name}: {title}" if is_name_informative else title[0].upper() + title[1:]
    )


def _name_estimator(cell: Row) -> str:
    words = (
        [cell["penalty"]]
        if cell["loss"] in IMPLICIT_LOSS_NAMES
        else [cell["loss"], cell["penalty"]]
    )
    return " ".join(words).replace("_", " ")


def _name_designs(cells: list[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(_name_table(cell) or cell["design"] for cell in cells))
    text = _join_values(names, "designs")
    if len(names) > _MAX_LISTED_VALUES or any(map(_name_table, cells)):
        return text
    return f"the {text} design{'s' * (len(names) > 1)}"


def _name_table(cell: Row) -> str | None:
    if cell.get("design.table.table_rows") is None:
        return None
    name = PurePath(cell.get("design.table.path") or "your table").name
    target = cell.get("design.table.target")
    return f"{name} (target {target})" if target and target != "target" else name


def _join_values(values: Iterable[str], plural_noun: str) -> str:
    *others, last = dict.fromkeys(values)
    if len(others) >= _MAX_LISTED_VALUES:
        return f"{len(others) + 1} {plural_noun}"
    return f"{', '.join(others)} and {last}" if others else last


def _format_sizes(sizes: Iterable[int]) -> str:
    distinct = sorted(set(sizes))
    return formatting.format_range(distinct[0], distinct[-1])


def describe_data(cells: pd.DataFrame) -> list[str]:
    """Return, for each table, its file and size, n, and whether its labels are real."""
    sizes_by_table: dict[tuple[str, str], list[int]] = {}
    for cell in formatting.to_records(cells[cells["requested"].astype(bool)]):
        if (row_count := cell.get("design.table.table_rows")) is None:
            continue
        path = cell.get("design.table.path") or "Your table"
        labels = f"simulated labels ({cell['labels']}), since no design.table.target is set"
        if cell["labels"] == "real":
            kind = "two classes" if cell["classes"] else "scaled to variance 1"
            labels = f"real labels (target {cell['design.table.target']}, {kind})"
        table = f"{path}: {int(row_count):,} rows, {cell['p']:,} columns"
        sizes_by_table.setdefault((table, labels), []).append(cell["n"])
    return [
        to_single_line(f"{table}; n = {', '.join(map(str, sorted(set(sizes))))}; {labels}.")
        for (table, labels), sizes in sizes_by_table.items()
    ]
