"""Connects this process to Ray for one run, and restores the process's state afterwards."""

import logging
import os
import socket
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import ray

from raysweep.errors import ClusterError
from raysweep.execution.memory import MemoryBudget
from raysweep.execution.ray_backend import private_api
from raysweep.execution.ray_backend.local_instance import set_environment, start_local_instance
from raysweep.execution.signals import block_sigterm, defer_signals
from raysweep.redact import redact_text

CONNECT_TIMEOUT_SECONDS = 5.0
"""Ray itself would retry an unreachable address for many minutes."""

_WEB_SERVER_ERROR = "that is a web server, such as the dashboard. Use the head's port, often 6379."
_LOG_OPTIONS: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


@contextmanager
def connect_to_ray(
    address: str | None, budget: MemoryBudget, log: Callable[[str], None]
) -> Iterator[None]:
    """Use the caller's connection, else join `address`, else start a private instance."""
    stack = ExitStack()
    try:
        if not ray.is_initialized():
            stack.enter_context(private_api.redirect_errors(partial(_log_ray_error, log)))
            with defer_signals():
                _initialize_ray(address, budget, log, stack)
        elif address:
            log(f"Using the Ray that this process is connected to, whether or not it is {address}.")
        yield
    finally:
        with defer_signals():
            stack.close()


def format_error(error: object) -> str:
    """Return the message of `error` as one short line, without credentials."""
    return redact_text(" ".join(str(error).split()))[:400]


def _log_ray_error(log: Callable[[str], None], message: str) -> None:
    if "has been marked dead" in message:
        log("A node was lost. Its tasks will run again.")
    elif "worker died" in message:
        log("A worker was lost. Its task will run again.")
    elif "memory pressure" not in message:  # The executor reports memory kills, with the cell.
        log(f"Ray: {format_error(message)}")


def _initialize_ray(
    address: str | None, budget: MemoryBudget, log: Callable[[str], None], stack: ExitStack
) -> None:
    debugger = os.environ.get("PYTHONBREAKPOINT", "")  # `ray.init` would replace it permanently.
    with (
        private_api.patch_init_settings(),
        set_environment({"RAY_USAGE_STATS_ENABLED": "0", "PYTHONBREAKPOINT": debugger}),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            if address is None:
                # SLURM and systemd signal every process, and Ray terminates the driver if the
                # raylet exits. Ray protects its processes from SIGINT in the same way.
                with block_sigterm():
                    start_local_instance(budget, stack, **_LOG_OPTIONS)
            else:
                _check_reachable(address)
                private_api.reload_environment()
                stack.callback(ray.shutdown)
                with private_api.limit_connection_retries():
                    _join_cluster(address, log)
        except Exception as error:
            action = f"join the Ray cluster at {redact_text(address)}" if address else "start Ray"
            raise ClusterError(f"Cannot {action}: {format_error(error)}") from error


def _join_cluster(address: str, log: Callable[[str], None]) -> None:
    """Try three times: Ray Client's proxy forks while gRPC runs, which can crash its server."""
    for _ in range(2):
        with suppress(ConnectionAbortedError):
            ray.init(address, **_LOG_OPTIONS)
            return
        ray.shutdown()
        log("Ray Client's server did not start. Trying again.")
    ray.init(address, **_LOG_OPTIONS)


def _check_reachable(address: str) -> None:
    """Raise an error unless a server other than a web server listens at `address`."""
    if address == "auto":
        address = private_api.resolve_auto_address()
    url = urlsplit(address if "://" in address else f"//{address}")
    if url.scheme in ("http", "https"):
        raise ValueError(_WEB_SERVER_ERROR)
    if not url.hostname or not (url.port or url.scheme):
        raise ValueError("an address is HOST:PORT, ray://HOST:PORT or auto.")
    endpoint = url.hostname, url.port or 10001
    deadline = time.monotonic() + CONNECT_TIMEOUT_SECONDS
    while True:  # A head that a job script has just started may not be listening yet.
        try:
            connection = socket.create_connection(endpoint, CONNECT_TIMEOUT_SECONDS)
            break
        except OSError as error:
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"the connection failed ({error.strerror or error}). Check that the head is "
                    "running, or leave ray.address and RAY_ADDRESS unset to run on this machine."
                ) from None
            time.sleep(0.5)
    with connection, suppress(OSError):
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")  # The HTTP/2 preface of gRPC.
        if connection.recv(16).startswith((b"HTTP/", b"<")):
            raise ValueError(_WEB_SERVER_ERROR)
