"""The per-row equations against reference values, exact results and simulation."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from theory.per_row_cases import build_digits_table, rotate_rows, simulate_table, standardize

from raysweep import Absolute, Hinge, Huber, Logistic, Squared, fit_path
from raysweep.model.noise import Noise
from raysweep.model.penalties import ElasticNet, Lasso, Ridge
from raysweep.status import Status
from raysweep.theory.gaussian import build_uniform_rule
from raysweep.theory.per_row import iteration, rows
from raysweep.theory.per_row.dispatch import (
    compute_prediction,
    estimate_seconds,
    get_unsupported_reason,
)
from raysweep.theory.per_row.loss_integrals import integrate_loss
from raysweep.theory.per_row.marginals import compute_marginals
from raysweep.theory.per_row.sites import Cavities, Sites


def predict_values(table, loss, penalty, lam):
    assert get_unsupported_reason(table, loss, penalty) is None
    prediction = compute_prediction(table, loss, penalty, np.array(lam, dtype=float))
    assert set(prediction.status) == {Status.OK}
    return prediction.values


def assert_matches_simulation(table, loss, penalty, lam, replicate_count=120):
    """Require every metric within 5%, plus three standard errors of the simulation."""
    values = predict_values(table, loss, penalty, lam)
    simulated = simulate_table(table, loss, penalty, lam, replicate_count)
    assert set(values) == set(simulated)
    for name, (mean, error) in simulated.items():
        assert np.all(np.abs(values[name] - mean) <= 0.05 * mean + 3 * error + 1e-9), name


@pytest.mark.parametrize(
    ("labels", "loss", "penalty", "lam", "is_gaussian", "expected"),
    [
        ("numeric", Squared(), Ridge(), 0.01, False, 0.8611),
        ("numeric", Squared(), Ridge(), 1, False, 0.6012),
        ("numeric", Squared(), Ridge(), 0.01, True, 0.755549),
        ("numeric", Squared(), Ridge(), 1, True, 0.620075),
        ("classes", Logistic(), Ridge(), 0.1, False, 0.1236),
        ("classes", Logistic(), Lasso(), 0.3, False, 0.1338),
    ],
)
def test_test_error_reference_values(labels, loss, penalty, lam, is_gaussian, expected):
    table = build_digits_table(labels, is_gaussian=is_gaussian)
    assert predict_values(table, loss, penalty, [lam])["test_error"] == pytest.approx(
        expected, 1e-3
    )


@pytest.mark.parametrize("shape", [(12, 5), (5, 12)])
def test_marginals_match_dense_inverse(shape):
    rng = np.random.default_rng(0)
    X, count = rng.normal(size=shape), sum(shape)
    d, s, gamma = (
        rng.uniform(0.1, 2, (count, 1)),
        rng.random((count, 1)),
        rng.normal(size=(count, 3)),
    )
    A = np.vstack([X, np.eye(shape[1])])
    H = A @ np.linalg.inv(A.T @ (d * A)) @ A.T
    parts = [Sites(d[i], gamma[i], s[i]) for i in (slice(shape[0]), slice(shape[0], None))]
    actual = map(np.concatenate, zip(*compute_marginals(X, *parts), strict=True))
    for values, expected in zip(actual, (np.diag(H)[:, None], H @ gamma, H**2 @ s), strict=True):
        np.testing.assert_allclose(values, expected, rtol=1e-9)


@pytest.mark.parametrize("loss", [Squared(), Huber(0.7), Absolute(), Logistic(), Hinge()], ids=repr)
def test_integrate_loss_matches_prox(loss):
    y, mu = np.array([[1.0], [-1], [1], [-1]]), np.array([[0.3], [0.8], [-9], [-2]])
    chi, v = np.array([[0.5], [2], [5], [30]]), np.array([[0.2], [1], [2], [0.5]])
    nodes, weights = build_uniform_rule(4001)
    o = mu + np.sqrt(v) * nodes
    z = loss.prox(y, o, chi)
    f = (z - o) / chi
    moments = integrate_loss(loss.declare_capabilities(), y, Cavities(chi, mu, v), 1.0)
    integrands = f, f**2, -f * nodes / np.sqrt(v), loss.value(y, z)
    for actual, integrand in zip(moments, integrands, strict=False):
        np.testing.assert_allclose(actual[:, 0], integrand @ weights, rtol=3e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("is_gaussian", [False, True])
@pytest.mark.parametrize(
    ("labels", "loss", "penalty", "fields"),
    [
        ("linear", Squared(), Ridge(), {"placement_count": 30, "intercept": True}),
        ("linear", Squared(), Ridge(), {"n": 900, "replace": True}),
        # The selection of rare columns is a documented exception to the accuracy.
        ("linear", Huber(), ElasticNet(0.3), {"noise": Noise("laplace"), "min_frequency": 0.1}),
        ("numeric", Absolute(), Ridge(), {"replace": True}),
        ("numeric", Squared(), Lasso(), {"intercept": True}),
        ("sign", Hinge(), Ridge(), {}),
        ("logistic", Logistic(), Ridge(), {"placement_count": 5}),
    ],
)
def test_prediction_matches_simulation(labels, loss, penalty, fields, is_gaussian):
    table = build_digits_table(labels, row_count=600, is_gaussian=is_gaussian, **fields)
    assert_matches_simulation(table, loss, penalty, [0.1, 1])


@pytest.mark.slow
@pytest.mark.parametrize("is_gaussian", [False, True])
@pytest.mark.parametrize(
    ("loss", "classifier"),
    [(Logistic(), LogisticRegression(C=1 / 36)), (Hinge(), SVC(kernel="linear", C=1 / 36))],
    ids=["logistic", "hinge"],
)
def test_prediction_unbalanced_classes_with_intercept(loss, classifier, is_gaussian):
    y = np.where(build_digits_table("numeric", row_count=600).target > 0.7, 1.0, -1.0)
    table = build_digits_table("classes", 120, 600, target=y, is_gaussian=is_gaussian)
    rng, errors = np.random.default_rng(0), []
    for _ in range(100):
        X = rotate_rows(table, rng).X if is_gaussian else table.X
        train, test = np.split(rng.permutation(600), [120])
        errors.append(np.mean(classifier.fit(X[train], y[train]).predict(X[test]) != y[test]))
    values = predict_values(replace(table, intercept=True), loss, Ridge(), [36 / 120])
    assert values["test_error"] == pytest.approx(np.mean(errors), rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [Ridge(), ElasticNet(0.5)], ids=repr)
def test_prediction_more_columns_than_rows(penalty):
    rng = np.random.default_rng(0)
    X = standardize(rng.normal(size=(80, 160)) * rng.uniform(0.5, 2, (80, 1)))
    signals = 2 * (np.arange(160) < 30)[:, None] / 160**0.5
    table = replace(build_digits_table("linear", 50, intercept=True), X=X, signals=signals)
    assert_matches_simulation(table, Squared(), penalty, [0.3, 1])


def test_prediction_duplicate_columns():
    table = build_digits_table("linear", row_count=300)
    X = table.X[:, np.abs(table.X).max(axis=0) < 3]
    X = np.column_stack([X, -X[:, :8], X[:, :3]])
    table = replace(table, X=X, signals=table.signals[: X.shape[1]])
    assert_matches_simulation(table, Squared(), Lasso(), [0.1])


@pytest.mark.parametrize("labels", ["numeric", "classes", "sign"])
def test_gaussian_prediction_independent_of_rotation(labels):
    table = build_digits_table(labels, row_count=300, is_gaussian=True, intercept=True)
    rotated = rotate_rows(table, np.random.default_rng(0))
    first, second = (predict_values(t, Squared(), Ridge(), [0.1]) for t in (table, rotated))
    for name in first:
        assert first[name] == pytest.approx(second[name], rel=1e-3)


def test_prediction_nearly_all_rows_is_leave_one_out():
    table = build_digits_table("numeric", n=199, row_count=200)
    X, y = table.X, table.target
    hat = X @ np.linalg.solve(X.T @ X + 199 * 0.1 * np.eye(X.shape[1]), X.T)
    expected = np.mean(((y - hat @ y) / (1 - np.diag(hat))) ** 2)
    values = predict_values(table, Squared(), Ridge(), [0.1])
    assert values["test_error"] == pytest.approx(expected, rel=3e-3)


def test_prediction_empty_lasso_is_coin_toss():
    values = predict_values(build_digits_table("classes", row_count=300), Logistic(), Lasso(), [50])
    assert values["test_error"] == pytest.approx(0.5)
    assert values["support"] == pytest.approx(0, abs=1e-9)
    assert values["objective"] == pytest.approx(np.log(2), rel=1e-4)


@pytest.mark.parametrize(("labels", "loss"), [("numeric", Absolute()), ("classes", Hinge())])
def test_prediction_empty_lasso_without_row_at_kink(labels, loss):
    table = build_digits_table(labels)
    values = predict_values(table, loss, Lasso(), [10, 30])
    assert values["objective"] == pytest.approx(loss.value(table.target, 0).mean(), rel=2e-3)


def test_prediction_zero_lambda():
    table = build_digits_table("numeric", n=30, row_count=300)
    assert_matches_simulation(table, Squared(), Ridge(), [0, 1])
    table = build_digits_table("classes", n=30, row_count=300)
    assert fit_path(table.X[:30], table.target[:30], 0, "ridge", "logistic").status[0] != Status.OK
    prediction = compute_prediction(table, Logistic(), Ridge(), np.array([0, 1.0]))
    assert prediction.status == (Status.NO_MINIMISER, Status.OK)
    assert np.isnan(prediction.values["test_error"]).tolist() == [True, False]


@pytest.mark.parametrize(("labels", "n"), [("numeric", 55), ("linear", 300)])
def test_ridge_interpolation_matches_direct_solution(labels, n):
    table, lam = build_digits_table(labels, n, 400), np.geomspace(0.001, 100, 30)
    interpolated = predict_values(table, Squared(), Ridge(), lam)
    for name, direct in predict_values(table, Squared(), Ridge(), lam[1::3]).items():
        np.testing.assert_allclose(interpolated[name][1::3], direct, rtol=3e-3)


def test_standard_error_matches_spread_over_placements():
    table = build_digits_table("linear", 60, 200, placement_count=60 * 16)
    predictions = [
        compute_prediction(replace(table, signals=signals), Squared(), Ridge(), np.array([0.3]))
        for signals in np.split(table.signals, 60, axis=1)
    ]
    for name in "test_error", "estimation_risk":
        spread = np.std([prediction.values[name] for prediction in predictions], ddof=1)
        variance = np.mean([prediction.errors[name] ** 2 for prediction in predictions])
        assert variance**0.5 == pytest.approx(spread, rel=0.3)


def test_merged_noise_components_match_full_mixture(monkeypatch):
    table = build_digits_table("linear", 80, 150, noise=Noise("student_t", df=3))
    merged = predict_values(table, Absolute(), Ridge(), [0.1])
    monkeypatch.setattr(rows, "MAX_NOISE_COMPONENTS", 1000)
    for name, expected in predict_values(table, Absolute(), Ridge(), [0.1]).items():
        assert merged[name] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("loss", [Absolute(), Hinge()], ids=repr)
def test_iteration_converges_with_tied_labels(loss):
    digit = build_digits_table("numeric", row_count=300).target
    target = np.where(digit > 1.2, 1.0, -1.0)
    table = build_digits_table("classes", 60, 300, target=target, intercept=True)
    values = predict_values(table, loss, Lasso(), np.geomspace(0.01, 100, 5))
    assert values["test_error"][-1] == pytest.approx(np.mean(target > 0), rel=0.01)


def test_prediction_not_converged(monkeypatch):
    monkeypatch.setattr(iteration, "MAX_ITERATIONS", 1)
    table = build_digits_table("numeric", row_count=300)
    prediction = compute_prediction(table, Squared(), Lasso(), np.array([0.1]))
    assert prediction.status == (Status.NOT_CONVERGED,)
    assert all(np.isnan(values).all() for values in prediction.values.values())


class ScaledSquared(Squared):
    def value(self, y, z):
        return (y - z) ** 2


@pytest.mark.parametrize(
    ("labels", "loss", "fields", "expected"),
    [
        ("numeric", ScaledSquared(), {}, "built-in loss"),
        ("numeric", Logistic(), {}, "class labels"),
        ("numeric", Squared(), {"n": 1797}, "held-out rows"),
        ("logistic", Logistic(), {"replace": True}, "n ≤ N/40 = 44"),
        ("numeric", Squared(), {"X": np.broadcast_to(0.0, (10_000, 1000))}, "10,000 × 1,000"),
        ("numeric", Squared(), {"X": np.broadcast_to(0.0, (10**6, 60))}, "entries"),
        ("numeric", Squared(), {"X": np.broadcast_to(0.0, (10**6, 5))}, "500,000 rows"),
    ],
)
def test_unsupported_reason_names_cause(labels, loss, fields, expected):
    table = replace(build_digits_table(labels), **fields)
    assert expected in get_unsupported_reason(table, loss, Lasso())
    assert estimate_seconds(table, loss, Lasso(), 30) == 0


@pytest.mark.slow
def test_prediction_hinge_intercept_with_balanced_classes():
    table = build_digits_table("classes", 120, 400, intercept=True)
    lam = [0.3, 3, 10]
    mean, se = simulate_table(table, Hinge(), Ridge(), lam, 200)["test_error"]
    actual = predict_values(table, Hinge(), Ridge(), lam)["test_error"]
    assert (np.abs(actual - mean) < 0.05 * mean + 2 * se).all()
