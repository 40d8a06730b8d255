"""Figures follow rcParams, and at the size of a journal's column nothing is cut off or overlaps."""

import dataclasses
import itertools

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from report.synthetic import SPECIAL_TEXT, make_tables

from raysweep.errors import InputError
from raysweep.report.figures.partial_means import list_marker_boxes
from raysweep.report.figures.text import convert_markup, escape_text
from raysweep.report.plot import plot_metric

COLUMN_SIZE = (3.3, 2.4)
BLOCK_SIZE = "design.functional.block_size"
DESIGNS = ["functional", "elliptical", "random_features", "signed_basis", "multi_source"]
LASSO = {"penalty": ["lasso"]}
SIZES = {"n": [100, 200, 400]}


def list_tick_labels(axis):
    low, high = sorted(axis.get_view_interval())
    ticks = axis.get_major_ticks()
    return [t.label1 for t in ticks if low <= t.get_loc() <= high and t.label1.get_visible()]


def list_layout_faults(figure):
    """Return the texts that leave the figure, overlap each other or overlap a panel."""
    FigureCanvasAgg(figure).draw()
    axes = [*figure.axes, *(child for ax in figure.axes for child in ax.child_axes)]
    texts = [*figure.texts]
    for ax in axes:
        texts += [ax.title, ax.xaxis.label, ax.yaxis.label]
        texts += list_tick_labels(ax.xaxis) + list_tick_labels(ax.yaxis)
    texts = [text for text in texts if text.get_visible() and text.get_text()]
    boxes = {artist: artist.get_window_extent() for artist in [*texts, *figure.legends, *axes]}
    faults = [
        a for a, box in boxes.items() if (box.min < 0).any() or (box.max > figure.bbox.max).any()
    ]
    for pair in itertools.combinations(boxes, 2):
        first, second = (boxes[artist] for artist in pair)
        if all(artist in texts and artist.get_rotation() % 90 for artist in pair):
            # The boxes of slanted labels intersect, so compare the distance between their lines.
            distance = abs(first.x1 - second.x1) * np.sin(np.radians(pair[0].get_rotation()))
            line_count = pair[0].get_text().count("\n") + 1
            height = line_count * pair[0].get_fontsize() * figure.dpi / 72
            faults += [pair] if first.overlaps(second) and distance < height else []
        elif first.overlaps(second):
            faults.append(pair)
    return faults


def make_finite_size_tables():
    tables = make_tables(LASSO | {"n": [100, 200, 400, 800, 1600]}, lam=[0.5])
    family = list(tables.cells["cell"])
    fit = {"cell": family[-1], "metric": tables.metric, "reference": "twin", "lam": 0.5}
    fit |= {"cells": ",".join(family), "limit": 0, "low": -0.01, "high": 0.01}
    fit |= {"slope": 16, "exponent": 1}
    return dataclasses.replace(tables, finite_size=pd.DataFrame([fit]))


def make_spectrum_tables():
    network = {"sizes": ["[60, 90]"], "activation": ["tanh"]}
    return make_tables(LASSO | {f"design.random_features.{k}": v for k, v in network.items()})


CASES = {
    "values": (lambda: make_tables(LASSO), {"title": "The lasso on a functional design"}),
    "panels": (lambda: make_tables({BLOCK_SIZE: [5, 10, 20]}), {}),
    "learning_curve": (lambda: make_tables(SIZES), {"x": "n"}),
    "gaps": (lambda: make_tables(SIZES), {"kind": "gaps", "x": "n", "yscale": "log"}),
    "categories": (lambda: make_tables(LASSO | {"design": DESIGNS}), {"x": "design"}),
    "long_title": (lambda: make_tables(LASSO), {"title": SPECIAL_TEXT + " and " + "w" * 40}),
    "verdicts": (lambda: make_tables(LASSO), {"kind": "verdicts"}),
    "worst_gaps": (lambda: make_tables(SIZES), {"kind": "worst_gaps"}),
    "finite_size": (make_finite_size_tables, {"kind": "finite_size"}),
    "distributions": (lambda: make_tables(LASSO), {"kind": "distributions"}),
    "tails": (lambda: make_tables(LASSO), {"kind": "tails"}),
    "spectrum": (make_spectrum_tables, {"kind": "spectrum"}),
    "map": (
        lambda: make_tables(LASSO | SIZES | {"noise.scale": [0, 0.5, 1]}),
        {"kind": "map", "x": "n", "y": "noise.scale"},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_layout_fits_journal_column(case):
    create_tables, arguments = CASES[case]
    with matplotlib.rc_context({"font.size": 8}):
        figure = plot_metric(create_tables(), figsize=COLUMN_SIZE, **arguments)
        assert tuple(figure.get_size_inches()) == COLUMN_SIZE
        assert list_layout_faults(figure) == []
        assert all(len(list_tick_labels(a)) > 1 for ax in figure.axes for a in (ax.xaxis, ax.yaxis))


def test_layout_check_detects_overlap():
    figure = plot_metric(make_tables(LASSO))
    assert not list_layout_faults(figure)
    figure.set_size_inches(1.5, 1)
    assert list_layout_faults(figure)


@pytest.mark.slow
def test_layout_refuses_small_figsize_but_enlarges_rc_figsize():
    tables = make_tables(SIZES | {"design": DESIGNS[:4]}, lam=[0.1, 1])
    arguments = {"col": "design", "row": "n"}
    with pytest.raises(InputError, match=r"too small for 12 panel"):
        plot_metric(tables, figsize=COLUMN_SIZE, **arguments)
    with matplotlib.rc_context({"figure.figsize": COLUMN_SIZE}):
        assert list_layout_faults(plot_metric(tables, **arguments)) == []


def test_figure_follows_rc_params():
    settings = {"axes.labelsize": 13, "xtick.labelsize": 6, "legend.fontsize": 7}
    settings |= {"axes.titlesize": 11, "figure.titlesize": 15, "lines.linewidth": 4}
    settings |= {"figure.figsize": (7, 3), "text.color": "navy", "font.family": "serif"}
    settings |= {"axes.prop_cycle": "cycler(color='rgb')", "axes.spines.top": False}
    with matplotlib.rc_context(settings):
        figure = plot_metric(make_tables(), col="penalty", title="Title")
    ax = figure.axes[0]
    texts = [ax.xaxis.label, ax.get_xticklabels()[0], figure.legends[0].texts[0], ax.title]
    assert [text.get_fontsize() for text in [*texts, *figure.texts]] == [13, 6, 7, 11, 15]
    assert {text.get_fontfamily()[0] for text in texts} == {"serif"}
    assert [line.get_color() for line in ax.lines] == ["r", "g", "navy"]
    assert ax.lines[2].get_linewidth() == 3 and not ax.spines["top"].get_visible()
    assert tuple(figure.get_size_inches()) == (7, 3)


@pytest.mark.slow
def test_markers_do_not_overlap_on_categorical_axis():
    tables = make_tables({"design": DESIGNS[:3], "noise.scale": [0, 0.001]})
    tables.cells["twin_cell"] = tables.cells["cell"] + "twin"
    with matplotlib.rc_context({"font.size": 8}):
        figure = plot_metric(tables, x="design", where={"penalty": "lasso"}, figsize=COLUMN_SIZE)
        assert list_layout_faults(figure) == []
    boxes = list_marker_boxes(figure.axes[0])
    assert len(boxes) == 3 * 2 * 3
    assert not any(a.padded(-0.01).overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_markup_is_escaped_for_usetex():
    with matplotlib.rc_context({"text.usetex": True}):
        source = convert_markup(f"$d_0$ at λ\n{escape_text('50% of a_b & $')}")
    assert source == "$d_0$ at $\\lambda$\n" + r"50\% of a\_b \& \$"
