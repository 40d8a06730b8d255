"""The schema of each table after its key columns, and the construction of rows as columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from raysweep.analysis.inputs import Columns

TEXT = "object"


def _declare_columns(names: str, dtype: str = "float64") -> dict[str, str]:
    return dict.fromkeys(names.split(), dtype)


def _declare_verdict_columns(reference: str) -> dict[str, str]:
    dtypes = {"verdict": TEXT, **_declare_columns("gap low high")}
    dtypes |= {"reason": TEXT, "replicates_needed": "Int64"}
    return {f"{reference}_{name}": dtype for name, dtype in dtypes.items()}


TUNED_MEAN_COLUMNS = {
    **_declare_columns("mean se"),
    "replicates": "int64",
    **_declare_columns("twin_mean twin_se theory theory_se own_theory"),
}
"""The columns that `tuned` has in common with `summary`."""
SCHEMAS: dict[str, dict[str, str]] = {
    "summary": {
        "lam": "float64",
        "metric": TEXT,
        **_declare_columns("mean se"),
        "replicates": "int64",
        **_declare_columns("theory theory_se twin_mean twin_se own_theory"),
        **_declare_columns("plain_mean plain_se twin_plain_mean twin_plain_se"),
        **_declare_columns("no_minimiser twin_replicates excluded twin_excluded", "int64"),
    },
    "verdicts": {
        **_declare_columns("metric reference verdict", TEXT),
        **_declare_columns("gap low high lam"),
        "reason": TEXT,
        "replicates_needed": "Int64",
        **_declare_columns("predicted_gap twin_gap twin_low twin_high"),
    },
    "gaps": {
        "metric": TEXT,
        "reference": TEXT,
        **_declare_columns("lam gap low high predicted_gap twin_gap twin_low twin_high"),
    },
    "optimum": {
        "metric": TEXT,
        **_declare_columns("lam risk se"),
        "at_edge": "bool",
        **_declare_columns("twin_lam twin_risk twin_se theory_lam theory_risk null_risk"),
        "learned": "boolean",
        **_declare_columns("sklearn_parameters glmnet_parameters", TEXT),
    },
    "tuned": {
        **_declare_columns("rule metric", TEXT),
        **TUNED_MEAN_COLUMNS,
        **_declare_columns("lam twin_lam theory_lam edge_fraction"),
        **_declare_verdict_columns("twin"),
        **_declare_verdict_columns("theory"),
    },
    "finite_size": {
        **_declare_columns("metric reference", TEXT),
        "lam": "float64",
        "cells": TEXT,
        **_declare_columns("limit low high slope exponent fit_p_value"),
        "closes": TEXT,
    },
    "distributions": {"quantity": TEXT, "source": TEXT, **_declare_columns("lam level value")},
    "failures": {"cause": TEXT, "count": "int64", "first_replicate": "int64"},
}


def build_columns(table_name: str, blocks: Iterable[Mapping[str, Any]]) -> Columns:
    """Concatenate blocks of rows. A block maps a column to an array, or to one value for all."""
    blocks = list(blocks)
    row_counts = [
        next((len(values) for values in block.values() if isinstance(values, np.ndarray)), 1)
        for block in blocks
    ]
    columns = {}
    for name, dtype in SCHEMAS[table_name].items():
        columns[name] = np.empty(
            sum(row_counts), dtype=object if dtype in ("Int64", "boolean") else dtype
        )
        start = 0
        for block, row_count in zip(blocks, row_counts, strict=True):
            columns[name][start : start + row_count] = block[name]
            start += row_count
    return columns
