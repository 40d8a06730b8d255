"""The executor that runs tasks on Ray, in a private instance or on an existing cluster."""

import math
import pickle
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysweep.errors import ClusterError, InputError
from raysweep.execution import memory, stall_monitor
from raysweep.execution.executor import Task, count_local_workers
from raysweep.execution.ray_backend import (
    activity_files,
    private_api,
    serialization,
    source_distribution,
    worker,
)
from raysweep.execution.ray_backend.connection import connect_to_ray, format_error
from raysweep.simulation.activity import Activity, parse_activities
from raysweep.simulation.cell import Cell

MAX_CRASH_RETRIES = 8
MAX_MEMORY_RETRIES = 2
"""Memory pressure from another process may be temporary, so one kill does not stop the run."""
PROBE_TIMEOUT_SECONDS = 10.0
MIN_SECONDS_PER_WORKER = 60.0
"""An autoscaler is asked for one worker per this much work, about the time to start a node."""
MAX_REQUESTED_WORKERS = 2000
LARGE_NODE_TIMEOUT_SECONDS = 900.0
"""How long a run waits for an autoscaler to add a node on which its largest cell fits."""


@dataclass(eq=False)
class _Submission:
    """A task with its retry counts, and the state of its current attempt."""

    task: Task
    future: Future[Any] = field(default_factory=Future)
    crash_count: int = 0
    memory_kill_count: int = 0
    object_ref: Any = None
    start_time: float = math.inf
    initial_oom_kill_count: int = 0


class RayExecutor:
    """Uses the caller's Ray connection, else joins `address`, else starts a private instance.

    Tasks are retried here and not by Ray, which retries a task that was killed for lack of memory
    without limit unless `max_retries` is 0.

    Args:
        cells: The cells that have replicates to compute.
        address: The address of the cluster, or None.
        max_workers: The maximum number of concurrent tasks, or None for one per CPU.
        log: Receives the messages for the user.
    """

    is_remote = True

    def __init__(
        self,
        cells: Sequence[Cell],
        address: str | None,
        max_workers: int | None,
        log: Callable[[str], None],
    ) -> None:
        self._max_workers, self._log = max_workers, log
        self._max_task_bytes = max((cell.estimated_bytes for cell in cells), default=0)
        self._is_private = address is None and not ray.is_initialized()
        self._array_refs: dict[int, Any] = {}
        self._submissions: set[_Submission] = set()
        self._functions_by_memory: dict[int, Any] = {}
        self._cpu_count, self._next_refresh_time = -1, -math.inf
        self._has_autoscaler, self._requested_count = False, 0
        self._large_node_deadline: float | None = None
        self.max_reservation_bytes = math.inf
        cpu_count = count_local_workers(max_workers)
        budget = memory.compute_memory_budget(cpu_count, self._max_task_bytes)
        with ExitStack() as stack:
            stack.enter_context(connect_to_ray(address, budget, log))
            for module in source_distribution, activity_files:
                ray.cloudpickle.register_pickle_by_value(module)
            self._function = ray.remote(max_retries=0)(source_distribution.bootstrap_task)
            self._probe = ray.remote(num_cpus=0)(activity_files.read_activity_files)
            archive = source_distribution.create_archive(worker.PACKAGE_DIRECTORY)
            self._source_ref: Any = ray.put(archive)
            self._refresh_cpu_count()
            stack.callback(self._release_tasks)
            # Ray's own callback thread must not block, so it cannot resubmit a task.
            self._result_thread = stack.enter_context(ThreadPoolExecutor(1, "raysweep-results"))
            stack.enter_context(stall_monitor.monitor_stalls(cells, self._list_activities, log))
            self._exit_stack = stack.pop_all()

    @property
    def slot_count(self) -> int:
        self._refresh_cpu_count()
        return max(1, min(self._cpu_count, self._max_workers or self._cpu_count))

    @property
    def capacity(self) -> int:
        # A second task per CPU avoids idle time between tasks, and makes an autoscaler add nodes.
        capacity = 2 * self.slot_count
        if self._has_autoscaler:
            capacity = max(capacity, self._requested_count)
        return capacity if self._is_private else min(capacity, self._max_workers or capacity)

    def set_demand(self, work_seconds: float) -> None:
        """Let one task wait for each worker that the work justifies, for an autoscaler to see.

        `request_resources` is not used: its request outlives a killed driver, replaces those of
        other jobs, and is ignored by autoscaler version 2 if it exceeds the cluster's maximum size.
        """
        worker_count = int(work_seconds / MIN_SECONDS_PER_WORKER)
        self._requested_count = min(worker_count, MAX_REQUESTED_WORKERS)

    def put_input(self, value: Any) -> Any:
        payload = serialization.serialize_payload(value)
        for array in payload.arrays:
            if id(array) not in self._array_refs:
                self._array_refs[id(array)] = ray.put(array)
                weakref.finalize(array, self._array_refs.pop, id(array), None)
        return payload, [self._array_refs[id(array)] for array in payload.arrays]

    def submit(self, task: Task) -> Future[Any]:
        submission = _Submission(task)
        self._start_attempt(submission)
        return submission.future

    def close(self) -> None:
        self._exit_stack.close()

    def _refresh_cpu_count(self) -> None:
        """Recount the CPUs once per second, or less often if the cluster is slow to list."""
        if (start_time := time.monotonic()) < self._next_refresh_time:
            return
        all_nodes = ray.nodes()
        if not (self._is_private or self._has_autoscaler):
            self._has_autoscaler = private_api.has_autoscaler(all_nodes)
        nodes = [node["Resources"] for node in _select_worker_nodes(all_nodes)]
        if self._cpu_count <= 0 or self._large_node_deadline is not None:
            self._check_node_memory(max((n.get("memory", 0) for n in nodes), default=math.inf))
        if not nodes and self._cpu_count:
            self._log("The cluster has no node with a CPU. Waiting for one to join.")
        self._cpu_count = int(sum(node["CPU"] for node in nodes))
        interval = min(max(1, 50 * (time.monotonic() - start_time)), 10)
        self._next_refresh_time = math.inf if self._is_private else start_time + interval

    def _check_node_memory(self, max_node_bytes: float) -> None:
        """Raise InputError if the largest task fits on no node, unless one may still be added."""
        required_bytes = memory.round_reservation(self._max_task_bytes)
        if required_bytes <= max_node_bytes:
            self._large_node_deadline, self.max_reservation_bytes = None, math.inf
            return
        self.max_reservation_bytes = max_node_bytes
        problem = (
            f"One replicate needs about {required_bytes / 1e9:.1f} GB, but no node offers "
            f"tasks more than {max_node_bytes / 1e9:.1f} GB."
        )
        if self._has_autoscaler and self._large_node_deadline is None:
            self._large_node_deadline = time.monotonic() + LARGE_NODE_TIMEOUT_SECONDS
            self._log(f"{problem} Waiting for the autoscaler to add a larger node.")
        elif time.monotonic() > (self._large_node_deadline or -math.inf):
            raise InputError(f"{problem} Lower n or p, or add memory.")

    def _start_attempt(self, submission: _Submission) -> None:
        task = submission.task
        payload, array_refs = task.shared_input
        reservation = memory.round_reservation(task.memory_bytes)
        if reservation not in self._functions_by_memory:
            self._functions_by_memory[reservation] = self._function.options(memory=reservation)
        function_path = task.function.__module__, task.function.__name__
        # Ray unpickles arguments before the task can make raysweep importable, so they are bytes.
        call = [*function_path, payload.key, payload.content, pickle.dumps(task.arguments)]
        submission.start_time = time.monotonic()
        submission.initial_oom_kill_count = self._count_oom_kills()
        submission.object_ref = self._functions_by_memory[reservation].remote(
            worker.get_package_versions(), self._source_ref, call, *array_refs
        )
        self._submissions.add(submission)

        def forward_attempt(attempt: Future[Any]) -> None:
            with suppress(RuntimeError):  # The executor has been closed.
                self._result_thread.submit(self._finish_attempt, submission, attempt)

        submission.object_ref.future().add_done_callback(forward_attempt)

    def _finish_attempt(self, submission: _Submission, attempt: Future[Any]) -> None:
        self._submissions.discard(submission)
        try:
            if isinstance(error := attempt.exception(), ray.exceptions.RayError):
                self._record_failure(submission, error)
                self._start_attempt(submission)
            else:
                submission.future.set_result(worker.deserialize_result(attempt.result()))
        except BaseException as final_error:
            submission.future.set_exception(final_error)

    def _record_failure(self, submission: _Submission, error: Any) -> None:
        """Count a failed attempt, and raise ClusterError if the task must not be retried."""
        exceptions, description = ray.exceptions, submission.task.description
        # Ray's memory monitor does not see a nested cgroup's limit; the kernel enforces that one.
        if isinstance(error, exceptions.OutOfMemoryError) or (
            isinstance(error, exceptions.WorkerCrashedError)
            and self._count_oom_kills() > submission.initial_oom_kill_count
        ):
            submission.memory_kill_count += 1
            if submission.memory_kill_count > MAX_MEMORY_RETRIES:
                raise ClusterError(
                    f"Out of memory: the worker that computed {description} was killed "
                    f"{submission.memory_kill_count} times. Lower ray.workers, n or p, or provide "
                    "more memory. Finished batches are stored."
                ) from error
            self._log(f"A worker ran out of memory. Retrying {description}.")
            return
        submission.crash_count += 1
        is_final = isinstance(error, exceptions.RayTaskError | exceptions.TaskCancelledError)
        if is_final or submission.crash_count > MAX_CRASH_RETRIES:
            cause = getattr(error, "cause", error)
            hint = "" if is_final else " A worker dies if its task crashes or exhausts the memory."
            raise ClusterError(
                f"Ray could not compute {description}: {type(cause).__name__}: "
                f"{format_error(cause)}{hint} Finished batches are stored; ray.workers=0 runs the "
                "rest in this process."
            ) from error

    def _count_oom_kills(self) -> int:
        """Return the kernel's count, which covers the workers only if they run on this machine."""
        return memory.count_oom_kills() if self._is_private else 0

    def _list_activities(self) -> list[Activity]:
        """Probe every node for its workers' activities, if a task is old enough to have stalled."""
        cutoff_time = time.monotonic() - stall_monitor.MIN_STALL_SECONDS
        if all(submission.start_time > cutoff_time for submission in self._submissions.copy()):
            return []
        probes, activities = [], []
        for node in _select_worker_nodes(ray.nodes()):
            strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            probes.append(self._probe.options(scheduling_strategy=strategy).remote())
        for probe in ray.wait(probes, num_returns=len(probes), timeout=PROBE_TIMEOUT_SECONDS)[0]:
            with suppress(ray.exceptions.RayError):  # The node died after it was listed.
                activities += parse_activities(*ray.get(probe))
        return activities

    def _release_tasks(self) -> None:
        """Cancel unfinished tasks and drop the object references, before Ray disconnects."""
        if not self._is_private:
            for submission in self._submissions:
                ray.cancel(submission.object_ref)
        self._submissions.clear()
        self._array_refs.clear()
        self._source_ref = None


def _select_worker_nodes(nodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [node for node in nodes if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
