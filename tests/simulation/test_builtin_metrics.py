"""The built-in metrics, compared with direct implementations of their definitions."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import stats

import raysweep
from raysweep.config.spec import build_spec
from raysweep.metrics.auxiliary import solve_auxiliary_problem
from raysweep.simulation.batch import simulate_batch


def simulate_cell(overrides, indices=range(3, 4)):
    (cell,) = build_spec(f"n=40 lam=[0.1,0.6] {overrides}".split(), {}).plan.requested_cells
    population = cell.model.create_population()
    return population, simulate_batch(population, [cell], indices)[0][0]


@pytest.mark.parametrize("outputs", [1, 2])
def test_regression_metrics_match_definitions(outputs):
    population, replicates = simulate_cell(f"penalty=elastic_net covariance=ar1 outputs={outputs}")
    sample = population.draw_sample(3)
    for j, lam in enumerate([0.1, 0.6]):
        coef = raysweep.fit_path(sample.X, sample.y, lam, "elastic_net").coef[0]
        error, residual = coef - sample.beta, sample.y - sample.X @ coef
        penalty = 0.5 * np.abs(coef).sum() / np.sqrt(40) + 0.25 * np.sum(coef**2)
        expected = {
            "estimation_risk": np.sum(error**2),
            "prediction_risk": np.sum(error * (population.sigma.matrix @ error)),
            "train_error": np.sum(residual**2) / 40,
            "test_error": np.sum(error * (population.sigma.matrix @ error)) + outputs,
            "objective": np.sum(residual**2) / 80 + lam * penalty,
            "support": np.mean(coef != 0),
            "true_discovery_rate": np.mean(coef[sample.beta != 0] != 0),
            "false_discovery_rate": np.mean(sample.beta[coef != 0] == 0),
            "max_error": np.abs(error).max(),
        }
        assert {k: v[0, j] for k, v in replicates.values.items()} == pytest.approx(
            expected, rel=1e-4
        )


def test_test_error_is_angle_between_estimate_and_signal():
    population, replicates = simulate_cell("penalty=ridge labels=sign", range(200))
    exact = []
    for index in range(200):
        sample = population.draw_sample(index)
        coef = raysweep.fit_path(sample.X, sample.y, 0.1, "ridge").coef[0]
        exact.append(
            np.arccos(coef @ sample.beta / np.linalg.norm(coef) / np.linalg.norm(sample.beta))
        )
        misclassified = np.mean(np.sign(sample.X @ coef) != sample.y)
        assert replicates.values["train_error"][index, 0] == pytest.approx(misclassified)
    excess = replicates.values["test_error"][:, 0] - np.array(exact) / np.pi
    assert abs(excess.mean()) < 4 * stats.sem(excess) and excess.std() < 0.02


def test_misclassification_of_zero_estimate_is_one_half():
    _, replicates = simulate_cell("penalty=lasso labels=sign lam=100")
    assert replicates.values["test_error"][0, 0] == replicates.values["train_error"][0, 0] == 0.5


@pytest.mark.parametrize(("a", "lam"), [(1, 0.3), (0, 0.3), (0.5, 2), (1, 0.001)])
def test_auxiliary_problem_matches_conic_solver(a, lam):
    rng, n, p, sigma, gamma, h0 = np.random.default_rng(0), 30, 60, 0.5, 1.05, -0.4
    b, v, h = rng.choice([0.0, 2.0], p), rng.choice([1, 0.1], p), rng.standard_normal(p)
    u = cp.Variable(p)
    error = cp.multiply(np.sqrt(v), u - b)
    nu = gamma * cp.norm(cp.hstack([[sigma], error / np.sqrt(n)])) - h @ error / n
    penalty = lam * (a * cp.norm1(u) + (1 - a) * cp.sum_squares(u) / 2) / n
    expected = cp.Problem(
        cp.Minimize(cp.pos(nu - sigma * h0 / np.sqrt(n)) ** 2 / 2 + penalty)
    ).solve()
    actual = solve_auxiliary_problem(raysweep.ElasticNet(a), lam, b, v, h, n, sigma, gamma, h0)
    assert actual == pytest.approx(expected, rel=1e-5)
