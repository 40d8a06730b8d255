"""A user's labels function and activation: validation, ids, workers and replay."""

import re
from pathlib import Path

import numpy as np
import pytest

import raysweep
from raysweep.config.spec import build_spec
from raysweep.model.designs.random_features import RandomFeatures
from raysweep.model.model import Model
from raysweep.model.network import compute_layers

ACTIVATION = "design.random_features.activation"
TEACHER = "design=random_features design.random_features.teacher=inputs"
SMALL = ("n=30", "p=12", "lam=[0.1,1]", "penalty=ridge", "replicates=8", "mlflow.uri=off")
MODULE = """
from pathlib import Path

def draw_labels(rng, scores):
    return float(Path("gain.txt").read_text()) * abs(scores) + rng.random(len(scores))
"""


def draw_cubic_labels(rng, scores):
    return scores**3 + rng.standard_normal(len(scores))


def apply_leaky_relu(z):
    return np.maximum(z, 0.1 * z)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda rng, scores: scores[:5], "must have the shape"),
        (lambda rng, scores: scores * np.nan, "must be finite"),
        (lambda scores: scores, "TypeError"),
        (lambda rng, scores: np.random.default_rng().random(len(scores)), "from rng"),
        (lambda rng, scores: 0 * scores, "for every score"),
        (lambda rng, scores: scores > np.median(scores), "its own score"),
        (lambda rng, x: x / x.std() + rng.standard_normal(len(x)), "its own score"),
        ("numpy.pi", "must be a function"),
        ("probit", "MODULE.FUNCTION"),
    ],
)
def test_check_rejects_invalid_labels_function(function, message):
    with pytest.raises(raysweep.InputError, match=message):
        raysweep.check(labels=function)


@pytest.mark.parametrize(
    ("overrides", "keys", "message"),
    [
        ("design=mixture", {"labels": draw_cubic_labels}, "has its own labels"),
        ("outputs=2", {"labels": draw_cubic_labels}, "one output"),
        ("noise.scale=2", {"labels": draw_cubic_labels}, "add the noise in your labels function"),
        ("loss=logistic", {"labels": draw_cubic_labels}, "needs class labels"),
        (f"{TEACHER} signal.snr=2", {}, "teacher=inputs"),
        (f"{TEACHER} outputs=2", {}, "one output"),
        (f"{TEACHER} metric=estimation_risk", {}, "does not exist"),
        ("design=random_features", {ACTIVATION: lambda z: z - z.mean()}, "each entry"),
        ("design=random_features", {ACTIVATION: np.ones_like}, "features that vary"),
    ],
)
def test_invalid_combination_is_rejected(overrides, keys, message):
    with pytest.raises(raysweep.InputError, match=message):
        build_spec(overrides.split(), keys)


def test_two_valued_labels_become_classes():
    keys = {"labels": lambda rng, scores: (scores > 0.2).astype(int), "loss": "logistic"}
    model = build_spec(["n=50"], keys).plan.requested_cells[0].model
    sample = model.create_population().draw_sample(0)
    assert np.array_equal(sample.y, np.where(sample.X @ sample.beta > 0.2, 1, -1))


def test_relu_moments_match_closed_form():
    (layer,) = compute_layers("relu", 1)
    expected = (2 * np.pi) ** -0.5, 0.5, (0.25 - 0.5 / np.pi) ** 0.5
    assert np.ravel([layer.rho0, layer.rho1, layer.rho2]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("sizes", [(400,), (400, 300)])
def test_relu_twin_has_mean_and_covariance_of_features(sizes):
    model = Model(RandomFeatures(sizes=sizes, activation="relu"), 4000, 8)
    X, twin = model.create_population().draw_sample(1).X, model.twin.create_population()
    variance = twin.sigma.variances[0]
    np.testing.assert_allclose(X.mean(axis=0), twin.get_replicate_mean(1), atol=0.1 * variance**0.5)
    np.testing.assert_allclose(
        np.cov(X.T), twin.get_replicate_sigma(1).matrix, atol=0.25 * variance
    )


@pytest.mark.slow
def test_check_accepts_functions_and_input_teacher():
    keys = {ACTIVATION: apply_leaky_relu, "labels": draw_cubic_labels, "penalty": "ridge"}
    assert raysweep.check(*TEACHER.split(), **keys) is None
    assert raysweep.check("design=random_features", f"{ACTIVATION}=relu", "penalty=ridge") is None


@pytest.mark.slow
def test_labels_function_resumes_until_its_input_changes(working_directory):
    (working_directory / "my_channel.py").write_text(MODULE)

    def run_study(gain):
        (working_directory / "gain.txt").write_text(gain)
        study = raysweep.run(*SMALL, "ray.workers=0", "labels=my_channel.draw_labels")
        return study, sorted(working_directory.glob("results/replicates/*/*"))

    (first, first_parts), (_, repeated_parts) = run_study("1"), run_study("1")
    assert first_parts == repeated_parts
    stored, cell = raysweep.load(first.path), first.cells["cell"][0]
    with pytest.raises(raysweep.InputError, match="trust_code"):
        stored.replay(cell, 0)
    X, y, beta = stored.replay(cell, 0, trust_code=True)
    assert np.all((y - abs(X @ beta) >= 0) & (y - abs(X @ beta) <= 1))
    assert cell not in set(run_study("2")[0].cells["cell"])


@pytest.mark.slow
def test_labels_page_example_runs(working_directory, monkeypatch):
    run = raysweep.run
    monkeypatch.setattr(
        raysweep, "run", lambda *x, **keys: run(*x, *SMALL, "ray.workers=0", **keys)
    )
    page = (Path(__file__).parents[2] / "docs/labels.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace := {})
    assert namespace["study"].summary.query("metric == 'test_error'")["theory"].notna().all()
