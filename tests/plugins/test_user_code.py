"""User-defined designs, estimators, penalties, losses and metrics in complete studies."""

import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

import raysweep
from raysweep.config.spec import build_spec

BASE_OVERRIDES = ["n=40", "lam=[0.2,1]", "replicates=24", "ray.workers=0", "mlflow.uri=off"]

MODULE = """
import numpy as np
import user_helper

SIGNS = np.array([-1.0, 1.0])

def draw(rng, n, p, width=1):
    return rng.choice(SIGNS, (n, p)) * user_helper.draw_scale(rng, n)
"""
HELPER = "def draw_scale(rng, n):\n    return {}\n"


pytestmark = pytest.mark.usefixtures("working_directory")


def select_risk_rows(study, **filters):
    rows = study.summary.query("metric == 'estimation_risk'")
    for key, value in filters.items():
        rows = rows[rows[key] == value]
    return rows


@pytest.mark.slow
def test_cell_id_changes_after_design_edit(tmp_path):
    def compute_cell_id(module=MODULE, scale="1.0", *extra_overrides):
        (tmp_path / "user_module.py").write_text(module)
        (tmp_path / "user_helper.py").write_text(HELPER.format(scale))
        overrides = [
            *BASE_OVERRIDES,
            "design=custom",
            "design.custom.draw=user_module.draw",
            *extra_overrides,
        ]
        return build_spec(overrides, {}).plan.requested_cells[0].id

    baseline = compute_cell_id()
    assert compute_cell_id(f"# A comment.\n{MODULE}") == baseline
    edited_ids = {
        compute_cell_id(MODULE.replace("-1.0, 1.0", "1.0, -1.0")),
        compute_cell_id(MODULE, "-1.0"),
        compute_cell_id(MODULE, "1.0 if n < 10**6 else 2.0"),
        compute_cell_id(MODULE, "1.0", "+design.custom.params.width=2"),
    }
    assert len(edited_ids - {baseline}) == 4


@pytest.mark.slow
def test_design_function_runs_and_replays():
    def draw_signs(rng, n, p):
        return rng.choice([-1, 1], (n, p))

    study = raysweep.run(*BASE_OVERRIDES, design=[draw_signs, "gwas"], penalty="ridge")
    assert list(study.cells["design"]) == ["draw_signs", "gaussian", "gwas"]
    assert set(study.verdicts["reference"]) == {"twin", "theory"}
    cell = study.cells["cell"][0]
    with pytest.raises(raysweep.InputError, match="Pass it again"):
        raysweep.load(study.path).replay(cell, 5)
    X, y, beta = raysweep.load(study.path, design=draw_signs).replay(cell, 5)
    actual = study.replicates.query("cell == @cell and replicate == 5")["estimation_risk"]
    coef = raysweep.fit_path(X, y, [0.2, 1], "ridge").coef
    np.testing.assert_allclose(actual, ((coef - beta) ** 2).sum(axis=1), rtol=1e-4)


class Spiked:
    def __init__(self, spike=3.0, stated_spike=3.0):
        self.spike, self.stated_spike = spike, stated_spike

    def draw(self, rng, n, p):
        return rng.choice([-1, 1], (n, p)) + np.sqrt(self.spike / p) * rng.choice([-1, 1], (n, 1))

    def covariance(self, p):
        return np.eye(p) + self.stated_spike / p


@pytest.mark.slow
def test_design_class_with_covariance():
    study = raysweep.run(*BASE_OVERRIDES, design=Spiked(), penalty="ridge")
    beta = study.replay(study.cells["cell"][0], 0).beta
    expected = raysweep.predict(beta, 40, [0.2, 1], "ridge", covariance=Spiked().covariance(24))
    np.testing.assert_allclose(select_risk_rows(study)["theory"], expected["estimation_risk"])
    with pytest.raises(raysweep.InputError, match="as its covariance states"):
        raysweep.run(*BASE_OVERRIDES, design=Spiked(stated_spike=0.5))
    with pytest.raises(raysweep.InputError, match="covariance of its own"):
        raysweep.run(*BASE_OVERRIDES, "covariance=ar1", design=Spiked())


@pytest.mark.slow
def test_sklearn_ridge_matches_built_in():
    sklearn_overrides = [
        "estimator.sklearn.model=sklearn.linear_model.Ridge",
        "estimator.sklearn.n_power=1",
    ]
    study = raysweep.run(
        *BASE_OVERRIDES,
        "design=iid",
        "penalty=ridge",
        "estimator=[penalized,sklearn]",
        *sklearn_overrides,
    )
    actual = select_risk_rows(study, penalty="Ridge")
    expected = select_risk_rows(study, penalty="ridge")
    for column in "plain_mean", "twin_plain_mean":
        np.testing.assert_allclose(actual[column], expected[column], rtol=1e-4)
    assert actual["theory"].isna().all()
    assert "scikit-learn" in study.cells.query("penalty == 'Ridge'")["no_theory"].iloc[0]
    assert set(study.verdicts.query("penalty == 'Ridge'")["reference"]) == {"twin"}


@pytest.mark.slow
def test_sklearn_logistic_regression_matches_built_in():
    model = raysweep.Sklearn(LogisticRegression(tol=1e-10), "C", lam_power=-1, n_power=-1)
    actual = raysweep.run(*BASE_OVERRIDES, "labels=logistic", estimator=model)
    expected = raysweep.run(*BASE_OVERRIDES, "labels=logistic", "loss=logistic", "penalty=ridge")
    np.testing.assert_allclose(
        select_risk_rows(actual)["plain_mean"], select_risk_rows(expected)["plain_mean"], rtol=1e-4
    )


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (lambda: raysweep.Sklearn(Ridge(), "alfa"), "Did you mean 'alpha'"),
        (lambda: raysweep.Sklearn(DecisionTreeRegressor(), "ccp_alpha"), "no coef_"),
        (lambda: raysweep.Sklearn(LogisticRegression(), "C"), "labels=sign"),
        (lambda: raysweep.Sklearn(Ridge(), factor=-1), "alpha"),
        (lambda: Ridge(solver="lbfgs"), "trial sample"),
        (lambda: raysweep.Sklearn(Ridge, params={"fit_intercept": True}), "no intercept"),
    ],
)
def test_run_rejects_invalid_estimator(estimator, message):
    with pytest.raises(raysweep.InputError, match=message):
        raysweep.run(*BASE_OVERRIDES, estimator=estimator())


class Magnitude:
    def value(self, u):
        return np.abs(u)

    def prox(self, x, step):
        return np.sign(x) * np.maximum(np.abs(x) - step, 0)


class Square:
    def value(self, y, z):
        return (y - z) ** 2 / 2

    def prox(self, y, x, step):
        return (x + step * y) / (1 + step)


@pytest.mark.slow
def test_user_penalty_and_loss_match_built_in():
    study = raysweep.run(*BASE_OVERRIDES, penalty=[Magnitude(), "lasso"], loss=[Square, "squared"])
    expected = select_risk_rows(study, penalty="lasso", loss="squared")
    assert len(study.cells) == 4
    for _, actual in select_risk_rows(study).groupby("cell"):
        np.testing.assert_allclose(actual["plain_mean"], expected["plain_mean"], rtol=1e-4)
        np.testing.assert_allclose(actual["theory"], expected["theory"], rtol=1e-3)


@pytest.mark.slow
def test_user_metric_matches_built_in(capsys):
    def compute_squared_error(beta_hat, beta, X, y):
        assert X.shape == (len(y), len(beta))
        return np.sum((beta_hat - beta) ** 2)

    study = raysweep.run(
        *BASE_OVERRIDES,
        "design=iid",
        "metric=compute_squared_error",
        metrics=[compute_squared_error],
    )
    actual = study.summary.query("metric == 'compute_squared_error'")
    np.testing.assert_allclose(actual["plain_mean"], select_risk_rows(study)["plain_mean"])
    assert set(study.verdicts.query("metric == 'compute_squared_error'")["reference"]) == {"twin"}
    assert "  least " in capsys.readouterr().out


@pytest.mark.slow
def test_metric_calling_exit_fails_replicates():
    def exit_process(beta_hat, beta, X, y):
        sys.exit(3)

    study = raysweep.run(*BASE_OVERRIDES, "penalty=ridge", metrics=[exit_process])
    assert study.failures["cause"][0] == "SystemExit: 3"


@pytest.mark.slow
def test_metric_cannot_modify_sample():
    def modify_sample(beta_hat, beta, X, y):
        X[0] = 0

    study = raysweep.run(*BASE_OVERRIDES, "penalty=ridge", metrics=[modify_sample])
    assert "read-only" in study.failures["cause"][0]


def test_estimators_of_one_class_get_distinct_names():
    estimators = [Ridge(), Ridge(positive=True), raysweep.Sklearn(Ridge(), factor=2)]
    cells = build_spec(BASE_OVERRIDES, {"estimator": estimators}).plan.requested_cells
    assert len({cell.option_names["penalty"] for cell in cells}) == 3


def test_user_loss_rejects_zero_lam():
    with pytest.raises(raysweep.InputError, match="prox of Square cannot"):
        build_spec(["lam=[0,1]"], {"loss": Square})


@pytest.mark.slow
def test_check_rejects_metric_returning_array():
    with pytest.raises(raysweep.InputError, match="lambda must return one number"):
        raysweep.check(metrics=[lambda beta_hat, beta, X, y: beta_hat])
