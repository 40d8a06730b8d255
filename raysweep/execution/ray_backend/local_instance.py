"""Starts a private Ray instance on loopback, and removes its processes and files afterwards."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import psutil

from raysweep.execution.memory import MemoryBudget
from raysweep.execution.ray_backend import cleanup_process, private_api

MAX_TEMP_DIRECTORY_LENGTH = 43
"""Ray creates sockets below this directory, and a socket path has at most 107 bytes."""

# threadpoolctl cannot limit Apple's Accelerate, which reads only VECLIB_MAXIMUM_THREADS.
_THREAD_VARIABLES = "OMP_NUM_THREADS OPENBLAS_NUM_THREADS MKL_NUM_THREADS VECLIB_MAXIMUM_THREADS"


def start_local_instance(budget: MemoryBudget, stack: ExitStack, **init_options: Any) -> None:
    """Start the instance, and register its cleanup on `stack`, even if the start fails."""
    parent = tempfile.gettempdir()
    if " " in parent or len(os.fsencode(f"{parent}/rs-12345678")) > MAX_TEMP_DIRECTORY_LENGTH:
        parent = "/tmp"
    directory = tempfile.mkdtemp(prefix="rs-", dir=parent)
    stack.callback(shutil.rmtree, directory, ignore_errors=True)
    command = [sys.executable, "-P", cleanup_process.__file__, directory]
    watchdog = subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True)
    stack.enter_context(watchdog)
    stack.callback(watchdog.kill)
    stack.callback(private_api.reload_environment)
    instance_variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Binds every port to loopback.
        "RAY_AUTH_MODE": "token",  # Other users of this machine can connect to loopback.
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_worker_niceness": "0",  # Otherwise any busy process would starve the workers.
    }
    stack.enter_context(set_environment(instance_variables))
    stack.enter_context(private_api.restrict_to_loopback())
    stack.callback(_stop_instance, directory)
    private_api.reload_environment()
    worker_variables = dict.fromkeys(_THREAD_VARIABLES.split(), "1")
    with set_environment(worker_variables | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}):
        private_api.start_local_node(directory, budget, **init_options)
    for process in _list_processes(directory):
        if process.pid != watchdog.pid:
            print(process.pid, process.create_time(), file=watchdog.stdin, flush=True)


@contextmanager
def set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and restore only those on exit."""
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - previous_values.keys():
            os.environ.pop(name, None)
        os.environ.update(previous_values)


def _list_processes(directory: str) -> list[psutil.Process]:
    """Return the child processes with `directory` in their command line, and their descendants."""
    processes = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(directory in argument for argument in child.cmdline()):
                processes += [child, *child.children(recursive=True)]
    return processes


def _stop_instance(directory: str) -> None:
    """Kill the instance's processes, including those of an interrupted start."""
    kill_processes = partial(_kill_processes, _list_processes(directory))
    try:
        private_api.shut_down_node(kill_processes)
    finally:
        kill_processes()


def _kill_processes(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
