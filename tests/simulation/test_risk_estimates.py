"""GCV and ALO, compared with their definitions and with exact leave-one-out."""

import numpy as np
import pytest
from scipy.special import expit
from simulation.inference_support import simulate_cell
from sklearn.datasets import load_breast_cancer, load_diabetes

import raysweep
from raysweep.model.capabilities import get_loss_capabilities
from raysweep.model.losses import resolve_loss
from raysweep.solvers.leverage.factor import whiten_rows
from raysweep.solvers.leverage.path import compute_sensitivity
from raysweep.solvers.problem import Problem

L1_RATIOS = {"ridge": 0.0, "elastic_net": 0.5, "lasso": 1.0}


def simulate_estimates(overrides, count=1, **keys):
    return simulate_cell(f"metrics=[gcv,alo] {overrides}", count, **keys)


def compute_exact_scores(cell, sample):
    """Refit without each row, at the same weight of the penalty against the sum of the losses."""
    scores = np.empty((len(cell.lam), len(sample.y)))
    for i in range(len(sample.y)):
        problem = Problem(np.delete(sample.X, i, 0), np.delete(sample.y, i), sample.n)
        path = cell.estimator.fit(problem, cell.lam[::-1].copy())
        scores[::-1, i] = path.coef @ sample.X[i] + path.intercept
    return scores


def assert_leverages_match_definition(X, y, lam, loss, penalty, intercept):
    path = raysweep.fit_path(X, y, lam, penalty, loss, intercept=intercept)
    scores, a = path.coef @ X.T + path.intercept[:, None], L1_RATIOS[penalty]
    capabilities = get_loss_capabilities(resolve_loss(loss))
    actual = compute_sensitivity(
        Problem(X, y, len(X)), lam, path.coef, scores, capabilities, a, intercept
    )
    for k, z in enumerate(scores):
        w = {"squared": z * 0 + 1, "huber": 1.0 * (abs(y - z) <= 1)}.get(loss, expit(z) * expit(-z))
        A = X[:, (path.coef[k] != 0) | (a == 0)]
        shifts = np.full(A.shape[1], len(X) * lam[k] * (1 - a))
        if intercept:
            A, shifts = np.c_[A - A.mean(axis=0), np.ones(len(X))], np.r_[shifts, 0]
        q = np.sum(A.T * np.linalg.solve(A.T * w @ A + np.diag(shifts), A.T), axis=0)
        assert actual.q[k] == pytest.approx(q, rel=3e-4, abs=1e-7)
        assert actual.complements[k] == pytest.approx(1 - w * q, rel=1e-3, abs=1e-7)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("p", [70, 150])
@pytest.mark.parametrize("penalty", L1_RATIOS)
@pytest.mark.parametrize("loss", ["squared", "huber", "logistic"])
def test_leverages_match_definition(loss, penalty, p, intercept):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((90, p)) + rng.standard_normal((90, 1)) + intercept
    y = X[:, :5].sum(axis=1) / 2 + rng.standard_normal(90)
    y = np.sign(y) if loss == "logistic" else y
    assert_leverages_match_definition(X, y, np.geomspace(0.005, 20, 9), loss, penalty, intercept)


@pytest.mark.parametrize("p", [40, 150])
def test_interpolated_leverages_match_definition_on_fine_grid(p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((90, p)) * rng.choice([0.4, 1.36], (90, 1))
    y = np.sign(X[:, :5].sum(axis=1) / 2 + rng.standard_normal(90))
    assert_leverages_match_definition(X, y, np.geomspace(0.01, 10, 40), "logistic", "ridge", True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whiten_rows_matches_lapack_and_rejects_nearly_dependent_rows(dtype):
    rows = np.random.default_rng(0).standard_normal((53, 211))
    expected = np.linalg.solve(np.linalg.cholesky(rows @ rows.T), rows)
    actual, tolerance = rows.astype(dtype), 20 * float(np.finfo(dtype).eps)
    assert whiten_rows(actual) == pytest.approx(np.sum(expected**2, axis=0), abs=tolerance)
    assert np.abs(actual - expected).max() < tolerance
    rows[40] = rows[3] + np.finfo(dtype).eps ** 0.35 * rows[40]
    with pytest.raises(np.linalg.LinAlgError):
        whiten_rows(rows.astype(dtype))


@pytest.mark.parametrize("penalty", L1_RATIOS)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_leverages_match_definition_on_unscaled_data(loss, penalty):
    X, y = load_breast_cancer(return_X_y=True)
    lam = np.geomspace(1e-3, 10, 5)
    assert_leverages_match_definition(X[::3].copy(), 2.0 * y[::3] - 1, lam, loss, penalty, True)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("p", [15, 50])
def test_alo_equals_leave_one_out_for_ridge(p, intercept):
    cell, population, values = simulate_estimates(
        f"n=30 p={p} penalty=ridge lam=[0,1e-10,0.01,3] design=elliptical intercept={intercept}"
    )
    sample = population.draw_sample(0)
    exact = np.mean((sample.y - compute_exact_scores(cell, sample)) ** 2, axis=1)
    assert values["alo_error"][0] == pytest.approx(exact, rel=1e-7)
    assert values["alo_bias"][0] == pytest.approx(exact - values["test_error"][0], abs=1e-6)


def test_gcv_equals_classical_formula_for_ridge():
    _, population, values = simulate_estimates("n=30 p=20 penalty=ridge lam=0.1 covariance=ar1")
    sample = population.draw_sample(0)
    smoother = sample.X @ np.linalg.solve(sample.X.T @ sample.X + 3 * np.eye(20), sample.X.T)
    expected = np.mean((sample.y - smoother @ sample.y) ** 2) / (1 - smoother.trace() / 30) ** 2
    assert values["gcv_error"][0, 0] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    ["penalty=lasso lam=[0.2,0.8]", "penalty=ridge loss=logistic labels=logistic lam=[0.03,0.3]"],
)
def test_alo_is_near_leave_one_out_on_average(overrides):
    cell, population, values = simulate_estimates(f"n=150 p=60 {overrides}", count=6)
    exact = []
    for sample in map(population.draw_sample, range(6)):
        scores = compute_exact_scores(cell, sample)
        errors = scores * sample.y < 0 if cell.model.has_class_labels else (scores - sample.y) ** 2
        exact.append(errors.mean(axis=1))
    assert values["alo_error"].mean(axis=0) == pytest.approx(np.mean(exact, axis=0), rel=0.02)


@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
def test_alo_on_real_target_with_rare_categories_and_duplicate_column(penalty):
    frame = load_diabetes(as_frame=True, scaled=False).frame[:120].copy()
    for i in range(12):
        frame[f"rare_{i}"] = 1.0 * (frame.index == i)
    frame["copy"] = frame["bmi"]
    design = raysweep.Table(frame, target="target")
    cell, population, values = simulate_estimates(
        f"n=100 penalty={penalty} lam=[0.05,0.3]", design=design
    )
    sample = population.draw_sample(0)
    exact = np.mean((sample.y - compute_exact_scores(cell, sample)) ** 2, axis=1)
    assert values["alo_error"][0] == pytest.approx(exact, rel=0.02 if penalty == "lasso" else 1e-8)


def test_estimates_are_undefined_where_lasso_interpolates():
    _, _, values = simulate_estimates("n=20 p=60 penalty=lasso lam=[1e-6,1]")
    for name in "gcv_error", "alo_bias":
        assert np.isnan(values[name][0]).tolist() == [True, False]
    assert np.isfinite(values["test_error"]).all()


def test_alo_does_not_understate_error_where_nonzero_rows_are_interpolated():
    _, _, values = simulate_estimates("design=elliptical n=80 penalty=lasso lam=0.02", count=20)
    assert np.isnan(values["alo_error"]).any()
    assert np.nanmedian(values["alo_bias"]) > 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("estimator=gradient_descent", "estimator=penalized"),
        ("loss=absolute", "Huber or logistic loss"),
        ("outputs=2", "outputs=1"),
    ],
)
def test_unsupported_estimator_is_rejected(overrides, message):
    with pytest.raises(raysweep.InputError, match=f"gcv_error needs.*{message}"):
        simulate_estimates(overrides)
