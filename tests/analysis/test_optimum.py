"""The best λ, and the distributions at that λ."""

import numpy as np
import pytest
from analysis.cases import RISK, compute_table, make_source
from scipy import stats


def test_optimum_risk_has_no_selection_bias():
    paths = np.random.default_rng(0).standard_normal((200, 40, 20))
    risks = [compute_table("optimum", make_source(values)).risk[0] for values in paths]
    assert paths.mean(axis=1).min(axis=1).mean() < -0.25
    assert abs(np.mean(risks)) < 3.5 * stats.sem(risks)


@pytest.mark.parametrize(
    ("curve", "is_at_edge"), [([2, 1, 3], False), ([1, 2, 3], True), ([3, 2, 1], True)]
)
def test_distinct_optimum_equals_summary_row(curve, is_at_edge):
    values = curve + np.random.default_rng(1).standard_normal((400, 3))
    fields = {
        "twin": make_source(values[:, [1, 0, 2]]),
        "theory": {RISK: np.array(curve, dtype=float)},
    }
    row = compute_table("optimum", make_source(values), **fields).iloc[0]
    best = compute_table("summary", make_source(values)).iloc[np.argmin(curve)]
    assert (row.lam, row.theory_lam, row.theory_risk, row.at_edge) == (
        best.lam,
        best.lam,
        1,
        is_at_edge,
    )
    assert [row.risk, row.se, row.twin_risk] == pytest.approx([best["mean"], best.se, best["mean"]])


def test_optimum_maximises_true_discovery_rate():
    values = {"true_discovery_rate": np.tile([0.1, 0.9, 0.5], (40, 1))}
    assert compute_table("optimum", make_source(values)).lam[0] == 2


def test_distributions_are_quantiles_at_best_lam():
    rng = np.random.default_rng(2)
    objective = rng.standard_normal((4000, 2)) + np.array([0, 10])
    sketches = {index: np.sort(rng.uniform([[0], [5]], [[1], [6]], (2, 128))) for index in range(8)}
    design = make_source(
        {RISK: np.tile([2.0, 1], (4000, 1)), "objective": objective}, coordinates=sketches
    )
    twin = make_source({RISK: np.tile([1.0, 2], (4000, 1)), "objective": objective + 1})
    rows = compute_table("distributions", design, twin=twin)
    assert set(rows.lam) == {2}
    for side, centre in ("design", 10), ("twin", 11):
        quantiles = rows[(rows.source == side) & (rows.quantity == "objective")]
        np.testing.assert_allclose(
            stats.norm.cdf(quantiles.value - centre), quantiles.level, atol=0.03
        )
    quantiles = rows[rows.quantity == "coordinate"]
    assert len(quantiles) == 128
    np.testing.assert_allclose(quantiles.value - 5, quantiles.level, atol=0.06)
