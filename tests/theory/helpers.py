"""Model builders, and a reference simulation that shares no code with the theory or the solvers."""

import numpy as np
import pytest

from raysweep.model.asymptotic_models import NoiseMixture, RowType, SeparableModel
from raysweep.theory import dispatch

REGRESSION_METRICS = ("estimation_risk", "prediction_risk", "train_error", "objective", "support")
CLASSIFICATION_METRICS = ("test_error", "train_error", "objective", "support")
TANH_GAINS = ((0.605706, 0.165576), (0.763550, 0.081078))


def make_columns(*values, counts=(120, 40, 40)):
    """Repeat each value for the corresponding number of columns in `counts`."""
    return np.repeat(np.array(values, dtype=float), counts, axis=0)


def make_noise(scale):
    return NoiseMixture.create_gaussian(scale)


def make_noise_mixture(means, scales, weights):
    means, scales, weights = (np.array(x, dtype=float) for x in (means, scales, weights))
    return NoiseMixture(weights @ (means**2 + scales**2), means, scales, weights)


def make_diagonal_model(n, b, variances=None, noise=1.0, labels="linear"):
    variances = np.ones(len(b)) if variances is None else variances
    noise = noise if isinstance(noise, NoiseMixture) else make_noise(noise)
    return SeparableModel(n, b, (RowType(1.0, variances, noise),), labels)


def make_ar1(correlation, p):
    return correlation ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))


def predict_path(model, loss, penalty, lam):
    return dispatch.compute_prediction(model, loss, penalty, np.atleast_1d(lam).astype(float))


def predict_point(model, loss, penalty, lam, names=REGRESSION_METRICS):
    """Return the metrics `names` at a single λ, which must converge."""
    prediction = predict_path(model, loss, penalty, lam)
    assert prediction.status == ("ok",)
    return [prediction.values[name][0] for name in names]


class DuckTyped:
    """Exposes only `value` and `prox` of a loss or a penalty, as a user's object would."""

    def __init__(self, wrapped):
        self.value, self.prox = wrapped.value, wrapped.prox


def fit_admm(X, y, loss, penalty, lam, step_count=150):
    """Return u = √n β̂, by the alternating direction method on the graph z = Xu/√n."""
    A = X / np.sqrt(len(X))
    inverse = np.linalg.inv(np.eye(A.shape[1]) + A.T @ A)
    z_dual, u_dual = np.zeros(y.shape), np.zeros((A.shape[1], *y.shape[1:]))
    z_graph, u_graph = z_dual, u_dual
    for _ in range(step_count):
        z, u = loss.prox(y, z_graph - z_dual, 2.0), penalty.prox(u_graph - u_dual, 2.0 * lam)
        u_graph = inverse @ (u + u_dual + A.T @ (z + z_dual))
        z_graph = A @ u_graph
        z_dual, u_dual = z_dual + z - z_graph, u_dual + u - u_graph
    return u


def measure_fit(X, y, b, covariance, loss, penalty, lam):
    """Fit one sample, whose rows have the given `covariance`, and return its metrics."""
    n, u = len(X), fit_admm(X, y, loss, penalty, lam)
    z, error, is_selected = X @ u / np.sqrt(n), u - b, u != 0
    has_class_labels = np.all(np.abs(y) == 1)
    return {
        "estimation_risk": np.sum(error**2) / n,
        "prediction_risk": np.sum(error * (covariance @ error)) / n,
        "train_error": np.mean(y * z < 0) if has_class_labels else np.sum((y - z) ** 2) / n,
        "objective": (loss.value(y, z).sum() + lam * penalty.value(u).sum()) / n,
        "support": is_selected.mean(),
        "true_discovery_rate": is_selected[b != 0].mean(),
        "false_discovery_rate": np.sum(is_selected & (b == 0)) / max(is_selected.sum(), 1),
    }


def assert_matches_simulation(prediction, run_replicate, replicate_count=40):
    """Assert that each mean is within 3.5 standard errors, plus 1.5% of finite-size bias."""
    rng = np.random.default_rng(0)
    replicates = [run_replicate(rng) for _ in range(replicate_count)]
    for name in replicates[0]:
        values = np.array([replicate[name] for replicate in replicates])
        expected = prediction.values[name][0]
        tolerance = 3.5 * values.std(ddof=1) / np.sqrt(replicate_count) + 0.015 * expected
        assert abs(values.mean() - expected) <= tolerance, (name, values.mean(), expected)


def assert_predictions_close(actual, expected, rel, names=None):
    assert actual.status == expected.status
    for name in names or actual.values:
        approximation = pytest.approx(expected.values[name], rel=rel, abs=rel / 10, nan_ok=True)
        assert actual.values[name] == approximation, name
