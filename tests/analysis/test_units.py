"""No result of the analysis depends on the units of a user's metric."""

import numpy as np
import pandas as pd
import pytest
from analysis.cases import MARGIN, compute_verdict, make_input, make_source

from raysweep.analysis.assemble import assemble_tables
from raysweep.analysis.cell import compute_cell_result
from raysweep.analysis.stopping import is_precise

pytestmark = pytest.mark.filterwarnings("error")

FACTORS = [1e-250, 1e-100, 1e-16, 1e100, 1e250]
SIZES = {"a": 100, "b": 200, "c": 400}
DIMENSIONAL_COLUMNS = {
    "summary": ["mean", "se", "plain_mean", "plain_se", "twin_mean", "twin_se", "theory"],
    "optimum": ["risk", "se", "twin_risk", "twin_se", "theory_risk"],
}


def make_scaled_input(factor, seed=0):
    """Return a skewed metric with control variates and a gap of 50%, multiplied by `factor`."""
    z, twin_z, noise = np.random.default_rng(seed).standard_normal((3, 200, 3))
    curve = factor * np.array([2.0, 1, 3]) * np.exp(0.05)
    design, twin = (
        make_source(
            {"custom": ratio * curve * np.exp(0.3 * x + 0.1 * noise - 0.05)},
            x[..., None],
            chunk_size=48,
        )
        for ratio, x in ((1.5, z), (1, twin_z))
    )
    return make_input(design, twin=twin, theory={"custom": curve})


def compute_tables(factor):
    results = {
        cell: compute_cell_result(make_scaled_input(factor, n), MARGIN) for cell, n in SIZES.items()
    }
    keys = pd.DataFrame({"cell": list(SIZES), "n": list(SIZES.values())})
    return assemble_tables(keys, results, {}, [list(SIZES)], MARGIN)


@pytest.mark.parametrize("factor", FACTORS)
def test_tables_are_equivariant_under_scaling(factor):
    expected, actual = compute_tables(1.0), compute_tables(factor)
    assert set(expected["verdicts"].verdict) == {"differs"}
    assert set(expected["finite_size"].closes) == {"no"}
    for name in "verdicts", "gaps", "finite_size":
        pd.testing.assert_frame_equal(actual[name], expected[name], rtol=1e-5)
    for name, columns in DIMENSIONAL_COLUMNS.items():
        np.testing.assert_allclose(actual[name][columns] / factor, expected[name][columns])


@pytest.mark.parametrize("factor", [1.0, *FACTORS])
def test_stopping_rule_is_invariant_under_scaling(factor):
    assert is_precise(make_scaled_input(factor), 0.03)
    assert not is_precise(make_scaled_input(factor), 0.01)


@pytest.mark.parametrize("factor", [1.0, *FACTORS])
def test_verdict_zero_reference_is_invariant_under_scaling(factor):
    zeros = make_source({"custom": np.zeros((400, 2))})
    positive = make_source({"custom": factor * np.random.default_rng(0).uniform(size=(400, 2))})
    row = compute_verdict(positive, twin=zeros)
    assert (row.verdict, row.gap) == ("differs", pytest.approx(1))
    assert compute_verdict(zeros, twin=zeros).verdict == "agrees"
