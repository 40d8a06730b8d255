"""The worker process, which receives a study's results from the driver and writes them to MLflow.

Results stay pending until they are written, so a server that recovers during the study receives
all of them. Requests are pickles on standard input, and replies are JSON lines on standard output.
The first request has the arguments of `TrackingState`; each later one is a call of its methods.
"""

import contextlib
import json
import os
import pickle
import queue
import re
import sys
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from raysweep.processes import detach_standard_output
from raysweep.redact import redact_text
from raysweep.report import formatting
from raysweep.tracking.records import PARENT_KEY
from raysweep.tracking.state import TrackingState

_RETRY_DELAYS_SECONDS = (0.1, 0.3, 1, 2, 5, 10)  # Indexed by the number of consecutive errors.
_MAX_ERRORS_AFTER_CLOSE = 3
_POLL_INTERVAL_SECONDS = 0.5
_ORPHAN_TIMEOUT_SECONDS = 10.0  # For ending the runs after the driver has exited.


def main() -> None:
    """Serve the driver's requests until the study is closed."""
    replies = os.fdopen(detach_standard_output(), "w", buffering=1)

    def send_reply(**fields: Any) -> None:
        with contextlib.suppress(OSError):
            replies.write(json.dumps(fields) + "\n")

    requests: queue.SimpleQueue[tuple] = queue.SimpleQueue()
    state = TrackingState(*pickle.load(sys.stdin.buffer))
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    try:
        _run_loop(state, requests, send_reply)
    except Exception as error:
        send_reply(error=_format_error(error, state.uri), is_done=True)
    os._exit(0)


def _read_requests(requests: queue.SimpleQueue) -> None:
    """Queue the driver's requests. If the driver exits, end its runs and exit after a timeout."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    requests.put(("close", "interrupted"))
    time.sleep(_ORPHAN_TIMEOUT_SECONDS)
    os._exit(1)


def _run_loop(state: TrackingState, requests: queue.SimpleQueue, send_reply: Callable) -> None:
    """Write the pending results, with retries, until the study is closed and all are written."""
    from raysweep.tracking import stores
    from raysweep.tracking.runs import RunWriter

    send_reply(is_remote=stores.is_remote(state.uri))
    # The store is not accessed before the study starts, since its config may still be rejected.
    while not state.cells:
        if state.final_status:
            return None
        _process_messages(state, requests, _RETRY_DELAYS_SECONDS[0])
    writer, error_count, errors_after_close, delay = None, 0, 0, 0.0
    is_link_sent = False
    while errors_after_close < _MAX_ERRORS_AFTER_CLOSE:
        _process_messages(state, requests, delay)
        try:
            if writer is None:
                store = stores.select_store(state.uri, state.artifact_directory)
                if store.rejection:
                    send_reply(rejection=store.rejection, fallback_uri=store.uri, is_remote=False)
                if store.uri is None:
                    break
                writer = RunWriter(store.uri, state.study_name, send_reply)
            if error_count or not writer.experiment_id:
                writer.load_runs(state.experiment, state.artifact_directory)
                writer.start_run(*state.describe_run(PARENT_KEY))
            if is_link_sent:
                state.write_live_update(writer)
            else:
                state.write_progress(writer)
                send_reply(experiment_id=writer.experiment_id, run_id=writer.parent_id)
                is_link_sent = True
            has_written = state.write_next(writer)
            if not has_written and state.final_status:
                state.write_progress(writer)
                writer.end_runs(state.final_status)
                return send_reply(is_done=True, error=None, run_id=writer.merge_duplicates())
            if error_count or has_written:
                counts = {"logged_count": len(state.logged_cells), "cell_count": len(state.cells)}
                send_reply(error=None, **counts)
            error_count, delay = 0, 0.0 if has_written else _POLL_INTERVAL_SECONDS
        except Exception as error:
            send_reply(error=_format_error(error, state.uri))
            delay = _RETRY_DELAYS_SECONDS[min(error_count, len(_RETRY_DELAYS_SECONDS) - 1)]
            error_count += 1
            errors_after_close += state.final_status is not None
    return send_reply(is_done=True)


def _process_messages(state: TrackingState, requests: queue.SimpleQueue, delay: float) -> None:
    """Apply the requests that arrive within `delay` seconds, or until the study ends."""
    delay = min(delay, _RETRY_DELAYS_SECONDS[0]) if state.final_status else delay
    deadline = time.monotonic() + delay
    with contextlib.suppress(queue.Empty):
        while True:
            method, *arguments = requests.get(timeout=max(deadline - time.monotonic(), 0))
            getattr(state, method)(*arguments)
            if method in ("add_results", "add_files", "close"):
                deadline = 0


def _format_error(error: Exception, uri: str | None) -> str:
    """Format `error` as one line without the password of `uri`, which may occur outside a URI."""
    text = redact_text(formatting.to_single_line(error) or type(error).__name__)
    with contextlib.suppress(ValueError):
        if password := urlsplit(uri or "").password:
            text = text.replace(password, "***").replace(unquote(password), "***")
    cause = re.search(r"\[Errno -?\d+\] ([\w ]+)|(timed out)", text)
    return (cause[1] or cause[2]).strip().lower() if cause and "HTTP" in text else text[:200]
