"""The public function `predict`, and the reasons for which no theory applies."""

import numpy as np
import pytest
from theory.helpers import (
    DuckTyped,
    make_ar1,
    make_columns,
    make_diagonal_model,
    make_noise,
    predict_path,
)

from raysweep.errors import InputError
from raysweep.model.asymptotic_models import ConvolutionModel, CorrelatedModel, MultiOutputModel
from raysweep.model.losses import Hinge, Huber, Squared
from raysweep.model.penalties import GroupLasso, Lasso
from raysweep.theory import dispatch
from raysweep.theory.api import predict
from raysweep.theory.prediction import NoTheory

B, VARIANCES = make_columns(0, 2, -2), make_columns(1, 0.5, 2)
BETA = B / 20


def test_predict_preserves_lambda_order():
    table = predict(BETA, 400, [1, 0.1, 1, 0], "ridge", covariance=VARIANCES, noise=0.5)
    assert table.lam.tolist() == [1, 0.1, 1, 0]
    assert table.estimation_risk[1] == pytest.approx(0.183896, abs=1e-6)
    assert table.iloc[0].equals(table.iloc[2])
    assert set(table.status) == {"ok"}


def test_predict_reports_standard_errors_only_for_full_covariance():
    assert predict(BETA, 400, 0.3, covariance=np.diag(VARIANCES)).equals(
        predict(BETA, 400, 0.3, covariance=VARIANCES)
    )
    table = predict(BETA, 400, 0.3, covariance=make_ar1(0.5, 200))
    assert 0 < table.estimation_risk_se[0] < 0.003 * table.estimation_risk[0]


def test_predict_defaults_to_sign_labels_for_class_loss():
    table = predict(2 * BETA, 400, [0.1, 0], "ridge", "logistic", VARIANCES)
    assert table.test_error[0] == pytest.approx(0.166154, abs=1e-6)
    assert table.status.tolist() == ["ok", "no_minimiser"]


def test_predict_sums_risk_over_outputs():
    single_output, two_outputs = predict(BETA, 400, 0.3), predict(np.c_[BETA, BETA], 400, 0.3)
    assert two_outputs.estimation_risk[0] == pytest.approx(2 * single_output.estimation_risk[0])
    assert two_outputs.false_discovery_rate[0] == pytest.approx(
        single_output.false_discovery_rate[0]
    )


def test_predict_omits_true_discovery_rate_without_signal():
    assert "true_discovery_rate" not in predict(0 * BETA, 400, 0.3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"beta": [1, np.nan]}, "beta must be finite"),
        ({"beta": []}, "beta must be non-empty"),
        ({"n": 0}, "n must be a whole number"),
        ({"lam": -1}, "lam must be"),
        ({"noise": -1}, "noise must be"),
        ({"penalty": "laso"}, "Did you mean 'lasso'"),
        ({"labels": "mixture"}, "Unknown labels"),
        ({"covariance": [1, 1, 1]}, "2 variances or a 2 × 2 matrix"),
        ({"covariance": [1, -1]}, "variance -1 at index 1"),
        ({"covariance": [[1, 2], [2, 1]]}, "eigenvalue -1"),
        ({"covariance": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"covariance": [0, 0]}, "variance 0"),
        ({"loss": "hinge", "labels": "linear"}, "needs class labels"),
        ({"loss": "hinge", "beta": [0, 0]}, "no signal"),
        ({"loss": "hinge", "beta": np.eye(2)}, "2 outputs"),
    ],
)
def test_predict_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        predict(**{"beta": [1, 0], "n": 10, "lam": 1} | arguments)


OVERSIZED_COVARIANCE = np.broadcast_to(1.0, (2001, 2001))


@pytest.mark.parametrize(
    ("model", "loss", "penalty", "reason"),
    [
        (
            CorrelatedModel(9, OVERSIZED_COVARIANCE[0], OVERSIZED_COVARIANCE, make_noise(1)),
            Squared(),
            Lasso(),
            "p = 2,000",
        ),
        (
            CorrelatedModel(9, B, make_ar1(0.5, 200), make_noise(1)),
            Squared(),
            DuckTyped(Lasso()),
            "elastic net",
        ),
        (ConvolutionModel(9, B, (0, 1), 0.5, make_noise(1)), Huber(), Lasso(), "squared loss"),
        (
            MultiOutputModel(9, np.c_[B, B], VARIANCES, np.eye(2)),
            Huber(),
            GroupLasso(),
            "squared loss",
        ),
        (make_diagonal_model(9, B), Hinge(), Lasso(), "class labels"),
    ],
)
def test_dispatch_reports_unsupported_reason(model, loss, penalty, reason):
    assert reason in dispatch.get_unsupported_reason(model, loss, penalty)
    assert predict_path(model, loss, penalty, 1) == NoTheory(
        dispatch.get_unsupported_reason(model, loss, penalty)
    )
    assert dispatch.estimate_seconds(model, loss, penalty, 30) == 0


def test_predict_reports_non_convergence():
    nan_loss = DuckTyped(Squared())
    nan_loss.prox = lambda y, x, step: np.nan * x
    table = predict(BETA, 400, [0, 1], loss=nan_loss)
    assert set(table.status) == {"not_converged"}
    assert table.drop(columns=["lam", "status"]).isna().all(axis=None)
