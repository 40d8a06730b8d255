"""The interface of task executors, and the executor that runs tasks in this process."""

import math
import os
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol


class Task(NamedTuple):
    """The call `function(shared_input, *arguments)`.

    `shared_input` is a handle from `Executor.put_input`. `memory_bytes` is reserved while the task
    runs, and `description` identifies the task in messages.
    """

    function: Callable[..., Any]
    shared_input: Any
    arguments: tuple[Any, ...]
    memory_bytes: int
    description: str


class Executor(Protocol):
    @property
    def is_remote(self) -> bool:
        """Whether a task that is submitted now runs in another process."""

    @property
    def slot_count(self) -> int:
        """The number of tasks that can currently run concurrently."""

    @property
    def capacity(self) -> int:
        """The maximum number of tasks that may be submitted and unfinished."""

    @property
    def max_reservation_bytes(self) -> float:
        """The memory above which a task waits for a larger node; infinite if none has to."""

    def set_demand(self, work_seconds: float) -> None:
        """Receive the estimated total time of the work that is not finished yet."""

    def put_input(self, value: Any) -> Any:
        """Return a handle to `value` that many tasks can use as their `shared_input`."""

    def submit(self, task: Task) -> Future[Any]: ...

    def close(self) -> None: ...


class InlineExecutor:
    """Runs each task synchronously in this process, where a debugger can step through it."""

    is_remote = False
    slot_count = capacity = 1
    max_reservation_bytes = math.inf

    def set_demand(self, work_seconds: float) -> None:
        pass

    def put_input(self, value: Any) -> Any:
        return value

    def submit(self, task: Task) -> Future[Any]:
        return run_as_future(task.function, task.shared_input, *task.arguments)

    def close(self) -> None:
        pass


def run_as_future(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Call `function` synchronously, and return its result or exception as a completed future."""
    future: Future[Any] = Future()
    try:
        future.set_result(function(*arguments))
    except Exception as error:
        future.set_exception(error)
    return future


def count_local_workers(max_workers: int | None) -> int:
    """Return the CPU count that affinity, the cgroup and SLURM allow, at most `max_workers`."""
    from joblib import cpu_count

    limits = cpu_count(), os.environ.get("SLURM_CPUS_PER_TASK") or None, max_workers
    return max(1, min(int(limit) for limit in limits if limit is not None))
