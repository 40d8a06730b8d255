"""Replicates that fail, and studies that exceed a limit."""

import os
import signal
import threading
from unittest import mock

import numpy as np
import pytest
from support import INLINE, TINY, assert_tables_equal, read_replicate_rows, run_tiny_study

import raysweep
from raysweep import cli
from raysweep.errors import ClusterError, InputError
from raysweep.execution import tasks
from raysweep.execution.ray_backend import executor
from raysweep.execution.ray_backend.serialization import serialize_payload
from raysweep.simulation.activity import list_local_activities


def fail_on_outlier(beta_hat, beta, X, y):
    if "TEST_METRIC_FIXED" not in os.environ:
        if X[0, 0] > 1:
            raise ValueError("too large")
        if X[0, 0] < -1:
            return np.nan
    return X[0, 0]


def fail_if_wide(beta_hat, beta, X, y):
    return 1 / (X.shape[0] // X.shape[1])


def kill_process(beta_hat, beta, X, y):
    if list_local_activities():  # Not in the driver's trial calls.
        os.kill(os.getpid(), signal.SIGKILL)
    return 0.0


@pytest.mark.slow
def test_failed_replicates_are_stored_and_retried(tmp_path, capsys, monkeypatch):
    study = raysweep.run(*INLINE, f"output={tmp_path}", metrics=[fail_on_outlier])
    (cell,) = study.cells["cell"]
    first_entries = np.array([study.replay(cell, index).X[0, 0] for index in range(40)])
    table = study.replicates[study.replicates["lam"] == 1]
    assert list(table["status"] == "failed") == list(abs(first_entries) > 1)
    assert set(table["cause"][first_entries > 1]) == {"ValueError: too large"}
    assert set(table["cause"][first_entries < -1]) == {
        "FloatingPointError: fail_on_outlier is nan at λ = 0.1"
    }
    assert (
        table["estimation_risk"].isna().sum()
        == study.cells["failed"][0]
        == sum(abs(first_entries) > 1)
    )
    assert f"{sum(first_entries > 1)} replicates failed" in capsys.readouterr().out

    monkeypatch.setenv("TEST_METRIC_FIXED", "1")
    batches, run_batch = [], tasks.run_batch
    monkeypatch.setattr(tasks, "run_batch", lambda *args: batches.append(args) or run_batch(*args))
    rerun = raysweep.run(*INLINE, f"output={tmp_path}", "ray.batch=40", metrics=[fail_on_outlier])
    assert f"computed {sum(abs(first_entries) > 1)} replicates" in capsys.readouterr().out
    assert len(batches) == 1 and not rerun.cells["failed"].any() and rerun.failures.empty
    run_tiny_study(tmp_path / "clean", metrics=[fail_on_outlier])
    assert_tables_equal(read_replicate_rows(tmp_path), read_replicate_rows(tmp_path / "clean"))


@pytest.mark.slow
def test_replay_returns_fitted_sample(tmp_path):
    raysweep.run(*INLINE, "design=gwas", f"output={tmp_path}")
    study = raysweep.load(tmp_path)
    row = study.replicates.query("design == 'gwas' and replicate == 17 and lam == 1").iloc[0]
    X, y, beta = study.replay(row["cell"], 17)
    estimate = np.linalg.solve(X.T @ X / 20 + np.eye(10), X.T @ y / 20)
    assert np.sum((estimate - beta) ** 2) == pytest.approx(row["estimation_risk"], rel=1e-4)
    with pytest.raises(InputError, match="cell"):
        study.replay("nothing", 0)


@pytest.mark.parametrize("batch_size", [3, 1000])
def test_cell_aborts_after_initial_failures(batch_size, tmp_path):
    outcome = run_tiny_study(
        tmp_path, "p=[10,30]", f"ray.batch={batch_size}", metrics=[fail_if_wide]
    )
    stop_reasons = {cell: analysis.stop_reason for cell, analysis in outcome.analyses.items()}
    widths = read_replicate_rows(tmp_path).groupby("cell")["p"].first()
    assert {widths[cell]: reason for cell, reason in stop_reasons.items()} == {
        10: None,
        30: "failures",
    }
    counts = read_replicate_rows(tmp_path).groupby(["p", "status"])["replicate"].nunique().to_dict()
    assert counts == {(10, "ok"): 40, (30, "failed"): 9 if batch_size == 3 else 8}


@pytest.mark.slow
def test_cli_exit_status_with_failures(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "failing_plugin.py").write_text("def metric(beta_hat, beta, X, y): return 1 / 0")
    assert cli.main([*INLINE, "design=iid", "metrics=[failing_plugin.metric]"]) == 1
    text = capsys.readouterr().out
    assert "8 replicates failed and the cell was stopped" in text and "ZeroDivisionError" in text


@pytest.mark.slow
def test_worker_crash_names_replicates(tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "MAX_CRASH_RETRIES", 1)
    with pytest.raises(ClusterError, match=r"could not compute replicates 0 to 39 of cell"):
        run_tiny_study(tmp_path, "ray.workers=1", "ray.batch=40", metrics=[kill_process])


def test_serialization_rejects_unpicklable_code():
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be sent to the workers.*ray\.workers=0"):
        serialize_payload(lambda: lock)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["n=100000", "p=100000"], "100,000 × 100,000, or 80 GB; the limit"),
        (["lam=log:0.1:1:1001"], "1,?000"),
        ([f"n={list(range(1, 102))}", f"p={list(range(1, 101))}"], "10,100 cells; the limit"),
        (
            ["n=20000", "p=10000"],
            r"needs about 5\.\d GB of memory, but this process is limited to 1\.0 GB",
        ),
    ],
)
def test_run_rejects_study_over_limit(overrides, message, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    with pytest.raises(InputError, match=message):
        raysweep.run(*TINY, *overrides, f"output={tmp_path}/results")
    assert not (tmp_path / "results").exists()


def test_running_mean_is_partial_with_failures(tmp_path):
    callback = mock.Mock()
    run_tiny_study(tmp_path, "ray.batch=40", callback=callback, metrics=[fail_on_outlier])
    values = read_replicate_rows(tmp_path).query("lam == 1")["estimation_risk"].dropna()
    expected = {"estimation_risk_partial": values.mean(), "estimation_risk_count": len(values)}
    assert len(values) < 40
    assert callback.on_batch_stored.call_args.args[1:] == (40, pytest.approx(expected))
