"""The convolution theory where the filter's ends matter: a given filter, or large shifts."""

import numpy as np
import pytest
from theory.helpers import (
    REGRESSION_METRICS,
    assert_matches_simulation,
    assert_predictions_close,
    make_ar1,
    make_noise,
    measure_fit,
    predict_path,
)

from raysweep.model.asymptotic_models import CorrelatedModel
from raysweep.model.designs.convolution import Convolution
from raysweep.model.losses import Squared
from raysweep.model.model import Model
from raysweep.model.penalties import Lasso, Ridge
from raysweep.model.signal import Signal

N, P = 100, 160
DECAYING_B = 8 * np.exp(-np.arange(P) / 5) * (np.arange(P) < 30)


@pytest.fixture
def decaying_signal(tmp_path):
    """A filter in a file, with its weight at one end."""
    np.savetxt(tmp_path / "filter.csv", DECAYING_B / N**0.5)
    return Signal(path=str(tmp_path / "filter.csv"))


def predict_design(design, signal, penalty, lam):
    model = Model(design, N, P, signal=signal).create_population().get_asymptotic_model()
    return predict_path(model, Squared(), penalty, lam)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [Ridge(), Lasso()])
def test_convolution_with_signal_path_matches_simulation(decaying_signal, penalty):
    shifts, lam, root = (0, 1, 3), 1.0, np.linalg.cholesky(make_ar1(0.7, P + 3))

    def run_replicate(rng):
        signals = rng.normal(size=(N, P + 3)) @ root.T
        X = np.vstack([signals[:, shift : shift + P] for shift in shifts])
        y = X @ DECAYING_B / N**0.5 + rng.normal(size=3 * N)
        # With 3n rows as the normaliser, u grows by √3 and λ shrinks to keep the same minimiser.
        row_lam = lam / (3**0.5 if penalty.l1_ratio else 3)
        b = DECAYING_B * 3**0.5
        values = measure_fit(X, y, b, make_ar1(0.7, P), Squared(), penalty, row_lam)
        return values | {"objective": 3 * values["objective"]}

    prediction = predict_design(
        Convolution(shifts=shifts, correlation=0.7), decaying_signal, penalty, lam
    )
    assert_matches_simulation(prediction, run_replicate, 100)


@pytest.mark.parametrize(
    "correlation", [0.0, -0.6, *(pytest.param(r, marks=pytest.mark.slow) for r in (0.8, 0.95))]
)
def test_convolution_with_one_window_matches_toeplitz_covariance(decaying_signal, correlation):
    lam, design = [0, 0.05, 1, 10], Convolution(shifts=(0,), correlation=correlation)
    model = CorrelatedModel(N, DECAYING_B, make_ar1(correlation, P), make_noise(1))
    expected = predict_path(model, Squared(), Ridge(), lam)
    actual = predict_design(design, decaying_signal, Ridge(), lam)
    assert_predictions_close(actual, expected, 3e-3, REGRESSION_METRICS)


@pytest.mark.slow
def test_convolution_with_disjoint_windows_matches_separate_signals():
    shifts, lam = (0, P, 2 * P), [0.05, 1]
    actual = predict_design(Convolution(shifts=shifts), Signal(), Ridge(), lam)
    expected = predict_design(Convolution(shifts=shifts, shared=False), Signal(), Ridge(), lam)
    # The separate signals use the circle, whose error is the correlation length 5 over p.
    assert_predictions_close(actual, expected, 5 / P, REGRESSION_METRICS)
