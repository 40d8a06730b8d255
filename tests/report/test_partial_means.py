"""Means over a subset of the replicates are marked, with their counts, in every output."""

import dataclasses
import io

import numpy as np
import pandas as pd
import pytest
from report.synthetic import make_tables
from rich.console import Console

from raysweep.report import figure_selection, page, terminal
from raysweep.report.figures.partial_means import PARTIAL_LABEL, list_marker_boxes
from raysweep.report.plot import plot_metric
from raysweep.tracking import records

LAM = [0.1, 0.3, 0.6, 2.0]


def exclude_replicates(tables, is_affected, design_count=3, twin_count=5):
    """Return `tables` with these counts, out of 32, in the summary rows where `is_affected`."""
    counts = [design_count, 32 - design_count, twin_count, 32 - twin_count]
    columns = ["replicates", "excluded", "twin_replicates", "twin_excluded"]
    tables.summary.loc[is_affected, columns] = counts
    return tables


def make_partial_tables(design_count=3, twin_count=5):
    tables = make_tables({"penalty": ["lasso"]}, lam=LAM, replicates=32)
    return exclude_replicates(tables, tables.summary["lam"] == LAM[0], design_count, twin_count)


def get_drawn_x(ax, label):
    points = [line.get_xydata() for line in ax.lines if line.get_label() == label]
    return [x for curve in points for x, y in curve if np.isfinite(y)]


def get_texts(ax):
    return [text.get_text() for text in ax.texts]


def render_terminal(tables):
    output = io.StringIO()
    terminal.print_results(tables, Console(file=output))
    return output.getvalue()


@pytest.mark.slow
def test_real_study_reports_counts_where_mle_exists(study_runner):
    study = study_runner(
        "design=iid loss=logistic labels=logistic penalty=ridge lam=[0,0.1,1] n=40 ratio=0.5 "
        "replicates=32"
    )
    fitted = study.replicates.query("lam == 0 and status == 'ok'")
    design_count, twin_count = (sum(fitted["design"] == name) for name in ("iid", "gaussian"))
    assert 0 < design_count < 32 and 0 < twin_count < 32
    (ax,) = study.plot().axes
    assert get_drawn_x(ax, "design") == get_drawn_x(ax, "Gaussian twin") == [0.1, 1]
    assert get_texts(ax) == [f"{design_count}/32", f"{twin_count}/32"]
    assert f"design {design_count} of 32, twin {twin_count} of 32" in render_terminal(study.tables)


@pytest.mark.parametrize(
    ("design_count", "twin_count", "expected_texts"),
    [(3, 5, ["3/32", "5/32"]), (32, 5, ["5/32"]), (3, 32, ["3/32"]), (32, 32, [])],
)
def test_plot_marks_each_partial_side(design_count, twin_count, expected_texts):
    figure = plot_metric(make_partial_tables(design_count, twin_count))
    (ax,) = figure.axes
    assert get_texts(ax) == expected_texts
    assert get_drawn_x(ax, PARTIAL_LABEL) == [LAM[0]] * len(expected_texts)
    assert get_drawn_x(ax, "design") == LAM[design_count < 32 :]
    assert get_drawn_x(ax, "Gaussian twin") == LAM[twin_count < 32 :]
    legend = [text.get_text() for text in figure.legends[0].get_texts()]
    assert (PARTIAL_LABEL in legend) == bool(expected_texts)


def test_gap_is_partial_only_against_partial_reference():
    (ax,) = plot_metric(make_partial_tables(design_count=32), kind="gaps").axes
    assert get_drawn_x(ax, "gap to the twin") == LAM[1:] and get_texts(ax) == ["5/32"]
    assert get_drawn_x(ax, "gap to the theory") == LAM


def test_count_labels_avoid_markers_and_keep_smallest_count():
    lam = np.geomspace(0.1, 0.11, 20)
    tables = make_tables({"penalty": ["lasso"]}, lam=[*lam, 1, 10], replicates=32)
    for count, value in enumerate(lam[::-1], 1):
        exclude_replicates(tables, tables.summary["lam"] == value, count, 32)
    figure = plot_metric(tables, xscale="log")
    figure.savefig(io.BytesIO())
    labels = [text for text in figure.axes[0].texts if text.extent]
    assert labels[0].get_text() == "1/32" and len(labels) < 20
    for label in labels:
        others = [other.extent for other in labels if other is not label]
        assert not label.extent.count_overlaps(others + list_marker_boxes(figure.axes[0]))


def test_map_color_range_excludes_partial_means():
    tables = make_tables({"penalty": ["lasso"], "n": [100, 200], "noise.scale": [0, 1]}, lam=[1])
    is_partial = (tables.summary["n"] == 100) & (tables.summary["noise.scale"] == 0)
    exclude_replicates(tables, is_partial).summary.loc[is_partial, "mean"] = 1e6
    (tiles,) = plot_metric(tables, kind="map", x="n", y="noise.scale").axes[0].collections
    complete = tables.summary[~is_partial].query("metric == 'estimation_risk'")["mean"]
    assert tiles.get_clim() == (complete.min(), complete.max())


@pytest.mark.slow
def test_every_report_figure_gives_counts():
    grid = {"penalty": ["lasso"], "n": [100, 200, 400], "noise.scale": list(range(9))}
    figures = {"map": {"kind": "map", "x": "n", "y": "noise.scale"}, "tails": {"kind": "tails"}}
    tables = make_tables(grid, lam=[0.5], replicates=32, figures=figures)
    family = list(tables.cells["cell"][::9])
    fit = {"cell": family[-1], "metric": tables.metric, "reference": "twin", "lam": 0.5}
    fit |= {"cells": ",".join(family), "limit": np.nan}
    tables = dataclasses.replace(tables, finite_size=pd.DataFrame([fit]))
    exclude_replicates(tables, tables.summary["n"] == 100, 3, 3)
    figure_specs = list(figure_selection.select_figures(tables))
    assert len(figure_specs) == 8
    for spec in figure_specs:
        ax = spec.draw().axes[0]
        assert "3/32" in get_texts(ax) or "3 of 32" in " ".join(ax.get_title().split()), spec.name


def test_terminal_and_report_give_counts():
    tables = make_partial_tables()
    exclude_replicates(tables, tables.summary["lam"] == 0.6, 30, 32)
    for text in (render_terminal(tables), page.render_report(tables, [], [])):
        assert "means at λ = 0.1 to 0.6 cover only the replicates that have a fit" in text
        assert "(design 3 to 30 of 32, twin 5 of 32 replicates)" in text
        assert "at λ = 0.6 over 30 of 32 replicates" in text


def test_study_without_count_columns_is_marked():
    tables = make_partial_tables()
    summary = tables.summary.assign(no_minimiser=tables.summary["excluded"])
    summary = summary.drop(columns=["excluded", "twin_replicates", "twin_excluded"])
    (ax,) = plot_metric(dataclasses.replace(tables, summary=summary)).axes
    assert get_drawn_x(ax, "design") == get_drawn_x(ax, "Gaussian twin") == LAM[1:]
    assert get_texts(ax) == ["3/32", "?"]


def test_mlflow_curves_separate_partial_means():
    tables = make_partial_tables()
    rows = records.CellRows(records.list_rows(tables.summary), [], [])
    record = records.build_cell_record({"metric": "support"}, rows, False)
    curves = {}
    for key, step, value in record.points:
        curves.setdefault(key, {})[step] = value
    assert list(curves["support/simulated"]) == list(curves["support/twin"]) == [1, 2, 3]
    expected_mean = tables.summary.query("metric == 'support'")["mean"].iloc[0]
    assert curves["support/simulated_partial"] == {0: expected_mean}
    assert (curves["support/simulated_count"], curves["support/twin_count"]) == ({0: 3}, {0: 5})
