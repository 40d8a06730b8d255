"""Power laws of gaps, and the sequences of cells along which n grows."""

import numpy as np
import pytest

import raysweep
from raysweep.analysis.exponents import fit_power_law
from raysweep.analysis.finite_size import extrapolate_gaps
from raysweep.config.spec import build_spec

FACTORS = np.array([(d, n) for d in (4, 12, 36) for n in (100, 200, 400)], dtype=float)


def draw_gaps(rng, true_gaps, count):
    """Draw errors that cells with equal n mostly share, as they do through their twin."""
    shared = np.tile(rng.standard_normal((count, 3)), 3)
    return true_gaps + 0.003 * (shared + 0.4 * rng.standard_normal((count, 9)))


def test_power_law_intervals_cover_with_dependent_cells():
    rng, true_gaps, intervals = np.random.default_rng(0), 0.5 * FACTORS[:, 0] / FACTORS[:, 1], []
    for _ in range(100):
        observed = draw_gaps(rng, true_gaps, 1)
        law = fit_power_law(FACTORS, np.vstack([observed, draw_gaps(rng, observed, 200)]))
        intervals.append([law.compute_interval(x) for x in law.parameters[:, 1:].T])
    estimate, low, high = np.moveaxis(intervals, 2, 0)
    assert np.all(np.mean((low <= [1, -1]) & (high >= [1, -1]), axis=0) >= 0.9)
    np.testing.assert_allclose(
        np.median(high - low, axis=0), 3.92 * estimate.std(axis=0), rtol=0.25
    )


def test_power_law_is_not_fitted_to_noise():
    assert fit_power_law(FACTORS, draw_gaps(np.random.default_rng(0), 0, 200)) is None


def test_finite_size_reports_constant_gap_inside_margin():
    sizes, se = np.array([50.0, 100, 200, 400]), np.full((4, 1), 0.002)
    assert extrapolate_gaps(sizes, np.full((4, 1), 0.03), se, 2, 0.05)["closes"] == "no"
    assert extrapolate_gaps(sizes, 3 / sizes[:, None], se, 2, 0.05)["closes"] == "yes"


def build_block_spec(command):
    return build_spec(f"design=functional penalty=ridge lam=1 {command}".split(), {})


def test_block_exponent_id_depends_only_on_resulting_size():
    scaled = "design.functional.block_size=0.5 design.functional.block_exponent=0.5"
    specs = (
        build_block_spec(f"n=100 {scaled}"),
        build_block_spec("n=100 design.functional.block_size=5"),
    )
    assert specs[0].plan.cells.keys() == specs[1].plan.cells.keys()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("n=[50,100,200] design.functional.block_size=0.1 design.functional.block_exponent=1", 1),
        ("n=[50,100,200] design.functional.block_size=${n}", 1),
        ("+cases=[{n:9,seed:1},{n:18,seed:2},{n:36,seed:3}] ratio=2", 1),
        (
            "n=[25,100,400] design.functional.block_size=1 "
            "+grid.design.functional.block_exponent=[0,0.5]",
            2,
        ),
        ("n=[50,100,200] p=20", 0),
    ],
)
def test_size_families_follow_keys_that_move_with_n(command, expected):
    assert [len(family) for family in build_block_spec(command).size_families] == [3] * expected


@pytest.mark.slow
def test_fit_exponents_recovers_block_law(tmp_path, capsys):
    key = "design.functional.block_size"
    settings = f"design=functional penalty=ridge lam=0.05 n=[50,100] ratio=0.6 output={tmp_path}"
    settings += f" +grid.{key}=[6,10] replicates=1500 ray.workers=0 mlflow.uri=off"
    study = raysweep.run(*settings.split(), exponents=[f"{key} - 2", "n"])
    assert "grows more slowly than n^" in capsys.readouterr().out
    fits = raysweep.load(study.path).fit_exponents(f"{key} - 2", "n")
    np.testing.assert_allclose(fits["exponent"], study.exponents["exponent"])
    np.testing.assert_allclose(fits["exponent"], [1, -1, 1], atol=0.25)
    assert ((fits["low"] < fits["exponent"]) & (fits["exponent"] < fits["high"])).all()
    with pytest.raises(raysweep.InputError, match="independently"):
        study.fit_exponents("n", "p")


def test_fit_power_law_is_not_biased_by_the_second_order_term():
    factors = np.array([(d, n) for d in (3, 8, 20) for n in (100, 200, 400)], dtype=float)
    first_order = 0.6 * factors[:, 0] / factors[:, 1]
    gaps = first_order * (1 + 1.3 * first_order)
    errors = 1e-4 * np.random.default_rng(0).standard_normal((200, len(gaps)))
    law = fit_power_law(factors, gaps + errors)
    np.testing.assert_allclose(law.parameters[0, 1:], [1, -1], atol=0.01)
