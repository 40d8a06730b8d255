"""Equivalent formulations of a problem give the same prediction."""

import numpy as np
import pytest
from scipy.special import expit, ndtr, ndtri
from theory.helpers import (
    REGRESSION_METRICS,
    TANH_GAINS,
    DuckTyped,
    assert_predictions_close,
    make_ar1,
    make_columns,
    make_diagonal_model,
    make_noise,
    make_noise_mixture,
    predict_path,
)

from raysweep.model.asymptotic_models import (
    ConvolutionModel,
    CorrelatedModel,
    MultiOutputModel,
    RandomFeatureModel,
    RowType,
    SeparableModel,
)
from raysweep.model.losses import Absolute, Hinge, Huber, Logistic, Squared
from raysweep.model.penalties import ElasticNet, GroupLasso, Lasso, Ridge
from raysweep.theory import spectrum
from raysweep.theory.metrics import CONSTANTS
from raysweep.theory.prediction import QUANTILE_LEVELS
from raysweep.theory.rows.classification import PROBIT_MIXTURES

B, VARIANCES = make_columns(0, 2, -2), make_columns(1, 0.5, 2)
LAM = [0, 0.05, 0.5, 2, 50]


@pytest.mark.parametrize("n", [100, 400])
@pytest.mark.parametrize("penalty", [Lasso(), ElasticNet(), Ridge()])
def test_duck_typed_penalty_matches_closed_form(n, penalty):
    model = make_diagonal_model(n, B, VARIANCES)
    actual = predict_path(model, Squared(), DuckTyped(penalty), LAM)
    assert_predictions_close(actual, predict_path(model, Squared(), penalty, LAM), 1e-3)


@pytest.mark.parametrize("n", [100, 1000])
@pytest.mark.parametrize("loss", [Squared(), Huber(0.5), Absolute(), Logistic(), Hinge()])
def test_duck_typed_loss_matches_closed_form(n, loss):
    noise = make_noise_mixture([-1, 0.25], [0, 2], [0.2, 0.8])
    model = make_diagonal_model(n, B, VARIANCES, noise, "logistic" if loss.classes else "linear")
    assert_predictions_close(
        predict_path(model, DuckTyped(loss), Lasso(), LAM),
        predict_path(model, loss, Lasso(), LAM),
        2e-3,
    )


def test_lasso_subclass_uses_overridden_methods():
    class DoubledLasso(Lasso):
        def value(self, u):
            return 2 * np.abs(u)

        def prox(self, x, step):
            return super().prox(x, 2 * step)

    model = make_diagonal_model(100, B, VARIANCES)
    assert_predictions_close(
        predict_path(model, Squared(), DoubledLasso(), 0.2),
        predict_path(model, Squared(), Lasso(), 0.4),
        1e-3,
    )


def test_refinement_is_exact_for_many_distinct_columns():
    rng = np.random.default_rng(0)
    p, n, lam = 20_000, 10_000, 0.1
    b, v = rng.standard_t(3, p), rng.lognormal(0, 2, p)
    c = 1.0
    for _ in range(200):
        c = 1 / (1 + np.sum(v / (c * v + lam)) / n)
    D = c * v + lam
    tau2 = (1 + np.sum(v * (lam * b / D) ** 2) / n) / (1 - np.sum((c * v / D) ** 2) / n)
    actual = predict_path(make_diagonal_model(n, b, v), Squared(), Ridge(), lam)
    assert actual.values["prediction_risk"][0] == pytest.approx(tau2 - 1, rel=1e-7)


def test_prediction_is_invariant_to_splitting_row_type():
    split_model = SeparableModel(
        100, B, (RowType(0.3, VARIANCES, make_noise(1)), RowType(0.7, VARIANCES, make_noise(1)))
    )
    expected = predict_path(make_diagonal_model(100, B, VARIANCES), Huber(), Lasso(), LAM)
    assert_predictions_close(predict_path(split_model, Huber(), Lasso(), LAM), expected, 1e-7)


@pytest.mark.parametrize(("loss", "labels"), [(Squared(), "linear"), (Logistic(), "logistic")])
def test_monte_carlo_matches_closed_form_for_diagonal_covariance(loss, labels):
    lam = [0.05, 0.3, 1]
    actual = predict_path(
        CorrelatedModel(150, B, np.diag(VARIANCES), make_noise(1), labels), loss, ElasticNet(), lam
    )
    exact = predict_path(
        make_diagonal_model(150, B, VARIANCES, labels=labels), loss, ElasticNet(), lam
    )
    for name in REGRESSION_METRICS:
        value, error = exact.values[name], actual.errors[name]
        assert (error < 0.005 * (value if "risk" in name else 1)).all()
        assert (np.abs(actual.values[name] - value) < 5 * error + 3e-4 * value).all(), name
    assert actual.coordinates[:, 5:-5] == pytest.approx(exact.coordinates[:, 5:-5], abs=0.12)


def test_monte_carlo_matches_closed_form_for_ridge():
    b = np.random.default_rng(0).permutation(B)
    sigma = make_ar1(0.7, 200) * np.sqrt(np.outer(VARIANCES, VARIANCES))
    for model in (
        CorrelatedModel(150, b, sigma, make_noise(1)),
        ConvolutionModel(50, b, (0, 1, 3), 0.7, make_noise(1)),
    ):
        actual = predict_path(model, Squared(), ElasticNet(1e-9), [0.05, 1])
        assert_predictions_close(actual, predict_path(model, Squared(), Ridge(), [0.05, 1]), 1e-3)


def test_monte_carlo_is_deterministic():
    model = CorrelatedModel(20, B[::10], make_ar1(0.5, 20), make_noise(1))
    assert_predictions_close(
        predict_path(model, Squared(), Lasso(), 0.3),
        predict_path(model, Squared(), Lasso(), 0.3),
        0,
    )


@pytest.mark.parametrize(("loss", "labels"), [(Huber(), "linear"), (Hinge(), "logistic")])
def test_random_features_with_flat_spectrum_match_identity_covariance(loss, labels):
    model = RandomFeatureModel(150, B, (10**9, 200), ((1.0, 0.0),), make_noise(1), labels)
    expected = predict_path(make_diagonal_model(150, B, labels=labels), loss, Lasso(), LAM)
    metric_names = expected.values.keys() - CONSTANTS
    assert_predictions_close(predict_path(model, loss, Lasso(), LAM), expected, 1e-4, metric_names)


def test_convolution_without_correlation_matches_independent_rows():
    actual = predict_path(
        ConvolutionModel(50, B, (0, 1, 2), 0.0, make_noise(1)), Squared(), Ridge(), 0.3
    )
    expected = predict_path(make_diagonal_model(150, B * 3**0.5), Squared(), Ridge(), 0.1)
    assert_predictions_close(
        actual, expected, 1e-7, ("estimation_risk", "prediction_risk", "train_error")
    )


def test_group_lasso_with_one_output_matches_lasso():
    lasso = predict_path(make_diagonal_model(100, B, VARIANCES), Squared(), Lasso(), LAM)
    for model in (
        make_diagonal_model(100, B, VARIANCES),
        MultiOutputModel(100, B[:, None], VARIANCES, np.eye(1)),
    ):
        assert_predictions_close(
            predict_path(model, Squared(), GroupLasso(), LAM), lasso, 1e-12, REGRESSION_METRICS
        )


def test_coordinates_are_normal_for_least_squares():
    actual = predict_path(
        make_diagonal_model(400, np.full(200, 3.0)), Squared(), Lasso(), 0
    ).coordinates[0]
    assert ndtr((actual - 3) / 2**0.5) == pytest.approx(QUANTILE_LEVELS, abs=2e-3)
    assert actual[10:-10] == pytest.approx(3 + 2**0.5 * ndtri(QUANTILE_LEVELS[10:-10]), abs=0.01)


def test_probit_mixture_matches_sigmoid():
    t = np.linspace(-40, 40, 4001)
    approximation = sum(weight * ndtr(slope * t) for weight, slope in PROBIT_MIXTURES["logistic"])
    assert approximation == pytest.approx(expit(t), abs=3e-9)


@pytest.mark.parametrize("gamma", [0.25, 1, 4])
def test_spectrum_of_linear_layer_matches_marchenko_pastur(gamma):
    x = np.linspace(0.013, 10, 300)
    low, high = (1 - gamma**0.5) ** 2, (1 + gamma**0.5) ** 2
    expected = np.sqrt(np.maximum((high - x) * (x - low), 0)) / (2 * np.pi * gamma * x)
    distribution = spectrum.density((100, round(100 * gamma)), ((1, 0),), x)
    assert distribution.density == pytest.approx(expected, abs=1e-6)
    assert (distribution.atom, distribution.mass) == (0, max(0, 1 - 1 / gamma))


@pytest.mark.parametrize("sizes", [(300, 450, 600), (900, 200, 500, 300), (100, 600, 500)])
def test_spectrum_matches_sampled_weights(sizes):
    rng, sigma = np.random.default_rng(0), np.eye(sizes[0])
    gains = (TANH_GAINS + TANH_GAINS[1:])[: len(sizes) - 1]
    for width, (rho1, rho2) in zip(sizes[1:], gains, strict=True):
        W = rng.normal(size=(width, len(sigma))) / len(sigma) ** 0.5
        sigma = rho1**2 * W @ sigma @ W.T + rho2**2 * np.eye(width)
    eigenvalues = np.linalg.eigvalsh(sigma)
    x = gains[-1][1] ** 2 + np.geomspace(1e-7, 10, 3000)
    distribution = spectrum.density(sizes, gains, x)
    cumulative = distribution.mass + np.cumsum(distribution.density * np.gradient(x))
    assert cumulative[-1] == pytest.approx(1, abs=2e-3)
    assert cumulative == pytest.approx(
        np.searchsorted(eigenvalues, x) / len(eigenvalues), abs=0.012
    )
    nodes, weights = spectrum.build_quadrature_rule(sizes, gains)
    for t in (1e-3, 0.1, 10):
        integral = distribution.mass / (distribution.atom + t) + np.trapezoid(
            distribution.density / (x + t), x
        )
        assert weights @ (1 / (nodes + t)) == pytest.approx(integral, rel=2e-3)
