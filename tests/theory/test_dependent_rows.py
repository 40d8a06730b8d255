"""The designs `time_series` and `orthogonal`: their draws, their theory and their controls."""

import numpy as np
import pytest
from scipy import fft, linalg, stats
from support import build_first_cell
from theory.cell_helpers import (
    SPARSE_SIGNAL,
    assert_cell_matches_theory,
    predict_cell,
    simulate_cell,
)
from theory.helpers import make_ar1

import raysweep
from raysweep.model.designs.orthogonal import TRANSFORMS, Orthogonal
from raysweep.model.row_spectra import AutoregressiveSpectrum
from raysweep.report.explanations import describe_causes, explain_verdicts

HADAMARD, HAAR = (f"design=orthogonal design.orthogonal.transform={x}" for x in TRANSFORMS[1:])
SERIES = "design=time_series design.time_series.correlation="


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("n", "p"), [(1, 1), (5, 16), (16, 16), (16, 5)])
def test_orthogonal_draw_has_equal_singular_values(transform, n, p):
    X = Orthogonal(transform).draw(np.random.default_rng(0), n, p)
    assert X.shape == (n, p) and X.flags.c_contiguous
    np.testing.assert_allclose(linalg.svdvals(X), np.sqrt(max(n, p)), rtol=1e-13)


def test_square_dct_draw_has_entries_of_scipy_transform():
    X = Orthogonal("dct").draw(np.random.default_rng(0), 21, 21)
    expected = np.sqrt(21) * fft.dct(np.eye(21), norm="ortho")
    np.testing.assert_allclose(np.sort(abs(X), None), np.sort(abs(expected), None), atol=1e-13)


def test_haar_entries_are_coordinates_of_uniform_unit_vector():
    rng = np.random.default_rng(0)
    draws = np.array([Orthogonal("haar").draw(rng, 3, 3) for _ in range(500)]) / np.sqrt(3)
    for entries in draws.reshape(-1, 9).T:  # In three dimensions they are uniform on [−1, 1].
        assert stats.kstest(entries, stats.uniform(-1, 2).cdf).pvalue > 1e-3


def test_time_series_has_stationary_covariance_between_rows():
    model = build_first_cell(f"{SERIES}-0.7 design.time_series.base=iid n=4 p=20000".split()).model
    for item in (model, model.twin):
        X = item.create_population().draw_sample(0).X
        np.testing.assert_allclose(X @ X.T / 20000, make_ar1(-0.7, 4), atol=0.04)


@pytest.mark.parametrize(("n", "correlation"), [(1, 0.5), (50, -0.9), (50, 0.999), (700, 0.9)])
def test_autoregressive_spectrum_matches_dense_eigenvalues(n, correlation):
    T, V = make_ar1(correlation, n), np.array([0.01, 1, 100])
    t, spectrum = np.linalg.eigvalsh(T), AutoregressiveSpectrum(n, correlation)
    expected = np.mean(t / (1 + np.outer(V, t)), axis=1)
    np.testing.assert_allclose(spectrum.compute_response(V, False).c, expected, rtol=1e-4)
    assert spectrum.mean_row_variance == pytest.approx(T.sum() / n)


@pytest.mark.parametrize(
    ("design", "penalty", "expected", "tolerance"),
    [
        (HADAMARD, "lasso", 1.286013, 1e-6),
        (HADAMARD, "ridge", 1.111531, 1e-6),
        (f"{SERIES}0.6", "lasso", 1.546, 5e-4),
        (f"{SERIES}0.6", "ridge", 1.271, 5e-4),
    ],
)
def test_theory_matches_check_value(design, penalty, expected, tolerance):
    prediction = predict_cell(f"{design} penalty={penalty} n=256 p=512 lam=0.3 {SPARSE_SIGNAL}")
    assert prediction.values["estimation_risk"][0] == pytest.approx(expected, abs=tolerance)


def test_square_orthogonal_design_has_no_interpolation_peak():
    overrides = f"design=orthogonal n=40 p=40 lam=0 penalty=ridge {SPARSE_SIGNAL}"
    assert predict_cell(overrides).values["estimation_risk"] == pytest.approx([0.25])
    cell = build_first_cell(overrides.split())
    assert not cell.is_at_interpolation_threshold and cell.twin.is_at_interpolation_threshold


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        f"{HADAMARD} n=64 p=128 penalty=lasso covariance=uniform_blocks intercept=true",
        f"{HAAR} n=120 p=80 penalty=ridge covariance=ar1 intercept=true",
        "design=orthogonal n=80 p=120 penalty=elastic_net outputs=2",
        f"{SERIES}0.9 n=150 p=80 penalty=ridge intercept=true",
        f"{SERIES}-0.7 n=100 p=150 penalty=lasso outputs=2",
    ],
)
def test_theory_matches_simulation(overrides):
    assert_cell_matches_theory(f"{overrides} lam=[0.1,1] {SPARSE_SIGNAL}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        f"{SERIES}0.9 design.time_series.base=iid n=20 p=10",
        f"{HADAMARD} n=8 p=16",
        f"{HAAR} n=16 p=8",
    ],
)
def test_control_means_are_zero(overrides):
    replicates = simulate_cell(f"{overrides} penalty=lasso lam=[0.05,0.5]", 1000)
    values = replicates.controls
    assert values.shape[2] >= 4 and "signal_pairs" not in replicates.control_names
    assert (np.abs(values.mean(axis=0)) <= 4.5 * stats.sem(values) + 1e-10).all()


def test_orthogonal_gap_is_attributed_to_singular_values():
    cell = {"cell": "a", "twin_cell": "b", "classes": False}
    cell["row_dependence"] = Orthogonal().row_dependence
    row = {"metric": "estimation_risk", "reference": "twin", "verdict": "differs"}
    row |= {"gap": -0.12, "low": -0.14, "high": -0.1, "predicted_gap": -0.118}
    assert explain_verdicts(cell, {"twin": row})["twin"] == (
        "the equal singular values of an orthogonal design predict -11.8% of the -12.0%"
    )


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [f"{HADAMARD} p=64", HAAR, f"{SERIES}0.9 covariance=ar1"])
def test_check_accepts_option(overrides):
    assert raysweep.check(*overrides.split(), penalty="ridge") is None


def test_other_losses_have_no_theory():
    assert "squared loss" in predict_cell(f"{SERIES}0.5 n=20 loss=huber").reason


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (f"{HADAMARD} n=64 p=100", "power of 2; got n = 64 and p = 100. Use p=128"),
        ("design=orthogonal design.orthogonal.transform=fft", "design.orthogonal.transform"),
        (f"{SERIES}1", "design.time_series.correlation"),
        ("design=time_series design.time_series.base=orthogonal", "isotropic"),
        ("design=lindeberg design.lindeberg.base=time_series", "break the dependence"),
    ],
)
def test_invalid_parameter_is_refused(overrides, message):
    with pytest.raises(raysweep.InputError, match=message):
        build_first_cell(overrides.split())


@pytest.mark.slow
def test_undercoverage_of_time_series_is_attributed_to_correlations(tmp_path):
    overrides = f"{SERIES}0.9 n=60 p=40 penalty=ridge lam=0.05 metrics=[coverage] metric=coverage"
    study = raysweep.run(
        *overrides.split(), "replicates=30", "ray.workers=0", "mlflow.uri=off", output=str(tmp_path)
    )
    (line,) = describe_causes(study.tables)
    assert "ignore the correlations between consecutive rows" in line


@pytest.mark.slow
def test_slope_fits_every_replicate_of_orthogonal_design():
    simulate_cell("design=orthogonal penalty=slope n=120 p=180 lam=1", 15)
