"""Ray's workers or local processes draw the figures of a large report."""

from unittest import mock

import pytest
from report.synthetic import make_tables
from support import TINY

import raysweep
from raysweep.execution.event_loop import EventLoop
from raysweep.processes import start_module
from raysweep.report import files
from raysweep.study import figure_tasks


@pytest.mark.slow
@pytest.mark.figures
def test_workers_draw_same_figures_as_driver(tmp_path, monkeypatch):
    monkeypatch.setattr(figure_tasks, "MIN_REMOTE_FIGURE_COUNT", 2)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    with mock.patch.object(files, "_draw_figure") as draw_on_driver:
        study = raysweep.run(*TINY, "ray.workers=2", f"output={tmp_path}")
    draw_on_driver.assert_not_called()
    expected = files.render_figure(study.tables, 1)
    assert (study.path / "figures/distributions.png").read_bytes() == expected.png
    assert len(list(study.path.glob("figures/*.pdf"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    [start_module, lambda _: start_module("missing"), mock.Mock(side_effect=BlockingIOError)],
    ids=["success", "crash", "process limit"],
)
def test_local_process_draws_last_figures_or_leaves_them_to_driver(start, monkeypatch):
    tables = make_tables({"penalty": ["lasso"], "noise.scale": [1, 2, 3, 4, 5]}, [0.1, 1])
    monkeypatch.setattr(figure_tasks, "start_module", start)
    with EventLoop(None, None, is_inline=True) as loop:
        wait_for_figure = figure_tasks.start_figures(loop, 2, tables, 5)
        figures = [wait_for_figure(index) for index in range(5)]
    expected = files.render_figure(tables, 4) if start is start_module else None
    assert figures == [None, None, None, None, expected]
