"""The command line, interrupted in each of its phases and then resumed."""

import contextlib
import os
import re
import signal
import sqlite3
import time

import psutil
import pytest
from support import (
    INLINE,
    TINY,
    assert_tables_equal,
    list_part_paths,
    read_replicate_rows,
    run_tiny_study,
    start_command,
    wait_until,
)
from system.gate import GATED_STUDY, REPLICATE_COUNT

import raysweep
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.replicate_store import ReplicateStore

pytestmark = pytest.mark.slow


def list_raylets(run):
    with contextlib.suppress(psutil.Error):
        return [
            process
            for process in psutil.Process(run.popen.pid).children()
            if process.name() == "raylet"
        ]
    return []


def send_sigint(run):
    os.killpg(run.popen.pid, signal.SIGINT)
    return 130


def send_sigterm(run):
    run.popen.terminate()
    return 143


def send_sigterm_to_group(run):
    """Signal every process, as SLURM and systemd do."""
    os.killpg(run.popen.pid, signal.SIGTERM)
    return 143


def send_sigterm_to_raylet_first(run):
    """If the raylet exited on this signal, Ray would terminate the driver."""
    [raylet] = list_raylets(run)
    raylet.terminate()
    time.sleep(2)
    return send_sigterm_to_group(run)


def stop_run(run, send_signal, temporary_directory):
    """Assert a clean exit, and return the number of replicates that the run reports as stored."""
    terminal_output = run.wait_for_exit(send_signal(run))
    assert "To resume, run the same command again:\n  python -m raysweep n=20" in terminal_output, (
        terminal_output
    )
    assert "Traceback" not in terminal_output and "raylet" not in terminal_output, terminal_output
    wait_until(lambda: not run.list_descendants())
    assert not list(temporary_directory.iterdir())
    return int(re.search(r"Interrupted\. The (\d+) replicates", terminal_output)[1])


def resume_study(output, reference_rows):
    """Assert that a second run yields `reference_rows`, and return its reused count."""
    rerun = run_tiny_study(output, *GATED_STUDY)
    assert_tables_equal(read_replicate_rows(output), reference_rows)
    assert rerun.reused_count + rerun.computed_count == REPLICATE_COUNT
    return rerun.reused_count


def count_stored_replicates(output):
    cells = list({part.parent.name for part in list_part_paths(output)})
    return sum(
        map(
            len,
            ReplicateStore(StorageDirectory(output))
            .scan_completed(cells, REPLICATE_COUNT)
            .values(),
        )
    )


def read_mlflow_statuses(directory):
    with contextlib.suppress(sqlite3.Error):
        uri = f"file:{directory}/mlflow.db?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            return [status for (status,) in database.execute("select status from runs")]
    return []


@pytest.mark.parametrize(
    ("send_signal", "worker_count"),
    [
        (send_sigint, 1),
        (send_sigterm_to_group, 1),
        (send_sigterm_to_raylet_first, 1),
        (send_sigterm, 0),
    ],
)
def test_signal_during_run_stores_finished_batches(
    send_signal, worker_count, gate, reference_rows, tmp_path, short_tmpdir
):
    gate.close()
    env, output = gate.env | {"TMPDIR": short_tmpdir}, tmp_path / "results"
    with start_command(
        *TINY, *GATED_STUDY, f"ray.workers={worker_count}", cwd=tmp_path, env=env
    ) as run:
        wait_until(lambda: gate.list_blocked_pids() and count_stored_replicates(output) >= 8, run)
        stored_count = stop_run(run, send_signal, short_tmpdir)
    assert {info["blocks_sigterm"] for info in gate.read_process_info()} == {False}
    # A worker stores a batch before the driver counts it.
    assert 8 * (worker_count == 0) <= stored_count <= count_stored_replicates(output) <= 16
    assert count_stored_replicates(output) == resume_study(output, reference_rows) >= 8


@pytest.mark.parametrize("send_signal", [send_sigint, send_sigterm_to_group])
def test_signal_during_ray_startup(send_signal, tmp_path, short_tmpdir):
    with start_command(
        *TINY, "replicates=100000", "ray.address=local", cwd=tmp_path, env={"TMPDIR": short_tmpdir}
    ) as run:
        wait_until(lambda: list_raylets(run), run)
        stop_run(run, send_signal, short_tmpdir)


def test_signal_during_report(tmp_path, short_tmpdir):
    sizes = "n=[20,21,22,23,24,25,26,27]"
    with start_command(*INLINE, sizes, cwd=tmp_path, env={"TMPDIR": short_tmpdir}) as run:
        wait_until(lambda: list(short_tmpdir.glob("*/figures")), run)
        assert stop_run(run, send_sigterm, short_tmpdir) == 8 * 40
    with pytest.raises(raysweep.InputError, match="not a study's directory"):
        raysweep.load(tmp_path / "results")
    assert run_tiny_study(tmp_path / "results", sizes).computed_count == 0


def test_signal_marks_mlflow_runs_killed_until_resumed(
    gate, plugins, tmp_path, short_tmpdir, monkeypatch
):
    gate.close()
    study = *INLINE, *GATED_STUDY, "mlflow.uri=null"
    with start_command(*study, cwd=tmp_path, env=gate.env | {"TMPDIR": short_tmpdir}) as run:
        wait_until(
            lambda: gate.list_blocked_pids() and read_mlflow_statuses(tmp_path) == ["RUNNING"] * 2,
            run,
        )
        stop_run(run, send_sigint, short_tmpdir)
    assert read_mlflow_statuses(tmp_path) == ["KILLED"] * 2
    monkeypatch.chdir(tmp_path)
    raysweep.run(*study)
    assert read_mlflow_statuses(tmp_path) == ["FINISHED"] * 2


def test_killed_driver_stops_private_ray(gate, reference_rows, tmp_path, short_tmpdir):
    gate.close()
    env, output = gate.env | {"TMPDIR": short_tmpdir}, tmp_path / "results"
    with start_command(*TINY, *GATED_STUDY, "ray.workers=1", cwd=tmp_path, env=env) as run:
        wait_until(lambda: gate.list_blocked_pids() and count_stored_replicates(output) == 16, run)
        processes = run.list_descendants()
        sockets = [s for process in processes for s in process.net_connections("inet")]
        assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets} == {"127.0.0.1"}
        assert not [
            process for process in processes if "dashboard.py" in " ".join(process.cmdline())
        ]
        run.popen.kill()
        wait_until(lambda: not run.list_descendants())
    assert not list(short_tmpdir.iterdir())
    assert resume_study(output, reference_rows) == 16
