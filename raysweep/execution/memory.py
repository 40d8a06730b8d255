"""The memory limit of this process, and how a private Ray instance divides it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

from raysweep.errors import InputError
from raysweep.simulation.cell import Cell

PROC_DIRECTORY = Path("/proc")
CGROUP_DIRECTORY = Path("/sys/fs/cgroup")

WORKER_BYTES = 300_000_000
"""The memory of a worker process with its libraries loaded, excluding its task."""
RAY_SERVICE_BYTES = 300_000_000
MIN_OBJECT_STORE_BYTES = 80 * 2**20
RESERVATION_STEP_BYTES = 2**28
"""Tasks with different reservations cannot share a worker lease, so reservations are rounded up."""


class MemoryBudget(NamedTuple):
    """The resources of a private Ray instance. None selects Ray's default."""

    worker_count: int
    task_bytes: int | None = None
    object_store_bytes: int | None = None


def get_memory_limit() -> int:
    """Return the minimum of physical memory, cgroup limits and SLURM's allocation, in bytes."""
    return min([psutil.virtual_memory().total, *_read_cgroup_limits(), *_read_slurm_limits()])


def check_memory(cells: Iterable[Cell]) -> None:
    """Raise InputError if one replicate of a cell exceeds the memory limit of this process."""
    limit = get_memory_limit()
    for cell in cells:
        if cell.estimated_bytes > limit:
            raise InputError(
                f"One replicate with n={cell.model.n} and p={cell.model.p} needs about "
                f"{cell.estimated_bytes / 1e9:.1f} GB of memory, but this process is limited to "
                f"{limit / 1e9:.1f} GB. Lower n or p, request more memory, or join a cluster with "
                "ray.address."
            )


def round_reservation(byte_count: int) -> int:
    return -(-byte_count // RESERVATION_STEP_BYTES) * RESERVATION_STEP_BYTES


def compute_memory_budget(cpu_count: int, max_task_bytes: int) -> MemoryBudget:
    """Fit up to `cpu_count` workers, their tasks and the object store into the memory limit.

    Ray reads only the root cgroup's limit, so in a SLURM job it would plan for the whole node.
    """
    limit = get_memory_limit()
    if limit >= psutil.virtual_memory().total:
        return MemoryBudget(cpu_count)
    available = limit - psutil.Process().memory_info().rss - RAY_SERVICE_BYTES
    object_store_bytes = max(available // 10, MIN_OBJECT_STORE_BYTES)
    available -= object_store_bytes
    # Every worker must be able to run a small task, and the largest task must fit beside them.
    max_worker_count = min(
        available // (WORKER_BYTES + RESERVATION_STEP_BYTES),
        (available - round_reservation(max_task_bytes)) // WORKER_BYTES,
    )
    worker_count = max(1, min(cpu_count, max_worker_count))
    task_bytes = max(available - worker_count * WORKER_BYTES, RESERVATION_STEP_BYTES)
    return MemoryBudget(worker_count, task_bytes, object_store_bytes)


def count_oom_kills() -> int:
    """Return how many processes the Linux kernel has killed for lack of memory since boot."""
    with suppress(OSError):
        if match := re.search(rb"^oom_kill (\d+)", (PROC_DIRECTORY / "vmstat").read_bytes(), re.M):
            return int(match[1])
    return 0


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's cgroup and of its ancestors, for cgroup v1 and v2."""
    for line in _read_lines(PROC_DIRECTORY / "self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, file_name = CGROUP_DIRECTORY, "memory.max"
        elif "memory" in controllers.split(","):
            mount, file_name = CGROUP_DIRECTORY / "memory", "memory.limit_in_bytes"
        else:
            continue
        # A container may mount its own cgroup as the root, in which case only that file exists.
        cgroup = PurePosixPath(path.lstrip("/"))
        for directory in cgroup, *cgroup.parents:
            yield from map(int, filter(str.isdigit, _read_lines(mount / directory / file_name)))


def _read_slurm_limits() -> Iterator[int]:
    """Yield the allocation of --mem or --mem-per-cpu, which not every site enforces by cgroup."""
    per_node, per_cpu, cpu_count = (
        int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdigit() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if mebibytes := per_node or per_cpu * cpu_count:
        yield mebibytes * 2**20


def _read_lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().splitlines()
    return []
