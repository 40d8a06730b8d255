"""Log a synthetic study, and read its runs directly from the SQLite store."""

import contextlib
import dataclasses
import sqlite3
import time
import types

from report.synthetic import make_tables

from raysweep.tracking.client import Tracker

STUDY_NAME = "synthetic-1a2b"
TABLES = make_tables(metrics=("estimation_risk", "support"))
LASSO_ID, RIDGE_ID = TABLES.cells["cell"]


def start_tracker(
    uri, study_name=STUDY_NAME, artifact_directory=None, tables=TABLES, log=print
) -> Tracker:
    parameters = {"seed": 0, "mlflow": {"uri": uri}}
    tracker = Tracker(uri, "raysweep", study_name, parameters, artifact_directory, log)
    tracker.start_study(remove_results(tables), core_count=8)
    return tracker


def remove_results(tables):
    names = "summary", "gaps", "verdicts", "optimum"
    return dataclasses.replace(tables, **{name: getattr(tables, name)[:0] for name in names})


def select_cell_columns(cell_id, tables=TABLES):
    """Return the cell's columns of each table, in the form that the analysis returns."""
    frames = {name: getattr(tables, name) for name in ("summary", "gaps", "verdicts")}
    return {
        name: {key: values[frame["cell"] == cell_id].to_numpy() for key, values in frame.items()}
        for name, frame in frames.items()
    }


def log_cell(tracker: Tracker, cell_id, tables=TABLES, is_final=True):
    result = types.SimpleNamespace(**select_cell_columns(cell_id, tables))
    tracker.log_cell(cell_id, result, is_final)


def log_study(tracker: Tracker, directory, tables=TABLES):
    tracker.log_results(tables)
    tracker.log_files(directory)


def finish_study(tracker: Tracker, directory, tables=TABLES):
    """Log all results and close `tracker`. Return its message for the user."""
    for cell_id in tables.cells["cell"]:
        log_cell(tracker, cell_id, tables)
    log_study(tracker, directory, tables)
    return tracker.close("finished")


def execute_sql(database, sql, *parameters):
    with contextlib.closing(sqlite3.connect(database, timeout=20)) as connection:
        return connection.execute(sql, parameters).fetchall()


def read_runs(database, study_name=STUDY_NAME):
    """Return the study's active runs by cell id. The parent's key is None."""
    runs = {}
    for run_id, name, status in execute_sql(
        database,
        "select run_uuid, name, status from runs join tags using (run_uuid) "
        "where key = 'raysweep.study' and value = ? and lifecycle_stage = 'active'",
        study_name,
    ):
        tags = dict(execute_sql(database, "select key, value from tags where run_uuid = ?", run_id))
        curves = {}
        sql = "select key, step, value from metrics where run_uuid = ? order by step"
        for key, step, value in execute_sql(database, sql, run_id):
            curves.setdefault(key, []).append((step, value))
        cell_id = tags.get("raysweep.cell")
        assert cell_id not in runs, "duplicate run"
        runs[cell_id] = {
            "id": run_id,
            "name": name,
            "status": status,
            "tags": tags,
            "curves": curves,
        }
    return runs


def assert_complete(runs, tables=TABLES):
    assert set(runs) == {None, *tables.cells["cell"]}
    assert "Final results" in runs[None]["tags"]["mlflow.note.content"]
    columns = {"simulated": "mean", "twin": "twin_mean", "theory": "theory"}
    for cell_id, run in runs.items():
        assert (run["status"], run["tags"]["raysweep.status"]) == ("FINISHED", "finished")
        if cell_id:
            rows = tables.summary.query("cell == @cell_id and metric == 'estimation_risk'")
            for name, column in columns.items():
                assert run["curves"][f"estimation_risk/{name}"] == list(enumerate(rows[column]))
            gaps = tables.gaps.query(
                "cell == @cell_id and metric == 'estimation_risk' and reference == 'twin'"
            )
            assert run["curves"]["estimation_risk/gap_twin"] == list(enumerate(gaps["gap"]))
            assert run["curves"]["lam"] == list(enumerate(rows["lam"]))
            assert run["tags"]["verdict.twin"] == "agrees"
            assert run["tags"]["mlflow.parentRunId"] == runs[None]["id"]


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.1)
