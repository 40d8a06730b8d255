"""Debiased intervals and the logistic MLE, compared with their definitions and outside values."""

import numpy as np
import pytest
from scipy import stats
from simulation.inference_support import simulate_cell

import raysweep
from raysweep.config.spec import build_spec
from raysweep.report.formatting import format_margin
from raysweep.theory.phase import candes_sur

MLE = "penalty=none loss=logistic labels=logistic"


def test_lasso_intervals_match_definition():
    _, population, values = simulate_cell(
        "n=60 p=80 penalty=lasso lam=0.7 covariance=ar1 metrics=[coverage] confidence=0.6"
    )
    sample, precision = population.draw_sample(0), np.linalg.inv(population.sigma.matrix)
    coef = raysweep.fit_path(sample.X, sample.y, 0.7).coef[0]
    scaled = (sample.y - sample.X @ coef) / (60 - np.count_nonzero(coef))
    half_lengths = stats.norm.ppf(0.8) * np.linalg.norm(scaled) * np.sqrt(precision.diagonal())
    is_covered = np.abs(coef + precision @ sample.X.T @ scaled - sample.beta) <= half_lengths
    assert values["coverage"][0, 0] == pytest.approx(is_covered.mean())
    assert values["coverage_nonzero"][0, 0] == pytest.approx(is_covered[sample.beta != 0].mean())
    assert values["interval_length"][0, 0] == pytest.approx(2 * half_lengths.mean())


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "penalty=lasso lam=0.5 covariance=ar1",
        "penalty=ridge lam=0.3 design=random_features design.random_features.activation=relu "
        "design.random_features.equivalent=true",
        "penalty=elastic_net lam=0.3 loss=huber noise.law=laplace intercept=true",
        "penalty=ridge lam=0.05 loss=logistic labels=logistic signal.snr=4 covariance=ar1",
        "penalty=lasso lam=0.3 loss=logistic labels=logistic signal.snr=4",
    ],
)
def test_coverage_is_nominal_on_gaussian_rows(overrides):
    _, _, values = simulate_cell(f"n=300 p=120 metrics=[coverage] controls=false {overrides}", 60)
    for name in "coverage", "coverage_nonzero":
        assert abs(values[name].mean() - 0.95) < 3 * stats.sem(values[name].ravel())


@pytest.mark.slow
def test_coverage_and_gcv_differ_with_unequal_row_norms(run_study):
    study = run_study(
        "design=elliptical design.elliptical.scales=[0.4,1.36] n=200 ratio=0.8 penalty=lasso "
        "signal.values=[0,3] signal.weights=[0.8,0.2] lam=[0.25,2] replicates=100 "
        "metrics=[coverage,gcv,alo]"
    )
    verdicts = study.verdicts.query("reference == 'theory'").set_index("metric")
    assert set(verdicts.loc[["coverage_nonzero", "gcv_bias"], "verdict"]) == {"differs"}
    summary = study.summary.set_index(["metric", "lam"])
    gcv, alo = summary.loc["gcv_bias"], summary.loc["alo_bias"]
    assert gcv["mean"].abs().sum() > 3 * alo["mean"].abs().sum()
    assert (abs(gcv["mean"] - gcv["own_theory"]) < 4 * gcv["se"]).all()
    lengths = summary.loc["interval_length"]
    assert lengths["twin_mean"].to_numpy() == pytest.approx(lengths["theory"], rel=0.02)
    gaps = study.gaps.query("metric == 'gcv_bias' and reference == 'theory'")["gap"]
    assert gaps.to_numpy() == pytest.approx(gcv["mean"] / summary.loc["test_error", "theory"])
    z_scores = study.tables.distributions.query("quantity == 'z_score' and source == 'twin'")
    assert z_scores["value"].to_numpy() == pytest.approx(stats.norm.ppf(z_scores["level"]), abs=0.3)
    assert len(study.plot(kind="qq").axes[0].lines) == 3


@pytest.mark.slow
def test_interval_length_is_positive_for_decreasing_link(run_study):
    def draw_labels(rng, scores):
        return np.where(scores + rng.logistic(size=scores.shape) > 0, -1.0, 1.0)

    overrides = "n=100 p=20 loss=logistic penalty=ridge lam=0.1 signal.snr=4 replicates=16"
    summary = run_study(overrides, labels=draw_labels, metrics=["coverage"]).summary
    row = summary.query("metric == 'interval_length'").iloc[0]
    assert row["mean"] > 0 and abs(row["mean"] - row["theory"]) < 4 * row["se"]


@pytest.mark.slow
def test_gaussian_twin_of_dependent_rows_has_theory(run_study):
    overrides = "design=orthogonal n=100 p=128 penalty=ridge lam=0.3 replicates=24"
    summary = run_study(overrides, metrics=["interval_length", "gcv_error"]).summary
    rows = summary.set_index("metric").loc[["interval_length", "gcv_error"]]
    assert (abs(rows["twin_mean"] - rows["theory"]) < 4 * rows["twin_se"]).all()
    assert rows["own_theory"].isna().all()


def test_global_null_has_no_nonzero_coverage():
    _, _, values = simulate_cell("n=30 penalty=none signal.values=[0,0] metrics=[coverage]")
    assert "coverage" in values and "coverage_nonzero" not in values


@pytest.mark.slow
def test_user_metric_named_coverage_is_not_reported_as_builtin(run_study):
    def coverage(beta_hat, beta, X, y):
        return 7.0

    overrides = "n=30 penalty=ridge lam=1 replicates=2 metric=coverage"
    study = run_study(overrides, metrics=[coverage])
    assert study.summary.query("metric == 'coverage'")["mean"].tolist() == [7]
    assert format_margin(study.tables) == "±5%"
    assert format_margin(run_study(overrides).tables) == "±0.01"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("metrics=[coverage] confidence=95", "confidence must be"),
        ("confidence=0.9", "no effect without"),
        ("metrics=[coverage] design=random_features", "known covariance"),
        ("metrics=[coverage] design=mixture", "coefficients β0"),
        ("metrics=[coverage] labels=sign loss=huber", "needs a theory"),
        ("penalty=none lam=0.3", "lam has no effect"),
    ],
)
def test_invalid_request_is_rejected(overrides, message):
    with pytest.raises(raysweep.InputError, match=message):
        build_spec(f"n=30 {overrides}".split(), {})


def test_singular_covariance_is_rejected():
    with pytest.raises(raysweep.InputError, match="invertible covariance"):
        build_spec(["n=30", "p=4", "metrics=[coverage]"], {"covariance": np.ones((4, 4))})


def test_mle_constants_match_zhao_sur_and_candes():
    arguments = {"penalty": "none", "loss": "logistic", "labels": "logistic"}
    beta = np.full(800, (5 / 800) ** 0.5)
    row = raysweep.predict(beta, 4000, **arguments).iloc[0]
    assert [row["bias_factor"], row["spread"]] == pytest.approx([1.4994, 4.7436], abs=1e-4)
    assert [row["alpha"], row["tau"]] == pytest.approx([row["bias_factor"], row["spread"]])
    row = raysweep.predict(beta, 4000, intercept=True, true_intercept=1, **arguments).iloc[0]
    actual = [row["bias_factor"], row["spread"], row["intercept"]]
    assert actual == pytest.approx([1.56, 5.16, 1.559], abs=0.005)


def test_existence_boundary_matches_candes_and_sur():
    expected = [0.5, 0.439, 0.326, 0.185]
    assert candes_sur(np.sqrt([0, 1, 5, 25])) == pytest.approx(expected, abs=5e-4)


@pytest.mark.slow
def test_simulated_mle_matches_outside_values():
    _, _, values = simulate_cell(f"{MLE} n=700 p=140 signal.snr=5 metrics=[mle,coverage]", 24)
    for name, expected in {"bias_factor": 1.4994, "spread": 4.7436, "coverage": 0.94809}.items():
        assert abs(values[name].mean() - expected) < 3 * stats.sem(values[name].ravel())


@pytest.mark.slow
def test_exists_counts_replicates_without_minimiser(run_study):
    study = run_study(f"{MLE} n=40 p=[2,19,36] +grid.signal.snr=[0,1] metric=exists replicates=48")
    rows = study.summary.query("metric == 'exists' and `signal.snr` == 0")
    cover_probability = stats.binom.sf(rows["p"] - 1, 39, 0.5)  # Cover's theorem.
    assert rows["mean"].to_numpy() == pytest.approx(cover_probability, abs=3 * 0.5 / 48**0.5)
    assert rows["mean"].to_numpy() == pytest.approx(1 - rows["no_minimiser"] / 48)
    assert rows["se"].to_numpy() == pytest.approx(np.sqrt(rows["mean"] * (1 - rows["mean"]) / 47))
    assert rows["theory"].tolist() == [1, 1, 0] and set(rows["replicates"]) == {48}
    (curve,) = study.plot(kind="map", curve="candes_sur").axes[0].lines
    assert curve.get_xdata() == pytest.approx(candes_sur(curve.get_ydata()))
