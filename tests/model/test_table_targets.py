"""Real targets, held-out rows and the rotations of a table's twin."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.preprocessing import scale

import raysweep
from raysweep.config.spec import build_spec
from raysweep.model.designs import table_population
from raysweep.model.designs.rotation import ROTATION_COUNT, TableRotations, get_rotation_indices
from raysweep.model.model import Model
from raysweep.simulation.batch import simulate_batch

DIABETES = load_diabetes(as_frame=True, scaled=False).frame
CANCER = load_breast_cancer(as_frame=True).frame


def build_cell(*overrides, **keys):
    return build_spec(overrides, keys).plan.requested_cells[0]


def simulate_values(cell, count):
    (replicates,), _ = simulate_batch(cell.model.create_population(), [cell], range(count))
    assert not replicates.causes
    return replicates.values


def find_unseen_rows(T, X):
    return ~np.isclose(T[:, None], X).all(axis=2).any(axis=1)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_numeric_target_matches_sklearn(penalty, replace, intercept):
    table, n, lam = raysweep.Table(DIABETES, target="target", replace=replace), 60, 0.3
    cell = build_cell(design=table, n=n, lam=lam, penalty=penalty, intercept=intercept)
    T, y = scale(DIABETES.drop(columns="target")), scale(DIABETES["target"])
    model = Ridge(n * lam) if penalty == "ridge" else Lasso(lam / np.sqrt(n), tol=1e-12)
    model.set_params(fit_intercept=intercept)
    for replicate, error in enumerate(simulate_values(cell, 3)["test_error"][:, 0]):
        sample = cell.model.create_population().draw_sample(replicate)
        unseen = find_unseen_rows(T, sample.X)
        assert replace or unseen.sum() == len(T) - n
        residuals = y[unseen] - model.fit(sample.X, sample.y).predict(T[unseen])
        assert error == pytest.approx(np.mean(residuals**2), rel=1e-5)


@pytest.mark.parametrize("intercept", [True, False])
def test_class_target_matches_sklearn(intercept):
    table, n, lam = raysweep.Table(CANCER, target="target"), 80, 0.05
    cell = build_cell(design=table, n=n, lam=lam, penalty="ridge", intercept=intercept)
    T, y = scale(CANCER.drop(columns="target")), 2 * CANCER["target"].to_numpy() - 1
    model = LogisticRegression(C=1 / (n * lam), fit_intercept=intercept, tol=1e-10, max_iter=1000)
    for replicate, error in enumerate(simulate_values(cell, 3)["test_error"][:, 0]):
        sample = cell.model.create_population().draw_sample(replicate)
        unseen = find_unseen_rows(T, sample.X)
        assert error == pytest.approx(1 - model.fit(sample.X, sample.y).score(T[unseen], y[unseen]))


@pytest.mark.parametrize("outputs", [1, 2])
def test_simulated_test_error_excludes_training_rows(outputs):
    values = np.random.default_rng(0).exponential(size=(63, 80))
    keys = {"n": 40, "lam": 0.1, "penalty": "ridge", "outputs": outputs, "intercept": True}
    cell = build_cell("noise.scale=0.5", design=raysweep.Table(values), **keys)
    sample = cell.model.create_population().draw_sample(0)
    unseen = scale(values)[find_unseen_rows(scale(values), sample.X)]
    errors = Ridge(4).fit(sample.X, sample.y).predict(unseen) - unseen @ sample.beta
    expected = np.sum(errors**2) / 23 + outputs * 0.25
    assert simulate_values(cell, 1)["test_error"][0, 0] == pytest.approx(expected)


def test_holdout_subsample_is_uniform_over_unseen_rows(monkeypatch):
    monkeypatch.setattr(table_population, "MAX_HOLDOUT_ROWS", 5)
    values = np.arange(20.0)[:, None]
    population = Model(raysweep.Table(values), 8, 1, labels="sign").create_population()
    holdouts = [population.draw_holdout(replicate)[0].ravel() for replicate in range(400)]
    for replicate, holdout in enumerate(holdouts):
        assert len({*holdout, *population.draw_sample(replicate).X.ravel()}) == 13
    counts = np.unique(holdouts, return_counts=True)[1]
    assert len(counts) == 20 and stats.chisquare(counts).pvalue > 1e-3


def test_table_defaults():
    def get_parameters(design):
        spec = build_spec([], {"design": design})
        cell = spec.plan.requested_cells[0]
        return spec.parameters[cell.id] | {"metric": spec.plan.leading_metrics[cell.id]}, cell

    keys = "design", "n", "loss", "intercept", "labels", "metric", "lam"
    numeric, cell = get_parameters(raysweep.Table(DIABETES, target="target"))
    expected = ["table", 221, "squared", True, "real", "test_error", "log:0.001:100:30"]
    assert [numeric[key] for key in keys] == expected
    assert cell.metric_names == ("train_error", "test_error", "objective", "support")
    assert get_parameters(raysweep.Table(CANCER, target="target"))[0]["loss"] == "logistic"
    simulated, _ = get_parameters(raysweep.Table(np.tile(CANCER, (2, 1))))
    expected = ["table", 500, "squared", False, "linear", "estimation_risk", "log:0.05:5:30"]
    assert [simulated[key] for key in keys] == expected
    assert (simulated["signal.placement"], simulated["signal.normalizer"]) == ("random", "p")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("n=442", r"design\.table\.replace=true"),
        ("noise.scale=2", "no effect"),
        ("labels=sign", "no effect"),
        ("outputs=2", "one output"),
        ("metric=estimation_risk", "does not exist"),
        ("design.table.replace=true", "pass replace to it"),
    ],
)
def test_target_with_invalid_setting_is_refused(override, message):
    with pytest.raises(raysweep.InputError, match=message):
        build_cell(override, design=raysweep.Table(DIABETES, target="target"))


def test_table_id_is_independent_of_source(tmp_path):
    DIABETES.to_csv(tmp_path / "data.csv", index=False)
    X, y = DIABETES.drop(columns="target").to_numpy(), DIABETES["target"].to_numpy()
    file_keys = f"design.table.path={tmp_path / 'data.csv'}", "design.table.target=target"
    cells = [
        build_cell("design=table", *file_keys),
        build_cell(design=raysweep.Table(DIABETES, target="target")),
        build_cell(design=raysweep.Table(X, y)),
    ]
    assert len({cell.id for cell in cells}) == 1
    assert build_cell(design=raysweep.Table(X, -y)).id != cells[0].id


@pytest.mark.parametrize("frame", [DIABETES, CANCER], ids=["numeric", "classes"])
def test_twin_rotations_preserve_moments(frame):
    table = raysweep.Table(frame, target="target")
    model = Model(table, 10, table.column_count)
    original = pd.DataFrame(np.column_stack(model.create_population().get_table(0)))
    twin, label = model.twin.create_population(), table.column_count
    rotations = [pd.DataFrame(np.column_stack(twin.get_table(index))) for index in (0, 2)]
    assert np.abs(rotations[0][0].corr(rotations[1][0]) - 1) > 0.2
    for rotated in rotations:
        pair = [x.groupby(label) if table.has_class_labels else x for x in (original, rotated)]
        np.testing.assert_allclose(pair[0].mean(), pair[1].mean(), atol=1e-10)
        np.testing.assert_allclose(pair[0].cov(), pair[1].cov(), atol=1e-10)


def test_twin_rotations_vary_like_independent_ones():
    T = scale(np.random.default_rng(0).exponential(size=(60, 4)))
    tables = [TableRotations(T, None, False, seed) for seed in range(60)]
    moments = np.array([[np.mean(x.get_table(k)[0] ** 4) for k in range(32)] for x in tables])
    assert moments.var(axis=1, ddof=1).mean() == pytest.approx(moments.var(ddof=1), rel=0.05)
    assert moments.mean() == pytest.approx(3 * 59 / 61, abs=0.03)


@pytest.mark.parametrize("count", [64, 128, 4096])
def test_rotation_indices_are_balanced(count):
    indices = get_rotation_indices(np.arange(count))
    assert np.bincount(indices).tolist() == [count // ROTATION_COUNT] * ROTATION_COUNT
    assert get_rotation_indices(count - 1) == indices[-1]
