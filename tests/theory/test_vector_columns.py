"""The theory of penalties that couple the columns."""

import numpy as np
import pytest
from support import build_first_cell
from theory.helpers import assert_matches_simulation

import raysweep
from raysweep.model.penalties import GroupLasso
from raysweep.simulation.batch import simulate_batch
from raysweep.theory import dispatch

pytestmark = pytest.mark.slow

METRICS = (
    *("estimation_risk", "train_error", "objective"),
    *("support", "true_discovery_rate", "false_discovery_rate"),
)
COMMON = "n=200 p=160 controls=false signal.values=[0,3,-2] signal.weights=[0.7,0.15,0.15]"
GROUPS = "penalty=group_lasso penalty.group_lasso.group_size=4"


class VectorLasso:
    separable = False

    def value(self, u):
        return np.abs(u).sum()

    def prox(self, x, step):
        return raysweep.Lasso().prox(x, step)


@pytest.mark.parametrize(
    "overrides",
    [
        f"{GROUPS} lam=0.8 signal.group_size=4 design=multi_source intercept=true",
        f"{GROUPS} lam=0.25 signal.group_size=4 labels=logistic loss=logistic",
        f"{GROUPS} lam=0.8 signal.group_size=2 signal.placement=random loss=huber",
        "penalty=slope lam=0.4",
        "penalty=slope lam=0.15 labels=sign loss=logistic intercept=true",
    ],
)
def test_theory_matches_simulation(overrides):
    cell = build_first_cell(f"{COMMON} {overrides}".split())
    population, estimator = cell.model.create_population(), cell.estimator
    prediction = dispatch.compute_prediction(
        population.describe_to_theory(),
        estimator.loss,
        estimator.penalty,
        cell.lam,
        intercept=estimator.intercept,
    )
    (replicates,), _ = simulate_batch(population, [cell], range(40))
    rows = iter([{name: replicates.values[name][i, 0] for name in METRICS} for i in range(40)])
    assert_matches_simulation(prediction, lambda _: next(rows))
    assert 0 < prediction.errors["estimation_risk"] < 0.01 * prediction.values["estimation_risk"]


def test_monte_carlo_matches_closed_form_within_its_standard_error():
    beta = np.repeat([0.0, 0.2], [150, 50])
    actual, expected = (
        raysweep.predict(beta, 100, [0.3, 1], penalty) for penalty in (VectorLasso(), "lasso")
    )
    for name in (*METRICS, "spread"):
        assert (np.abs(actual[name] - expected[name]) < 4 * actual[f"{name}_se"]).all(), name


def test_exact_recovery_counts_groups():
    beta = np.tile(np.r_[0.3, np.zeros(19)], 10)
    row = raysweep.predict(beta, 150, 0, GroupLasso(5), noise=0).iloc[0]
    assert row[["estimation_risk", "support", "false_discovery_rate"]].tolist() == [0, 0.25, 0]


@pytest.mark.parametrize(
    ("beta", "penalty", "covariance", "reason"),
    [
        (np.ones(4), GroupLasso(2), 0.5 + np.eye(4), "needs a diagonal covariance"),
        (np.ones(4), "slope", [1, 1, 2, 2], "needs the identity covariance"),
        (np.ones((4, 2)), GroupLasso(2), None, "needs one output"),
        (np.ones(20_001), "slope", None, "limited to p = 20,000"),
    ],
)
def test_unsupported_model_gives_reason(beta, penalty, covariance, reason):
    with pytest.raises(raysweep.InputError, match=reason):
        raysweep.predict(beta, 10, 1, penalty, covariance=covariance)
