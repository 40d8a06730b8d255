"""The theory of an unpenalised intercept, against an outside value, identities and simulation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import ndtr
from theory.helpers import (
    DuckTyped,
    assert_matches_simulation,
    assert_predictions_close,
    make_ar1,
    make_diagonal_model,
    make_noise,
    make_noise_mixture,
)

import raysweep
from raysweep.model.asymptotic_models import (
    ConvolutionModel,
    CorrelatedModel,
    MultiOutputModel,
    RowType,
    SeparableModel,
)
from raysweep.model.losses import Absolute, Hinge, Huber, Logistic, Squared
from raysweep.model.penalties import GroupLasso, Lasso, Ridge
from raysweep.theory.dispatch import compute_prediction

N, P = 200, 60
B = np.repeat([0.0, 2.0], P // 2)
SKEWED_NOISE = make_noise_mixture([-0.5, 2], [0.2, 0.5], [0.8, 0.2])


def predict_with_intercept(model, loss, penalty, lam):
    return compute_prediction(model, loss, penalty, np.atleast_1d(lam), intercept=True)


def make_mixture(n, mean):
    variances = np.ones(len(mean))
    row_types = (
        RowType(0.7, variances, make_noise(0), 1),
        RowType(0.3, variances, make_noise(0), -1),
    )
    return SeparableModel(n, 0 * mean, row_types, "mixture", mean)


def fit_point(X, y, lam, penalty, loss):
    path = raysweep.fit_path(X, y, lam, penalty, loss, intercept=True)
    return path.coef[0], path.intercept[0]


def test_mixture_intercept_matches_outside_value():
    model = make_mixture(400, np.full(200, 2**0.5))
    values = predict_with_intercept(model, Squared(), Ridge(), 0.05).values
    assert values["test_error"] == pytest.approx([0.241471], abs=1e-6)  # From GaussMixtureProject.
    assert values["intercept"] == pytest.approx([0.226106], abs=1e-6)


def test_predict_intercept_counts_as_one_column():
    with_intercept = raysweep.predict(np.ones(5), 50, 0, "ridge", intercept=True)
    with_column = raysweep.predict(np.ones(6), 50, 0, "ridge")
    for name in ("prediction_risk", "train_error"):
        assert with_intercept[name][0] == pytest.approx(with_column[name][0], rel=1e-6)
    assert with_intercept.intercept[0] == 0
    assert raysweep.predict(np.ones(49), 50, 0, intercept=True).prediction_risk[0] == np.inf


def test_predict_intercept_rejects_non_boolean():
    with pytest.raises(raysweep.InputError, match="intercept"):
        raysweep.predict(B, N, 1, intercept="yes")


def test_intercept_only_fit_solves_huber_location_equation():
    model = make_diagonal_model(10**7, 0 * B, noise=SKEWED_NOISE)
    z = np.linspace(-8, 8, 4001)
    noise = SKEWED_NOISE.means[:, None] + SKEWED_NOISE.scales[:, None] * z
    weights = SKEWED_NOISE.weights[:, None] * np.exp(-z * z / 2)
    expected = brentq(lambda mean: np.sum(weights * np.clip(noise - mean, -0.5, 0.5)), -2, 2)
    values = predict_with_intercept(model, Huber(0.5), Lasso(), 100.0).values
    assert values["intercept"] == pytest.approx([expected], rel=1e-4)
    assert values["prediction_risk"] == pytest.approx([expected**2], rel=1e-3)


@pytest.mark.parametrize(("loss", "labels"), [(Huber(0.5), "linear"), (Logistic(), "logistic")])
def test_intercept_of_user_loss_matches_built_in_loss(loss, labels):
    model = make_diagonal_model(N, B, noise=SKEWED_NOISE, labels=labels)
    actual, expected = (
        predict_with_intercept(model, x, Ridge(), 0.3) for x in (DuckTyped(loss), loss)
    )
    assert_predictions_close(actual, expected, 3e-3)


def test_intercept_with_scaled_rows_matches_rescaled_covariance():
    variances = np.linspace(0.5, 4, P)
    models = (
        make_diagonal_model(N, B, variances),
        CorrelatedModel(N, B, np.diag(variances), make_noise(1)),
    )
    actual, expected = (predict_with_intercept(model, Huber(1), Ridge(), 0.3) for model in models)
    assert_predictions_close(actual, expected, 1e-6)


def test_intercept_of_single_window_matches_diagonal_model():
    models = ConvolutionModel(20, B, (0,), 0.0, make_noise(1)), make_diagonal_model(20, B)
    actual, expected = (predict_with_intercept(model, Squared(), Ridge(), 0.3) for model in models)
    assert_predictions_close(actual, expected, 1e-6)


@pytest.mark.slow
def test_group_lasso_intercepts_count_as_one_column_each():
    model = MultiOutputModel(20, np.ones((4, 2)), np.ones(4), np.eye(2))
    values = predict_with_intercept(model, Squared(), GroupLasso(), 0.0).values
    assert values["prediction_risk"] == pytest.approx([2 * 5 / 15], rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "penalty"), [(Huber(0.5), Lasso()), (Absolute(), Ridge())])
def test_intercept_with_skewed_noise_matches_simulation(loss, penalty):
    sigma = make_ar1(0.5, P)

    def run_replicate(rng):
        X = rng.normal(size=(N, P)) @ np.linalg.cholesky(sigma).T
        k = rng.choice(2, N, p=SKEWED_NOISE.weights)
        y = X @ B / N**0.5 + rng.normal(SKEWED_NOISE.means[k], SKEWED_NOISE.scales[k])
        coef, intercept = fit_point(X, y, 0.4, penalty, loss)
        error = coef - B / N**0.5
        return {
            "prediction_risk": error @ sigma @ error + intercept**2,
            "train_error": np.mean((y - X @ coef - intercept) ** 2),
        }

    prediction = predict_with_intercept(
        CorrelatedModel(N, B, sigma, SKEWED_NOISE), loss, penalty, 0.4
    )
    assert prediction.values["intercept"][0] < -0.2
    assert_matches_simulation(prediction, run_replicate)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "penalty", "lam"),
    [(Logistic(), Lasso(), 0.3), (Hinge(), Ridge(), 1.0), (Hinge(), Lasso(), 1.6)],
)
def test_mixture_intercept_matches_simulation(loss, penalty, lam):
    y = np.repeat([1.0, -1.0], [140, 60])

    def run_replicate(rng):
        X = rng.normal(size=(N, P)) + np.outer(y, B) / N**0.5
        coef, intercept = fit_point(X, y, lam, penalty, loss)
        margins = (coef @ B / N**0.5 + y * intercept) / max(np.linalg.norm(coef), 1e-12)
        return {
            "test_error": ndtr(-margins).mean(),
            "intercept": intercept,
            "support": np.mean(coef != 0),
        }

    prediction = predict_with_intercept(make_mixture(N, B), loss, penalty, lam)
    assert_matches_simulation(prediction, run_replicate, 30)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "lam"), [(Logistic(), 10.0), (Hinge(), 3.0)])
def test_intercept_dominating_small_scores_matches_simulation(loss, lam):
    def run_replicate(rng):
        X, X_test = rng.normal(size=(N, P)), rng.normal(size=(500, P))
        coef, intercept = fit_point(X, np.sign(X @ B), lam, Ridge(), loss)
        return {
            "test_error": np.mean((X_test @ B) * (X_test @ coef + intercept) < 0),
            "prediction_risk": np.sum((coef - B / N**0.5) ** 2) + intercept**2,
        }

    model = replace(make_diagonal_model(N, B), labels="sign")
    assert_matches_simulation(predict_with_intercept(model, loss, Ridge(), lam), run_replicate, 80)
