"""Convergence from λ = 0 to an empty support, and the limits at both ends of the path."""

import itertools

import numpy as np
import pytest
from theory.helpers import (
    TANH_GAINS,
    make_ar1,
    make_columns,
    make_diagonal_model,
    make_noise,
    make_noise_mixture,
    predict_path,
    predict_point,
)

from raysweep.model.asymptotic_models import (
    ConvolutionModel,
    CorrelatedModel,
    MultiOutputModel,
    RandomFeatureModel,
)
from raysweep.model.losses import Absolute, Hinge, Huber, Logistic, Squared
from raysweep.model.penalties import ElasticNet, GroupLasso, Lasso, Ridge
from raysweep.theory.phase import donoho_tanner

pytestmark = pytest.mark.filterwarnings("error")

B, VARIANCES = make_columns(0, 2, -2), make_columns(1, 0.5, 2)
LAM = np.r_[0, np.geomspace(1e-5, 1e4, 16)]
ROW_COUNTS = (2, 100, 198, 200, 202, 20_000)
PENALTIES = (Lasso(), ElasticNet(), Ridge())


def assert_converged(prediction, tolerance=1e-7):
    """Assert that every λ converged and that the optimal value is non-decreasing in λ."""
    is_ok = np.array(prediction.status) == "ok"
    assert is_ok[1:].all() and prediction.status[0] != "not_converged", prediction.status
    objective = prediction.values["objective"][is_ok]
    assert (np.diff(objective) >= -tolerance * objective[1:]).all()


@pytest.mark.parametrize(
    "n", [pytest.param(n, marks=() if n == 100 else pytest.mark.slow) for n in ROW_COUNTS]
)
def test_path_converges_for_squared_loss(n):
    columns = (
        (B, VARIANCES),
        (0 * B, VARIANCES),
        (make_columns(0, 1e3, 1), make_columns(1e-4, 10, 0)),
    )
    for (b, v), noise, penalty in itertools.product(columns, (0, 1e-5, 1, 100), PENALTIES):
        assert_converged(predict_path(make_diagonal_model(n, b, v, noise), Squared(), penalty, LAM))


@pytest.mark.slow
@pytest.mark.parametrize("n", ROW_COUNTS)
def test_path_converges_for_robust_losses(n):
    noises = (
        0,
        1,
        make_noise_mixture([-1, 1], [0, 0], [0.5, 0.5]),
        make_noise_mixture([0, 0], [0, 3], [0.9, 0.1]),
    )
    for noise, loss, penalty in itertools.product(noises, (Huber(), Absolute()), PENALTIES[::2]):
        assert_converged(
            predict_path(make_diagonal_model(n, B, VARIANCES, noise), loss, penalty, LAM), 1e-2
        )


@pytest.mark.slow
@pytest.mark.parametrize("n", [2, 200, 20_000])
def test_path_converges_for_class_labels(n):
    losses = (Squared(), Logistic(), Hinge())
    for labels, loss, penalty in itertools.product(("sign", "logistic"), losses, PENALTIES[::2]):
        assert_converged(
            predict_path(make_diagonal_model(n, B, VARIANCES, labels=labels), loss, penalty, LAM),
            1e-2,
        )


def generate_structured_cases(n, b, noise):
    """Yield each non-separable model with each penalty for which it has separate code."""
    p = len(b)
    yield RandomFeatureModel(n, b, (p // 2, p, p), TANH_GAINS, make_noise(noise)), Lasso()
    yield MultiOutputModel(n, np.c_[b, -b / 2], np.ones(p), noise**2 * np.eye(2)), GroupLasso()
    for penalty in PENALTIES[::2]:
        yield CorrelatedModel(n, b, make_ar1(0.6, p), make_noise(noise)), penalty
        yield ConvolutionModel(n // 2, b, (0, 1), 0.6, make_noise(noise)), penalty


SPARSE_B = np.random.default_rng(0).permutation(make_columns(0, 2, -2, counts=(88, 4, 4)))


@pytest.mark.slow
@pytest.mark.parametrize("n", [24, 96, 384])
def test_zero_lambda_structured_models_with_noise(n):
    for model, penalty in generate_structured_cases(n, SPARSE_B, 0.5):
        actual = predict_path(model, Squared(), penalty, [0, 0.01, 1, 1000])
        assert_converged(actual)
        output_count = 2 if isinstance(model, MultiOutputModel) else 1
        train_error, risk = actual.values["train_error"][0], actual.values["prediction_risk"][0]
        assert train_error == pytest.approx(
            output_count * 0.25 * max(1 - 96 / n, 0), rel=2e-3, abs=0
        )
        if n >= 96:
            assert risk == pytest.approx(output_count * 0.25 / 3 if n > 96 else np.inf, rel=2e-3)


@pytest.mark.slow
def test_zero_lambda_structured_models_without_noise():
    for model, penalty in generate_structured_cases(384, SPARSE_B, 0):
        assert predict_point(model, Squared(), penalty, 0, ("recovery", "support")) == [1, 8 / 96]


@pytest.mark.parametrize("delta", [0.05, 0.5, 0.9])
def test_recovery_threshold_matches_donoho_tanner(delta):
    p = 100_000
    n = round(delta * p)
    for factor, expected_recovery in ((0.995, 1), (1.005, 0)):
        k = round(factor * donoho_tanner(delta) * n)
        model = make_diagonal_model(n, make_columns(1, 0, counts=(k, p - k)), noise=0)
        recovery, support = predict_point(model, Squared(), Lasso(), 0, ("recovery", "support"))
        assert recovery == expected_recovery
        assert support == pytest.approx(k / p if expected_recovery else delta)


def test_recovery_absolute_loss_with_outliers():
    model = make_diagonal_model(
        2000, B, VARIANCES, make_noise_mixture([0, 0], [0, 3], [0.95, 0.05])
    )
    assert predict_point(model, Absolute(), Lasso(), 0.1)[:3] == [0, 0, pytest.approx(0.05 * 9)]
    assert predict_point(model, Huber(), Lasso(), 0.1)[0] > 1e-3


def test_zero_lambda_ridge_is_minimum_norm_interpolator():
    risk = (1 - 1 / 4) * (B @ B / 50) + 0.25 / (4 - 1)
    assert predict_point(
        make_diagonal_model(50, B, noise=0.5), Squared(), Ridge(), 0
    ) == pytest.approx([risk, risk, 0, 0, 1], rel=1e-8, abs=0)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_zero_lambda_square_design(penalty):
    assert predict_point(make_diagonal_model(200, B), Squared(), penalty, 0) == [
        np.inf,
        np.inf,
        0,
        0,
        1,
    ]
    assert predict_point(make_diagonal_model(200, B, noise=0), Squared(), penalty, 0) == [
        0,
        0,
        0,
        0,
        0.4,
    ]


def test_support_excludes_zero_variance_columns():
    model = make_diagonal_model(320, B, make_columns(1, 1, 0))
    zero_column_risk = 40 * 4 / 320
    assert predict_point(model, Squared(), Ridge(), 0) == pytest.approx(
        [1 + zero_column_risk, 1, 0.5, 0.25, 0.8]
    )


def test_logistic_status_changes_at_cover_threshold():
    # With labels independent of X, the classes are separable exactly when p > n/2.
    for n, status in ((410, "ok"), (390, "no_minimiser")):
        actual = predict_path(
            make_diagonal_model(n, 0 * B, labels="logistic"), Logistic(), Ridge(), [0, 1]
        )
        assert actual.status == (status, "ok")
        assert np.isnan(actual.values["objective"][0]) == (status != "ok")


@pytest.mark.parametrize(("loss", "objective"), [(Hinge(), 1), (Logistic(), np.log(2))])
def test_classification_metrics_with_empty_support(loss, objective):
    names = ("test_error", "train_error", "objective", "estimation_risk", "false_discovery_rate")
    actual = predict_point(make_diagonal_model(400, B, labels="sign"), loss, Lasso(), 12, names)
    assert actual == pytest.approx([0.5, 0.5, objective, 0.8, 0], abs=1e-9)
