"""Fit the exponents of a study's gaps in its swept keys, from the stored replicates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from raysweep import validation
from raysweep.analysis.exponents import (
    PowerLaw,
    draw_bootstrap_weights,
    fit_power_law,
    resample_means,
    select_lam_index,
)
from raysweep.analysis.inputs import AnalysisInput
from raysweep.analysis.tables import Tables
from raysweep.arrays import Array
from raysweep.config.keys import parse_factor
from raysweep.errors import InputError
from raysweep.metrics.base import CellMetric
from raysweep.report.formatting import get_cell_metric, to_records
from raysweep.store.parts import PartHeader
from raysweep.store.replicate_store import ReplicateStore

CRITICAL_KEY = "critical"
"""The row for the largest a such that the gap closes if the other key grows more slowly than nᵃ."""
_COLUMNS = ["metric", "lam", "key", "exponent", "low", "high", "constant", "fit_p_value", "cells"]


def fit_exponents(
    tables: Tables,
    store: ReplicateStore,
    headers: Mapping[str, tuple[PartHeader, int]],
    keys: Sequence[str],
    metric: str | None = None,
    lam: float | None = None,
) -> pd.DataFrame:
    """Return a row per group of cells and key. `Study.fit_exponents` describes the arguments."""
    cells = tables.cells[tables.cells["twin_cell"] != tables.cells["cell"]]
    if not keys or cells.empty or not cells["replicates"].all():
        raise InputError(
            "Exponents need at least one key, and replicates of a non-Gaussian design."
        )
    metric = validation.validate_choice(
        "metric", metric or tables.metric, tables.summary["metric"].unique()
    )
    factors = pd.concat([evaluate_factor(cells, key) for key in keys], axis=1)
    weights, definition = draw_bootstrap_weights(), get_cell_metric(to_records(cells)[0], metric)

    @cache
    def resample_cell(cell_id: str) -> Array:
        header, count = headers[cell_id]
        source = partial(store.iter_chunks, header, count)
        metrics = [CellMetric(definition)]
        inputs = AnalysisInput(
            lam=header.lam, metrics=metrics, leading_metric=metric, design=source
        )
        return resample_means(source, inputs, weights)

    group_keys, rows = _list_group_keys(tables, keys), []
    for _, group in cells[(factors > 0).all(axis=1)].groupby(group_keys, dropna=False, sort=False):
        grid = headers[group["cell"].iloc[0]][0].lam
        fits = _fit_group(group, factors.loc[group.index], grid, lam, metric, resample_cell)
        rows += [group[group_keys].iloc[0].to_dict() | fit for fit in fits]
    if not rows:
        raise InputError(f"No group of cells varies {' and '.join(keys)} independently.")
    return pd.DataFrame(rows, columns=[*group_keys, *_COLUMNS])


def evaluate_factor(cells: pd.DataFrame, key: str) -> pd.Series:
    """Return the values of "KEY" or "KEY - NUMBER". A block size is the resulting one."""
    name, offset = parse_factor(str(key))
    validation.validate_choice("numeric key", name, cells.select_dtypes("number").columns)
    resulting_size = name.removesuffix("block_size") + "block_columns"
    return (cells[resulting_size if resulting_size in cells else name] + offset).rename(key)


def _list_group_keys(tables: Tables, keys: Sequence[str]) -> list[str]:
    """Return the keys that distinguish fits: all but `keys`, p, and those that set a block size."""
    names = {parse_factor(key)[0] for key in keys} | {"p"}
    for name in [name for name in names if name.rpartition(".")[2].startswith("block_")]:
        names |= {f"{name.rpartition('.')[0]}.block_{suffix}" for suffix in ("size", "exponent")}
    candidates = dict.fromkeys(["design", "covariance", "penalty", "loss", *tables.swept])
    return [key for key in candidates if key not in names]


def _fit_group(
    cells: pd.DataFrame,
    factors: pd.DataFrame,
    grid: Array,
    lam: float | None,
    metric: str,
    resample_cell: Callable[[str], Array],
) -> Iterator[dict[str, Any]]:
    logarithms = np.log(factors.to_numpy())
    if np.linalg.matrix_rank(logarithms - logarithms.mean(axis=0), tol=1e-6) < factors.shape[1]:
        return
    is_absolute = get_cell_metric(to_records(cells)[0], metric).has_absolute_gaps
    pairs = [map(resample_cell, pair) for pair in cells[["cell", "twin_cell"]].to_numpy()]
    gaps = [design - twin if is_absolute else design / twin - 1 for design, twin in pairs]
    index = select_lam_index(gaps) if lam is None else int(np.abs(grid - lam).argmin())
    law = fit_power_law(factors.to_numpy(), np.stack([x[:, index] for x in gaps], axis=1))
    shared = {"metric": metric, "lam": grid[index], "cells": len(cells)}
    if law is None:  # The gaps cannot be told from 0.
        yield from (shared | {"key": key} for key in factors)
        return
    shared |= {"constant": law.sign * np.exp(law.parameters[0, 0]), "fit_p_value": law.fit_p_value}
    for key, values in _list_exponents(law, list(factors)).items():
        interval = zip(("exponent", "low", "high"), law.compute_interval(values), strict=True)
        yield shared | {"key": key} | dict(interval)


def _list_exponents(law: PowerLaw, keys: list[str]) -> dict[str, Array]:
    exponents = dict(zip(keys, law.parameters[:, 1:].T, strict=True))
    if len(keys) == 2 and "n" in keys:
        other = exponents[keys[1 - keys.index("n")]]
        if law.compute_interval(other)[1] > 0:
            exponents[CRITICAL_KEY] = -exponents["n"] / other
    return exponents
