"""Helpers for tests that run studies: in this process, or in a subprocess."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import uuid
import venv
from pathlib import Path
from unittest import mock

import pandas as pd
import psutil
import pyarrow.parquet as pq

import raysweep
from raysweep.config.spec import build_spec
from raysweep.execution.threads import limit_blas_threads
from raysweep.execution.writer import BatchWriter
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.replicate_store import ReplicateStore
from raysweep.study.pipeline import run_scheduler

REPOSITORY_ROOT = Path(raysweep.__file__).parents[1]
TIMEOUT_SECONDS = 300
"""Only a process that hangs reaches this timeout."""

TINY = ("n=20", "p=10", "penalty=ridge", "lam=[0.1,1]", "replicates=40", "mlflow.uri=off")
INLINE = (*TINY, "ray.workers=0")


def run_tiny_study(output, *overrides, callback=None, **keys):
    """Compute, store and analyse a tiny study without its report; return the SchedulerResult."""
    spec = build_spec([*INLINE, *overrides, f"output={output}"], keys)
    store = ReplicateStore(StorageDirectory(spec.output), print, repair=True)
    stored = store.scan_completed(list(spec.plan.cells), spec.plan.replicate_count)
    with limit_blas_threads():
        return run_scheduler(spec, stored, BatchWriter(store), callback or mock.Mock(), print)


def build_first_cell(overrides):
    return build_spec(overrides, {}).plan.requested_cells[0]


def list_part_paths(output):
    return sorted(Path(output).glob("replicates/*/*.parquet"))


def read_replicate_rows(output):
    """Return all stored rows, sorted by cell, replicate and λ."""
    table = pq.read_table(Path(output, "replicates"))
    return table.sort_by([(name, "ascending") for name in ("cell", "replicate", "lam")]).to_pandas()


def assert_tables_equal(left, right):
    """Assert that two non-empty tables are bitwise equal."""
    assert len(left)
    left, right = (table.reset_index(drop=True) for table in (left, right))
    pd.testing.assert_frame_equal(left, right, check_exact=True)
    # pandas compares the values of nested columns inexactly.
    for name in {"controls", "extra", "coordinates"} & set(left):
        assert [repr(list(x)) for x in left[name]] == [repr(list(x)) for x in right[name]]


def read_file_contents(directory):
    paths = filter(Path.is_file, Path(directory).rglob("*"))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def wait_until(condition, *processes):
    """Poll `condition` and return its first true value. Fail if one of `processes` exits first."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        for process in processes:
            assert process.popen.poll() is None or condition(), process.output
        assert time.monotonic() < deadline, [process.output for process in processes]
        time.sleep(0.02)
    return value


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def can_run_command(*command):
    """Return whether `command` exists and exits with status 0."""
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


class Process:
    """A command in a new session. Exiting the context kills it and its descendants.

    `env` extends this process's environment; the value None removes a variable.
    """

    def __init__(self, *command, cwd, env=None):
        self.marker = uuid.uuid4().hex
        variables = os.environ | {"TEST_PROCESS_MARKER": self.marker} | (env or {})
        self._output_file = tempfile.TemporaryFile()  # noqa: SIM115 (closed in __exit__)
        self.popen = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            env={key: str(value) for key, value in variables.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=self._output_file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            # Children of a background test runner would inherit an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )

    @property
    def output(self):
        """The standard output and standard error so far."""
        return os.pread(self._output_file.fileno(), 2**22, 0).decode(errors="replace")

    def wait_for_exit(self, status=0):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(TIMEOUT_SECONDS)
        assert self.popen.returncode == status, f"Status {self.popen.returncode}:\n{self.output}"
        return self.output

    def list_descendants(self):
        """Return the live processes that the command started, including itself and orphans."""
        processes = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                # Ray's workers overwrite their environment with their title.
                in_session = os.getsid(process.pid) == self.popen.pid
                is_match = in_session or process.environ().get("TEST_PROCESS_MARKER") == self.marker
                if is_match and process.status() != psutil.STATUS_ZOMBIE:
                    processes += [process, *process.children(recursive=True)]
        return list(dict.fromkeys(processes))

    def kill(self):
        for process in self.list_descendants():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.popen.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._output_file.close()


def start_command(*overrides, cwd, env=None, python=sys.executable):
    """Start `python -m raysweep` in a subprocess."""
    return Process(python, "-m", "raysweep", *overrides, cwd=cwd, env=env)


def run_command(*overrides, cwd, env=None, status=0):
    """Run `python -m raysweep`, assert its exit `status`, and return its output."""
    with start_command(*overrides, cwd=cwd, env=env) as process:
        return process.wait_for_exit(status)


def create_virtualenv(directory, excluded=("raysweep",)):
    """Link this environment's packages, except `excluded`, into a new one; return its Python."""
    venv.create(directory, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(directory)}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name for name in excluded):
            (packages / entry.name).symlink_to(entry)
    return Path(directory, "bin", "python")
