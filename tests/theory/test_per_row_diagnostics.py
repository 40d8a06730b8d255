"""The diagnostics of a table, on tables with a known cause of their gap."""

from dataclasses import replace

import numpy as np
import pytest
from theory.per_row_cases import build_digits_table, standardize

from raysweep import Logistic, Squared
from raysweep.model.penalties import Ridge
from raysweep.theory.per_row.diagnostics import compute_diagnostics
from raysweep.theory.per_row.dispatch import compute_prediction


def build_table(X):
    signals = np.random.default_rng(1).normal(size=(X.shape[1], 60)) / X.shape[1] ** 0.5
    return replace(build_digits_table("linear", 60), X=standardize(X), signals=signals)


def diagnose_table(X, metric="prediction_risk"):
    frequencies = np.mean(X != 0, axis=0)
    diagnostics = compute_diagnostics(build_table(X), Squared(), Ridge(), 0.05, metric, frequencies)
    kinds = "nothing", "top_rows", "min_frequency", "row", "column"
    return {kind: [row for row in diagnostics if row.kind == kind] for kind in kinds}


def test_diagnostics_rare_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 30))
    X[:, 20:] *= rng.permuted(np.tile(np.arange(500)[:, None] < 10, 10), axis=0)
    result = diagnose_table(X)
    assert [row.position for row in result["column"]] == list(range(20, 30))
    assert result["nothing"][0].predicted_gap > 0.3
    (removal,) = result["min_frequency"]
    assert (removal.score, removal.removed_count) == (0.05, 10)
    assert abs(removal.predicted_gap) < 0.03


def test_diagnostics_outlying_rows():
    X = np.random.default_rng(0).normal(size=(500, 30))
    X[[3, 50, 51, 200, 499]] *= 10
    result = diagnose_table(X)
    assert {row.position for row in result["row"][:5]} == {3, 50, 51, 200, 499}
    assert not result["column"] and not result["min_frequency"]
    assert result["top_rows"][0].removed_count == 5
    assert abs(result["top_rows"][0].predicted_gap) < 0.03
    own, gaussian = (
        compute_prediction(table, Squared(), Ridge(), np.array([0.05])).values["prediction_risk"]
        for table in (build_table(X), replace(build_table(X), is_gaussian=True))
    )
    assert own / gaussian > 1.3
    assert result["nothing"][0].predicted_gap == pytest.approx(own / gaussian - 1, abs=0.02)


@pytest.mark.parametrize(("loss", "metric"), [(Squared(), "max_error"), (Logistic(), "test_error")])
def test_diagnostics_without_prediction(loss, metric):
    table = build_digits_table("numeric", row_count=300)
    assert compute_diagnostics(table, loss, Ridge(), 1, metric, np.ones(table.X.shape[1])) == []


def test_diagnostics_removal_leaves_no_held_out_row():
    table = build_digits_table("numeric", n=299, row_count=300)
    frequencies = np.ones(table.X.shape[1])
    diagnostics = compute_diagnostics(table, Squared(), Ridge(), 1, "test_error", frequencies)
    assert {row.kind for row in diagnostics} == {"nothing", "row"}
