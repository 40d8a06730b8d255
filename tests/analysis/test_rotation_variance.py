"""The variance between the rotations of a table's twin, on values with a known variance."""

import numpy as np
import pandas as pd
import pytest
from analysis.cases import MARGIN, RISK, make_input, make_source
from scipy import stats

from raysweep.analysis.cell import compute_cell_result
from raysweep.analysis.stopping import is_precise
from raysweep.model.designs.rotation import ROTATION_COUNT, get_rotation_indices
from raysweep.replicates import FAILED, OK

TOO_SMALL = "the table is too small to decide at this margin"


def draw_values(rng, count, tau, sd, shared_sd=0.0, lam_count=1):
    """Return the table's values, of mean 1, and the twin's, with an effect per rotation."""
    shared = 1 + shared_sd * rng.standard_normal((count, lam_count))
    design, twin = shared + sd * rng.standard_normal((2, count, lam_count))
    effects = tau * rng.standard_normal((ROTATION_COUNT, lam_count))
    return design, twin + effects[get_rotation_indices(np.arange(count))]


def make_table_input(design, twin, **options):
    return make_input(
        make_source(design, **options),
        twin=make_source(twin, **options),
        theory={RISK: np.ones(design.shape[1])},
        has_rotated_twin=True,
    )


def analyse_table(design, twin, **options):
    return compute_cell_result(make_table_input(design, twin, **options), MARGIN)


def test_band_dominant_variance_is_prediction_interval():
    design, twin = draw_values(np.random.default_rng(0), 256, tau=0.01, sd=1e-5)
    means = pd.Series(twin[:, 0]).groupby(get_rotation_indices(np.arange(256))).mean()
    result, half_width = analyse_table(design, twin), stats.t.ppf(0.975, 31) * means.std()
    gaps = result.gaps
    expected = half_width * np.array([np.sqrt(1 + 1 / 32) / means.mean(), 1])
    # The critical value is estimated from Gaussian draws.
    assert (gaps["high"] - gaps["low"]) / 2 == pytest.approx(expected, rel=0.03)
    twin_half_width = (gaps["twin_high"] - gaps["twin_low"]) / 2
    assert twin_half_width == pytest.approx(half_width / np.sqrt(32), rel=0.05)
    for twin_se in result.summary["twin_se"], result.optimum["twin_se"]:
        assert twin_se == pytest.approx(means.sem(), rel=1e-3)
    assert result.summary["se"] < 1e-6


@pytest.mark.slow
def test_twin_se_unequal_groups():
    rng = np.random.default_rng(0)
    summaries = [
        analyse_table(*draw_values(rng, 170, 0.05, 0.05, shared_sd=0.1)).summary for _ in range(100)
    ]
    weights = np.bincount(get_rotation_indices(np.arange(170))) / 170
    expected = 0.05**2 * weights @ weights + (0.05**2 + 0.1**2) / 170
    assert np.mean([s["twin_se"] ** 2 for s in summaries]) == pytest.approx(expected, rel=0.05)


def test_band_shared_noise_is_removed():
    values = draw_values(np.random.default_rng(0), 400, tau=0, sd=0.005, shared_sd=0.2)
    gaps = analyse_table(*values).gaps
    assert (gaps["high"] - gaps["low"])[gaps["reference"] == "twin"] < 0.01


def test_critical_value_follows_rotation_correlation():
    rng = np.random.default_rng(0)
    design, twin = draw_values(rng, 400, tau=0, sd=1e-3, lam_count=20)
    common_effect = draw_values(rng, 400, tau=0.02, sd=0)[1] - 1
    independent_effects = draw_values(rng, 400, tau=0.02, sd=0, lam_count=20)[1] - 1
    for effects, expected in (common_effect, 1.96), (independent_effects, 3.02):
        critical_value = analyse_table(design, twin + effects).critical_values[RISK, "twin"]
        assert critical_value == pytest.approx(expected, abs=0.1)


def test_verdict_small_table_asks_for_no_replicates():
    design, twin = draw_values(np.random.default_rng(0), 400, tau=0.08, sd=0.05)
    verdicts = analyse_table(design + 0.1, twin).verdicts
    assert list(verdicts["reason"]) == [TOO_SMALL] * 2
    assert list(verdicts["replicates_needed"]) == [None] * 2
    assert set(analyse_table(design + 0.5, twin).verdicts["verdict"]) == {"differs"}


def test_verdict_large_table_asks_for_replicates():
    design, twin = draw_values(np.random.default_rng(0), 8192, tau=0.002, sd=0.2)
    for count in 64, 100, 200:
        verdicts = analyse_table(design[:count], twin[:count]).verdicts
        assert TOO_SMALL not in list(verdicts["reason"])
    assert verdicts["replicates_needed"][0] > count
    assert set(analyse_table(design, twin).verdicts["verdict"]) == {"agrees"}


def test_verdict_uncertain_variance_asks_for_four_times_the_replicates():
    design, twin = draw_values(np.random.default_rng(0), 256, tau=0, sd=0.1)
    # Alternating effects that add half to the variance of the rotations' means.
    rotations = get_rotation_indices(np.arange(256))
    twin -= pd.DataFrame(twin).groupby(rotations).transform("mean").to_numpy() - 1
    twin[:, 0] += np.sqrt(1.5 * 0.1**2 / 8) * (-1.0) ** rotations
    verdicts = analyse_table(design - design.mean() + 1, twin).verdicts
    assert all(reason.endswith("is still uncertain") for reason in verdicts["reason"])
    assert list(verdicts["replicates_needed"]) == [1100, 1100]


def test_precision_ignores_rotations():
    values = draw_values(np.random.default_rng(0), 64, tau=0.2, sd=0.01)
    assert is_precise(make_table_input(*values), 0.01)


@pytest.mark.parametrize(("factor", "chunk_size"), [(1, 7), (1e-200, 1024), (1e200, 1024)])
def test_band_independent_of_chunks_and_units(factor, chunk_size):
    design, twin = draw_values(np.random.default_rng(0), 150, 0.02, 0.05, 0.05, lam_count=3)
    expected = analyse_table(design, twin).gaps["high"][:3]
    gaps = analyse_table(factor * design, factor * twin, chunk_size=chunk_size).gaps
    assert gaps["high"][:3] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 29])
def test_verdict_few_replicates(count):
    verdicts = analyse_table(*draw_values(np.random.default_rng(0), count, 0.02, 0.05)).verdicts
    assert list(verdicts["replicates_needed"]) == [30, 30]


def test_band_failed_rotation_is_left_out():
    design, twin = draw_values(np.random.default_rng(0), 128, tau=0.02, sd=0.01)
    status = np.where(get_rotation_indices(np.arange(128)) == 5, FAILED, OK)[:, None]
    summary = analyse_table(design, twin, status=status).summary
    means = pd.Series(twin[:, 0]).groupby(get_rotation_indices(np.arange(128))).mean().drop(5)
    assert summary["twin_se"] == pytest.approx(means.sem(), rel=0.02)


def test_band_constant_values():
    gaps = analyse_table(np.ones((400, 2)), np.ones((400, 2))).gaps
    assert gaps["high"] == pytest.approx(3.69 / 400, rel=0.01)
