"""A short run of the calibration benchmark, with bounds that allow for its sampling error."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

pytestmark = pytest.mark.slow

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    benchmark, tables = map(import_module, ("calibration", "_table_calibration"))
TRIAL_COUNT = 300


def compute_rate_bounds(low, high):
    """Return 99.8% bounds on the observed rate, for a true rate from `low` to `high`."""
    return stats.binom.ppf([0.001, 0.999], TRIAL_COUNT, [low, high]) / TRIAL_COUNT


@pytest.mark.parametrize(
    ("distribution", "max_count", "precision"),
    [
        (benchmark.GAUSSIAN, 100, None),
        (benchmark.VERY_SKEWED, 200, None),
        (benchmark.SKEWED, 400, 0.02),
    ],
    ids=["gaussian", "skewed", "skewed, stopped early"],
)
def test_synthetic_bands_cover_and_wrong_verdicts_are_rare(distribution, max_count, precision):
    mean_count, *coverages, differs, agrees = benchmark.run_synthetic_trials(
        distribution, max_count, precision, TRIAL_COUNT, seed=0
    )
    min_rate, max_rate = compute_rate_bounds(0.95, 0.95)
    assert min_rate <= min(coverages) <= max(coverages) <= max_rate
    assert max(differs, agrees) <= 0.05
    assert mean_count == max_count if precision is None else 64 < mean_count < max_count


def test_simulated_bands_cover_and_adjusted_means_are_unbiased():
    model, penalty = benchmark.REAL_CASES["`additive`, wide, ridge, exponential noise"]
    design, twin = (benchmark.simulate_pool(side, penalty, 5000) for side in (model, model.twin))
    rates = benchmark.estimate_coverage(design, twin, 200, TRIAL_COUNT, np.random.default_rng(0))
    min_rate, max_rate = compute_rate_bounds(0.93, 0.97)
    assert min_rate <= rates.min() <= rates.max() <= max_rate
    assert benchmark.estimate_bias(*design, 100) < 4


def test_table_bands_gaussian_tables():
    cases = [
        tables.TableCase(60, 10, 40, "numeric", "squared", "ridge", 64, correlation=0.5),
        tables.TableCase(40, 60, 30, "classes", "squared", "ridge", 64),
    ]
    results = [tables.run_table_trials(case, 12, seed=0) for case in cases]
    verdicts = pd.concat(results, ignore_index=True)
    assert verdicts.covers[verdicts.reference == "twin"].mean() >= 0.9
    for reference in "twin", "theory":
        assert reference in set(verdicts.reference)
        assert sum(tables.count_differing_tables(result, reference) for result in results) <= 1


def test_table_bands_heavy_tailed_row_norms():
    case = replace(tables.HEAVY_TAILED_CASE, replicate_count=64)
    assert tables.count_differing_tables(tables.run_table_trials(case, 1, seed=0), "twin") == 1
