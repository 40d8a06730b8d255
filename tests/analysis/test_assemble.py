"""A study's tables, and the extrapolation of gaps in n."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from analysis.cases import MARGIN, RISK, make_input, make_source

import raysweep
from raysweep.analysis.assemble import assemble_tables
from raysweep.analysis.cell import compute_cell_result
from raysweep.analysis.finite_size import extrapolate_gaps
from raysweep.analysis.tables import SETTING_NAMES, TABLE_NAMES, Tables
from raysweep.replicates import FAILED
from raysweep.report import files

SIZES = np.array([100.0, 200, 400, 800])
KEYS = pd.DataFrame({"cell": [*"abcd", "twin"], "n": [100, 200, 400, 800, 100]})


def compute_family_tables(gap, count=400, twin_gap=lambda n: 0):
    """Return the tables of four sizes, whose gaps to the theory at λ = 2 are `gap(n)`."""
    rng = np.random.default_rng(0)
    noise = 0.005 * np.random.default_rng(1).standard_normal((400, 2))
    results = {}
    for cell, n in zip("abcd", SIZES, strict=True):
        values = 1 + np.array([0, gap(n)]) + 0.05 * rng.standard_normal((count, 2))
        twin = None
        if twin_gap:
            twin = make_source(1 + np.array([0, twin_gap(n)]) + noise[:count])
        inputs = make_input(make_source(values), twin=twin, theory={RISK: np.ones(2)})
        results[cell] = compute_cell_result(inputs, MARGIN)
    return assemble_tables(KEYS, results, {}, [list("abcd")], MARGIN)


def fit_theory_gap(gap, **options):
    fits = compute_family_tables(gap, **options)["finite_size"]
    (row,) = fits.query("reference == 'theory'").itertuples()
    return row


@pytest.mark.parametrize("exponent", [0.15, 0.25, 0.35])
def test_finite_size_slowly_shrinking_gap_is_unclear(exponent):
    fits = compute_family_tables(lambda n: 0.4 * (n / 100) ** -exponent)["finite_size"]
    assert fits.closes.tolist() == ["unclear", "unclear"]
    assert (fits.low <= 0).all()


@pytest.mark.parametrize("twin_gap", [None, lambda n: -0.25], ids=["own twin", "universal"])
def test_finite_size_gap_shared_with_twin_is_unclear(twin_gap):
    row = fit_theory_gap(lambda n: -0.25, twin_gap=twin_gap)
    assert row.closes == "unclear"
    assert row.low < -0.25 < 0 <= row.high


@pytest.mark.slow
def test_finite_size_gaussian_design_near_phase_transition_is_unclear(tmp_path, monkeypatch):
    monkeypatch.setattr(files, files.write_report.__name__, lambda *arguments: None)
    model = "ratio=2 noise.scale=0 lam=0 penalty=lasso signal.weights=[0.8,0.2] n=[50,100,200]"
    study = raysweep.run(*model.split(), "ray.workers=0", "mlflow.uri=off", output=tmp_path)
    closes = study.finite_size.set_index("metric").closes
    assert closes[RISK] == "unclear"
    assert "no" not in set(closes)


def test_finite_size_closing_and_persistent_gaps():
    closing = fit_theory_gap(lambda n: 10 / n)
    assert (closing.closes, closing.cell, closing.cells, closing.lam) == ("yes", "d", "a,b,c,d", 2)
    assert closing.slope * 100**-closing.exponent == pytest.approx(0.1, rel=0.15)
    persistent = fit_theory_gap(lambda n: 0.15 + 10 / n)
    assert persistent.closes == "no"
    assert persistent.low < 0.15 < persistent.high


def test_finite_size_poor_fit_is_unclear():
    row = fit_theory_gap(lambda n: 0.3 if n == 200 else 0.1)
    assert row.closes == "unclear"
    assert row.fit_p_value < 1e-6


def test_finite_size_skips_invalid_bands():
    assert compute_family_tables(lambda n: 0.0, count=10)["finite_size"].empty


@pytest.mark.parametrize("exponents", [[0.5], [1], [2], [1, 2]])
@pytest.mark.parametrize("standard_error", [0.005, 0.0002])
def test_limit_interval_covers_for_any_exponent(exponents, standard_error):
    true_gaps = 0.02 + 0.1 * sum((SIZES[:, None] / 100) ** -float(power) for power in exponents)
    noise = np.random.default_rng(1).standard_normal((400, 4, 1))
    se = np.full((4, 1), standard_error)
    fits = pd.DataFrame(extrapolate_gaps(SIZES, true_gaps + se * z, se, 1.96, 0.05) for z in noise)
    assert ((fits.low <= 0.02) & (fits.high >= 0.02)).mean() >= 0.93


def test_limit_is_unbiased_by_lam_selection():
    noise = np.random.default_rng(2).standard_normal((400, 4, 30))
    se = np.full((4, 30), 0.004)
    gaps = 5 / SIZES[:, None] + se * noise
    limits = np.array([extrapolate_gaps(SIZES, gap, se, 3.1, 0.05)["limit"] for gap in gaps])
    assert abs(np.median(limits)) < 0.25 * 0.004


def test_assemble_empty_tables_keep_schema():
    populated, empty = (
        compute_family_tables(lambda n: 0.045),
        assemble_tables(KEYS, {}, {}, [], MARGIN),
    )
    assert set(populated) == set(TABLE_NAMES) - {"cells", "diagnostics", "exponents"}
    for name, frame in empty.items():
        assert frame.empty
        assert list(frame)[:2] == ["cell", "n"]
        pd.testing.assert_series_equal(frame.dtypes, populated[name].dtypes)
    assert populated["summary"].n.tolist() == np.repeat(SIZES, 2).tolist()


def test_assemble_lists_shared_twin_failures_once():
    values, status = np.ones((100, 1)), np.zeros((100, 1), dtype=int)
    status[[3, 80]] = FAILED
    results = {}
    for cell, count in ("a", 100), ("b", 64):
        twin = make_source(values[:count], status=status[:count], causes={3: "=x", 80: "=x"})
        results[cell] = compute_cell_result(
            make_input(make_source(values[:count]), twin=twin), MARGIN
        )
    failures = assemble_tables(KEYS, results, dict.fromkeys("ab", "twin"), [], MARGIN)["failures"]
    assert failures.values.tolist() == [["twin", 100, "=x", 2, 3]]


def test_stored_names_cover_all_attributes_of_tables():
    assert [field.name for field in dataclasses.fields(Tables)] == [*SETTING_NAMES, *TABLE_NAMES]
