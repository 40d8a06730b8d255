"""The scikit-learn adapter accepts only estimators whose predictions are X·coef_."""

import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import MultiTaskLasso, Ridge, TweedieRegressor
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

import raysweep
from raysweep.config.spec import build_spec
from raysweep.solvers.problem import Problem


@pytest.mark.parametrize(
    ("model", "parameter", "overrides"),
    [
        (SVR(kernel="linear"), "C", []),
        (PLSRegression(), "n_components", []),
        pytest.param(
            PLSRegression(), "n_components", ["n=220", "p=210", "lam=201"], marks=pytest.mark.slow
        ),
        (TweedieRegressor(link="log"), "alpha", []),
        (SVC(kernel="linear"), "C", ["labels=sign"]),
        (LinearDiscriminantAnalysis(solver="lsqr"), "shrinkage", ["labels=sign"]),
    ],
)
def test_estimator_with_intercept_or_link_is_refused_before_any_run(model, parameter, overrides):
    settings = dict(item.split("=") for item in ["n=40", "p=10", "lam=1", *overrides])
    with pytest.raises(raysweep.InputError, match="are not X·coef_"):
        build_spec(
            [f"{key}={value}" for key, value in settings.items()],
            {"estimator": raysweep.Sklearn(model, parameter)},
        )


@pytest.mark.parametrize(
    ("model", "parameter", "output_shape"),
    [
        (LinearSVR(), "C", ()),
        (LinearSVC(), "C", ()),
        (Ridge(), "alpha", (2,)),
        (MultiTaskLasso(), "alpha", (2,)),
    ],
)
def test_estimator_with_fit_intercept_is_fitted_without_intercept(model, parameter, output_shape):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((40, 5)), np.sign(rng.standard_normal((40, *output_shape)) + 1)
    path = raysweep.Sklearn(model, parameter).fit(Problem(X, y, 40), np.array([0.1]))
    params = {parameter: 0.1, "fit_intercept": False, "random_state": 0}
    expected = model.set_params(**params).fit(X, y).coef_.T
    np.testing.assert_allclose(path.coef[0], expected.reshape(5, *output_shape))
