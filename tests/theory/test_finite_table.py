"""The Gaussian theory of a finite table, against check values, per-row equations and simulation."""

from dataclasses import replace

import numpy as np
import pytest
from theory.helpers import make_ar1, make_noise, predict_path
from theory.per_row_cases import build_digits_table, simulate_table, standardize

from raysweep.model.asymptotic_models import CorrelatedModel
from raysweep.model.losses import Absolute, Huber, Logistic, Squared
from raysweep.model.noise import Noise
from raysweep.model.penalties import ElasticNet, Lasso, Ridge
from raysweep.model.table_model import TableModel
from raysweep.theory import dispatch, table_twin
from raysweep.theory.per_row import dispatch as per_row

LAM = np.array([0.05, 1.0])


def predict_twin(table, loss, penalty, lam=LAM):
    assert table_twin.is_supported(table, loss, penalty)
    return dispatch.compute_prediction(table, loss, penalty, lam, intercept=table.intercept)


def build_correlated_table(row_count, p, n, placement_count=1, **fields):
    rng = np.random.default_rng(0)
    X = standardize(rng.normal(size=(row_count, p)) @ np.linalg.cholesky(make_ar1(0.9, p)).T)
    signal = (np.arange(p) < p // 2) / n**0.5
    signals = np.column_stack([rng.permutation(signal) for _ in range(placement_count)])
    return replace(TableModel(n, X, False, True, "linear", None, signals, make_noise(1)), **fields)


def test_finite_table_matches_check_values():
    table = build_digits_table("numeric", is_gaussian=True)
    values = predict_twin(table, Squared(), Ridge(), np.array([0.01, 1])).values
    assert values["test_error"] == pytest.approx([0.755549, 0.620075], abs=1e-6)
    assert set(values) == {"test_error", "train_error", "objective", "support"}


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("labels", "loss", "fields"),
    [
        ("numeric", Squared(), {"replace": True}),
        ("numeric", Huber(0.5), {}),
        ("linear", Squared(), {"replace": True}),
        ("linear", Absolute(), {"noise": Noise("exponential")}),
        ("sign", Logistic(), {}),
        ("logistic", Squared(), {}),
    ],
)
def test_finite_table_ridge_matches_per_row_equations(labels, loss, fields, intercept):
    table = build_digits_table(labels, 120, 200, is_gaussian=True, intercept=intercept, **fields)
    actual = predict_twin(table, loss, Ridge()).values
    for name, expected in per_row.compute_prediction(table, loss, Ridge(), LAM).values.items():
        assert actual[name] == pytest.approx(expected, rel=5e-3), name


def test_finite_table_tends_to_fresh_rows():
    table = build_correlated_table(50, 10, 20)
    fresh = CorrelatedModel(
        20, table.signals[:, 0] * 20**0.5, table.X.T @ table.X / 50, table.noise
    )
    actual = predict_twin(replace(table, X=np.tile(table.X, (2000, 1))), Huber(1), Ridge()).values
    for name, expected in predict_path(fresh, Huber(1), Ridge(), LAM).values.items():
        assert actual[name] == pytest.approx(expected, rel=1e-3), name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "loss", "penalty"),
    [
        (build_correlated_table(200, 80, 120, 100, intercept=True), Squared(), Lasso()),
        (build_correlated_table(60, 80, 40), Squared(), ElasticNet()),
        (build_correlated_table(100, 60, 120, replace=True), Squared(), Lasso()),
        (build_correlated_table(200, 60, 120, labels="sign"), Logistic(), Lasso()),
        (build_digits_table("numeric", 150, 300, is_gaussian=True), Squared(), Lasso()),
    ],
    ids=["placements", "wide", "replacement", "class_labels", "target"],
)
def test_finite_table_matches_twin_simulation(table, loss, penalty):
    values = predict_twin(table, loss, penalty, np.array([0.3])).values
    for name, (mean, error) in simulate_table(table, loss, penalty, [0.3], 100).items():
        assert abs(values[name] - mean) <= 3.5 * error + 0.015 * mean, name


def test_finite_table_recovers_noiseless_signal_at_zero_lambda():
    table = build_correlated_table(60, 10, 30, noise=make_noise(0))
    values = predict_twin(table, Squared(), Ridge(), np.zeros(1)).values
    assert (values["recovery"][0], values["test_error"][0]) == (1, 0)


def test_finite_table_has_infinite_error_at_interpolation_threshold():
    table = build_correlated_table(60, 10, 11, intercept=True)
    assert predict_twin(table, Squared(), Ridge(), np.zeros(1)).values["test_error"][0] == np.inf


def test_dispatch_sends_class_target_to_per_row_equations():
    table = build_digits_table("classes", row_count=200, is_gaussian=True)
    actual = dispatch.compute_prediction(table, Logistic(), Ridge(), LAM)
    expected = per_row.compute_prediction(table, Logistic(), Ridge(), LAM)
    assert actual.values["test_error"] == pytest.approx(expected.values["test_error"])
