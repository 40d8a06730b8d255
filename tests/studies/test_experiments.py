"""End-to-end studies: the paper's findings, and each model's simulation against its theory."""

import numpy as np
import pytest

import raysweep
from raysweep.config.registry import ConfigRegistry
from raysweep.runner import build_validated_spec
from raysweep.simulation.batch import simulate_batch

pytestmark = pytest.mark.slow


@pytest.fixture
def run_study(tmp_path):
    settings = ["ray.workers=0", "mlflow.uri=off", f"output={tmp_path}"]
    return lambda command: raysweep.run(*command.split(), *settings)


def list_verdicts(study, metric=None):
    rows = study.verdicts[study.verdicts["metric"] == (metric or study.tables.metric)]
    return rows["verdict"].tolist()


def test_functional_experiment_agrees(run_study):
    study = run_study("+experiment=functional")
    assert list_verdicts(study, "estimation_risk") == ["agrees"] * 4
    assert "differs" not in set(study.verdicts["verdict"])


def test_counterexample_differs_and_matches_own_theory(run_study):
    study = run_study("+experiment=counterexample n=300 replicates=100 lam=log:0.05:5:6")
    assert list_verdicts(study) == ["differs"] * 4
    risk = study.summary.query("metric == 'estimation_risk'")
    assert np.all(np.abs(risk["mean"] - risk["own_theory"]) < 0.01 * risk["mean"] + 4 * risk["se"])


def test_random_features_agree_with_equivalent(run_study):
    command = "design.random_features.widths=[0.8,1.2] n=200 ratio=1.25 lam=[0.05,0.4]"
    study = run_study(f"+experiment=random_features {command} penalty=[lasso,ridge] replicates=300")
    assert list_verdicts(study, "prediction_risk") == ["agrees"] * 4


SIGNAL = "signal.values=[0,3,-1] signal.weights=[0.5,0.2,0.3]"
MODELS = {
    "diagonal": "covariance=uniform_blocks ratio=1.3 penalty=[lasso,elastic_net,ridge]",
    "strong_weak": "covariance=strong_weak signal.placement=weakest ratio=1.5",
    "ar1": "covariance=ar1 covariance.ar1.correlation=0.7 penalty=[elastic_net,ridge]",
    "outliers": "loss=[huber,absolute] noise.outlier_rate=0.2 noise.outlier_scale=4",
    "skewed_noise": "loss=huber loss.huber.delta=0.5 noise.law=[exponential,student_t]",
    "sign": "loss=[logistic,hinge] labels=sign covariance=uniform_blocks",
    "logistic": "loss=[squared,logistic] labels=logistic",
    "sources": "design=multi_source design.multi_source.shares=[0.4,0.6] loss=[squared,huber]",
    "mixture": "design=mixture design.mixture.shares=[0.35,0.65] loss=[squared,hinge]",
    "outputs": "outputs=3 noise.correlation=0.4 penalty=[group_lasso,lasso]",
    "robust_outputs": "outputs=2 loss=huber noise.outlier_rate=0.1 noise.outlier_scale=4",
    "convolution": "design=convolution design.convolution.shifts=[0,3] ratio=1.2",
    "equivalent": "design=random_features design.random_features.equivalent=true "
    "design.random_features.activation=sign",
}


@pytest.mark.parametrize("model", MODELS)
def test_gaussian_rows_agree_with_theory(model, run_study):
    study = run_study(f"n=240 lam=[0.15,0.4] replicates=320 {SIGNAL} {MODELS[model]}")
    assert not study.cells["failed"].any() and study.cells["no_theory"].isna().all()
    assert set(list_verdicts(study)) == {"agrees"}
    assert "differs" not in set(study.verdicts["verdict"])


@pytest.mark.parametrize("name", ConfigRegistry().list_files("experiment"))
def test_experiment_simulates_at_full_size(name):
    cell = build_validated_spec([f"+experiment={name}"], {}, None).plan.requested_cells[-1]
    for simulated_cell in cell, cell.twin:
        (replicates,), _ = simulate_batch(
            simulated_cell.model.create_population(), [simulated_cell], range(2)
        )
        assert not replicates.causes
        assert all(np.isfinite(values).all() for values in replicates.values.values())


@pytest.mark.figures
def test_basis_pursuit_recovers_only_below_transition(run_study):
    weights = "grid.signal.weights=[[0.9,0.1],[0.65,0.35]]"
    study = run_study(f"+experiment=phase_transition n=[100,110] {weights} replicates=32")
    recovery = study.summary.query("metric == 'recovery'")
    assert recovery["mean"].tolist() == recovery["theory"].tolist() == [1, 0, 1, 0]
    assert (study.path / "figures/recovery.png").exists()


def test_separable_classes_report_no_minimiser(run_study):
    study = run_study(
        "n=40 ratio=1 labels=sign loss=logistic penalty=ridge lam=[0,1] replicates=32"
    )
    assert not study.cells["failed"].any()
    errors = study.summary.query("metric == 'test_error'")
    assert errors["no_minimiser"].tolist() == [32, 0]
    assert errors["mean"].isna().tolist() == [True, False]


def test_verdict_detects_gap_where_risk_is_small(run_study):
    command = "design=elliptical n=300 ratio=0.2 noise.scale=0.05 penalty=lasso replicates=64"
    assert list_verdicts(run_study(f"{command} lam=[0.02,5]")) == ["differs"] * 2


def test_gaps_are_invariant_to_label_units(run_study):
    command = "design=elliptical n=100 penalty=ridge lam=[0.05,0.1] replicates=64"
    reference, rescaled = (
        run_study(f"{command} signal.values=[0,{x}] noise.scale={x}") for x in (1, 1e-6)
    )
    assert list_verdicts(rescaled) == ["differs"] * 2
    np.testing.assert_allclose(rescaled.verdicts["gap"], reference.verdicts["gap"], atol=1e-6)


def test_verdict_is_inconclusive_without_fourth_moment(run_study):
    noise = "noise.law=student_t noise.df=3 precision=0.2"
    study = run_study(f"n=60 lam=1 penalty=lasso loss=[squared,huber] replicates=96 {noise}")
    reasons = study.verdicts.query("metric == 'estimation_risk'")["reason"].fillna("")
    assert ["no finite variance" in reason for reason in reasons] == [True, False]
    assert study.cells["stopped"].tolist() == ["cap", "precision"]
