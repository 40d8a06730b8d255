"""The `cells` table, and the key columns with which every table of a study begins."""

import json
from collections.abc import Iterable
from typing import Any

import pandas as pd

from raysweep.config.spec import StudySpec
from raysweep.redact import redact_text
from raysweep.report.names import IMPLICIT_LOSS_NAMES

KEY_COLUMNS = ("design", "covariance", "penalty", "loss", "n", "p")
# `lam` is a column of the other tables, so the column of the grid needs a different name.
_COLUMN_NAMES = {"lam": "lam_grid"}


def get_swept_columns(spec: StudySpec) -> tuple[str, ...]:
    return tuple(_COLUMN_NAMES.get(key, key) for key in spec.swept_keys)


def format_cell_label(spec: StudySpec, cell_id: str) -> str:
    """Return the design, estimator and swept values of a cell: "functional, lasso, n=400"."""
    parameters = spec.parameters[cell_id]
    tokens = [parameters["design"]]
    if "covariance" in spec.swept_keys:
        tokens.append(parameters["covariance"])
    if parameters["loss"] not in IMPLICIT_LOSS_NAMES or "loss" in spec.swept_keys:
        tokens.append(parameters["loss"])
    tokens.append(parameters["penalty"])
    short_names = [key.rpartition(".")[2] if key.count(".") > 1 else key for key in spec.swept_keys]
    for key, name in zip(spec.swept_keys, short_names, strict=True):
        if key not in KEY_COLUMNS[:4] and (value := parameters.get(key)) is not None:
            formatted = f"{value:.6g}" if isinstance(value, float) else _format_value(value)
            tokens.append(f"{name if short_names.count(name) == 1 else key}={formatted}")
    return ", ".join(tokens)


def build_parameter_table(spec: StudySpec) -> pd.DataFrame:
    """Return a row for each cell, with its key columns, label, leading metric and parameters."""
    plan = spec.plan
    cells, rows = plan.cells.values(), [spec.parameters[cell_id] for cell_id in plan.cells]
    leading = {cell.twin.id: plan.leading_metrics[cell.id] for cell in plan.requested_cells} | dict(
        plan.leading_metrics
    )

    def build_columns(keys: Iterable[str]) -> dict[str, Any]:
        return {_COLUMN_NAMES.get(k, k): _to_column([row.get(k) for row in rows]) for k in keys}

    return pd.DataFrame(
        {
            "cell": list(plan.cells),
            **build_columns([*KEY_COLUMNS, *spec.swept_keys]),
            "label": [format_cell_label(spec, cell.id) for cell in cells],
            "requested": [cell.id in plan.leading_metrics for cell in cells],
            "twin_cell": [
                cell.twin.id if cell.id in plan.leading_metrics else cell.id for cell in cells
            ],
            "classes": [cell.model.has_class_labels for cell in cells],
            "metric": [leading[cell.id] for cell in cells],
            **build_columns(dict.fromkeys(key for row in rows for key in row)),
        }
    )


def select_key_columns(cells: pd.DataFrame, swept: tuple[str, ...]) -> pd.DataFrame:
    return cells[list(dict.fromkeys(["cell", *KEY_COLUMNS, *swept]))]


def _to_column(values: list[Any]) -> Any:
    """Convert `values` to one dtype. Lists and values of mixed types become JSON text."""
    types = {type(value) for value in values if value is not None}
    if types and types <= {int, float}:
        is_integer = types == {int} and None not in values and all(abs(v) < 2**63 for v in values)
        return pd.array(values, dtype="int64" if is_integer else "float64").to_numpy()
    if types == {bool}:
        return pd.array(values, dtype="boolean") if None in values else values
    return pd.array([None if v is None else _format_value(v) for v in values], dtype="string")


def _format_value(value: Any) -> str:
    return redact_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
