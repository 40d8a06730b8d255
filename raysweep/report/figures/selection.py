"""Select the rows of a figure, and group them by the keys that vary."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from raysweep import validation
from raysweep.analysis.tables import Tables
from raysweep.errors import InputError
from raysweep.metrics.margins import Margin
from raysweep.report import formatting, sample_sizes, specs
from raysweep.report.figures.labels import Labels
from raysweep.report.formatting import Row, format_number, format_value

_CATEGORICAL_KEYS = (*specs.OPTION_KEYS, "study")
_NON_KEY_COLUMNS = (*formatting.NON_PARAMETER_COLUMNS, "twin_cell", "classes", "metric")
_LAM_RTOL = 5e-3  # A λ that is rounded to three digits still matches its grid value.
# For each summary column, the column of `optimum` that replaces it at the best λ.
_OPTIMUM_COLUMNS = {"mean": "risk", "twin_mean": "twin_risk", "theory": "theory_risk"}
_OPTIMUM_COLUMNS |= {"se": "se", "twin_se": "twin_se"}


def list_keys(tables: Tables) -> list[str]:
    """Return the keys that a figure can use: those of every table, and any other that varies."""
    cells = formatting.select_requested(tables).drop(columns=[*_NON_KEY_COLUMNS], errors="ignore")
    varying_keys = [key for key in cells if cells[key].nunique() > 1]
    return list(dict.fromkeys(["lam", *tables.swept, *specs.FIXED_KEYS, *varying_keys]))


def is_quotient(tables: Tables, key: Any) -> bool:
    """Return whether `key` has the form "a/b", for two numeric columns of `cells`."""
    parts, cells = str(key).split("/"), tables.cells
    return len(parts) == 2 and all(part in cells and is_numeric(cells[part]) for part in parts)


def add_key_columns(tables: Tables, data: pd.DataFrame, keys: Iterable[str]) -> pd.DataFrame:
    """Add to `data` those of `keys` that it lacks: columns of `cells`, or their quotients."""
    for key in keys:
        if key not in data:
            cells = tables.cells.set_index("cell")
            values, *divisors = (data["cell"].map(cells[part]) for part in key.split("/"))
            for divisor in divisors:
                values = values / divisor.where(divisor != 0)
            data = data.assign(**{key: values})
    return data


def find_common_margin(tables: Tables, data: pd.DataFrame) -> Margin:
    """Return the smallest margin of the cells and metrics in `data`.

    It is absolute if all of theirs are. In a comparison of studies, `cells` has each one's margin.
    """
    cells = tables.cells[tables.cells["cell"].isin(data["cell"])]
    cells_by_id = {cell["cell"]: cell for cell in formatting.to_records(cells)}
    margins = []
    for cell_id, name in data[["cell", "metric"]].drop_duplicates().to_numpy():
        metric = formatting.get_cell_metric(cell := cells_by_id[cell_id], name)
        margins.append(
            (metric.get_margin(cell.get("margin", tables.margin)), metric.has_absolute_gaps)
        )
    values, kinds = zip(*margins or [(tables.margin, False)], strict=True)
    return Margin(min(values), all(kinds))


def is_numeric(values: pd.Series) -> bool:
    """Return whether `values` belong on a numeric axis."""
    return is_numeric_dtype(values) and not is_bool_dtype(values)


def filter_rows(tables: Tables, data: pd.DataFrame, where: Any) -> pd.DataFrame:
    """Return the rows in which each key of the mapping `where` has one of its given values."""
    for key, requested in (where or {}).items():
        valid_keys = [name for name in list_keys(tables) if name in data or name in tables.cells]
        validation.validate_choice("key in where", key, valid_keys)
        data = add_key_columns(tables, data, [key])
        masks = [_match_rows(data, key, value) for value in validation.to_tuple(requested)]
        if not masks:
            raise InputError(f"where[{key!r}] must hold at least one value; got {requested!r}.")
        data = data[np.any(masks, axis=0)]
    return data


def _match_rows(data: pd.DataFrame, key: str, requested: Any) -> pd.Series:
    """Return the mask of the rows whose `key` matches `requested`, or raise InputError."""
    available = data[key].dropna().unique()
    if key == "lam" and len(available):
        distances = (data["lam"] - validation.validate_number("lam", requested, 0)).abs()
        # Cells can have different grids, so each has its own nearest value.
        mask = distances == distances.groupby(data["cell"]).transform("min")
        if (mask := mask & (distances <= _LAM_RTOL * requested)).any():
            return mask
        nearest = np.sort(available[np.abs(available - requested).argsort()[:2]])
        choices = " and ".join(map(format_number, nearest))
        raise InputError(f"lam={requested} is not on the study's grid; nearest: {choices}.")
    if matches := [value for value in available if format_value(value) == format_value(requested)]:
        return data[key].isin(matches[:1])
    choices = formatting.format_values(available, 12) or "none"
    raise InputError(f"No cell has {key}={requested!r}; its values are: {choices}.")


def list_drawable_cells(tables: Tables, where: Any = None) -> list[Row]:
    """Return the requested cells that match `where` and have a mean or a theory to draw."""
    summary = formatting.select_leading(tables, tables.summary)
    cell_ids = summary["cell"][summary["mean"].notna() | summary["theory"].notna()].unique()
    cells = filter_rows(tables, formatting.select_requested(tables), where)
    return list(formatting.to_records(cells[cells["cell"].isin(cell_ids)]))


def select_metric(tables: Tables, metric: str, cell_id: str | None = None) -> pd.DataFrame:
    """Return the summary rows of `metric`, for all cells or only for `cell_id`.

    They have the columns of `sample_sizes.get_summary` and these: `null_value`, the null
    estimator's value; `twin_id`; and `twin_point` and `theory_point`, which are equal in rows that
    hold the same point of the same twin.
    """
    data = tables.summary
    data = data if cell_id is None else data[data["cell"] == cell_id]
    validation.validate_choice("metric", metric, data["metric"].unique())
    data = sample_sizes.get_summary(replace(tables, summary=data[data["metric"] == metric]))
    optimum = tables.optimum[tables.optimum["metric"] == metric].set_index("cell")
    null_values = data["cell"].map(optimum["null_risk"]) if "null_risk" in optimum else np.nan
    # A comparison of studies appends "#" and a number to an id that occurs in several of them.
    twin_ids = tables.cells.set_index("cell")["twin_cell"].map(lambda key: key.partition("#")[0])
    data = data.assign(null_value=null_values, twin_id=data["cell"].map(twin_ids))
    points = data["twin_id"].astype(str) + "@" + data["lam"].astype(str)
    return data.assign(twin_point=points, theory_point=points)


def select_gaps(tables: Tables, summary: pd.DataFrame, references: Sequence[str]) -> pd.DataFrame:
    """Return the gaps at the rows of one metric's `summary`, with NaN where a gap is missing."""
    gaps = tables.gaps[tables.gaps["cell"].isin(summary["cell"].unique())]
    gaps = gaps[gaps["metric"].isin(summary["metric"].unique())]
    available = [name for name in references if gaps["reference"].isin([name]).any()]
    if not available:
        return gaps[:0]
    rows = pd.concat([summary.filter(gaps.columns).assign(reference=name) for name in available])
    keys = ["cell", "reference", "lam"]
    values = gaps.filter([*keys, "gap", "low", "high", "predicted_gap"])
    rows = rows.merge(values, on=keys, how="left")
    return sample_sizes.add_gap_counts(replace(tables, summary=summary), rows)


def select_lam(tables: Tables, data: pd.DataFrame, lam: float | str) -> pd.DataFrame:
    """Return the rows at `lam`, or at each cell's best λ if `lam` is "best".

    At the best λ, the leading metric's values come from `optimum`. There, design, twin and theory
    each have their own best λ, and the minimum of noisy means is corrected for selection bias.
    """
    specs.validate_lam("lam", lam)
    if lam != "best":
        return filter_rows(tables, data, {"lam": lam})
    if not formatting.has_lam_paths(data):
        return data
    optimum = tables.optimum.set_index("cell")
    best_lam = data["cell"].map(optimum["lam"].fillna(optimum["theory_lam"]))
    rows = data[data["lam"] == best_lam.astype(float)].copy()
    if "mean" in rows:
        is_leading = rows.index.isin(formatting.select_leading(tables, rows).index)
        for column, source in _OPTIMUM_COLUMNS.items():
            rows[column] = rows[column].mask(is_leading, rows["cell"].map(optimum[source]))
        for column in ("twin_point", "theory_point"):
            rows[column] = rows[column].mask(is_leading, rows["twin_id"])
        # The design's own theory, like the others, is read at the λ that is best for it.
        cell = formatting.index_cells(tables)[data["cell"].iloc[0]]
        metric = formatting.get_cell_metric(cell, data["metric"].iloc[0])
        sign = -1 if metric.higher_is_better else 1
        own_optima = sign * (sign * data["own_theory"]).groupby(data["cell"]).min()
        rows["own_theory"] = rows["own_theory"].mask(is_leading, rows["cell"].map(own_optima))
        twin_rows = data[data["lam"] == data["cell"].map(optimum["twin_lam"])].set_index("cell")
        for column in sample_sizes.COUNT_COLUMNS["twin"]:
            counts = rows["cell"].map(twin_rows[column])
            rows[column] = rows[column].mask(is_leading & counts.notna(), counts)
    return rows


def choose_x_key(tables: Tables, data: pd.DataFrame, assigned: Sequence[str] = ()) -> str | None:
    """Choose a swept key for the x axis, preferring a numeric key with many values."""

    def get_priority(key: str) -> tuple[bool, int]:
        # p varies with both n and ratio, so it would always have the most values.
        is_derived = key == "p" and "ratio" in tables.swept
        return is_numeric(data[key]), 0 if is_derived else data[key].nunique()

    keys = [key for key in _sort_keys(tables) if key not in assigned and data[key].nunique() > 1]
    return max(keys, key=get_priority, default=None)


def _sort_keys(tables: Tables) -> list[str]:
    """Return the swept keys, with "p" last."""
    return sorted(tables.swept, key=lambda key: key == "p")


def find_varying_keys(
    tables: Tables, data: pd.DataFrame, assigned: Sequence[str], x: str = ""
) -> list[str]:
    """Return the keys that are needed, in addition to `assigned`, to distinguish all cells.

    No two cells may share a point, and no two values of a categorical key may share a curve.
    """
    cells = data.drop_duplicates("cell")
    # λ distinguishes cells only if each cell has a single λ.
    ignored = ["lam"] if formatting.has_lam_paths(data) else []
    initial_keys = [part for key in assigned if key not in ignored for part in key.split("/")]
    cells = add_key_columns(tables, cells, initial_keys)
    added_keys: list[str] = []
    for key in [*_sort_keys(tables), "cell"]:
        keys = [k for k in initial_keys + added_keys if k != x or key not in _CATEGORICAL_KEYS]
        is_candidate = key not in initial_keys + ignored
        if is_candidate and _count_groups(cells, [*keys, key]) > _count_groups(cells, keys):
            added_keys.append(key)
    return added_keys


def _count_groups(cells: pd.DataFrame, keys: list[str]) -> int:
    return len(cells.drop_duplicates(keys)) if keys else 1


def group_rows(
    data: pd.DataFrame, keys: Sequence[str], labels: Labels
) -> tuple[list[str], np.ndarray]:
    """Group `data` by `keys`. Return the labels of the groups and the group index of each row."""
    if not keys:
        return [""], np.zeros(len(data), int)
    columns = [data[key] for key in keys]
    codes = [pd.factorize(c, sort=is_numeric(c), use_na_sentinel=False)[0] for c in columns]
    _, first_rows, indices = np.unique(codes, axis=1, return_index=True, return_inverse=True)
    names = [
        ", ".join(labels.format_assignment(key, row[key]) for key in keys if row[key] is not None)
        for row in formatting.to_records(data[list(keys)].iloc[first_rows])
    ]
    return [name or "others" for name in names], indices.ravel()
