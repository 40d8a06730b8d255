"""The sentences on the cause of a gap claim only what the numbers support."""

import pandas as pd
import pytest

from raysweep.report.explanations import explain_verdicts
from raysweep.report.subject import describe_data, format_title

CELL = {"cell": "a", "twin_cell": "b", "metric": "estimation_risk", "classes": False}


def explain_gap(reference="twin", cell=CELL, **values):
    row = {"metric": "estimation_risk", "reference": reference, "verdict": "differs"}
    row |= {"gap": 0.25, "low": 0.24, "high": 0.26}
    row |= dict.fromkeys(("predicted_gap", "twin_gap", "twin_low", "twin_high")) | values
    return explain_verdicts(cell, {reference: row}).get(reference)


@pytest.mark.parametrize(
    ("predicted_gap", "expected"),
    [
        (0.248, "predict +24.8% of the +25.0%"),
        (0.1, "predict only +10.0% of the +25.0%; the rest is unexplained"),
        (0.01, "do not explain the +25.0%: they predict +1.0%"),
        (-0.25, "do not explain the +25.0%: they predict -25.0%"),
        (0.6, "do not explain the +25.0%: they predict +60.0%"),
    ],
)
def test_explanation_follows_predicted_gap(predicted_gap, expected):
    assert explain_gap(predicted_gap=predicted_gap) == f"unequal column and row norms {expected}"


def test_explanation_without_prediction_claims_no_cause():
    assert "unknown" in explain_gap()
    assert "(Too large)" in explain_gap(cell=CELL | {"no_own_theory": "Too large."})
    assert explain_gap(verdict="agrees", predicted_gap=0.25) is None


def test_explanation_separates_finite_size_bias():
    shared = {"twin_gap": 0.23, "twin_low": 0.2, "twin_high": 0.26, "predicted_gap": 0.0}
    assert "twin misses the theory too (+23.0%" in explain_gap("theory", **shared)
    assert "finite-size" not in explain_gap("twin", **shared)
    assert "finite-size" not in explain_gap("theory", **shared | {"twin_low": -0.1})
    assert "finite-size" not in explain_gap("theory", **shared | {"twin_gap": 0.03})
    assert "finite-size" in explain_gap("theory", CELL | {"twin_cell": "a"})


def make_cells(**columns):
    values = {"requested": True, "design": "functional", "loss": "squared", "n": 500, "p": 300}
    return pd.DataFrame(values | {"penalty": ["lasso", "ridge"], "classes": False} | columns)


def test_title_names_estimators_design_and_sizes():
    expected = "Lasso and ridge on the functional design, n = 500, p = 300"
    assert (
        format_title("study", make_cells()) == format_title("functional", make_cells()) == expected
    )
    assert format_title("pilot", make_cells()).startswith("pilot: lasso and ridge on")


@pytest.mark.parametrize(("labels", "phrase"), [("real", "real labels"), ("sign", "simulated")])
def test_data_description_names_file_size_and_labels(labels, phrase):
    keys = {"path": "data/cohort.csv", "table_rows": 5000, "target": "bmi"}
    table = {f"design.table.{key}": value for key, value in keys.items()}
    (line,) = describe_data(make_cells(n=[100, 200], labels=labels, **table))
    assert line.startswith("data/cohort.csv: 5,000 rows, 300 columns; n = 100, 200;")
    assert phrase in line and describe_data(make_cells()) == []
