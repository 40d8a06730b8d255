"""The figure of verdicts."""

import pytest
from matplotlib.colors import to_hex
from report.synthetic import make_tables

from raysweep.report.figures.marks import VERDICT_COLORS
from raysweep.report.plot import plot_metric


def test_verdict_figure_titles_have_verdict_colors():
    tables = make_tables({"penalty": ["lasso"], "n": [100, 400, 800]})
    titles = [ax.title for ax in plot_metric(tables, kind="verdicts").axes[3:]]
    assert titles[0].get_text() == "twin: differs +16.0%\ntheory: differs +16.0%"
    colors = [to_hex(title.get_bbox_patch().get_facecolor()).upper() for title in titles]
    assert colors == [VERDICT_COLORS[name] for name in ("differs", "inconclusive", "agrees")]


@pytest.mark.slow
def test_verdict_figure_selects_worst_of_many_cells():
    sizes = [*range(1000, 1096), 100, 150, 200, 400]
    tables = make_tables({"penalty": ["lasso"], "n": sizes}, [0.1, 1], metrics=("estimation_risk",))
    figure = plot_metric(tables, kind="verdicts")
    assert [ax.get_title().split()[-1] for ax in figure.axes[:4]] == ["100", "150", "200", "400"]
    expected = "Of 100 cells: differs in 3, inconclusive in 1, agrees in 96. Curves of the 4 worst"
    assert figure.get_suptitle() == expected
    points = {line.get_label(): len(line.get_xdata()) for line in figure.axes[4].lines}
    assert (points["differs"], points["agrees"]) == (3, 96)
