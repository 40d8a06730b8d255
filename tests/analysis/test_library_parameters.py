"""The parameters for scikit-learn and glmnet give the objective that raysweep minimises."""

import re

import cvxpy as cp
import numpy as np
import pytest
from sklearn import linear_model, svm

from raysweep.analysis.library_parameters import format_library_parameters
from raysweep.metrics.fit import FitSpec
from raysweep.model.designs.iid import IID
from raysweep.model.losses import Absolute, Hinge, Huber, Logistic, Squared
from raysweep.model.model import Model
from raysweep.model.penalties import ElasticNet, GroupLasso, Lasso, Ridge
from raysweep.solvers.estimator import Penalized

N, P, LAM = 40, 5, 0.3
TIGHT_SETTINGS = {"tol": 1e-10, "max_iter": 100_000, "random_state": 0}
SGD_SETTINGS = {"tol": None, "max_iter": 20_000, "learning_rate": "invscaling", "eta0": 0.1}
LOSS_EXPRESSIONS = {
    "squared": lambda y, z: cp.square(y - z) / 2,
    "huber": lambda y, z: cp.huber(y - z, 0.7) / 2,
    "absolute": lambda y, z: cp.abs(y - z),
    "logistic": lambda y, z: cp.logistic(-cp.multiply(y, z)),
    "hinge": lambda y, z: cp.pos(1 - cp.multiply(y, z)),
}


def format_calls(loss, penalty, lam=LAM, intercept=False, p=P, outputs=1):
    model = Model(IID(), N, p, outputs=outputs)
    spec = FitSpec(model, Penalized(loss, penalty, intercept=intercept), np.array([lam]))
    return tuple(format_library_parameters(spec, lam).values())


def draw_data(loss, outputs=1):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N, P))
    y = X @ rng.standard_normal((P, outputs)) + 1 + rng.standard_normal((N, outputs))
    return X, np.sign(y) if loss.classes else y


def minimise_objective(X, y, loss, penalty, lam, intercept):
    beta, offset = cp.Variable((P, y.shape[1])), cp.Variable((1, y.shape[1]))
    u, a = np.sqrt(N) * beta, getattr(penalty, "l1_ratio", 1)
    norms = cp.norm(u, axis=1) if isinstance(penalty, GroupLasso) else cp.abs(u)
    scores = X @ beta + intercept * np.ones((N, 1)) @ offset
    total = cp.sum(LOSS_EXPRESSIONS[loss.name](y, scores))
    total += lam * (a * cp.sum(norms) + (1 - a) * cp.sum_squares(u) / 2)
    cp.Problem(cp.Minimize(total / N)).solve(cp.CLARABEL, canon_backend="SCIPY")
    return beta.value


def assert_refit_matches(loss, penalty, lam=LAM, intercept=False, outputs=1):
    X, y = draw_data(loss, outputs)
    call = format_calls(loss, penalty, lam, intercept, outputs=outputs)[0]
    estimator, is_sgd = eval(call, vars(linear_model) | vars(svm)), call.startswith("SGD")
    settings = TIGHT_SETTINGS | (SGD_SETTINGS if is_sgd else {})
    estimator.set_params(**{k: v for k, v in settings.items() if k in estimator.get_params()})
    coef = estimator.fit(X, y.squeeze()).coef_.reshape(outputs, P).T
    expected = minimise_objective(X, y, loss, penalty, lam, intercept)
    assert np.linalg.norm(coef - expected) < (2e-2 if is_sgd else 1e-3) * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("penalty", [Ridge(), Lasso(), ElasticNet(0.7)], ids=lambda p: p.name)
@pytest.mark.parametrize(
    "loss", [Squared(), Huber(0.7), Absolute(), Logistic(), Hinge()], ids=lambda loss: loss.name
)
def test_sklearn_parameters_refit(loss, penalty, intercept):
    assert_refit_matches(loss, penalty, intercept=intercept)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [GroupLasso(), Lasso(), Ridge()], ids=lambda p: p.name)
def test_sklearn_parameters_several_outputs(penalty):
    assert_refit_matches(Squared(), penalty, outputs=3)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [Squared(), Absolute(), Logistic()], ids=lambda loss: loss.name)
def test_sklearn_parameters_zero_lam(loss):
    assert_refit_matches(loss, Lasso(), lam=0.0)


def test_library_parameters_without_counterpart():
    assert format_calls(Squared(), Lasso(), lam=0.0, p=2 * N) == (None, None)
    assert format_calls(Squared(), Ridge(), lam=0.0, p=2 * N)[1] is None
    assert format_calls(Squared(), Lasso(), outputs=2)[1] is None
    assert format_calls(Hinge(), Ridge())[1] is None
    assert format_calls(Squared(), Ridge(), lam=np.nan) == (None, None)


def test_glmnet_parameters_documented_objective():
    call = format_calls(Squared(), ElasticNet(0.7))[1]
    pattern = r"glmnet\(x, y, family=gaussian\(\), alpha=(.*), lambda=(.*), standardize=FALSE, "
    alpha, lam = map(float, re.fullmatch(pattern + r"intercept=FALSE\)", call).groups())
    beta = np.random.default_rng(0).standard_normal(P)
    glmnet_penalty = lam * (alpha * np.abs(beta).sum() + (1 - alpha) * beta @ beta / 2)
    expected = LAM / N * ElasticNet(0.7).value(np.sqrt(N) * beta).sum()
    assert glmnet_penalty == pytest.approx(expected, rel=1e-3)
