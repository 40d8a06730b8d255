"""The records, the overview and its figure, without MLflow."""

import types

import numpy as np
import pytest
from report.synthetic import make_tables
from tracking.helpers import LASSO_ID, TABLES, remove_results, select_cell_columns

from raysweep.tracking import budget, overview, records, rendering, svg_figure
from raysweep.tracking.state import TrackingState


class RecordingWriter:
    """Stores the last overview, in place of `RunWriter`."""

    uri, experiment_id, parent_id = "http://127.0.0.1:1/prefix", "1", "abc"

    def has_final_overview(self):
        return False

    def log_progress(self, *_):
        pass

    def write_overview(self, artifacts, description, digest):
        self.page, self.description = artifacts["overview.html"].decode(), description


def start_state(tables=TABLES):
    state = TrackingState(None, "raysweep", "study", {}, None)
    state.start_study(remove_results(tables), 2)
    return state


def get_parent_curves(tables):
    curves = {}
    for key, _, value in records.build_study_records(tables)[records.PARENT_KEY].points:
        curves.setdefault(key, []).append(value)
    return curves


def test_parent_keys_are_shared_by_studies_and_hold_worst_cell():
    small = get_parent_curves(TABLES)
    grid = {"design": ["gwas", "elliptical"], "noise.scale": list(range(7))}
    large = get_parent_curves(make_tables(grid))
    suffixes = "simulated", "twin", "theory", "gap_twin", "gap_twin_low", "gap_theory_high"
    keys = {"lam", *(f"estimation_risk lasso/{suffix}" for suffix in suffixes)}
    assert keys <= set(small) & set(large)
    assert small["estimation_risk lasso/gap_twin"] == 12 * [0.02]
    assert large["estimation_risk lasso/gap_twin"] == 12 * [0.2]


def test_records_separate_partial_gaps_and_log_predictions():
    tables = make_tables({"penalty": ["lasso"]}, lam=[1, 2])
    tables.summary.loc[tables.summary["lam"] == 1, "twin_excluded"] = 3
    tables.summary["own_theory"] = 0.7
    tables.gaps["predicted_gap"] = np.where(tables.gaps["reference"] == "twin", 0.25, 0.5)
    curves = get_parent_curves(tables)
    prefix = "estimation_risk lasso"
    assert len(curves[f"{prefix}/gap_twin"]) == len(curves[f"{prefix}/gap_twin_partial"]) == 1
    assert len(curves[f"{prefix}/gap_theory"]) == 2
    assert curves[f"{prefix}/predicted_gap"] == [0.25, 0.25]
    assert curves[f"{prefix}/own_theory"] == [0.7, 0.7]


def test_late_provisional_result_does_not_replace_final_one():
    state = start_state()
    for is_final in False, True, False:
        state.add_cell(LASSO_ID, select_cell_columns(LASSO_ID), is_final)
    assert state.snapshots[LASSO_ID].is_final and list(state.pending_records) == [LASSO_ID]


@pytest.mark.parametrize("status", ["interrupted", "failed"])
def test_stopped_overview_does_not_say_running(status):
    state, writer = start_state(), RecordingWriter()
    state.set_progress(5, 800, 12.0)
    state.add_cell(LASSO_ID, select_cell_columns(LASSO_ID), False)
    state.write_progress(writer)
    assert "about 12 s left" in writer.page and '"isRunning": true' in writer.page
    assert '"/prefix/get-artifact?path=' in writer.page
    state.close(status)
    state.write_progress(writer)
    assert '"isRunning": false' in writer.page
    for text in writer.page, writer.description:
        assert f"{status.title()} at 5 of 800" in text and "12 s left" not in text


def test_provisional_overview_keeps_page_polling_after_study_finished():
    """A short study can finish before the worker writes its first overview."""
    state, writer = start_state(), RecordingWriter()
    state.add_results(TABLES)
    state.close("finished")
    state.write_progress(writer)
    assert '"isRunning": true' in writer.page


def test_large_overview_lists_worst_cells_first_and_fits_in_tag():
    tables = make_tables({"design": ["_" * 60, "elliptical"], "noise.scale": list(range(7))})
    content = overview.build_final_overview(tables)
    verdicts = [row["results"]["twin"][0] for row in content.rows]
    assert verdicts == 14 * ["differs"] + 10 * ["agrees"] and "24 of 28 cells" in content.caption
    assert [panel["verdict"] for panel in content.panels] == 3 * ["differs"]
    assert content.notes[0] == "The figure has the 3 worst of 28 cells."
    description = rendering.render_description(content, "figures/overview.png", "1", "abc")
    assert len(description) <= 5000 and description.endswith("|")


@pytest.mark.parametrize(
    ("values", "expected_labels"),
    [
        ([0.01, 100], ["0.01", "0.1", "1", "10", "100"]),
        ([0, 4, np.inf, np.nan], ["0", "1", "2", "3", "4"]),
        ([2, 2], ["1", "1.5", "2", "2.5", "3"]),
        ([np.nan], ["0", "0.5", "1"]),
    ],
)
def test_axis_ticks_are_round_and_evenly_spaced(values, expected_labels):
    ticks = svg_figure.AxisScale([np.array(values, float)], 0, 100).list_ticks()
    positions, labels = zip(*ticks, strict=True)
    assert list(labels) == expected_labels
    assert np.ptp(np.diff(positions)) < 0.21 and positions[0] + positions[-1] == pytest.approx(100)


def test_value_panel_shares_axes_and_omits_partial_means():
    counts = {"excluded": np.array([1, 0]), "twin_excluded": np.zeros(2)}
    curves = {"mean": [9, 3], "twin_mean": [1, 2], "theory": [1, 3], "own_theory": [np.nan] * 2}
    summary = {"lam": np.array([0.0, 1.0]), **counts} | {k: np.array(v) for k, v in curves.items()}
    points = svg_figure.build_value_panel(summary, has_twin=True).curves
    assert set(points) == {"design", "twin", "theory"}
    assert points["design"] == points["theory"][1:] and points["twin"][0] == points["theory"][0]
    assert points["twin"][1][1] == svg_figure.HEIGHT / 2


def test_budget_delay_is_proportional_to_cpu_time(monkeypatch):
    cpu_times = iter([0.0, 0.4, 1.0, 1.001])
    clock = types.SimpleNamespace(monotonic=lambda: 100.0, thread_time=lambda: next(cpu_times))
    monkeypatch.setattr(budget, "time", clock)
    cpu_budget = budget.CpuBudget(core_count=2)
    with cpu_budget.charge_cpu_time():
        pass
    assert 0.005 < 0.4 / (2 * cpu_budget.delay_seconds) <= 0.01  # Two budgets share 2%.
    with cpu_budget.charge_cpu_time():
        pass
    assert cpu_budget.delay_seconds == budget.MIN_INTERVAL_SECONDS
