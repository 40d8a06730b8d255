"""The driver's interface to the worker process that logs a study to MLflow.

Unlike a thread, a process can be killed when a server hangs, does not compete for the driver's
GIL, and does not affect the user's own MLflow state or environment variables.
"""

import contextlib
import json
import math
import os
import pickle
import queue
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysweep.processes import start_module
from raysweep.redact import redact_text
from raysweep.tracking.links import format_link

if TYPE_CHECKING:
    from raysweep.analysis.inputs import CellResult
    from raysweep.analysis.tables import Tables

# Each server response extends the deadline of `Tracker.close`. A healthy server responds in less
# than the extension and receives everything, while a slow server soon reaches the deadline.
_SERVER_TIMEOUT_SECONDS, _TIMEOUT_EXTENSION_SECONDS, _MAX_SERVER_WAIT_SECONDS = 4.0, 0.25, 60.0
_LOCAL_TIMEOUT_SECONDS = 30.0  # Per response. It includes importing MLflow and creating a store.
_WAIT_NOTICE_SECONDS = 3.0
_PROGRESS_INTERVAL_SECONDS = 1.0

_WORKER_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # The worker retries a failed request itself, after reloading the state of the runs.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
}


class Tracker:
    """Logs one study. Only `close` blocks, and no MLflow error propagates to the caller.

    The store is not accessed before `start_study`.

    Args:
        uri: The tracking URI. None selects MLFLOW_TRACKING_URI, or else MLflow's default store.
        experiment: The name of the MLflow experiment.
        study_name: The name that identifies the study across reruns.
        parameters: The parameters of the parent run.
        artifact_directory: A local directory for the artifacts of a new experiment, unless a
            server stores them, and for the fallback database if `uri` is incompatible.
        log: Receives the link when the parent run exists, on another thread, and other notices.
    """

    def __init__(
        self,
        uri: str | None,
        experiment: str,
        study_name: str,
        parameters: Mapping[str, Any],
        artifact_directory: Path | None = None,
        log: Callable[[str], None] = print,
    ) -> None:
        self._log = log
        self._uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or None
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._next_progress_times: dict[str, float] = {}
        self._is_started = self._is_closed = False
        self._process = start_module("raysweep.tracking.worker", **_WORKER_ENVIRONMENT)
        targets = self._write_requests, self._read_replies
        self._threads = [threading.Thread(target=target, daemon=True) for target in targets]
        for thread in self._threads:
            thread.start()
        directory = None if artifact_directory is None else Path(artifact_directory).resolve()
        # The URI may contain a password, so it is sent through the pipe and not as an argument.
        self._send_request(self._uri, experiment, study_name, dict(parameters), directory)

    def start_study(self, tables: "Tables", core_count: int) -> None:
        """Start the parent run.

        Args:
            tables: The study's tables before it runs, in which only `cells` has rows.
            core_count: The number of local cores of the run, which sets the rate of live updates.
        """
        self._is_started = True
        self._send_request("start_study", tables, core_count)

    def log_progress(self, completed: int, total: int, seconds_left: float | None) -> None:
        """Log that `completed` of `total` replicates have finished, with `seconds_left` to go."""
        self._send_request("set_progress", completed, total, seconds_left)

    def log_means(self, cell_id: str, replicate_count: int, means: Mapping[str, float]) -> None:
        """Log the running `means` of a cell at step `replicate_count`, at most once per second."""
        if (now := time.monotonic()) >= self._next_progress_times.get(cell_id, now):
            self._next_progress_times[cell_id] = now + _PROGRESS_INTERVAL_SECONDS
            self._send_request("add_means", cell_id, int(replicate_count), dict(means))

    def log_cell(self, cell_id: str, result: "CellResult", is_final: bool = True) -> None:
        """Log the `result` of a cell. Unless it `is_final`, it appears only on the live page."""
        tables = {"summary": result.summary, "gaps": result.gaps, "verdicts": result.verdicts}
        self._send_request("add_cell", cell_id, tables, is_final)

    def log_results(self, tables: "Tables") -> None:
        """Log the metrics and tags of the finished study `tables`."""
        from raysweep.tracking.records import trim_tables

        self._send_request("add_results", trim_tables(tables))

    def log_files(self, directory: Path) -> None:
        """Complete all runs, after `log_results`. `directory` must exist until `close`."""
        self._send_request("add_files", Path(directory).resolve())

    def close(self, status: str = "finished") -> str | None:
        """End the runs and stop the worker.

        Args:
            status: "finished", "interrupted" or "failed".

        Returns:
            A message with the link to the study, or with what was not logged and why. None if the
            study never started or the tracker is already closed.
        """
        if self._is_closed:
            return None
        self._send_request("close", status)
        self._is_closed = True
        try:
            state = self._wait_for_worker() if self._is_started else None
        finally:
            self._process.kill()
            self._requests.put(None)
            self._process.wait()
            for thread in self._threads:
                thread.join()
        return None if state is None else _format_outcome(self._uri, state)

    def _send_request(self, *message: Any) -> None:
        if not self._is_closed:
            self._requests.put(pickle.dumps(message))

    def _write_requests(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            for message in iter(self._requests.get, None):
                pipe.write(message)
                pipe.flush()

    def _read_replies(self) -> None:
        assert self._process.stdout
        state: dict[str, Any] = {}
        with self._process.stdout as pipe:
            for line in pipe:
                with contextlib.suppress(ValueError, OSError):
                    state |= (reply := json.loads(line))
                    self._replies.put(reply | {"timestamp": time.monotonic()})
                    # After `close`, its caller prints the link.
                    if "experiment_id" in reply and not self._is_closed:
                        self._log(_format_outcome(self._uri, state | {"error": None}))
        self._replies.put(None)

    def _wait_for_worker(self) -> dict[str, Any]:
        """Wait until the worker is done or times out. Return the union of its replies."""
        start_time = time.monotonic()
        deadline, state = start_time + _LOCAL_TIMEOUT_SECONDS, dict[str, Any]()
        notice_time = start_time + _WAIT_NOTICE_SECONDS
        while not state.get("is_done"):
            try:
                reply = self._replies.get(timeout=max(deadline - time.monotonic(), 0))
            except queue.Empty:
                return state | {"error": state.get("error") or "it responded too slowly"}
            if reply is None:
                return state | {"error": state.get("error") or "the logging process exited early"}
            state |= reply
            now = max(reply["timestamp"], start_time)
            if now > notice_time and "logged_count" in reply:
                self._log("Finishing the MLflow log. After Ctrl-C, the next run finishes it.")
                notice_time = math.inf
            if state.get("is_remote"):
                deadline = min(deadline + _TIMEOUT_EXTENSION_SECONDS, now + _SERVER_TIMEOUT_SECONDS)
                deadline = min(deadline, start_time + _MAX_SERVER_WAIT_SECONDS)
            else:
                deadline = now + _LOCAL_TIMEOUT_SECONDS
        return state


def _format_outcome(uri: str | None, state: dict[str, Any]) -> str:
    """Describe the worker's final `state` for the user. `uri` is the requested store."""
    notice = ""
    if "rejection" in state:
        if (uri := state["fallback_uri"]) is None:
            return f"This study was not logged to MLflow. {state['rejection']}"
        notice = f"{state['rejection']}\nThe study is logged to {uri} instead.\n"
    if not state.get("error"):
        link = format_link(uri, state["experiment_id"], state["run_id"])
        return notice + redact_text(f"MLflow: {link}")
    logged_count = state.get("logged_count")
    extent = f" ({logged_count:,} of {state['cell_count']:,} cells)" if logged_count else ""
    return notice + redact_text(
        f"MLflow at {uri or 'its default URI'} does not have all of this study{extent}: "
        f"{state['error'].rstrip('.')}. The results are stored, and running the same command "
        "again logs what is missing."
    )
