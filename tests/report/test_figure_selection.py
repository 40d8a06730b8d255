"""The figures of a report, checked against the values that they must show."""

import dataclasses

import numpy as np
import pytest
from report.synthetic import make_tables

from raysweep.errors import InputError
from raysweep.report import figure_selection, files


def draw_figure(tables, name):
    return next(
        spec for spec in figure_selection.select_figures(tables) if spec.name == name
    ).draw()


@pytest.mark.slow
def test_overview_lines_break_at_interpolation_peak(study_runner):
    tables = study_runner("design=iid penalty=ridge lam=0 n=20 ratio=[0.5,1,2] replicates=8").tables
    (ax,) = draw_figure(tables, "overview").axes
    (theory,) = (line for line in ax.lines if line.get_label() == "theory")
    np.testing.assert_allclose(theory.get_xydata()[:2], [[0.5, 1], [1, np.nan]])
    assert [text.get_position()[0] for text in ax.texts] == [1]
    for line in draw_figure(tables, "overview-gaps").axes[0].lines[:2]:
        assert list(np.isnan(line.get_ydata())) == [False, True, False]


@pytest.mark.slow
def test_finite_size_curve_connects_gaps_and_limit(study_runner):
    tables = study_runner(
        "design=elliptical penalty=ridge lam=[0.1,1] n=[20,40,80] replicates=60"
    ).tables
    fit = tables.finite_size.query("metric == 'estimation_risk'").iloc[0]
    ax = draw_figure(tables, "finite-size").axes[0]
    points, curve, limit = ax.lines[:3]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["∞", "80", "40", "20"]
    assert len(points.get_xdata()) == 3 and list(limit.get_ydata()) == [fit["limit"]]
    expected_endpoints = [fit["limit"], fit["limit"] + fit["slope"] * 20 ** -fit["exponent"]]
    np.testing.assert_allclose(curve.get_ydata()[[0, -1]], expected_endpoints)


@pytest.mark.slow
def test_spectrum_histogram_matches_density(study_runner):
    tables = study_runner(
        "design=random_features design.random_features.widths=[0.5,0.75] n=400 ratio=1.5 "
        "penalty=ridge lam=1 replicates=0 +figures.s={kind:spectrum}"
    ).tables
    axes = draw_figure(tables, "s").axes
    # With 300 → 450 → 600 units, a third and then a quarter of the eigenvalues equal ρ2².
    assert [ax.texts[0].get_text() for ax in axes] == ["33% at 0.0274", "25% at 0.00657"]
    for ax in axes:
        heights, edges, _ = ax.patches[0].get_data()
        x, density = ax.lines[0].get_data()
        expected_cdf = np.cumsum(density * np.gradient(np.log10(x)))
        empirical_cdf = np.cumsum(heights * np.diff(np.log10(edges)))
        np.testing.assert_allclose(empirical_cdf, np.interp(edges[1:], x, expected_cdf), atol=0.02)


def test_learning_curve_is_first_figure():
    tables = make_tables({"penalty": ["lasso"], "n": [100, 200]}, figures={"named": {}})
    specs = list(figure_selection.select_figures(tables))
    assert [spec.name for spec in specs[:2]] == ["learning-curve", "named"]
    lines = specs[0].draw().axes[0].lines
    for line, column in zip(lines, ("risk", "twin_risk", "theory_risk"), strict=True):
        np.testing.assert_array_equal(line.get_xydata(), tables.optimum[["n", column]])
    assert specs[2].draw().axes[0].get_xlabel() == "λ"
    assert "learning-curve" not in [s.name for s in figure_selection.select_figures(make_tables())]


def test_tails_match_logistic_distribution():
    figures = {"t": {"kind": "tails", "where": {"penalty": "ridge"}}}
    primary, auxiliary, bound = draw_figure(make_tables(figures=figures), "t").axes[1].lines
    # Both synthetic distributions are logistic, and are represented by 40 quantiles.
    for line, scale in ((primary, 0.006), (auxiliary, 0.01)):
        epsilon, tail = line.get_data()
        np.testing.assert_allclose(tail, 2 / (1 + np.exp(epsilon / scale)), atol=0.026)
    np.testing.assert_array_equal(bound.get_ydata(), np.minimum(1, 2 * auxiliary.get_ydata()))


def test_map_tile_contains_its_cell():
    grid = {"penalty": ["lasso"], "n": [100, 200, 400], "noise.scale": [0.0, 0.5]}
    figures = {"m": {"kind": "map", "x": "n", "y": "noise.scale"}}
    tables = make_tables(grid, lam=[0.5], metrics=("estimation_risk",), figures=figures)
    (tiles,) = draw_figure(tables, "m").axes[0].collections
    for path, value in zip(tiles.get_paths(), tiles.get_array(), strict=True):
        is_inside = path.contains_points(tables.summary[["n", "noise.scale"]].to_numpy())
        assert list(tables.summary["mean"][is_inside]) == [value]
    assert len(tiles.get_paths()) == 6


@pytest.mark.slow
def test_map_recovery_is_below_donoho_tanner_curve(study_runner):
    tables = study_runner(
        "metrics=[recovery] penalty=lasso lam=0 noise.scale=0 p=100 n=[30,50] replicates=0 "
        "+grid.signal.weights=[[0.95,0.05],[0.75,0.25]] +figures.m={kind:map,curve:donoho_tanner}"
    ).tables
    ax = draw_figure(tables, "m").axes[0]
    assert np.interp(0.5, *ax.lines[0].get_data()) == pytest.approx(0.3857, abs=2e-4)
    (tiles,) = ax.collections
    for point, expected in (((0.3, 5 / 30), 1), ((0.5, 0.1), 1), ((0.5, 0.5), 0)):
        is_inside = [path.contains_point(point) for path in tiles.get_paths()]
        assert list(tiles.get_array()[is_inside]) == [expected]


def test_named_figure_accepts_nested_keys():
    nested = {"where": {"noise": {"scale": [0, 1]}}, "labels": {"noise": {"scale": "σ"}}}
    tables = make_tables({"noise.scale": [0, 1, 2]}, lam=[1], figures={"f": nested})
    ax = draw_figure(tables, "f").axes[0]
    assert ax.get_xlabel() == "σ" and list(ax.lines[0].get_xdata()) == [0, 1]


def test_named_figure_ignores_fixed_keys():
    figures = {
        "fixed": {"x": "n", "lam": 0.05, "xscale": "linear", "where": {"seed": 0}},
        "other": {"where": {"seed": 1}},
    }
    tables = make_tables(figures=figures)
    assert draw_figure(tables, "fixed").axes[0].get_xlabel() == "λ"
    with pytest.raises(InputError, match="no cell has seed = 1"):
        draw_figure(tables, "other")


@pytest.mark.slow
def test_figure_error_is_reported_and_other_figures_are_written(tmp_path):
    tables = make_tables({"penalty": ["lasso"]})
    tables = dataclasses.replace(tables, distributions=tables.distributions.drop(columns="level"))
    with pytest.warns(RuntimeWarning, match="could not be drawn"):
        files.write_report(tables, tmp_path)
    assert "“distributions” could not be drawn" in (tmp_path / "report.html").read_text("utf-8")
    assert len(list(tmp_path.glob("figures/*.png"))) == 1
