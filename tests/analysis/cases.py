"""Replicate sources and analysis inputs, built from plain arrays."""

import numpy as np
import pandas as pd

from raysweep.analysis.cell import compute_cell_result
from raysweep.analysis.inputs import AnalysisInput
from raysweep.metrics import get_metric
from raysweep.metrics.base import CellMetric, TheoryCurve
from raysweep.replicates import OK, Replicates

RISK = "estimation_risk"
MARGIN = 0.05


def make_source(values, controls=None, status=None, causes=None, coordinates=None, chunk_size=1024):
    """Return a source of `values`: the estimation risk (replicate × λ), or such arrays by name."""
    values = values if isinstance(values, dict) else {RISK: values}
    shape = next(iter(values.values())).shape
    controls = np.zeros((*shape, 0)) if controls is None else controls
    status = np.full(shape, OK) if status is None else status

    def iterate_chunks():
        for start in range(0, shape[0], chunk_size):
            rows = slice(start, start + chunk_size)
            is_ok = status[rows] == OK
            yield Replicates(
                indices=np.arange(shape[0])[rows],
                status=status[rows],
                values={name: np.where(is_ok, v[rows], np.nan) for name, v in values.items()},
                controls=np.where(is_ok[..., None], controls[rows], np.nan),
                causes=causes or {},
                coordinates=coordinates if coordinates and start == 0 else {},
            )

    return iterate_chunks


def make_input(
    design, theory=None, theory_se=np.nan, constant=(), is_mean_infinite=False, **fields
):
    """Return an input at λ = 1, 2, … for the metrics of the source `design`.

    `theory` maps metric names to curves, and `constant` lists the constant metrics.
    """
    chunk = next(design())
    curves = {name: TheoryCurve(mean, theory_se) for name, mean in (theory or {}).items()}
    metrics = [
        CellMetric(
            get_metric(name),
            is_constant=name in constant,
            is_mean_infinite=is_mean_infinite,
            theory=curves.get(name),
        )
        for name in chunk.values
    ]
    lam, leading_metric = np.arange(1.0, chunk.status.shape[1] + 1), next(iter(chunk.values))
    return AnalysisInput(
        lam=lam, metrics=metrics, leading_metric=leading_metric, design=design, **fields
    )


def compute_table(name, design, **fields):
    return pd.DataFrame(getattr(compute_cell_result(make_input(design, **fields), MARGIN), name))


def compute_verdict(design, **fields):
    """Return the row of `verdicts`, which must have exactly one."""
    (row,) = compute_table("verdicts", design, **fields).itertuples()
    return row
