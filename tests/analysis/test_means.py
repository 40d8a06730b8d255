"""Means and their errors, with and without control variates."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from analysis.cases import MARGIN, RISK, compute_table, make_input, make_source

from raysweep.analysis.cell import compute_cell_result
from raysweep.replicates import FAILED, NO_MINIMISER, Replicates

STUDY_COUNT = 600


def summarise_studies(values, controls):
    """Return the summary, in which each λ is a separate study, as the columns are independent."""
    return compute_table("summary", make_source(values, controls))


def test_summary_without_controls_is_sample_mean():
    values = 1e6 + np.random.default_rng(0).exponential(size=(101, 3))
    summary = compute_table("summary", make_source(values, chunk_size=7))
    for prefix in "", "plain_", "twin_", "twin_plain_":
        np.testing.assert_allclose(summary[prefix + "mean"], values.mean(axis=0), rtol=1e-14)
        se = values.std(axis=0, ddof=1) / np.sqrt(101)
        np.testing.assert_allclose(summary[prefix + "se"], se, rtol=1e-9)
    assert (summary.replicates == 101).all()


@pytest.mark.parametrize("count", [64, 200])
def test_adjusted_mean_is_unbiased_with_calibrated_se(count):
    # A regression on the same replicates would be biased here by −4/count.
    z = np.random.default_rng(1).exponential(size=(count, STUDY_COUNT))
    summary = summarise_studies(z**2, (z - 1)[..., None])
    errors = summary["mean"] - 2
    assert abs(errors.mean()) < 3.5 * errors.std() / np.sqrt(STUDY_COUNT)
    assert (summary.se**2).mean() == pytest.approx((errors**2).mean(), rel=0.3)
    assert errors.var() < summary.plain_mean.var() / 2


def test_informative_controls_reach_residual_variance():
    rng = np.random.default_rng(2)
    controls = rng.standard_normal((400, 50, 12)) @ rng.standard_normal((12, 12))
    values = controls @ rng.standard_normal(12) + 0.1 * rng.standard_normal((400, 50))
    assert summarise_studies(values, controls).se.mean() == pytest.approx(0.1 / 20, rel=0.05)


@pytest.mark.parametrize("count", [2, 5, 16, 40, 200])
def test_uninformative_controls_add_little_variance(count):
    rng = np.random.default_rng(3)
    summary = summarise_studies(
        rng.standard_normal((count, 200)), rng.standard_normal((count, 200, 14))
    )
    assert (summary.se**2).mean() < 1.05 * (summary.plain_se**2).mean()


def test_heavy_tailed_control_does_not_inflate_error():
    heavy_tailed = np.random.default_rng(8).standard_t(1.3, (200, STUDY_COUNT))
    summary = summarise_studies(np.tanh(heavy_tailed / 5), heavy_tailed[..., None])
    assert (summary["mean"] ** 2).mean() < 1.2 * (summary.plain_mean**2).mean()


def test_degenerate_controls_are_ignored():
    rng = np.random.default_rng(4)
    z, noise, rounding = rng.standard_normal((3, 200, 20))
    degenerate = np.dstack([0 * z, z, 3 * z, 1e-13 + 1e-15 * rounding, np.full_like(z, 1e-12)])
    pd.testing.assert_frame_equal(
        summarise_studies(z + noise, degenerate), summarise_studies(z + noise, z[..., None])
    )


def test_infinite_control_is_ignored():
    z, noise, other = np.random.default_rng(5).standard_normal((3, 200, 2))
    other[17, 0] = np.inf
    summary = summarise_studies(z + noise, np.dstack([z, other]))
    assert (summary.se < 0.85 * summary.plain_se).all()


def test_gaps_are_independent_of_chunk_size_and_reproducible():
    z, w, noise = np.random.default_rng(6).standard_normal((3, 700, 4))

    def compute_gaps(chunk_size):
        design, twin = (
            make_source(9 + v + noise, v[..., None], chunk_size=chunk_size) for v in (z, w)
        )
        return compute_table("gaps", design, twin=twin, theory={RISK: np.full(4, 9.0)})

    pd.testing.assert_frame_equal(compute_gaps(1024), compute_gaps(37), rtol=1e-7)
    pd.testing.assert_frame_equal(compute_gaps(37), compute_gaps(37), check_exact=True)


def test_summary_counts_and_excludes_unusable_replicates():
    z = np.random.default_rng(7).standard_normal((100, 3))
    status = np.zeros((100, 3), dtype=int)
    status[z[:, 0] > 0, 0] = NO_MINIMISER
    status[:8, 2] = FAILED
    summary = compute_table("summary", make_source(z, z[..., None], status, chunk_size=8))
    solved = z[8:, 0][z[8:, 0] <= 0]
    assert summary.replicates.tolist() == [len(solved), 92, 92]
    assert summary.excluded.tolist() == [100 - len(solved), 8, 8]
    assert summary.twin_replicates.tolist() == summary.replicates.tolist()
    assert summary.no_minimiser.tolist() == [(z[:, 0] > 0).sum(), 0, 0]
    # Among the selected replicates the control's mean is not 0, so it must not be used.
    assert summary["mean"][0] == pytest.approx(solved.mean())


@pytest.mark.slow
def test_analysis_memory_is_independent_of_replicate_count():
    def measure_peak_memory(chunk_count):
        def iterate_chunks():
            for start in range(0, chunk_count * 2048, 2048):
                z = np.random.default_rng(start).standard_normal((2048, 2))
                indices, status = start + np.arange(2048), np.zeros((2048, 2), dtype=int)
                yield Replicates(indices, status, {"objective": z}, z[..., None] ** 3)

        tracemalloc.start()
        compute_cell_result(make_input(iterate_chunks, twin=iterate_chunks), MARGIN)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(80) < 1.1 * measure_peak_memory(10)
