"""Runs a task on a Ray worker. It imports only the standard library until versions are checked."""

import pickle
import platform
import signal
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from raysweep.errors import ClusterError, RaysweepError
from raysweep.execution.ray_backend.activity_files import create_activity_file
from raysweep.execution.ray_backend.source_distribution import compute_source_digest

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]
# A new major or minor version of these may change a random stream or a solver's result.
VERSIONED_PACKAGES = ("numpy", "scipy", "numba", "scikit-learn")
REQUIRED_PACKAGES = ("pyarrow", "cloudpickle", "filelock", "threadpoolctl")
MAX_CACHED_INPUTS = 4

TaskCall = list[Any]
"""A function's module and name, its shared input's key and content, and its pickled arguments."""
SerializedResult = tuple[bytes, list[Any]]

_input_cache: dict[str, Any] = {}


@cache
def get_package_versions() -> dict[str, str]:
    """Return the versions that must be equal on the driver and on every worker."""
    versions = {"raysweep": compute_source_digest(PACKAGE_DIRECTORY)}
    for name in VERSIONED_PACKAGES + REQUIRED_PACKAGES:
        versions[name] = "missing"
        with suppress(metadata.PackageNotFoundError):
            version = ".".join(metadata.version(name).split(".")[:2])
            versions[name] = version if name in VERSIONED_PACKAGES else "installed"
    return versions


def run_task(driver_versions: dict[str, str], call: TaskCall, *arrays: Any) -> SerializedResult:
    """Return the task's serialized result. A RaysweepError is returned instead of raised."""
    try:
        _check_versions(driver_versions)
        _initialize_worker()
        module_name, function_name, key, content, arguments = call
        function = getattr(import_module(module_name), function_name)
        shared_input = _load_input(key, content, arrays)
        return serialize_result(function(shared_input, *pickle.loads(arguments)))
    except RaysweepError as error:
        return serialize_result(error)


def serialize_result(result: Any) -> SerializedResult:
    """Pickle `result`, because Ray Client's server unpickles values and lacks raysweep's classes.

    Large buffers stay outside the pickle as arrays, which Ray does not copy.
    """
    buffers: list[pickle.PickleBuffer] = []
    content = pickle.dumps(result, 5, buffer_callback=buffers.append)
    return content, [import_module("numpy").frombuffer(buffer.raw(), "u1") for buffer in buffers]


def deserialize_result(serialized: SerializedResult) -> Any:
    result = pickle.loads(serialized[0], buffers=serialized[1])
    if isinstance(result, RaysweepError):
        raise result
    return result


def _check_versions(driver_versions: dict[str, str]) -> None:
    if differences := [
        f"{name} is {version} there but {driver_versions[name]} on the driver"
        for name, version in get_package_versions().items()
        if version != driver_versions[name]
    ]:
        raise ClusterError(
            f"Version mismatch on the node {platform.node()}: {'; '.join(differences)}. "
            "Install the same versions on every node."
        )


def _load_input(key: str, content: bytes, arrays: tuple[Any, ...]) -> Any:
    """Deserialize a shared input, through a least-recently-used cache."""
    from raysweep.execution.ray_backend.serialization import deserialize_payload

    _input_cache[key] = _input_cache.pop(key, None) or deserialize_payload(content, arrays)
    if len(_input_cache) > MAX_CACHED_INPUTS:
        del _input_cache[next(iter(_input_cache))]
    return _input_cache[key]


@cache
def _initialize_worker() -> None:
    import numpy as np

    from raysweep.execution.threads import limit_blas_threads
    from raysweep.simulation import activity

    limit_blas_threads()
    with suppress(OSError):  # A full disk disables the stall monitor, not the task.
        activity.set_activity_buffer(create_activity_file(activity.RECORD_BYTES))
    # A private instance blocks SIGTERM, but user code must be able to terminate its subprocesses.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    # Freeing one large block raises glibc's mmap threshold. It then reuses blocks up to that size,
    # instead of returning them to the system and page-faulting on them in every replicate.
    np.empty(30 * 2**20, dtype=np.uint8)
