"""`Tracker` with a real SQLite store."""

import contextlib
import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from report.synthetic import LAM, SPECIAL_TEXT, make_tables
from tracking.helpers import (
    LASSO_ID,
    RIDGE_ID,
    STUDY_NAME,
    TABLES,
    assert_complete,
    execute_sql,
    finish_study,
    log_cell,
    log_study,
    read_runs,
    start_tracker,
    wait_until,
)

from raysweep.tracking.client import Tracker

pytestmark = pytest.mark.slow


def test_concurrent_trackers_create_one_store_and_rerun_adds_nothing(
    working_directory, study_directory
):
    initial_environment = dict(os.environ)
    artifact_directory = working_directory / "artifacts"
    trackers = [start_tracker(None, artifact_directory=artifact_directory) for _ in range(2)]
    for tracker in trackers:
        log_study(tracker, study_directory)
    with ThreadPoolExecutor(2) as executor:
        messages = list(executor.map(Tracker.close, trackers))
    runs = read_runs("mlflow.db")
    assert messages == 2 * [
        "MLflow: run `mlflow ui` here and open http://127.0.0.1:5000/#/experiments/1/runs/"
        f"{runs[None]['id']}/artifacts/overview.html?workflowType=machine_learning"
    ]
    assert runs[None]["name"].startswith("synthetic: lasso and ridge on the functional design")
    assert_complete(runs)
    assert len(runs[None]["curves"]["estimation_risk functional lasso/simulated"]) == 12
    artifacts = artifact_directory / runs[None]["id"] / "artifacts"
    assert (artifacts / "report.html").exists() and len(list(artifacts.glob("figures/*.png"))) == 2

    metric_count = execute_sql("mlflow.db", "select count(*) from metrics")
    finish_study(start_tracker(None), study_directory)
    assert read_runs("mlflow.db") == runs
    assert execute_sql("mlflow.db", "select count(*) from metrics") == metric_count
    assert sorted(path.name for path in working_directory.iterdir()) == ["artifacts", "mlflow.db"]
    assert dict(os.environ) == initial_environment


def test_tracker_resumes_interrupted_runs_and_replaces_changed_runs(database, study_directory):
    uri = f"sqlite:///{database}"
    messages = []
    tracker = start_tracker(uri, log=messages.append)
    tracker.log_progress(464, 800, 30.0)
    log_cell(tracker, RIDGE_ID, is_final=False)
    tracker.log_means(RIDGE_ID, 64, {"estimation_risk": 0.25, "not a number": float("nan")})
    tracker.log_means(RIDGE_ID, 65, {"estimation_risk": 0.26})
    log_cell(tracker, LASSO_ID)
    wait_until(lambda: read_runs(database).get(RIDGE_ID, {}).get("curves"))
    wait_until(lambda: messages)
    description = read_runs(database)[None]["tags"]["mlflow.note.content"]
    assert "464 of 800 replicates, about 30 s left. Provisional" in description
    assert "--backend-store-uri" in messages[0] and tracker.close("interrupted") == messages[0]
    interrupted_runs = read_runs(database)
    statuses = [interrupted_runs[key]["status"] for key in (None, LASSO_ID, RIDGE_ID)]
    assert statuses == ["KILLED", "FINISHED", "KILLED"]
    assert interrupted_runs[None]["tags"]["raysweep.status"] == "interrupted"
    description = interrupted_runs[None]["tags"]["mlflow.note.content"]
    assert "Interrupted at 464" in description and "Running" not in description
    assert "estimation_risk/simulated" not in interrupted_runs[RIDGE_ID]["curves"]
    assert interrupted_runs[RIDGE_ID]["curves"]["progress/estimation_risk"] == [(64, 0.25)]

    finish_study(start_tracker(uri), study_directory)
    resumed_runs = read_runs(database)
    assert_complete(resumed_runs)
    assert all(run["id"] == interrupted_runs[key]["id"] for key, run in resumed_runs.items())

    # Means change when, for example, a failed replicate succeeds on a retry.
    summary = TABLES.summary.copy()
    summary.loc[summary["cell"] == RIDGE_ID, "mean"] *= 1.01
    changed_tables = dataclasses.replace(TABLES, summary=summary)
    finish_study(start_tracker(uri), study_directory, changed_tables)
    assert_complete(read_runs(database), changed_tables)
    assert read_runs(database)[LASSO_ID]["id"] == interrupted_runs[LASSO_ID]["id"]


def test_tracker_creates_no_store_before_start(working_directory):
    tracker = Tracker(None, "raysweep", STUDY_NAME, {})
    assert tracker.close("failed") is None and not list(working_directory.iterdir())


def test_worker_ends_runs_and_exits_when_driver_is_killed(database):
    script = (
        "import sys; sys.path[:0] = sys.argv[2:]; from tracking.helpers import start_tracker; "
        "tracker = start_tracker(sys.argv[1]); input()"
    )
    command = [sys.executable, "-c", script, f"sqlite:///{database}", *map(str, sys.path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as driver:
        wait_until(lambda: read_runs(database))
        (worker,) = psutil.Process(driver.pid).children()
        driver.kill()

    def has_worker_exited():
        with contextlib.suppress(psutil.NoSuchProcess):
            return worker.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(has_worker_exited)
    parent = read_runs(database)[None]
    assert parent["status"] == "KILLED" and "Interrupted" in parent["tags"]["mlflow.note.content"]


def test_tracker_logs_large_study_with_special_names_and_values(database, study_directory):
    tables = make_tables({"design": [SPECIAL_TEXT], "noise.scale": list(range(13))})
    tables.summary.loc[tables.summary["lam"] == LAM[-1], "own_theory"] = float("inf")
    study_name = 'it\'s "quoted" % `name`'
    tracker = start_tracker(f"sqlite:///{database}", study_name, tables=tables)
    finish_study(tracker, study_directory, tables)
    runs = read_runs(database, study_name)
    assert_complete(runs, tables)
    child = runs[tables.cells["cell"][0]]
    assert child["name"] == tables.cells["label"][0]
    assert not {"support/simulated", "estimation_risk/own_theory"} & set(child["curves"])
    assert child["tags"]["verdict.support.theory"] == "agrees"
    assert runs[None]["curves"]["verdicts_twin/agrees"] == [(0, 26)]
