"""A real Ray cluster on loopback, whose nodes have neither raysweep nor the user's modules."""

import contextlib
import json
import os
import re
import shutil
import signal
import sqlite3
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
from execution.test_determinism import assert_analyses_equal
from support import (
    TINY,
    Process,
    assert_tables_equal,
    can_run_command,
    find_free_port,
    is_listening,
    list_part_paths,
    read_replicate_rows,
    run_command,
    run_tiny_study,
    start_command,
    wait_until,
)
from system.gate import GATED_STUDY, PLUGIN_ENVIRONMENT, REPLICATE_COUNT, Gate
from system.servers import Cluster, start_mlflow_server

from raysweep.errors import ClusterError
from raysweep.execution import event_loop
from raysweep.execution.analysis_dispatcher import AnalysisDispatcher
from raysweep.execution.ray_backend import connection
from raysweep.store.replicate_store import ReplicateStore
from raysweep.store.shared_output import share_output

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]


@pytest.fixture(scope="module")
def cluster():
    directory = Path(tempfile.mkdtemp(prefix="c-", dir="/tmp"))
    gate = Gate(directory / "gate")
    with Cluster(directory, gate.worker_env) as cluster:
        cluster.gate = gate
        cluster.start_head()
        yield cluster
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture
def gate(cluster):
    cluster.gate.reset()
    yield cluster.gate
    cluster.gate.open()


def assert_code_distributed(cluster, gate):
    assert gate.read_process_info()
    for info in gate.read_process_info():
        assert Path(info["raysweep"]).is_relative_to(cluster.directory / "r")
        assert not info["finds_my_lab"]
        assert info["reserved"] == {"CPU": 1, "memory": 2**28}


def test_cluster_tolerates_node_join_and_failures(cluster, gate, reference_rows, tmp_path):
    assert not can_run_command(cluster.python, "-I", "-c", "import raysweep")
    gate.close()
    with start_mlflow_server(tmp_path) as tracker:
        target_overrides = (
            f"ray.address={cluster.address}",
            f"mlflow.uri={tracker.wait_until_ready().url}",
        )
        with start_command(
            *TINY,
            *GATED_STUDY,
            *target_overrides,
            cwd=tmp_path,
            env=cluster.client_env | PLUGIN_ENVIRONMENT,
        ) as run:
            (first_pid,) = wait_until(gate.list_blocked_pids, run)
            node = cluster.add_node()
            (second_pid,) = wait_until(lambda: gate.list_blocked_pids() - {first_pid}, run)
            assert second_pid in {process.pid for process in node.list_descendants()}
            os.kill(first_pid, signal.SIGKILL)
            wait_until(lambda: gate.list_blocked_pids() - {first_pid, second_pid}, run)
            node.kill()
            gate.open()
            terminal_output = run.wait_for_exit()
        # Under load, logging may time out; the next run then completes it.
        rerun = partial(
            run_command,
            *TINY,
            *GATED_STUDY,
            *target_overrides,
            cwd=tmp_path,
            env=PLUGIN_ENVIRONMENT,
        )
        assert "MLflow: http" in terminal_output
        timeout_notice = "does not have all of this study"
        wait_until(lambda: timeout_notice not in terminal_output or timeout_notice not in rerun())
    assert_tables_equal(read_replicate_rows(tmp_path / "results"), reference_rows)
    assert_code_distributed(cluster, gate)
    assert f"computed {REPLICATE_COUNT} replicates" in terminal_output
    assert "raylet" not in terminal_output and "Traceback" not in terminal_output, terminal_output
    with contextlib.closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        assert database.execute("select status from runs").fetchall() == [("FINISHED",)] * 2


NOTEBOOK_SCRIPT = """
import json, os, signal, sys
import psutil, ray, raysweep
import joblib  # It sets a variable when it is imported.

address, client, overrides, table = json.loads(sys.argv[1])
before = dict(os.environ), signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)
raysweep.run(*overrides, "output=private", "ray.workers=1")
assert not ray.is_initialized() and not psutil.Process().children()
after = dict(os.environ), signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)
assert before == after, set(before[0].items()) ^ set(after[0].items())

os.environ.update(client)
raysweep.run(*overrides, "output=joined", f"ray.address={address}")
assert not ray.is_initialized()

ray.init(address)
put, shapes = ray.put, []
ray.put = lambda value: shapes.append(getattr(value, "shape", None)) or put(value)
raysweep.run(*table, "output=caller")
assert ray.is_initialized()
assert shapes.count((600, 10)) == 2, shapes  # The table and its twin, for 4 models and 20 tasks.
ray.shutdown()

for name in "RAY_AUTH_MODE", "RAY_AUTH_TOKEN":
    del os.environ[name]
raysweep.run(*overrides, "output=again", "ray.workers=1")
"""


def test_one_process_uses_private_joined_and_caller_ray(cluster, gate, reference_rows, tmp_path):
    np.save(tmp_path / "table.npy", np.random.default_rng(0).standard_normal((600, 10)))
    study = [*TINY, *GATED_STUDY]
    table = [*TINY, "design=table", f"design.table.path={tmp_path}/table.npy", "n=[20,30]"]
    table += ["metrics=[my_lab.measure_with_gate]", "ray.batch=8"]
    client = {key: str(value) for key, value in cluster.client_env.items()}
    arguments = json.dumps([cluster.address, client, study, table])
    env = PLUGIN_ENVIRONMENT | {
        "RAY_AUTH_MODE": "disabled"
    }  # A private Ray uses a token regardless.
    with Process(sys.executable, "-c", NOTEBOOK_SCRIPT, arguments, cwd=tmp_path, env=env) as run:
        run.wait_for_exit()
    for output in "private", "joined", "again":
        assert_tables_equal(read_replicate_rows(tmp_path / output), reference_rows)
    run_tiny_study(tmp_path / "inline", *table)
    assert_tables_equal(
        read_replicate_rows(tmp_path / "caller"), read_replicate_rows(tmp_path / "inline")
    )
    assert_code_distributed(cluster, gate)


def test_submitted_job_uses_its_cluster(cluster, gate, reference_rows, tmp_path):
    wait_until(lambda: is_listening(cluster.dashboard_port))
    # A job's own settings must not conflict with raysweep's.
    settings = json.dumps({"env_vars": {"OMP_NUM_THREADS": "1"}})
    entrypoint = (
        "env",
        f"PYTHONPATH={PLUGIN_ENVIRONMENT['PYTHONPATH']}",
        sys.executable,
        "-m",
        "raysweep",
    )
    with cluster.start_ray_cli(
        *("job", "submit", f"--address=http://127.0.0.1:{cluster.dashboard_port}"),
        *(
            f"--runtime-env-json={settings}",
            "--",
            *entrypoint,
            *TINY,
            *GATED_STUDY,
            f"output={tmp_path}",
        ),
    ) as job:
        assert f"computed {REPLICATE_COUNT} replicates" in job.wait_for_exit()
    assert_tables_equal(read_replicate_rows(tmp_path), reference_rows)
    assert_code_distributed(cluster, gate)


def test_ray_client_driver_outside_cluster(cluster, gate, reference_rows, tmp_path):
    wait_until(lambda: is_listening(cluster.client_port))
    target_overrides = f"ray.address=ray://127.0.0.1:{cluster.client_port}"
    run_command(
        *TINY,
        *GATED_STUDY,
        target_overrides,
        cwd=tmp_path,
        env=cluster.client_env | PLUGIN_ENVIRONMENT,
    )
    assert_tables_equal(read_replicate_rows(tmp_path / "results"), reference_rows)
    assert_code_distributed(cluster, gate)


def test_sigint_frees_cluster_and_stores_batches(cluster, gate, tmp_path):
    gate.close()
    study = *TINY, *GATED_STUDY, f"ray.address={cluster.address}"
    with start_command(*study, cwd=tmp_path, env=cluster.client_env | PLUGIN_ENVIRONMENT) as run:
        (worker_pid,) = wait_until(
            lambda: list_part_paths(tmp_path / "results") and gate.list_blocked_pids(), run
        )
        os.killpg(run.popen.pid, signal.SIGINT)
        terminal_output = run.wait_for_exit(130)
    # A worker stores a batch before the driver counts it.
    reported_count = int(re.search(r"The (\d+) replicates that finished", terminal_output)[1])
    assert reported_count <= len(read_replicate_rows(tmp_path / "results")) // 2 <= 16
    wait_until(lambda: not psutil.pid_exists(worker_pid))


@pytest.mark.parametrize("is_shared", [True, False])
def test_workers_store_and_analyse_only_on_shared_disk(is_shared, cluster, tmp_path, monkeypatch):
    @contextlib.contextmanager
    def share_unrelated_directory(directory):
        """Let the workers find an output at the location, but not that of the driver."""
        with share_output(directory) as output:
            yield output._replace(location=str(tmp_path / "inline"))

    def spy_on(owner, name):
        spy = mock.create_autospec(getattr(owner, name), side_effect=getattr(owner, name))
        monkeypatch.setattr(owner, name, spy)
        return spy

    expected = run_tiny_study(tmp_path / "inline")
    for name, value in cluster.client_env.items():
        monkeypatch.setenv(name, str(value))
    if not is_shared:
        monkeypatch.setattr(event_loop, "share_output", share_unrelated_directory)
    writes = spy_on(ReplicateStore, "write_part")
    analyses = spy_on(AnalysisDispatcher, "_analyse_on_driver")
    overrides = f"ray.address={cluster.address}", "ray.workers=1", "ray.batch=8"
    actual = run_tiny_study(tmp_path / "ray", *overrides)
    assert (writes.call_count, analyses.call_count) == ((0, 0) if is_shared else (5, 1))
    assert_analyses_equal(actual, expected)
    assert_tables_equal(*(read_replicate_rows(tmp_path / name) for name in ("ray", "inline")))
    assert not list(tmp_path.rglob("_run-*")) + list(tmp_path.rglob("_writing*"))


@pytest.mark.parametrize("target", ["null", "target"])
def test_workers_analyse_table(target, cluster, tmp_path, monkeypatch):
    table = "design=table", "design.table.path=sklearn:breast_cancer", "loss=squared"
    study = *table, f"design.table.target={target}"
    expected = run_tiny_study(tmp_path / "inline", *study)
    for name, value in cluster.client_env.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delattr(AnalysisDispatcher, "_analyse_on_driver")
    overrides = f"ray.address={cluster.address}", "ray.workers=1"
    assert_analyses_equal(run_tiny_study(tmp_path / "ray", *study, *overrides), expected)


def test_dashboard_address_is_rejected(cluster, tmp_path):
    with pytest.raises(ClusterError, match="a web server, such as the dashboard"):
        run_tiny_study(tmp_path, "ray.workers=1", f"ray.address=127.0.0.1:{cluster.dashboard_port}")


def test_version_mismatch_is_rejected(cluster, tmp_path):
    info = tmp_path / "scikit_learn-0.99.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: scikit-learn\nVersion: 0.99.0\n")
    env = cluster.client_env | {"RAY_ADDRESS": cluster.address}
    working_directory = tmp_path / "work"
    working_directory.mkdir()
    env["PYTHONPATH"] = os.pathsep.join([str(tmp_path), PLUGIN_ENVIRONMENT["PYTHONPATH"]])
    last_line = run_command(*TINY, cwd=working_directory, env=env, status=1).splitlines()[-1]
    assert last_line.startswith("Error: Version mismatch on the node")
    assert "scikit-learn is 1." in last_line and "0.99 on the driver" in last_line
    assert not (working_directory / "results" / "replicates").exists()


def test_replicate_larger_than_every_node_is_rejected(cluster, tmp_path):
    sizes = "n=20000", "p=10000", f"ray.address={cluster.address}"
    terminal_output = run_command(*TINY, *sizes, cwd=tmp_path, env=cluster.client_env, status=2)
    assert (
        "needs about 5." in terminal_output
        and "no node offers tasks more than 2.0 GB" in terminal_output
    )


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("127.0.0.1:{}", "the connection failed"),
        ("ray://me:s3cret@127.0.0.1:{}", "the connection failed"),
        ("http://127.0.0.1:{}", "a web server"),
        ("127.0.0.1", "HOST:PORT"),
    ],
)
def test_invalid_address_error(address, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(ClusterError, match=f"Cannot join the Ray cluster at .*{cause}") as error:
        run_tiny_study(tmp_path, "ray.workers=1", f"ray.address={address.format(find_free_port())}")
    assert "s3cret" not in str(error.value)
