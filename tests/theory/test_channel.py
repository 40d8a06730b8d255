"""The theory of a labels function, and of features with a mean or a teacher on the inputs."""

import numpy as np
import pytest
from scipy.special import wrightomega

import raysweep
from raysweep.config.spec import build_spec
from raysweep.model.asymptotic_models import NetworkModel, NoiseMixture
from raysweep.model.links import draw_probit_labels, draw_rectified_labels
from raysweep.model.network import build_network
from raysweep.simulation.batch import simulate_batch
from raysweep.theory import dispatch

RELU = "design=random_features design.random_features.activation=relu"
INPUTS = f"{RELU} design.random_features.teacher=inputs"


def predict_cell(cell):
    model, estimator = cell.model.create_population().describe_to_theory(), cell.estimator
    return dispatch.compute_prediction(
        model, estimator.loss, estimator.penalty, cell.lam, intercept=estimator.intercept
    )


def build_cell(overrides, **keys):
    (cell,) = build_spec(overrides.split(), keys).plan.requested_cells
    return cell


def compute_curves(cell):
    metrics = cell.describe_metrics(predict_cell(cell), None)
    return {metric.definition.name: metric.theory.mean for metric in metrics if metric.theory}


def assert_matches_simulation(cell, replicate_count=40):
    """Assert that each mean is within 3.5 standard errors, plus 1.5% of finite-size bias."""
    curves = compute_curves(cell)
    assert {"test_error", "train_error", "objective"} <= curves.keys()
    population = cell.model.create_population()
    batches = [simulate_batch(population, [cell], range(i, i + 1)) for i in range(replicate_count)]
    for name, expected in curves.items():
        values = np.vstack([replicates.values[name] for (replicates,), _ in batches])
        tolerance = 3.5 * values.std(axis=0, ddof=1) / replicate_count**0.5 + 0.015 * expected
        assert np.all(np.abs(values.mean(axis=0) - expected) <= tolerance), name


def draw_outlier_labels(rng, scores):
    scales = np.where(rng.random(len(scores)) < 0.1, 30, 0.3)
    return scores + scales * rng.standard_normal(len(scores))


def draw_logistic_labels(rng, scores):
    return rng.random(len(scores)) < 1 / (1 + np.exp(-scores))


class PoissonLoss(raysweep.Loss):
    def value(self, y, z):
        return np.exp(z) - y * z

    def prox(self, y, x, step):
        return x + step * y - wrightomega(x + step * y + np.log(step))


@pytest.mark.parametrize(
    ("function", "overrides", "built_in"),
    [
        (
            draw_outlier_labels,
            "loss=absolute",
            "noise.scale=0.3 noise.outlier_rate=0.1 noise.outlier_scale=30",
        ),
        (draw_logistic_labels, "loss=logistic intercept=true", "labels=logistic"),
        (lambda rng, scores: np.sign(scores), "loss=hinge", "labels=sign"),
    ],
    ids=["outliers", "logistic", "sign"],
)
def test_channel_matches_built_in_labels(function, overrides, built_in):
    overrides += " n=200 lam=[0.05,0.5] penalty=lasso signal.values=[0,2]"
    actual = compute_curves(build_cell(overrides, labels=function))
    for name, expected in compute_curves(build_cell(f"{overrides} {built_in}")).items():
        assert actual[name] == pytest.approx(expected, rel=0.01, abs=3e-4), name


def test_predict_with_labels_function_matches_outside_value():
    """The sign teacher at p/n = 0.5, with the logistic loss and ridge 0.5."""
    table = raysweep.predict(
        np.ones(200) / 20, 400, 0.5, "ridge", "logistic", labels=lambda rng, scores: scores > 0
    )
    assert table["test_error"][0] == pytest.approx(0.205150, rel=1e-4)


def test_relu_features_match_outside_value():
    """GCMProject's value for p = 2D, n/p = 1.5, ridge 0.01 and σ = 0.5."""
    network, noise = build_network("relu", (500_000, 10**6)), NoiseMixture.create_gaussian(0.5)
    model = NetworkModel(1_500_000, np.ones(10**6), network, noise, "linear", True)
    values = dispatch.compute_prediction(model, raysweep.Squared(), raysweep.Ridge(), [0.01]).values
    assert values["held_out_risk"] + 0.25 == pytest.approx(0.976063, rel=1e-5)
    assert values["train_error"] == pytest.approx(0.172852, rel=1e-5)


CASES = {
    "decreasing link": ("penalty=lasso", lambda rng, scores: -np.tanh(2 * scores)),
    "even link": ("penalty=ridge covariance=ar1 intercept=true", lambda rng, x: np.abs(x)),
    "hinge intercept": ("penalty=ridge loss=hinge intercept=true", draw_probit_labels),
    "sources": ("penalty=lasso design=multi_source", draw_rectified_labels),
    "linkage": ("penalty=lasso +experiment=linkage", "linear"),
    "input teacher, ridge": (f"{INPUTS} penalty=ridge loss=logistic", draw_probit_labels),
    "input teacher, lasso": (f"{INPUTS} penalty=lasso", draw_rectified_labels),
    "input teacher, sign": (f"{INPUTS} penalty=lasso loss=logistic", "sign"),
    "two layers": (f"{INPUTS} penalty=ridge design.random_features.widths=[0.6,0.8]", "linear"),
    "feature teacher": (f"{RELU} penalty=elastic_net", "linear"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_theory_matches_gaussian_rows(case):
    overrides, labels = CASES[case]
    assert_matches_simulation(build_cell(f"n=160 p=100 lam=[0.3] {overrides}", labels=labels).twin)


@pytest.mark.slow
def test_user_loss_on_counts_matches_gaussian_rows():
    keys = {"labels": lambda rng, scores: rng.poisson(np.exp(scores)), "loss": PoissonLoss()}
    assert_matches_simulation(build_cell("n=160 p=100 lam=[0.5] penalty=ridge", **keys))


@pytest.mark.slow
def test_channel_on_table_matches_table_and_twin(tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).exponential(size=(300, 60)))
    overrides = f"design=table design.table.path={tmp_path / 'rows.npy'} n=120 lam=[0.3]"
    cell = build_cell(
        f"{overrides} penalty=ridge signal.placement=shuffled", labels=draw_rectified_labels
    )
    assert_matches_simulation(cell, 100)
    assert_matches_simulation(cell.twin, 100)


@pytest.mark.parametrize(
    ("overrides", "labels", "reason"),
    [
        (f"{INPUTS} loss=logistic", draw_probit_labels, "intercept=true"),
        (f"{RELU} loss=logistic", "sign", "teacher=inputs"),
        ("design=time_series", draw_rectified_labels, "linear labels"),
    ],
)
def test_unsupported_combination_has_reason(overrides, labels, reason):
    cell = build_cell(f"n=40 penalty=lasso {overrides}", labels=labels)
    assert reason in predict_cell(cell.twin).reason
