"""Gaps, their bands, and the verdicts."""

import numpy as np
import pandas as pd
import pytest
from analysis.cases import MARGIN, RISK, compute_table, compute_verdict, make_input, make_source
from scipy import stats

from raysweep.analysis.cell import compute_cell_result
from raysweep.analysis.inputs import AnalysisInput
from raysweep.metrics import get_metric
from raysweep.metrics.base import CellMetric, TheoryCurve
from raysweep.replicates import FAILED, NO_MINIMISER, NOT_CONVERGED

UNIT_THEORY = {RISK: np.ones(3)}


def draw_replicates(mean, sd=0.1, count=400, seed=0):
    """Return Gaussian replicates with exactly the sample mean `mean` and the sample SD `sd`."""
    z = np.random.default_rng(seed).standard_normal((count, len(mean)))
    return np.array(mean) + sd * (z - z.mean(axis=0)) / z.std(axis=0, ddof=1)


@pytest.mark.parametrize(
    ("mean", "expected", "lam"),
    [
        ([1, 1.02, 0.99], "agrees", 2),
        ([1, 1.02, 0.9], "differs", 3),
        ([1.045, 1, 1], "inconclusive", 1),
    ],
)
def test_verdict_follows_from_band_and_margin(mean, expected, lam):
    row = compute_verdict(make_source(draw_replicates(mean)), theory=UNIT_THEORY)
    assert (row.verdict, row.lam, row.reference) == (expected, lam, "theory")
    assert row.gap == pytest.approx(mean[lam - 1] - 1)
    assert row.low < row.gap < row.high


@pytest.mark.parametrize("lam_count", [1, 10, 300])
@pytest.mark.parametrize("is_independent", [False, True])
def test_band_width_matches_dependence_across_lam(lam_count, is_independent):
    values = draw_replicates([1.0] * lam_count, count=1000)
    values = values if is_independent else values[:, [0] * lam_count]
    gaps = compute_table("gaps", make_source(values), theory={RISK: np.ones(lam_count)})
    sidak = stats.norm.ppf((1 + 0.95 ** (1 / lam_count if is_independent else 1)) / 2)
    assert (gaps.high - gaps.low).mean() / 2 == pytest.approx(sidak * 0.1 / 1000**0.5, rel=0.04)


def test_twin_pairing_cancels_shared_noise():
    twin = draw_replicates([1, 1, 1], sd=1)
    assert (
        compute_verdict(
            make_source(twin + draw_replicates([0, 0, 0], seed=1)), twin=make_source(twin)
        ).verdict
        == "agrees"
    )
    assert (
        compute_verdict(make_source(twin[::-1]), twin=make_source(twin)).verdict == "inconclusive"
    )


def test_noisy_twin_gives_fieller_interval():
    half = draw_replicates([0.0], sd=2, count=200)
    twin = 1 + np.vstack([half, -half])
    row = compute_verdict(make_source(np.full((400, 1), 3.0)), twin=make_source(twin))
    half_width = stats.t.ppf(0.975, 399) * stats.sem(twin[:, 0])
    assert [row.low, row.high] == pytest.approx(
        [3 / (1 + half_width) - 1, 3 / (1 - half_width) - 1], rel=0.03
    )


def test_gap_scale_has_peak_floor_and_is_one_for_fractions():
    reference = np.array([1, 0.02, 0.0001])
    values = draw_replicates(reference + 0.004, sd=1e-3)
    names = RISK, "train_error", "support"
    theory = dict.fromkeys(names, reference)
    gaps = compute_table("gaps", make_source(dict.fromkeys(names, values)), theory=theory)
    np.testing.assert_allclose(gaps.gap, [0.004, 0.2, 4, 0.004, 0.04, 0.04, 0.004, 0.004, 0.004])


def test_verdict_large_theory_error_is_inconclusive():
    row = compute_verdict(
        make_source(draw_replicates([1, 1, 1])), theory=UNIT_THEORY, theory_se=0.03
    )
    assert row.verdict == "inconclusive"
    assert "theory's own error" in row.reason
    assert pd.isna(row.replicates_needed)


@pytest.mark.parametrize(("mean", "expected"), [(1.043, "agrees"), (1.057, "differs")])
def test_replicates_needed_decide_verdict(mean, expected):
    def compute_verdict_at(count):
        return compute_verdict(
            make_source(draw_replicates([mean, 1, 1], count=int(count))), theory=UNIT_THEORY
        )

    required_count = compute_verdict_at(400).replicates_needed
    assert compute_verdict_at(0.7 * required_count).verdict == "inconclusive"
    assert compute_verdict_at(1.2 * required_count).verdict == expected


def test_verdict_narrow_band_at_margin_reports_margin():
    row = compute_verdict(
        make_source(draw_replicates([1.0501, 1, 1], count=1600)), theory=UNIT_THEORY
    )
    assert row.reason == "the gap sits at the margin"


def test_verdict_wide_band_at_margin_requests_more_replicates():
    row = compute_verdict(make_source(draw_replicates([1.048], sd=0.7)), theory={RISK: np.ones(1)})
    assert row.high - row.gap == pytest.approx(0.07, rel=0.1)
    assert row.reason == "the band crosses the margin"
    rerun = make_source(draw_replicates([1.048], sd=0.7, count=int(1.1 * row.replicates_needed)))
    row = compute_verdict(rerun, theory={RISK: np.ones(1)})
    assert 0.01 < row.high - row.gap < 0.05 / 4


@pytest.mark.parametrize("count", [1, 2, 29])
def test_verdict_too_few_replicates_is_inconclusive(count):
    values = draw_replicates([2, 2, 2])[:count]
    for row in compute_table(
        "verdicts", make_source(values), twin=make_source(values / 2), theory=UNIT_THEORY
    ).itertuples():
        assert (row.verdict, row.replicates_needed) == ("inconclusive", 30)
        assert "too few replicates" in row.reason


def test_constant_fraction_band_allows_for_unobserved_events():
    def compute_constant_verdict(count):
        return compute_verdict(
            make_source({"recovery": np.ones((count, 1))}), theory={"recovery": np.ones(1)}
        )

    assert compute_constant_verdict(40).verdict == "inconclusive"
    assert compute_constant_verdict(400).verdict == "agrees"
    assert 1 + compute_constant_verdict(400).low == pytest.approx(
        stats.beta.ppf(0.025, 400, 1), abs=1e-4
    )


@pytest.mark.parametrize("event_count", [1, 3, 10])
def test_rare_event_band_approximates_binomial_bound(event_count):
    values = (np.arange(400) < event_count)[:, None] * 1.0
    row = compute_verdict(make_source({"recovery": values}), theory={"recovery": np.zeros(1)})
    assert 0.95 < row.high / stats.beta.ppf(0.975, event_count + 1, 400 - event_count) < 1.3


def test_verdict_empty_support_at_large_lam_agrees():
    def make_support_source(seed):
        return make_source({"support": draw_replicates([0.5, 0.2, 0], [0.02, 0.02, 0], 50, seed)})

    assert compute_verdict(make_support_source(0), twin=make_support_source(1)).verdict == "agrees"
    gaps = compute_table("gaps", make_support_source(0), twin=make_support_source(1))
    assert (gaps.high > gaps.low).all()


def test_verdicts_skip_constant_metrics_and_missing_references():
    values = draw_replicates([1, 1, 1])
    design = make_source({RISK: values, "support": np.ones_like(values), "custom": values})
    fields = {"theory": UNIT_THEORY | {"support": np.ones(3)}, "constant": ("support",)}
    assert compute_verdict(design, **fields).metric == RISK
    rows = compute_table("verdicts", design, twin=design, **fields)
    assert rows[["metric", "reference"]].values.tolist() == [
        [RISK, "twin"],
        [RISK, "theory"],
        ["custom", "twin"],
    ]


def test_failures_block_only_affected_verdicts():
    values, status = draw_replicates([1, 1, 1]), np.zeros((400, 3), dtype=int)
    status[[5, 9], :], status[70, 1] = FAILED, NOT_CONVERGED
    failing = make_source(
        values, status=status, causes={5: "error", 9: "error", 70: "not converged"}, chunk_size=64
    )
    successful = make_source(values, chunk_size=64)
    rows = compute_table("verdicts", failing, twin=successful, theory=UNIT_THEORY)
    assert set(rows.verdict) == {"inconclusive"}
    assert set(rows.reason) == {"3 of 400 replicates failed"}
    rows = compute_table("verdicts", successful, twin=failing, theory=UNIT_THEORY)
    assert rows.verdict.tolist() == ["inconclusive", "agrees"]
    assert "twin's" in rows.reason[0]
    failures = compute_table("twin_failures", successful, twin=failing)
    assert failures.values.tolist() == [["error", 2, 5], ["not converged", 1, 70]]


@pytest.mark.filterwarnings("error")
def test_verdict_all_replicates_failed_is_inconclusive():
    values = draw_replicates([1, 1, 1])
    aborted = make_source(values[:8], status=np.full((8, 3), FAILED), chunk_size=64)
    successful = make_source(values, chunk_size=64)
    for design, twin in (aborted, successful), (successful, aborted), (aborted, aborted):
        row = compute_verdict(design, twin=twin)
        assert row.verdict == "inconclusive"
        assert "8 replicates failed" in row.reason


@pytest.mark.parametrize(
    "fields",
    [
        {"theory": {RISK: np.array([np.inf, 1, 1])}},
        {"theory": UNIT_THEORY, "is_mean_infinite": np.array([True, False, False])},
    ],
)
@pytest.mark.filterwarnings("error")
def test_verdict_infinite_mean_is_inconclusive(fields):
    design = make_source(draw_replicates([50, 1, 1]))
    rows = compute_table(
        "verdicts", design, twin=make_source(draw_replicates([9, 1, 1], seed=1)), **fields
    )
    assert set(rows.verdict) == {"inconclusive"}
    assert set(rows.reason) == {"the metric has no finite mean at λ = 1"}


def test_verdict_excludes_lam_without_minimiser_or_theory():
    status = np.zeros((400, 3), dtype=int)
    status[3, 0] = NO_MINIMISER
    design, theory = (
        make_source(draw_replicates([7, 1, 7]), status=status),
        {RISK: np.array([1, 1, np.nan])},
    )
    row = compute_verdict(design, theory=theory)
    assert row.verdict == "agrees"
    assert "λ = 1, where some replicates have no minimiser" in row.reason
    assert "λ = 3, where the theory has no value" in row.reason
    assert compute_table("gaps", design, theory=theory).lam.tolist() == [2]


@pytest.mark.filterwarnings("error")
def test_analysis_without_replicates_reports_theory():
    metric = CellMetric(get_metric(RISK), theory=TheoryCurve(np.array([3.0, 1, 2])))
    coordinates = np.arange(3.0)[:, None] + np.linspace(-1, 1, 128)
    inputs = AnalysisInput(
        lam=np.array([0.0, 1, 2]),
        metrics=[metric],
        leading_metric=RISK,
        design=lambda: iter(()),
        twin=lambda: iter(()),
        theory_coordinates=coordinates,
    )
    result = compute_cell_result(inputs, MARGIN)
    assert result.summary["theory"].tolist() == [3, 1, 2]
    assert np.isnan(result.summary["mean"]).all()
    assert len(result.verdicts["verdict"]) == 0
    assert (result.optimum["theory_lam"], result.optimum["at_edge"]) == (1, False)
    np.testing.assert_array_equal(result.distributions["value"], coordinates[1])


def test_seed_affects_only_bands():
    design = make_source(draw_replicates([1, 1, 1]))
    first, second = (
        compute_cell_result(make_input(design, theory=UNIT_THEORY, seed=seed), MARGIN).gaps
        for seed in (0, 1)
    )
    np.testing.assert_array_equal(first["gap"], second["gap"])
    np.testing.assert_allclose(first["high"], second["high"], rtol=0.05)
