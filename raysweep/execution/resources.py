"""Selects and opens the executor for the settings `ray.address` and `ray.workers`."""

import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from raysweep.execution.adaptive_executor import MAX_THREAD_COUNT, AdaptiveExecutor
from raysweep.execution.executor import Executor, InlineExecutor, count_local_workers
from raysweep.execution.memory import get_memory_limit
from raysweep.execution.ray_backend.worker import PACKAGE_DIRECTORY
from raysweep.execution.signals import defer_signals
from raysweep.simulation.cell import Cell

MIN_KERNEL_BOUND_SECONDS = 0.003
MAX_THREAD_MEMORY_FRACTION = 0.1
"""Larger tasks run on Ray, which reserves their memory and survives a worker that is killed."""


def is_local_run(address: str | None, max_workers: int | None) -> bool:
    """Return whether the tasks are certain to run on this machine. It does not import Ray."""
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return max_workers == 0 or (address in (None, "local") and not is_connected)


def open_executor(
    cells: list[Cell],
    address: str | None,
    max_workers: int | None,
    log: Callable[[str], None],
    is_thread_safe: bool = False,
) -> Executor:
    """Open the executor for `cells`, which are the cells that have replicates to compute.

    If the tasks are known to be thread-safe and no setting selects Ray, it starts only on demand.
    """
    if cells and is_local_run(address, max_workers) and not _has_cached_kernels():
        log("Compiling the solvers. This takes some seconds, on the first run only.")
    if max_workers == 0:
        return InlineExecutor()
    open_ray_executor = partial(_open_ray_executor, cells, address, max_workers, log)
    is_default = address is None and max_workers is None and is_local_run(address, max_workers)
    thread_bytes = MAX_THREAD_COUNT * max((cell.estimated_bytes for cell in cells), default=0)
    fits_memory = thread_bytes <= MAX_THREAD_MEMORY_FRACTION * get_memory_limit()
    if is_thread_safe and is_default and fits_memory:
        is_kernel_bound = bool(cells) and all(map(_is_kernel_bound, cells))
        return AdaptiveExecutor(count_local_workers(None), open_ray_executor, is_kernel_bound)
    return open_ray_executor()


def _is_kernel_bound(cell: Cell) -> bool:
    """Return whether Python takes at most about a sixth of a replicate's time."""
    is_large = cell.estimated_seconds >= MIN_KERNEL_BOUND_SECONDS
    return is_large and cell.estimator.is_least_squares and not cell.optional_metrics


def _open_ray_executor(
    cells: list[Cell], address: str | None, max_workers: int | None, log: Callable[[str], None]
) -> Executor:
    from unittest import mock  # It imports asyncio, which a run without Ray does not need.

    # In a notebook, importing Ray logs a request for widgets that raysweep does not use.
    disable_logger = mock.patch.object(logging.getLogger("ray.widgets.util"), "disabled", True)
    with defer_signals(), disable_logger, warnings.catch_warnings(action="ignore"):
        from raysweep.execution.ray_backend.executor import RayExecutor
    return RayExecutor(cells, None if address == "local" else address, max_workers, log)


def _has_cached_kernels() -> bool:
    """Return whether one of Numba's cache directories contains the solvers' kernels."""
    if directory := os.environ.get("NUMBA_CACHE_DIR"):
        return any(Path(directory).glob("squared_*/*.nbi"))
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "numba")
    fallback_cache = Path(tempfile.gettempdir(), f"raysweep-kernels-{os.getuid()}")
    return any(PACKAGE_DIRECTORY.glob("solvers/*/__pycache__/*.nbi")) or any(
        any(directory.glob("squared_*/*.nbi")) for directory in (user_cache, fallback_cache)
    )
