"""The theory against direct simulation, for cases without a reference value."""

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit
from theory.helpers import (
    TANH_GAINS,
    assert_matches_simulation,
    fit_admm,
    make_ar1,
    make_columns,
    make_diagonal_model,
    make_noise,
    make_noise_mixture,
    measure_fit,
    predict_path,
)

from raysweep.model.asymptotic_models import (
    ConvolutionModel,
    CorrelatedModel,
    MultiOutputModel,
    RandomFeatureModel,
)
from raysweep.model.losses import Absolute, Hinge, Huber, Logistic, Squared
from raysweep.model.penalties import ElasticNet, GroupLasso, Lasso, Ridge
from raysweep.theory.prediction import QUANTILE_LEVELS

N, P = 240, 160
B = np.random.default_rng(1).permutation(make_columns(0, 3, -1, counts=(100, 30, 30)))
VARIANCES = np.linspace(0.3, 2, P)
SKEWED_NOISE = make_noise_mixture([-0.5, 2], [0, 0.5], [0.8, 0.2])


class BoundedLasso:
    """r(u) = |u| on [−1/2, 2], and infinite elsewhere."""

    def value(self, u):
        return np.abs(u)

    def prox(self, x, step):
        return np.clip(Lasso().prox(x, step), -0.5, 2)


class LabelWeightedLoss:
    """A squared loss whose weight increases with y, so that it is not a function of y − z."""

    def value(self, y, z):
        return (1.2 + np.tanh(y)) * (y - z) ** 2 / 2

    def prox(self, y, x, step):
        return Squared().prox(y, x, step * (1.2 + np.tanh(y)))


class ClassWeightedHinge:
    """A hinge loss with three times the weight on the class +1."""

    classes = True

    def value(self, y, z):
        return (2 + y) / 2 * Hinge().value(y, z)

    def prox(self, y, x, step):
        return Hinge().prox(y, x, step * (2 + y) / 2)


def draw_sample(rng, sigma, labels="linear"):
    X = rng.normal(size=(N, P)) @ np.linalg.cholesky(sigma).T
    t = X @ B / N**0.5
    if labels == "linear":
        k = rng.choice(2, N, p=SKEWED_NOISE.weights)
        return X, t + rng.normal(SKEWED_NOISE.means[k], SKEWED_NOISE.scales[k])
    return X, np.where(rng.random(N) < (expit(t) if labels == "logistic" else t > 0), 1.0, -1.0)


@pytest.mark.parametrize(
    ("loss", "penalty", "labels"),
    [
        (Squared(), Lasso(), "linear"),
        (Absolute(), ElasticNet(), "linear"),
        (Huber(0.5), BoundedLasso(), "linear"),
        (LabelWeightedLoss(), Lasso(), "linear"),
        (Squared(), Lasso(), "sign"),
        (ClassWeightedHinge(), ElasticNet(), "logistic"),
    ],
)
def test_diagonal_covariance_matches_simulation(loss, penalty, labels):
    sigma = np.diag(VARIANCES)
    assert_matches_simulation(
        predict_path(
            make_diagonal_model(N, B, VARIANCES, SKEWED_NOISE, labels), loss, penalty, 0.4
        ),
        lambda rng: measure_fit(*draw_sample(rng, sigma, labels), B, sigma, loss, penalty, 0.4),
    )


def test_constrained_penalty_has_finite_risk_on_square_design():
    at_zero, near_zero = predict_path(
        make_diagonal_model(P, B), Squared(), BoundedLasso(), [0, 1e-5]
    ).values["estimation_risk"]
    assert at_zero == pytest.approx(near_zero, rel=1e-3)


ESTIMATOR_CASES = [
    (Squared(), Lasso(), "linear"),
    (Huber(0.5), Ridge(), "linear"),
    (Logistic(), ElasticNet(), "sign"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "penalty", "labels"), ESTIMATOR_CASES)
def test_full_covariance_matches_simulation(loss, penalty, labels):
    sigma = make_ar1(0.7, P) * np.sqrt(np.outer(VARIANCES, VARIANCES))
    assert_matches_simulation(
        predict_path(CorrelatedModel(N, B, sigma, SKEWED_NOISE, labels), loss, penalty, 0.2),
        lambda rng: measure_fit(*draw_sample(rng, sigma, labels), B, sigma, loss, penalty, 0.2),
    )


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "penalty", "labels"), ESTIMATOR_CASES)
def test_random_features_match_simulation(loss, penalty, labels):
    def run_replicate(rng):
        W = rng.normal(size=(P, 120)) / 120**0.5
        sigma = TANH_GAINS[0][0] ** 2 * W @ W.T + TANH_GAINS[0][1] ** 2 * np.eye(P)
        return measure_fit(*draw_sample(rng, sigma, labels), B, sigma, loss, penalty, 0.1)

    model = RandomFeatureModel(N, B, (120, P), TANH_GAINS[:1], SKEWED_NOISE, labels)
    assert_matches_simulation(predict_path(model, loss, penalty, 0.1), run_replicate)


@pytest.mark.slow
def test_zero_lambda_lasso_with_singular_covariance():
    factor = np.random.default_rng(2).normal(size=(30, 60)) / 30**0.5
    b, n = B[:60], 120

    def run_replicate(rng):
        scores = (
            factor @ b + np.linalg.lstsq(rng.normal(size=(n, 30)), rng.normal(size=n))[0] * n**0.5
        )
        signed_parts = linprog(np.ones(120), A_eq=np.c_[factor, -factor], b_eq=scores).x
        u = signed_parts[:60] - signed_parts[60:]
        return {"estimation_risk": np.sum((u - b) ** 2) / n, "support": np.mean(u != 0)}

    model = CorrelatedModel(n, b, factor.T @ factor, make_noise(1))
    assert_matches_simulation(predict_path(model, Squared(), Lasso(), 0), run_replicate, 100)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [Lasso(), GroupLasso()])
def test_multi_output_matches_simulation(penalty):
    b, noise = np.c_[B, -B / 2, np.abs(B)], make_ar1(0.7, 3) * np.outer([0.5, 1, 2], [0.5, 1, 2])

    def run_replicate(rng):
        X = rng.normal(size=(N, P)) * np.sqrt(VARIANCES)
        y = X @ b / N**0.5 + rng.normal(size=(N, 3)) @ np.linalg.cholesky(noise).T
        return measure_fit(X, y, b, np.diag(VARIANCES), Squared(), penalty, 0.8)

    assert_matches_simulation(
        predict_path(MultiOutputModel(N, b, VARIANCES, noise), Squared(), penalty, 0.8),
        run_replicate,
    )


@pytest.mark.slow
@pytest.mark.parametrize("b", [B, np.sort(B)], ids=["shuffled", "smooth"])
def test_convolution_matches_simulation_in_filter_order(b):
    n, shifts, root = 100, (0, 1, 3), np.linalg.cholesky(make_ar1(0.6, P + 3))

    def run_replicate(rng):
        signals = rng.normal(size=(n, P + 3)) @ root.T
        X = np.vstack([signals[:, shift : shift + P] for shift in shifts])
        y = X @ b / n**0.5 + rng.normal(size=3 * n)
        # As 3n rows, the problem has √3 times the signal and a λ smaller by √3.
        values = measure_fit(X, y, b * 3**0.5, make_ar1(0.6, P), Squared(), Lasso(), 0.6 / 3**0.5)
        return values | {"objective": 3 * values["objective"]}

    model = ConvolutionModel(n, b, shifts, 0.6, make_noise(1))
    assert_matches_simulation(predict_path(model, Squared(), Lasso(), 0.6), run_replicate)


def test_false_discovery_rate_is_zero_for_empty_support():
    lam, b = 2.9, B / 100

    def run_replicate(rng):
        # To first order a column is selected if it violates the optimality condition of β̂ = 0.
        is_selected = np.abs(rng.normal(size=P) + b) > lam
        return {"false_discovery_rate": np.sum(is_selected & (b == 0)) / max(is_selected.sum(), 1)}

    prediction = predict_path(make_diagonal_model(100 * N, b), Squared(), Lasso(), lam)
    assert 0.2 < prediction.values["false_discovery_rate"][0] < 0.4
    assert_matches_simulation(prediction, run_replicate, 4000)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [Lasso(), Ridge()])
def test_coordinate_quantiles_match_simulation(penalty):
    rng, sigma = np.random.default_rng(0), make_ar1(0.6, P)
    pooled = [fit_admm(*draw_sample(rng, sigma), Squared(), penalty, 0.4) for _ in range(40)]
    actual = predict_path(
        CorrelatedModel(N, B, sigma, SKEWED_NOISE), Squared(), penalty, 0.4
    ).coordinates[0]
    assert actual[3:-3] == pytest.approx(np.quantile(pooled, QUANTILE_LEVELS[3:-3]), abs=0.12)
