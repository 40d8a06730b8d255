"""The theory against published values and independent implementations."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm
from theory.helpers import (
    CLASSIFICATION_METRICS,
    REGRESSION_METRICS,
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
    RowType,
    SeparableModel,
)
from raysweep.model.losses import Absolute, Hinge, Huber, Logistic, Squared
from raysweep.model.penalties import ElasticNet, GroupLasso, Lasso, Ridge
from raysweep.theory.phase import donoho_tanner

B, VARIANCES = make_columns(0, 2, -2), make_columns(1, 0.5, 2)
QUARTER_NONZERO_B = np.tile([2.0, 0, 0, 0], 75)
STRONG_WEAK_MODEL = make_diagonal_model(
    100,
    make_columns(0, 2, 0, 2, counts=(20, 20, 140, 20)),
    make_columns(1, 0.1, counts=(40, 160)),
    0.5,
)


def approx_six_decimals(values):
    return pytest.approx(values, abs=1e-6)


def test_strong_weak_lasso_matches_reference():
    expected = [0.980670, 0.253446, 0.201060, 0.224011, 0.184022]
    assert predict_point(STRONG_WEAK_MODEL, Squared(), Lasso(), 0.3) == approx_six_decimals(
        expected
    )
    zero_lambda = predict_point(STRONG_WEAK_MODEL, Squared(), Lasso(), 0)
    assert zero_lambda == pytest.approx([3.602321, 0.620915, 0, 0, 0.5], rel=1e-5, abs=0)


def test_basis_pursuit_matches_nested_root_finding():
    b, v, w = np.array([0, 2, 0, 2]), np.array([1, 1, 0.1, 0.1]), np.array([0.1, 0.1, 0.7, 0.1])

    def compute_risks(tau):
        s = tau / np.sqrt(v)

        def compute_support(theta):
            return w @ (norm.cdf((b - theta / v) / s) + norm.cdf((-b - theta / v) / s))

        t = brentq(lambda theta: 2 * compute_support(theta) - 1, 1e-6, 100, xtol=1e-14) / v
        x = b[:, None] + s[:, None] * np.linspace(-9, 9, 200_001)
        weights = norm.pdf(np.linspace(-9, 9, 200_001))
        u = np.sign(x) * np.maximum(np.abs(x) - t[:, None], 0)
        return 2 * w * ((u - b[:, None]) ** 2 @ weights / weights.sum())

    tau = brentq(lambda tau: 0.25 + v @ compute_risks(tau) - tau**2, 0.5, 3, xtol=1e-12)
    risks = predict_point(STRONG_WEAK_MODEL, Squared(), Lasso(), 0)[:2]
    assert risks == pytest.approx([compute_risks(tau).sum(), tau**2 - 0.25], rel=1e-7)


@pytest.mark.parametrize("n", [2, 100, 190, 200, 210, 20_000])
def test_isotropic_ridge_matches_marchenko_pastur(n):
    kappa, lam, sigma = 200 / n, np.geomspace(1e-3, 1e3, 13), 0.7
    root = np.sqrt((1 - kappa + lam) ** 2 + 4 * kappa * lam)
    m = 2 / (1 - kappa + lam + root)
    slope = m**2 / 2 * (1 + (1 + kappa + lam) / root)
    risk = lam**2 * slope * (B @ B / n) + sigma**2 * kappa * (m - lam * slope)
    actual = predict_path(make_diagonal_model(n, B, noise=sigma), Squared(), Ridge(), lam)
    assert actual.values["estimation_risk"] == pytest.approx(risk, rel=1e-7)


def test_donoho_tanner_matches_reference():
    assert donoho_tanner(0.1) == pytest.approx(0.189, abs=5e-4)
    assert donoho_tanner([0.5, 1, 2]) == pytest.approx([0.3857, 1, 0.5], abs=5e-5)


@pytest.mark.parametrize(
    ("loss", "penalty", "lam", "expected"),
    [
        (Huber(), Ridge(), 0.3, [0.270394, 0.241078, 0.875634, 0.322824, 1]),
        (Huber(), Lasso(), 0.3, [0.297483, 0.250824, 0.858531, 0.353709, 0.683586]),
        (Absolute(), Ridge(), 0.3, [0.290282, 0.267799, 0.935322, 0.549682, 1]),
        (Absolute(), Lasso(), 0.5, [0.313290, 0.268197, 0.965146, 0.659891, 0.698176]),
    ],
)
def test_robust_regression_matches_reference(loss, penalty, lam, expected):
    model = make_diagonal_model(400, B, VARIANCES, make_noise_mixture([0, 0], [0.5, 3], [0.9, 0.1]))
    assert predict_point(model, loss, penalty, lam) == approx_six_decimals(expected)


def test_huber_risk_matches_published_value():
    model = make_diagonal_model(
        400, np.full(200, 2**0.5), noise=make_noise_mixture([0, 0], [0.5, 5], [0.9, 0.1])
    )
    assert predict_point(model, Huber(), Ridge(), 0.05)[0] == pytest.approx(0.4641870343, abs=1e-9)


SCALED_ROWS_MODEL = SeparableModel(
    400,
    B,
    (RowType(0.5, 0 * VARIANCES, make_noise(0.5)), RowType(0.5, 2 * VARIANCES, make_noise(0.5))),
)
TWO_SOURCE_MODEL = SeparableModel(
    250,
    B,
    (
        RowType(0.7, VARIANCES, make_noise(0.3)),
        RowType(0.3, make_columns(0.2, 3, 1), make_noise(1)),
    ),
)


@pytest.mark.parametrize(
    ("model", "penalty", "lam", "expected"),
    [
        (SCALED_ROWS_MODEL, Ridge(), 0.1, [0.283288, 0.259050, 0.154041, 0.108188, 1]),
        (SCALED_ROWS_MODEL, Lasso(), 0.2, [0.311404, 0.261619, 0.170814, 0.156231, 0.655763]),
        (
            make_diagonal_model(400, B, VARIANCES, 0.5),
            Ridge(),
            0.1,
            [0.183896, 0.167849, 0.139560, 0.105506, 1],
        ),
        (TWO_SOURCE_MODEL, Ridge(), 0.3, [0.321032, 0.385903, 0.212458, 0.236931, 1]),
        (TWO_SOURCE_MODEL, Lasso(), 0.3, [0.292985, 0.374845, 0.198314, 0.274412, 0.591746]),
    ],
)
def test_row_types_match_reference(model, penalty, lam, expected):
    assert predict_point(model, Squared(), penalty, lam) == approx_six_decimals(expected)


@pytest.mark.parametrize(
    ("loss", "penalty", "lam", "labels", "expected"),
    [
        (Logistic(), Ridge(), 0.1, "sign", [0.166154, 0.015672, 0.328714, 1]),
        (Logistic(), Lasso(), 0.15, "logistic", [0.325399, 0.075805, 0.409066, 0.651468]),
        (Hinge(), Ridge(), 0.3, "logistic", [0.318676, 0.112153, 0.438657, 1]),
        (Hinge(), Lasso(), 0.4, "sign", [0.178667, 0.031506, 0.342335, 0.611224]),
    ],
)
def test_classification_matches_reference(loss, penalty, lam, labels, expected):
    model = make_diagonal_model(400, 2 * B, VARIANCES, labels=labels)
    assert predict_point(model, loss, penalty, lam, CLASSIFICATION_METRICS) == approx_six_decimals(
        expected
    )


def test_logistic_test_error_matches_published_value():
    model = make_diagonal_model(400, B, labels="sign")
    assert predict_point(model, Logistic(), Ridge(), 0.5, ["test_error"]) == approx_six_decimals(
        [0.205150]
    )


def test_logistic_mle_matches_sur_candes():
    b, alpha, sigma = 50**0.5, 1.167782, 3.346564
    actual = predict_path(
        make_diagonal_model(2000, np.full(200, b), labels="logistic"), Logistic(), Ridge(), 0
    )
    risk = 0.1 * ((alpha - 1) ** 2 * b**2 + sigma**2)
    assert actual.values["estimation_risk"][0] == pytest.approx(risk, rel=2e-6)
    assert actual.coordinates[0].mean() == pytest.approx(alpha * b, rel=1e-3)


@pytest.mark.parametrize(
    ("loss", "penalty", "lam", "expected"),
    [
        (Squared(), Ridge(), 0.5, [0.302280, 0.092806, 0.256522, 1]),
        (Squared(), Lasso(), 0.5, [0.310559, 0.110907, 0.316579, 0.558606]),
        (Logistic(), Ridge(), 0.2, [0.290163, 0.101358, 0.459527, 1]),
        (Logistic(), Lasso(), 0.2, [0.311989, 0.090112, 0.437966, 0.584386]),
    ],
)
def test_gaussian_mixture_matches_reference(loss, penalty, lam, expected):
    types = (
        RowType(0.7, VARIANCES, make_noise(0), 1),
        RowType(0.3, make_columns(0.5, 3, 1), make_noise(0), -1),
    )
    model = SeparableModel(400, 0 * B, types, "mixture", make_columns(0, 2, 2))
    assert predict_point(model, loss, penalty, lam, CLASSIFICATION_METRICS) == approx_six_decimals(
        expected
    )
    assert set(predict_path(model, loss, penalty, lam).values) == set(CLASSIFICATION_METRICS)


def test_correlated_lasso_matches_reference():
    # The reference is itself a Monte Carlo estimate, accurate to about 0.5%.
    model = CorrelatedModel(200, QUARTER_NONZERO_B, make_ar1(0.5, 300), make_noise(0.5))
    expected = [0.914, 0.756, 0.191, 0.347, 0.376]
    assert predict_point(model, Squared(), Lasso(), 0.5) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("sizes", "a", "expected"),
    [
        ((150, 300), 1, [1.507, 0.2773, 0.0834, 0.1094, 0.4016]),
        ((150, 300), 0.5, [1.147, 0.2355, 0.0848, 0.1001, 0.6806]),
        ((150, 300), 0, [1.121, 0.2339, 0.0820, 0.0809, 1]),
        ((150, 225, 300), 1, [1.712, 0.1714, 0.1177, 0.1164, 0.3143]),
    ],
)
def test_random_features_match_reference(sizes, a, expected):
    model = RandomFeatureModel(
        200, QUARTER_NONZERO_B, sizes, TANH_GAINS[: len(sizes) - 1], make_noise(0.5)
    )
    assert predict_point(model, Squared(), ElasticNet(a), 0.1) == pytest.approx(expected, rel=1e-3)


def test_group_lasso_matches_reference():
    model = MultiOutputModel(
        250, make_columns((0, 0), (2, 1), (-1, 2)), VARIANCES, np.array([[0.25, 0.3], [0.3, 1]])
    )
    actual = predict_path(model, Squared(), GroupLasso(), 0.5)
    for name, value in zip(
        REGRESSION_METRICS, [0.957417, 0.856892, 0.619747, 0.661977, 0.728], strict=True
    ):
        assert actual.errors[name][0] < 0.003 * value
        assert actual.values[name][0] == pytest.approx(value, rel=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_shared", "correlation", "penalty", "expected"),
    [
        (True, 0.8, Ridge(), [0.607753, 0.184845, 0.144446, 0.368731, 1]),
        (False, 0.8, Ridge(), [0.615560, 0.173965, 0.145290, 0.368781, 1]),
        (True, 0.8, Lasso(), [0.410817, 0.136361, 0.155988, 0.486057, 0.537895]),
        (False, 0.8, Lasso(), [0.418658, 0.128208, 0.156823, 0.485977, 0.534825]),
        (True, 0.0, Lasso(), [0.159526, 0.159526, 0.118769, 0.465745, 0.692205]),
    ],
)
def test_convolution_matches_reference(is_shared, correlation, penalty, expected):
    # The references average over orderings of the filter, as a long shuffled filter does.
    entries = make_columns(0, 2, -2, counts=(64_000, 8000, 8000))
    b = np.random.default_rng(0).permutation(entries)
    model = ConvolutionModel(40_000, b, (0, 1, 2), correlation, make_noise(0.5), is_shared)
    assert predict_point(model, Squared(), penalty, 0.3) == pytest.approx(expected, rel=0.01)
