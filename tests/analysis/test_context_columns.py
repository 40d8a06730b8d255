"""The columns that explain a gap or qualify an optimum, and their absence in older tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from analysis.cases import MARGIN, RISK, make_input, make_source

from raysweep.analysis.assemble import add_missing_columns
from raysweep.analysis.cell import compute_cell_result
from raysweep.metrics.base import TheoryCurve


def analyse_values(design, twin=None, theory=None, **metric_fields):
    theories = None if theory is None else {RISK: np.array(theory)}
    twin_source = None if twin is None else make_source(twin)
    inputs = make_input(make_source(design), theory=theories, twin=twin_source)
    inputs = replace(inputs, metrics=[replace(inputs.metrics[0], **metric_fields)])
    return inputs, compute_cell_result(inputs, MARGIN)


def draw_values(mean, sd=0.01, seed=0):
    return np.array(mean) + sd * np.random.default_rng(seed).standard_normal((100, len(mean)))


def test_context_columns_at_worst_lam():
    design, twin = draw_values([2.2, 5.5]), draw_values([2.1, 4.4], seed=1)
    own_theory = TheoryCurve(np.array([np.inf, 5.0]))
    _, result = analyse_values(design, twin, [2.0, 4.0], own_theory=own_theory)
    assert result.gaps["predicted_gap"] == pytest.approx([np.nan, 0.25] * 2, nan_ok=True)
    assert result.gaps["twin_gap"] == pytest.approx([0.05, 0.1] * 2, abs=0.002)
    assert result.verdicts["predicted_gap"] == pytest.approx([0.25, 0.25])
    assert all(result.verdicts["twin_low"] < 0.1) and all(result.verdicts["twin_high"] > 0.1)


@pytest.mark.parametrize(
    ("risk", "sd", "null_value", "expected"),
    [
        (84.6, 0.1, 85.4, False),
        (80, 0.1, 85.4, True),
        (80, 40, 85.4, None),
        (80, 0.1, None, None),
        (100, 0.1, 85.4, None),
    ],
)
def test_learned_relative_to_null_risk(risk, sd, null_value, expected):
    values = risk + sd * np.resize([-1.0, 1.0], (100, 1))
    optimum = analyse_values(values, null_value=null_value)[1].optimum
    assert optimum["learned"][0] is expected
    assert optimum["null_risk"] == pytest.approx([null_value or np.nan], nan_ok=True)


def test_learned_without_replicates_uses_theory():
    inputs, _ = analyse_values(draw_values([1, 1]), theory=[0.5, 0.9], null_value=1.0)
    result = compute_cell_result(replace(inputs, design=lambda: iter([])), MARGIN)
    assert result.optimum["learned"][0] is True


def test_add_missing_columns_typed_nulls():
    table = add_missing_columns("optimum", pd.DataFrame({"lam": [0.5]}))
    assert table.lam[0] == 0.5 and table.learned.dtype == "boolean"
    assert table[["null_risk", "learned", "sklearn_parameters"]].isna().all(axis=None)
    cells = add_missing_columns("cells", pd.DataFrame({"cell": ["a"]}))
    assert cells.no_own_theory.dtype == "string" and cells.no_own_theory.isna().all()
