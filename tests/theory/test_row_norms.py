"""The prediction from the law of the row norm, against explicit row types and simulation."""

import numpy as np
import pytest
from support import build_first_cell

from raysweep.execution.prediction_cache import prepare_theory_input
from raysweep.execution.tasks import run_theory
from raysweep.model.row_norms import RowNormModel, compute_row_norm_laws
from raysweep.theory.metrics import INTERCEPT
from raysweep.theory.prediction import NoTheory, Prediction
from raysweep.theory.row_norms import apply_effect

SIZES = "n=60 p=40 lam=[0.05,0.5]"


def predict_cell(overrides):
    """Return the twin's prediction and the design's."""
    cell = build_first_cell(f"{SIZES} {overrides}".split())
    theory, own = (run_theory(prepare_theory_input(x)) for x in (cell.twin, cell))
    return theory, own if isinstance(own, Prediction) else apply_effect(own, theory)


@pytest.mark.parametrize(
    "overrides",
    [
        "penalty=lasso",
        "penalty=ridge lam=[0,0.1]",
        "penalty=elastic_net loss=huber",
        "penalty=lasso intercept=true",
        "penalty=ridge loss=logistic labels=logistic",
        "penalty=lasso loss=hinge labels=sign",
    ],
)
def test_scaled_rows_equal_explicit_row_types(overrides):
    cell = build_first_cell(f"{SIZES} design=elliptical {overrides}".split())
    expected = run_theory(prepare_theory_input(cell))
    twin_model, *arguments = twin_input = prepare_theory_input(cell.twin)
    effect = run_theory((RowNormModel(twin_model, compute_row_norm_laws(cell.model)), *arguments))
    actual = apply_effect(effect, run_theory(twin_input))
    assert actual.status == expected.status == ("ok", "ok")
    expected.values.pop(INTERCEPT, None)
    for name, values in expected.values.items():
        np.testing.assert_allclose(actual.values[name], values, 1e-4, 1e-7, err_msg=name)


@pytest.mark.slow
def test_full_covariance_matches_ridge_simulation():
    overrides = "design=elliptical covariance=ar1 penalty=ridge n=200 p=80 lam=0.05"
    population = build_first_cell(overrides.split()).model.create_population()
    risks = []
    for sample in map(population.draw_sample, range(300)):
        coef = np.linalg.solve(sample.X.T @ sample.X + 200 * 0.05 * np.eye(80), sample.y @ sample.X)
        risks.append(np.sum((coef - sample.beta) ** 2))
    theory, own = (x.values["estimation_risk"][0] for x in predict_cell(overrides))
    assert own == pytest.approx(np.mean(risks), rel=0.04)
    assert own > 1.2 * theory


@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
def test_gap_of_blocks_matches_measured_value(penalty):
    overrides = "design=functional design.functional.block_size=20 n=200 p=120 lam=0.05"
    theory, own = predict_cell(f"{overrides} penalty={penalty}")
    gap = own.values["estimation_risk"][0] / theory.values["estimation_risk"][0] - 1
    assert gap == pytest.approx({"lasso": 0.09, "ridge": 0.055}[penalty], abs=0.012)


@pytest.mark.parametrize(
    "overrides",
    [
        "design=iid design.iid.law=gaussian covariance=ar1 p=20 signal.placement=random",
        "design=lindeberg design.lindeberg.swapped=1 penalty=lasso outputs=2",
    ],
)
def test_gaussian_law_predicts_no_gap(overrides):
    theory, own = predict_cell(overrides)
    for name, values in own.values.items():
        np.testing.assert_allclose(values, theory.values[name], 1e-6, 1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("overrides", "measured"),
    [
        ("design=iid design.iid.law=sparse design.iid.density=0.05", [5.3, 1.4, -1.6, -1.6]),
        (
            "design=signed_basis design.signed_basis.block_size=20 n=200 p=120",
            [1.2, 1.5, -0.4, -0.8],
        ),
    ],
)
def test_lasso_gap_of_sparse_entries_matches_measured_value(overrides, measured):
    """The measured gaps are from 1,000 replicates, and their 95% bands are about ±0.9 points."""
    theory, own = predict_cell(f"n=100 p=200 lam=[0.05,0.2,0.6,1.5] penalty=lasso {overrides}")
    for name in ("estimation_risk", "prediction_risk"):
        assert 100 * (own.values[name] / theory.values[name] - 1) == pytest.approx(measured, abs=1)


def test_independent_windows_keep_the_twin_equations():
    overrides = "design=convolution design.convolution.base=iid design.convolution.shared=false"
    cell = build_first_cell(f"{SIZES} {overrides} penalty=ridge n=300 p=200".split())
    theory, effect = (run_theory(prepare_theory_input(x)) for x in (cell.twin, cell))
    for name in ("estimation_risk", "train_error"):
        np.testing.assert_allclose(effect.twin.values[name], theory.values[name], 0.08)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("design=convolution design.convolution.base=iid", "dependent"),
        ("design=functional outputs=2 penalty=group_lasso", "group lasso"),
        ("design=time_series design.time_series.base=iid", "depend on each other"),
        ("design=random_features p=2001", "p = 2,000"),
    ],
)
def test_unsupported_design_has_reason(overrides, expected):
    result = prepare_theory_input(build_first_cell(f"{SIZES} {overrides}".split()))
    assert isinstance(result, NoTheory) and expected in result.reason
