"""The average over random placements, against the mean of the placements' own predictions."""

from dataclasses import replace

import numpy as np
import pytest
from theory.helpers import make_ar1, make_diagonal_model, make_noise, predict_path

from raysweep.model.asymptotic_models import (
    ConvolutionModel,
    CorrelatedModel,
    MultiOutputModel,
    RowType,
    SeparableModel,
)
from raysweep.model.losses import Logistic, Squared
from raysweep.model.penalties import GroupLasso, Lasso, Ridge
from raysweep.theory.metrics import CONSTANTS

N, P, LAM = 60, 20, 0.5
B = np.repeat([0.0, 2.0, -2.0], [14, 3, 3])
VARIANCES = np.geomspace(0.1, 10, P)
DOMINATED = CorrelatedModel(N, B, make_ar1(0.95, P), make_noise(0.3))
MIXTURE_ROWS = tuple(RowType(0.5, VARIANCES, make_noise(0), sign) for sign in (1, -1))


def compare_with_separate_predictions(model, loss, penalty, count):
    """Return the prediction for `count` placements, and the mean of their separate predictions."""
    field, rng = "mean" if model.labels == "mixture" else "b", np.random.default_rng(0)
    signals = np.array([rng.permutation(getattr(model, field)) for _ in range(count)])
    parts = [predict_path(replace(model, **{field: b}), loss, penalty, LAM).values for b in signals]
    names = parts[0].keys() - CONSTANTS  # These are ratios of means, not means.
    means = {name: np.mean([part[name] for part in parts], axis=0) for name in names}
    return predict_path(replace(model, placements=signals), loss, penalty, LAM), means


@pytest.mark.parametrize(
    "model",
    [
        DOMINATED,
        make_diagonal_model(N, B, VARIANCES),
        MultiOutputModel(N, np.c_[B, B[::-1]], VARIANCES, np.eye(2)),
        ConvolutionModel(N, B, (0, 1), 0.8, make_noise(1)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_placements_are_exact_for_squared_loss_ridge(model):
    prediction, expected = compare_with_separate_predictions(model, Squared(), Ridge(), 35)
    for name, value in expected.items():
        assert prediction.values[name] == pytest.approx(value, rel=1e-6), name
    assert 0 < prediction.errors["prediction_risk"][0] < 0.2 * expected["prediction_risk"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "loss", "penalty"),
    [
        (replace(DOMINATED, labels="sign"), Logistic(), Ridge()),
        (make_diagonal_model(N, B, VARIANCES), Squared(), Lasso()),
        (SeparableModel(N, 0 * B, MIXTURE_ROWS, "mixture", B), Squared(), Lasso()),
    ],
    ids=["dominant_eigenvalue", "diagonal", "mixture"],
)
def test_placement_strata_match_mean_of_predictions(model, loss, penalty):
    prediction, expected = compare_with_separate_predictions(model, loss, penalty, 96)
    for name, value in expected.items():
        assert prediction.values[name] == pytest.approx(value, rel=0.015), name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "penalty"),
    [
        (DOMINATED, Lasso()),
        (ConvolutionModel(N, B, (0, 1), 0.5, make_noise(1)), Lasso()),
        (MultiOutputModel(N, np.c_[B, B], VARIANCES, np.eye(2)), GroupLasso()),
    ],
    ids=["dense", "convolution", "group_lasso"],
)
def test_sampled_placements_match_mean_of_predictions(model, penalty):
    prediction, expected = compare_with_separate_predictions(model, Squared(), penalty, 8)
    for name in ("estimation_risk", "prediction_risk", "support", "true_discovery_rate"):
        assert prediction.values[name] == pytest.approx(expected[name], rel=0.02), name


def test_placements_are_ignored_for_exchangeable_columns():
    model = make_diagonal_model(N, B)
    expected = predict_path(model, Squared(), Lasso(), LAM)
    actual = predict_path(
        replace(model, placements=np.array([B[::-1], B])), Squared(), Lasso(), LAM
    )
    assert actual.values == expected.values
    assert not actual.errors
