"""Cross-validation against scikit-learn, and `study.tuned` against the stored replicates."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, KFold

import raysweep
from raysweep.config.spec import build_spec
from raysweep.errors import InputError
from raysweep.metrics.cross_validation import assign_folds
from raysweep.report.page import render_report
from raysweep.simulation.batch import simulate_batch
from raysweep.tracking.records import build_study_records

N = 43
EXACT = {"tol": 1e-12, "max_iter": 10**5}
LAM = np.array([0.1, 0.3, 1, 3])
ALPHAS = {"alpha": LAM / N**0.5}
LOGISTIC = "penalty=ridge loss=logistic labels=logistic"


def simulate_cv_error(overrides, **keys):
    """Return the sample and the `cv_error` of replicate 0."""
    settings = [f"n={N}", f"lam={LAM.tolist()}", "tune=cv", "controls=false", *overrides.split()]
    cell = build_spec(settings, keys).plan.requested_cells[0]
    population = cell.model.create_population()
    (replicates,), _ = simulate_batch(population, [cell], range(1))
    assert not replicates.causes
    return population.draw_sample(0), replicates.values["cv_error"][0]


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("overrides", "model", "grid"),
    [
        ("penalty=lasso", linear_model.Lasso(**EXACT), ALPHAS),
        ("penalty=lasso p=50", linear_model.Lasso(**EXACT), ALPHAS),
        ("penalty=ridge", linear_model.Ridge(), {"alpha": LAM * N}),
        (LOGISTIC, linear_model.LogisticRegression(**EXACT), {"C": 1 / (LAM * N)}),
    ],
)
def test_cv_error_equals_grid_search(overrides, model, grid, intercept):
    sample, errors = simulate_cv_error(f"{overrides} folds=4 intercept={intercept}")
    scoring = "accuracy" if "C" in grid else "neg_mean_squared_error"
    search = GridSearchCV(
        model.set_params(fit_intercept=intercept), grid, scoring=scoring, cv=KFold(4)
    )
    scores = search.fit(sample.X, sample.y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(errors, ("C" in grid) - scores, rtol=1e-6)


def test_cv_error_of_function_estimator_keeps_lam():
    def fit_ridge(X, y, lam):
        return [np.linalg.solve(X.T @ X + N * x * np.eye(X.shape[1]), X.T @ y) for x in lam]

    expected = simulate_cv_error("penalty=ridge")[1]
    np.testing.assert_allclose(simulate_cv_error("", estimator=fit_ridge)[1], expected)


def test_assign_folds_keeps_rows_of_an_observation_together():
    assert assign_folds(5, 10, 2, is_interleaved=False).tolist() == [0, 0, 0, 1, 1] * 2
    assert assign_folds(5, 5, 2, is_interleaved=True).tolist() == [0, 1, 0, 1, 0]


@pytest.mark.slow
def test_tuned_lam_equals_lasso_cv_on_real_target(run_study):
    from sklearn.datasets import load_diabetes

    frame = load_diabetes(as_frame=True, scaled=False).frame
    table = raysweep.Table(frame, target="target")
    study = run_study("penalty=lasso n=60 lam=log:0.03:3:12 replicates=4 tune=cv", design=table)
    row = study.tuned.query("metric == 'test_error'").iloc[0]
    alphas = np.geomspace(0.03, 3, 12) / 60**0.5
    samples = [study.replay(row["cell"], index)[:2] for index in range(4)]
    fits = [linear_model.LassoCV(alphas=alphas, **EXACT).fit(*sample) for sample in samples]
    assert row["lam"] == pytest.approx(np.mean([fit.alpha_ for fit in fits]) * 60**0.5)


@pytest.mark.slow
def test_tuned_matches_replicates_and_is_stored(run_study, tmp_path):
    command = "design=iid lam=log:0.3:10:6 replicates=32 controls=false tune=[cv,gcv]"
    study = run_study(f"{command} margin.regret=5")
    rows = study.replicates.query("design == 'iid'")
    regret = rows["estimation_risk"] - rows.groupby("replicate")["estimation_risk"].transform("min")
    tuned = study.tuned.set_index(["rule", "metric"])
    for rule in "gcv", "cv":
        criterion = pd.Series([dict(x)[f"{rule}_error"] for x in rows["extra"]], rows.index)
        selected = criterion.groupby(rows["replicate"]).idxmin()
        for name, values in ("train_error", rows["train_error"]), ("regret", regret):
            actual = tuned.loc[(rule, name), ["mean", "se"]].tolist()
            assert actual == pytest.approx([values[selected].mean(), values[selected].sem()])
    theory = study.summary.query("metric == 'estimation_risk'")["theory"].min()
    row = tuned.loc["cv", "regret"]
    assert (row["theory"], tuned.loc[("cv", "estimation_risk"), "theory"]) == (0, theory)
    assert row["theory_gap"] == pytest.approx(row["mean"] / theory)
    assert row["twin_verdict"] == row["theory_verdict"] == "agrees"
    pd.testing.assert_frame_equal(raysweep.load(study.path).tuned, study.tuned)
    record = build_study_records(study.tables)[row["cell"]]
    assert ("tuned/cv.regret.simulated", 0, row["mean"]) in record.points
    assert record.tags["verdict.tuned.cv.regret.twin"] == "agrees"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("tune=aic", "entry of tune"),
        ("tune=cv lam=1", "at least two values of lam"),
        ("tune=cv folds=1", "folds must"),
        ("tune=cv folds=21 n=20", "n of at least folds=21"),
        ("folds=3", "folds has no effect"),
        ("tune=gcv loss=absolute", "tune=gcv needs the squared"),
    ],
)
def test_invalid_tuning_keys_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        build_spec(overrides.split(), {})


@pytest.mark.slow
def test_tuning_page_example_runs_and_is_reported(run_study, capsys):
    page = (Path(__file__).parents[2] / "docs/tuning.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    example = example.replace("raysweep.run(", "run_small_study(")

    def run_small_study(*overrides, **keys):
        return run_study(" ".join([*overrides, "n=20 replicates=4 lam=[1,3]"]), **keys)

    exec(example, namespace := {"run_small_study": run_small_study})
    assert namespace["regret"]["rule"].tolist() == ["gcv", "cv"]
    assert "at the λ that each rule selects" in "".join(capsys.readouterr())
    assert render_report(namespace["study"].tables, [], []).count("cv: regret") == 2
