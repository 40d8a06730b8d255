"""`Tracker` with a real MLflow server that is available, unavailable or slow."""

import contextlib
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
import urllib.request

import psutil
import pytest
from tracking.helpers import (
    LASSO_ID,
    assert_complete,
    finish_study,
    log_cell,
    read_runs,
    start_tracker,
    wait_until,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("mlflow_server")]


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def server(template_database, tmp_path_factory):
    """The port and the database of a running `mlflow server`."""
    directory, port = tmp_path_factory.mktemp("server"), find_free_port()
    database = shutil.copy(template_database, directory / "mlflow.db")
    variables = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    arguments = f"-m mlflow server --host 127.0.0.1 --port {port} --workers 1".split()
    process = psutil.Popen(
        [sys.executable, *arguments, "--backend-store-uri", f"sqlite:///{database}"],
        cwd=directory,
        env=os.environ | variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )

    def is_responding():
        assert process.poll() is None
        with contextlib.suppress(OSError):
            url = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get?experiment_id=0"
            return urllib.request.urlopen(url, timeout=30).read()

    try:
        wait_until(is_responding)
        yield port, database
    finally:
        for server_process in [*process.children(recursive=True), process]:
            server_process.kill()
        process.wait()


class Proxy(socketserver.ThreadingTCPServer):
    """A TCP proxy that delays each request, and drops connections while `is_blocking`."""

    daemon_threads = True

    def __init__(self, upstream_port, is_blocking=False, delay_seconds=0.0):
        super().__init__(("127.0.0.1", 0), None)
        self.upstream_port, self.delay_seconds = upstream_port, delay_seconds
        self.is_blocking, self.dropped_count = is_blocking, 0
        self.uri = f"http://me:s3cret@127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, client, _):
        if self.is_blocking:
            self.dropped_count += 1
            return
        with socket.create_connection(("127.0.0.1", self.upstream_port)) as upstream:
            threading.Thread(
                target=self.forward_bytes, args=(upstream, client, 0), daemon=True
            ).start()
            self.forward_bytes(client, upstream, self.delay_seconds)

    def forward_bytes(self, source, target, delay_seconds):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                time.sleep(delay_seconds)
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def test_recovered_server_receives_all_results_and_no_password(server, study_directory):
    port, database = server
    with Proxy(port, is_blocking=True) as proxy:
        tracker = start_tracker(proxy.uri, "recovery")
        log_cell(tracker, LASSO_ID)
        wait_until(lambda: proxy.dropped_count)
        proxy.is_blocking = False
        wait_until(lambda: LASSO_ID in read_runs(database, "recovery"))
        message = finish_study(tracker, study_directory)
    assert message.startswith(f"MLflow: http://127.0.0.1:{proxy.server_address[1]}/#/experiments/")
    assert_complete(read_runs(database, "recovery"))
    assert b"s3cret" not in database.read_bytes()


def test_unavailable_or_slow_server_times_out_and_rerun_completes(server, study_directory):
    port, database = server
    unavailable_uri = f"http://me:s3cret@127.0.0.1:{find_free_port()}"
    unavailable_message = finish_study(start_tracker(unavailable_uri, "timeout"), study_directory)
    assert "does not have all" in unavailable_message
    assert "connection refused" in unavailable_message
    with Proxy(port, delay_seconds=0.5) as proxy:
        slow_message = finish_study(start_tracker(proxy.uri, "timeout"), study_directory)
    assert "does not have all" in slow_message and "too slowly" in slow_message
    assert "s3cret" not in unavailable_message + slow_message
    finish_study(start_tracker(f"http://127.0.0.1:{port}", "timeout"), study_directory)
    assert_complete(read_runs(database, "timeout"))
